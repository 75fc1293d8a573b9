// `blend` for viewing: a lane's two pixels share each half-precision operation. Sums move to float32 after
// every batch, so that the many faint splats at the back are not rounded away.
//
// Settings: kClosed (the transmittance at which a patch is done), and those of patch.cuh.
#include "gpu/halves.cuh"
#include "rasterizer/cuda/patch.cuh"

constexpr float kCap = 0.990234375f;  // the half nearest to kMaxAlpha
constexpr float kLog2Cap = -0.0141580f;
constexpr float kBrightest = 6e4f;  // halves end at 65,504

// Coverage is kept over kCap, so that saturating it at 1 is the cap, and colours are times kCap.
struct alignas(16) HalfShape {
  Halves u_slopes, middles, v_dy_and_opacity, red_and_green;
};

extern "C" __global__ void __launch_bounds__(kThreads) blend_half(const Geometry* __restrict__ geometry,
                                                                  const float* __restrict__ colors,
                                                                  Tiles tiles, Extent extent,
                                                                  const float* __restrict__ background,
                                                                  Layers out) {
  __shared__ struct {
    HalfShape shapes[kWarp];
    Halves blues[kWarp];
  } batches[kWarps];
  HalfShape* shapes = batches[warp_index()].shapes;
  Halves* blues = batches[warp_index()].blues;
  Patch patch(extent, tiles);
  if (!patch.in_image()) return;

  const Halves x = halves(Patch::column(0) - kPatchRadius, Patch::column(1) - kPatchRadius);
  const Halves y = twice(Patch::row() - kPatchRadius), least = twice(kMinAlpha / kCap),
               minus_cap = twice(-kCap);
  Halves transmittance = halves(patch.has_pixel(0), patch.has_pixel(1));
  float sums[2][3] = {};
  SplatReader reader(patch, tiles, geometry, colors);
  while (!reader.done() && __any_sync(kAllLanes, at_least(transmittance, twice(kClosed)).bits != 0)) {
    int count = reader.read([=](int rank, const PatchSplat& s) {
      auto color = [&s](int channel) { return fminf(kCap * s.values[channel], kBrightest); };
      shapes[rank] = {halves(s.u_dx, s.u_dy), halves(s.u_middle, s.v_middle),
                      halves(s.v_dy, s.log2_opacity - kLog2Cap), halves(color(0), color(1))};
      blues[rank] = twice(color(2));
    });
    Halves added[3] = {};
#pragma unroll 4
    for (int i = 0; i < count; ++i) {
      const HalfShape s = shapes[i];
      Halves u = fused(low(s.u_slopes), x, fused(high(s.u_slopes), y, low(s.middles)));
      Halves v = fused(low(s.v_dy_and_opacity), y, high(s.middles));
      Halves coverage = two_to_the(fused(negated(u), u, fused(negated(v), v, high(s.v_dy_and_opacity))));
      Halves weight = product(saturated_product(coverage, at_least(coverage, least)), transmittance);
      added[0] = fused(weight, low(s.red_and_green), added[0]);
      added[1] = fused(weight, high(s.red_and_green), added[1]);
      added[2] = fused(weight, blues[i], added[2]);
      transmittance = fused(weight, minus_cap, transmittance);
    }
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
      Floats<2> both = floats(added[channel]);
      sums[0][channel] += both.at[0], sums[1][channel] += both.at[1];
    }
    __syncwarp();  // before the next batch overwrites this one
  }

#pragma unroll
  for (int side = 0; side < 2; ++side)
#pragma unroll
    for (int channel = 0; channel < 3; ++channel)
      if (patch.has_pixel(side))
        out.color[3 * patch.pixel(side) + channel] =
            sums[side][channel] + floats(transmittance).at[side] * background[channel];
}
