"""`mottle.compat.rasterization` against gsplat's signature, its PyTorch twins and its strategies."""

import copy
import inspect

import pytest
import torch

from mottle import InputError
from mottle.compat import rasterization
from mottle.rasterizer import backends
from tests.rasterizer.test_backends import GRADIENT_TOLERANCE, IMAGE_TOLERANCE, assert_near
from tests.scenes import random_gaussians, skewed_camera

gsplat = pytest.importorskip("gsplat")

from tests.compat import peer  # noqa: E402

WIDTH, HEIGHT, COUNT = 37, 21, 40
POSITIONS = (2.2, -2.0, 1.1), (-0.5, 1.2, 0.4), (0.3, -3.0, -1.0)  # the second stands among the Gaussians
SIZE = {"width": WIDTH, "height": HEIGHT}


def inputs(cameras=2, colors=(COUNT, 3), seed=0, count=COUNT):
    scene = random_gaussians(count, seed=seed)
    seen = [skewed_camera(WIDTH, HEIGHT, position) for position in POSITIONS[:cameras]]
    return {
        "means": scene.means,
        "quats": scene.rotations,
        "scales": scene.scales,
        "opacities": scene.opacities,
        "colors": 0.6 * torch.randn(colors, generator=torch.Generator().manual_seed(seed)),
        "viewmats": torch.stack([each.camera_from_world.float() for each in seen]),
        "Ks": torch.tensor([[[each.fx, 0, each.cx], [0, each.fy, each.cy], [0, 0, 1]] for each in seen]),
    }


def leaves(given, *target):
    return {name: each.to(*target, copy=True).requires_grad_(name != "Ks") for name, each in given.items()}


def weighted_sum(*tensors):
    generator = torch.Generator().manual_seed(1)
    return sum((each * torch.randn(each.shape, generator=generator).to(each)).sum() for each in tensors)


def assert_same_gradients(ours, theirs):
    for name, leaf in theirs.items():
        if leaf.grad is not None and name != "Ks":
            assert_near(ours[name].grad, leaf.grad, GRADIENT_TOLERANCE, name)


@pytest.fixture
def device(engine, monkeypatch):
    monkeypatch.setattr(backends, "launcher_on", lambda device: engine.launcher)
    return engine.device


def test_the_signature_is_gsplats():
    def described(function):
        parameters = inspect.signature(function).parameters.values()
        return [(each.name, each.kind, repr(each.default)) for each in parameters]

    assert described(rasterization) == described(gsplat.rasterization)


CASES = {
    "one camera": (inputs(1), {}),
    "harmonics": (inputs(2, (COUNT, 16, 3)), {"sh_degree": 2, "render_mode": "RGB+ED"}),
    "harmonics for each camera": (inputs(2, (2, COUNT, 25, 3)), {"sh_degree": 3, "render_mode": "RGB+D"}),
    "backgrounds": (inputs(3, (3, COUNT, 3)) | {"backgrounds": torch.linspace(0, 1, 9).view(3, 3)}, {}),
    "depth": (inputs() | {"backgrounds": torch.ones(2, 3)}, {"render_mode": "D"}),
    "expected depth": (inputs(), {"render_mode": "ED", "near_plane": 0}),
    "clipped": (inputs(), {"near_plane": 1.0, "far_plane": 3.5, "radius_clip": 4}),
    "antialiased": (inputs(), {"rasterize_mode": "antialiased"}),
    "19 channels": (inputs(2, (COUNT, 19)), {"render_mode": "RGB+D"}),
}
CASES["scaled poses"] = inputs(2, (COUNT, 16, 3)), {"sh_degree": 3}
CASES["scaled poses"][0]["viewmats"][:, :3] *= 1.7
CASES["orthographic"] = (
    inputs(2, (COUNT, 16, 3)),
    {"sh_degree": 2, "render_mode": "RGB+ED", "camera_model": "ortho"},
)
CASES["orthographic"][0]["Ks"][:, [0, 1], [0, 1]] /= 3


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_images_and_gradients_match_gsplats_twins(device, case, packed):
    given, options = CASES[case]
    ours, theirs, absgrad = leaves(given, device), leaves(given, torch.float64), case != "19 channels"
    *images, meta = rasterization(**ours, **SIZE, **options, packed=packed, absgrad=absgrad)
    *exact, exact_meta = peer.rasterization(**theirs, **SIZE, **options)
    for image, wanted in zip(images, exact, strict=True):
        assert image.shape == wanted.shape
        assert_near(image, wanted, IMAGE_TOLERANCE, "image")
    with torch.no_grad():
        assert_near(
            rasterization(**ours, **SIZE, **options, packed=packed)[0], exact[0], IMAGE_TOLERANCE, "untracked"
        )

    meta["means2d"].retain_grad()
    weighted_sum(*images).backward()
    weighted_sum(*exact).backward()
    assert_same_gradients(ours, theirs)
    rows = (meta["camera_ids"].cpu(), meta["gaussian_ids"].cpu()) if packed else ...
    pulls = -exact_meta["offsets"].grad
    assert_near(meta["means2d"].grad, pulls.sum(dim=(1, 2))[rows], GRADIENT_TOLERANCE, "means2d")
    if absgrad:
        assert_near(meta["means2d"].absgrad, pulls.abs().sum(dim=(1, 2))[rows], GRADIENT_TOLERANCE, "absgrad")


