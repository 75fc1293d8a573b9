"""Ray marching and compositing, as fields/reference.py defines them. cuda/rays.cu describes the arguments."""

import math

import numpy as np

from mottle.jit import inline, kernel
from mottle.rasterizer.cpu.threads import Queue, claimed

Array = np.ndarray
RAYS_PER_JOB = 256


@inline
def _along(origins: Array, directions: Array, ray: int, axis: int, distance: float) -> np.float32:
    return np.float32(
        np.float64(distance) * directions[ray, axis] + origins[ray, axis]
    )  # as a fused multiply-add


@kernel
def walk(
    queue: Queue,
    origins: Array,
    directions: Array,
    offsets: Array,
    near: Array,
    occupied: Array,
    step: np.float32,
    starts: Array,
    counts: Array,
    points: Array,
    distances: Array,
    owners: Array,
) -> None:
    """Lowers `counts` to the samples that each ray has. With `starts`, it also writes them."""
    side = np.float32(len(occupied))
    for job in claimed(queue):
        for ray in range(job * RAYS_PER_JOB, min((job + 1) * RAYS_PER_JOB, len(origins))):
            entry, leaving, count = max(float(near[ray]), 0.0), 3e38, 0
            for axis in range(3):
                if directions[ray, axis] != 0:
                    low = -origins[ray, axis] / directions[ray, axis]
                    high = (1 - origins[ray, axis]) / directions[ray, axis]
                    entry, leaving = max(entry, min(low, high)), min(leaving, max(low, high))
            if entry <= leaving and entry / step < 1e9:
                for k in range(max(int(entry / step) - 2, 0), int(min(leaving, entry + 2) / step) + 2):
                    if count == counts[ray]:
                        break
                    distance = (np.float32(k) + offsets[ray]) * step
                    x = _along(origins, directions, ray, 0, distance)
                    y = _along(origins, directions, ray, 1, distance)
                    z = _along(origins, directions, ray, 2, distance)
                    if not (distance >= near[ray] and 0 <= x < 1 and 0 <= y < 1 and 0 <= z < 1):
                        continue
                    last = len(occupied) - 1
                    if occupied[min(int(x * side), last), min(int(y * side), last), min(int(z * side), last)]:
                        if len(starts):
                            at = starts[ray] + count
                            points[at, 0], points[at, 1], points[at, 2] = x, y, z
                            distances[at], owners[at] = distance, ray
                        count += 1
            counts[ray] = count


@kernel
def composite(
    starts: Array,
    counts: Array,
    step: float,
    densities: Array,
    colors: Array,
    distances: Array,
    transmittances: Array,
    sums: Array,
) -> None:
    """Adds into `sums`."""
    channels = colors.shape[1]
    for ray in range(len(starts)):
        transmittance = 1.0
        for sample in range(starts[ray], starts[ray] + counts[ray]):
            weight = -transmittance * math.expm1(-densities[sample] * step)
            transmittances[sample] = transmittance
            transmittance -= weight
            for channel in range(channels):
                sums[ray, channel] += weight * colors[sample, channel]
            sums[ray, channels] += weight
            sums[ray, channels + 1] += weight * distances[sample]


@kernel
def composite_grad(
    starts: Array,
    counts: Array,
    step: float,
    densities: Array,
    colors: Array,
    distances: Array,
    transmittances: Array,
    sums_grad: Array,
    densities_grad: Array,
    colors_grad: Array,
) -> None:
    channels = colors.shape[1]
    for ray in range(len(starts)):
        behind = 0.0
        for sample in range(starts[ray] + counts[ray] - 1, starts[ray] - 1, -1):
            weight = -transmittances[sample] * math.expm1(-densities[sample] * step)
            by_weight = sums_grad[ray, channels] + sums_grad[ray, channels + 1] * distances[sample]
            for channel in range(channels):
                by_weight += sums_grad[ray, channel] * colors[sample, channel]
                colors_grad[sample, channel] = weight * sums_grad[ray, channel]
            densities_grad[sample] = step * ((transmittances[sample] - weight) * by_weight - behind)
            behind += weight * by_weight


@kernel
def count_visible(
    starts: Array, counts: Array, step: float, densities: Array, limit: float, visible: Array
) -> None:
    for ray in range(len(starts)):
        thickness, count = 0.0, 0
        while count < counts[ray] and thickness <= limit:
            thickness += densities[starts[ray] + count] * step
            count += 1
        visible[ray] = count
