// Adam on a table of accumulated gradients; training/parts.py describes the arguments. One thread per value.
//
// Settings: kThreads, and those of adam.cuh.
#include "training/cuda/adam.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) adam_table(
    float* __restrict__ values, float* __restrict__ words, float* __restrict__ gradient,
    const float* __restrict__ rates, const bool* __restrict__ drawn, const float* __restrict__ numbers,
    i64 rows, int width, int rates_by_row) {
  i64 at = i64(blockIdx.x) * kThreads + threadIdx.x, row = at / width;
  if (row >= rows || !drawn[row]) return;
  float rate = rates[rates_by_row ? at : at - row * width], mean = numbers[3] * gradient[at];
  gradient[at] = 0;
  if (rate > 0) values[at] -= rate * adam_move(words[at], mean, numbers[0], numbers[1], numbers[2]);
}
