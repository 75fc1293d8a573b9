"""A neural scene: how it is drawn, edited and stored."""

from dataclasses import replace

import pytest
import torch

from mottle import (
    InputError,
    Renderer,
    Similarity,
    lower_sh_degree,
    read_scene,
    render,
    render_in_slabs,
    transform,
    transform_camera,
)
from mottle.formats.ply.tables import read_tables, write_tables
from mottle.formats.ply.vertices import read_ply, write_ply
from mottle.rasterizer.stages import pack_view
from mottle.scene import decoder
from mottle.scene.decoder import WEIGHTS, Decoder
from tests.scenes import moving_gaussians, random_gaussians, skewed_camera

CAMERA = skewed_camera()


def neural(scene, seed=0):
    generator = torch.Generator().manual_seed(seed)
    untrained = Decoder.untrained(3 * torch.randn(5, 3, generator=generator), generator)
    weights = untrained.weights + 0.02 * torch.randn(WEIGHTS, generator=generator)
    return replace(scene, decoder=replace(untrained, weights=weights))


STILL, MOVING = neural(random_gaussians(80, degree=1)), neural(moving_gaussians(80, degree=2, lifetime=0.5))


def difference(one, other):
    return float((one.cpu() - other.cpu()).abs().max())


def test_an_untrained_decoder_changes_nothing_and_a_trained_one_leaves_the_background():
    plain = render(STILL.plain(), CAMERA)
    untrained = Decoder.untrained(torch.zeros(1, 3), torch.Generator())
    assert difference(render(replace(STILL, decoder=untrained), CAMERA).color, plain.color) < 1e-6
    assert difference(render(STILL, CAMERA).color, plain.color) > 0.1
    assert (render(STILL[:0], CAMERA, background=(0.25, 0.5, 1)).color == torch.tensor([0.25, 0.5, 1])).all()


def test_half_the_cover_gives_half_the_colour_and_strips_leave_no_seam(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    splatted, alpha = torch.rand(35, 45, 12, generator=generator), torch.rand(35, 45, generator=generator)
    whole = STILL.decoder(splatted, alpha, pack_view(CAMERA))
    assert difference(STILL.decoder(splatted / 2, alpha / 2, pack_view(CAMERA)), whole / 2) < 1e-6
    monkeypatch.setitem(decoder._PIXELS_AT_ONCE, "cpu", 45 * 8)
    assert difference(STILL.decoder(splatted, alpha, pack_view(CAMERA)), whole) < 1e-5


def test_every_way_of_drawing_gives_the_same_picture_and_gradient(engine):
    def drawn(draw, device):
        scene = STILL.map(lambda column: column.to(device, copy=True).requires_grad_())
        color = draw(scene, CAMERA, background=(1, 0.5, 0)).color
        color.square().sum().backward()
        return color.detach(), scene.sh.grad

    (expected, grad), (color, its_grad) = drawn(render, "cpu"), drawn(engine.render, engine.device)
    close = 1e-4 if engine.device.type == "cpu" else 1e-2  # a GPU convolves with ten bits of fraction
    assert difference(color, expected) < close and difference(its_grad, grad) < 10 * close * grad.abs().max()
    slabs = render_in_slabs(
        STILL, CAMERA, device=engine.device, slab_size=30, background=(1, 0.5, 0), backend=engine.backend
    )
    assert difference(slabs.color, expected) < 10 * close  # each slab stops for itself once it is opaque
    renderer = Renderer(STILL.to(engine.device), background=(1, 0.5, 0), backend=engine.backend)
    assert difference(renderer.draw(CAMERA), expected) < close


def test_the_gradient_of_the_features_matches_a_difference():
    sh, step = STILL.sh.clone().requires_grad_(), torch.zeros_like(STILL.sh)
    render(replace(STILL, sh=sh), CAMERA).color.sum().backward()
    step[:, 1:] = 1e-3 * sh.grad[:, 1:].sign()
    up, down = (render(replace(STILL, sh=STILL.sh + side * step), CAMERA).color.sum() for side in (1, -1))
    assert float(up - down) / 2 == pytest.approx(float((sh.grad * step).sum()), rel=0.02)


@pytest.mark.parametrize("shift", [(1.0, -2, 3), (4e5, 0, -2e5)])
def test_a_moved_scene_looks_the_same_from_a_camera_moved_with_it(shift):
    move = Similarity.from_euler((40, -70, 110), shift, 2.5)
    moved = render(transform(MOVING, move), transform_camera(CAMERA, move), time=0.3).color
    assert difference(moved, render(MOVING, CAMERA, time=0.3).color) < 5e-3  # a splat's rim may flip


def test_an_instant_keeps_its_time_also_in_a_file(tmp_path):
    expected, frame = render(MOVING, CAMERA, time=0.9).color, MOVING.at(0.9)
    write_ply(tmp_path / "frame.ply", frame)
    assert difference(render(read_ply(tmp_path / "frame.ply"), CAMERA).color, expected) < 5e-3
    assert difference(render(replace(frame, decoder=MOVING.decoder), CAMERA).color, expected) > 0.02


def test_fewer_harmonics_mean_no_decoder():
    assert lower_sh_degree(MOVING, 1).decoder is None and lower_sh_degree(MOVING, 2).decoder is MOVING.decoder
    assert torch.equal(
        render(STILL, CAMERA, sh_degree=0).color, render(lower_sh_degree(STILL, 0), CAMERA).color
    )
    with pytest.raises(InputError, match="plain"):
        replace(STILL, sh=STILL.sh[:, :1])


def test_a_ply_keeps_the_decoder_exactly_beside_an_ordinary_scene(tmp_path):
    write_ply(tmp_path / "neural.ply", MOVING)
    write_ply(tmp_path / "plain.ply", MOVING.plain())
    read = read_scene(tmp_path / "neural.ply").gaussians.decoder
    assert torch.equal(read.weights, MOVING.decoder.weights) and torch.equal(
        read.placing, MOVING.decoder.placing
    )
    one, other = (read_tables(tmp_path / name).tables["vertex"] for name in ("neural.ply", "plain.ply"))
    assert one.dtype == other.dtype and (one == other).all()


def test_a_damaged_newer_or_stripped_decoder_is_named(tmp_path):
    write_ply(tmp_path / "whole.ply", STILL)
    whole, path = read_tables(tmp_path / "whole.ply"), tmp_path / "changed.ply"
    (comment,), wild = whole.comments, whole.tables["decoder"].copy()
    wild["weight"][7] = float("nan")
    for weights, its_comment, message in (
        (wild, comment, "damaged decoder"),
        (whole.tables["decoder"][:-1], comment, "damaged decoder"),
        (whole.tables["decoder"], comment.rsplit(" ", 1)[0], "damaged decoder"),
        (whole.tables["decoder"], comment.replace("1:", "2:"), "newer Mottle"),
    ):
        write_tables(path, whole.tables | {"decoder": weights}, [its_comment])
        with pytest.raises(InputError, match=message):
            read_scene(path)
    write_tables(path, {"vertex": whole.tables["vertex"]}, [comment])
    stripped = read_scene(path)
    assert stripped.gaussians.decoder is None and "lost its decoder" in stripped.notes[0]
