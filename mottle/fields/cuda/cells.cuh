// Multilinear interpolation, and rows of a table of features.
#include "gpu/primitives.cuh"

// A point's cell in a lattice. Bit d of a corner's number says which end of axis d it is at.
template <int kAxes>
struct Cell {
  u32 low[kAxes];
  float fraction[kAxes];

  __device__ u32 vertex(int corner, int axis) const { return low[axis] + (corner >> axis & 1); }

  // With `by`, its derivative by that axis's fraction.
  __device__ float weight(int corner, int by = -1) const {
    float product = 1;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      const bool high = corner >> axis & 1;
      product *= axis == by ? (high ? 1.f : -1.f) : high ? fraction[axis] : 1 - fraction[axis];
    }
    return product;
  }
};

template <int N>
struct alignas(N % 4 == 0 ? 16 : N % 2 == 0 ? 8 : 4) Row {
  float at[N];

  __device__ static Row load(const float* from) { return *reinterpret_cast<const Row*>(from); }
  __device__ void store(float* to) const { *reinterpret_cast<Row*>(to) = *this; }

  __device__ void add(float factor, const Row& other) {
#pragma unroll
    for (int i = 0; i < N; ++i) at[i] += factor * other.at[i];
  }

  __device__ float dot(const Row& other) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) sum += at[i] * other.at[i];
    return sum;
  }

  __device__ bool is_zero() const {
    bool zero = true;
#pragma unroll
    for (int i = 0; i < N; ++i) zero &= at[i] == 0;
    return zero;
  }

  // Adds `factor` times itself into global memory.
  __device__ void add_to(float* to, float factor) const {
    if constexpr (N % 4 == 0) {
#pragma unroll
      for (int i = 0; i < N; i += 4)
        atomic_add4(to + i, factor * at[i], factor * at[i + 1], factor * at[i + 2], factor * at[i + 3]);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) atomicAdd(to + i, factor * at[i]);
    }
  }
};
