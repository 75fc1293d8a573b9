"""The known answers of the parts of `mottle.predict`."""

import math
from dataclasses import replace

import pytest
import torch

import mottle
from mottle import Camera, InputError, predict
from mottle.gpu import graph
from mottle.predict import points
from mottle.predict.epipolar import epipolar_costs
from mottle.predict.layers import join_heads, split_heads
from mottle.predict.zpressor import GroupAttention
from mottle.scene.rotations import matrix_from_quaternion


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


def in_a_row(*places):
    return predict.CameraBatch.of([[Camera.look_at((x, 0, 0), (x, 1, 0), width=4, height=4) for x in places]])


def random_batch(scenes=2, count=40, channels=3):
    shapes = [(3,), (3,), (4,), (), (channels,)]
    means, scales, *rest = (torch.rand(scenes, count, *shape) for shape in shapes)
    return predict.GaussianBatch(2 * means - 1, 0.05 + 0.2 * scales, *rest)


def test_a_batch_is_drawn_and_differentiated_as_render_does(engine):
    cameras = predict.random_cameras(2, 2, 20).resized(24, 20)
    poses = cameras.camera_from_world.to(engine.device).requires_grad_()
    cameras = predict.CameraBatch(poses, cameras.intrinsics.to(engine.device), 24, 20)
    batch = predict.GaussianBatch(
        *(each.to(engine.device).requires_grad_() for each in random_batch(channels=4))
    )
    together = predict.render_batch(batch, cameras, backend=engine.backend)
    alone = [
        engine.render(
            {name: column[scene] for name, column in batch._asdict().items()},
            [cameras.camera(scene, view) for view in range(2)],
        )
        for scene in range(2)
    ]
    apart = [torch.stack([getattr(each, name) for each in alone]) for name in together._fields]
    assert together.alpha.max() > 0.5
    gradients = [
        torch.autograd.grad(sum(each.square().sum() for each in pictures), [*batch, poses])
        for pictures in (together, apart)
    ]
    for ours, theirs in zip([*together, *gradients[0]], [*apart, *gradients[1]], strict=True):
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()
    assert predict.render_batch(batch, cameras, max_pairs=1, backend=engine.backend).color.isnan().all()


def test_one_scene_of_a_batch_looks_the_same_as_gaussians():
    batch, cameras = random_batch(), predict.random_cameras(2, 1, 16)
    picture = mottle.render(batch.scene(1), cameras.camera(1, 0)).color
    assert torch.allclose(picture, predict.render_batch(batch, cameras).color[1, 0], atol=1e-4)
    with pytest.raises(InputError, match="of 3 scenes"):
        predict.render_batch(batch, predict.random_cameras(3, 1, 16))


def test_sliding_a_camera_along_a_ray_leaves_that_rays_code():
    cameras = predict.random_cameras(1, 1, 8)
    poses = cameras.camera_from_world.clone()
    poses[0, 0, :3, 3] -= cameras.rotations[0, 0] @ (2 * cameras.directions()[0, 0, 2, 5])
    change = (replace(cameras, camera_from_world=poses).plucker() - cameras.plucker())[0, 0].norm(dim=-1)
    assert change[2, 5] < 1e-5 and (change > 0.1).sum() == 63


def test_the_middle_bin_from_one_to_infinity_is_at_two():
    logits, offsets = torch.tensor([[0.0, 50, 0]]), torch.zeros(1, 3)
    for random in (True, False):
        distances, opacities = predict.sample_distances(logits, offsets, 1, math.inf, random=random)
        assert torch.allclose(distances, torch.full((1, 3), 2.0)) and torch.allclose(
            opacities, torch.full((1, 3), 1 / 3)
        )


def test_bins_are_drawn_by_their_probability_and_opacity_carries_the_gradient():
    logits = torch.tensor([0.25, 0.75]).log().requires_grad_()
    distances, opacities = predict.sample_distances(
        logits.expand(4000, 2), torch.zeros(4000, 2), 1, 3, samples=1
    )
    far = distances > 1.5
    assert float(far.float().mean()) == pytest.approx(0.75, abs=0.03)
    assert torch.allclose(opacities, torch.where(far, 0.75, 0.25))
    opacities[far].mean().backward()
    assert logits.grad.tolist() == pytest.approx([-0.1875, 0.1875], abs=1e-4)


