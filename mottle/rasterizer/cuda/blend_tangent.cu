// The forward derivative of `blend`, times an image of weights. One warp per patch: see patch.cuh.
//
// A splat's features are what `project_tangent` writes. Beside the transmittance T, a pixel carries its
// change dT. A splat's weight w = alpha T changes by dw = w dlog(alpha) + alpha dT, which dT then loses.
#include "rasterizer/cuda/patch.cuh"

constexpr bool kShapes = kChannels > 3;
constexpr int kColorAt = 3, kTermsAt = 6;

extern "C" __global__ void __launch_bounds__(kThreads) blend_tangent(
    const Geometry* __restrict__ geometry, const float* __restrict__ tangents, Tiles tiles, Extent extent,
    const float* __restrict__ background, const float* __restrict__ weights, float* __restrict__ out) {
  __shared__ PatchSplat batches[kWarps][kWarp];
  Patch patch(extent, tiles);
  if (!patch.in_image()) return;

  float x = Patch::column(0) - kPatchRadius, y = Patch::row() - kPatchRadius;
  float transmittance[2] = {float(patch.has_pixel(0)), float(patch.has_pixel(1))};
  float light_change[2] = {}, sums[2][3] = {};
  SplatReader reader(patch, tiles, geometry, tangents);
  for_each_splat<4>(reader, batches[warp_index()], transmittance, [&](const PatchSplat& splat) {
    Floats<2> coverage = splat.coverage(x, y);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float alpha = alpha_of(coverage.at[side], transmittance[side]), weight = alpha * transmittance[side];
#pragma unroll
      for (int channel = 0; channel < 3; ++channel) sums[side][channel] += weight * splat.values[channel];
      if constexpr (kShapes) {
        const float* k = splat.values + kTermsAt;
        float u = splat.u_at(x, y) + side * splat.u_dx, v = splat.v_at(y);
        float log_alpha = k[0] + v * (k[2] + v * k[5]) + u * (k[1] + v * k[4] + u * k[3]);
        float change = alpha * light_change[side] + (coverage.at[side] <= kMaxAlpha ? weight * log_alpha : 0);
        light_change[side] -= change;
#pragma unroll
        for (int channel = 0; channel < 3; ++channel)
          sums[side][channel] += change * splat.values[kColorAt + channel];
      }
      transmittance[side] = fmaf(-alpha, transmittance[side], transmittance[side]);
    }
  });

#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (!patch.has_pixel(side)) continue;
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
      i64 at = 3 * patch.pixel(side) + channel;
      out[at] = weights[at] * (sums[side][channel] + light_change[side] * background[channel]);
    }
  }
}
