// Activations, projection, culling and colour in one pass. One thread per Gaussian.
//
// Settings: kThreads, kSparse (rows that are not drawn get only their radius), and those of projection.cuh
// and harmonics.cuh.
#include "rasterizer/cuda/culling.cuh"
#include "rasterizer/cuda/harmonics.cuh"

__device__ inline int radius_of(const Projection& p, float sigmas2) {
  float largest_variance = (p.cov_xx + p.cov_yy) / 2 + hypotf((p.cov_xx - p.cov_yy) / 2, p.cov_xy);
  return int(clamp(ceilf(sqrtf(sigmas2 * largest_variance)), 1, 1 << 30));
}

// `clusters` may be null, and must be for an orthographic camera.
extern "C" __global__ void __launch_bounds__(kThreads) project(
    Columns columns, Extent extent, const View* __restrict__ camera, const int* live_sh_degree, int sh_degree,
    const Cluster* __restrict__ clusters, Geometry* __restrict__ geometry, float* __restrict__ colors,
    int* __restrict__ radii) {
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (row >= extent.rows()) return;
  const View view = *camera;
  if (kMoves ? is_idle(columns, row, view) : clusters && out_of_sight(clusters[blockIdx.x], view)) {
    if (!kSparse) geometry[row] = {};
    radii[row] = 0;
    return;
  }
  Projection p(columns, row, view);
  float reach = reach_of(p);
  bool drawn = reaches_image(p, reach, view);

  // Harmonics are most of a row's bytes, so only rows that survive culling read them.
  if (kCoefficients > 0 && drawn) {
    Vector ray = p.ray(view);
    Floats<16> basis = sh_basis(rsqrtf(dot(ray, ray)) * ray, live_sh_degree ? *live_sh_degree : sh_degree);
    float color[3] = {0.5f, 0.5f, 0.5f};
    auto add = [&](int k, int channel, float value) { color[channel] += basis.at[k] * value; };
    for_each_sh_value(columns.of[kHarmonics], row, add);
    drawn = is_finite(vector_at(color));
    auto shown = [&](int channel) { return view.gain[channel] * fmaxf(color[channel], 0); };
    store<4>(colors + 4 * row, {{shown(0), shown(1), shown(2), 0}});
  }

  if (drawn || !kSparse) geometry[row] = drawn ? geometry_of(p, reach) : Geometry{};
  radii[row] = drawn ? radius_of(p, 2 * kLn2 * reach) : 0;
}
