// Three-component vectors.
#include "gpu/primitives.cuh"

struct Vector {
  float x, y, z;
};

__device__ inline Vector vector_at(const float* from) { return {from[0], from[1], from[2]}; }
__device__ inline Vector operator+(Vector a, Vector b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ inline Vector operator-(Vector a, Vector b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ inline Vector operator*(float s, Vector a) { return {s * a.x, s * a.y, s * a.z}; }
__device__ inline Vector operator*(Vector a, Vector b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
__device__ inline float dot(Vector a, Vector b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
__device__ inline bool is_finite(Vector a) { return is_finite(a.x) && is_finite(a.y) && is_finite(a.z); }

__device__ inline Vector cross(Vector a, Vector b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

struct Matrix {
  Vector row0, row1, row2;

  __device__ Vector times(Vector v) const { return {dot(row0, v), dot(row1, v), dot(row2, v)}; }
  __device__ Vector transposed_times(Vector v) const { return v.x * row0 + v.y * row1 + v.z * row2; }
};

__device__ inline void put(float* to, Vector v) { to[0] = v.x, to[1] = v.y, to[2] = v.z; }
