// Composites planar splats front to back, and the derivative of that. One warp per patch, as in patch.cuh, which
// culls by the planar splats' bounds. cpu/blend_planar.py explains the sums.
//
// Settings: kSurfels, kOrthographic, kSurfelFloor, kMinInverseDepth, kMedianTransmittance, and those of
// patch.cuh without kDepth.
#include "rasterizer/cuda/planar_splat.cuh"
#include "rasterizer/cuda/patch.cuh"

enum ShapePlane { kAlpha, kDepthSum, kMedian, kDistortion, kNormal };
constexpr int kBlended = 3 + kChannels;  // the normal and the features

struct PlanarLayers {
  float *color, *shape;

  __device__ float& plane(const Patch& patch, int side, int index) const {
    return shape[i64(index) * patch.height * patch.width + patch.pixel(side)];
  }
  __device__ float& blended(const Patch& patch, int side, int index) const {
    return index < 3 ? plane(patch, side, kNormal + index) : color[patch.pixel(side) * kChannels + index - 3];
  }
};

struct alignas(16) PatchPlanarSplat {
  float x, y, u_dx, u_dy, v_dy, log2_opacity, depth, tilt_x, tilt_y;
  u32 row;
  float values[kBlended];
};

// A planar splat at a pixel. Both passes must agree to the bit on every decision, so each product names its
// rounding.
struct Hit {
  float dx, dy, u, v;
  float falloff;  // coverage is opacity * 2^-falloff
  bool on_plane;  // false where a surfel's floor shows, or a Gaussian's depth is capped
  float farness, depth, coverage, alpha, light, weight;
  bool is_median;

  __device__ Hit(const PatchPlanarSplat& f, const Patch& patch, int side, float& transmittance) {
    dx = patch.left + Patch::column(side) + 0.5f - f.x, dy = patch.top + Patch::row() + 0.5f - f.y;
    u = fmaf(f.u_dx, dx, __fmul_rn(f.u_dy, dy)), v = __fmul_rn(f.v_dy, dy);
    falloff = fmaf(u, u, __fmul_rn(v, v));
    float inverse_depth = fmaf(f.tilt_x, dx, fmaf(f.tilt_y, dy, 1));
    float ahead = kOrthographic ? 2 - inverse_depth : inverse_depth;  // positive in front of the camera
    if (kSurfels) {
      float flooring = __fmul_rn(fmaf(dx, dx, __fmul_rn(dy, dy)), 0.5f / kLn2 / kSurfelFloor);
      farness = kOrthographic ? ahead : fast_reciprocal(ahead);
      if (!kOrthographic) falloff = __fmul_rn(__fmul_rn(falloff, farness), farness);
      on_plane = ahead > 0 && falloff <= flooring;
      if (!on_plane) falloff = flooring, farness = 1;
    } else {
      on_plane = ahead > kMinInverseDepth, farness = fmaxf(ahead, kMinInverseDepth);
      if (!kOrthographic) farness = fast_reciprocal(farness);
    }
    depth = __fmul_rn(f.depth, farness), coverage = fast_exp2(f.log2_opacity - falloff);
    light = transmittance, alpha = alpha_of(coverage, light), weight = alpha * light;
    transmittance = fmaf(-alpha, light, light);
    is_median = light > kMedianTransmittance && transmittance <= kMedianTransmittance;
  }
};

