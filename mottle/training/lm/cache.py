"""What the views of one subset keep between the iterations of a solve, within a budget of bytes."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from mottle.rasterizer.jacobian import Jacobian, Sight
from mottle.rasterizer.stages import Columns, Splats


class Linearized(NamedTuple):
    sight: Sight
    weights: Tensor
    shown: Tensor  # [N] bool; products skip the other rows


def least_bytes(sight: Sight, weights: Tensor) -> int:
    """What a view takes of the cache once its splats are gone."""
    lists = sum(getattr(part, "nbytes", 0) for part in sight.tiles)
    return lists + sight.picture.nbytes + weights.nbytes + len(sight.splats.radii)


class ViewCache:
    """Tile lists, pictures and weights always stay. Splats, which are quick to project again, stay if they fit."""

    def __init__(self, jacobian: Jacobian, scene: Columns, budget: int) -> None:
        self._jacobian, self._scene, self._budget = jacobian, scene, budget
        self._views: list[Linearized] = []
        self._with_splats = 0  # the first so many
        self._least = 0

    def __len__(self) -> int:
        return len(self._views)

    @property
    def nbytes(self) -> int:
        splats = sum(part.nbytes for part in self._views[0].sight.splats) if self._with_splats else 0
        return self._least + self._with_splats * splats

    def has_room(self, size: int) -> bool:
        """An empty cache takes a view of any size."""
        return not self._views or self._least + size <= self._budget

    def add(self, view: Linearized) -> None:
        self._least += least_bytes(view.sight, view.weights)
        self._views.append(view)
        view.sight.splats.radii.mul_(view.shown)
        if self._with_splats == len(self._views) - 1:
            self._with_splats += 1
        else:
            self._drop_splats(-1)
        while self._with_splats and self.nbytes > self._budget:
            self._with_splats -= 1
            self._drop_splats(self._with_splats)

    def __iter__(self) -> Iterator[tuple[Sight, Tensor]]:
        """Each view's sight and weights. Nothing here waits for the device."""
        for index, (sight, weights, shown) in enumerate(self._views):
            if index >= self._with_splats:
                sight = sight._replace(splats=self._jacobian.project(self._scene, sight.view))
                sight.splats.radii.mul_(shown)
            yield sight, weights

    def _drop_splats(self, index: int) -> None:
        view = self._views[index]
        none = Splats(*(part.new_empty(0) for part in view.sight.splats))
        self._views[index] = view._replace(sight=view.sight._replace(splats=none))
