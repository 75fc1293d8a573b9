"""Trains a model of the feed-forward example, and measures its score, time and memory on scenes that it never saw.

python -m benchmarks methods predict pixelsplat|gs-lrm|zpressor|points [--seconds 120] [--sheet FILE.png]
python -m benchmarks methods predict gsasr --train PHOTOS... --test PHOTOS...

`gsasr` trains on crops of real photos at x2 and x4, and is scored on the middle of other captures' photos.
The multi-view models are also scored on 32 views. To compare `pixelsplat` with `zpressor`, train it with `--views 12`.
"""

import runpy
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import tyro
from PIL import Image
from torch import Tensor, nn

import mottle
from benchmarks import ROOT
from mottle import predict
from mottle.datasets.few_views import spread_views
from mottle.datasets.finding import photos_under

(_FILE,) = (ROOT / "examples").glob("*_feed_forward.py")
EXAMPLE = runpy.run_path(str(_FILE))
DEVICE, scores_of, enlarging = EXAMPLE["DEVICE"], EXAMPLE["scores_of"], EXAMPLE["enlarging"]
LONGEST, CROP, TEST_CROP = 800, 96, 360  # photos are shrunk to the first, which also removes JPEG's blocks


def photos_in(folder: Path, count: int) -> list[Tensor]:
    files, photos = sorted(photos_under(folder)), []
    for index in spread_views(len(files), count):
        with Image.open(files[index]) as file:
            file.thumbnail((LONGEST, LONGEST), Image.Resampling.LANCZOS)
            photos.append(torch.from_numpy(np.array(file.convert("RGB"))))
    return photos


def crops_of(folders: tuple[Path, ...], count: int) -> Tensor:
    photos = [photo for folder in folders for photo in photos_in(folder, count)]
    tiles = [photo.unfold(0, CROP, CROP // 2).unfold(1, CROP, CROP // 2).flatten(0, 1) for photo in photos]
    return torch.cat(tiles).permute(0, 2, 3, 1).to(DEVICE)


def enlarging_loss(model: nn.Module, crops: Tensor, batch: int) -> Tensor:
    """Half of the crops are turned, and have their channels reversed."""
    first, second = crops[torch.randint(len(crops), (2, batch), device=DEVICE)] / 255
    mixed = [torch.cat([each[::2], each[1::2].transpose(1, 2).flip(1, 3)]) for each in (first, second)]
    return (
        enlarging(model, mixed[0][:, : CROP * 2 // 3, : CROP * 2 // 3], 2)[0]
        + enlarging(model, mixed[1], 4)[0]
    )


def middle(photo: Tensor) -> Tensor:
    height, width = (min(TEST_CROP, side // 12 * 12) for side in photo.shape[:2])
    top, left = (photo.shape[0] - height) // 2, (photo.shape[1] - width) // 2
    return photo[None, top : top + height, left : left + width].to(DEVICE) / 255


def show(label: str, scores: dict[str, float]) -> None:
    print(f"{label}: " + ", ".join(f"{name} {score:.2f} dB" for name, score in scores.items()), flush=True)


def cost(model: nn.Module, views: int, size: int) -> str:
    """Of predicting one scene, without a graph. Memory is the peak beyond the weights and the inputs."""
    cameras = predict.random_cameras(1, views, size, device=DEVICE)
    photos, times = predict.RandomScenes(1, device=DEVICE).trace(cameras)[0], []
    for _ in range(9):
        began = time.perf_counter()
        prediction = model(photos, cameras)
        float(prediction.gaussians.means[0, 0, 0])
        times.append(time.perf_counter() - began)
        del prediction
    result = f"{1000 * statistics.median(times):.1f} ms"
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        model(photos, cameras)
        result += f", {(torch.cuda.max_memory_allocated() - before) / 2**20:.1f} MiB"
    return result


class SameShape(predict.MultiViewModel):
    """What can be had without seeing any geometry: every photo gets the mean distances of many scenes."""

    patch = 1

    def __init__(self, size: int) -> None:
        super().__init__()
        cameras = predict.random_cameras(16, 4, size, device=DEVICE)
        self.distances = predict.RandomScenes(16, device=DEVICE).trace(cameras, 1)[1].mean(dim=(0, 1))

    def encode(self, photos: Tensor, cameras: predict.CameraBatch) -> Tensor:
        return photos

    def decode(
        self, tokens: Tensor, photos: Tensor, cameras: predict.CameraBatch
    ) -> tuple[predict.GaussianBatch, Tensor]:
        distances, raw = (
            self.distances.expand(photos.shape[:4])[..., None],
            photos.new_zeros(*photos.shape[:4], 12),
        )
        raw[..., 2:5] = -1.9
        return predict.pixel_gaussians(
            photos, cameras, distances, torch.full_like(distances, 0.5), raw
        ), distances[..., 0]


def main(
    name: str,
    /,
    seconds: float = 120,
    steps: int | None = None,
    batch: int = 8,
    size: int = 64,
    views: int | None = None,
    learning_rate: float = 1.5e-3,
    scenes: int = 64,
    train: tuple[Path, ...] = (),
    test: tuple[Path, ...] = (),
    photos: int = 12,
    sheet: Path | None = None,
    recorded: bool = True,
) -> None:
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    make, task = EXAMPLE["TASKS"][name]
    model, task = make().to(DEVICE), partial(task, views=views) if views else task
    loss = (
        partial(enlarging_loss, model, crops_of(train, photos), 2 * batch)
        if train
        else lambda: task(model, batch, size)[0]
    )
    began = time.perf_counter()
    history = list(
        predict.fit(model, loss, steps=steps, seconds=seconds, learning_rate=learning_rate, recorded=recorded)
    )
    seconds = time.perf_counter() - began
    weights = sum(each.numel() for each in model.parameters())
    losses = [round(value, 4) for _, value in history[:: len(history) // 8 + 1]]
    print(
        f"{name}: {weights:,} weights, {history[-1][0]:,} steps in {seconds:.1f} s, losses {losses}",
        flush=True,
    )

    def scored(label: str, network: nn.Module, **options: int) -> dict[str, Tensor]:
        torch.manual_seed(1)
        batches = [task(network, batch, size, **options)[1] for _ in range(-(-scenes // batch))]
        show(label, scores_of(batches))
        return batches[0]

    with torch.no_grad():
        for folder in test:
            middles = [middle(photo) for photo in photos_in(folder, photos // 3)]
            for scale in (2, 3, 4):
                batches = [enlarging(model, each, scale)[1] for each in middles]
                each_photo = [scores_of([each]) for each in batches]
                show(
                    f"{folder} x{scale}",
                    {key: statistics.fmean(each[key] for each in each_photo) for key in each_photo[0]},
                )
        pictures = batches[0] if test else scored("as trained", model)
        if sheet:
            rows = [torch.cat([*each.flatten(0, -4)[:8]], dim=1) for each in pictures.values()]
            mottle.write_picture(torch.cat(rows), sheet)
        if isinstance(model, predict.ZPressor):
            for model.anchors in (6, 8):
                scored(f"32 views, {model.anchors} anchors, {cost(model, 32, size)}", model, views=32)
        if name == "points":
            scored("untrained", make().to(DEVICE).eval())
        if isinstance(model, predict.MultiViewModel):
            scored(f"4 views, {cost(model, 4, size)}", model, views=4)
            scored(f"32 views, {cost(model, 32, size)}", model, views=32)
            scored("32 views, of which it is given 8 anchors", predict.ZPressor(model, 8, layers=0), views=32)
            scored("one shape for all scenes", SameShape(size))


if __name__ == "__main__":
    tyro.cli(main)
