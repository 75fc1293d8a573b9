"""Merging into parents, and the folders that hold levels of detail."""

import json
import math
import re

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from mottle import Edits, Gaussians, InputError, Similarity, export_scene, read_scene, render
from mottle.export.levels.merging import Level, halved
from mottle.formats.levels import COARSEST_SIZE, LEAF_SIZE, Layout
from mottle.scene.edits import transform, transform_camera
from mottle.scene.ellipsoids import covariances, from_covariances, reaches
from mottle.scene.georeference import Georeference
from mottle.scene.sky import sky_rows
from mottle.scene.visibility import keep_most_visible
from tests.compression.comparing import psnr
from tests.formats.lopsided import around, lopsided
from tests.node_tools import splat_transform
from tests.scenes import moving_gaussians, random_gaussians

SCENE, AS_IT_IS = lopsided(sky=40), Edits(upright=False)
PLACE = Georeference.east_north_up(13.4, 52.5, 40.0)


def one_leaf(gaussians):
    return Level(gaussians, torch.zeros(len(gaussians), dtype=torch.long), torch.arange(len(gaussians)))


def balls(places, opacity=0.5):
    count = len(places)
    logits, turns = torch.full((count,), opacity).logit(), torch.eye(4)[[0] * count]
    return Gaussians(torch.tensor(places), torch.zeros(count, 3), turns, logits, torch.zeros(count, 1, 3))


def leaves_of(node):
    return [node] if "lods" in node else [leaf for child in node["children"] for leaf in leaves_of(child)]


def score(gaussians, wanted=SCENE):
    cameras = around(3, start=0.2)  # between those that train
    return np.mean([psnr(render(gaussians, each).color, render(wanted, each).color) for each in cameras])


@pytest.fixture(scope="module")
def streamed(tmp_path_factory):
    index = tmp_path_factory.mktemp("streamed") / "lod-meta.json"
    return export_scene(SCENE, index, cameras=around(), edits=AS_IT_IS, lod_steps=40).path


def test_a_covariance_comes_apart_into_its_scales_and_rotation():
    scene = random_gaussians(500).to(torch.float64)
    scene.log_scales[:100, 0] -= 8
    scene.log_scales[100:200] = scene.log_scales[100:200, :1]
    matrices = covariances(scene.log_scales, scene.rotations)
    log_scales, rotations = from_covariances(matrices)
    torch.testing.assert_close(covariances(log_scales, rotations), matrices, atol=1e-12, rtol=0)
    torch.testing.assert_close(log_scales.sort().values, scene.log_scales.sort().values, atol=1e-5, rtol=0)


def test_a_parent_has_its_childrens_moments_and_covers_as_much():
    parent = halved(one_leaf(balls([[-1.0, 0, 0], [1.0, 0, 0]]))).gaussians
    assert parent.means.abs().max() < 1e-6
    assert reaches(parent.log_scales, parent.rotations)[0].square().tolist() == pytest.approx([2, 1, 1], 1e-5)
    assert float(parent.opacities) == pytest.approx(math.sqrt(3 / 5), 1e-5)
    wide = halved(one_leaf(balls([[0.0, 0, 0]] * 2, 0.72))).gaussians
    assert (
        wide.scales[0].sort().values.tolist() == pytest.approx([1, 1.2, 1.2], 1e-5) and wide.opacities > 0.99
    )


def test_a_hidden_gaussian_leaves_its_partner_nearly_where_it_was():
    level = halved(one_leaf(balls([[-1.0, 0, 0], [1.0, 0, 0]])), torch.tensor([0, 9.0]))
    assert level.sources.tolist() == [1] and level.gaussians.means[0, 0] > 0.9
    assert level.gaussians.scales.max() < 1.1


def test_nothing_merges_across_leaves_and_equal_gaussians_do_merge():
    scene = balls([[0.0, 0, 0]] * 300 + [[1e6, 0, 0]])
    level = Level(scene, torch.tensor([0] + [1] * 299 + [2]), torch.arange(301))
    for count in (151, 76, 38, 19, 10, 5, 3, 3):
        level = halved(level)
        assert level.counts == [1, count - 2, 1] and level.gaussians.finite_rows().all()


@pytest.mark.parametrize("count", [1, 2, 65, 5000, 10**6, 10**7, 10**8])
def test_any_scene_gets_small_leaves_and_a_small_last_level(count):
    layout = Layout.of(count)
    assert count >> (layout.levels - 1) <= COARSEST_SIZE and count <= LEAF_SIZE * layout.leaves
    assert layout.depth >= layout.levels - 1 and layout.leaves <= count >> (layout.levels - 1)


