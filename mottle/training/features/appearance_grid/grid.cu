// A picture through its bilateral grid and vignetting. `corrected` in feature.py is the definition.
//
// A thread walks down kRows pixels of one column. A block lies between the same four nodes throughout, so
// each of its warps has one sum for each of their values.
//
// Settings: kThreads, kNodes, kRows.
#include "rasterizer/cuda/arrays.cuh"
#include "rasterizer/cuda/vector.cuh"

constexpr int kSpans = kNodes - 1;  // between the nodes of one side

struct Correction {
  const float *color, *grid, *vignetting;
  i64 width, height;
};

// A place along one side of the picture.
struct Place {
  int span, pixel, end;
  float step;  // of a pixel, in spans

  // The blocks along a side take its spans in turn.
  __device__ Place(int side, int block, int length, int offset) : span(block % kSpans) {
    const int last = max(side - 1, 1);
    auto start = [=](int span) { return (span * last + kSpans - 1) / kSpans; };
    pixel = start(span) + block / kSpans * length + offset;
    end = span == kSpans - 1 ? side : start(span + 1), step = float(kSpans) / last;
  }

  __device__ float share() const { return pixel * step - span; }                  // of the farther node
  __device__ float from_middle() const { return pixel * step * 2 / kSpans - 1; }  // from -1 to 1
};

struct Walk {
  const Correction& in;
  Place x, y;
  Vector blacks[2], whites[2];  // at the nodes above and below

  __device__ explicit Walk(const Correction& correction)
      : in(correction), x(in.width, blockIdx.x, kThreads, threadIdx.x), y(in.height, blockIdx.y, kRows, 0) {
    auto exp_of = [](Vector v) { return Vector{expf(v.x), expf(v.y), expf(v.z)}; };
    auto node = [this](int level, int down, int across) {
      const float* red = in.grid + index(level, 0, down, across);
      return Vector{red[0], red[kNodes * kNodes], red[2 * kNodes * kNodes]};
    };
#pragma unroll
    for (int down = 0; down < 2; ++down) {
      blacks[down] = between(node(0, down, 0), node(0, down, 1), x.share());
      whites[down] = between(exp_of(node(1, down, 0)), exp_of(node(1, down, 1)), x.share());
    }
  }

  __device__ static Vector between(Vector a, Vector b, float share) { return a + share * (b - a); }
  __device__ int index(int level, int channel, int down, int across) const {
    return ((3 * level + channel) * kNodes + y.span + down) * kNodes + x.span + across;
  }

  struct Pixel {
    i64 at;
    Vector color, black, range;
    float down, gain, powers[2];  // those of the radius, less their means

    __device__ Vector corrected() const { return gain * (black + range * color); }
  };

  // The picture's means of r^2 and r^4 are given.
  template <class Visit>
  __device__ void for_each_pixel(float mean2, float mean4, Visit visit) const {
    if (x.pixel >= x.end) return;
    const float width = in.width, height = in.height, across = width * x.from_middle();
    const float per_square = 1 / (width * width + height * height), a = in.vignetting[0],
                b = in.vignetting[1];
    Place row = y;
#pragma unroll 4
    for (const int end = min(y.pixel + kRows, y.end); row.pixel < end; ++row.pixel) {
      const i64 at = 3 * (row.pixel * in.width + x.pixel);
      const float down = height * row.from_middle(), square = (across * across + down * down) * per_square;
      const float powers[] = {square - mean2, square * square - mean4};
      const Vector black = between(blacks[0], blacks[1], row.share());
      visit(Pixel{at,
                  vector_at(in.color + at),
                  black,
                  between(whites[0], whites[1], row.share()) - black,
                  row.share(),
                  expf(a * powers[0] + b * powers[1]),
                  {powers[0], powers[1]}});
    }
  }
};

extern "C" __global__ void __launch_bounds__(kThreads) correct(Correction in, float mean2, float mean4,
                                                               float* __restrict__ image) {
  Walk(in).for_each_pixel(mean2, mean4, [=](const Walk::Pixel& p) { put(image + p.at, p.corrected()); });
}

// It adds to `by_grid` and `by_vignetting`.
extern "C" __global__ void __launch_bounds__(kThreads) correct_grad(Correction in, float mean2, float mean4,
                                                                    const float* __restrict__ by_image,
                                                                    float* __restrict__ by_color,
                                                                    float* by_grid, float* by_vignetting) {
  const Walk walk(in);
  Vector sums[2][2] = {};  // by level, for the nodes above and below
  float by_powers[2] = {};
  walk.for_each_pixel(mean2, mean4, [&](const Walk::Pixel& p) {
    const Vector g = vector_at(by_image + p.at), by_white = p.gain * g * p.color,
                 by_black = p.gain * g - by_white;
    put(by_color + p.at, p.gain * g * p.range);
    sums[0][0] = sums[0][0] + (1 - p.down) * by_black, sums[0][1] = sums[0][1] + p.down * by_black;
    sums[1][0] = sums[1][0] + (1 - p.down) * by_white, sums[1][1] = sums[1][1] + p.down * by_white;
    const float by_log_gain = dot(g, p.corrected());
    by_powers[0] += by_log_gain * p.powers[0], by_powers[1] += by_log_gain * p.powers[1];
  });

  // Each lane keeps one of the sums: 24 of the nodes, and then the two of the vignetting.
  const int lane = lane_index();
  float own = 0;
#pragma unroll
  for (int i = 0; i < 26; ++i) {
    const Vector& three = sums[i / 12 % 2][i / 2 % 2];
    const float value = i / 4 % 3 == 0 ? three.x : i / 4 % 3 == 1 ? three.y : three.z;
    const float sum =
        warp_sum(i >= 24 ? by_powers[i % 2] : value * (i % 2 ? walk.x.share() : 1 - walk.x.share()));
    if (i == lane) own = sum;
  }
  if (lane < 24) {
    const int index = walk.index(lane / 12, lane / 4 % 3, lane / 2 % 2, lane % 2);
    atomicAdd(by_grid + index, lane < 12 ? own : own * expf(in.grid[index]));
  } else if (lane < 26) {
    atomicAdd(by_vignetting + lane % 2, own);
  }
}
