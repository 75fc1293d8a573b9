"""Stores a picture in a hash grid and a small network, which can then draw it at any size.

Writes picture.png, at twice the photo's size.
"""

import math

import torch
from torch import Tensor, nn

import mottle
from mottle import fields

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_GPU = DEVICE == "cuda"


def pixels_of(height: int, width: int) -> Tensor:
    """[H, W, 2] their centres, in the unit square."""
    rows, columns = ((torch.arange(side, device=DEVICE) + 0.5) / side for side in (height, width))
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=2)


def fit(field: nn.Sequential, photo: Tensor, steps: int, rate: float = 0.01) -> None:
    pixels, colors = pixels_of(*photo.shape[:2]).flatten(0, 1), photo.flatten(0, 1)
    learning_rate = torch.zeros((), device=DEVICE)
    optimizer = torch.optim.Adam(
        field.parameters(), learning_rate, (0.9, 0.99), 1e-15, fused=True, capturable=ON_GPU
    )

    def step() -> None:
        chosen = torch.randint(len(pixels), (2**18 if ON_GPU else 2**12,), device=DEVICE)
        optimizer.zero_grad()
        (field(pixels[chosen]) - colors[chosen]).square().mean().backward()
        optimizer.step()

    take_step = fields.replayed(step, DEVICE)
    for number in range(steps):
        learning_rate.fill_(rate * min((number + 1) / 20, 1) * (1 + math.cos(math.pi * number / steps)) / 2)
        take_step()


def main(capture: mottle.Capture, steps: int = 500) -> float:
    torch.manual_seed(0)
    [(camera, photo)] = mottle.read_photos(capture.views[:1], device=DEVICE)
    encoder = fields.HashGrid(2, features=2, table_size=2**12, finest=max(camera.width, camera.height))
    field = nn.Sequential(encoder, fields.Mlp(encoder.outputs, 3)).to(DEVICE)
    fit(field, photo, steps)

    with torch.no_grad():
        score = float(mottle.psnr(field(pixels_of(camera.height, camera.width)).clamp(0, 1), photo))
        mottle.write_picture(field(pixels_of(2 * camera.height, 2 * camera.width)), "picture.png")
    print(f"{score:.1f} dB from a grid of {encoder.stored_bytes():,} bytes")
    return score


if __name__ == "__main__":
    main(mottle.demo_capture())
