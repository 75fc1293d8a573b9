// `project` and `count_tiles` in one pass, for viewing. It reads half-precision harmonics, and writes only
// the rows that are drawn.
//
// Settings: kThreads, and those of projection.cuh, harmonics.cuh and boxes.cuh.
#include "rasterizer/cuda/boxes.cuh"
#include "rasterizer/cuda/culling.cuh"
#include "rasterizer/cuda/half_splat.cuh"
#include "rasterizer/cuda/harmonics.cuh"

constexpr float kBrightest = 6e4f;  // halves end at 65,504

// The harmonics lie in planes of eight halves a row, so that a warp reads each in one piece.
__device__ inline Vector color_of(const Columns& columns, i64 row, i64 rows, Vector ray) {
  const Floats<16> basis = sh_basis(rsqrtf(dot(ray, ray)) * ray, 3);
  const Words<4>* planes = reinterpret_cast<const Words<4>*>(columns.of[kHarmonics]);
  float color[3] = {0.5f, 0.5f, 0.5f};
#pragma unroll
  for (int first = 0; first < kShValues; first += 8) {
    const Words<4> piece = planes[first / 8 * rows + row];
#pragma unroll
    for (int i = 0; i < 8; ++i)
      if (const int value = first + i; value < kShValues)
        color[value % 3] += basis.at[value / 3] * floats({piece.at[i / 2]}).at[i % 2];
  }
  return vector_at(color);
}

// A block takes up to 32 clusters of kThreads rows, far apart, and tests them all at once. `clusters` is null
// for a moving scene.
extern "C" __global__ void __launch_bounds__(kThreads) project_half(Columns columns, Extent extent,
                                                                    const View* __restrict__ camera,
                                                                    const Cluster* __restrict__ clusters,
                                                                    HalfSplat* __restrict__ splats,
                                                                    TileCounts counts) {
  const View& view = *camera;
  const i64 rows = extent.max_rows, tested = blockIdx.x + i64(lane_index()) * gridDim.x;
  const bool in_sight = tested * kThreads < rows && (kMoves || !out_of_sight(clusters[tested], view));
  for (u32 left = __ballot_sync(kAllLanes, in_sight); left; left &= left - 1) {
    const i64 row = (blockIdx.x + i64(__ffs(left) - 1) * gridDim.x) * kThreads + threadIdx.x;
    Box box = {};
    if (row < rows && !is_idle(columns, row, view)) {
      const Projection p(columns, row, view);
      const float reach = reach_of(p);
      if (reaches_image(p, reach, view)) {
        const Geometry g = geometry_of(p, reach);
        const Vector color = color_of(columns, row, rows, p.ray(view));
        auto shown = [](float value) { return clamp(kCap * value, 0, kBrightest); };
        splats[row] = {g.x,
                       g.y,
                       g.u_dx,
                       g.u_dy,
                       g.v_dy,
                       halves(shown(color.x), shown(color.y)),
                       halves(0, shown(color.z)),
                       reach};
        if (is_finite(color)) box = box_of(g, row, extent);
      }
    }
    add_box(box, extent, counts);
  }
}
