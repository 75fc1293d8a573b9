// The additive blend of 2D Gaussians, and its gradient. Images are planes [kChannels][height][width].
//
// Settings: those of patch.cuh. Every splat has an opacity of 1.
#include "rasterizer/cuda/patch.cuh"

// One warp per patch, as in blend.cu, but no pixel ever closes.
extern "C" __global__ void __launch_bounds__(kThreads) add(const Geometry* __restrict__ geometry,
                                                           const float* __restrict__ features, Tiles tiles,
                                                           Extent extent, float* __restrict__ planes) {
  __shared__ PatchSplat batches[kWarps][kWarp];
  Patch patch(extent, tiles);
  if (!patch.in_image()) return;

  const float open[2] = {1, 1};
  float x = Patch::column(0) - kPatchRadius, y = Patch::row() - kPatchRadius;
  float sums[2][kChannels] = {};
  SplatReader reader(patch, tiles, geometry, features);
  for_each_splat<4>(reader, batches[warp_index()], open, [&](const PatchSplat& splat) {
    Floats<2> bells = splat.coverage(x, y);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float bell = bells.at[side] >= kMinAlpha ? bells.at[side] : 0;
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel)
        sums[side][channel] += bell * splat.values[channel];
    }
  });

#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (!patch.has_pixel(side)) continue;
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel)
      planes[i64(channel) * patch.height * patch.width + patch.pixel(side)] = sums[side][channel];
  }
}

struct Pixels {
  int first, end;
};

// Those whose centres are within `half` of `center`.
__device__ inline Pixels pixels_near(float center, float half, int size) {
  return {int(clamp(center - half + 0.5f, 0, size)), int(clamp(center + half + 0.5f, 0, size))};
}

// One warp per splat, which gathers its own gradient: no tiles, no atomics, and the same bits every time.
// The lanes take 8 pixels in each of 4 rows at a time, and each row starts where the ellipse does.
//
// With `worth` = dL / d log(bell) and s = 2 ln 2 (u_dx u, u_dy u + v_dy v) = d log(bell) / d centre, the
// centre gets the sum of worth s and the covariance that of worth s s' / 2. Both follow from the moments of u
// and v.
extern "C" __global__ void __launch_bounds__(kThreads) add_grad(const Geometry* __restrict__ geometry,
                                                                const float* __restrict__ features,
                                                                Extent extent,
                                                                const float* __restrict__ planes_grad,
                                                                float* __restrict__ grad) {
  constexpr int kAcross = 8, kDown = kWarp / kAcross, kMoments = 5;
  i64 row = i64(blockIdx.x) * kWarps + warp_index();
  if (row >= extent.rows()) return;
  const Geometry g = geometry[row];
  const Floats<4> color = load<4>(features + row * 4);
  int width = extent.width(), height = extent.height();
  i64 plane = i64(width) * height;

  float sums[kMoments + 4] = {};  // worth times u, v, uu, uv and vv; then the features' gradient
  if (g.drawn()) {
    float reach = g.reach + kReachMargin, inverse_u_dx = 1 / g.u_dx;
    Pixels lines = pixels_near(g.y, sqrtf(reach) / g.v_dy, height);
    for (int line = lines.first + lane_index() / kAcross; line < lines.end; line += kDown) {
      float dy = line + 0.5f - g.y, v = g.v_dy * dy, middle = g.x - g.u_dy * inverse_u_dx * dy;
      Pixels chord = pixels_near(middle, sqrtf(fmaxf(reach - v * v, 0)) * inverse_u_dx, width);
      const float* pixels = planes_grad + i64(line) * width;
#pragma unroll 2
      for (int column = chord.first + lane_index() % kAcross; column < chord.end; column += kAcross) {
        float u = g.u_dx * (column + 0.5f - middle), bell = fast_exp2(-(u * u + v * v)), worth = 0;
        if (bell < kMinAlpha) bell = 0;
#pragma unroll
        for (int channel = 0; channel < kChannels; ++channel) {
          float share = bell * pixels[channel * plane + column];
          sums[kMoments + channel] += share, worth += share * color.at[channel];
        }
        sums[0] += worth * u, sums[1] += worth * v;
        sums[2] += worth * u * u, sums[3] += worth * u * v, sums[4] += worth * v * v;
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kMoments + kChannels; ++i) sums[i] = warp_sum(sums[i]);
  if (lane_index() != 0) return;

  float a = 2 * kLn2 * g.u_dx, b = 2 * kLn2 * g.u_dy, c = 2 * kLn2 * g.v_dy;
  float yy = 0.5f * (b * b * sums[2] + c * c * sums[4]) + b * c * sums[3];
  store<12>(grad + row * 12, {{a * sums[0], b * sums[0] + c * sums[1], 0.5f * a * a * sums[2],
                               a * (b * sums[2] + c * sums[3]), yy, sums[5], sums[6], sums[7], sums[8]}});
}
