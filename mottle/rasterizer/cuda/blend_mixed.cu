// `blend` for training, in mixed precision and for three channels. It leaves a trace for `blend_mixed_grad`.
//
// Settings: those of mixed_patch.cuh.
#include "rasterizer/cuda/mixed_patch.cuh"

constexpr int kQueue = 2 * kWarp;

struct WarpMemory {
  u32 queue[kQueue];  // a ring of the rows that reach the patch
  Batches<kWarp> splats;
};

// Adds the batch at `first` to the pixels that are open. With it, `count` splats have been blended.
__device__ inline void blend_batch(const Batches<kWarp>& splats, int first, int count, Trace::End& end,
                                   float (&sums)[2][3]) {
  Passage passage;
  Halves added[3] = {};
  const Blues blues(splats.blues + first);
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    const PackedSplat splat = splats.at[first + i];
    const Halves weight = passage.through(splat).weight;
    added[0] = fused(weight, low(splat.red_and_green), added[0]);
    added[1] = fused(weight, high(splat.red_and_green), added[1]);
    added[2] = fused(weight, blues[i], added[2]);
  }
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (end.transmittance[side] < kMinTransmittance) continue;
#pragma unroll
    for (int channel = 0; channel < 3; ++channel)
      sums[side][channel] += end.transmittance[side] * floats(added[channel]).at[side];
    end.transmittance[side] *= passage.passed(side), end.splats[side] = count;
  }
}

// `background` is three values, or null for black.
extern "C" __global__ void __launch_bounds__(kThreads) blend_mixed(const Geometry* __restrict__ geometry,
                                                                   const float* __restrict__ colors,
                                                                   Tiles tiles, Extent extent,
                                                                   const float* __restrict__ background,
                                                                   Layers out, Trace trace) {
  __shared__ WarpMemory memories[kWarps];
  WarpMemory& memory = memories[warp_index()];
  Patch patch(extent, tiles);
  if (!patch.in_image()) return;

  Trace::End end = {{float(patch.has_pixel(0)), float(patch.has_pixel(1))}};  // zero outside the image
  u32* const traced = trace.rows_of(patch, tiles);
  float sums[2][3] = {};
  SplatReader reader(patch, tiles, geometry, colors);
  int found = 0, blended = 0;
  do {
    while (found < blended + kWarp && !reader.done())
      found += reader.read(
          [&](int rank, const PatchSplat& splat) { memory.queue[u32(found + rank) % kQueue] = splat.row; });
    if (found <= blended) break;
    // Two batches at a time, so that each lane has one splat to fetch.
    PatchSplat splat = PatchSplat::unseen();
    if (const u32 place = blended + lane_index(); place < found) {
      const u32 row = traced[place] = memory.queue[place % kQueue];
      splat = PatchSplat::of(geometry[row], patch.middle_x(), patch.middle_y(), colors, row);
    }
    memory.splats.put(lane_index(), splat);
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < kWarp && found > blended && any_pixel_open(end.transmittance);
         first += kBatch)
      blend_batch(memory.splats, first, min(blended += kBatch, found), end, sums);
    __syncwarp();  // before the next batches overwrite these
  } while (any_pixel_open(end.transmittance));

  trace.end_of(patch) = end;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (!patch.has_pixel(side)) continue;
    i64 pixel = patch.pixel(side);
#pragma unroll
    for (int channel = 0; channel < 3; ++channel)
      out.color[3 * pixel + channel] =
          sums[side][channel] + (background ? end.transmittance[side] * background[channel] : 0);
    if (out.alpha) out.alpha[pixel] = 1 - end.transmittance[side];
  }
}
