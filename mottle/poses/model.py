"""Cameras and points while they are being solved."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from mottle.poses.features import Features
from mottle.poses.lenses import Lenses
from mottle.poses.vectors import dot


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """Numbers are float64. Observations are sorted by point and then by picture, with one at most of each pair."""

    features: Features
    lenses: Lenses
    placed: Tensor  # bool [N]; the poses of other pictures mean nothing
    rotations: Tensor  # [N, 3, 3] camera from world
    centres: Tensor  # [N, 3]
    points: Tensor  # [Q, 3]
    seen: Tensor  # [O] the feature of each observation
    point_of: Tensor  # [O]

    @staticmethod
    def of_cameras(
        features: Features, lenses: Lenses, placed: Tensor, rotations: Tensor, centres: Tensor
    ) -> "Reconstruction":
        nothing = features.pictures[:0]
        return Reconstruction(features, lenses, placed, rotations, centres, centres[:0], nothing, nothing)

    @cached_property
    def size(self) -> int:
        """How many pictures are placed."""
        return int(self.placed.sum())

    @cached_property
    def pictures(self) -> Tensor:
        """[O] the picture of each observation."""
        return self.features.pictures[self.seen]

    @cached_property
    def lengths(self) -> Tensor:
        """[Q] how many pictures see each point."""
        return self.point_of.bincount(minlength=len(self.points))

    @cached_property
    def point_of_feature(self) -> Tensor:
        """[T], or -1."""
        return torch.full_like(self.features.pictures, -1).scatter_(0, self.seen, self.point_of)

    @cached_property
    def rays(self) -> Tensor:
        """[3, T] the unit ray through every feature, in the world's axes."""
        return self.rays_of(slice(None))

    def rays_of(self, rows: Tensor | slice) -> Tensor:
        pictures = self.features.pictures[rows]
        local = self.lenses.rays(self.features.pixels[rows], pictures).T
        return dot(self.rotations.permute(1, 2, 0)[:, :, pictures], local)

    def local_points(self) -> Tensor:
        """[3, O] each observed point in its camera's axes."""
        offsets = self.points.T[:, self.point_of] - self.centres.T[:, self.pictures]
        return (self.rotations.permute(1, 2, 0)[:, :, self.pictures] * offsets).sum(1)

    def errors(self) -> Tensor:
        """[O] reprojection errors in working pixels."""
        return torch.hypot(
            *self.lenses.residuals(self.local_points(), self.features.pixels[self.seen], self.pictures)
        )

    def where(self, keep: Tensor) -> "Reconstruction":
        """With only the observations to `keep` [O], and the points that two of those see."""
        alive = self.point_of[keep].bincount(minlength=len(self.points)) >= 2
        rows = (keep & alive[self.point_of]).nonzero()[:, 0]
        point_of = (alive.cumsum(0) - 1)[self.point_of[rows]]
        return replace(self, points=self.points[alive], seen=self.seen[rows], point_of=point_of)

    def only(self, placed: Tensor) -> "Reconstruction":
        """With only the pictures that are to stay `placed` [N]."""
        return replace(self.where(placed[self.pictures]), placed=placed & self.placed)
