// Activations, projection, culling and colour in one pass. One thread per Gaussian.
//
// Settings: kThreads, kSparse (rows that are not drawn get only their radius), kHalfHarmonics, and those of
// projection.cuh and harmonics.cuh.
#include "gpu/halves.cuh"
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

// As `for_each_sh_value`, where the values are float16.
template <class Visit>
__device__ inline void for_each_half_sh_value(const void* sh, i64 row, Visit visit) {
  constexpr int kHalves = kShValues % 8 == 0 ? 8 : 1;
  struct alignas(2 * kHalves) Piece {
    unsigned short at[kHalves];
  };
#pragma unroll
  for (int first = 0; first < kShValues; first += kHalves) {
    const Piece piece = static_cast<const Piece*>(sh)[(row * kShValues + first) / kHalves];
#pragma unroll
    for (int i = 0; i < kHalves; ++i) visit((first + i) / 3, (first + i) % 3, as_float<0>({piece.at[i]}));
  }
}

struct alignas(16) Cluster {  // bounds of a block's rows
  float low[3], least_scale, high[3], most_scale;
};

// Whether no row can be drawn. For each side of the image, `reaches_image` times depth is linear in the mean,
// given the longest that the projected axes can be. A bound that is not a number culls nothing.
__device__ inline bool out_of_sight(const Cluster& cluster, const View& view) {
  constexpr float kMostSigmas = 3.4f, kMostDilation = 3;  // in pixels; both leave room for rounding
  const Matrix camera = rotation_in(view);
  const Vector middle = 0.5f * (vector_at(cluster.low) + vector_at(cluster.high)),
               half = vector_at(cluster.high) - middle;
  const Vector point = camera.times(middle) + vector_at(view.translation);
  auto most = [&](Vector along) {
    Vector spread = camera.transposed_times(along) * half;
    return dot(along, point) + 1.001f * (fabsf(spread.x) + fabsf(spread.y) + fabsf(spread.z));
  };
  auto beside = [&](Vector axis, float focal, float centre, float size) {
    float slant = fmaxf(fabsf(centre), fabsf(size - centre)) + kJacobianMargin * size;
    float reach = kMostSigmas * cluster.most_scale * hypotf(focal, slant);
    return most(focal * axis + Vector{0, 0, centre + kMostDilation}) < -reach ||
           most(-focal * axis + Vector{0, 0, size - centre + kMostDilation}) < -reach;
  };
  return most({0, 0, 1}) < 0 || beside({1, 0, 0}, view.fx, view.cx, view.width) ||
         beside({0, 1, 0}, view.fy, view.cy, view.height);
}

// `clusters` may be null, and must be for an orthographic camera.
extern "C" __global__ void __launch_bounds__(kThreads) project(
    Columns columns, Extent extent, const View* __restrict__ camera, const int* live_sh_degree, int sh_degree,
    const Cluster* __restrict__ clusters, Geometry* __restrict__ geometry, float* __restrict__ colors,
    int* __restrict__ radii) {
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (row >= extent.rows()) return;
  const View view = *camera;
  // Most rows of a clip are idle, and cost only the two values that say so.
  if (kMoves ? !(Slice(columns, row, view.time).fade() >= kMinAlpha)
             : clusters && out_of_sight(clusters[blockIdx.x], view)) {
    if (!kSparse) geometry[row] = {};
    radii[row] = 0;
    return;
  }
  Projection p(columns, row, view);
  float reach = log2f(p.opacity / kMinAlpha);
  bool drawn = p.valid && reach >= 0 && reaches_image(p, 2 * kLn2 * (reach + kReachMargin), view);

  // Harmonics are most of a row's bytes, so only rows that survive culling read them.
  if (kCoefficients > 0 && drawn) {
    Vector ray = p.ray(view);
    Floats<16> basis = sh_basis(rsqrtf(dot(ray, ray)) * ray, live_sh_degree ? *live_sh_degree : sh_degree);
    float color[3] = {0.5f, 0.5f, 0.5f};
    auto add = [&](int k, int channel, float value) { color[channel] += basis.at[k] * value; };
    if constexpr (kHalfHarmonics)
      for_each_half_sh_value(columns.of[kHarmonics], row, add);
    else
      for_each_sh_value(columns.of[kHarmonics], row, add);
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
  if (drawn || !kSparse) geometry[row] = result;
  radii[row] = drawn ? radius_of(p, 2 * kLn2 * reach) : 0;
}
