// What a step reads from device memory in place of launch arguments. control.py mirrors these structs.
#include "rasterizer/cuda/arrays.cuh"
#include "training/cuda/photo.cuh"

struct ScheduleRow {  // training/problem.py describes it
  int view, sh_degree;
  float rates[kHarmonics + 1];  // of the harmonics, only the first coefficient
  float harmonics_lr, opacity_penalty, scale_penalty, pose_lr, exposure_lr, backdrop[3];
  float motion_rates[4];  // by MotionPart
  int to_leader;
};

enum Fault { kNoFault, kTooManyPairs, kLossNotFinite };

struct Control {
  View view;  // from here to `loss`, all is of the step under way
  float view_gradient[12];
  Wanted wanted;
  int rows, width, height;
  ScheduleRow schedule;
  float background[3];
  float loss;

  int begun;       // of the lent photos and rows of the schedule; a step that is held back takes its own too
  int step;        // steps completed
  int fault;       // stays until the host clears it; meanwhile steps change nothing and are not counted
  float loss_sum;  // since the host last cleared it
  i64 most_pairs;

  __device__ int fault_after(i64 pairs, i64 capacity) const {
    return fault ? fault : pairs > capacity ? kTooManyPairs : is_finite(loss) ? kNoFault : kLossNotFinite;
  }
};
