// gsplat's radii, which `half_sides` of meta.py specifies. A density strategy reads them after every step.
// Settings: kThreads.

#include "gpu/primitives.cuh"

extern "C" __global__ void gsplat_radii(const float* geometry, const int* drawn, i64 rows, int* radii) {
  const i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (row >= rows) return;
  int across = 0, down = 0;
  if (drawn[row]) {
    const float* splat = geometry + 8 * row;
    const float u_dx = splat[2], u_dy = splat[3], v_dy = splat[4], height = sqrtf(splat[7]) / v_dy;
    across = clamp(ceilf(height * sqrtf(u_dy * u_dy + v_dy * v_dy) / u_dx), 1, 1 << 30);
    down = clamp(ceilf(height), 1, 1 << 30);
  }
  radii[2 * row] = across, radii[2 * row + 1] = down;
}