// Calls visit(planar splat) in every lane for each planar splat whose bounds reach the patch, until no pixel is open.
template <class Visit>
__device__ inline void for_each_planar_splat(SplatReader& reader, const PlanarSplat* planar,
                                      const float (&transmittance)[2], Visit visit) {
  __shared__ PatchPlanarSplat batches[kWarps][kWarp];
  PatchPlanarSplat* batch = batches[warp_index()];
  while (!reader.done() && any_pixel_open(transmittance)) {
    int count = reader.read([batch, planar](int rank, const PatchSplat& bounds) {
      const PlanarSplat f = planar[bounds.row];
      const Geometry& g = f.splat;
      PatchPlanarSplat kept = {g.x,
                         g.y,
                         g.u_dx,
                         g.u_dy,
                         g.v_dy,
                         g.reach + kLog2MinAlpha,
                         g.depth,
                         f.tilt_x,
                         f.tilt_y,
                         bounds.row,
                         {f.normal.x, f.normal.y, f.normal.z}};
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) kept.values[3 + channel] = bounds.values[channel];
      batch[rank] = kept;
    });
    for (int i = 0; i < count; ++i) visit(PatchPlanarSplat(batch[i]));
    __syncwarp();  // before the next batch overwrites this one
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) blend_planar(const Geometry* __restrict__ bounds,
                                                                    const PlanarSplat* __restrict__ planar,
                                                                    const float* __restrict__ features,
                                                                    Tiles tiles, Extent extent,
                                                                    PlanarLayers out) {
  Patch patch(extent, tiles);
  if (!patch.in_image()) return;
  float transmittance[2] = {float(patch.has_pixel(0)), float(patch.has_pixel(1))};
  float alpha[2] = {}, mean[2] = {}, spread[2] = {}, median[2] = {}, sums[2][kBlended] = {};
  SplatReader reader(patch, tiles, bounds, features);
  for_each_planar_splat(reader, planar, transmittance, [&](const PatchPlanarSplat& planar_splat) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      Hit hit(planar_splat, patch, side, transmittance[side]);
      float away = hit.depth - mean[side];
      float move = away * hit.weight * fast_reciprocal(fmaxf(alpha[side] + hit.weight, kMinAlpha / 2));
      spread[side] += alpha[side] * away * move, mean[side] += move, alpha[side] += hit.weight;
      if (hit.is_median) median[side] = hit.depth;
#pragma unroll
      for (int i = 0; i < kBlended; ++i) sums[side][i] += hit.weight * planar_splat.values[i];
    }
  });

#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (!patch.has_pixel(side)) continue;
    out.plane(patch, side, kAlpha) = alpha[side],
                           out.plane(patch, side, kDepthSum) = alpha[side] * mean[side];
    out.plane(patch, side, kMedian) = median[side];
    out.plane(patch, side, kDistortion) = alpha[side] * spread[side];
#pragma unroll
    for (int i = 0; i < kBlended; ++i) out.blended(patch, side, i) = sums[side][i];
  }
}

// Adds each of N values, summed over the warp, to its place in `to`, of which `count` exist. Lanes trade half
// of their values in each round, so this takes about N shuffles and one atomic instruction.
template <int N, int kDistance = kWarp / 2>
__device__ inline void add_over_warp(const float (&values)[N], float* to, int count) {
  if constexpr (N > 1) {
    bool upper = lane_index() & kDistance;
    float half[N / 2];
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      float low = values[i], high = values[i + N / 2];
      half[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, kDistance);
    }
    add_over_warp<N / 2, kDistance / 2>(half, to + upper * (N / 2), count - upper * (N / 2));
  } else {
    float sum = values[0];
#pragma unroll
    for (int distance = kDistance; distance > 0; distance /= 2)
      sum += __shfl_xor_sync(kAllLanes, sum, distance);
    if (lane_index() % (2 * kDistance) == 0 && count > 0) atomicAdd(to, sum);
  }
}

struct PixelGrad {
  float owed, mean;
  float by_weight, by_depth_sum, by_median, by_away2;  // the last is by w (z - mean)^2
  float by_blended[kBlended];
};

__device__ inline PixelGrad load_pixel(const Patch& patch, int side, PlanarLayers drawn, PlanarLayers grad) {
  PixelGrad pixel = {};
  if (!patch.has_pixel(side)) return pixel;
  float alpha = drawn.plane(patch, side, kAlpha), depth_sum = drawn.plane(patch, side, kDepthSum);
  float by_distortion = grad.plane(patch, side, kDistortion), solid = fmaxf(alpha, kMinAlpha / 2);
  pixel.owed = by_distortion * drawn.plane(patch, side, kDistortion);
  pixel.mean = depth_sum / solid, pixel.by_away2 = by_distortion * alpha;
  pixel.by_weight = grad.plane(patch, side, kAlpha) + pixel.owed / solid;
  pixel.by_depth_sum = grad.plane(patch, side, kDepthSum), pixel.by_median = grad.plane(patch, side, kMedian);
  pixel.owed += pixel.by_weight * alpha + pixel.by_depth_sum * depth_sum;
#pragma unroll
  for (int i = 0; i < kBlended; ++i) {
    pixel.by_blended[i] = grad.blended(patch, side, i);
    pixel.owed += pixel.by_blended[i] * drawn.blended(patch, side, i);
  }
  return pixel;
}

