// `--batch`: gradients add up over views, and Adam then steps on their mean. training/batch.py has the rules.
//
// Settings: those of update.cuh.
#include "training/cuda/update.cuh"

struct Batch {  // all zero between batches
  Columns sums;
  int* views;  // that drew each row
};

// In place of `update`.
extern "C" __global__ void __launch_bounds__(kThreads) accumulate(
    Columns values, Batch batch, float* __restrict__ statistics, const Control* __restrict__ control,
    float* correction_sums, const i64* pairs, i64 capacity, const int* __restrict__ radii,
    const float* __restrict__ colors, GeometryGrad* __restrict__ geometry_grad,
    float* __restrict__ colors_grad) {
  if (control->fault_after(*pairs, capacity)) return;
  auto sums = [&] { return Accumulate{batch.sums}; };
  if (pass_back(sums, values, statistics, control, correction_sums, radii, colors, geometry_grad,
                colors_grad))
    batch.views[i64(blockIdx.x) * kThreads + threadIdx.x] += 1;
}

// Hands Adam the means, and clears the sums.
struct AdamOnMeans {
  Adam adam;
  Columns sums;
  float per_view;

  template <Column kColumn, int N>
  __device__ void apply(i64 row_start, int first) const {
    Floats<N> mean = load<N>(sums.of[kColumn] + row_start + first);
#pragma unroll
    for (float& value : mean.at) value *= per_view;
    adam.apply<kColumn, N>(row_start, first, mean);
    store<N>(sums.of[kColumn] + row_start + first, {});
  }

  __device__ void apply_motion(i64 at, MotionPart part, float, float unit) const {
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
  Adam adam = {values, moments, control->plan, views * per_view / control->rows, 1, 1, kEpsilon / root};
  for (int view = 0; view < size; ++view) adam.beta1 *= kBeta1, adam.beta2 *= kBeta2;
#pragma unroll
  for (float& rate : adam.plan.rates) rate *= root;
#pragma unroll
  for (float& rate : adam.plan.motion_rates) rate *= root;
  adam.plan.harmonics_rate *= root;
  const AdamOnMeans sink = {adam, batch.sums, per_view};

  if (views > 0) {
    batch.views[row] = 0;
    sink.apply<kMeans, 3>(3 * row, 0), sink.apply<kScales, 3>(3 * row, 0);
    sink.apply<kRotations, 4>(4 * row, 0), sink.apply<kOpacities, 1>(row, 0);
    if constexpr (kMoves)
      Slice(values, row, 0).pass_back(sink, row, {}, {}, 0);  // for the units of the rates
  }
  constexpr int kPieces = kShValues / kShPiece;
  int active_values = 3 * (adam.plan.sh_degree + 1) * (adam.plan.sh_degree + 1);
  for (int piece = lane_index(); piece < kWarp * kPieces; piece += kWarp) {
    int lane = piece / kPieces, first = piece % kPieces * kShPiece;
    if (drawn_lanes >> lane & 1 && first < active_values)
      sink.apply<kHarmonics, kShPiece>((row - lane_index() + lane) * kShValues, first);
  }
}
