// The kernels that open and close a step, and the backward pass of projection fused with Adam.
//
// Settings: kOpen (some gradient does not go straight to Adam), and those of update.cuh and
// camera_optimization.cuh.
#include "training/cuda/camera_optimization.cuh"
#include "training/cuda/update.cuh"

// The first thread of one warp.
extern "C" __global__ void begin_step(const ScheduleRow* schedule, const View* views,
                                      const CameraRow* camera_parameters, const Pixels* photos,
                                      const float* background, Control* control) {
  if (threadIdx.x > 0) return;
  ScheduleRow row = schedule[control->begun];
  Pixels pixels = photos[control->begun];
  View view = corrected_view(views[row.view], camera_parameters[row.view + row.to_leader]);
  Vector plain = vector_at(background), behind = pixels.alpha ? vector_at(row.backdrop) : plain;
  control->begun += 1;
  control->view = view, control->width = int(view.width), control->height = int(view.height);
  control->schedule = row, control->wanted.pixels = pixels, control->loss = 0;
  put(control->background, behind), put(control->wanted.background_change, behind - plain);
  for (float& sum : control->view_gradient) sum = 0;
}

// The first thread of one warp.
extern "C" __global__ void end_step(const i64* pairs, i64 capacity, CameraRow* camera_parameters,
                                    Control* control) {
  if (threadIdx.x > 0) return;
  if (*pairs > control->most_pairs) control->most_pairs = *pairs;
  control->fault = control->fault_after(*pairs, capacity);
  if (control->fault) return;
  control->step += 1, control->loss_sum += control->loss;
  const ScheduleRow& schedule = control->schedule;
  if (schedule.pose_lr > 0 || schedule.exposure_lr > 0)
    learn(camera_parameters[schedule.view + schedule.to_leader], control->view, control->view_gradient,
          schedule.pose_lr, schedule.exposure_lr);
}

// A row's loads depend on each other, and each would wait for the memory in turn.
__device__ inline void prefetch_row(const Columns& columns, i64 row, int sh_degree) {
  prefetch(columns.of[kMeans] + 3 * row), prefetch(columns.of[kScales] + 3 * row);
  prefetch(columns.of[kRotations] + 4 * row), prefetch(columns.of[kOpacities] + row);
#pragma unroll
  for (int first = 0; first < kShValues; first += 16)
    if (first < 3 * (sh_degree + 1) * (sh_degree + 1))
      prefetch(columns.of[kHarmonics] + row * kShValues + first);
}

// One thread per Gaussian. Only drawn rows are touched, and their gradients are cleared for the next step.
// `values` are the columns that were drawn, which are the parameters themselves wherever Adam is applied.
extern "C" __global__ void __launch_bounds__(kThreads) update(
    Columns values, Columns moments, Destinations destinations, float* __restrict__ statistics,
    const Control* __restrict__ control, float* view_gradient, const i64* pairs, i64 capacity,
    const int* __restrict__ radii, const float* __restrict__ colors, SplatGrad* __restrict__ splat_grad,
    float* __restrict__ colors_grad) {
  if (control->fault_after(*pairs, capacity)) return;
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  bool drawn = row < control->rows && radii[row] > 0;
  if (!__any_sync(kAllLanes, drawn)) return;
  RowGrad given = {};
  Vector log_exposure_grad = {};
  if (drawn) {
    prefetch_row(values, row, control->schedule.sh_degree);
    if (!kOpen) prefetch_row(moments, row, control->schedule.sh_degree);
    read_gradient(splat_grad[row], values, row, control->view, given);
    Floats<4> color = load<4>(colors + 4 * row);
    given.color = unclamped_part(color, load<4>(colors_grad + 4 * row));
    log_exposure_grad = given.color * vector_at(color.at);
    Floats<4> sums = load<4>(statistics + 4 * row);
    if (given.geometry.weight > 0) {
      if (!kPlanar) splat_grad[row] = {}, store<4>(colors_grad + 4 * row, {});
      store<4>(statistics + 4 * row, {{sums.at[0] + given.geometry.depth_or_absgrad,
                                       sums.at[1] + given.geometry.weight, sums.at[2] + 1, 0}});
    }
    if (kOpen && destinations.views) destinations.views[row] += 1;
  }
  const ScheduleRow& schedule = control->schedule;
  const Adam adam = {values, moments, schedule, 1.f / control->rows};
  auto pass_back = [&](const auto& sink) {
    return project_grad_into<kThreads>(sink, values, control->view, schedule.sh_degree, row, drawn, given);
  };
  PoseGrad pose;
  if constexpr (kOpen)
    pose = pass_back(OpenSink{adam, destinations});
  else
    pose = pass_back(adam);
  if (schedule.pose_lr > 0 || schedule.exposure_lr > 0)
    add_over_warp(view_gradient, pose.torque, pose.force, log_exposure_grad);
}
