// gsplat's cameras as the kernels read them, which `_packed_on_host` of views.py specifies. One thread each.
// A camera that it would refuse gets a pose that is not a number, and so draws nothing.
//
// Settings: kThreads.
#include "rasterizer/cuda/arrays.cuh"

extern "C" __global__ void gsplat_views(const float* viewmats, const float* intrinsics, int count, int width,
                                        int height, u32 near_bits, View* views) {
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= count) return;
  const float *m = viewmats + 16 * index, *k = intrinsics + 9 * index;
  auto minor = [m](int a, int b, int c) {  // of these columns of the first three rows
    auto of_two = [m](int a, int b) { return double(m[4 + a]) * m[8 + b] - double(m[4 + b]) * m[8 + a]; };
    return m[a] * of_two(b, c) - m[b] * of_two(a, c) + m[c] * of_two(a, b);
  };
  const double cofactors[] = {-minor(1, 2, 3), minor(0, 2, 3), -minor(0, 1, 3), minor(0, 1, 2)};
  double determinant = 0;
  for (int i = 0; i < 4; ++i) determinant += m[12 + i] * cofactors[i];
  const bool usable = determinant != 0 && k[0] > 0 && k[4] > 0 && is_finite(k[0] + k[4] + k[2] + k[5]);

  View view = {
      {}, {}, {}, k[0], k[4], k[2], k[5], float(width), float(height), __uint_as_float(near_bits), {1, 1, 1}};
  for (int row = 0; row < 3; ++row) {
    for (int column = 0; column < 3; ++column) view.rotation[row][column] = m[4 * row + column];
    view.translation[row] = usable ? m[4 * row + 3] : __uint_as_float(~0u);
    view.position[row] = cofactors[row] / determinant;
  }
  views[index] = view;
}
