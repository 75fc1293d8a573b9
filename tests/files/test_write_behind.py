"""Files that are written by other threads."""

import errno
import os
import zipfile

import pytest

from mottle.files import durable, write_behind


@pytest.fixture(autouse=True)
def often(monkeypatch):
    monkeypatch.setattr(write_behind, "_BYTES_PER_SYNC", 1000)


def test_an_archive_is_whole_and_synced_after_its_last_byte(tmp_path, monkeypatch):
    sizes, path = [], tmp_path / "a.zip"
    monkeypatch.setattr(os, "fsync", lambda file: sizes.append(os.fstat(file).st_size))
    parts = [bytes([index]) * 300 for index in range(50)]
    with durable(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name in "ab":
            with archive.open(name, "w") as member:
                for part in parts:
                    member.write(part)
    with zipfile.ZipFile(path) as archive:
        assert archive.read("a") == archive.read("b") == b"".join(parts)
    assert len(sizes) > 1 and sizes[-1] == path.stat().st_size


def test_a_failure_that_the_system_reports_only_once_is_raised(tmp_path, monkeypatch):
    failures = [OSError(errno.EIO, "lost")]

    def sync(_):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match="lost"), durable(tmp_path / "a") as file:
        for _ in range(20):
            file.write(bytes(300))
