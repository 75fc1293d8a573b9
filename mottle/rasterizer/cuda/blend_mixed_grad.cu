// The derivative of `blend_mixed`. A warp retraces its patch from back to front, a batch at a time.
//
// With g the pixel's gradient, w_i a splat's weight and B_i the colour that lies behind splat i:
//
//   dL/dcolour_i = w_i g      q_i = alpha_i dL/dalpha_i = w_i g . (colour_i - B_i)
//   B_(i-1) = B_i + alpha_i (colour_i - B_i)
//
// Unlike the differences in blend_grad.cu, none of this cancels where little light arrives, so it bears half
// precision. As in the 3DGS paper's code, the gradient passes through the cap on alpha.
//
// A splat's gradient consists of sums of q and w over the pixels, times powers of the pixel's offset and
// times g. For a batch those are matrix products, which tensor cores compute, in float32.
//
// Settings: kBlocks (that a multiprocessor must have registers for), and those of mixed_patch.cuh.
#include "gpu/half_matrices.cuh"
#include "rasterizer/cuda/mixed_patch.cuh"
#include "rasterizer/cuda/patch_sums.cuh"

// Halves range from 6e-8 to 65,504. So a patch's largest g is scaled to kMostGrad, and weights by
// kWeightScale.
constexpr float kMostGrad = 0.5f, kWeightScale = 64;

// Two splats in one lane's pixels. Two lanes' worth is an operand of `multiply_add_halves`.
struct alignas(8) Pair {
  Halves even, odd;
};

struct alignas(16) HalfSlope {  // a `Slope` over `slope_unit`
  Halves xx_and_xy, yy, x0_and_y0, unused;
};

struct alignas(16) Sums {
  Moments moments;
  float absgrad, unused, color[3], weight;
};

using Plane = Pair[kBatch / 2][kWarp + 8];  // padded, so that the operands' loads meet no bank conflict

struct alignas(16) WarpMemory {
  Plane q, weights;
  Batches<kWarp> splats;
  HalfSlope slopes[kWarp];
  Sums sums[kWarp];
};

__device__ inline float slope_unit(const PatchSplat& s) { return s.u_dx + fabsf(s.u_dy) + s.v_dy + 1e-20f; }

struct Pixels {  // the two of a lane, behind the batch that comes next
  Trace::End end;
  Halves grad[3], behind;  // the last is kCap g . B
};

// Fills the planes for the batch at `first` in `memory`, which has `before` splats in front of it.
__device__ inline void follow_pixels(WarpMemory& memory, int first, int before, Pixels& pixels) {
  Passage passage;
  Passage::Share shares[kBatch];
  Halves reds_and_greens[kBatch];
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    const PackedSplat splat = memory.splats.at[first + i];
    shares[i] = passage.through(splat), reds_and_greens[i] = splat.red_and_green;
  }

  float arriving[2] = {}, caps[2] = {};  // zero for a pixel that had closed before this batch
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (before >= pixels.end.splats[side]) continue;
    pixels.end.transmittance[side] *= fast_reciprocal(passage.passed(side));
    arriving[side] = kWeightScale * pixels.end.transmittance[side], caps[side] = kCap;
  }
  const Halves light = halves(arriving[0], arriving[1]), cap = halves(caps[0], caps[1]);
  const Blues blues(memory.splats.blues + first);
  Pair q = {}, weights = {};
#pragma unroll
  for (int i = kBatch - 1; i >= 0; --i) {
    Halves contrast = fused(pixels.grad[0], low(reds_and_greens[i]), negated(pixels.behind));
    contrast = fused(pixels.grad[2], blues[i], fused(pixels.grad[1], high(reds_and_greens[i]), contrast));
    pixels.behind = fused(product(shares[i].alpha, cap), contrast, pixels.behind);
    const Halves weight = product(shares[i].weight, light);
    (i % 2 ? weights.odd : weights.even) = weight, (i % 2 ? q.odd : q.even) = product(weight, contrast);
    if (i % 2 == 0) memory.q[i / 2][lane_index()] = q, memory.weights[i / 2][lane_index()] = weights;
  }
}

// In part j of the products, a lane holds the four pixels of the two lanes from `source(j)` on.
constexpr int kParts = kPatch * kPatch / 16;
__device__ inline int source(int part) { return 8 * part + 2 * lane_in_group(); }
__device__ inline float source_x(int pixel) { return lane_in_group() % 2 * 4 + pixel - kPatchRadius; }
__device__ inline float source_y(int part) { return 2 * part + lane_in_group() / 2 - kPatchRadius; }

// The right-hand factors. Their columns give the fields of `Sums`, in order.
struct Factors {
  Halves of_q[kParts][2], of_weight[kParts][2];