@pytest.mark.parametrize("packed", [True, False])
def test_meta_has_gsplats_values_and_their_gradients(device, packed):
    options = {**SIZE, "rasterize_mode": "antialiased", "far_plane": 3.8}
    ours, theirs = leaves(inputs(), device), leaves(inputs(), torch.float64)
    image, _, meta = rasterization(**ours, **options, packed=packed)
    exact_image, _, exact = peer.rasterization(**theirs, **options)
    drawn = rasterization(**ours, **options, packed=False)[2]["radii"][..., 0].cpu() > 0
    assert COUNT < drawn.sum() < 2 * COUNT
    if packed:
        assert torch.stack([meta["camera_ids"], meta["gaussian_ids"]], dim=1).cpu().equal(drawn.nonzero())
        assert not meta["batch_ids"].any()
    else:
        assert meta["batch_ids"] is meta["camera_ids"] is meta["gaussian_ids"] is None

    names = "means2d", "depths", "conics", "opacities"
    with torch.no_grad():  # reading them here must not cut them off
        radii, *values = [meta[name] for name in ("radii", *names)]
    if not packed:
        radii, *values = [each[drawn] for each in (radii, *values)]
    assert radii.dtype == torch.int32 and radii.cpu().equal(exact["radii"][drawn])
    for name, value in zip(names, values, strict=True):
        assert_near(value, exact[name][drawn], IMAGE_TOLERANCE, name)
    weighted_sum(image, *values).backward()
    weighted_sum(exact_image, *(exact[name][drawn] for name in names)).backward()
    assert_same_gradients(ours, theirs)


def test_tile_lists_are_gsplats():
    loose, packed = (rasterization(**inputs(), **SIZE, tile_size=8, packed=each)[2] for each in (False, True))
    counts, keys, splats = peer.twin._isect_tiles(loose["means2d"], loose["radii"], loose["depths"], 8, 5, 3)
    assert loose["tiles_per_gauss"].equal(counts) and loose["flatten_ids"].equal(splats)
    rows = packed["camera_ids"] * COUNT + packed["gaussian_ids"]
    assert packed["tiles_per_gauss"].equal(counts.flatten()[rows])
    assert rows[packed["flatten_ids"]].equal(splats)
    for meta in (loose, packed):
        assert meta["isect_ids"].equal(keys)
        assert meta["isect_offsets"].equal(peer.twin._isect_offset_encode(keys, 2, 5, 3))


def test_meta_is_a_dict_with_gsplats_keys():
    def fresh():
        return rasterization(**inputs(), **SIZE)[2]

    sizes = {"tile_width": 3, "tile_height": 2, **SIZE, "tile_size": 16, "n_batches": 1, "n_cameras": 2}
    tensors = "batch_ids camera_ids gaussian_ids radii means2d depths conics opacities tiles_per_gauss"
    tensors += " isect_ids flatten_ids isect_offsets"
    assert isinstance(fresh(), dict)
    for plain in (dict(fresh()), {**fresh()}, fresh().copy(), copy.deepcopy(fresh()), dict(fresh().items())):
        assert all(isinstance(plain.pop(name), torch.Tensor) for name in tensors.split())
        assert plain == sizes
    assert fresh().get("radii").equal(fresh().pop("radii"))


@pytest.mark.parametrize("packed", [True, False])
def test_a_batch_is_its_scenes_one_by_one(packed):
    scenes = [leaves(inputs(2, (2, COUNT, 3), seed) | {"backgrounds": torch.rand(2, 3)}) for seed in range(3)]
    batch = {name: torch.stack([scene[name] for scene in scenes])[None] for name in scenes[0]}
    options = {**SIZE, "packed": packed, "absgrad": True, "render_mode": "RGB+ED"}
    images, alphas, meta = rasterization(**batch, **options)
    assert (meta["n_batches"], meta["n_cameras"], meta["isect_offsets"].shape) == (3, 2, (1, 3, 2, 2, 3))
    gradients = torch.autograd.grad(images.square().sum(), [scene["means"] for scene in scenes])
    for index, scene in enumerate(scenes):
        image, alpha, its = rasterization(**scene, **options)
        image.square().sum().backward()
        rows = meta["batch_ids"] == index if packed else (0, index)
        assert images[0, index].equal(image) and alphas[0, index].equal(alpha)
        assert meta["radii"][rows].equal(its["radii"])
        assert meta["means2d"].absgrad[rows].equal(its["means2d"].absgrad)
        torch.testing.assert_close(gradients[index], scene["means"].grad)


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize(("count", "near"), [(0, 0.01), (COUNT, 100.0)])
def test_nothing_in_sight_gives_the_background(device, count, near, packed):
    given = leaves(inputs(2, (count, 3), count=count) | {"backgrounds": torch.ones(3)}, device)
    image, alpha, meta = rasterization(**given, **SIZE, near_plane=near, packed=packed, absgrad=True)
    image.sum().backward()
    assert image.eq(1).all() and not alpha.any() and not given["means"].grad.any()
    assert not dict(meta)["radii"].any() and len(meta["isect_ids"]) == 0


