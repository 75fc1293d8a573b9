"""A few photos need no flag, and begin from whatever is known of their depth."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle import InputError, Trainer, TrainSettings, read_capture, render
from mottle.training.features import focal_length
from mottle.training.features.sparse_views import priors, reprojection
from mottle.training.features.sparse_views.geometry import Geometry
from mottle.training.features.sparse_views.matching import points_of
from mottle.training.init.stereo import pixels_of
from mottle.training.run.checkpoint import read_checkpoint
from tests.traced import write_traced


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The capture of an archive, the same as a solver would give it, and the true depths."""
    folder = tmp_path_factory.mktemp("traced")
    depths = write_traced(folder, 3)["depth"]
    capture = read_capture(folder)
    views = [replace(view, depth=None) for view in capture.views]
    some = {"points": capture.points[::20], "point_colors": capture.point_colors[::20]}
    return capture, replace(capture, layout="", views=views, **some), torch.from_numpy(depths)


def begun(capture, start=None, **settings):
    usual = {"steps": 20, "max_gaussians": 12_000, "device": "cpu"}
    return Trainer(capture, TrainSettings(**usual | settings), start=start)


def depth_error(trainer, depths):
    drawn = render(trainer.gaussians, trainer.cameras, surface=True).depth
    return float((drawn / depths - 1).abs().mean())


def test_eight_photos_take_the_recipe_and_nine_do_not(tiny_capture):
    capture = read_capture(tiny_capture)

    def taken(count, **settings):
        few = replace(capture, views=capture.views[:count], test_names=frozenset())
        trainer = begun(few, steps=0, max_size=16, max_gaussians=100, **settings)
        assert trainer.record().settings["views"] is None and len(trainer.capture.points)
        return trainer.method.setup.settings.views, trainer.gaussians.sh_degree

    assert taken(8) == (8, 1) and taken(8, holdout=8) == (7, 1)
    assert taken(9, holdout=3) == taken(1) == taken(8, few_photos="off") == taken(8, blocks=2) == (None, 3)


def test_a_run_goes_on_as_it_began_and_a_richer_scene_keeps_its_harmonics(site, tmp_path):
    for choice, degree in (("off", 3), ("auto", 0)):
        first = begun(site[1], few_photos=choice, max_gaussians=500)
        first.write_checkpoint(tmp_path / "checkpoint.npz")
        for start in (read_checkpoint(tmp_path / "checkpoint.npz"), first.gaussians):
            again = begun(site[1], start, max_gaussians=500)
            assert again.method.setup.settings.sh_degree == again.gaussians.sh_degree == degree


def test_a_focal_length_is_polished_if_it_was_estimated_from_these_photos(site, tmp_path):
    def polished(capture, start=None, **settings):
        trainer = begun(capture, start, max_gaussians=500, **settings)
        trainer.write_checkpoint(tmp_path / "checkpoint.npz")
        return focal_length.NAME in trainer.parameters

    assert not polished(site[1]) and not polished(site[0], views=3)
    assert not polished(site[0], refine_poses="off") and not polished(site[0], optimizer="lm")
    for choice, expected in (("off", False), ("auto", True)):
        assert polished(site[0], refine_focal=choice) == expected
        assert polished(site[0], read_checkpoint(tmp_path / "checkpoint.npz")) == expected


def test_an_archives_depths_are_used_without_a_flag(site):
    with_maps, without = begun(site[0]), begun(site[1])
    assert with_maps.method.depths and not without.method.depths
    assert depth_error(with_maps, site[2]) < min(0.06, 0.7 * depth_error(without, site[2]))


