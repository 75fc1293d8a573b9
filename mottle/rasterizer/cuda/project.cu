// Activations, projection, culling and colour in one pass. One thread per Gaussian.
//
// Settings: kThreads, and those of projection.cuh and harmonics.cuh.
#include "rasterizer/cuda/harmonics.cuh"
#include "rasterizer/cuda/projection.cuh"

// Whether the box around the splat's visible ellipse holds a pixel centre of the image.
__device__ inline bool reaches_image(const Projection& p, float sigmas2, const View& view) {
  float half_width = sqrtf(sigmas2 * p.cov_xx), half_height = sqrtf(sigmas2 * p.cov_yy);
  return p.x + half_width >= 0.5f && p.x - half_width <= view.width - 0.5f && p.y + half_height >= 0.5f &&
         p.y - half_height <= view.height - 0.5f;
}

__device__ inline int radius_of(const Projection& p, float sigmas2) {
  float largest_variance = (p.cov_xx + p.cov_yy) / 2 + hypotf((p.cov_xx - p.cov_yy) / 2, p.cov_xy);
  return int(clamp(ceilf(sqrtf(sigmas2 * largest_variance)), 1, 1 << 30));
}

extern "C" __global__ void __launch_bounds__(kThreads) project(
    Columns columns, Extent extent, const View* __restrict__ camera, const int* live_sh_degree, int sh_degree,
    Geometry* __restrict__ geometry, float* __restrict__ colors, int* __restrict__ radii) {
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (row >= extent.rows()) return;
  const View view = *camera;
  if constexpr (kMoves) {  // most rows of a clip are idle, and cost only the two values that say so
    if (!(Slice(columns, row, view.time).fade() >= kMinAlpha)) {
      geometry[row] = {}, radii[row] = 0;
      return;
    }
  }
  Projection p(columns, row, view);
  float reach = log2f(p.opacity / kMinAlpha);
  bool drawn = p.valid && reach >= 0 && reaches_image(p, 2 * kLn2 * (reach + kReachMargin), view);

  // Harmonics are most of a row's bytes, so only rows that survive culling read them.
  if (kCoefficients > 0 && drawn) {
    Vector ray = p.mean - vector_at(view.position);
    Floats<16> basis = sh_basis(rsqrtf(dot(ray, ray)) * ray, live_sh_degree ? *live_sh_degree : sh_degree);
    float color[3] = {0.5f, 0.5f, 0.5f};
    for_each_sh_value(columns.of[kHarmonics], row,
                      [&](int k, int channel, float value) { color[channel] += basis.at[k] * value; });
    drawn = is_finite(vector_at(color));
    auto shown = [&](int channel) { return view.gain[channel] * fmaxf(color[channel], 0); };
    store<4>(colors + 4 * row, {{shown(0), shown(1), shown(2), 0}});
  }

  Geometry result = {};
  if (drawn) {
    // The Cholesky factor of the inverse covariance, scaled for a Gaussian in base 2.
    float u_dx = sqrtf(0.5f / kLn2 * p.cov_yy / p.determinant);
    result = {p.x,       p.y,       u_dx, -p.cov_xy / p.cov_yy * u_dx, sqrtf(0.5f / kLn2 / p.cov_yy),
              p.opacity, p.point.z, reach};
  }
  geometry[row] = result;
  radii[row] = drawn ? radius_of(p, 2 * kLn2 * reach) : 0;
}
