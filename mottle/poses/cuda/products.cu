// Sums of small matrix products in float64: the blocks of the normal equations and of their Schur complement.
#include "gpu/primitives.cuh"

// A block for each span and a thread for each entry of its sum. The order is fixed, so results repeat exactly.
extern "C" __global__ void sum_products(const double* blocks, int rows, int columns, const int* first,
                                        const int* second, const i64* starts, double* out) {
  if (threadIdx.x >= rows * rows) return;
  const double *left = blocks + threadIdx.x / rows * columns, *right = blocks + threadIdx.x % rows * columns;
  i64 size = rows * columns, end = starts[blockIdx.x + 1];
  double sum = 0;
#pragma unroll 4
  for (i64 term = starts[blockIdx.x]; term < end; ++term) {
    const double *a = left + first[term] * size, *b = right + second[term] * size;
#pragma unroll
    for (int k = 0; k < 3; ++k)
      if (k < columns) sum += a[k] * b[k];
  }
  out[i64(blockIdx.x) * rows * rows + threadIdx.x] = sum;
}