  __device__ Factors(const Halves (&grad)[3], WarpMemory& memory) {
    Halves(*table)[kWarp] = reinterpret_cast<Halves(*)[kWarp]>(memory.sums);
#pragma unroll
    for (int column = 0; column < 8; ++column)
      table[column][lane_index()] = column < 3 ? grad[column] : twice(column == 3);
    __syncwarp();
    const int column = lane_group();
    auto power = [](float base, int exponent) {
      return exponent == 0 ? 1 : exponent == 1 ? base : base * base;
    };
    // The powers of x and of y in `Moments`, as digits from the right.
    const int of_x = 0x012010 >> 4 * column & 3, of_y = 0x210100 >> 4 * column & 3;
#pragma unroll
    for (int part = 0; part < kParts; ++part)
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        of_q[part][pair] =
            product(halves(power(source_x(2 * pair), of_x), power(source_x(2 * pair + 1), of_x)),
                    twice(column < 6 ? power(source_y(part), of_y) : 0));
        of_weight[part][pair] = table[column][source(part) + pair];
      }
    __syncwarp();
  }
};

// A lane's share of one splat's sum of |q| (|slope x| + |slope y|).
struct Absgrad {
  HalfSlope slope;
  Halves along_x[2], along_y[2], sum = {};  // the slopes are those of part 0

  __device__ explicit Absgrad(const HalfSlope& s) : slope(s) {
    const Halves y = twice(source_y(0)), x0 = fused(high(s.xx_and_xy), y, low(s.x0_and_y0)),
                 y0 = fused(s.yy, y, high(s.x0_and_y0));
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      const Halves x = halves(source_x(2 * pair), source_x(2 * pair + 1));
      along_x[pair] = fused(low(s.xx_and_xy), x, x0), along_y[pair] = fused(high(s.xx_and_xy), x, y0);
    }
  }

  __device__ void add(int part, int pair, Halves q) {
    const Halves down = twice(2 * part);
    const Halves x = part ? fused(high(slope.xx_and_xy), down, along_x[pair]) : along_x[pair];
    const Halves y = part ? fused(slope.yy, down, along_y[pair]) : along_y[pair];
    sum = fused(magnitude(q), sum_of(magnitude(x), magnitude(y)), sum);
  }
};

// From the planes to `memory.sums`, for the batch at `first`.
__device__ inline void sum_pixels(WarpMemory& memory, int first, const Factors& factors) {
  const int even = first + 2 * lane_group();
  Absgrad absgrads[2] = {Absgrad(memory.slopes[even]), Absgrad(memory.slopes[even + 1])};
  float of_q[4] = {}, of_weight[4] = {};
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    auto operand = [part](const Plane& plane) {
      return *reinterpret_cast<const HalfMatrix*>(&plane[lane_group()][source(part)]);
    };
    const HalfMatrix q = operand(memory.q);
    multiply_add_halves(of_q, q, factors.of_q[part]);
    multiply_add_halves(of_weight, operand(memory.weights), factors.of_weight[part]);
#pragma unroll
    for (int i = 0; i < 4; ++i) absgrads[i % 2].add(part, i / 2, q.at[i]);
  }
  const Halves into_absgrad[2] = {twice(lane_group() == 6), {}};
  multiply_add_halves(of_q, {{absgrads[0].sum, absgrads[1].sum}}, into_absgrad);

  struct alignas(8) Two {
    float first, second;
  };
#pragma unroll
  for (int odd = 0; odd < 2; ++odd) {
    Two* fields = reinterpret_cast<Two*>(memory.sums + even + odd) + lane_in_group();
    fields[0] = {of_q[2 * odd], of_q[2 * odd + 1]};
    if (lane_in_group() < 2) fields[4] = {of_weight[2 * odd], of_weight[2 * odd + 1]};
  }
}

// Adds each lane's gradient to its `row`, if its weight is not zero.
__device__ inline void add_gradients(WarpMemory& memory, u32 row, const GeometryGrad& geometry,
                                     const Floats<4>& color, GeometryGrad* geometry_grad,
                                     float* colors_grad) {
  if (kHasVectorAtomics) {
    if (!(geometry.weight > 0)) return;
    add_to(geometry_grad + row, geometry);
    atomic_add4(colors_grad + 4 * i64(row), color.at[0], color.at[1], color.at[2], 0);
    return;
  }
  // Neighbouring lanes add to neighbouring values, which the memory then takes in one request.
  struct alignas(16) Staged {
    GeometryGrad geometry;
    float color[3];
    int row;
  };
  Staged* staged = reinterpret_cast<Staged*>(memory.sums);
  staged[lane_index()] = {
      geometry, {color.at[0], color.at[1], color.at[2]}, geometry.weight > 0 ? int(row) : -1};
  __syncwarp();
#pragma unroll
  for (int first = 0; first < kWarp; first += 4) {
    const Staged& its = staged[first + lane_index() / 8];
    const int field = lane_index() % 8;
    if (its.row >= 0) atomicAdd(&geometry_grad[its.row].x + field, (&its.geometry.x)[field]);
  }
#pragma unroll
  for (int first = 0; first < kWarp; first += 8) {
    const Staged& its = staged[first + lane_index() / 4];
    const int field = lane_index() % 4;
    if (its.row >= 0 && field < 3) atomicAdd(colors_grad + 4 * i64(its.row) + field, its.color[field]);
  }
}

