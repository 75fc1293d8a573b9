// The light that reaches each point. One thread per point walks the list of the tile that the point lies in.
//
// The whole list is read: it is sorted by the splats' centres, and a large one may cross the ray far from its centre.
//
// Settings: kThreads, kTile, kSolidAlpha, and the image conventions.
#include "rasterizer/cuda/planar_splat.cuh"

extern "C" __global__ void __launch_bounds__(kThreads)
    shadow(const PlanarSplat* __restrict__ table, const u32* __restrict__ rows, const int* __restrict__ ranges,
           const View* __restrict__ view, const float* __restrict__ points, int count, float* transmittances,
           int* occluders) {
  i64 point = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (point >= count) return;
  float seen[3];
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    const float* along = view->rotation[axis];
    seen[axis] = along[0] * points[3 * point] + along[1] * points[3 * point + 1] +
                 along[2] * points[3 * point + 2] + view->translation[axis];
  }
  float depth = seen[2], x = view->fx * seen[0] / depth + view->cx, y = view->fy * seen[1] / depth + view->cy;

  float light = 1, deepest = 0;
  int occluder = -1;
  if (depth > view->near && x >= 0 && x < view->width && y >= 0 && y < view->height) {
    int tile = int(y) / kTile * ((int(view->width) + kTile - 1) / kTile) + int(x) / kTile;
    for (int place = ranges[2 * tile], end = ranges[2 * tile + 1]; place < end; ++place) {
      u32 row = rows[place];
      Geometry g = table[row].splat;
      float dx = x - g.x, dy = y - g.y, u = g.u_dx * dx + g.u_dy * dy, v = g.v_dy * dy;
      float exponent = g.reach - u * u - v * v;
      if (!(exponent >= 0)) continue;
      float w = fmaxf(1 + table[row].tilt_x * dx + table[row].tilt_y * dy, kMinInverseDepth);
      if (!(g.depth < depth * w)) continue;
      float alpha = fminf(kMinAlpha * fast_exp2(exponent), kMaxAlpha), crossing = g.depth / w;
      light -= alpha * light;
      if (alpha >= kSolidAlpha && crossing > deepest) deepest = crossing, occluder = int(row);
    }
  }
  transmittances[point] = light, occluders[point] = occluder;
}
