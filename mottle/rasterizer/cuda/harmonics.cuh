// Spherical-harmonic colour and its derivative, as scene/harmonics.py defines it.
//
// Settings: kCoefficients (stored per Gaussian: 0, 1, 4, 9 or 16) and the constants kC0 ... kC3Zzz.
#include "rasterizer/cuda/vector.cuh"

constexpr int kShValues = 3 * kCoefficients;
constexpr int kShPiece =
    kShValues % 4 == 0 ? 4 : 1;  // floats per load: rows of degree 0 and 2 are not aligned

// The 16 harmonics at the unit vector `d`; zero above `degree`.
__device__ inline Floats<16> sh_basis(Vector d, int degree) {
  float x = d.x, y = d.y, z = d.z, xx = x * x, yy = y * y, zz = z * z;
  Floats<16> basis = {{kC0, -kC1 * y, kC1 * z, -kC1 * x, kC2Xy * x * y, -kC2Xy * y * z, kC2Zz * (3 * zz - 1),
                       -kC2Xy * x * z, kC2Xy / 2 * (xx - yy), -kC3Xxx * y * (3 * xx - yy), kC3Xyz * x * y * z,
                       -kC3Xzz * y * (5 * zz - 1), kC3Zzz * z * (5 * zz - 3), -kC3Xzz * x * (5 * zz - 1),
                       kC3Xyz / 2 * z * (xx - yy), -kC3Xxx * x * (xx - 3 * yy)}};
#pragma unroll
  for (int k = 1; k < 16; ++k)
    if (k >= (degree + 1) * (degree + 1)) basis.at[k] = 0;
  return basis;
}

// The gradient by `d` of sum_k g[k] * basis[k], before `d` is held to unit length.
__device__ inline Vector sh_basis_grad(Vector d, int degree, const float (&g)[16]) {
  float x = d.x, y = d.y, z = d.z, xx = x * x, yy = y * y, zz = z * z;
  Vector sum = {0, 0, 0};
  if (kCoefficients > 1 && degree >= 1) sum = kC1 * Vector{-g[3], -g[1], g[2]};
  if (kCoefficients > 4 && degree >= 2) {
    sum = sum + kC2Xy * Vector{g[4] * y - g[7] * z + g[8] * x, g[4] * x - g[5] * z - g[8] * y,
                               -g[5] * y - g[7] * x};
    sum.z += kC2Zz * 6 * g[6] * z;
  }
  if (kCoefficients > 9 && degree >= 3) {
    sum = sum -
          3 * kC3Xxx * Vector{g[9] * 2 * x * y + g[15] * (xx - yy), g[9] * (xx - yy) - g[15] * 2 * x * y, 0};
    sum = sum + kC3Xyz * Vector{(g[10] * y + g[14] * x) * z, (g[10] * x - g[14] * y) * z,
                                g[10] * x * y + g[14] * (xx - yy) / 2};
    sum = sum - kC3Xzz * Vector{g[13] * (5 * zz - 1), g[11] * (5 * zz - 1), 10 * z * (g[11] * y + g[13] * x)};
    sum.z += kC3Zzz * g[12] * (15 * zz - 3);
  }
  return sum;
}

// Calls visit(coefficient, channel, value) for each value in a Gaussian's row of `sh`.
template <class Visit>
__device__ inline void for_each_sh_value(const float* __restrict__ sh, i64 row, Visit visit) {
#pragma unroll
  for (int first = 0; first < kShValues; first += kShPiece) {
    Floats<kShPiece> piece = load<kShPiece>(sh + row * kShValues + first);
#pragma unroll
    for (int i = 0; i < kShPiece; ++i) visit((first + i) / 3, (first + i) % 3, piece.at[i]);
  }
}
