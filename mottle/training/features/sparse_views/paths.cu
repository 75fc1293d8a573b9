// Semi-global matching: the cheapest path to each depth of each pixel, from both ends of a row or a column.
// Settings: kMostPlanes, kSlopeCost.
#include "gpu/primitives.cuh"

constexpr float kNever = 1e30f;

// A warp for each line of `length` pixels. Pixel i of line l is number l * across + i * along, and has so many
// `planes` in `costs` and `total`. `jumps` [lines, length - 1] is the cost of any change of depth between two pixels.
extern "C" __global__ void add_paths(const float* costs, const float* jumps, int length, int across, int along,
                                     int planes, float* total) {
  constexpr int kEach = (kMostPlanes + kWarp - 1) / kWarp;
  __shared__ float last[kEach * kWarp + 2];  // with a plane that is never taken at each end
  const float* own_jumps = jumps + i64(blockIdx.x) * (length - 1);
  if (threadIdx.x == 0) last[0] = last[kEach * kWarp + 1] = kNever;

  for (int backward = 0; backward < 2; ++backward) {
    for (int step = 0; step < length; ++step) {
      const int pixel = backward ? length - 1 - step : step;
      const i64 first = (i64(blockIdx.x) * across + i64(pixel) * along) * planes;
      const float jump = step ? own_jumps[pixel - 1 + backward] : 0;
      float paths[kEach], least = kNever;
#pragma unroll
      for (int k = 0; k < kEach; ++k) {
        const int plane = k * kWarp + threadIdx.x;
        paths[k] = kNever;
        if (plane < planes) {
          paths[k] = costs[first + plane];
          if (step) paths[k] += fminf(fminf(last[plane + 1], fminf(last[plane], last[plane + 2]) + kSlopeCost), jump);
          total[first + plane] += paths[k];
        }
        least = fminf(least, paths[k]);
      }
      for (int distance = kWarp / 2; distance > 0; distance /= 2)
        least = fminf(least, __shfl_xor_sync(kAllLanes, least, distance));
      __syncthreads();
#pragma unroll
      for (int k = 0; k < kEach; ++k) last[k * kWarp + threadIdx.x + 1] = paths[k] - least;
      __syncthreads();
    }
  }
}
