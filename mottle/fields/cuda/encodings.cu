// Frequency and harmonic encodings, and their gradients.
//
// Settings: kThreads, and those of harmonics.cuh.
#include "fields/cuda/waves.cuh"
#include "rasterizer/cuda/harmonics.cuh"

__device__ inline i64 thread_index() { return i64(blockIdx.x) * kThreads + threadIdx.x; }

// A thread for each value and octave. `result` is [count][2][octaves]: sines, then cosines.
extern "C" __global__ void __launch_bounds__(kThreads) frequencies(const float* __restrict__ values, i64 count,
                                                                   int octaves, float* __restrict__ result) {
  const i64 value = thread_index() / octaves;
  if (value >= count) return;
  const int octave = thread_index() - value * octaves;
  const float turns = values[value] * (1 << octave) / 2;
  result[2 * value * octaves + octave] = sine_of_turns(turns);
  result[(2 * value + 1) * octaves + octave] = cosine_of_turns(turns);
}

extern "C" __global__ void __launch_bounds__(kThreads) frequencies_grad(const float* __restrict__ values, i64 count,
                                                                        int octaves,
                                                                        const float* __restrict__ result_grad,
                                                                        float* __restrict__ values_grad) {
  const i64 value = thread_index();
  if (value >= count) return;
  const float* given = result_grad + 2 * value * octaves;
  float sum = 0;
  for (int octave = 0; octave < octaves; ++octave) {
    const float rate = 0.5f * (1 << octave), turns = values[value] * rate;
    sum += rate * (given[octave] * cosine_of_turns(turns) - given[octaves + octave] * sine_of_turns(turns));
  }
  values_grad[value] = kTurn * sum;
}

extern "C" __global__ void __launch_bounds__(kThreads) harmonics(const Vector* __restrict__ directions, i64 count,
                                                                 int degree, float* __restrict__ result) {
  const i64 row = thread_index();
  if (row >= count) return;
  const Floats<16> basis = sh_basis(directions[row], degree);
  const int terms = (degree + 1) * (degree + 1);
  if (terms == 16) return store<16>(result + 16 * row, basis);
#pragma unroll
  for (int k = 0; k < 9; ++k)
    if (k < terms) result[row * terms + k] = basis.at[k];
}

extern "C" __global__ void __launch_bounds__(kThreads) harmonics_grad(const Vector* __restrict__ directions, i64 count,
                                                                      int degree,
                                                                      const float* __restrict__ result_grad,
                                                                      Vector* __restrict__ directions_grad) {
  const i64 row = thread_index();
  if (row >= count) return;
  const int terms = (degree + 1) * (degree + 1);
  float given[16];
#pragma unroll
  for (int k = 0; k < 16; ++k) given[k] = k < terms ? result_grad[row * terms + k] : 0;
  directions_grad[row] = sh_basis_grad(directions[row], degree, given);
}
