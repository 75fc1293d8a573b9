// Planar splats, and the part of their derivative that `project_grad` lacks. One thread per Gaussian.
//
// Gaussians have been through `project`, and only gain their planes here. Surfels are projected, culled and
// coloured here; cpu/project_planar.py derives their bounds.
//
// Settings: kThreads, kSurfelFloor, and those of plane.cuh and harmonics.cuh.
#include "rasterizer/cuda/gradient_sink.cuh"
#include "rasterizer/cuda/plane.cuh"

constexpr float kLeastClearance = 0.05f;

struct Ellipse {
  float x, y, xx, xy, yy, determinant;

  __device__ Geometry geometry(const Projection& p, float reach) const {
    Vector factor = factored(xy, yy, determinant);
    return {x, y, factor.x, factor.y, factor.z, p.opacity, p.point.z, reach};
  }
};

__device__ inline Ellipse bounds_of(const Projection& p, const Plane& plane, float sigmas2,
                                    const View& view) {
  float clearance = 1 - sigmas2 * dot(plane.z, plane.z), growth = 1 / clearance,
        margin = 1.25f * kSurfelFloor;
  if (!(clearance > kLeastClearance)) {
    float whole = (view.width * view.width + view.height * view.height) / sigmas2;
    return {view.width / 2, view.height / 2, whole, 0, whole, whole * whole};
  }
  float c_x = dot(plane.x, plane.z), c_y = dot(plane.y, plane.z), stretch = 5 * sigmas2 * growth * growth;
  float xx = growth * plane.xx + stretch * c_x * c_x, yy = growth * plane.yy + stretch * c_y * c_y;
  return {
      p.x - sigmas2 * growth * c_x,
      p.y - sigmas2 * growth * c_y,
      xx + margin,
      growth * plane.xy + stretch * c_x * c_y,
      yy + margin,
      plane.determinant * growth * (growth + stretch * dot(plane.z, plane.z)) + margin * (xx + yy + margin)};
}

__device__ inline bool reaches_image(const Projection& p, const Plane& plane, float sigmas2,
                                     const View& view) {
  auto reaches = [&](float inside, Vector spread) {
    inside += sqrtf(kSurfelFloor * sigmas2);
    Vector slope = inside * plane.z + spread;
    return inside + sqrtf(sigmas2 * dot(slope, slope)) >= 0;
  };
  return reaches(p.x, plane.x) && reaches(p.y, plane.y) && reaches(view.width - p.x, -1 * plane.x) &&
         reaches(view.height - p.y, -1 * plane.y);
}

// Returns whether it is finite.
__device__ inline bool write_color(const Columns& columns, i64 row, Vector ray, const View& view,
                                   int sh_degree, float* colors) {
  Floats<16> basis = sh_basis(rsqrtf(dot(ray, ray)) * ray, sh_degree);
  float color[3] = {0.5f, 0.5f, 0.5f};
  for_each_sh_value(columns.of[kHarmonics], row,
                    [&](int k, int channel, float value) { color[channel] += basis.at[k] * value; });
  auto shown = [&](int channel) { return view.gain[channel] * fmaxf(color[channel], 0); };
  store<4>(colors + 4 * row, {{shown(0), shown(1), shown(2), 0}});
  return is_finite(vector_at(color));
}

extern "C" __global__ void __launch_bounds__(kThreads) project_planar(
    Columns columns, Extent extent, const View* __restrict__ camera, const int* live_sh_degree, int sh_degree,
    Geometry* __restrict__ geometry, float* __restrict__ colors, int* __restrict__ radii,
    PlanarSplat* __restrict__ planar) {
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (row >= extent.rows()) return;
  if (live_sh_degree) sh_degree = *live_sh_degree;
  if (!kSurfels && radii[row] == 0) {
    planar[row] = {};
    return;
  }
  const View view = *camera;
  Projection p(columns, row, view);
  Plane plane(p, view);
  PlanarSplat planar_splat = {{}, plane.tilt_x, plane.tilt_y, {}, -1 * plane.sides.times(plane.facing), 0};
  if constexpr (kSurfels) {
    if constexpr (kOrthographic) plane.z = {0, 0, 0};  // depth does not bend the footprint
    float reach = log2f(p.opacity / kMinAlpha), sigmas2 = 2 * kLn2 * reach;
    Ellipse bounds = bounds_of(p, plane, sigmas2, view);
    bool drawn = p.valid && reach >= 0 && is_finite(plane.determinant) && is_finite(bounds.determinant) &&
                 reaches_image(p, plane, sigmas2, view);
    if (kCoefficients > 0 && drawn) drawn = write_color(columns, row, p.ray(view), view, sh_degree, colors);
    if (!drawn) {
      geometry[row] = {}, radii[row] = 0, planar[row] = {};
      return;
    }
    planar_splat.splat = Ellipse{p.x, p.y, plane.xx, plane.xy, plane.yy, plane.determinant}.geometry(p, reach);
    geometry[row] = bounds.geometry(p, reach);
    float radius = sqrtf(sigmas2 * (bounds.xx + bounds.yy)) + fabsf(bounds.x - p.x) + fabsf(bounds.y - p.y);
    radii[row] = int(fminf(radius + 1, 1 << 30));
  } else {
    planar_splat.splat = geometry[row];
  }
  planar[row] = planar_splat;
}

// Adds into `columns_grad`. `pose_grads` is [blocks][12], for the host to add up.
extern "C" __global__ void __launch_bounds__(kThreads) planes_grad(
    Columns columns, int rows, const View* __restrict__ camera, const int* __restrict__ radii,
    const PlanarGrad* __restrict__ planar_grad, Columns columns_grad, float* __restrict__ pose_grads) {
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  Vector pose[4] = {};
  if (row < rows && radii[row] > 0) {
    const View view = *camera;
    Projection p(columns, row, view);
    const PlaneRowGrad grad(p, view, planar_grad[row]);
    const Vector &mean = grad.mean, &scale = grad.scale;
    const Floats<4>& rotation = grad.rotation;
    Accumulate sink = {columns_grad};
    feed<kMeans, 3>(sink, 3 * row, 0, {{mean.x, mean.y, mean.z}});
    feed<kScales, 3>(sink, 3 * row, 0, {{scale.x, scale.y, scale.z}});
    feed<kRotations, 4>(sink, 4 * row, 0, rotation);
    if constexpr (kMoves) Slice(columns, row, view.time).pass_back(sink, row, mean, rotation, 0);
    pose[0] = grad.point.x * p.mean + grad.axes.row0;
    pose[1] = grad.point.y * p.mean + grad.axes.row1;
    pose[2] = grad.point.z * p.mean + grad.axes.row2;
    pose[3] = grad.point;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    Vector sum = {block_sum<kThreads>(pose[i].x), block_sum<kThreads>(pose[i].y),
                  block_sum<kThreads>(pose[i].z)};
    if (threadIdx.x == 0) store<3>(pose_grads + 12 * i64(blockIdx.x) + 3 * i, {{sum.x, sum.y, sum.z}});
  }
}
