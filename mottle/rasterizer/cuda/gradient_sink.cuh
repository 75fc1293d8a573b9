// The backward pass of projection and colour for a warp's 32 rows, handed to a sink.
//
// A sink has `apply<Column, N>(i64 row_start, int first, Floats<N> gradient, Fetched<N> old)`, for the N
// values at `row_start + first` of that column. It sees each value of each drawn row at most once. `old`
// comes from its `fetch<Column, N>(i64 at)`, which is apart so that several loads can be under way at once.
// For motion it has `apply_motion(i64 at, MotionPart, float gradient, float unit)`; see `Slice::pass_back`.
#include "rasterizer/cuda/harmonics.cuh"
#include "rasterizer/cuda/projection.cuh"

struct RowGrad {  // what the blend passed back for one row
  GeometryGrad geometry;
  float depth;
  Vector color;  // zero in channels that were clamped
  // Any further gradient by the Gaussian as it is at the view's time, and its part in the camera's torque.
  Vector mean, scale, torque;
  Floats<4> rotation;
};

struct PoseGrad {   // one row's share; a caller uses one of the two forms, and the compiler drops the other
  Matrix rotation;  // by the entries of View
  Vector translation, position;
  Vector torque, force;  // by a turn about the camera and a shift of the scene, with colours held fixed
};

__device__ inline Vector unclamped_part(Floats<4> color, Floats<4> grad) {
  return {color.at[0] > 0 ? grad.at[0] : 0, color.at[1] > 0 ? grad.at[1] : 0,
          color.at[2] > 0 ? grad.at[2] : 0};
}

template <int N>
struct Fetched {
  Floats<N> values, moments;
};

struct Accumulate {
  Columns sums;

  template <Column kColumn, int N>
  __device__ Fetched<N> fetch(i64 at) const {
    return {load<N>(sums.of[kColumn] + at)};
  }

  template <Column kColumn, int N>
  __device__ void apply(i64 row_start, int first, Floats<N> gradient, Fetched<N> old) const {
#pragma unroll
    for (int i = 0; i < N; ++i) old.values.at[i] += gradient.at[i];
    store<N>(sums.of[kColumn] + row_start + first, old.values);
  }

  __device__ void apply_motion(i64 at, MotionPart, float gradient, float) const {
    sums.of[kMotion][at] += gradient;
  }
};

template <Column kColumn, int N, class Sink>
__device__ inline void feed(const Sink& sink, i64 row_start, int first, Floats<N> gradient) {
  sink.template apply<kColumn, N>(row_start, first, gradient,
                                  sink.template fetch<kColumn, N>(row_start + first));
}

// A row's harmonic gradient is the outer product of these two. The odd length avoids bank conflicts.
struct Factors {
  float basis[16], color[3];

  __device__ void set(const Floats<16>& its_basis, Vector its_color) {
#pragma unroll
    for (int k = 0; k < kCoefficients; ++k) basis[k] = its_basis.at[k];
    color[0] = its_color.x, color[1] = its_color.y, color[2] = its_color.z;
  }
};

constexpr int kAtOnce = 4;  // loads of each lane that are under way together

// Feeds the sink the harmonics of a warp's drawn rows, from each thread's `factors`. They are four fifths of
// the bytes, and are shared out among the lanes so that accesses coalesce.
template <class Sink>
__device__ inline void apply_harmonics(const Sink& sink, const Factors* factors, int sh_degree, i64 row,
                                       u32 drawn_lanes) {
  __shared__ unsigned char lanes[1024];  // of each warp's drawn rows
  if (drawn_lanes >> lane_index() & 1)
    lanes[warp_index() * kWarp + count_lower_lanes(drawn_lanes)] = lane_index();
  __syncwarp();  // the factors are written, and no lane reads the harmonics any more

  if constexpr (kCoefficients > 0) {
    constexpr int kPieces = kShValues ? kShValues / kShPiece : 1;
    const int active_values = 3 * (sh_degree + 1) * (sh_degree + 1), pieces = __popc(drawn_lanes) * kPieces;
    const i64 warp_start = (row - lane_index()) * kShValues;
#pragma unroll 1
    for (int start = 0; start < pieces; start += kAtOnce * kWarp) {
      Fetched<kShPiece> old[kAtOnce];
      int owners[kAtOnce], firsts[kAtOnce];
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        const u32 piece = start + k * kWarp + lane_index();
        firsts[k] = piece < pieces ? piece % kPieces * kShPiece : active_values;
        if (firsts[k] >= active_values) continue;
        owners[k] = lanes[warp_index() * kWarp + piece / kPieces];
        old[k] = sink.template fetch<kHarmonics, kShPiece>(warp_start + owners[k] * kShValues + firsts[k]);
      }
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        if (firsts[k] >= active_values) continue;
        const Factors& its = factors[warp_index() * kWarp + owners[k]];
        Floats<kShPiece> gradient;
#pragma unroll
        for (int i = 0; i < kShPiece; ++i)
          gradient.at[i] = its.basis[u32(firsts[k] + i) / 3] * its.color[u32(firsts[k] + i) % 3];
        sink.template apply<kHarmonics, kShPiece>(warp_start + owners[k] * kShValues, firsts[k], gradient,
                                                  old[k]);
      }
    }
  }
}

