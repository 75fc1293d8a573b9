"""Fits a photo with 2D Gaussians, and times the fit and the decoding.

    python -m benchmarks methods image PHOTO --gaussians 70000 --device cuda

The score is that of the 8-bit picture decoded from the written file. The fit's time runs from pixels in host
memory to the rounded Gaussians, and includes compiling kernels unless they are cached. A decode starts from the
whole numbers on the device and ends with 8-bit pixels there; reading the file is timed apart.
"""

import io
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import tyro
from PIL import Image

from benchmarks.common.timing import milliseconds_each
from mottle.cli.image import psnr_of, read_pixels
from mottle.gpu.devices import choose_device, device_name
from mottle.imaging.decoding import ImageDecoder
from mottle.imaging.file import read_splat_image, write_splat_image
from mottle.imaging.fitting import fit_image
from mottle.imaging.settings import ImageSettings


def main(photo: Path, /, *, settings: ImageSettings = ImageSettings(), device: str = "auto") -> None:
    chosen, pixels = choose_device(device), read_pixels(photo)
    torch.zeros(1, device=chosen)  # starts the device
    began = time.perf_counter()
    fitted = fit_image(pixels, settings, device=chosen)
    fit_seconds = time.perf_counter() - began
    with tempfile.TemporaryDirectory() as folder:
        write_splat_image(fitted, path := Path(folder, "photo.mimg"))
        size, reading = path.stat().st_size, milliseconds_each(lambda: read_splat_image(path), 1)
        image = read_splat_image(path)
    decoder, frames = ImageDecoder(image, device=chosen), 500 if chosen.type == "cuda" else 3

    def decode_all() -> None:
        for _ in range(frames):
            decoder.decode()

    decoding = milliseconds_each(decode_all, frames)
    print(f"{photo.name}, {image.width}x{image.height}, on {device_name(chosen)}")
    print(f"{psnr_of(decoder.decode().cpu().numpy(), pixels):.2f} dB with {len(image):,} Gaussians")
    each = f"{8 * size / pixels[..., 0].size:.2f} bits a pixel, {8 * size / len(image):.1f} a Gaussian"
    print(f"{size / 1e3:.1f} kB: {each}")
    print(
        f"fit {fit_seconds:.1f} s; read {reading:.1f} ms; decode {decoding:.3f} ms, {1000 / decoding:,.0f} frames/s"
    )
    if image.channels == 3:
        print(f"JPEG of at most that size: {jpeg_psnr(pixels, size):.2f} dB")


def jpeg_psnr(pixels: np.ndarray, size: int) -> float:
    for quality in range(100, 0, -1):
        Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=quality, optimize=True)
        if stream.tell() <= size:
            break
    return psnr_of(np.array(Image.open(stream)), pixels)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__, config=(tyro.conf.OmitArgPrefixes,))
