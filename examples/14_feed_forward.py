"""Trains one of the small networks of `mottle.predict`, and scores it on scenes that it never saw.

python examples/14_feed_forward.py pixelsplat|gs-lrm|zpressor|points|gsasr [SECONDS]

Every step has new ray-traced scenes, so nothing is downloaded. It takes minutes on a GPU to learn much.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import interpolate, l1_loss, mse_loss

import mottle
from mottle import predict

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NEAR, FAR = 1.5, 12.0  # the distances in `RandomScenes`
cameras_for = partial(predict.random_cameras, device=DEVICE)
Pictures = dict[str, Tensor]  # by the method that made them, and the true ones as "photo"


def from_photos(model: nn.Module, batch: int, size: int, views: int = 4) -> tuple[Tensor, Pictures]:
    scenes = predict.RandomScenes(batch, device=DEVICE)
    given, wanted = cameras_for(batch, views, size), cameras_for(batch, 2, size, evenly=False)
    (photos, distances), (targets, _) = scenes.trace(given), scenes.trace(wanted)
    prediction = model(photos, given)
    color, alpha, _ = predict.render_batch(prediction.gaussians, wanted)
    drawn = color + (1 - alpha[..., None]) * photos.mean(dim=(1, 2, 3), keepdim=True)  # where no photo looked
    # The papers learn depth from the photos alone, in days. The true distances make it minutes.
    true = distances.take_along_dim(prediction.views[..., None, None], dim=1)
    loss = mse_loss(drawn, targets) + 0.1 * l1_loss(prediction.distances.log(), true.log())
    nearest = (wanted.positions[:, :, None] - given.positions[:, None]).norm(dim=-1).argmin(dim=2)
    copies = photos.take_along_dim(nearest[..., None, None, None], dim=1)
    return loss, {"photo": targets, "network": drawn, "nearest photo": copies}


def from_points(model: predict.PointRegressor, batch: int, size: int) -> tuple[Tensor, Pictures]:
    scenes, wanted = predict.RandomScenes(batch, device=DEVICE), cameras_for(batch, 1, size, evenly=False)
    points, colors = scenes.scan(cameras_for(batch, 4, size, arc_degrees=90), size**2 // 4)
    (plain, decoded), (targets, _) = model.draw(model(points, colors), wanted), scenes.trace(wanted)
    pictures = {"photo": targets, "network": decoded, "without its decoder": plain}
    if not model.training:
        discs = [mottle.splats_from_points(*cloud).to(DEVICE) for cloud in zip(points, colors, strict=True)]
        drawn = [mottle.render(each, [wanted.camera(scene, 0)]).color for scene, each in enumerate(discs)]
        pictures["splats_from_points"] = torch.stack(drawn)
    return mse_loss(plain, targets) + mse_loss(decoded, targets), pictures


def enlarging(model: nn.Module, photos: Tensor, scale: int) -> tuple[Tensor, Pictures]:
    """`photos` [B, H, W, 3] are shrunk, rounded to 8 bits and enlarged again."""
    small = interpolate(photos.permute(0, 3, 1, 2), scale_factor=1 / scale, mode="bicubic", antialias=True)
    small = (255 * small.permute(0, 2, 3, 1).clamp(0, 1)).round()
    pictures = {"photo": photos, "network": model(small / 255, scale)}
    if not model.training:
        size, images = (photos.shape[2], photos.shape[1]), map(Image.fromarray, small.byte().cpu().numpy())
        lanczos = np.stack([np.array(image.resize(size, Image.Resampling.LANCZOS)) for image in images])
        pictures["Lanczos"] = torch.from_numpy(lanczos).to(photos) / 255
    return l1_loss(pictures["network"], photos), pictures


def from_small_pictures(model: nn.Module, batch: int, size: int) -> tuple[Tensor, Pictures]:
    photos = predict.RandomScenes(batch, device=DEVICE).trace(cameras_for(batch, 1, size))[0][:, 0]
    (first, _), (second, pictures) = enlarging(model, photos, 2), enlarging(model, photos, 4)
    return first + second, pictures


TASKS: dict[str, tuple[Callable[[], nn.Module], Callable[..., tuple[Tensor, Pictures]]]] = {
    "pixelsplat": (lambda: predict.PixelSplat(NEAR, FAR), from_photos),
    "gs-lrm": (lambda: predict.GsLrm(NEAR, FAR), from_photos),
    "zpressor": (lambda: predict.ZPressor(predict.PixelSplat(NEAR, FAR), 6), partial(from_photos, views=12)),
    "points": (predict.PointRegressor, from_points),
    "gsasr": (predict.Gsasr, from_small_pictures),
}


def scores_of(batches: list[Pictures]) -> dict[str, float]:
    """Each method's mean PSNR."""
    joined = {name: torch.cat([each[name] for each in batches]).flatten(0, -4) for name in batches[0]}
    photos = joined.pop("photo")
    return {
        name: float(torch.stack([*map(mottle.psnr, pictures.clamp(0, 1), photos)]).mean())
        for name, pictures in joined.items()
    }


def main(
    name: str, seconds: float = 120, steps: int | None = None, batch: int = 8, size: int = 64
) -> dict[str, float]:
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    make, task = TASKS[name]
    model = make().to(DEVICE)
    for step, loss in predict.fit(model, lambda: task(model, batch, size)[0], steps=steps, seconds=seconds):
        if step % 500 == 0:
            print(f"step {step}: loss {loss:.4f}")
    torch.manual_seed(1)
    with torch.no_grad():
        scores = scores_of([task(model, batch, size)[1] for _ in range(8)])
    print(", ".join(f"{method} {score:.2f} dB" for method, score in scores.items()))
    return scores


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 3 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    main(sys.argv[1], float(sys.argv[2]) if sys.argv[2:] else 120)
