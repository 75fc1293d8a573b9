// Each splat's sums for the diagonal of J^T W J. One warp per patch (see patch.cuh), front to back.
//
// With B what lies behind a splat, a pixel changes with its log(alpha) by w c - B alpha / (1 - alpha).
#include "rasterizer/cuda/curvature.cuh"
#include "rasterizer/cuda/patch.cuh"

// Lane i gets the warp's sum of values[i % N]. At each round a lane hands half of its values to its partner,
// so N sums cost about N shuffles and not 5 N.
template <int N, int kDistance = N / 2>
__device__ inline float sum_into_lanes(float* values) {
  if constexpr (kDistance == 0) {
#pragma unroll
    for (int distance = N; distance < kWarp; distance *= 2)
      values[0] += __shfl_xor_sync(kAllLanes, values[0], distance);
    return values[0];
  } else {
    bool upper = lane_index() & kDistance;
#pragma unroll
    for (int i = 0; i < kDistance; ++i) {
      float low = values[i], high = values[i + kDistance];
      values[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, kDistance);
    }
    return sum_into_lanes<N, kDistance / 2>(values);
  }
}

// In the order of `Curvature`.
__device__ inline void add_pixel(float (&sums)[kCurvatureSums], float u, float v, float weight,
                                 const float (&slopes)[3], const float (&weights)[3]) {
  float powers[15] = {1}, shape = 0;
#pragma unroll
  for (int degree = 1; degree <= 4; ++degree) {
    int first = first_of_degree(degree);
#pragma unroll
    for (int i = 0; i < degree; ++i) powers[first + i] = u * powers[first - degree + i];
    powers[first + degree] = v * powers[first - 1];
  }
#pragma unroll
  for (int channel = 0; channel < 3; ++channel) {
    float weighted = weights[channel] * slopes[channel];
    shape += weighted * slopes[channel];
#pragma unroll
    for (int i = 0; i < 6; ++i) sums[15 + 6 * channel + i] += weighted * weight * powers[i];
    sums[33 + channel] += weights[channel] * weight * weight;
  }
#pragma unroll
  for (int i = 0; i < 15; ++i) sums[i] += shape * powers[i];
}

// Adds into `curvatures`. `picture` includes the background.
extern "C" __global__ void __launch_bounds__(kThreads) blend_curvature(
    const Geometry* __restrict__ geometry, const float* __restrict__ colors, Tiles tiles, Extent extent,
    const float* __restrict__ picture, const float* __restrict__ weight_image, float* curvatures) {
  __shared__ PatchSplat batches[kWarps][kWarp];
  Patch patch(extent, tiles);
  if (!patch.in_image()) return;

  float x = Patch::column(0) - kPatchRadius, y = Patch::row() - kPatchRadius;
  float transmittance[2] = {}, behind[2][3] = {}, weights[2][3] = {};
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (!patch.has_pixel(side)) continue;
    transmittance[side] = 1;
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
      i64 at = 3 * patch.pixel(side) + channel;
      behind[side][channel] = picture[at], weights[side][channel] = weight_image[at];
    }
  }

  SplatReader reader(patch, tiles, geometry, colors);
  for_each_splat<1>(reader, batches[warp_index()], transmittance, [&](const PatchSplat& splat) {
    Floats<2> coverage = splat.coverage(x, y);
    float alphas[2] = {alpha_of(coverage.at[0], transmittance[0]),
                       alpha_of(coverage.at[1], transmittance[1])};
    if (!__any_sync(kAllLanes, alphas[0] + alphas[1] > 0)) return;
    float sums[kCurvatureSums] = {};
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float alpha = alphas[side], weight = alpha * transmittance[side];
      float uncovered = alpha * fast_reciprocal(1 - alpha), slopes[3];
#pragma unroll
      for (int channel = 0; channel < 3; ++channel) {
        float own = weight * splat.values[channel];
        behind[side][channel] -= own;
        slopes[channel] = coverage.at[side] <= kMaxAlpha ? own - uncovered * behind[side][channel] : 0;
      }
      add_pixel(sums, splat.u_at(x, y) + side * splat.u_dx, splat.v_at(y), weight, slopes, weights[side]);
      transmittance[side] = fmaf(-alpha, transmittance[side], transmittance[side]);
    }
    float* to = curvatures + kCurvatureSums * i64(splat.row) + lane_index();
    atomicAdd(to, sum_into_lanes<kWarp>(sums));
    float rest = sum_into_lanes<kCurvatureSums - kWarp>(sums + kWarp);
    if (lane_index() < kCurvatureSums - kWarp) atomicAdd(to + kWarp, rest);
  });
}
