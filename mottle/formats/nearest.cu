// The nearest centre of each point. A thread keeps kPoints points in registers while the centres pass through
// shared memory, so no distance is ever stored.
// Settings: kDimensions, kThreads, kPoints.

#include "gpu/primitives.cuh"

constexpr int kQuads = kDimensions / 4 + 1;  // of a centre's row: its values, -|c|^2 / 2 and zeros
constexpr int kBatch = 64;                   // centres in shared memory

// A row of `spans` is a block's first point, the end of its span's points, and its first centre and their end.
extern "C" __global__ void __launch_bounds__(kThreads)
    nearest(const float* points, const float* centers, const int* spans, i64* labels) {
  __shared__ Floats<4> batch[kBatch * kQuads];
  const int* span = spans + 4 * blockIdx.x;
  const int first = span[0] + threadIdx.x, end = span[1], end_center = span[3];

  float values[kPoints][kDimensions], best[kPoints];
  int chosen[kPoints];
#pragma unroll
  for (int p = 0; p < kPoints; ++p) {
    const i64 row = min(first + p * kThreads, end - 1);
#pragma unroll
    for (int d = 0; d < kDimensions; ++d) values[p][d] = points[row * kDimensions + d];
    best[p] = -3.402823466e38f, chosen[p] = span[2];
  }

  for (int base = span[2]; base < end_center; base += kBatch) {
    const int count = min(kBatch, end_center - base);
    __syncthreads();
    for (int at = threadIdx.x; at < count * kQuads; at += kThreads)
      batch[at] = load<4>(centers + 4 * (i64(base) * kQuads + at));
    __syncthreads();
#pragma unroll 2
    for (int c = 0; c < count; ++c) {
      float scores[kPoints] = {};
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        const Floats<4> center = batch[c * kQuads + quad];
#pragma unroll
        for (int p = 0; p < kPoints; ++p) {
#pragma unroll
          for (int k = 0; k < 4; ++k) {
            const int d = 4 * quad + k;
            if (d < kDimensions) scores[p] += values[p][d < kDimensions ? d : 0] * center.at[k];
            if (d == kDimensions) scores[p] += center.at[k];
          }
        }
      }
#pragma unroll
      for (int p = 0; p < kPoints; ++p)
        if (scores[p] > best[p]) best[p] = scores[p], chosen[p] = base + c;
    }
  }

#pragma unroll
  for (int p = 0; p < kPoints; ++p)
    if (first + p * kThreads < end) labels[first + p * kThreads] = chosen[p];
}
