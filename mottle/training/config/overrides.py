"""The learning rates and loss weights that a user can set. None stands for the default. Imports no torch."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class LearningRates:
    """Adam's learning rates before their decay. The defaults follow the length of the run, and the capture."""

    means: float | None = None
    """Of the positions, in scene extents."""
    scales: float | None = None
    """Of the log scales."""
    rotations: float | None = None
    """Of the quaternions."""
    opacities: float | None = None
    """Of the opacity logits."""
    base_color: float | None = None
    """Of the first spherical-harmonic coefficient."""
    harmonics: float | None = None
    """Of the higher spherical-harmonic coefficients."""
    decoder: float | None = None
    """Of the network of --appearance."""
    deformation: float | None = None
    """Of the deformation network of a moving scene from one camera."""


@dataclass(frozen=True, kw_only=True)
class LossWeights:
    """How much each term counts in the loss. Zero turns one off."""

    ssim: float | None = None
    """The share of 1 - SSIM in the photometric loss, whose rest is L1. By default 0.2, or 0.4 with uneven exposures."""
    opacity: float | None = None
    """Of the mean opacity. The default follows --density."""
    scale: float | None = None
    """Of the mean scale, in scene extents. The default follows --density."""
    normal: float | None = None
    """Of the normal consistency of --surface. By default 0.05."""
    distortion: float | None = None
    """Of the depth distortion of --surface. By default 1."""
    color_variance: float | None = None
    """Of the variance of the colours in a pixel, with --surface. By default 0.3."""
    holes: float | None = None
    """Of transparency where the photo shows something, with --surface. By default 0.1."""
    matches: float | None = None
    """Of the reprojection error of stereo's matches, with --surface and few photos. By default 0.02."""
    decoder: float | None = None
    """Of the square of what the network of --appearance adds to the colours. By default 0.5."""
    rigidity: float | None = None
    """Of the as-rigid-as-possible loss of a moving scene from one camera. By default 0.1."""
    teacher: float | None = None
    """Of the anchors' agreement with a slowly updated teacher, for a paged run. By default 0."""


def chosen(value: float | None, default: float) -> float:
    return default if value is None else value
