// `blend` for training, in mixed precision and for three channels. It leaves a trace for `blend_mixed_grad`.
//
// Settings: those of mixed_patch.cuh.
#include "rasterizer/cuda/mixed_patch.cuh"

constexpr int kQueue = kBatch + kWarp;  // an incomplete batch and one more read

// `background` is three values, or null for black.
extern "C" __global__ void __launch_bounds__(kThreads) blend_mixed(const Geometry* __restrict__ geometry,
                                                                  const float* __restrict__ colors,
                                                                  Tiles tiles, Extent extent,
                                                                  const float* __restrict__ background,
                                                                  Layers out, Trace trace) {
  __shared__ Batches<kQueue> queues[kWarps];
  Batches<kQueue>& queue = queues[warp_index()];
  Patch patch(extent, tiles);
  if (!patch.in_image()) return;

  Trace::End end = {{float(patch.has_pixel(0)), float(patch.has_pixel(1))}};  // zero outside the image
  u32* const traced = trace.rows_of(patch, tiles);
  float sums[2][3] = {};
  SplatReader reader(patch, tiles, geometry, colors);
  int head = 0, queued = 0, blended = 0;  // the queue is a ring, and a batch never wraps around its end
  do {
    while (queued < kBatch && !reader.done())
      queued += reader.read([&](int rank, const PatchSplat& splat) {
        int place = head + queued + rank;
        queue.put(place < kQueue ? place : place - kQueue, splat);
        traced[blended + queued + rank] = splat.row;
      });
    if (queued == 0) break;
    if (queued < kBatch) {
      if (lane_index() >= queued && lane_index() < kBatch) queue.put(head + lane_index(), PatchSplat::unseen());
      __syncwarp();
    }

    Passage passage;
    Halves added[3] = {};
    const Blues blues(queue.blues + head);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const PackedSplat splat = queue.at[head + i];
      const Halves weight = passage.through(splat).weight;
      added[0] = fused(weight, low(splat.red_and_green), added[0]);
      added[1] = fused(weight, high(splat.red_and_green), added[1]);
      added[2] = fused(weight, blues[i], added[2]);
    }
    blended += min(queued, kBatch), queued = max(queued - kBatch, 0);
    head = head + kBatch < kQueue ? head + kBatch : 0;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      if (end.transmittance[side] < kMinTransmittance) continue;
#pragma unroll
      for (int channel = 0; channel < 3; ++channel)
        sums[side][channel] += end.transmittance[side] * floats(added[channel]).at[side];
      end.transmittance[side] *= passage.passed(side), end.splats[side] = blended;
    }
    __syncwarp();  // before the next reads overwrite this batch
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
