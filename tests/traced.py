"""Ray-traced photos with their true depth, and the archive that an outside network would make of them."""

import numpy as np
import torch
from PIL import Image

from mottle import predict


def traced(views, size=48, arc_degrees=20.0, seed=0):
    """Cameras, photos [V, H, W, 3] and camera z [V, H, W]."""
    random = torch.Generator().manual_seed(seed)
    scenes = predict.RandomScenes(1, generator=random)
    batch = predict.random_cameras(1, views, size, arc_degrees=arc_degrees, generator=random)
    along = (batch.directions() * batch.rotations[:, :, None, None, 2]).sum(dim=-1)
    depths = scenes.trace(batch, samples=1)[1] * along
    return [batch.camera(0, view) for view in range(views)], scenes.trace(batch)[0][0], depths[0]


def write_traced(folder, views, **options):
    """Photos and `cameras.npz`. Returns the archive's arrays."""
    cameras, photos, depths = traced(views, **options)
    folder.mkdir(exist_ok=True)
    for number, photo in enumerate(photos):
        Image.fromarray((255 * photo).round().byte().numpy()).save(folder / f"{number:02}.png")
    arrays = {
        "extrinsics": np.stack([each.camera_from_world[:3].numpy() for each in cameras]),
        "intrinsics": np.array(
            [[[each.fx, 0, each.cx], [0, each.fy, each.cy], [0, 0, 1]] for each in cameras]
        ),
        "depth": depths.numpy(),
    }
    np.savez(folder / "cameras.npz", **arrays)
    return arrays
