"""Runs the features' hooks in one step, and autograd back through them.

The stages are not part of autograd's graph. Each stretch of hooks between two stages begins at leaf tensors, and the
step hands gradients from one stretch to the stage before it. Without hooks, no method here launches anything.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.rasterizer.autograd import dense, padded
from mottle.rasterizer.stages import GAIN, GEOMETRY, MAX_CHANNELS, Columns
from mottle.training.feature import Feature
from mottle.training.pipeline.context import StepContext
from mottle.training.pipeline.kernels import FusedComposite, scale_opacities
from mottle.training.pipeline.stages import Blended, Projected, SplatGradients, as_columns

_OPACITY, _REACH = map(GEOMETRY.index, ("opacity", "reach"))


class Hooks:
    def __init__(self, features: Sequence[Feature], step: StepContext) -> None:
        self._features, self.step, self._stages = features, step, step._stages
        self._widths: dict[str, int] = {}
        self._blended_values: Tensor | None = None
        self._image: Tensor | None = None
        self.replaced: dict[str, Tensor] = {}  # the columns that `before` has put in place of the parameters
        self.losses = step.losses
        self.exposure: Tensor | None = None  # [3], if it is applied to the image and not to the Gaussians

    @property
    def leaves(self) -> dict[str, Tensor]:
        """The Gaussians' columns, if any hook has read them."""
        return {} if self.step._leaves is None else self.step._leaves.columns()

    def before(self) -> Columns:
        """The columns to draw."""
        step = self.step
        if step._size:  # so that exposure compensation also serves whatever the hooks add to the colours
            self.exposure = self._stages.view[GAIN].clone().requires_grad_()
            self._stages.view[GAIN].fill_(1)
        for _ in self._run("before"):
            pass
        if step._gaussians is not step._leaves:
            columns, leaves = step.gaussians.drawn_columns(), self.leaves
            self.replaced = {name: column for name, column in columns.items() if column is not leaves[name]}
        drawn = {name: dense(column.detach()) for name, column in self.replaced.items()}
        return as_columns(step._state.parameters.drawn_columns() | drawn)

    def channels(self, splats: Projected) -> Projected:
        """The splats, with any further values to blend beside their colours."""
        step = self.step
        step._splats = splats
        added = {name: values for name, values in self._run("channels") if values is not None}
        if step.opacity_factors is not None:
            scale = partial(scale_opacities, step.launcher) if step.launcher else _scale_opacities
            scale(splats, step.opacity_factors.detach())
        if not step._size or (
            not added and step._colors is None
        ):  # without pictures, no hook could read them
            return splats
        self._widths = {name: values.shape[-1] for name, values in added.items()}
        channels, count = 3 + sum(self._widths.values()), len(step.gaussians)
        if channels > MAX_CHANNELS or any(values.shape[:-1] != (count,) for values in added.values()):
            raise InputError(
                f"The `channels` hooks gave {[list(values.shape) for values in added.values()]}. Each must give "
                f"[{count}, C], with at most {MAX_CHANNELS - 3} channels among them."
            )
        self._blended_values = padded(torch.cat([step.colors, *added.values()], dim=1))
        return splats._replace(colors=self._blended_values.detach(), channels=channels)

    def after(self, layers: Blended) -> Tensor:
        """[H, W, 3] the image that is compared with the photo. The features' own losses are worked out too."""
        step, image = self.step, layers.color[..., :3]
        if self.exposure is not None and layers.shape is not None:
            step.layers = Blended(
                layers.color.detach().requires_grad_(), layers.shape.detach().requires_grad_()
            )
            parts = [step.layers.color]
            if self._widths:
                parts = [*step.layers.color.split_with_sizes([3, *self._widths.values()], dim=-1)]
            assert step.layers.shape is not None
            step.color = step.blended_color = parts[0]
            step.alpha = step.blended_alpha = step.layers.shape[0]
            step.exposure = self.exposure.detach()
            step.channels = dict(zip(self._widths, parts[1:], strict=True))
            for _ in self._run("after"):
                pass
            if (step.color.shape, step.alpha.shape) != (image.shape, image.shape[:2]):
                raise InputError(
                    f"An `after` hook must leave step.color as {list(image.shape)}, "
                    f"and step.alpha as {list(image.shape[:2])}."
                )
            given = step.color, step.alpha, self.exposure, step.background
            self._image = (
                FusedComposite.apply(*given, step.launcher) if step.launcher else _Composite.apply(*given)
            )
            image = self._image.detach()
        for name, losses in (*self._run("loss"), *self._run("regularizer")):
            for key, loss in (losses if isinstance(losses, Mapping) else {name: losses}).items():
                if not isinstance(loss, Tensor) or loss.ndim:
                    raise InputError(f"The loss {key!r} must be a tensor of one number. Take its mean.")
                self.losses[key] = self.losses[key] + loss if key in self.losses else loss
        return image

    def after_grad(self, image_grad: Tensor, share: float) -> Blended:
        """The gradient of the layers. On several ranks, each has this `share` of the features' losses."""
        step, outputs = self.step, list[tuple[Tensor, Tensor]]()
        if self.losses:
            total = torch.stack([*self.losses.values()]).sum()
            self._stages.loss.add_(
                0 * total.detach()
            )  # so that a loss that is not finite holds the step back
            outputs.append((total, torch.ones_like(total)))
        if self._image is not None:
            outputs.append(
                (
                    self._image,
                    image_grad if step.weight is None else image_grad * step.weight.detach()[..., None],
                )
            )
        _backward(outputs)
        if share != 1:  # the layers are whole on every rank, but these gradients add up over the ranks
            for leaf in (*self.leaves.values(), *step.parameters.values(), step._colors, self.exposure):
                if leaf is not None and leaf.grad is not None:
                    leaf.grad.mul_(share)
        if self._image is None:
            return Blended(image_grad, None)
        return Blended._make(_gradient_of(layer) for layer in step.layers if layer is not None)

    def channels_grad(self, gradients: SplatGradients) -> SplatGradients:
        if self._blended_values is None:
            return gradients
        _backward([(self._blended_values, gradients.colors[: len(self._blended_values)])])
        return gradients._replace(colors=padded(_gradient_of(self.step.colors)))

    def inputs_of_before(self) -> set[str]:
        """The columns that may not change until `before_grad` has run, since they have a part in it."""
        waiting, seen = [column.grad_fn for column in self.replaced.values()], set()
        reached = {id(column) for column in self.replaced.values()}
        while waiting:
            if (node := waiting.pop()) is not None and node not in seen:
                seen.add(node)
                reached.add(id(getattr(node, "variable", None)))
                waiting += [earlier for earlier, _ in node.next_functions]
        return {
            name
            for name, leaf in self.leaves.items()
            if id(leaf) in reached or (name in self.replaced and leaf.grad is not None)
        }

    def before_grad(self, gradients: Mapping[str, Tensor]) -> None:
        _backward([(column, gradients[name]) for name, column in self.replaced.items()])
        if self.exposure is not None:
            torch.mul(self.exposure.detach(), _gradient_of(self.exposure), out=self._stages.view_gradient[6:])

    def updated(self) -> None:
        for feature in self._features:
            if feature.updated:
                feature.updated(self.step)

    def _run(self, hook: str) -> Iterator[tuple[str, Any]]:
        for feature in self._features:
            if function := getattr(feature, hook):
                yield feature.name, function(self.step)


