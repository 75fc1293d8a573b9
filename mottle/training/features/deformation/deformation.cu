// The control points' poses, their strain, and skinning, each with its gradient. control_points.py and skinning.py
// define them. Poses are [16][control points].
//
// Settings: kThreads, kMostKeyframes, kNearest, kRoundedBelow.
#include "rasterizer/cuda/vector.cuh"

constexpr int kPose = 16, kKeyframeThreads = 64;
static_assert(kMostKeyframes <= kKeyframeThreads);

__device__ inline float finite_or_zero(float x) { return is_finite(x) ? x : 0; }

struct Posing {
  const float* outputs;  // [count][6][terms] of the network
  const float* waves;    // [6][keyframes][terms]
  const float* blends;   // [views][16][keyframes]
  const int* view;
  const Vector* places;
  i64 count, terms, keyframes;

  // The shift or, from 3, the turn of this block's control point at this thread's keyframe.
  __device__ Vector key(int first) const {
    float sums[3] = {};
#pragma unroll
    for (int i = 0; i < 3; ++i)
      for (int k = 0; k < terms; ++k)
        sums[i] += waves[((first + i) * keyframes + threadIdx.x) * terms + k] * outputs[(blockIdx.x * 6 + first + i) * terms + k];
    return vector_at(sums);
  }

  __device__ float blend(int value, int keyframe) const { return blends[(*view * i64(kPose) + value) * keyframes + keyframe]; }
};

// A block for each control point, and a thread for each keyframe. The quaternion (1, t) has the matrix
// I + 2 ([t]x + t t^T - |t|^2 I) / (1 + |t|^2).
extern "C" __global__ void __launch_bounds__(kKeyframeThreads) pose(Posing posing, float* __restrict__ poses) {
  __shared__ float keys[kMostKeyframes][kPose + 1];
  if (threadIdx.x < posing.keyframes) {
    const Vector shift = posing.key(0), t = posing.key(3);
    const float square = dot(t, t), twice = 2 / (1 + square), unit = sqrtf(twice / 2);
    const Matrix m = {twice * (t.x * t + Vector{-square, -t.z, t.y}), twice * (t.y * t + Vector{t.z, -square, -t.x}),
                      twice * (t.z * t + Vector{-t.y, t.x, -square})};
    const Vector offset = shift - m.times(posing.places[blockIdx.x]);
    const float key[] = {m.row0.x, m.row0.y, m.row0.z, offset.x, m.row1.x, m.row1.y,   m.row1.z,   offset.y,
                         m.row2.x, m.row2.y, m.row2.z, offset.z, unit - 1, unit * t.x, unit * t.y, unit * t.z};
#pragma unroll
    for (int value = 0; value < kPose; ++value) keys[threadIdx.x][value] = key[value] * posing.blend(value, threadIdx.x);
  }
  __syncthreads();
  if (threadIdx.x >= kPose) return;
  float sum = 0;
  for (int keyframe = 0; keyframe < posing.keyframes; ++keyframe) sum += keys[keyframe][threadIdx.x];
  poses[threadIdx.x * posing.count + blockIdx.x] = sum;
}

