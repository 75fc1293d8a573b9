"""`mottle.render` as outside code uses it."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

import mottle
from mottle import Camera, InputError
from tests.scenes import random_gaussians, skewed_camera

CAMERA, OTHER = skewed_camera(), skewed_camera(position=(-2.0, 1.5, 1.0))


def leaves(engine, count=80, seed=0):
    return random_gaussians(count, seed=seed).map(lambda column: column.to(engine.device).requires_grad_())


def gradients(loss, gaussians):
    return torch.autograd.grad(loss, list(gaussians.columns().values()))


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)  # atomics add in any order


def test_two_renders_before_one_backward(engine):
    scene = leaves(engine)
    first = engine.render(scene, CAMERA)
    kept = first.color.detach().clone()
    second = engine.render(scene, OTHER)
    assert torch.equal(first.color, kept)
    together = gradients(first.color.sum() + second.depth.sum(), scene)
    apart = (
        gradients(engine.render(scene, CAMERA).color.sum(), scene),
        gradients(engine.render(scene, OTHER).depth.sum(), scene),
    )
    assert_close(together, [a + b for a, b in zip(*apart, strict=True)])


def test_backward_twice_through_one_render(engine):
    scene = leaves(engine)
    loss = engine.render(scene, CAMERA).color.sum()
    assert_close(
        torch.autograd.grad(loss, scene.means, retain_graph=True), torch.autograd.grad(loss, scene.means)
    )


def test_a_count_that_changes_on_every_call(engine):
    scene, counts = random_gaussians(600).to(engine.device), [5, 600, 0, 129, 1, 300]
    pictures = [engine.render(scene[:count], CAMERA).color for count in counts]
    for count, picture in reversed(list(zip(counts, pictures, strict=True))):
        assert torch.equal(engine.render(scene[:count], CAMERA).color, picture)


def test_non_contiguous_and_misaligned_inputs(engine):
    scene = leaves(engine)
    strided = scene.map(lambda column: torch.stack([column, column], dim=-1)[..., 0])
    shifted = scene.map(
        lambda column: torch.cat([column.new_zeros(1), column.flatten()])[1:].view(column.shape)
    )
    expected = engine.render(scene, CAMERA).color
    expected_gradients = gradients(expected.permute(2, 0, 1)[1].sum(), scene)
    for variant in (strided, shifted):
        color = engine.render(variant, CAMERA).color
        assert torch.equal(color, expected)
        assert_close(gradients(color[..., 1].sum(), scene), expected_gradients)


def test_a_side_stream(gpu):
    scene, side = leaves(gpu), torch.cuda.Stream()
    expected = mottle.render(scene, CAMERA).color
    expected_gradients = gradients(expected.sum(), scene)
    late = scene.map(torch.zeros_like)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)  # a kernel on any other stream would run first, and see zeros
        for name, column in late.columns().items():
            column.copy_(getattr(scene, name).detach()).requires_grad_()
        color = mottle.render(late, CAMERA).color
        actual_gradients = gradients(color.sum(), late)
    side.synchronize()
    assert torch.equal(color, expected)
    assert_close(actual_gradients, expected_gradients)


def test_another_thread(engine):
    scene, results = random_gaussians(50).to(engine.device), []
    thread = threading.Thread(target=lambda: results.append(engine.render(scene, CAMERA).color))
    thread.start()
    thread.join()
    assert torch.equal(results[0], engine.render(scene, CAMERA).color)


def test_a_batch_equals_its_cameras_one_by_one_padded(engine):
    scene, cameras = leaves(engine), [CAMERA, OTHER.resized(30, 40)]
    batch = engine.render(scene, cameras)
    assert batch.color.shape == (2, 40, 45, 3)
    batch.color.sum().backward()
    for index, camera in enumerate(cameras):
        single = engine.render(scene, camera)
        single.color.sum().backward()
        assert torch.equal(batch.depth[index, : camera.height, : camera.width], single.depth)
        assert batch.alpha[index].count_nonzero() == single.alpha.count_nonzero()
        assert torch.equal(batch.radii[index], single.radii)
        assert_close(batch.means2d.grad[index], single.means2d.grad)


def test_a_loss_on_the_projected_means_reaches_the_means(engine):
    scene = leaves(engine)
    camera = Camera(torch.eye(4), 40, 40, 20, 20, 40, 40)
    picture = engine.render(scene, camera)
    picture.means2d[:, 0].sum().backward()
    assert (picture.radii > 0).any()
    assert_close(scene.means.grad[:, 0], 40 / scene.means[:, 2].detach() * (picture.radii > 0))


def test_background_shows_through_and_has_a_gradient(engine):
    scene, background = leaves(engine), torch.tensor([0.2, 0.4, 1.0], requires_grad=True)
    bare, picture = engine.render(scene, CAMERA), engine.render(scene, CAMERA, background=background)
    assert_close(picture.color, bare.color + (1 - bare.alpha[..., None]) * background.to(engine.device))
    picture.color.sum().backward()
    assert_close(background.grad, (1 - bare.alpha).sum().cpu().expand(3))


def test_a_parameter_dict_with_a_pose_on_its_device(engine):
    scene = random_gaussians(40).to(engine.device)
    table = torch.nn.ParameterDict({**scene.columns(), "unrelated": torch.zeros(3)})
    pose = CAMERA.camera_from_world.float().to(engine.device).requires_grad_()
    color = engine.render(table, replace(CAMERA, camera_from_world=pose)).color
    assert_close(color, engine.render(scene, CAMERA).color)
    color.sum().backward()
    assert table["sh"].grad.any() and pose.grad[:3].all()


def test_opacity_one_and_scale_zero_are_ordinary(engine):
    scene = random_gaussians(40).to(engine.device)
    table = {"means": scene.means, "rotations": scene.rotations, "sh": scene.sh}
    table["scales"] = (scene.scales * scene.means.new_tensor([1, 1, 0])).requires_grad_()
    table["opacities"] = torch.ones_like(scene.opacities).requires_grad_()
    picture = engine.render(table, CAMERA)
    picture.color.sum().backward()
    assert (picture.radii > 0).sum() > 30
    assert table["scales"].grad.isfinite().all() and table["opacities"].grad.isfinite().all()


GOOD = random_gaussians(10).columns()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"means": torch.zeros(10, 2)}, r"means must have shape \[N, 3\], got \[10, 2\]"),
        ({"means": torch.tensor(1.0)}, r"means must have shape \[N, 3\]"),
        ({"rotations": torch.zeros(9, 4)}, r"rotations must have shape \[10, 4\].*one row"),
        ({"opacity_logits": torch.zeros(10, 1)}, r"opacity_logits must have shape \[10\].*squeeze"),
        ({"sh": torch.zeros(10, 5, 3)}, "K = 1, 4, 9 or 16"),
        ({"sh": torch.zeros(10, 3)}, "pass plain colours as `colors`"),
        ({"sh": None, "colors": torch.zeros(10, 0)}, "no channels"),
        ({"sh": None}, "exactly one tensor named sh or colors"),
        ({"scales": torch.ones(10, 3)}, "exactly one tensor named scales or log_scales"),
        ({"sh": GOOD["sh"].half()}, r"sh is torch.float16 but means is torch.float32; call .float\(\)"),
        ({"rotations": torch.ones(10, 4, dtype=torch.int64)}, "floating-point"),
        ({name: column.double() for name, column in GOOD.items()}, r"needs float32.*\.float\(\)"),
        ({"sh": GOOD["sh"].to("meta")}, r"sh is on meta but means is on cpu; call .to\('cpu'\)"),
        ({name: column.to("meta") for name, column in GOOD.items()}, "draws on 'cuda' and 'cpu'"),
        ({"means": np.zeros((10, 3))}, "must be a torch.Tensor, got ndarray"),
    ],
)
def test_bad_tensors_are_named_with_a_remedy(change, message):
    table = {name: column for name, column in (GOOD | change).items() if column is not None}
    with pytest.raises(InputError, match=message):
        mottle.render(table, CAMERA)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gaussians": GOOD["means"]}, "pass Gaussians, or a dict"),
        ({"camera": torch.eye(4)}, "needs a Camera"),
        ({"camera": []}, "at least one"),
        ({"sh_degree": 4}, "have degree 3"),
        ({"background": (1, 1)}, "give 3 values"),
        ({"background": "white"}, "give 3 values"),
    ],
)
def test_bad_arguments_are_named_with_a_remedy(arguments, message):
    with pytest.raises(InputError, match=message):
        mottle.render(**({"gaussians": GOOD, "camera": CAMERA} | arguments))
