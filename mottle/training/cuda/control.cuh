// What a step reads from device memory in place of launch arguments. control.py mirrors these structs.
#include "rasterizer/cuda/arrays.cuh"
#include "training/cuda/photo.cuh"

struct PlanRow {  // training/step.py describes it
  int view, sh_degree;
  float rates[kHarmonics + 1];  // of the harmonics, only the first coefficient
  float harmonics_rate, opacity_penalty, scale_penalty, pose_rate, gain_rate, backdrop[3];
  float motion_rates[4];  // by MotionPart
  int to_leader;
};

enum Fault { kNoFault, kTooManyPairs, kLossNotFinite };

struct Control {
  View view;  // from here to `loss`, all is of the step under way
  float correction_sums[12];
  Wanted wanted;
  int rows, width, height;
  PlanRow plan;
  float background[3];
  float loss;

  int first_step;  // the step that the first lent photo is for
  int step;        // steps completed
  int fault;       // stays until the host clears it; meanwhile steps change nothing and are not counted
  float loss_sum;  // since the host last cleared it
  i64 most_pairs;

  __device__ int fault_after(i64 pairs, i64 capacity) const {
    return fault ? fault : pairs > capacity ? kTooManyPairs : is_finite(loss) ? kNoFault : kLossNotFinite;
  }
};
