"""How much memory training needs."""

from mottle.scene.harmonics import coefficient_count


def bytes_per_gaussian(sh_degree: int, optimizer: str = "adam") -> int:
    """Values and packed moments, one more copy while rows are split or saved, and a step's buffers.

    Levenberg-Marquardt has six vectors in place of that copy, and a row's worth of further buffers.
    """
    copies = 9 if optimizer == "lm" else 3
    return copies * 4 * (11 + 3 * coefficient_count(sh_degree)) + 300


def host_bytes_per_gaussian(sh_degree: int) -> int:
    """Of a paged scene: values, moments and statistics, and as much again to save the scene or read a checkpoint."""
    return 2 * 4 * (2 * (11 + 3 * coefficient_count(sh_degree)) + 12)
