"""Running out of memory in an export. The GPU is mocked: nothing is ever moved to it."""

import pytest
import torch

from mottle import DeviceError, Edits, Gaussians, SceneFile, compress_scene, export_scene, read_scene
from mottle.export.exporting import Export, format_of
from tests.scenes import moving_gaussians, random_gaussians

ERRORS = [torch.OutOfMemoryError("CUDA out of memory."), RuntimeError("CUDA error: out of memory")]


def fill(monkeypatch, error, *devices):
    move = Gaussians.to

    def to(self, target):
        if str(target) in devices:
            raise error
        return move(self, target)

    monkeypatch.setattr(Gaussians, "to", to)


@pytest.mark.parametrize("error", ERRORS)
def test_an_export_that_does_not_fit_the_gpu_is_made_on_the_cpu(tmp_path, monkeypatch, error):
    fill(monkeypatch, error, "cuda")
    report = export_scene(random_gaussians(20), tmp_path / "a.spz", device="cuda")
    assert len(read_scene(report.path).gaussians) == 20 and "the CPU did the work" in str(report)


def test_a_sequence_goes_on_from_the_frame_that_did_not_fit(tmp_path, monkeypatch):
    from mottle.export import frames

    def player(scene, device):
        def active(time):
            if device.type == "cuda" and time > 0.4:
                raise ERRORS[0]
            return scene

        return active

    monkeypatch.setattr(frames, "player", player)
    scene, paths, times = moving_gaussians(60), [tmp_path / f"{name}.ply" for name in "abc"], [0, 0.5, 1]
    export = Export(
        SceneFile(scene),
        format_of(paths[0], (0, 0, 0), "normal", 3, "rub"),
        [],
        Edits(),
        torch.device("cuda"),
    )
    reports = list(export.write_frames(paths, times))
    assert ["CPU" in str(report) for report in reports] == [False, True, True]
    for path, time in zip(paths, times, strict=True):
        assert torch.equal(read_scene(path).gaussians.means, scene.at(time).means)


def test_without_room_anywhere_there_is_one_message(tmp_path, monkeypatch):
    fill(monkeypatch, MemoryError(), "cuda", "cpu")
    with pytest.raises(DeviceError, match="too little memory to export 20 Gaussians"):
        export_scene(random_gaussians(20), tmp_path / "a.spz", device="cuda")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("error", ERRORS)
def test_compression_names_the_remedy(tmp_path, monkeypatch, error):
    fill(monkeypatch, error, "cuda")
    with pytest.raises(DeviceError, match=r"too little memory on cuda.*--device cpu"):
        compress_scene(random_gaussians(20), tmp_path / "a.mottle", device="cuda")


def test_another_error_is_not_taken_for_a_lack_of_memory(tmp_path, monkeypatch):
    fill(monkeypatch, RuntimeError("an illegal memory access"), "cuda")
    with pytest.raises(RuntimeError, match="illegal"):
        export_scene(random_gaussians(20), tmp_path / "a.spz", device="cuda")
