// The derivative of `blend`. One warp per patch (see patch.cuh), front to back like the forward pass.
//
// With g the pixel's gradient, s_i = g . values_i, w_i = alpha_i T_i, and R_i the part of g . pixel that
// comes from behind splat i:
//
//   dL/dvalues_i = w_i g          q_i = alpha_i dL/dalpha_i = w_i s_i - R_i alpha_i / (1 - alpha_i)
//
// A splat's gradient is a sum of q and w over pixels. Summing across lanes would cost a dozen shuffles per
// splat, so the warp alternates between two mappings instead. First each lane follows its two pixels
// through 16 splats and leaves q and w in shared memory. Then each splat gets two lanes, which add up half
// the patch each. That leaves three vector atomics per splat and patch.
//
// Without kDepth, this also gathers the statistics `absgrad` and `weight`. With kAbsolute, it also sums
// |dL/dx| and |dL/dy| apart.
#include "rasterizer/cuda/patch_sums.cuh"

constexpr int kBatch = 16;
constexpr int kQueue = kBatch + kWarp;  // an incomplete batch and one more read

struct alignas(16) Shares {  // of one splat in one lane's pixels
  float q[2], weight[2];
};

struct alignas(16) WarpMemory {
  float pixel_grads[kPatch * kPatch][kValues];
  Shares shares[kBatch][kWarp + 1];  // padded, so that reads down a column meet no bank conflict
  PatchSplat queue[kQueue];
};

struct Pixels {  // the two of a lane
  float transmittance[2], behind[2], grad[2][kValues];
};

struct Sums : Moments {
  float absgrad, absgrad_x, absgrad_y, weight, values[kValues];
};

__device__ inline Pixels load_pixels(const Patch& patch, const Layers& drawn, const Layers& grad) {
  Pixels pixels = {};
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (!patch.has_pixel(side)) continue;
    i64 pixel = patch.pixel(side);
    pixels.transmittance[side] = 1;
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel) {
      pixels.grad[side][channel] = grad.color[pixel * kChannels + channel];
      pixels.behind[side] += pixels.grad[side][channel] * drawn.color[pixel * kChannels + channel];
    }
    // Alpha is 1 - T, so its gradient acts like a background of the opposite sign.
    if (grad.alpha) pixels.behind[side] -= grad.alpha[pixel] * (1 - drawn.alpha[pixel]);
    if (kDepth) {
      pixels.grad[side][kValues - 1] = grad.depth_sum[pixel];
      pixels.behind[side] += grad.depth_sum[pixel] * drawn.depth_sum[pixel];
    }
  }
  return pixels;
}

__device__ inline void follow_pixels(const PatchSplat* batch, Pixels& pixels, WarpMemory& memory) {
  float x = Patch::column(0) - kPatchRadius, y = Patch::row() - kPatchRadius;
  PatchSplat next = batch[0];
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    const PatchSplat splat = next;
    if (i + 1 < kBatch)
      next = batch[i + 1];  // ahead of the store below, which the compiler must assume aliases it
    Floats<2> coverage = splat.coverage(x, y);
    Shares shares;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float& transmittance = pixels.transmittance[side];
      float alpha = alpha_of(coverage.at[side], transmittance), s = 0;
#pragma unroll
      for (int value = 0; value < kValues; ++value) s += pixels.grad[side][value] * splat.values[value];
      shares.weight[side] = alpha * transmittance;
      pixels.behind[side] -= shares.weight[side] * s;
      float alpha_grad = transmittance * s - pixels.behind[side] * fast_reciprocal(1 - alpha);
      shares.q[side] = coverage.at[side] <= kMaxAlpha ? alpha * alpha_grad : 0;
      transmittance = fmaf(-alpha, transmittance, transmittance);
    }
    memory.shares[i][lane_index()] = shares;
  }
}

