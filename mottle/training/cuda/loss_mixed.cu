// loss.cu in mixed precision: each blur is a product with a band matrix of halves, on tensor cores.
//
// A warp takes one channel of a tile, and crosses it 16 columns at a time. Each product leaves its result in
// the layout in which the next one takes it, so there is no shared memory:
//
//   moments, down -> across, then SSIM's derivatives -> across -> down
//
// Halves have too few bits for the usual moments. These are of the difference d = x - y, which is small, and
// of the sum s = x + y, less its mean over the tile. With A = mean(x)^2 + mean(y)^2 + C1 and B = (var(s) +
// var(d)) / 2 + C2:
//
//   SSIM = (1 - mean(d)^2 / A) (1 - var(d) / B)
//
// Only var(s) then loses bits, and it merely weights the rest.
//
// Settings: kThreads, kBands (of 16 rows, in which SSIM is computed), kBlocks (that a multiprocessor runs at
// once), and those of loss.cu.
#include "gpu/half_matrices.cuh"
#include "rasterizer/cuda/arrays.cuh"
#include "training/cuda/sample.cuh"

constexpr int kDown = 16 * kBands - 2 * kRadius;  // the rows of a tile
constexpr float kBrightest = 8;                   // as SSIM sees it, so that no derivative overflows
static_assert(kThreads == 3 * kWarp && kRadius == 5);

// Eight by eight values lie in one `Halves` of each lane: two neighbours, in the line of its group.
struct Window {
  Halves at[3];  // the band matrix, by its distance from the diagonal in steps of 8

  __device__ Window() {
    float own = 0;
#pragma unroll
    for (int tap = 0; tap <= 2 * kRadius; ++tap) own = tap == lane_index() ? kWindow(tap) : own;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const int tap = 8 * i + 2 * lane_in_group() - lane_group();  // lanes past the window hold zeros
      at[i] = halves(__shfl_sync(kAllLanes, own, tap & 31), __shfl_sync(kAllLanes, own, (tap + 1) & 31));
    }
  }

  // Of 8 lines with 32 values each. The 16 results of a line come transposed, as the left factor's rows.
  __device__ Floats<4> transposing(Halves a, Halves b, Halves c, Halves d, Floats<4> sums = {}) const {
    multiply_add_halves(sums.at, {{at[0], {}, at[1], at[0]}}, {a, b});
    multiply_add_halves(sums.at, {{at[2], at[1], {}, at[2]}}, {c, d});
    return sums;
  }

  struct Lines {  // 16, with 8 values each
    Halves first, second;

    __device__ static Lines of(const Floats<4>& v) {
      return {halves(v.at[0], v.at[1]), halves(v.at[2], v.at[3])};
    }
  };

  // Of 16 lines with 24 values each, which give 8 results.
  __device__ Floats<4> along(Lines a, Lines b, Lines c) const {
    Floats<4> sums = {};
    multiply_add_halves(sums.at, {{a.first, a.second, b.first, b.second}}, {at[0], at[1]});
    multiply_add_halves(sums.at, {{b.first, b.second, c.first, c.second}}, {{}, at[2]});
    return sums;
  }
};
using Lines = Window::Lines;

enum Moment { kDifference, kSum, kDifference2, kSum2, kMoments };
enum Derivative { kByMeans, kByDifference2, kBySum2, kDerivatives };

struct Similarity {
  float ssim, by[kDerivatives];
};

// From the local means of the moments. `offset` is what was taken from the sum.
__device__ inline Similarity similarity(float d, float s, float d2, float s2, float offset) {
  const float var_d = d2 - d * d, var_s = fmaxf(s2 - s * s, 0), sum = s + offset;
  const float over_a = fast_reciprocal((sum * sum + d * d) / 2 + kC1);
  const float over_b = fast_reciprocal((var_s + fmaxf(var_d, 0)) / 2 + kC2);
  const float shift = d * over_a, spread = var_d * over_b, luminance = 1 - d * shift, structure = 1 - spread;
  const float by_sum2 = luminance * over_b * spread / 2, by_difference2 = by_sum2 - luminance * over_b;
  const float by_means = structure * shift * (shift * (d + sum) - 2) - 2 * (d * by_difference2 + s * by_sum2);
  return {luminance * structure, {by_means, by_difference2, by_sum2}};
}