def test_a_raw_scale_of_zero_is_155_hundredths_of_a_footprint_on_the_pixels_ray():
    cameras, ones = predict.random_cameras(1, 2, 4), torch.ones(1, 2, 4, 4, 1)
    made = predict.pixel_gaussians(
        ones.expand(-1, -1, -1, -1, 3), cameras, 5 * ones, ones, torch.zeros(1, 2, 4, 4, 12)
    )
    assert torch.allclose(made.scales, 1.55 * 5 / cameras.intrinsics[0, 0, 0])
    pixels, _ = cameras.project(made.means.view(1, 2, 16, 3))
    assert torch.allclose(pixels[0, :, 7], torch.tensor([3.5, 1.5]), atol=1e-4)
    from_camera = matrix_from_quaternion(made.rotations[0, 16])
    assert torch.allclose(from_camera, cameras.rotations[0, 1].T, atol=1e-5)


def test_traced_views_agree_with_each_other_at_their_distances_and_with_a_scan():
    scenes, cameras = predict.RandomScenes(2), predict.random_cameras(2, 3, 48, arc_degrees=20)
    photos, distances = scenes.trace(cameras, samples=1)
    assert 1.5 < distances.min() < distances.max() < 12 and not torch.equal(photos[0], photos[1])
    bins = 1 / torch.linspace(1 / 2, 1 / 12, 24)
    costs, seen = epipolar_costs(photos.movedim(-1, 2), cameras, bins)
    true = (1 / distances.flatten(0, 1)[:, None] - 1 / bins[:, None, None]).abs().argmin(dim=1)[:, None, None]
    at_truth = costs.take_along_dim(true, dim=2)[seen.take_along_dim(true, dim=2)]
    assert at_truth.mean() < 0.4 * costs[seen].mean()

    cloud, colors = (each.view(2, 3, 500, 3) for each in scenes.scan(cameras, 500))
    x, y = cameras.project(cloud)[0][0, 1].long().unbind(-1)
    assert (photos[0, 1, y, x] - colors[0, 1]).abs().median() < 0.02
    assert (
        (cloud[0, 1] - cameras.positions[0, 1]).norm(dim=-1) / distances[0, 1, y, x] - 1
    ).abs().median() < 0.02


def test_cameras_at_0_1_2_3_and_10_have_the_anchors_10_and_0():
    anchors, groups = predict.anchor_views(in_a_row(0, 1, 2, 3, 10), 2)
    assert anchors.tolist() == [[4, 0]] and groups.tolist() == [[1, 1, 1, 1, 0]]
    anchors, groups = predict.anchor_views(in_a_row(1, 1, 1), 5)
    assert anchors.tolist() == groups.tolist() == [[0, 1, 2]]


def test_group_attention_is_one_softmax_over_all_tokens_of_a_group():
    layer, groups = GroupAttention(64), torch.tensor([[1, 0, 1, 1, 0]])
    torch.nn.init.normal_(layer.out.weight)
    anchors, tokens = torch.randn(1, 2, 3, 64), torch.randn(1, 5, 3, 64)
    for place in range(2):
        keys, values = map(split_heads, layer.answer(tokens[groups == place].flatten(0, 1)).chunk(2, dim=-1))
        heard = torch.nn.functional.scaled_dot_product_attention(
            split_heads(layer.ask(anchors[0, place])), keys, values
        )
        assert torch.allclose(
            layer(anchors, tokens, groups)[0, place],
            anchors[0, place] + layer.out(join_heads(heard)),
            atol=1e-4,
        )


@pytest.mark.parametrize("kind", [predict.PixelSplat, predict.GsLrm])
def test_a_model_ignores_the_order_of_photos_and_zpressor_begins_as_it_on_the_anchors(kind):
    model, cameras = kind(1.5, 12, width=32).eval(), predict.random_cameras(1, 5, 8)
    for each in model.parameters():
        each.data += 0.02 * torch.randn_like(each)
    photos, order = predict.RandomScenes(1).trace(cameras)[0], torch.tensor([[3, 0, 4, 2, 1]])
    shuffled = model(photos[:, order[0]], cameras.take(order)).distances
    assert torch.allclose(shuffled, model(photos, cameras).distances[:, order[0]], atol=1e-3)
    pressed = predict.ZPressor(model, 2)(photos, cameras)
    alone = model(photos[:, pressed.views[0]], cameras.take(pressed.views))
    assert sorted(pressed.views[0].tolist()) == [0, 4] and torch.allclose(
        pressed.distances, alone.distances, atol=1e-4
    )
    with pytest.raises(InputError, match="multiples of"):
        model(photos[:, :, :7], cameras.resized(8, 7))
    with pytest.raises(InputError, match="photos as floats"):
        model(photos.movedim(-1, 2), cameras)


