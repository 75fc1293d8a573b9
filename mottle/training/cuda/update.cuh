// The backward pass of projection as training takes it, and the sink that applies Adam at once.
//
// Settings: kThreads, and those of adam.cuh and rasterizer/cuda/project.cu.
#include "rasterizer/cuda/gradient_sink.cuh"
#include "training/cuda/adam.cuh"
#include "training/cuda/control.cuh"

__device__ inline void add_over_warp(float* sums, Vector a, Vector b, Vector c) {
  float all[] = {a.x, a.y, a.z, b.x, b.y, b.z, c.x, c.y, c.z};
#pragma unroll
  for (float& value : all) value = warp_sum(value);
  if (lane_index() > 0) return;
  atomic_add4(sums, all[0], all[1], all[2], all[3]), atomic_add4(sums + 4, all[4], all[5], all[6], all[7]);
  atomicAdd(sums + 8, all[8]);
}

struct Adam {
  Columns values, moments;
  PlanRow plan;
  float per_row;  // the penalties are on means over all rows
  float beta1 = kBeta1, beta2 = kBeta2, epsilon = kEpsilon;

  template <Column kColumn, int N>
  __device__ void apply(i64 row_start, int first, Floats<N> gradient) const {
    i64 at = row_start + first;
    Floats<N> value = load<N>(values.of[kColumn] + at), words = load<N>(moments.of[kColumn] + at);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      float g = gradient.at[i];
      if (kColumn == kScales) g += plan.scale_penalty * per_row / 3 * expf(value.at[i]);
      if (kColumn == kOpacities)
        g += plan.opacity_penalty * per_row * sigmoid(value.at[i]) * sigmoid(-value.at[i]);
      float rate = kColumn == kHarmonics && first + i >= 3 ? plan.harmonics_rate : plan.rates[kColumn];
      value.at[i] -= rate * adam_move(words.at[i], g, beta1, beta2, epsilon);
    }
    store<N>(values.of[kColumn] + at, value);
    store<N>(moments.of[kColumn] + at, words);
  }

  __device__ void apply_motion(i64 at, MotionPart part, float gradient, float unit) const {
    if (unit > 0)
      values.of[kMotion][at] -= plan.motion_rates[part] * unit *
                                adam_move(moments.of[kMotion][at], gradient, beta1, beta2, epsilon);
  }
};

// One thread per Gaussian. Only drawn rows are touched, and their gradients are cleared for the next step.
// Returns whether the thread's own was drawn.
template <class MakeSink>
__device__ inline bool pass_back(MakeSink make_sink, const Columns& values, float* __restrict__ statistics,
                                 const Control* __restrict__ control, float* correction_sums,
                                 const int* __restrict__ radii, const float* __restrict__ colors,
                                 GeometryGrad* __restrict__ geometry_grad, float* __restrict__ colors_grad) {
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  bool drawn = row < control->rows && radii[row] > 0;
  if (!__any_sync(kAllLanes, drawn)) return false;
  RowGrad given = {};
  Vector log_gain_grad = {};
  if (drawn) {
    given.geometry = geometry_grad[row];
    Floats<4> color = load<4>(colors + 4 * row);
    given.color = unclamped_part(color, load<4>(colors_grad + 4 * row));
    log_gain_grad = given.color * vector_at(color.at);
    Floats<4> sums = load<4>(statistics + 4 * row);
    if (given.geometry.weight > 0) {
      geometry_grad[row] = {};
      store<4>(colors_grad + 4 * row, {});
      store<4>(statistics + 4 * row, {{sums.at[0] + given.geometry.depth_or_pull,
                                       sums.at[1] + given.geometry.weight, sums.at[2] + 1, 0}});
    }
  }
  const PlanRow& plan = control->plan;
  PoseGrad pose =
      project_grad_into<kThreads>(make_sink(), values, control->view, plan.sh_degree, row, drawn, given);
  if (plan.pose_rate > 0 || plan.gain_rate > 0)
    add_over_warp(correction_sums, pose.torque, pose.force, log_gain_grad);
  return drawn;
}