// Adds into `geometry_grad` and `colors_grad`, with the statistics. `background` is as `blend_mixed` had it.
extern "C" __global__ void __launch_bounds__(kThreads, kBlocks) blend_mixed_grad(
    const Geometry* __restrict__ geometry, const float* __restrict__ colors, Tiles tiles, Extent extent,
    const float* __restrict__ background, Layers drawn, Trace trace, Layers grad, GeometryGrad* geometry_grad,
    float* colors_grad) {
  __shared__ WarpMemory memories[kWarps];
  WarpMemory& memory = memories[warp_index()];
  Patch patch(extent, tiles);
  if (!patch.in_image()) return;
  Pixels pixels = {trace.end_of(patch)};
  const int count = warp_max(max(pixels.end.splats[0], pixels.end.splats[1]));
  if (count == 0) return;
  const u32* const rows = trace.rows_of(patch, tiles);
  int before = (count - 1) / kWarp * kWarp;
  u32 row = before + lane_index() < count ? rows[before + lane_index()] : 0;

  // Only differences between colours matter, and those from one of the patch's own keep the most bits.
  Floats<3> zero = load<3>(drawn.color + 3 * (i64(patch.top) * patch.width + patch.left));
  float g[2][3] = {}, behind[2] = {}, most = 1e-30f;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (!patch.has_pixel(side)) continue;
    // Alpha is 1 - T, so its gradient acts like a background of the opposite sign.
    if (grad.alpha) behind[side] = -grad.alpha[patch.pixel(side)], most = fmaxf(most, fabsf(behind[side]));
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
      g[side][channel] = grad.color[3 * patch.pixel(side) + channel];
      behind[side] += g[side][channel] * ((background ? background[channel] : 0) - zero.at[channel]);
      most = fmaxf(most, fabsf(g[side][channel]));
    }
  }
  most = warp_max(most);
  const float scale = kMostGrad / most, per_q = most / (kMostGrad * kWeightScale);
#pragma unroll
  for (int channel = 0; channel < 3; ++channel)
    pixels.grad[channel] = halves(scale * g[0][channel], scale * g[1][channel]);
  pixels.behind = halves(kCap * scale * behind[0], kCap * scale * behind[1]);
  const Factors factors(pixels.grad, memory);

  // Two batches at a time, so that each lane has one splat to fetch and one gradient to add.
  for (; before >= 0; before -= kWarp) {
    const bool has_splat = before + lane_index() < count;
    PatchSplat splat = PatchSplat::unseen();
    if (has_splat) splat = PatchSplat::of(geometry[row], patch.middle_x(), patch.middle_y(), colors, row);
    if (before > 0) row = rows[before - kWarp + lane_index()];
    memory.splats.put(lane_index(), splat, zero);
    const Slope s(splat);
    const float per_unit = fast_reciprocal(slope_unit(splat));
    memory.slopes[lane_index()] = {halves(per_unit * s.xx, per_unit * s.xy), twice(per_unit * s.yy),
                                   halves(per_unit * s.x0, per_unit * s.y0)};
    __syncwarp();
#pragma unroll 1
    for (int first = before + kBatch < count ? kBatch : 0; first >= 0; first -= kBatch) {
      follow_pixels(memory, first, before + first, pixels);
      __syncwarp();
      sum_pixels(memory, first, factors);
      __syncwarp();
    }

    const Sums sums = memory.sums[lane_index()];
    const Moments& m = sums.moments;
    const Moments moments = {per_q * m.q,   per_q * m.qx,  per_q * m.qy,
                             per_q * m.qxx, per_q * m.qxy, per_q * m.qyy};
    const float absgrad = 2 * kLn2 * slope_unit(splat) * per_q * sums.absgrad, per_color = kCap * per_q;
    add_gradients(
        memory, splat.row,
        geometry_grad_of(splat, moments, absgrad, has_splat ? kCap / kWeightScale * sums.weight : 0),
        {{per_color * sums.color[0], per_color * sums.color[1], per_color * sums.color[2]}}, geometry_grad,
        colors_grad);
  }
}
