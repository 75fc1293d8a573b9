// Composites splats front to back. One warp per patch: see patch.cuh.
#include "rasterizer/cuda/patch.cuh"

// `background` is kChannels values, or null for black.
extern "C" __global__ void __launch_bounds__(kThreads) blend(const Geometry* __restrict__ geometry,
                                                             const float* __restrict__ features, Tiles tiles,
                                                             Extent extent,
                                                             const float* __restrict__ background,
                                                             Layers out) {
  __shared__ PatchSplat batches[kWarps][kWarp];
  Patch patch(extent, tiles);
  if (!patch.in_image()) return;

  float x = Patch::column(0) - kPatchRadius, y = Patch::row() - kPatchRadius;
  float transmittance[2] = {float(patch.has_pixel(0)), float(patch.has_pixel(1))};  // zero outside the image
  float sums[2][kValues] = {};
  SplatReader reader(patch, tiles, geometry, features);
  for_each_splat<4>(reader, batches[warp_index()], transmittance, [&](const PatchSplat& splat) {
    Floats<2> coverage = splat.coverage(x, y);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float alpha = alpha_of(coverage.at[side], transmittance[side]), weight = alpha * transmittance[side];
#pragma unroll
      for (int value = 0; value < kValues; ++value) sums[side][value] += weight * splat.values[value];
      transmittance[side] = fmaf(-alpha, transmittance[side], transmittance[side]);
    }
  });

#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (!patch.has_pixel(side)) continue;
    i64 pixel = patch.pixel(side);
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel)
      out.color[pixel * kChannels + channel] =
          sums[side][channel] + (background ? transmittance[side] * background[channel] : 0);
    if (out.alpha) out.alpha[pixel] = 1 - transmittance[side];
    if (kDepth) out.depth_sum[pixel] = sums[side][kValues - 1];
  }
}
