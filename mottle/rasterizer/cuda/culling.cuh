// Which Gaussians a camera draws, and the splats that they become.
//
// Settings: those of projection.cuh.
#include "rasterizer/cuda/projection.cuh"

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

// Most rows of a clip are idle, and cost only the two values that say so.
__device__ inline bool is_idle(const Columns& columns, i64 row, const View& view) {
  return kMoves && !(Slice(columns, row, view.time).fade() >= kMinAlpha);
}

__device__ inline float reach_of(const Projection& p) { return log2f(p.opacity / kMinAlpha); }

// Whether the box around the splat's visible ellipse holds a pixel centre of the image.
__device__ inline bool reaches_image(const Projection& p, float reach, const View& view) {
  float sigmas2 = 2 * kLn2 * (reach + kReachMargin);
  float half_width = sqrtf(sigmas2 * p.cov_xx), half_height = sqrtf(sigmas2 * p.cov_yy);
  return p.valid && reach >= 0 && p.x + half_width >= 0.5f && p.x - half_width <= view.width - 0.5f &&
         p.y + half_height >= 0.5f && p.y - half_height <= view.height - 0.5f;
}

// With the Cholesky factor of the inverse covariance, scaled for a Gaussian in base 2.
__device__ inline Geometry geometry_of(const Projection& p, float reach) {
  float u_dx = sqrtf(0.5f / kLn2 * p.cov_yy / p.determinant);
  return {p.x,       p.y,       u_dx, -p.cov_xy / p.cov_yy * u_dx, sqrtf(0.5f / kLn2 / p.cov_yy),
          p.opacity, p.point.z, reach};
}
