// The per-pixel cache of 3DGS-LM, for pixel_cache.py: a record for each pixel that takes a splat, sorted by splat.
//
// A record is three words, in three arrays: the pixel, and then the blend weight w and the derivatives a of the three
// channels by log(alpha), as bfloat16. Colours alone need only the first two words. A run is up to kRun records of one
// splat, and takes kTeam lanes, so a splat's values are read once for the run and its sums reduced once.
#include "rasterizer/cuda/arrays.cuh"

constexpr int kTeam = 8;

struct Records {
  u32 *pixels, *first, *second;
};

struct Run {
  int row, start, end;
};

struct Record {
  int x, y;
  float weight, by_log_alpha[3] = {};

  __device__ Record(const Records& records, int at) {
    u32 pixel = records.pixels[at], first = records.first[at];
    x = pixel & 0xffff, y = pixel >> 16, weight = __uint_as_float(first << 16);
    if (!kShapes) return;
    u32 second = records.second[at];
    by_log_alpha[0] = __uint_as_float(first & 0xffff0000u);
    by_log_alpha[1] = __uint_as_float(second << 16), by_log_alpha[2] = __uint_as_float(second & 0xffff0000u);
  }

  __device__ float u(const Geometry& g) const { return g.u_dx * (x + 0.5f - g.x) + g.u_dy * (y + 0.5f - g.y); }
  __device__ float v(const Geometry& g) const { return g.v_dy * (y + 0.5f - g.y); }
};

__device__ inline u32 paired(float low, float high) {
  return (__float_as_uint(low) + 0x8000u) >> 16 | (__float_as_uint(high) + 0x8000u) & 0xffff0000u;
}

// A thread for each pixel of a tile. It advances each splat's cursor, and fills the records if there are any.
extern "C" __global__ void walk(const Geometry* geometry, const float* colors, const u32* rows, const int* ranges,
                                int width, int height, const float* picture, int* cursors, Records records) {
  int across = (width + kTile - 1) / kTile;
  int x = blockIdx.x % across * kTile + threadIdx.x % kTile, y = blockIdx.x / across * kTile + threadIdx.x / kTile;
  float light = x < width && y < height, behind[3] = {};
  for (int channel = 0; channel < 3 && light > 0; ++channel) behind[channel] = picture[3 * (y * width + x) + channel];
  for (int at = ranges[2 * blockIdx.x]; at < ranges[2 * blockIdx.x + 1]; ++at) {
    u32 row = rows[at];
    Geometry g = geometry[row];
    float dy = y + 0.5f - g.y, u = g.u_dx * (x + 0.5f - g.x) + g.u_dy * dy, v = g.v_dy * dy;
    float coverage = fast_exp2(g.reach + kLog2MinAlpha - u * u - v * v), alpha = fminf(coverage, kMaxAlpha);
    bool takes = coverage >= kMinAlpha && light >= kMinTransmittance;
    u32 takers = __ballot_sync(kAllLanes, takes);
    if (!takers) continue;
    int place = lane_index() == 0 ? atomicAdd(cursors + row, __popc(takers)) : 0;
    place = __shfl_sync(kAllLanes, place, 0) + count_lower_lanes(takers);
    if (!takes) continue;
    float weight = alpha * light, a[3];
    for (int channel = 0; channel < 3; ++channel) {
      float own = weight * colors[4 * row + channel];
      behind[channel] -= own;
      a[channel] = coverage <= kMaxAlpha ? own - behind[channel] * alpha / (1 - alpha) : 0;
    }
    light -= weight;
    if (!records.pixels) continue;
    records.pixels[place] = y << 16 | x;
    records.first[place] = paired(weight, a[0]), records.second[place] = paired(a[1], a[2]);
  }
}

__device__ inline Run own_run(const Run* runs, int count) {
  int index = (blockIdx.x * kThreads + threadIdx.x) / kTeam;
  return index < count ? runs[index] : Run{};
}

// Adds J p into `image` [H, W, 4]. `tangents` are those of `project_tangent`.
extern "C" __global__ void push(const Run* runs, int count, Records records, const Geometry* geometry,
                                const float* tangents, int width, float* image) {
  constexpr int kSize = kShapes ? 12 : 4;
  Run run = own_run(runs, count);
  Geometry g = geometry[run.row];
  Floats<kSize> t = load<kSize>(tangents + i64(run.row) * kSize);
#pragma unroll 4
  for (int at = run.start + threadIdx.x % kTeam; at < run.end; at += kTeam) {
    Record r(records, at);
    float log_alpha = 0;
    if constexpr (kShapes) {
      const float *k = t.at + 6, u = r.u(g), v = r.v(g);
      log_alpha = k[0] + v * (k[2] + v * k[5]) + u * (k[1] + v * k[4] + u * k[3]);
    }
    auto change = [&](int channel) { return r.weight * t.at[channel] + r.by_log_alpha[channel] * log_alpha; };
    atomic_add4(image + 4 * (r.y * width + r.x), change(0), change(1), change(2), 0);
  }
}

// Adds J^T `image` [H, W, 4] into the splats' gradients.
extern "C" __global__ void pull(const Run* runs, int count, Records records, const Geometry* geometry, int width,
                                const float* image, GeometryGrad* geometry_grad, float* colors_grad) {
  Run run = own_run(runs, count);
  Geometry g = geometry[run.row];
  float s[9] = {};  // by the colours, and then as in GeometryGrad
#pragma unroll 4
  for (int at = run.start + threadIdx.x % kTeam; at < run.end; at += kTeam) {
    Record r(records, at);
    Floats<4> given = load<4>(image + 4 * (r.y * width + r.x));
    float q = 0, u = r.u(g), zx = 2 * kLn2 * g.u_dx * u, zy = 2 * kLn2 * (g.u_dy * u + g.v_dy * r.v(g));
    for (int channel = 0; channel < 3; ++channel)
      s[channel] += r.weight * given.at[channel], q += r.by_log_alpha[channel] * given.at[channel];
    if (kShapes)
      s[3] += q * zx, s[4] += q * zy, s[5] += q * zx * zx, s[6] += q * zx * zy, s[7] += q * zy * zy, s[8] += q;
  }
#pragma unroll
  for (int index = 0; index < (kShapes ? 9 : 3); ++index)
    for (int distance = kTeam / 2; distance > 0; distance /= 2)
      s[index] += __shfl_xor_sync(kAllLanes, s[index], distance);
  if (threadIdx.x % kTeam || run.start == run.end) return;
  atomic_add4(colors_grad + 4 * run.row, s[0], s[1], s[2], 0);
  if (!kShapes) return;
  atomic_add4(&geometry_grad[run.row].x, s[3], s[4], s[5] / 2, s[6]);
  atomic_add4(&geometry_grad[run.row].cov_yy, s[7] / 2, s[8], 0, 0);
}
