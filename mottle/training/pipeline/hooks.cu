// What the step does with the hooks' results. hooks.py defines both in PyTorch.
//
// Settings: kThreads.
#include "rasterizer/cuda/arrays.cuh"
#include "rasterizer/cuda/vector.cuh"

struct Picture {
  const float *color, *alpha, *exposure, *background;
  i64 pixels;
};

// Exposure times colour, over the background. One thread per value.
extern "C" __global__ void __launch_bounds__(kThreads) composite(Picture in, float* __restrict__ image) {
  const i64 value = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (value >= 3 * in.pixels) return;
  image[value] =
      in.color[value] * in.exposure[value % 3] + (1 - in.alpha[value / 3]) * in.background[value % 3];
}

// Any number of blocks share the pixels. It adds to `by_exposure`.
extern "C" __global__ void __launch_bounds__(kThreads) composite_grad(Picture in,
                                                                      const float* __restrict__ by_image,
                                                                      float* __restrict__ by_color,
                                                                      float* __restrict__ by_alpha,
                                                                      float* by_exposure) {
  const Vector exposure = vector_at(in.exposure), background = vector_at(in.background);
  Vector sum = {0, 0, 0};
  for (i64 pixel = i64(blockIdx.x) * kThreads + threadIdx.x; pixel < in.pixels;
       pixel += gridDim.x * kThreads) {
    const Vector g = vector_at(by_image + 3 * pixel);
    sum = sum + g * vector_at(in.color + 3 * pixel);
    put(by_color + 3 * pixel, g * exposure);
    by_alpha[pixel] = -dot(g, background);
  }
  const float sums[] = {block_sum<kThreads>(sum.x), block_sum<kThreads>(sum.y), block_sum<kThreads>(sum.z)};
  if (threadIdx.x < 3) atomicAdd(by_exposure + threadIdx.x, sums[threadIdx.x]);
}

// The rows of `geometry` and of any `planes` both begin with a Geometry. One thread per row.
extern "C" __global__ void __launch_bounds__(kThreads) scale_opacities(const float* __restrict__ factors,
                                                                       i64 rows, Geometry* geometry,
                                                                       float* planes, i64 plane_stride,
                                                                       int* radii) {
  const i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (row >= rows || radii[row] == 0) return;
  const float factor = factors[row], change = log2f(factor);
  auto scale = [=](Geometry& splat) { return splat.opacity *= factor, splat.reach += change; };
  if (planes) scale(*reinterpret_cast<Geometry*>(planes + row * plane_stride));
  if (!(scale(geometry[row]) >= 0)) radii[row] = 0;
}