// A lane's pixels in 16 columns: two columns, 8 apart, with two rows in every 8.
struct LanePixels {
  const float* image;
  Pixels photo;
  float background_change;
  int width;
  u32 inside_in[2];  // for each column, a bit for each row

  // A bit for each of the 2 `parts` rows from `y` on that lies in the image.
  __device__ static u32 rows_inside(int y, int parts, int height) {
    u32 bits = 0;
    for (int i = 0; i < 2 * parts; ++i) bits |= (u32(y + i / 2 * 8 + i % 2) < u32(height)) << i;
    return bits;
  }

  __device__ LanePixels at(int x, int y, u32 rows, int channel) const {
    const i64 pixel = i64(y) * width + x;
    return {settled(image + 3 * pixel + channel),
            photo.from(pixel, channel),
            background_change,
            width,
            {u32(x) < u32(width) ? rows : 0, u32(x + 8) < u32(width) ? rows : 0}};
  }
  __device__ bool inside(int column, int row) const { return inside_in[column] >> row & 1; }
  __device__ i64 index(int column, int row) const { return i64(row / 2 * 8 + row % 2) * width + 8 * column; }
  __device__ Sample operator()(int column, int row) const {
    return Sample(image, photo, background_change, inside(column, row), index(column, row), 0);
  }
};

// `image` and `gradient` are [height][width][3]. The loss is added to `*loss`. A tile has `across`
// columns, which is a multiple of 16.
extern "C" __global__ void __launch_bounds__(kThreads, kBlocks) photometric_loss_mixed(
    const float* __restrict__ image, const Wanted* __restrict__ target, Extent extent, int across,
    float* __restrict__ gradient, float* loss) {
  const int width = extent.width(), height = extent.height();
  const int channel = warp_index(), left = blockIdx.x * across, top = blockIdx.y * kDown;
  if (left >= width || top >= height) return;
  const LanePixels whole = {image, target->pixels, target->background_change[channel], width};
  const float ssim_weight = target->ssim_weight, per_value = 1 / (3.f * width * height);
  const int g = lane_group(), t = 2 * lane_in_group();
  const int some_x = left + (4 * g + t / 2) * min(across, width - left) / kWarp;
  const float some = whole.at(some_x, top + t * min(kDown, height - top) / 8, 1, channel)(0, 0).wanted;
  const float offset = 2 * warp_sum(some) / kWarp;
  const u32 rows_read = LanePixels::rows_inside(top - 2 * kRadius + t, 2 * kBands + 2, height);
  const u32 rows_written = LanePixels::rows_inside(top + t, 2 * kBands - 1, min(top + kDown, height));
  const Window window;

  // Both hold four times 8 columns: the last two of the step before, and the two of this one.
  Lines moments[kMoments][kBands][4] = {}, derivatives[kDerivatives][kBands][4] = {};
  float sum = 0;
#pragma unroll 1
  for (int first = -32; first < min(across, width - left); first += 16) {  // of the columns that it finishes
    const LanePixels read =
        whole.at(left + first + 32 - 2 * kRadius + g, top - 2 * kRadius + t, rows_read, channel);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Halves values[kMoments][2 * kBands + 2], lost[2 * kBands + 2];
#pragma unroll
      for (int i = 0; i < 2 * kBands + 2; ++i) {
        const Sample a = read(half, 2 * i), b = read(half, 2 * i + 1);
        const float upper = fminf(a.drawn, kBrightest), lower = fminf(b.drawn, kBrightest);
        const Halves d = halves(upper - a.wanted, lower - b.wanted);
        const Halves s = halves(upper + a.wanted - offset, lower + b.wanted - offset);
        values[kDifference][i] = d, values[kDifference2][i] = product(d, d);
        values[kSum][i] = s, values[kSum2][i] = product(s, s);
        lost[i] = fused(s, s, negated(values[kSum2][i]));
      }
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        Floats<4> down[kMoments];
#pragma unroll
        for (int plane = 0; plane < kMoments; ++plane) {
          const Halves* v = values[plane] + 2 * band;
          down[plane] = window.transposing(v[0], v[1], v[2], v[3]);
        }
        // For var(s), the squares get back what their rounding lost, and follow the rounding of the means.
        const Halves* v = lost + 2 * band;
        down[kSum2] = window.transposing(v[0], v[1], v[2], v[3], down[kSum2]);
        const Lines means = Lines::of(down[kSum]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float mean = down[kSum].at[i], rounded = floats(i / 2 ? means.second : means.first).at[i % 2];
          down[kSum2].at[i] += 2 * mean * (rounded - mean);
        }
#pragma unroll
        for (int plane = 0; plane < kMoments; ++plane) {
          Lines* lines = moments[plane][band] + half;
          lines[0] = lines[2], lines[2] = Lines::of(down[plane]);
        }
      }
    }
    if (first < -16) continue;

