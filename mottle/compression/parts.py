"""A scene as the codec takes it: the still Gaussians, which are coded as a static scene, and those that move."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import torch

from mottle.compression.encoding.encoder import Encoder, Section
from mottle.compression.importance import Sensitivity
from mottle.formats import native
from mottle.formats.codec.tools import Tools
from mottle.formats.scene_file import SceneFile
from mottle.scene.gaussians import Gaussians

# What each table of symbols is spent on, by the start of its name.
_ATTRIBUTES = {
    "position": ("octree", "long offset", "middle offset", "short offset"),
    "scales": ("long", "middle", "short"),
    "orientation": ("swing", "twist"),
    "opacity": ("opacity",),
    "base colour": ("luma", "orange", "green"),
    "harmonics": ("sh", "sweep"),
    "time": ("time",),
    "lifetime": ("lifetime",),
    "travel": ("travel", "gear"),
    "turning": ("turning",),
    "importance": ("weight", "plainness"),
    "models": ("parameters",),
}


class Draft(NamedTuple):
    """One section of each kind for each part."""

    shapes: list[Section]
    looks: list[Section]

    def size(self) -> float:
        """About the file's, without running the coder."""
        return sum(sum(section.writer.sizes().values()) for section in (*self.shapes, *self.looks))


class Parts:
    """For one or more finite Gaussians, of which the still ones come first."""

    def __init__(self, gaussians: Gaussians, sensitivity: Sensitivity, tools: Tools | None = None) -> None:
        self.gaussians = gaussians
        still = len(gaussians) if gaussians.motion is None else int(gaussians.still_rows().sum())
        both = (slice(0, still), replace(gaussians, motion=None)), (slice(still, len(gaussians)), gaussians)
        present = [(rows, scene) for rows, scene in both if rows.start < rows.stop]
        self.rows = [rows for rows, _ in present]
        self.encoders = [Encoder(scene[rows], sensitivity[rows], tools) for rows, scene in present]
        # The given rows as a decoder orders them.
        self.file_rows = torch.cat(
            [rows.start + each.morton_rows for rows, each in zip(self.rows, self.encoders, strict=True)]
        )

    def recolor(self, gaussians: Gaussians) -> None:
        """Take opacities and colours from the same rows of `gaussians` from now on."""
        self.gaussians = replace(self.gaussians, opacity_logits=gaussians.opacity_logits, sh=gaussians.sh)
        for rows, encoder in zip(self.rows, self.encoders, strict=True):
            encoder.recolor(gaussians[rows])

    def draft(self, lambda_: float, shapes: list[Section] | None = None) -> Draft:
        """`shapes` are those of an earlier draft, to be kept."""
        shapes = shapes or [encoder.geometry(lambda_) for encoder in self.encoders]
        return Draft(
            shapes, [each.looks(its, lambda_) for each, its in zip(self.encoders, shapes, strict=True)]
        )

    def decoded(self, draft: Draft) -> Gaussians:
        """What a decoder makes of `draft`, in the order of `file_rows`."""
        parts = [encoder.decoded(looks) for encoder, looks in zip(self.encoders, draft.looks, strict=True)]
        scene = self.gaussians
        return parts[0] if scene.motion is None else native.joined(parts, scene.basis, scene.clip)

    def pack(self, scene: SceneFile, draft: Draft) -> bytes:
        coded = {
            encoder.gaussians.motion is not None: native.Coded(
                len(encoder.rows), encoder.layout.cube, shapes.writer.finish(), looks.writer.finish()
            )
            for encoder, shapes, looks in zip(self.encoders, *draft, strict=True)
        }
        return native.pack(scene, coded.get(False), coded.get(True))

    def spending(self, draft: Draft) -> dict[str, dict[str, int]]:
        """For the "still" and the "moving" part, its number of "gaussians" and about the bytes of each attribute."""
        parts = {}
        for encoder, *sections in zip(self.encoders, *draft, strict=True):
            sizes: Counter[str] = Counter(gaussians=len(encoder.rows))
            for section in sections:
                for table, size in section.writer.sizes().items():
                    sizes[_attribute_of(table)] += round(size)
            parts["still" if encoder.gaussians.motion is None else "moving"] = dict(sizes)
        return parts


def _attribute_of(table: str) -> str:
    return next(name for name, words in _ATTRIBUTES.items() if re.match(rf"({'|'.join(words)})\b", table))
