// What a step reads from device memory in place of launch arguments. control.py mirrors these structs.
#include "rasterizer/cuda/arrays.cuh"

struct PlanRow {  // training/step.py describes it
  int view, sh_degree;
  float rates[kColumns];  // of the harmonics, only the first coefficient
  float harmonics_rate, opacity_penalty, scale_penalty;
};

struct Target {
  View view;
  const unsigned char* photo;
  int width, height;
};

enum Fault { kNoFault, kTooManyPairs, kLossNotFinite };

struct Control {
  View view;  // these are of the step under way
  const unsigned char* photo;
  int rows, width, height;
  PlanRow plan;
  float loss;

  int step;        // steps completed
  int fault;       // stays until the host clears it; meanwhile steps change nothing and are not counted
  float loss_sum;  // since the host last cleared it
  int unused;
  i64 most_pairs;

  __device__ int fault_after(i64 pairs, i64 capacity) const {
    return fault ? fault : pairs > capacity ? kTooManyPairs : is_finite(loss) ? kNoFault : kLossNotFinite;
  }
};