#pragma unroll
    for (int band = 0; band < kBands; ++band)
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Floats<4> means[kMoments], by[kDerivatives];
#pragma unroll
        for (int plane = 0; plane < kMoments; ++plane) {
          const Lines* lines = moments[plane][band] + half;
          means[plane] = window.along(lines[0], lines[1], lines[2]);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int column = first + 16 - kRadius + 8 * half + t + i % 2,
                    row = 16 * band - kRadius + g + i / 2 * 8;
          const Similarity s =
              similarity(means[0].at[i], means[1].at[i], means[2].at[i], means[3].at[i], offset);
          const bool counted = u32(left + column) < u32(width) && u32(top + row) < u32(height);
          if (counted && u32(column) < u32(across) && u32(row) < kDown) sum += ssim_weight * (1 - s.ssim);
#pragma unroll
          for (int plane = 0; plane < kDerivatives; ++plane) by[plane].at[i] = counted ? s.by[plane] : 0;
        }
#pragma unroll
        for (int plane = 0; plane < kDerivatives; ++plane) {
          Lines* lines = derivatives[plane][band] + half;
          lines[0] = lines[2], lines[2] = Lines::of(by[plane]);
        }
      }
    if (first < 0) continue;

    const LanePixels own = whole.at(left + first + g, top + t, rows_written, channel);
    float* const own_gradient = settled(gradient + (own.image - image));
    Lines blurred[kDerivatives][2 * kBands + 1] = {};  // by 8 rows; its lines are columns
#pragma unroll
    for (int plane = 0; plane < kDerivatives; ++plane)
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        const Lines* v = derivatives[plane][band];
        blurred[plane][2 * band] =
            Lines::of(window.transposing(v[0].first, v[1].first, v[2].first, v[3].first));
        blurred[plane][2 * band + 1] =
            Lines::of(window.transposing(v[0].second, v[1].second, v[2].second, v[3].second));
      }
#pragma unroll
    for (int part = 0; part < 2 * kBands - 1; ++part) {
      Floats<4> by[kDerivatives];
#pragma unroll
      for (int plane = 0; plane < kDerivatives; ++plane)
        by[plane] = window.along(blurred[plane][part], blurred[plane][part + 1], blurred[plane][part + 2]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int column = i / 2, row = 2 * part + i % 2;
        const Sample s = own(column, row);
        const float drawn = fminf(s.drawn, kBrightest), d = drawn - s.wanted;
        const float by_ssim = by[kByMeans].at[i] + 2 * (d * by[kByDifference2].at[i] +
                                                        (drawn + s.wanted - offset) * by[kBySum2].at[i]);
        const float slope = (1 - ssim_weight) * ((d > 0) - (d < 0)) - ssim_weight * by_ssim;
        if (own.inside(column, row))
          own_gradient[3 * own.index(column, row)] = s.has_gradient ? per_value * slope : 0;
        sum += (1 - ssim_weight) * fabsf(s.drawn - s.wanted);
      }
    }
  }
  sum = warp_sum(sum);
  if (lane_index() == 0) atomicAdd(loss, sum * per_value);
}
