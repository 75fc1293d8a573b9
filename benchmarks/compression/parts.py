"""Measure what each part of compression saves, by leaving it out.

    python -m benchmarks compression parts RUN --target-mb 7 [--no-tuning]

The codec's parts are judged on one decoded quality: how much larger the file must be without the part to
come as near to the pruned scene, seen from the held-out cameras. The parts of pruning and fine-tuning are
judged at one size, by the score on the held-out photos.
"""

import math
import tempfile
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import tyro

from mottle import Camera, CompressSettings, Gaussians, compress_scene, read_capture, render
from mottle.cli.scenes import open_scene
from mottle.compression import coding, pruning_rounds, rate, reference_views
from mottle.compression.importance import ViewSet, sensitivity
from mottle.compression.parts import Parts
from mottle.compression.sampling import spread
from mottle.formats.codec.tools import Tools
from mottle.gpu.devices import choose_device
from mottle.metrics.images import psnr
from mottle.scene.neighbours import drawing_order


def main(
    run: Path,
    /,
    target_mb: float,
    codec: bool = True,
    tuning: bool = True,
    steps: int | None = None,
    device: str = "auto",
) -> None:
    source, record = open_scene(run)
    gaussians = source.gaussians.to(choose_device(device))
    capture = read_capture(record.capture, dynamic=gaussians.motion is not None)
    if codec:
        view_set = reference_views.from_capture(source, capture, record, CompressSettings()).importance_views
        held_out = [record.cameras[name] for name in record.held_out]
        codec_parts(
            gaussians[drawing_order(gaussians)],
            view_set,
            [held_out[view] for view in spread(held_out, 24)],
            int(1e6 * target_mb),
        )
    if not tuning:
        return
    variants = {
        "everything": ({}, nullcontext()),
        "no fine-tuning": ({"steps": 0}, nullcontext()),
        "no rate term": ({}, patch.object(rate, "EXCHANGE", 0.0)),
        "spectral scorer": ({"scorer": "spectral"}, nullcontext()),
    }
    for name, (changes, context) in variants.items():
        settings = CompressSettings(**{"target_mb": target_mb, "steps": steps} | changes)
        with context, tempfile.TemporaryDirectory() as folder:
            report = compress_scene(
                gaussians, Path(folder, "a.mottle"), settings, capture=capture, run=record
            )
        print(
            f"{name:24}{report.bytes / 1e6:8.3f} MB{report.gaussians:10,}{report.scores['psnr']:8.3f} dB",
            flush=True,
        )


def codec_parts(gaussians: Gaussians, view_set: ViewSet, cameras: list[Camera], target: int) -> None:
    measured = sensitivity(gaussians, view_set)
    ranking = pruning_rounds.Ranking(measured.removal, recovery=1)
    count = coding.count_for_size(gaussians, measured, ranking, target)
    kept, lambda_ = gaussians[pruning_rounds.best_rows(ranking.errors, count)], ranking.lambda_at(count)
    measured = sensitivity(kept, view_set)

    def pictures(scene: Gaussians) -> list[torch.Tensor]:
        return [render(scene, camera, background=view_set.background).color.clamp(0, 1) for camera in cameras]

    def trial(parts: Parts, lambda_: float) -> tuple[float, Counter[str]]:
        draft = parts.draft(lambda_)
        sizes = sum(map(Counter, parts.spending(draft).values()), Counter())
        del sizes["gaussians"]
        pairs = zip(pictures(parts.decoded(draft)), wanted, strict=True)
        return float(np.mean([float(psnr(*pair)) for pair in pairs])), sizes

    wanted = pictures(kept)
    score, sizes = trial(Parts(kept, measured), lambda_)
    print(
        f"{count:,} Gaussians, {sizes.total() / 1e6:.3f} MB, {score:.2f} dB from the pruned scene. Bits each:"
    )
    print(", ".join(f"{name} {8 * size / count:.2f}" for name, size in sizes.items()))
    for name in Tools._fields:
        if kept.motion is None and name in ("slabs", "components"):
            continue
        without = Parts(kept, measured, Tools(**{name: False}))
        trials, its_price = [trial(without, lambda_)], lambda_
        while (trials[-1][0] > score) == (trials[0][0] > score):  # until two trials lie on either side
            its_price *= 1.5 if trials[0][0] > score else 1 / 1.5
            trials.append(trial(without, its_price))
        scores, logs = zip(
            *sorted((each, math.log(parts.total())) for each, parts in trials[-2:]), strict=True
        )
        print(
            f"without {name:16}{math.exp(np.interp(score, scores, logs)) / sizes.total() - 1:+8.1%}",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)
