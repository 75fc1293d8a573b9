"""Turns Gaussians into the two sections of a file, for a given lambda, the distortion that one bit is worth.

The lambda is the mean squared error that one bit must save. With it a value of sensitivity F is best
rounded to steps of sqrt(6 lambda / (F ln 2)). Geometry and looks are coded apart, so that the looks can
be trained further on the geometry as it decodes.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.compression.encoding.motion_fit import MotionFit, choose_slabs
from mottle.compression.encoding.sparse_fit import SparseFit
from mottle.compression.importance import Sensitivity
from mottle.formats.codec import colors, columns, geometry, groups, harmonics, octree
from mottle.formats.codec.columns import Column, Forecast, Known
from mottle.formats.codec.decoder import Layout, gaussians_of, look_columns, shape_columns
from mottle.formats.codec.entropy import Writer
from mottle.formats.codec.fitting import best_steps
from mottle.formats.codec.fixed import ONE
from mottle.formats.codec.harmonics import Harmonics
from mottle.formats.codec.motion import Paths
from mottle.formats.codec.tools import Tools
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import C0
from mottle.scene.rotations import matrix_from_quaternion

# Beyond these steps the error is no longer quadratic, or a view that was not measured would suffer.
WIDEST_SCALE_STEP = 0.8
WIDEST_ANGLE_STEP = 1.5
WIDEST_OFFSET_STEP = 2.0  # standard deviations
WIDEST_OPACITY_STEP = 0.7
WIDEST_COLOR_STEP = 0.5
# Dilation hides how thin a Gaussian is. So it is thickened to this many pixels, over the fourth root of
# the bits that it is worth. The error of that is the same share of a bit at any lambda.
THINNEST = 0.75
ANCHOR_SHIFT = -3 * ONE  # an anchor's steps are an eighth of its members'


class Section(NamedTuple):
    writer: Writer
    known: Known
    forecasts: dict[str, Forecast]
    harmonics: Harmonics | None = None
    paths: Paths | None = None

    def write(self, column: Column, targets: Tensor, ideal_steps: Tensor, tools: Tools) -> None:
        self.forecasts[column.name] = columns.write(
            self.writer, self.known, column, targets, ideal_steps, tools
        )


class Encoder:
    """For one or more finite Gaussians, either static or all moving. It holds what does not depend on the lambda."""

    def __init__(self, gaussians: Gaussians, sensitivity: Sensitivity, tools: Tools | None = None) -> None:
        self._tools, self._tree = tools or Tools(), Writer()
        cube = geometry.Cube.around(gaussians.means)
        means = gaussians.means.double()
        slabs, trees = None, None
        if gaussians.motion is not None:
            slabs, trees = choose_slabs(gaussians.moves, self._tools)
            self._tree.parameters(slabs.parameters())
        # The given rows as a decoder orders them, and then in coding order.
        self.morton_rows, cells = octree.write(
            self._tree, (means - means.new_tensor(cube.corner)) / cube.side, trees
        )
        self.layout = Layout.of(cube, cells)
        self.rows = self.morton_rows[self.layout.neighbours.morton_rows]
        self.gaussians, self._sensitivity = gaussians, sensitivity
        self._motion_fit = slabs and MotionFit(
            gaussians[self.rows], sensitivity[self.rows], slabs, self.layout.slabs, self._tools
        )

    def recolor(self, gaussians: Gaussians) -> None:
        """Take opacities and colours from the same rows of `gaussians` from now on."""
        self.gaussians = replace(self.gaussians, opacity_logits=gaussians.opacity_logits, sh=gaussians.sh)
        vars(self).pop("sparse_fit", None)

    @cached_property
    def sparse_fit(self) -> SparseFit:
        seen = replace(self.gaussians, means=self.gaussians.centres(), motion=None)
        return SparseFit(seen[self.morton_rows], self._sensitivity[self.morton_rows], self._tools)

    def geometry(self, lambda_: float) -> Section:
        rows, tools, cells, cube = self.rows, self._tools, self.layout.cells, self.layout.cube
        gaussians, sensitivity = self.gaussians, self._sensitivity
        section = Section(self._tree.copy(), self.layout.known(), {})
        known = section.known

        def write(
            column: Column,
            targets: Tensor,
            sensitivities: Tensor,
            widest: Tensor | float,
            unit: Tensor | float = ONE,
        ) -> None:
            section.write(column, targets, unit * best_steps(sensitivities, lambda_, widest), tools)

        weights = (sensitivity.removal[rows] / lambda_).clamp(16, 2**40).log2() / 2
        section.write(
            geometry.WEIGHT,
            ONE * weights * tools.sensitive_steps,
            torch.full_like(weights, ONE),
            tools,
        )

        log_scales, axes = gaussians.log_scales[rows].sort(dim=1, descending=True)
        thinnest = THINNEST * sensitivity.pixel_sizes[rows] * 2 ** (-weights / 2)
        log_scales[:, 2] = log_scales[:, 2].maximum(thinnest.log()).minimum(log_scales[:, 1])
        shifts, stretches, turns = (
            values[rows].gather(1, axes).unbind(dim=1)
            for values in (sensitivity.shifts, sensitivity.stretches, sensitivity.turns)
        )
        for column, targets, stretch in zip(geometry.SCALES, log_scales.T, stretches, strict=True):
            write(column, ONE * targets, stretch, WIDEST_SCALE_STEP)

        geometry.add_gaps(known)
        frames = matrix_from_quaternion(gaussians.rotations[rows]).take_along_dim(axes[:, None], dim=2)
        x_axes, _, poles = geometry.pole_last(known, list(frames.unbind(dim=2)))
        about_x, about_y, about_pole = geometry.pole_last(known, list(turns))
        for column, targets in zip(geometry.SWINGS, geometry.swing_to(poles), strict=True):
            write(column, targets, (about_x + about_y) / 2, WIDEST_ANGLE_STEP)
        write(geometry.TWIST, geometry.twist_to(known, x_axes), about_pole, WIDEST_ANGLE_STEP)

        offsets = geometry.offsets_to(known, cells, cube, gaussians.means[rows])
        unit = (geometry.OFFSET_UNIT / geometry.cell_boxes(cells, cube)[1]).float()
        extents = log_scales.clamp(-30, 30).exp().hypot(sensitivity.pixel_sizes[rows, None] / 2)
        for column, targets, shift, extent in zip(geometry.OFFSETS, offsets, shifts, extents.T, strict=True):
            write(column, targets, shift, WIDEST_OFFSET_STEP * extent, unit)
        if self._motion_fit:
            return section._replace(paths=self._motion_fit.write(section.writer, known, lambda_))
        return section

    def looks(self, shapes: Section, lambda_: float) -> Section:
        """Opacity and colour, for the section that `geometry` made."""
        rows, tools, sensitivity = self.rows, self._tools, self._sensitivity
        section = Section(Writer(), shapes.known.copy(), {}, paths=shapes.paths)
        steps = ONE * best_steps(sensitivity.removal[rows], lambda_, WIDEST_OPACITY_STEP)
        section.write(
            colors.OPACITY, colors.opacity_column(self.gaussians.opacity_logits[rows]), steps, tools
        )

        seen = sensitivity.colors.sum(dim=1)[rows]
        self._write_hint(section, colors.PLAINNESS, seen / sensitivity.removal[rows])
        if self.gaussians.sh_degree == 0:
            base = self.gaussians.sh[rows, 0] @ colors.CHANNELS_FROM_RGB.T.to(rows.device)
        else:
            section, base = self._with_harmonics(section, seen, lambda_)
        steps = ONE * best_steps(C0**2 * seen, lambda_, WIDEST_COLOR_STEP)
        for column, targets in zip(colors.CHANNELS, base.T, strict=True):
            section.write(column, ONE * targets, steps, tools)
        return section

    def decoded(self, looks: Section) -> Gaussians:
        """What a decoder makes of the sections, in the order of `morton_rows`."""
        columns = (
            shape_columns(self.layout, looks.known, looks.paths),
            look_columns(looks.known, looks.harmonics and harmonics.CodedHarmonics.of(looks.harmonics)),
        )
        return replace(gaussians_of(*columns, self.gaussians.basis), origin=self.gaussians.origin)

    def _write_hint(self, section: Section, name: str, ratios: Tensor) -> None:
        """`ratios` are of sensitivities, so half their logarithm is one of steps."""
        logs = ONE / 2 * ratios.log2() if self._tools.hyperprior else torch.zeros_like(ratios)
        groups.write_hint(section.writer, section.known, name, logs)

    def _with_harmonics(self, section: Section, seen: Tensor, lambda_: float) -> tuple[Section, Tensor]:
        fit, neighbours = self.sparse_fit, self.layout.neighbours
        steps = ONE * best_steps(fit.stiffness[neighbours.morton_rows], lambda_, WIDEST_COLOR_STEP)
        self._write_hint(section, harmonics.SWEEP, fit.stiffness[neighbours.morton_rows] / seen)
        features = section.known.features(harmonics.GIVEN)
        log_steps = neighbours.in_morton_order(
            columns.write_log_steps(section.writer, features, steps, self._tools)
        )
        anchors = fit.anchors(harmonics.anchor_log_steps(log_steps, ANCHOR_SHIFT), lambda_)
        members, base = fit.members(anchors, log_steps, lambda_)
        coded = Harmonics(fit.basis, anchors, members)
        harmonics.write(section.writer, coded, ANCHOR_SHIFT, self._tools)
        return section._replace(harmonics=coded), base[neighbours.morton_rows]