extern "C" __global__ void __launch_bounds__(kKeyframeThreads) pose_grad(Posing posing,
                                                                         const float* __restrict__ poses_grad,
                                                                         float* __restrict__ outputs_grad) {
  __shared__ Floats<6> by_keys[kMostKeyframes];
  if (threadIdx.x < posing.keyframes) {
    float g[kPose];
#pragma unroll
    for (int value = 0; value < kPose; ++value)
      g[value] = poses_grad[value * posing.count + blockIdx.x] * posing.blend(value, threadIdx.x);
    const Vector t = posing.key(3), place = posing.places[blockIdx.x], by_vector = vector_at(g + 13);
    const Matrix m = {vector_at(g) - g[3] * place, vector_at(g + 4) - g[7] * place, vector_at(g + 8) - g[11] * place};
    const Vector skew = {m.row2.y - m.row1.z, m.row0.z - m.row2.x, m.row1.x - m.row0.y};
    const float square = dot(t, t), inverse = 1 / (1 + square), unit = sqrtf(inverse), trace = m.row0.x + m.row1.y + m.row2.z;
    const float inner = dot(t, skew + m.times(t)) - square * trace;
    const float along = inverse * (4 * trace + 4 * inverse * inner + unit * (g[12] + dot(by_vector, t)));
    const Vector by_turn = 2 * inverse * (skew + m.times(t) + m.transposed_times(t)) + unit * by_vector - along * t;
    by_keys[threadIdx.x] = {{g[3], g[7], g[11], by_turn.x, by_turn.y, by_turn.z}};
  }
  __syncthreads();
  for (int at = threadIdx.x; at < 6 * posing.terms; at += kKeyframeThreads) {
    const int i = at / posing.terms, k = at % posing.terms;
    float sum = 0;
    for (int keyframe = 0; keyframe < posing.keyframes; ++keyframe)
      sum += posing.waves[(i * posing.keyframes + keyframe) * posing.terms + k] * by_keys[keyframe].at[i];
    outputs_grad[blockIdx.x * 6 * posing.terms + at] = sum;
  }
}

// A thread for each of the `neighbours` [pairs / count][count]. It adds into `sums`: the gradient of the strain by
// the poses, and after that the strain.
extern "C" __global__ void __launch_bounds__(kThreads) strain(const float* __restrict__ poses,
                                                              const Vector* __restrict__ places,
                                                              const i64* __restrict__ neighbours, const float* span,
                                                              int count, int pairs, float* sums) {
  const int pair = blockIdx.x * kThreads + threadIdx.x, own = pair % count;
  float length = 0;
  if (pair < pairs) {
    const int other = neighbours[pair];
    const float place[] = {places[own].x / *span, places[own].y / *span, places[own].z / *span, 1 / *span};
    float gap[3] = {};
#pragma unroll
    for (int i = 0; i < 12; ++i) gap[i / 4] += (poses[i * count + other] - poses[i * count + own]) * place[i % 4];
    length = sqrtf(dot(vector_at(gap), vector_at(gap)) + kRoundedBelow * kRoundedBelow);
#pragma unroll
    for (int i = 0; i < 12; ++i) {
      const float slope = gap[i / 4] * place[i % 4] / (length * pairs);
      atomicAdd(sums + i * count + other, slope), atomicAdd(sums + i * count + own, -slope);
    }
  }
  length = warp_sum(length);
  if (lane_index() == 0) atomicAdd(sums + kPose * count, length / pairs);
}

struct Quaternion {
  float w;
  Vector v;

  __device__ static Quaternion at(const float* from) { return {from[0], vector_at(from + 1)}; }
  __device__ Quaternion conjugate() const { return {w, -1 * v}; }
  __device__ Quaternion operator*(Quaternion b) const { return {w * b.w - dot(v, b.v), w * b.v + b.w * v + cross(v, b.v)}; }
  __device__ void add_to(float* to, float share) const { to[0] += share * w, to[1] += share * v.x, to[2] += share * v.y, to[3] += share * v.z; }
};

struct Skin {
  const Vector* means;
  const float *rotations, *mobility, *poses;
  const float* corrections;      // [moving][6], or null
  const i64 *rows, *nearest;     // of the moving Gaussians, and [moving][kNearest] their control points
  const float* weights;
  i64 moving, count;
};

struct Skinned {  // one moving Gaussian
  i64 row;
  Vector mean, shift;
  Quaternion rotation, turn;
  Matrix matrix;