def test_each_level_is_half_the_last_and_training_and_merging_both_pay(streamed, tmp_path):
    merged = export_scene(SCENE, tmp_path / "lod-meta.json", edits=AS_IT_IS, lod_steps=0).path
    assert json.loads(streamed.read_text())["counts"] == [4000, 2000, 1000, 500]
    assert score(read_scene(streamed.parent).gaussians) > 36
    for level in (1, 2, 3):
        trained, untrained = (read_scene(each, level=level).gaussians for each in (streamed, merged))
        assert sky_rows(trained).sum() == 40 and len(trained) == 40 + (4000 >> level)
        assert score(trained) > score(untrained) + 1
    assert score(untrained) > score(keep_most_visible(SCENE, len(untrained))) + 1
    for path, level in ((streamed, 4), (streamed, -1), (streamed.parent / "0_0", 1)):
        with pytest.raises(InputError, match=f"no level {level}"):
            read_scene(path, level=level)


def test_the_tree_keeps_the_specification_across_blocks_and_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("mottle.export.levels.partition.BLOCK_SIZE", 1000)
    monkeypatch.setattr("mottle.formats.streamed_sog.CHUNK_SIZE", 500)
    path = export_scene(SCENE, tmp_path / "lod-meta.json", cameras=around(), lod_steps=2).path
    index = json.loads(path.read_text())
    assert len(index["filenames"]) == 8 + 4 + 2 + 1 and index["count"] == sum(index["counts"]) == 7500
    chunks, ends = [read_scene(tmp_path / name).gaussians for name in index["filenames"]], [0] * 15
    for leaf in leaves_of(index["tree"]):
        low, high = (torch.tensor(leaf["bound"][end]) for end in ("min", "max"))
        assert sorted(leaf["lods"]) == list("0123")
        assert all(np.less_equal(index["tree"]["bound"]["min"], leaf["bound"]["min"]))
        for level, run in leaf["lods"].items():
            assert run["offset"] == ends[run["file"]] and index["filenames"][run["file"]].startswith(level)
            ends[run["file"]] += run["count"]
            some = chunks[run["file"]][run["offset"] : ends[run["file"]]]
            reach = 1.75 * reaches(some.log_scales, some.rotations)
            assert (some.means - reach >= low).all() and (some.means + reach <= high).all()
    assert ends == [len(chunk) for chunk in chunks]
    assert (
        score(read_scene(path).in_capture_frame()) > 36
        and score(read_scene(path, level=2).in_capture_frame()) > 22
    )


def test_splat_transform_reads_every_level_and_we_read_what_it_writes(streamed, tmp_path):
    for level in range(4):
        splat_transform("--ply-inria", "--select-lod", level, streamed, tmp_path / f"{level}.ply")
        theirs, ours = (
            read_scene(tmp_path / f"{level}.ply").gaussians,
            read_scene(streamed, level=level).gaussians,
        )
        ours = ours[~sky_rows(ours)]
        rows = torch.from_numpy(KDTree(ours.means).query(theirs.means)[1])
        assert sorted(rows.tolist()) == list(range(4000 >> level))
        for name in ("means", "log_scales", "opacities", "sh"):
            torch.testing.assert_close(getattr(theirs, name), getattr(ours[rows], name), atol=1e-4, rtol=1e-4)
    tagged = [each for level in (0, 1) for each in (tmp_path / f"{level + 2}.ply", "--tag-lod", level)]
    splat_transform(*tagged, tmp_path / "theirs" / "lod-meta.json")
    for level in (0, 1):
        source = read_scene(tmp_path / f"{level + 2}.ply").gaussians
        assert score(read_scene(tmp_path / "theirs", level=level).gaussians, source) > 33


@pytest.mark.parametrize("name", ["lod-meta.json", "tileset.json"])
def test_a_folder_is_replaced_whole_and_keeps_what_is_not_mottles(tmp_path, name, monkeypatch):
    def contents():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    export_scene(SCENE[:1500], tmp_path / name, lod_steps=0)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "mottle.export.levels.building.halved", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        export_scene(SCENE, tmp_path / name, lod_steps=0)
    assert contents() == before
    export_scene(SCENE[:1], tmp_path / name, lod_steps=0)
    assert not [*tmp_path.rglob("[12]_*")] and (tmp_path / "notes.txt").read_text() == "mine"
    mine = tmp_path / ("index.html" if name == "lod-meta.json" else "tiles/0_0.glb")
    mine.write_text("mine")
    with pytest.raises(InputError, match="not Mottle's"):
        export_scene(SCENE, tmp_path / name)
    assert mine.read_text() == "mine"


