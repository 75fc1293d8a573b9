"""Fits a radiance field to the photos of an object, and starts a run of splats from its surface.

Writes field.png: a held-out view of the field, that of the splats, and the photo.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

import mottle
from mottle import fields

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_GPU, WHITE = DEVICE == "cuda", (1.0, 1.0, 1.0)
CELLS = 128 if ON_GPU else 32  # a side of the occupancy grid; the sizes of all else follow it


def cube_seen_by(cameras: list[mottle.Camera]) -> tuple[Tensor, float]:
    """Its centre is nearest to all their axes, and it is as wide as their view there."""
    positions = torch.stack([each.position for each in cameras])
    axes = torch.stack([each.camera_from_world[2, :3] for each in cameras])
    across = torch.eye(3) - axes[:, :, None] * axes[:, None]
    center = torch.linalg.pinv(across.sum(dim=0)) @ (across @ positions[..., None]).sum(dim=0)[:, 0]
    return center, float((positions - center).norm(dim=1).median()) * cameras[0].width / cameras[0].fx


def read_rays(views: list[mottle.View], max_size: int | None = None) -> Tensor:
    """[pixels, 12] each one's origin and direction, its colour over black, and what shows of the background."""
    rows = []
    photos = (
        mottle.read_photos(views, max_size=max_size, background=color, device=DEVICE)
        for color in ((0, 0, 0), WHITE)
    )
    for (camera, dark), (_, light) in zip(*photos, strict=True):
        rays = fields.rays_of(replace(camera, camera_from_world=camera.camera_from_world.to(dark)))
        rows.append(torch.cat([*rays, dark, light - dark], dim=2).flatten(0, 1))
    return torch.cat(rows)


def fit(field: fields.RadianceField, rays: Tensor, steps: int, rate: float = 0.01) -> None:
    samples, learning_rate = 16 * len(field.occupied) ** 2, torch.zeros((), device=DEVICE)
    optimizer = torch.optim.Adam(
        field.parameters(), learning_rate, (0.9, 0.99), 1e-15, fused=True, capturable=ON_GPU
    )

    def step() -> None:
        origins, directions, dark, clear = rays[
            torch.randint(len(rays), (samples // 8,), device=DEVICE)
        ].split(3, 1)
        segment, traced = field(origins, directions, samples=samples)
        background = torch.rand_like(dark)  # which no fog can imitate
        errors = torch.nn.functional.huber_loss(
            segment.over(background), dark + clear * background, reduction="none", delta=0.1
        )
        loss = (errors * traced[:, None]).sum() / (3 * traced.sum())
        if isinstance(field.encoder, fields.HashGrid):
            loss = loss + field.encoder.sparsity_loss()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    take_step = fields.replayed(step, DEVICE)
    for number in range(steps):
        learning_rate.fill_(rate * min((number + 1) / 20, 1) * (1 + math.cos(math.pi * number / steps)) / 2)
        take_step()
        if number % 16 == 15:
            field.update_occupancy()


def surface_of(field: fields.RadianceField, cameras: list[mottle.Camera]) -> mottle.Gaussians:
    points, colors = [], []
    for camera in cameras:
        picture, (origins, directions) = field.render(camera), fields.rays_of(camera)
        solid = picture.alpha.cpu() > 0.9
        points.append((origins + picture.distance.cpu()[..., None] * directions)[solid])
        colors.append(picture.color.cpu()[solid])
    return mottle.splats_from_points(torch.cat(points), torch.cat(colors))


def main(
    capture: mottle.Capture, steps: int = 600, splat_steps: int = 600, cells: int = CELLS
) -> tuple[float, float]:
    torch.manual_seed(0)
    training, held_out = capture.split()
    cameras = [view.camera for view in training]
    encoder = fields.HashGrid(finest=16 * cells, table_size=32 * cells**2)
    field = fields.RadianceField(*cube_seen_by(cameras), encoder, cells=cells).to(DEVICE)
    fit(field, read_rays(training), steps)

    start = surface_of(field, [camera.limited_to(2 * cells) for camera in cameras])
    trainer = mottle.Trainer(capture, mottle.TrainSettings(steps=splat_steps), start=start)
    for _ in trainer.run():
        pass
    scene = trainer.gaussians.to(DEVICE)

    [(camera, photo)] = mottle.read_photos(held_out[:1], background=WHITE, device=DEVICE)
    pictures = [field.render(camera).over(1.0), mottle.render(scene, camera, background=WHITE).color]
    of_field, of_splats = (float(mottle.psnr(picture.clamp(0, 1), photo)) for picture in pictures)
    print(f"A held-out view scores {of_field:.1f} dB in the field, and {of_splats:.1f} dB in the splats")
    mottle.write_picture(torch.cat([*pictures, photo], dim=1), "field.png")
    return of_field, of_splats


if __name__ == "__main__":
    main(mottle.demo_capture())
