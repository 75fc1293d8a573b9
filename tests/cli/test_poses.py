from importlib.util import find_spec
from pathlib import Path

import pytest
from PIL import ImageFile

from mottle.cli.main import main
from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.poses import room


@pytest.mark.skipif(find_spec("pycolmap") is None, reason="needs pycolmap")
@pytest.mark.parametrize("terminal", [False, True])
def test_poses_shows_progress_and_solves_once(tmp_path, capsys, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    arguments = [
        "poses",
        str(room.write_photos(tmp_path / "in", room.walk(4))),
        "--out",
        str(tmp_path / "out"),
    ]
    main(arguments)
    printed = capsys.readouterr()
    assert printed.out.startswith("Registered 4 of 4 pictures, saved in")
    assert "finding features" in printed.err
    assert ("matching: 6/6\n" in printed.err, "\x1b[" in printed.err) == (not terminal, terminal)
    assert len(read_capture(tmp_path / "out").views) == 4

    main(arguments)
    printed = capsys.readouterr()
    assert "as solved earlier" in printed.out and "matching" not in printed.err


def test_a_mistake_exits_with_one_message(tmp_path, capsys):
    with pytest.raises(SystemExit) as exit:
        main(["poses", str(tmp_path / "absent"), "--out", str(tmp_path / "out")])
    assert exit.value.code == 2
    assert "absent does not exist" in capsys.readouterr().err


def test_train_solves_on_its_own_device_and_with_its_masks(shell, monkeypatch):
    def solve(*_, **options):
        raise InputError(f"on {options['device']} with {options['masks']}")

    monkeypatch.setattr("mottle.poses.solving.solve_poses", solve)
    room.write_photos(Path("photos"), room.walk(3))
    assert "on cpu with inverted" in shell("train photos --out run --device cpu --masks inverted")[2]


@pytest.mark.skipif(find_spec("pycolmap") is None, reason="needs pycolmap")
def test_solving_and_training_decode_a_photo_once(shell, monkeypatch):
    def begun(*_):
        assert sorted(Path(name).name for name in seen) == ["000.jpg", "001.jpg", "002.jpg"]
        raise InputError("begun")

    room.write_photos(Path("photos"), room.walk(3))
    seen, prepare = [], ImageFile.ImageFile.load_prepare
    monkeypatch.setattr(
        ImageFile.ImageFile, "load_prepare", lambda self: seen.append(self.filename) or prepare(self)
    )
    monkeypatch.setattr("mottle.cli.training_run._train", begun)
    assert "begun" in shell("train photos --out run --device cpu --max-gaussians 60")[2]
