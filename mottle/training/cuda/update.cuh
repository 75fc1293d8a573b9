// The sinks of the backward pass of projection, and what that pass reads of the backward blend.
//
// Settings: kThreads, kPlanar (the splats have planes), and those of adam.cuh, rasterizer/cuda/project.cu and
// plane.cuh.
#include "rasterizer/cuda/gradient_sink.cuh"
#include "rasterizer/cuda/plane.cuh"
#include "training/cuda/adam.cuh"
#include "training/cuda/control.cuh"

__device__ inline void add_over_warp(float* sums, Vector a, Vector b, Vector c) {
  const float all[] = {a.x, a.y, a.z, b.x, b.y, b.z, c.x, c.y, c.z};
  float own = 0;
#pragma unroll
  for (int i = 0; i < 9; ++i) {
    const float sum = warp_sum(all[i]);
    if (i == lane_index()) own = sum;
  }
  // All warps add to the same place, where requests queue up. This is one request.
  if (lane_index() < 9) atomicAdd(sums + lane_index(), own);
}

struct Adam {
  Columns values, moments;
  ScheduleRow schedule;
  float per_row;  // the penalties are on means over all rows
  float beta1 = kBeta1, beta2 = kBeta2, epsilon = kEpsilon;

  template <Column kColumn, int N>
  __device__ Fetched<N> fetch(i64 at) const {
    return {load<N>(values.of[kColumn] + at), load<N>(moments.of[kColumn] + at)};
  }

  template <Column kColumn, int N>
  __device__ void apply(i64 row_start, int first, Floats<N> gradient, Fetched<N> old) const {
    i64 at = row_start + first;
    auto& [value, words] = old;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      float g = gradient.at[i];
      if (kColumn == kScales) g += schedule.scale_penalty * per_row / 3 * expf(value.at[i]);
      if (kColumn == kOpacities)
        g += schedule.opacity_penalty * per_row * sigmoid(value.at[i]) * sigmoid(-value.at[i]);
      float rate = kColumn == kHarmonics && first + i >= 3 ? schedule.harmonics_lr : schedule.rates[kColumn];
      value.at[i] -= rate * adam_move(words.at[i], g, beta1, beta2, epsilon);
    }
    store<N>(values.of[kColumn] + at, value);
    store<N>(moments.of[kColumn] + at, words);
  }

  __device__ void apply_motion(i64 at, MotionPart part, float gradient, float unit) const {
    if (unit > 0)
      values.of[kMotion][at] -= schedule.motion_rates[part] * unit *
                                adam_move(moments.of[kMotion][at], gradient, beta1, beta2, epsilon);
  }
};

struct Destinations {  // `Sink` of pipeline/stages.py; any pointer may be null
  Columns sums, extra;
  int* views;
};

// Chooses for each column between Adam and a sum, and adds the hooks' gradient first.
struct OpenSink {
  Adam adam;
  Destinations to;

  template <Column kColumn, int N>
  __device__ Fetched<N> fetch(i64 at) const {
    return to.sums.of[kColumn] ? Accumulate{to.sums}.fetch<kColumn, N>(at) : adam.fetch<kColumn, N>(at);
  }

  template <Column kColumn, int N>
  __device__ void apply(i64 row_start, int first, Floats<N> gradient, Fetched<N> old) const {
    if (to.extra.of[kColumn]) {
      Floats<N> extra = load<N>(to.extra.of[kColumn] + row_start + first);
#pragma unroll
      for (int i = 0; i < N; ++i) gradient.at[i] += finite_or_zero(extra.at[i]);
    }
    if (to.sums.of[kColumn])
      Accumulate{to.sums}.apply<kColumn, N>(row_start, first, gradient, old);
    else
      adam.apply<kColumn, N>(row_start, first, gradient, old);
  }

  __device__ void apply_motion(i64 at, MotionPart part, float gradient, float unit) const {
    if (to.extra.of[kMotion]) gradient += finite_or_zero(to.extra.of[kMotion][at]);
    if (to.sums.of[kMotion])
      to.sums.of[kMotion][at] += gradient;
    else
      adam.apply_motion(at, part, gradient, unit);
  }
};

// What the backward blend sums for each splat.
template <bool kIsPlanar>
struct SumsOfBlend {
  using Type = GeometryGrad;
};
template <>
struct SumsOfBlend<true> {
  using Type = PlanarGrad;
};
using SplatGrad = SumsOfBlend<kPlanar>::Type;

__device__ inline void read_gradient(const GeometryGrad& g, const Columns&, i64, const View&,
                                     RowGrad& given) {
  given.geometry = g;
}

// A surfel's covariance has its gradient by way of its plane.
__device__ inline void read_gradient(const PlanarGrad g, const Columns& values, i64 row, const View& view,
                                     RowGrad& given) {
  given.geometry = {
      g.x,       g.y,     kSurfels ? 0 : g.xx, kSurfels ? 0 : g.xy, kSurfels ? 0 : g.yy, g.log_opacity,
      g.absgrad, g.weight};
  given.depth = g.depth;
  Projection p(values, row, view);
  PlaneRowGrad plane(p, view, g);
  given.mean = plane.mean, given.scale = plane.scale, given.rotation = plane.rotation;
  given.torque = cross(p.mean - vector_at(view.position), plane.mean) +
                 cross(plane.axes.row0, p.camera.row0) + cross(plane.axes.row1, p.camera.row1) +
                 cross(plane.axes.row2, p.camera.row2);
}
