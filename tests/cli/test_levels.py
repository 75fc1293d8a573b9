"""`mottle export` to and from folders with levels of detail."""

import json
from dataclasses import replace

from mottle import read_scene
from mottle.export.levels import building
from mottle.scene.georeference import Georeference
from mottle.training.run.folder import read_run
from tests.viewer.subjects import subject, write_capture, write_run


def test_a_run_goes_to_both_formats_without_its_held_out_views(shell, tmp_path, monkeypatch):
    views = write_capture(tmp_path / "capture", subject())
    run = read_run(write_run(tmp_path / "run", subject(), tmp_path / "capture", views) / "run.json")
    replace(run, georeference=Georeference.east_north_up(8.5, 47.25, 400.0)).write(tmp_path / "run")
    counts, teacher = [], building.Teacher
    monkeypatch.setattr(
        building, "Teacher", lambda scene, cameras: counts.append(len(cameras)) or teacher(scene, cameras)
    )

    status, out, _ = shell("export run site/lod-meta.json --lod-steps 3")
    assert status == 0 and "index.html streams it" in out and counts == [len(views) - len(run.held_out)]
    assert "47.2" not in out and "exists already" in shell("export run site/lod-meta.json")[2]
    assert shell("export site coarse.ply --level 1")[0] == 0
    assert len(read_scene(tmp_path / "coarse.ply").gaussians) == 150
    assert "Streamed SOG" in shell("info site")[1]
    assert "overwrite what is read" in shell("export site site/lod-meta.json --overwrite")[2]

    status, out, _ = shell("export run site/tileset.json --lod-steps 0")
    assert status == 0 and "keeps the scene's location: latitude 47.2" in out
    assert len(json.loads((tmp_path / "site/tileset.json").read_text())["root"]["transform"]) == 16
    assert len(read_scene(tmp_path / "site").gaussians) == 300
    assert "Nothing says where" in shell("export coarse.ply local/tileset.json --lod-steps 0")[1]
    for line, message in [
        ("export run a.sog --lod-steps 3", "--lod-steps is for levels"),
        ("export run a/lod-meta.json --sequence", "one instant"),
        ("export run a/levels.json", "name it lod-meta.json or tileset.json"),
        ("export run a.ply --level 1", "no level 1"),
    ]:
        assert message in shell(line)[2]