// All lanes call this, each with its own row; rows of one warp are consecutive. Each lane feeds the sink its
// own row's geometry.
template <int kThreads, class Sink>
__device__ inline PoseGrad project_grad_into(const Sink& sink, const Columns& columns, const View& view,
                                             int sh_degree, i64 row, bool drawn, const RowGrad& given) {
  __shared__ Factors factors[kThreads];

  u32 drawn_lanes = __ballot_sync(kAllLanes, drawn);
  PoseGrad pose = {};
  if (drawn_lanes == 0) return pose;
  if (drawn) {
    Projection projection(columns, row, view);
    Vector ray_grad = {0, 0, 0};
    if constexpr (kCoefficients > 0) {
      Vector ray = projection.ray(view);
      float inverse_length = rsqrtf(dot(ray, ray));
      Vector direction = inverse_length * ray;
      Floats<16> basis = sh_basis(direction, sh_degree);
      Vector ungained = given.color * vector_at(view.gain);
      float color[3] = {ungained.x, ungained.y, ungained.z}, basis_grad[16] = {};
      factors[threadIdx.x].set(basis, ungained);
      if (sh_degree > 0) {
        for_each_sh_value(columns.of[kHarmonics], row,
                          [&](int k, int channel, float value) { basis_grad[k] += value * color[channel]; });
        Vector free = sh_basis_grad(direction, sh_degree, basis_grad);
        ray_grad = inverse_length * (free - dot(free, direction) * direction);
      }
    }
    ProjectionGrad grad(projection, view, given.geometry, given.depth);
    grad.mean = grad.mean + given.mean, grad.scale = grad.scale + given.scale;
    grad.torque = grad.torque + given.torque;
#pragma unroll
    for (int i = 0; i < 4; ++i) grad.rotation.at[i] += given.rotation.at[i];
    if constexpr (kOrthographic) grad.camera.row2 = grad.camera.row2 + ray_grad, ray_grad = {0, 0, 0};
    Vector mean = grad.mean + ray_grad;
    pose = {grad.camera, grad.translation, -1 * ray_grad, grad.torque, grad.mean};
    const Fetched<3> means = sink.template fetch<kMeans, 3>(3 * row),
                     scales = sink.template fetch<kScales, 3>(3 * row);
    const Fetched<4> rotations = sink.template fetch<kRotations, 4>(4 * row);
    const Fetched<1> opacities = sink.template fetch<kOpacities, 1>(row);
    sink.template apply<kMeans, 3>(3 * row, 0, {{mean.x, mean.y, mean.z}}, means);
    sink.template apply<kScales, 3>(3 * row, 0, {{grad.scale.x, grad.scale.y, grad.scale.z}}, scales);
    sink.template apply<kRotations, 4>(4 * row, 0, grad.rotation, rotations);
    sink.template apply<kOpacities, 1>(row, 0, {{grad.opacity}}, opacities);
    if constexpr (kMoves)
      Slice(columns, row, view.time).pass_back(sink, row, mean, grad.rotation, given.geometry.log_opacity);
  }
  apply_harmonics(sink, factors, sh_degree, row, drawn_lanes);
  return pose;
}