@pytest.mark.parametrize("scale", [1, 2.5, 4])
def test_bells_on_a_unit_grid_sum_to_their_volume_at_every_scale(scale, engine):
    means = (torch.cartesian_prod(torch.arange(10.0), torch.arange(10.0)) + 0.5).expand(2, -1, -1)
    given = (
        means,
        torch.full_like(means, 0.7),
        torch.zeros(2, 100),
        torch.tensor([0.3, 0]).view(2, 1, 1).expand(-1, 100, 1),
    )
    picture = predict.draw_enlarged(
        *(each.to(engine.device) for each in given), (10, 10), scale, backend=engine.backend
    )
    inner = slice(round(3 * scale), round(7 * scale))
    assert picture.shape == (2, 10 * scale, 10 * scale, 1) and not picture[1].any()
    assert (picture[0, inner, inner] / (2 * math.pi * 0.7**2 * 0.3) - 1).abs().max() < 0.01


def test_pixel_centres_that_two_scales_share_get_one_value():
    given = (
        7 * torch.rand(2, 60, 2) - 0.5,
        torch.rand(2, 60, 2),
        torch.rand(2, 60) - 0.5,
        torch.rand(2, 60, 3),
    )
    small, large = (predict.draw_enlarged(*given, (6, 5), scale) for scale in (1, 3))
    assert small.max() > 0.5 and torch.allclose(small, large[:, 1::3, 1::3], atol=1e-4)
    second = predict.draw_enlarged(*(each[1:] for each in given), (6, 5), 3)
    assert torch.allclose(second[0], large[1], atol=1e-4)


def test_the_regressors_gaussians_follow_a_cloud_that_is_moved_turned_and_scaled():
    model, cloud = predict.PointRegressor(width=16), torch.rand(1, 200, 3) * torch.tensor([2, 1, 0.05])
    for each in model.parameters():
        each.data += 0.1 * torch.randn_like(each)
    turn, colors = predict.random_cameras(1, 1, 8).rotations[0, 0], torch.rand(1, 200, 3)
    first, second = model(cloud, colors), model(3 * cloud @ turn.T + 1, colors)
    assert (3 * first.means @ turn.T + 1 - second.means).norm(dim=-1).median() < 1e-3
    assert (3 * first.scales / second.scales - 1).abs().median() < 1e-2
    found = [
        search(cloud, 5).sort().values for search in (points.nearest_points, points.nearest_by_comparing_all)
    ]
    assert torch.equal(*found)


def test_principal_axes_are_those_of_an_eigendecomposition_and_finite_for_a_line_or_a_point():
    offsets = torch.randn(50, 16, 3) * torch.tensor([0.1, 2, 0.6])
    centered = offsets - offsets.mean(dim=1, keepdim=True)
    axes, true = points.principal_axes(offsets), torch.linalg.eigh(centered.mT @ centered)[1].mT.flip(1)
    assert (axes * true).sum(dim=-1).abs().min() > 0.999 and axes.det().min() > 0.999
    assert (
        points.principal_axes(torch.stack([offsets[0, :, :1].expand(-1, 3), 0 * offsets[0]])).isfinite().all()
    )


def test_fit_stops_at_its_limit_and_at_a_loss_that_is_not_finite(engine):
    if engine.launcher and engine.device.type == "cpu":
        pytest.skip("it launches no kernel of Mottle's")
    line = torch.nn.Linear(1, 1, device=engine.device)

    def loss():
        x = torch.randn(64, 1, device=engine.device)
        return (line(x) - 2 * x - 1).square().mean()

    history = list(predict.fit(line, loss, steps=205, seconds=1e9, learning_rate=0.1))
    assert history[-1][0] == 205 and history[-1][1] < 1e-3 and not line.training
    with pytest.raises(mottle.MottleError, match="finite"):
        list(predict.fit(line, lambda: loss() * torch.nan, steps=20))
    with pytest.raises(InputError, match="how long"):
        predict.fit(line, loss)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_a_recorded_batch_replays_on_new_values_with_the_same_gradients():
    cameras, device = predict.random_cameras(3, 2, 32, device="cuda"), torch.device("cuda", 0)
    leaves = [each.to(device).requires_grad_() for each in random_batch(3, 500)]
    results = []

    def step():
        color = predict.render_batch(predict.GaussianBatch(*(1 * each for each in leaves)), cameras).color
        results[:] = color.detach(), *torch.autograd.grad(color.square().sum(), leaves)

    step()
    replay, recorded = graph.record(step, device), [*results]
    for _ in range(3):
        for leaf, values in zip(leaves, random_batch(3, 500), strict=True):
            leaf.data.copy_(values)
        replay()
        step()
        assert all(
            (ours - theirs).norm() < 1e-4 * theirs.norm()
            for ours, theirs in zip(recorded, results, strict=True)
        )