def _scale_opacities(splats: Projected, factors: Tensor) -> None:
    """In place. A splat that falls below MIN_ALPHA is no longer drawn."""
    rows, change = slice(len(factors)), factors.log2()
    for table in (splats.geometry, splats.planes):
        if table is not None:
            table[rows, _OPACITY].mul_(factors)
            table[rows, _REACH].add_(change)
    splats.radii[rows].mul_(splats.geometry[rows, _REACH] >= 0)


def _gradient_of(leaf: Tensor) -> Tensor:
    return (
        torch.zeros_like(leaf, memory_format=torch.contiguous_format)
        if leaf.grad is None
        else dense(leaf.grad)
    )


def _backward(outputs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """From each tensor, with its gradient. The graph is kept, since hooks may use each other's results."""
    if tracked := [pair for pair in outputs if pair[0].requires_grad]:
        tensors, gradients = zip(*tracked, strict=True)
        _Seed.apply(gradients, *tensors).backward(retain_graph=True)


class _Seed(torch.autograd.Function):
    """A number with the given gradients. Handed those directly, autograd would spend a second importing sympy."""

    @staticmethod
    def forward(ctx: Any, gradients: tuple[Tensor, ...], *tensors: Tensor) -> Tensor:
        ctx.gradients = gradients
        return tensors[0].new_empty(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.gradients


class _Composite(torch.autograd.Function):
    """Exposure times colour, over the background. Autograd's own derivative would take twice as many passes."""

    @staticmethod
    def forward(ctx: Any, color: Tensor, alpha: Tensor, exposure: Tensor, background: Tensor) -> Tensor:
        ctx.save_for_backward(color, exposure, background)
        return torch.addcmul(background, alpha[..., None], background, value=-1).addcmul_(color, exposure)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        color, exposure, background = ctx.saved_tensors
        by_exposure = (gradient * color).sum(dim=0).sum(dim=0)
        return gradient * exposure, gradient @ -background, by_exposure, None