def test_a_map_scaled_by_three_or_inverted_and_shifted_gives_the_same_depths(site, tmp_path):
    found = []
    for name, change in {"scaled": lambda z: 3 * z, "inverse": lambda z: 5 / z + 2}.items():
        (tmp_path / name).mkdir()
        for view, depth in zip(site[1].views, site[2], strict=True):
            np.save(tmp_path / name / view.name.replace(".png", ".npy"), change(depth).numpy())
        method = begun(site[1], depths=str(tmp_path / name)).method
        assert method.depths.kind == name
        found.append(1 / torch.stack(Geometry(method.setup, method.depths).inverse_depths()))
    assert (found[0] / found[1] - 1).abs().median() < 0.005 and (found[0] / site[2] - 1).abs().median() < 0.02
    with pytest.raises(InputError, match="not in the capture's units"):
        begun(site[1], depths=str(tmp_path / "scaled"), depth_kind="absolute")


def test_alignment_is_exact_and_withstands_a_fifth_of_false_anchors():
    true = 0.1 + torch.rand(40, 40, generator=torch.Generator().manual_seed(0))
    anchors = true.clone()
    for wrong, tolerance in ((0, 1e-4), (8, 0.01)):
        anchors[:wrong] = 2 * true[:wrong].flip(1)
        for kind, values in (("inverse", 7 * true - 3), ("scaled", 3 / true)):
            assert torch.allclose(priors.aligned(values, kind, anchors), true, atol=tolerance)
    assert (
        priors.aligned(-true, "inverse", true) is None
        and priors.aligned(true, "inverse", true * torch.nan) is None
    )


def test_a_blurred_silhouette_is_snapped_and_a_slope_is_left():
    slope = torch.linspace(1, 1.1, 8).expand(3, 8)
    assert torch.equal(priors.sharpened(slope), slope)
    blurred = torch.tensor([1, 1, 1, 1.2, 1.8, 2, 2, 2]).expand(3, 8)
    assert priors.sharpened(blurred)[1].tolist() == [1] * 4 + [2] * 4


def test_the_matching_loss_measures_pixels_in_the_partner_and_comes_with_surfaces(site):
    trainer = begun(site[1], surface=True, max_gaussians=800)
    geometry, camera = Geometry(trainer.method.setup, None), trainer.cameras[0]
    found = geometry.stereo[0]
    table = reprojection.match_table(geometry.views, 0, found, camera)
    assert len(table) > 500 and reprojection.reprojection_errors(1 / found.inverse_depth, table).max() < 0.01

    there, moved = (
        pixels_of(trainer.cameras[1], points_of(camera, found.inverse_depth / far))[0] for far in (1, 1.3)
    )
    errors = reprojection.reprojection_errors(1.3 / found.inverse_depth, table)
    nearest = found.partner.flatten() == 1
    assert torch.allclose(
        errors[nearest[found.sure.flatten()]], (there - moved).norm(dim=1)[nearest], atol=0.01
    )

    assert list(trainer.run())[-1].losses["matches"] > 0
    for others in ({}, {"surface": True, "loss_weights": {"matches": 0}}):
        assert "matches" not in [each.name for each in begun(site[1], **others).method.features]


def test_stereo_that_the_points_contradict_is_not_used(site):
    """Mirrored photos stand for those under another light."""
    setup = begun(site[1], steps=0).method.setup
    trusted, misled = Geometry(setup, None), Geometry(setup, None)
    misled.views = [view._replace(looks=view.looks.flip(2)) for view in trusted.views]
    assert len(trusted.gaussians(2000)) > 1500 and misled.gaussians(2000) is None


def test_stereo_that_is_sure_of_few_pixels_is_used_if_it_is_right_there(site):
    setup = begun(site[1], steps=0).method.setup
    right, wrong, found = Geometry(setup, None), Geometry(setup, None), Geometry(setup, None).stereo
    rows = torch.arange(len(found[0].partner))[:, None]
    right.stereo = [each._replace(partner=each.partner.where(rows % 2 == 0, -1)) for each in found]
    wrong.stereo = [each._replace(inverse_depth=each.inverse_depth * (1 + rows % 2)) for each in found]
    assert len(right.gaussians(2000)) > 1500 and wrong.gaussians(2000) is None


def test_a_depth_model_that_would_go_unused_is_refused(site):
    for settings in ({}, {"depths": "maps"}):
        with pytest.raises(InputError, match="--depth-model has no effect"):
            begun(site[1], depth_model="another", **settings)
