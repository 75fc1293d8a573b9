// Adam on a table of accumulated gradients; training/optim/adam.py describes the arguments. One thread per value.
//
// Settings: kThreads, and those of adam.cuh.
#include "training/cuda/adam.cuh"

struct Strides {  // of the learning rates
  i64 row, column;
};

extern "C" __global__ void __launch_bounds__(kThreads) adam_table(
    float* __restrict__ values, float* __restrict__ words, float* __restrict__ gradient,
    const float* __restrict__ learning_rates, Strides strides, const float* __restrict__ numbers,
    const int* __restrict__ drawn, const int* first_row, const int* fault, i64 rows, i64 width) {
  i64 at = i64(blockIdx.x) * kThreads + threadIdx.x, row = at / width;
  if (row >= rows || (drawn && !drawn[row]) || (fault && *fault)) return;
  float rate = learning_rates[row * strides.row + (at - row * width) * strides.column];
  float mean = numbers[3] * finite_or_zero(gradient[at]);
  gradient[at] = 0;
  if (first_row) at += *first_row * width;
  if (rate > 0) values[at] -= numbers[4] * rate * adam_move(words[at], mean, numbers[0], numbers[1], numbers[2]);
}
