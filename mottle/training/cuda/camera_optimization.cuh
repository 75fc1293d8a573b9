// Per-view corrections of pose and gain. training/optim/camera_optimization.py describes and mirrors them.
//
// Settings: kViewBeta1, kViewBeta2, kViewEpsilon, and those of adam.cuh.
#include "rasterizer/cuda/projection.cuh"
#include "training/cuda/adam.cuh"

constexpr int kPoseValues = 6, kCorrectionValues = 9;

struct CameraRow {
  float values[kCorrectionValues], first_moments[kCorrectionValues], second_moments[kCorrectionValues];
  float visits, pivot_depth;
};

__device__ inline View corrected_view(View view, const CameraRow& correction) {
  const float* c = correction.values;
  Vector half = {(c[0] + c[3]) / 2, (c[1] + c[4]) / 2, c[2] / 2};
  float w = 1 / sqrtf(1 + dot(half, half));
  Matrix turn = rotation_of({w, w * half.x, w * half.y, w * half.z}), old = rotation_in(view);
  Matrix rotation = {old.transposed_times(turn.row0), old.transposed_times(turn.row1),
                     old.transposed_times(turn.row2)};
  Vector translation =
      turn.times(vector_at(view.translation)) + correction.pivot_depth * Vector{-c[4], c[3], c[5]};
  put(view.rotation[0], rotation.row0), put(view.rotation[1], rotation.row1),
      put(view.rotation[2], rotation.row2);
  put(view.translation, translation);
  put(view.position, -1 * rotation.transposed_times(translation));
  put(view.gain, {expf(c[6]), expf(c[7]), expf(c[8])});
  return view;
}

// One Adam step. `sums` is the loss's gradient by a turn and a shift of the scene, and by the log exposures.
__device__ inline void learn(CameraRow& stored, const View& view, const float* sums, float pose_lr,
                             float exposure_lr) {
  if (!is_finite(vector_at(sums)) || !is_finite(vector_at(sums + 3)) || !is_finite(vector_at(sums + 6)))
    return;
  CameraRow c = stored;
  Vector torque = rotation_in(view).times(vector_at(sums));
  Vector force = c.pivot_depth * rotation_in(view).times(vector_at(sums + 3));
  float gradient[] = {torque.x, torque.y, torque.z, torque.x + force.y, torque.y - force.x, force.z,
                      sums[6],  sums[7],  sums[8]};
  c.visits += 1;
  float unbiased = sqrtf(1 - powf(kViewBeta2, c.visits)) / (1 - powf(kViewBeta1, c.visits));
#pragma unroll
  for (int i = 0; i < kCorrectionValues; ++i)
    c.values[i] -=
        (i < kPoseValues ? pose_lr : exposure_lr) * unbiased *
        adam_move(c.first_moments[i], c.second_moments[i], gradient[i], kViewBeta1, kViewBeta2, kViewEpsilon);
  stored = c;
}
