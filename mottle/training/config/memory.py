"""How much memory training needs."""

from mottle.scene.harmonics import coefficient_count


def bytes_per_gaussian(sh_degree: int, optimizer: str = "adam") -> int:
    """Values and packed moments, one more copy while rows are split or saved, and a step's buffers.

    Levenberg-Marquardt has six vectors in place of that copy, and a row's worth of further buffers.
    """
    copies = 9 if optimizer == "lm" else 3
    return copies * 4 * (11 + 3 * coefficient_count(sh_degree)) + 300


def rows_on_device(gaussians: int, blocks: int) -> int:
    """All of a scene, or else one of its blocks and a context of the same size."""
    return gaussians if blocks == 1 else 2 * -(-gaussians // blocks)


def turn_photo_bytes(pixels: int) -> int:
    """With blocks, room to stream the photos, and as much again for a turn's targets."""
    return max(40 * pixels, 8 * 2**20)
