"""Whether blocks as a preconditioner, or frozen channels, would make Levenberg-Marquardt pay.

    python -m benchmarks training lm_variants RUN

Half of the run's scene is pruned. It prints the held-out PSNR after 2 and 8 iterations of conjugate gradients, each a
pass over the views, and Adam's after as many passes of its own.
Each Gaussian has a block for its harmonics, and one for its other 11 values. Their
correlations come from one probe of random signs for each view, and their diagonals are exact.
"""

import math
from pathlib import Path

import numpy as np
import torch
import tyro
from torch import Tensor

from benchmarks.training.optimizers import Race, pruned_race
from mottle import TrainSettings
from mottle.scene.harmonics import C0
from mottle.training.lm.finishing import solver_for
from mottle.training.lm.system import System

ITERATIONS = 2, 8
RIDGE = 0.5  # on a block's correlations
FREEZE_EVERY = 3  # iterations
LENGTH = {"colors": 1.0, "all": 0.7}  # of the step, in place of the line search


class Trial:
    """The system of one state, solved in several ways."""

    def __init__(self, race: Race, only: str) -> None:
        self.race, self.only, self.state = race, only, race.start()
        solver = solver_for(self.state, race.problem, TrainSettings(lm_only=only, lm_loss="l2"), [0, 1])
        objective, unknowns, self.tuning = solver._objective, solver._unknowns, solver._tuning
        self.jacobian, self.unknowns = objective.jacobian, unknowns
        self.system, probe = System(self.jacobian, unknowns, 2**34), unknowns.zeros()
        sums = [torch.zeros_like(block @ block.mT) for block in self.blocks(probe)]
        for sight, target in objective.sights(unknowns.scene, np.arange(len(objective))):
            weights = objective.residuals.weights(sight, target)
            self.system.add(sight, objective.residuals.compare(sight, target)[1], weights)
            signs = 1e4 * weights.sqrt() * torch.randn_like(weights).sign()
            self.jacobian.pull(unknowns.scene, sight, signs, unknowns.columns(probe.zero_()), unknowns.shapes)
            for total, block in zip(sums, self.blocks(probe), strict=True):
                total.baddbmm_(block, block.mT)
        self.inverses = [*map(_inverse_correlations, sums)]
        self.diagonal, self.gradient = self.system.diagonal.clone(), self.system.gradient.clone()

    def shape_columns(self, vector: Tensor) -> list[Tensor]:
        columns = self.unknowns.columns(vector)
        return [columns.means, columns.scales, columns.rotations, columns.opacities[:, None]]

    def blocks(self, vector: Tensor) -> list[Tensor]:
        shapes = [torch.cat(self.shape_columns(vector), dim=1)[..., None]] if self.unknowns.shapes else []
        return [self.unknowns.columns(vector).sh, *shapes]

    def multiply(self, vector: Tensor) -> Tensor:
        unknowns, product = self.unknowns, self.tuning.first_damping * self.system.diagonal * vector
        for sight, weights in self.system.cache:
            image = self.jacobian.push(
                unknowns.scene, sight, unknowns.columns(vector), weights, unknowns.shapes
            )
            self.jacobian.pull(unknowns.scene, sight, image, unknowns.columns(product), unknowns.shapes)
        return product

    def precondition(self, residual: Tensor, with_blocks: bool) -> Tensor:
        scaled = residual * (scale := self.system.diagonal.rsqrt())
        if with_blocks:
            sh, *shapes = map(torch.matmul, self.inverses, self.blocks(scaled))
            self.unknowns.columns(scaled).sh.copy_(sh)
            for values in shapes:
                for column, part in zip(
                    self.shape_columns(scaled), values[..., 0].split([3, 3, 4, 1], 1), strict=True
                ):
                    column.copy_(part)
        return scaled * scale

    def solve(self, name: str, *, with_blocks: bool = False, freezing: bool = False) -> None:
        """Freezing takes the place of the limit by brightness, and costs one more pass each time."""
        system, unknowns = self.system, self.unknowns
        reach = self.tuning.reach._replace(brightness=math.inf) if freezing else self.tuning.reach
        system.diagonal.copy_(self.diagonal)
        system.gradient.copy_(self.gradient)
        system.solve(self.tuning.first_damping, reach)  # leaves M and the right-hand side
        residual, step, free = system.gradient, unknowns.zeros(), unknowns.zeros() + 1
        size = residual.dot(direction := self.precondition(residual, with_blocks))
        for done in range(1, ITERATIONS[-1] + 1):
            length = size / direction.dot(product := self.multiply(direction))
            step, residual = step + length * direction, residual - length * product
            if restarts := freezing and done % FREEZE_EVERY == 0:
                sh, change = unknowns.columns(step).sh, unknowns.zeros()
                black = -(unknowns.scene.sh[:, 0] + 0.5 / C0).clamp_min(0)
                clamped = sh[:, 0] < black
                unknowns.columns(change).sh.copy_(-sh * clamped[:, None])[:, 0] += black * clamped
                unknowns.columns(free).sh.mul_(~clamped[:, None])
                step, residual = step + change, residual - self.multiply(change)
            scaled = free * self.precondition(free * residual, with_blocks)
            size, earlier = residual.dot(scaled), size
            direction = scaled if restarts else scaled + size / earlier * direction
            if done in ITERATIONS:
                moved, held = self.race.start(), step.clone()
                for part, limit in unknowns.with_limits(reach, held):
                    part.clamp_(-limit, limit)
                columns = unknowns.moved(held, LENGTH[self.only])
                for column, values in zip(moved.gaussians.drawn_columns().values(), columns, strict=False):
                    column.copy_(values)
                self.race.report(f"{name}, {done}", moved.gaussians)


def _inverse_correlations(sums: Tensor) -> Tensor:
    scales = sums.diagonal(dim1=1, dim2=2).clamp_min(1e-30).rsqrt()
    correlations = (sums * scales[:, :, None] * scales[:, None]).nan_to_num(0, 0, 0).clamp(-1, 1)
    return torch.linalg.inv_ex(correlations + RIDGE * torch.eye(sums.shape[1], device=sums.device)).inverse


def main(run: Path, /, device: str = "auto") -> None:
    race = pruned_race(run, device)
    race.report("Half pruned", race.start().gaussians)
    for only in ("colors", "all"):
        trial = Trial(race, only)
        trial.solve(f"{only}, diagonal")
        trial.solve(f"{only}, blocks", with_blocks=True)
        if only == "colors":
            trial.solve("colors, frozen", freezing=True)
    for passes in ITERATIONS:
        race.report(f"Adam, {passes}", race.adam(passes * len(race.problem.cameras)))


if __name__ == "__main__":
    tyro.cli(main)
