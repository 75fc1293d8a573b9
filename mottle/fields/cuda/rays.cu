// Ray marching and compositing, as fields/reference.py defines them. A warp takes a ray, 32 samples at a time.
//
// Settings: kChannels, kThreads.
#include "gpu/primitives.cuh"

struct Number {  // a float among a kernel's arguments
  i64 bits;
  __device__ operator float() const { return __uint_as_float(u32(bits)); }
};

__device__ inline i64 ray_index() { return i64(blockIdx.x) * (kThreads / kWarp) + warp_index(); }

struct Rays {
  const float *origins, *directions, *offsets, *near;  // the last two may be null
  const bool* occupied;
  i64 count, side;
  Number step;
};

struct Runs {  // of each ray's samples
  const i64* starts;
  const int* counts;
  i64 rays;
  Number step;
};

// Calls found(number, point, distance) for each of the ray's first `most` samples, and returns how many there are.
template <class Found>
__device__ inline int walk(const Rays& rays, i64 ray, int most, Found found) {
  const float step = rays.step, offset = rays.offsets ? rays.offsets[ray] : 0.5f, near = rays.near ? rays.near[ray] : 0;
  const Floats<3> origin = load<3>(rays.origins + 3 * ray), direction = load<3>(rays.directions + 3 * ray);
  float entry = fmaxf(near, 0), exit = 3e38f;
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    if (direction.at[axis] == 0) continue;
    const float low = -origin.at[axis] / direction.at[axis], high = (1 - origin.at[axis]) / direction.at[axis];
    entry = fmaxf(entry, fminf(low, high)), exit = fminf(exit, fmaxf(low, high));
  }
  if (!(entry <= exit && entry / step < 1e9f)) return 0;
  const int first = max(int(entry / step) - 2, 0), last = int(fminf(exit, entry + 2) / step) + 1, side = rays.side;
  int count = 0;
  for (int k = first; k <= last && count < most; k += kWarp) {
    const float distance = __fmul_rn(k + lane_index() + offset, step);
    Floats<3> point;
    bool inside = distance >= near && k + lane_index() <= last;
    int cell = 0;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      point.at[axis] = fmaf(distance, direction.at[axis], origin.at[axis]);
      inside &= point.at[axis] >= 0 && point.at[axis] < 1;
      cell = cell * side + min(int(clamp(point.at[axis], 0, 1) * side), side - 1);
    }
    const bool taken = inside && rays.occupied[cell];
    const u32 lanes = __ballot_sync(kAllLanes, taken);
    if (const int number = count + count_lower_lanes(lanes); taken && number < most) found(number, point, distance);
    count += __popc(lanes);
  }
  return min(count, most);
}

extern "C" __global__ void __launch_bounds__(kThreads) count_samples(Rays rays, int most, int* __restrict__ counts) {
  const i64 ray = ray_index();
  if (ray >= rays.count) return;
  const int count = walk(rays, ray, most, [](int, const Floats<3>&, float) {});
  if (lane_index() == 0) counts[ray] = count;
}

extern "C" __global__ void __launch_bounds__(kThreads) place_samples(Rays rays, Runs runs, float* __restrict__ points,
                                                                     float* __restrict__ distances,
                                                                     int* __restrict__ owners) {
  const i64 ray = ray_index();
  if (ray >= rays.count) return;
  const i64 start = runs.starts[ray];
  walk(rays, ray, runs.counts[ray], [&](int number, const Floats<3>& point, float distance) {
    store<3>(points + 3 * (start + number), point);
    distances[start + number] = distance, owners[start + number] = ray;
  });
}

// The sum over lower lanes, which is not found by subtraction: one huge value would swallow those before it.
__device__ inline float sum_before_lane(float value, float& carried) {
  const float through = carried + sum_through_lane(value), lower = __shfl_up_sync(kAllLanes, through, 1);
  const float before = lane_index() ? lower : carried;
  carried = __shfl_sync(kAllLanes, through, kWarp - 1);
  return before;
}

// `transmittances` get the light that reaches each sample.
extern "C" __global__ void __launch_bounds__(kThreads) composite(Runs runs, const float* __restrict__ densities,
                                                                 const float* __restrict__ colors,
                                                                 const float* __restrict__ distances,
                                                                 float* __restrict__ transmittances,
                                                                 float* __restrict__ sums) {
  const i64 ray = ray_index();
  if (ray >= runs.rays) return;
  const int count = runs.counts[ray];
  float thickness = 0, totals[kChannels + 2] = {};  // colours, alpha and distance
  for (int first = 0; first < count; first += kWarp) {
    const i64 sample = runs.starts[ray] + first + lane_index();
    const bool real = first + lane_index() < count;
    const float own = real ? densities[sample] * runs.step : 0, transmittance = expf(-sum_before_lane(own, thickness));
    if (!real) continue;
    const float weight = -transmittance * expm1f(-own);
    transmittances[sample] = transmittance;
#pragma unroll
    for (int i = 0; i < kChannels; ++i) totals[i] += weight * colors[sample * kChannels + i];
    totals[kChannels] += weight, totals[kChannels + 1] += weight * distances[sample];
  }
#pragma unroll
  for (int i = 0; i < kChannels + 2; ++i) {
    const float total = count ? warp_sum(totals[i]) : 0;
    if (lane_index() == 0) sums[ray * (kChannels + 2) + i] = total;
  }
}

// From back to front, so that what lies behind a sample is a plain sum.
extern "C" __global__ void __launch_bounds__(kThreads) composite_grad(
    Runs runs, const float* __restrict__ densities, const float* __restrict__ colors,
    const float* __restrict__ distances, const float* __restrict__ transmittances, const float* __restrict__ sums_grad,
    float* __restrict__ densities_grad, float* __restrict__ colors_grad) {
  const i64 ray = ray_index();
  if (ray >= runs.rays) return;
  const float* given = sums_grad + ray * (kChannels + 2);
  float carried = 0;
  for (int last = runs.counts[ray] - 1; last >= 0; last -= kWarp) {
    const i64 sample = runs.starts[ray] + last - lane_index();
    const bool real = lane_index() <= last;
    float weight = 0, passed = 0, by_weight = 0;
    if (real) {
      const float own = densities[sample] * runs.step;
      weight = -transmittances[sample] * expm1f(-own), passed = transmittances[sample] * expf(-own);
      by_weight = given[kChannels] + given[kChannels + 1] * distances[sample];
#pragma unroll
      for (int i = 0; i < kChannels; ++i)
        by_weight += given[i] * colors[sample * kChannels + i], colors_grad[sample * kChannels + i] = weight * given[i];
    }
    const float behind = sum_before_lane(weight * by_weight, carried);
    if (real) densities_grad[sample] = runs.step * (passed * by_weight - behind);
  }
}

// How many of each ray's samples have an optical thickness of at most `limit` before them.
extern "C" __global__ void __launch_bounds__(kThreads) count_visible(Runs runs, const float* __restrict__ densities,
                                                                     Number limit, int* __restrict__ visible) {
  const i64 ray = ray_index();
  if (ray >= runs.rays) return;
  const int count = runs.counts[ray];
  float thickness = 0;
  int found = 0;
  for (int first = 0; first < count && thickness <= limit; first += kWarp) {
    const bool real = first + lane_index() < count;
    const float before = sum_before_lane(real ? densities[runs.starts[ray] + first + lane_index()] * runs.step : 0, thickness);
    found += __popc(__ballot_sync(kAllLanes, real && before <= limit));
  }
  if (lane_index() == 0) visible[ray] = found;
}