def test_a_damaged_folder_is_refused(tmp_path):
    path = export_scene(SCENE[:200], tmp_path / "a" / "lod-meta.json", lod_steps=0).path
    index = json.loads(path.read_text())
    for change, message in [
        ({"version": 2}, "Streamed SOG version 2"),
        ({"filenames": ["../meta.json"] * 2}, "in its own folder"),
        ({"filenames": index["filenames"][::-1]}, "holds 100 Gaussians where the tree has 200"),
        ({"tree": {"lods": {"0": {"file": 0, "offset": 0, "count": 10**9}}}}, "at most 100,000,000"),
        ({"tree": 3}, "damaged"),
    ]:
        path.write_text(json.dumps(index | change))
        with pytest.raises(InputError, match=message):
            read_scene(path)
    with pytest.raises(InputError, match="Give its folder"):
        read_scene(path.with_name("index.html"))


def test_a_moving_scene_gives_one_instant(tmp_path):
    scene = moving_gaussians(300)
    report = export_scene(scene, tmp_path / "lod-meta.json", time=0.4, lod_steps=0)
    assert len(read_scene(report.path).gaussians) == len(scene.at(0.4)) < 300


def test_streamed_sog_leaves_out_the_location_and_tiles_keep_it(tmp_path):
    earth = PLACE.crs_from_frame
    scene, cameras = transform(lopsided(200), earth), [transform_camera(each, earth) for each in around()]
    scene.means[0] = -torch.tensor(scene.origin)  # a failed point
    report = export_scene(scene, tmp_path / "a" / "lod-meta.json", cameras=cameras, lod_steps=2)
    texts = [file.read_text() for file in (tmp_path / "a").rglob("*.json") if not file.name.startswith(".")]
    texts += re.findall('json">(.*?)</script>', (tmp_path / "a" / "index.html").read_text())
    for text in texts:
        json.loads(text, parse_float=lambda number: abs(float(number)) < 1000 or pytest.fail(number))
    assert report.gaussians == 799 and read_scene(report.path).withheld_location is not None

    report = export_scene(scene[1:], tmp_path / "b" / "tileset.json", cameras=cameras, lod_steps=0)
    matrix = (
        torch.tensor(json.loads(report.path.read_text())["root"]["transform"], dtype=torch.float64)
        .view(4, 4)
        .T
    )
    torch.testing.assert_close(matrix[:3, :3], earth.rotation, atol=1e-5, rtol=0)
    assert (matrix[:3, 3] - earth.translation).norm() < 10 and "latitude 52.50" in str(report).replace(
        "49999", "50"
    )


def test_a_shift_moves_tiles_east_north_and_up_on_the_earth(tmp_path):
    def place(**edits):
        path = tmp_path / "tileset.json"
        export_scene(SCENE[:50], path, georeference=PLACE, edits=Edits(**edits), lod_steps=0)
        matrix = json.loads(path.read_text())["root"]["transform"]
        return PLACE.crs_from_frame.inverse()(torch.tensor(matrix[12:15], dtype=torch.float64))

    shift = place(transform=Similarity.from_euler((0, 0, 0), (1, 2, 47))) - place()
    assert shift.tolist() == pytest.approx([1, 2, 47], abs=1e-3)


def test_tiles_nest_and_are_in_metres_whatever_the_scenes_unit(tmp_path):
    move = Similarity.from_euler((30, 40, 50), (1, 2, 3), 0.1)
    scene, place = transform(SCENE, move), PLACE.moved(move)
    report = export_scene(scene, tmp_path / "tileset.json", georeference=place, lod_steps=0)
    root = json.loads(report.path.read_text())["root"]
    local = PLACE.crs_from_frame.inverse() @ Similarity.from_matrix(
        np.reshape(root["transform"], (4, 4)).T.copy()
    )
    assert report.gaussians == 4000 and "Left out the sky" in str(report)

    def finest(tile, low=-math.inf, high=math.inf, error=math.inf):
        box = torch.tensor(tile["boundingVolume"]["box"]).view(4, 3)
        own = box[0] - box[1:].diag(), box[0] + box[1:].diag()
        # Mottle reads glTF's axes as left, up and forward.
        points = read_scene(tmp_path / tile["content"]["uri"]).gaussians.means[:, [0, 2, 1]].neg()
        assert (
            (low - 1e-4 <= own[0]).all() and (own[1] <= high + 1e-4).all() and tile["geometricError"] <= error
        )
        assert ((own[0] <= points) & (points <= own[1])).all() and (tile["geometricError"] > 0) == (
            "children" in tile
        )
        below = [finest(child, *own, tile["geometricError"]) for child in tile.get("children", ())]
        return torch.cat(below or [points])

    distances, rows = KDTree(SCENE.means).query(local(finest(root)))
    assert distances.max() < 1e-3 and sorted(rows) == list(range(4000))


def test_a_gpu_trains_levels_as_well_as_the_cpu(gpu, streamed, tmp_path):
    path = tmp_path / "lod-meta.json"
    export_scene(SCENE, path, cameras=around(), edits=AS_IT_IS, lod_steps=40, device="cuda")
    for level in range(4):
        assert (
            score(read_scene(path, level=level).gaussians)
            > score(read_scene(streamed, level=level).gaussians) - 1
        )