  __device__ Skinned(const Skin& skin, i64 own) : row(skin.rows[own]) {
    float pose[kPose] = {};
#pragma unroll
    for (int i = 0; i < kNearest * kPose; ++i) {
      const i64 at = own * kNearest + i / kPose;
      pose[i % kPose] += skin.weights[at] * skin.poses[i % kPose * skin.count + skin.nearest[at]];
    }
#pragma unroll
    for (int i = 0; i < 6; ++i)
      if (skin.corrections) pose[i < 3 ? 4 * i + 3 : 10 + i] += skin.corrections[6 * own + i];
    mean = skin.means[row], rotation = Quaternion::at(skin.rotations + 4 * row), turn = Quaternion::at(pose + 12);
    matrix = {vector_at(pose), vector_at(pose + 4), vector_at(pose + 8)};
    shift = matrix.times(mean) + Vector{pose[3], pose[7], pose[11]};
  }
};

// A thread for each moving Gaussian. It adds into copies of the means and the rotations.
extern "C" __global__ void __launch_bounds__(kThreads) skin(Skin skin, Vector* means, float* rotations) {
  const i64 own = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (own >= skin.moving) return;
  const Skinned it(skin, own);
  means[it.row] = it.mean + skin.mobility[it.row] * it.shift;
  (it.turn * it.rotation).add_to(rotations + 4 * it.row, skin.mobility[it.row]);
}

// The first two gradients arrive as those of the results. That of the poses is added into.
extern "C" __global__ void __launch_bounds__(kThreads) skin_grad(Skin skin, Vector* means_grad, float* rotations_grad,
                                                                 float* mobility_grad, float* poses_grad,
                                                                 float* corrections_grad) {
  const i64 own = i64(blockIdx.x) * kThreads + threadIdx.x;
  float by_pose[kPose] = {}, weights[kNearest] = {};
  int nearest[kNearest];
#pragma unroll
  for (int i = 0; i < kNearest; ++i) {
    nearest[i] = own < skin.moving ? skin.nearest[own * kNearest + i] : -1;
    if (own < skin.moving) weights[i] = skin.weights[own * kNearest + i];
  }
  if (own < skin.moving) {
    const Skinned it(skin, own);
    const float share = skin.mobility[it.row];
    const Vector by_mean = means_grad[it.row];
    const Quaternion by_rotation = Quaternion::at(rotations_grad + 4 * it.row), change = it.turn * it.rotation;
    mobility_grad[it.row] = dot(by_mean, it.shift) + by_rotation.w * change.w + dot(by_rotation.v, change.v);
    means_grad[it.row] = by_mean + share * it.matrix.transposed_times(by_mean);
    (it.turn.conjugate() * by_rotation).add_to(rotations_grad + 4 * it.row, share);
    (by_rotation * it.rotation.conjugate()).add_to(by_pose + 12, share);
    const float given[] = {by_mean.x, by_mean.y, by_mean.z}, place[] = {it.mean.x, it.mean.y, it.mean.z, 1};
#pragma unroll
    for (int i = 0; i < kPose; ++i)  // one non-finite row must not stop the networks
      by_pose[i] = finite_or_zero(i < 12 ? share * given[i / 4] * place[i % 4] : by_pose[i]);
#pragma unroll
    for (int i = 0; i < 6; ++i)
      if (corrections_grad) corrections_grad[6 * own + i] = by_pose[i < 3 ? 4 * i + 3 : 10 + i];
  }
  // Neighbouring rows have few control points among them, so the warp sums for each of those in turn.
#pragma unroll
  for (int rank = 0; rank < kNearest; ++rank)
    while (const u32 waiting = __ballot_sync(kAllLanes, nearest[rank] >= 0)) {
      const int point = __shfl_sync(kAllLanes, nearest[rank], __ffs(waiting) - 1);
      float weight = 0, total = 0;
#pragma unroll
      for (int i = rank; i < kNearest; ++i)
        if (nearest[i] == point) weight += weights[i], nearest[i] = -1;
#pragma unroll
      for (int i = 0; i < kPose; ++i) {
        const float sum = warp_sum(weight * by_pose[i]);
        if (lane_index() == i) total = sum;
      }
      if (lane_index() < kPose) atomicAdd(poses_grad + lane_index() * skin.count + point, finite_or_zero(total));
    }
}