__device__ inline void pass_back(const PatchPlanarSplat& planar_splat, const Hit& hit, PixelGrad& pixel, PlanarGrad& sum) {
  float away = hit.depth - pixel.mean, by_away = pixel.by_away2 * away;
  float worth = pixel.by_weight + pixel.by_depth_sum * hit.depth + by_away * away;
#pragma unroll
  for (int i = 0; i < kBlended; ++i) worth += pixel.by_blended[i] * planar_splat.values[i];
  pixel.owed -= hit.weight * worth;
  float by_alpha = hit.light * worth - pixel.owed * fast_reciprocal(1 - hit.alpha);
  float by_log_alpha = hit.coverage <= kMaxAlpha ? hit.alpha * by_alpha : 0;
  float by_depth = hit.weight * (pixel.by_depth_sum + 2 * by_away) + (hit.is_median ? pixel.by_median : 0);

  float by_log_inverse_depth = -by_depth * hit.depth, by_ellipse = by_log_alpha, by_floor = 0;
  if (kSurfels) {
    by_log_inverse_depth += 2 * kLn2 * by_log_alpha * hit.falloff;
    by_ellipse = !hit.on_plane ? 0 : kOrthographic ? by_log_alpha : by_log_alpha * hit.farness * hit.farness;
    by_floor = hit.on_plane ? 0 : by_log_alpha * (1 / kSurfelFloor);
  }
  float by_inverse_depth = hit.on_plane ? by_log_inverse_depth * hit.farness : 0;
  if (kOrthographic) by_inverse_depth = hit.on_plane ? -by_depth * planar_splat.depth : 0;
  float slope_x = 2 * kLn2 * planar_splat.u_dx * hit.u,
        slope_y = 2 * kLn2 * (planar_splat.u_dy * hit.u + planar_splat.v_dy * hit.v);
  float by_x = by_ellipse * slope_x + by_floor * hit.dx - by_inverse_depth * planar_splat.tilt_x;
  float by_y = by_ellipse * slope_y + by_floor * hit.dy - by_inverse_depth * planar_splat.tilt_y;
  float a = kSurfels ? hit.u : slope_x, b = kSurfels ? hit.v : slope_y;
  sum.x += by_x, sum.y += by_y, sum.absgrad += fabsf(by_x) + fabsf(by_y);
  sum.xx += by_ellipse * a * a, sum.xy += by_ellipse * a * b, sum.yy += by_ellipse * b * b;
  sum.log_opacity += by_log_alpha, sum.depth += by_depth * hit.farness, sum.weight += hit.weight;
  sum.tilt_x += by_inverse_depth * hit.dx, sum.tilt_y += by_inverse_depth * hit.dy;
  sum.normal = sum.normal + hit.weight * vector_at(pixel.by_blended);
}

// Adds into `planar_grad` and `features_grad`.
extern "C" __global__ void __launch_bounds__(kThreads) blend_planar_grad(
    const Geometry* __restrict__ bounds, const PlanarSplat* __restrict__ planar, const float* __restrict__ features,
    Tiles tiles, Extent extent, PlanarLayers drawn, PlanarLayers grad, PlanarGrad* planar_grad,
    float* features_grad) {
  constexpr int kSummed = kChannels <= 4 ? 4 : kChannels <= 8 ? 8 : 16;
  Patch patch(extent, tiles);
  if (!patch.in_image()) return;
  SplatReader reader(patch, tiles, bounds, features);
  if (reader.done()) return;
  float transmittance[2] = {float(patch.has_pixel(0)), float(patch.has_pixel(1))};
  PixelGrad pixels[2] = {load_pixel(patch, 0, drawn, grad), load_pixel(patch, 1, drawn, grad)};
  for_each_planar_splat(reader, planar, transmittance, [&](const PatchPlanarSplat& planar_splat) {
    Hit hits[2] = {Hit(planar_splat, patch, 0, transmittance[0]), Hit(planar_splat, patch, 1, transmittance[1])};
    if (!__any_sync(kAllLanes, hits[0].alpha + hits[1].alpha > 0)) return;
    PlanarGrad s = {};
    float by_features[kSummed] = {};
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      pass_back(planar_splat, hits[side], pixels[side], s);
#pragma unroll
      for (int i = 0; i < kChannels; ++i)
        by_features[i] += hits[side].weight * pixels[side].by_blended[3 + i];
    }
    float by_planar_splat[16] = {s.x,      s.y,      s.xx / 2, s.xy,     s.yy / 2,   s.log_opacity, s.depth,    0,
                          s.tilt_x, s.tilt_y, s.absgrad,   s.weight, s.normal.x, s.normal.y,    s.normal.z, 0};
    add_over_warp(by_planar_splat, &planar_grad[planar_splat.row].x, 16);
    add_over_warp(by_features, features_grad + i64(planar_splat.row) * kFeatureStride, kChannels);
  });
}
