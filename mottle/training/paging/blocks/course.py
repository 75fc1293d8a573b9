"""The course of `--blocks`: seeds that start in host memory, a plan that every block follows, and the turns."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.training.config import memory
from mottle.training.config.presets import STRATEGIES
from mottle.training.course import Course
from mottle.training.densify.control import Density
from mottle.training.densify.strategy import Strategy
from mottle.training.optim.schedule import Rates, Recipe, bias_correction
from mottle.training.optim.state import TrainingState
from mottle.training.paging.blocks.ledger import Ledger, in_training, whole_scene
from mottle.training.paging.blocks.turns import Turns
from mottle.training.paging.host_store import Rows
from mottle.training.run.checkpoint import Beginning
from mottle.training.step import Problem, Step


@dataclass(eq=False)
class BlockCourse(Course):
    blocks_per_view: float = 1.0
    _turns: Turns = field(init=False)
    seed_home = torch.device("cpu")

    @property
    def capacity(self) -> int:
        return memory.rows_on_device(self.limits.max_gaussians, self.settings.blocks)

    def strategy(self) -> Strategy:
        """Paced for the steps that one block gets."""
        steps = round(self.limits.steps / self.blocks_per_view)
        return STRATEGIES[self.settings.density].paced(steps, self.patience)

    def recipe(self) -> Recipe:
        """A view is visited once for each of its blocks, and its correction must travel no farther for that."""
        each = self.blocks_per_view
        return Recipe(
            parts=round(each),
            most_pose_rate=Recipe.most_pose_rate / each,
            most_gain_rate=Recipe.most_gain_rate / each,
        )

    def first_state(self, seeds: Gaussians, corrections: Tensor) -> TrainingState:
        """An empty block's turn, which is over before the first step."""
        state, blocks = super().first_state(seeds[:0], corrections), self.settings.blocks
        state.shelf.put(Rows.fresh(seeds))
        Ledger(0, 0, [0] * (blocks + 1), [0] * (blocks - 1) + [len(seeds)]).write(state)
        state.extras["view_errors"] = torch.zeros(len(self.cameras))
        return state

    def plan(self, recipe: Recipe, beginning: Beginning, views: int | None = None) -> np.ndarray:
        """Each turn runs through its round's rows of this, with views of its own."""
        plan = super().plan(recipe, beginning)
        taken = np.arange(len(plan))
        for name in Rates._fields:  # a Gaussian has had only its own block's steps
            plan[f"{name}_rate"] *= bias_correction(1 + taken / self.blocks_per_view) / bias_correction(
                1 + taken
            )
        for name in ("opacity_penalty", "scale_penalty"):  # steps take the mean over the rows on the device
            plan[name] *= min(self.capacity / self.limits.max_gaussians, 1)
        return plan

    def least_degree(self, state: TrainingState) -> int:
        """A round's first blocks are ahead of the others, so it is taken only when the schedule changes, and kept."""
        if (ledger := Ledger.of(state)) and ledger.steps != self.limits.steps:
            state.extras["least_degree"] = torch.tensor([float(state.learned_degree())])
        return int(state.extras.get("least_degree", 0))

    def density(
        self, strategy: Strategy, state: TrainingState, problem: Problem, beginning: Beginning
    ) -> Density:
        self._turns = Turns(
            state,
            problem,
            self.photos,
            strategy,
            self.survey(beginning),
            max_gaussians=self.limits.max_gaussians,
            blocks_per_view=self.blocks_per_view,
            seed_count=beginning.seed_count,
            seed=self.settings.seed,
        )
        return self._turns

    def step(self, state: TrainingState, problem: Problem, beginning: Beginning) -> Step:
        return self._turns

    def shown(self, state: TrainingState) -> Gaussians:
        return in_training(state).gaussians

    def scene(self, state: TrainingState) -> Gaussians:
        return whole_scene(state)
