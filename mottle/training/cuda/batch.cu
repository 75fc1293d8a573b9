// Adam on the mean of gradients that were summed over a batch of views. training/optim/adam.py has the rules.
//
// Settings: those of update.cuh.
#include "training/cuda/update.cuh"

struct Batch {  // all zero between batches
  Columns sums;  // null for a column that Adam has taken already
  int* views;    // that drew each row
};

// Hands Adam the means, and clears the sums.
struct AdamOnMeans {
  Adam adam;
  Columns sums;
  float per_view;

  template <Column kColumn, int N>
  __device__ void apply(i64 row_start, int first) const {
    if (!sums.of[kColumn]) return;
    Floats<N> mean = load<N>(sums.of[kColumn] + row_start + first);
#pragma unroll
    for (float& value : mean.at) value *= per_view;
    feed<kColumn, N>(adam, row_start, first, mean);
    store<N>(sums.of[kColumn] + row_start + first, {});
  }

  __device__ void apply_motion(i64 at, MotionPart part, float, float unit) const {
    if (!sums.of[kMotion]) return;
    adam.apply_motion(at, part, per_view * sums.of[kMotion][at], unit);
    sums.of[kMotion][at] = 0;
  }
};

// After the `end_step` of a batch of `size` views. One thread per Gaussian, but a warp shares its harmonics.
extern "C" __global__ void __launch_bounds__(kThreads) apply_batch(Columns values, Columns moments,
                                                                   Batch batch,
                                                                   const Control* __restrict__ control,
                                                                   int size) {
  if (control->fault) return;
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  int views = row < control->rows ? batch.views[row] : 0;
  u32 drawn_lanes = __ballot_sync(kAllLanes, views > 0);
  if (drawn_lanes == 0) return;

  // Each view that drew the row adds the penalties once.
  float root = sqrtf(size), per_view = 1.f / size;
  Adam adam = {values, moments, control->schedule, views * per_view / control->rows, 1, 1, kEpsilon / root};
  for (int view = 0; view < size; ++view) adam.beta1 *= kBeta1, adam.beta2 *= kBeta2;
#pragma unroll
  for (float& rate : adam.schedule.rates) rate *= root;
#pragma unroll
  for (float& rate : adam.schedule.motion_rates) rate *= root;
  adam.schedule.harmonics_lr *= root;
  const AdamOnMeans sink = {adam, batch.sums, per_view};

  if (views > 0) {
    batch.views[row] = 0;
    sink.apply<kMeans, 3>(3 * row, 0), sink.apply<kScales, 3>(3 * row, 0);
    sink.apply<kRotations, 4>(4 * row, 0), sink.apply<kOpacities, 1>(row, 0);
    if constexpr (kMoves)
      Slice(values, row, 0).pass_back(sink, row, {}, {}, 0);  // for the units of the rates
  }
  constexpr int kPieces = kShValues / kShPiece;
  int active_values = 3 * (adam.schedule.sh_degree + 1) * (adam.schedule.sh_degree + 1);
  for (int piece = lane_index(); piece < kWarp * kPieces; piece += kWarp) {
    int lane = piece / kPieces, first = piece % kPieces * kShPiece;
    if (drawn_lanes >> lane & 1 && first < active_values)
      sink.apply<kHarmonics, kShPiece>((row - lane_index() + lane) * kShValues, first);
  }
}
