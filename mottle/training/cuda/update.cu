// The kernels that open and close a step, and the backward pass of projection fused with Adam.
//
// Settings: those of update.cuh and corrections.cuh.
#include "training/cuda/corrections.cuh"
#include "training/cuda/update.cuh"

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

extern "C" __global__ void __launch_bounds__(kThreads) update(
    Columns values, Columns moments, float* __restrict__ statistics, const Control* __restrict__ control,
    float* correction_sums, const i64* pairs, i64 capacity, const int* __restrict__ radii,
    const float* __restrict__ colors, GeometryGrad* __restrict__ geometry_grad,
    float* __restrict__ colors_grad) {
  if (control->fault_after(*pairs, capacity)) return;
  auto adam = [&] { return Adam{values, moments, control->plan, 1.f / control->rows}; };
  pass_back(adam, values, statistics, control, correction_sums, radii, colors, geometry_grad, colors_grad);
}
