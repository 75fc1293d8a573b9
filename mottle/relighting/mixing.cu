// `Mixing` of transport.py, for three channels. One thread per row.
//
// Settings: kThreads.
#include "rasterizer/cuda/vector.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) mix(const int* __restrict__ rows,
                                                           const float* __restrict__ weights, i64 count,
                                                           int entries, const float* __restrict__ values,
                                                           float* __restrict__ mixed) {
  const i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (row >= count) return;
  Vector sum = {0, 0, 0};
#pragma unroll 4
  for (i64 entry = row * entries; entry < (row + 1) * entries; ++entry)
    sum = sum + weights[entry] * vector_at(values + 3 * i64(rows[entry]));
  put(mixed + 3 * row, sum);
}
