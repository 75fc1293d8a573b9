"""`mottle image`."""

import math
from json import dumps
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from mottle.cli.progress import tracked
from mottle.errors import InputError
from mottle.files import check_outputs
from mottle.imaging.settings import ImageSettings
from mottle.training.settings import require_at_least

if TYPE_CHECKING:
    import numpy as np

_PICTURES = (".png", ".jpg", ".jpeg")


def command(
    photo: Path,
    out: Path,
    /,
    *,
    scale: float = 1.0,
    settings: ImageSettings = ImageSettings(),
    max_size: int | None = None,
    overwrite: bool = False,
    device: str = "auto",
    json: bool = False,
) -> None:
    """Fit a picture with 2D Gaussians, or draw those at any size.

    Args:
        photo: A picture to fit, or a .mimg file to draw.
        out: Ends in .mimg for the Gaussians, or in .png or .jpg for what they draw.
        scale: Draw at this multiple of the fitted size.
        max_size: Before fitting, shrink the picture so that its longest side has at most this many pixels.
        overwrite: Replace the file if it exists.
        device: auto, cpu, cuda or cuda:N.
        json: Print one JSON object.
    """
    from mottle.cli.devices import choose_device
    from mottle.datasets.photos import write_image
    from mottle.imaging.decoding import ImageDecoder, scaled_size
    from mottle.imaging.file import SUFFIX, holds_splat_image, read_splat_image, write_splat_image
    from mottle.imaging.fitting import fit_image

    settings.check()
    require_at_least("max_size", max_size, 1)
    stores, is_fitted = out.suffix.lower() == SUFFIX, holds_splat_image(photo)
    if not stores and out.suffix.lower() not in _PICTURES:
        raise InputError(f"Cannot tell what to write to {out}. End its name in {SUFFIX}, .png or .jpg.")
    if stores and scale != 1:
        raise InputError(
            f"{out} can be drawn at any size, so give --scale then: mottle image {out} large.png."
        )
    if is_fitted and (stores or max_size or settings != ImageSettings()):
        raise InputError(
            f"{photo} is fitted already. Draw it to a .png or .jpg file, with --scale if you like."
        )
    check_outputs([out], overwrite=overwrite, reads=[photo])
    chosen, facts = choose_device(device), dict[str, Any]()

    if is_fitted:
        image = read_splat_image(photo)
        _check_alpha(photo, out, image.channels)
    else:
        pixels = read_pixels(photo, max_size)
        _check_alpha(photo, out, pixels.shape[2])
        scaled_size(pixels.shape[1], pixels.shape[0], scale)
        began = perf_counter()
        image = fit_image(
            pixels, settings, device=chosen, track=lambda rounds: tracked(rounds, len(rounds), "Fitting")
        )
        facts["fit_seconds"] = perf_counter() - began
        facts["psnr"] = psnr_of(ImageDecoder(image, device=chosen).decode().cpu().numpy(), pixels)
    if stores:
        write_splat_image(image, out)
    else:
        write_image(
            out, ImageDecoder(image, scale, device=chosen).decode().cpu().numpy(), compact=True, marked=True
        )

    (width, height), size = scaled_size(image.width, image.height, scale), out.stat().st_size
    facts |= {"gaussians": len(image), "width": width, "height": height, "bytes": size}
    summary = f"Wrote {out}: {width}x{height} from {len(image):,} Gaussians, {size / 1e3:,.1f} kB"
    summary += f" ({8 * size / (width * height):.2f} bits a pixel)" * stores
    summary += "" if is_fitted else f"; {facts['psnr']:.2f} dB, fitted in {facts['fit_seconds']:.1f} s"
    print(dumps(facts) if json else f"{summary}.")


def read_pixels(photo: Path, max_size: int | None = None) -> "np.ndarray":
    """uint8 RGB or RGBA, upright."""
    import numpy as np
    from PIL import Image

    from mottle.datasets import images

    if not photo.is_file():
        raise InputError(f"{photo} is not a file. Give a picture, or a .mimg file.")
    with images.opened(photo) as file:
        picture = images.decode(file, turned=True)
        if max_size is not None:
            picture.thumbnail((max_size, max_size), Image.Resampling.LANCZOS)
        return np.array(picture)


def psnr_of(drawn: "np.ndarray", pixels: "np.ndarray") -> float:
    """Of uint8 pictures, and 100 at most. With alpha, it is over that and the colours times it."""
    ours, theirs = drawn / 255, pixels / 255
    if pixels.shape[2] == 4:
        ours[..., :3] *= ours[..., 3:]
        theirs[..., :3] *= theirs[..., 3:]
    return -10 * math.log10(max(((ours - theirs) ** 2).mean(), 1e-10))


def _check_alpha(photo: Path, out: Path, channels: int) -> None:
    if channels == 4 and out.suffix.lower() in _PICTURES[1:]:
        raise InputError(f"{photo} is partly transparent, which a JPEG file cannot be. End {out} in .png.")