@pytest.mark.parametrize("mode", ["RGB", "D"])
def test_the_image_may_be_written_to_before_the_backward_pass(mode):
    gradients = []
    for mask in (torch.Tensor.mul, torch.Tensor.mul_):
        given = leaves(inputs(1))
        image = rasterization(**given, **SIZE, render_mode=mode)[0]
        mask(image, torch.arange(WIDTH)[:, None] % 2).sum().backward()
        gradients.append(given["means"].grad)
    assert gradients[0].any() and gradients[0].equal(gradients[1])


REFUSED = [
    *({name: True} for name in ("sparse_grad", "distributed", "with_ut", "with_eval3d")),
    *({f"{name}_coeffs": torch.zeros(2, 4)} for name in ("radial", "tangential", "thin_prism", "ftheta")),
    *({"camera_model": model} for model in ("fisheye", "ftheta")),
    {"eps2d": 0.1},
    {"covars": torch.eye(3).expand(COUNT, 3, 3), "quats": None, "scales": None},
    {"rolling_shutter": gsplat.RollingShutterType.ROLLING_TOP_TO_BOTTOM},
    {"viewmats_rs": torch.eye(4).expand(2, 4, 4)},
    {"sh_degree": 4, "colors": torch.zeros(COUNT, 25, 3)},
    {"sh_degree": 2, "colors": torch.zeros(COUNT, 4, 3)},
    {"sh_degree": 0},
    {"absgrad": True, "colors": torch.zeros(COUNT, 5)},
    {"near_plane": -1},
    {"tile_size": 0},
    {"width": 0},
    {"render_mode": "RGBD"},
    {"rasterize_mode": "mip"},
    {"means": torch.zeros(3)},
    {"opacities": torch.zeros(COUNT, 1)},
    {"scales": torch.ones(COUNT, 3).double()},
    {"quats": None},
    {"colors": torch.zeros(COUNT, 0)},
    {"viewmats": torch.eye(4)},
    {"viewmats": torch.zeros(2, 4, 4)},
    {"Ks": torch.eye(3)[None]},
    {"backgrounds": torch.zeros(2, 4)},
]


@pytest.mark.parametrize("changes", REFUSED, ids=lambda changes: next(iter(changes)))
def test_what_it_lacks_is_refused_by_name(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        rasterization(**inputs() | SIZE | changes)


def test_arguments_that_only_tune_gsplat_are_taken():
    tuned = {"tile_size": 8, "channel_chunk": 2, "segmented": True}
    image = rasterization(**inputs(), **SIZE, **tuned, rolling_shutter=gsplat.RollingShutterType.GLOBAL)[0]
    assert image.equal(rasterization(**inputs(), **SIZE)[0])


@pytest.mark.parametrize(("packed", "absgrad"), [(True, False), (False, True)])
def test_gsplats_default_strategy_trains_and_grows_a_scene(packed, absgrad):
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    truth = {name: each.to(device) for name, each in inputs(3).items()}
    photos = rasterization(**truth, **SIZE)[0]
    start = random_gaussians(12, seed=1)
    parameters = torch.nn.ParameterDict(
        {
            "means": start.means,
            "quats": start.rotations,
            "scales": start.log_scales,
            "opacities": start.opacity_logits,
            "colors": torch.zeros(12, 3),
        }
    ).to(device)
    optimizers = {name: torch.optim.Adam([each], lr=0.04) for name, each in parameters.items()}
    strategy = gsplat.DefaultStrategy(
        refine_start_iter=5,
        refine_every=10,
        refine_stop_iter=55,
        refine_scale2d_stop_iter=15,
        absgrad=absgrad,
    )
    strategy.check_sanity(parameters, optimizers)
    state, losses = strategy.initialize_state(), []
    for step in range(100):
        means, quats, colors = parameters["means"], parameters["quats"], parameters["colors"]
        scales, opacities = parameters["scales"].exp(), parameters["opacities"].sigmoid()
        cameras = truth["viewmats"], truth["Ks"], WIDTH, HEIGHT
        images, _, info = rasterization(
            means, quats, scales, opacities, colors, *cameras, packed=packed, absgrad=absgrad
        )
        strategy.step_pre_backward(parameters, optimizers, state, step, info)
        loss = (images - photos).abs().mean()
        loss.backward()
        for optimizer in optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        strategy.step_post_backward(parameters, optimizers, state, step, info, packed=packed)
        losses.append(loss.item())
    assert len(parameters["means"]) > 100
    assert losses[-1] < 0.3 * losses[0]
