// Adam on a table of accumulated gradients; training/optim/adam.py describes the arguments. A thread takes kEach
// values, and reads them all before it writes any, so that it waits for memory only once.
//
// Settings: kThreads, kEach, and those of adam.cuh.
#include "training/cuda/adam.cuh"

struct Strides {  // of the learning rates
  i64 row, column;
};

extern "C" __global__ void __launch_bounds__(kThreads) adam_table(
    float* __restrict__ values, float* __restrict__ words, float* __restrict__ gradient,
    const float* __restrict__ learning_rates, Strides strides, const float* __restrict__ numbers,
    const int* __restrict__ drawn, const int* first_row, const int* fault, i64 rows, i64 width) {
  if (fault && *fault) return;
  const i64 first = i64(blockIdx.x) * kEach * kThreads + threadIdx.x, shift = first_row ? *first_row * width : 0;
  float rate[kEach], sum[kEach], value[kEach], word[kEach];
  bool wanted[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const i64 at = first + i * kThreads, row = at / width;
    wanted[i] = row < rows && (!drawn || drawn[row]);
    rate[i] = row < rows ? learning_rates[row * strides.row + (at - row * width) * strides.column] : 0;
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const i64 at = first + i * kThreads;
    if (wanted[i]) sum[i] = gradient[at], value[i] = values[at + shift], word[i] = words[at + shift];
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const i64 at = first + i * kThreads;
    if (wanted[i]) gradient[at] = 0;
    if (!wanted[i] || !(rate[i] > 0)) continue;
    const float move = adam_move(word[i], numbers[3] * finite_or_zero(sum[i]), numbers[0], numbers[1], numbers[2]);
    values[at + shift] = value[i] - numbers[4] * rate[i] * move, words[at + shift] = word[i];
  }
}
