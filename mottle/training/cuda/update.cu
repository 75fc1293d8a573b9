// The kernels that open and close a step, and the backward pass of projection fused with Adam.
//
// Settings: kThreads, and those of adam.cuh, corrections.cuh and rasterizer/cuda/project.cu.
#include "rasterizer/cuda/gradient_sink.cuh"
#include "training/cuda/adam.cuh"
#include "training/cuda/control.cuh"
#include "training/cuda/corrections.cuh"

// The first thread of one warp.
extern "C" __global__ void begin_step(const PlanRow* plan, const View* views, const Correction* corrections,
                                      const Pixels* photos, const float* background, Control* control) {
  if (threadIdx.x > 0) return;
  PlanRow row = plan[control->step];
  Pixels pixels = photos[control->step - control->first_step];
  View view = corrected_view(views[row.view], corrections[row.view + row.to_leader]);
  Vector plain = vector_at(background), behind = pixels.alpha ? vector_at(row.backdrop) : plain;
  control->view = view, control->width = int(view.width), control->height = int(view.height);
  control->plan = row, control->wanted.pixels = pixels, control->loss = 0;
  put(control->background, behind), put(control->wanted.background_change, behind - plain);
  for (float& sum : control->correction_sums) sum = 0;
}

// The first thread of one warp.
extern "C" __global__ void end_step(const i64* pairs, i64 capacity, Correction* corrections,
                                    Control* control) {
  if (threadIdx.x > 0) return;
  if (*pairs > control->most_pairs) control->most_pairs = *pairs;
  control->fault = control->fault_after(*pairs, capacity);
  if (control->fault) return;
  control->step += 1, control->loss_sum += control->loss;
  const PlanRow& plan = control->plan;
  if (plan.pose_rate > 0 || plan.gain_rate > 0)
    learn(corrections[plan.view + plan.to_leader], control->view, control->correction_sums, plan.pose_rate,
          plan.gain_rate);
}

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
      value.at[i] -= rate * adam_move(words.at[i], g);
    }
    store<N>(values.of[kColumn] + at, value);
    store<N>(moments.of[kColumn] + at, words);
  }

  __device__ void apply_motion(i64 at, MotionPart part, float gradient, float unit) const {
    if (unit > 0)
      values.of[kMotion][at] -= plan.motion_rates[part] * unit * adam_move(moments.of[kMotion][at], gradient);
  }
};

// One thread per Gaussian. Only drawn rows are touched, and their gradients are cleared for the next step.
extern "C" __global__ void __launch_bounds__(kThreads) update(
    Columns values, Columns moments, float* __restrict__ statistics, const Control* __restrict__ control,
    float* correction_sums, const i64* pairs, i64 capacity, const int* __restrict__ radii,
    const float* __restrict__ colors, GeometryGrad* __restrict__ geometry_grad,
    float* __restrict__ colors_grad) {
  if (control->fault_after(*pairs, capacity)) return;
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  bool drawn = row < control->rows && radii[row] > 0;
  if (!__any_sync(kAllLanes, drawn)) return;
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
  Adam adam = {values, moments, control->plan, 1.f / control->rows};
  PoseGrad pose =
      project_grad_into<kThreads>(adam, values, control->view, adam.plan.sh_degree, row, drawn, given);
  if (adam.plan.pose_rate > 0 || adam.plan.gain_rate > 0)
    add_over_warp(correction_sums, pose.torque, pose.force, log_gain_grad);
}
