"""Trains ten captures, on the usual split and on one off the capture's path, prints a table and writes picture sheets.

    python -m benchmarks ordinary captures DATA OUT [--label NAME] [--only room fern] [any flag of `mottle train`]

DATA holds the captures, with poses. Each scene is saved as OUT/LABEL/CAPTURE-SPLIT/scene.ply and scored from that file.
The table and the sheets show every label in OUT side by side. gsplat's scores, from peer.py
on an H200, are stored in gsplat.json. To compare another program, put its scenes there and pass
--no-train; to compare another version of Mottle, first run this under that version with --no-score.

Off the path, only pixels whose surface two training cameras saw are scored. The scene of the usual split under the
label --reference says which those are, and how far away. `coverage` is the share of them that a scene draws at least
half opaque, and `veiled` the share that it draws at under half their depth.

`--splits cut-outs` is the usual split with pieces of reichstag's photos pasted over 15% of every second training photo.
"""

import json
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, get_args

import numpy as np
import torch
import tyro
from PIL import Image

import mottle
from benchmarks.ordinary import scores as scoring
from benchmarks.ordinary import sheets

Split = Literal["usual", "off-path", "cut-outs"]

# With what the split off the path holds out. A default must serve them all.
CAPTURES = {
    "room": "last",
    "sceaux": "last",
    "caliterra": "last",
    "brighton": "last",
    "garden": "highest",
    "courthouse": "last",
    "reichstag": "outermost",
    "banana": "last",
    "fern": "highest",
    "lego": "highest",
}
ON_WHITE = {"lego"}  # as its published scores are
COLUMNS = ("psnr", "fitted_psnr", "ssim", "lpips", "coverage", "veiled", "gaussians", "seconds", "announced")
_FORMATS = (".2f", ".2f", ".3f", ".3f", ".3f", ".3f", ",", ".1f", ".1f")


def read_split(data: Path, name: str, split: Split) -> mottle.Capture:
    whole = mottle.read_capture(data / name)
    return (
        scoring.off_path_split(whole, CAPTURES[name]) if split == "off-path" else scoring.usual_split(whole)
    )


def train(capture: mottle.Capture, settings: mottle.TrainSettings, folder: Path) -> None:
    trainer = mottle.Trainer(capture, settings)
    facts: dict = {}
    for _ in trainer.run():
        if "announced" not in facts and getattr(trainer, "knows_its_pace", False):  # older versions lack it
            facts["announced"] = trainer.checkpoint().train_seconds + trainer.expected_seconds()
    trainer.save(folder)
    facts |= {
        "seconds": trainer.checkpoint().train_seconds,
        "max_size": trainer.limits.max_size,
    }
    facts["notes"] = trainer.notes
    (folder / "training.json").write_text(json.dumps(facts))


@cache
def lpips_on(device: torch.device) -> scoring.Lpips:
    from mottle.metrics.perceptual import Lpips  # here, so that --no-score runs under any version

    return Lpips("vgg", device)


def score(capture: mottle.Capture, folder: Path, reference_folder: Path, split: Split, lpips: bool) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    scene, reference = (
        mottle.read_scene(each / "scene.ply").gaussians.to(device) for each in (folder, reference_folder)
    )
    background = (float(capture.path.name in ON_WHITE),) * 3
    targets = scoring.targets(
        capture, _read(reference_folder / "training.json")["max_size"], device, background
    )
    if split == "off-path":
        targets = scoring.with_visibility(targets, capture.split()[0], reference)
    scores = scoring.scores(scene, targets, lpips_on(device) if lpips else None)
    (folder / "scores.json").write_text(json.dumps(scores | {"gaussians": len(scene)}))
    viewpoints = sheets.viewpoints(targets, reference)
    for name, shown in (("photos.jpg", None), ("renders.jpg", scene)):
        Image.fromarray(sheets.column(shown, viewpoints)).save(folder / name, quality=92)


def report(out: Path) -> None:
    print(f"{'':34}" + "".join(f"{column:>12}" for column in COLUMNS))
    stored = _read(Path(__file__).with_name("gsplat.json"))
    for run in (f"{name}-{split}" for split in get_args(Split) for name in CAPTURES):
        folders = [file.parent for file in sorted(out.glob(f"*/{run}/renders.jpg"))]
        rows = {
            each.parent.name: _read(each / "training.json") | _read(each / "scores.json") for each in folders
        }
        for label, row in (({"gsplat": stored[run]} if rows and run in stored else {}) | rows).items():
            cells = (
                format(row[name], how) if name in row else ""
                for name, how in zip(COLUMNS, _FORMATS, strict=True)
            )
            print(f"{run:22}{label:12}" + "".join(f"{cell:>12}" for cell in cells))
        if folders:
            columns = [folders[0] / "photos.jpg", *(folder / "renders.jpg" for folder in folders)]
            Image.fromarray(np.concatenate([*map(Image.open, columns)], axis=1)).save(
                out / f"{run}.jpg", quality=90
            )


def _read(path: Path) -> dict:
    return json.loads(path.read_text()) if path.exists() else {}


def main(
    data: Path,
    out: Path,
    /,
    training: Annotated[mottle.TrainSettings, tyro.conf.arg(name="")],
    label: str = "default",
    reference: str = "default",
    only: tuple[str, ...] = tuple(CAPTURES),
    splits: tuple[Split, ...] = ("usual", "off-path"),
    training_too: Annotated[bool, tyro.conf.arg(name="train")] = True,
    scoring_too: Annotated[bool, tyro.conf.arg(name="score")] = True,
    lpips: bool = True,
) -> None:
    for name in only:
        for split in splits:
            capture = read_split(data, name, split)
            folder = out / label / f"{name}-{split}"
            if split == "cut-outs":
                capture = scoring.with_cut_outs(
                    capture, mottle.read_capture(data / "reichstag"), folder / "photos"
                )
            if training_too:
                train(capture, training, folder)
            if scoring_too:
                score(capture, folder, out / reference / f"{name}-usual", split, lpips)
    report(out)


if __name__ == "__main__":
    tyro.cli(main)