// Sums over the upper (half = 0) or lower half of the patch, for the batch's splat `index`.
__device__ inline Sums sum_half(const PatchSplat& splat, int index, int half, const WarpMemory& memory) {
  const auto [xx, xy, yy, x0, y0] = Slope(splat);
  Sums sums = {};
#pragma unroll
  for (int i = 0; i < kPatch / 2; ++i) {
    int row = half * (kPatch / 2) + i;
    float y = row - kPatchRadius, slope_x = xy * y + x0, slope_y = yy * y + y0;
    Floats<kPatch * kValues> grads = load<kPatch * kValues>(memory.pixel_grads[row * kPatch]);
    float q = 0, qx = 0, qxx = 0;
#pragma unroll
    for (int pair = 0; pair < kPatch / 2; ++pair) {
      const Shares shares = memory.shares[index][row * (kPatch / 2) + pair];
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const int column = 2 * pair + side;
        const float x = column - kPatchRadius;
        q += shares.q[side], qx += x * shares.q[side], qxx += x * x * shares.q[side];
#pragma unroll
        for (int value = 0; value < kValues; ++value)
          sums.values[value] += shares.weight[side] * grads.at[column * kValues + value];
        sums.weight += shares.weight[side];
        if (!kDepth)
          sums.absgrad += fabsf(shares.q[side]) * (fabsf(xx * x + slope_x) + fabsf(xy * x + slope_y));
        if (kAbsolute) {
          sums.absgrad_x += fabsf(shares.q[side] * (xx * x + slope_x));
          sums.absgrad_y += fabsf(shares.q[side] * (xy * x + slope_y));
        }
      }
    }
    sums.q += q, sums.qx += qx, sums.qxx += qxx;
    sums.qy += y * q, sums.qxy += y * qx, sums.qyy += y * y * q;
  }
  return sums;
}

__device__ inline void add_other_half(Sums& sums) {
  auto add = [](float& sum) { sum += __shfl_xor_sync(kAllLanes, sum, kBatch); };
  add(sums.q), add(sums.qx), add(sums.qy), add(sums.qxx), add(sums.qxy), add(sums.qyy), add(sums.weight);
  if (!kDepth) add(sums.absgrad);
  if (kAbsolute) add(sums.absgrad_x), add(sums.absgrad_y);
#pragma unroll
  for (int value = 0; value < kValues; ++value) add(sums.values[value]);
}

__device__ inline void add_features_grad(const Sums& sums, float* to) {
  auto channel = [&sums](int index) { return index < kChannels ? sums.values[index] : 0; };
#pragma unroll
  for (int i = 0; i < kChannels; i += 4)
    atomic_add4(to + i, channel(i), channel(i + 1), channel(i + 2), channel(i + 3));
}

// Adds into `geometry_grad` and `features_grad`. `drawn.color` includes any background that `blend` added.
extern "C" __global__ void __launch_bounds__(kThreads) blend_grad(const Geometry* __restrict__ geometry,
                                                                  const float* __restrict__ features,
                                                                  Tiles tiles, Extent extent, Layers drawn,
                                                                  Layers grad, GeometryGrad* geometry_grad,
                                                                  float* features_grad, float* absolute) {
  __shared__ WarpMemory memories[kWarps];
  WarpMemory& memory = memories[warp_index()];
  Patch patch(extent, tiles);
  if (!patch.in_image()) return;
  SplatReader reader(patch, tiles, geometry, features);
  if (reader.done()) return;

  Pixels pixels = load_pixels(patch, drawn, grad);
#pragma unroll
  for (int side = 0; side < 2; ++side)
#pragma unroll
    for (int value = 0; value < kValues; ++value)
      memory.pixel_grads[2 * lane_index() + side][value] = pixels.grad[side][value];

  int head = 0, queued = 0;  // the queue is a ring, and a batch never wraps around its end
  do {
    while (queued < kBatch && !reader.done())
      queued += reader.read(
          [&](int rank, const PatchSplat& splat) { memory.queue[(head + queued + rank) % kQueue] = splat; });
    if (queued == 0) break;
    PatchSplat* batch = memory.queue + head;
    if (lane_index() >= queued && lane_index() < kBatch) batch[lane_index()] = PatchSplat::unseen();
    __syncwarp();
    follow_pixels(batch, pixels, memory);
    __syncwarp();

    int index = lane_index() % kBatch, half = lane_index() / kBatch;
    const PatchSplat splat = batch[index];
    Sums sums = sum_half(splat, index, half, memory);
    add_other_half(sums);
    const float depth_or_absgrad = kDepth ? sums.values[kValues - 1] : 2 * kLn2 * sums.absgrad;
    if (sums.weight > 0 && half == 0)
      add_to(geometry_grad + splat.row, geometry_grad_of(splat, sums, depth_or_absgrad, sums.weight));
    if (sums.weight > 0 && half == 1)
      add_features_grad(sums, features_grad + i64(splat.row) * kFeatureStride);
    if (kAbsolute && sums.weight > 0)
      atomicAdd(absolute + 2 * i64(splat.row) + half, 2 * kLn2 * (half ? sums.absgrad_y : sums.absgrad_x));
    __syncwarp();  // before the queue and the shares are written again
    head = (head + kBatch) % kQueue, queued = max(queued - kBatch, 0);
  } while (any_pixel_open(pixels.transmittance));
}
