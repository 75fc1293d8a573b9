// L1 + SSIM against an 8-bit photo, and its gradient, in one pass (metrics/images.py is the definition).
//
// One block per channel of a 32x32 tile. SSIM at a pixel depends on an 11x11 window, and a pixel's gradient
// on SSIM in such a window, so the block reads 52x52 pixels and blurs four times, in shared memory:
//
//   moments, down (42x52) -> across, then SSIM's derivatives (42x42) -> across (42x32) -> down (32x32)
//
// In each, a thread slides along a run of outputs, so that it loads an input once for up to 11 products.
//
// Settings: kThreads, kLayered (photos may have alpha and masks), kSide, kRadius, kWindow(i), kC1, kC2.
#include "rasterizer/cuda/arrays.cuh"
#include "training/cuda/sample.cuh"

constexpr int kTaps = 2 * kRadius + 1;
constexpr int kMiddle = kSide + 2 * kRadius;
constexpr int kOuter = kSide + 4 * kRadius;

// out[i] = sum over taps of window[tap] * input(i + tap), for kPlanes planes at once.
template <int kRun, int kPlanes>
struct BlurredRun {
  float at[kRun][kPlanes] = {};

  template <class Input>
  __device__ explicit BlurredRun(Input input) {
#pragma unroll
    for (int i = 0; i < kRun + kTaps - 1; ++i) {
      Floats<kPlanes> values = input(i);
#pragma unroll
      for (int out = 0; out < kRun; ++out)
        if (i >= out && i - out < kTaps)
#pragma unroll
          for (int plane = 0; plane < kPlanes; ++plane) at[out][plane] += kWindow(i - out) * values.at[plane];
    }
  }
};

struct Similarity {
  float ssim, by_mean, by_squares, by_product;
};

// From the local means of x, y, x^2 + y^2 and x y; the derivatives are by those that hold x.
__device__ inline Similarity similarity(const float (&means)[4]) {
  float x = means[0], y = means[1], squares = x * x + y * y;
  float a = 2 * x * y + kC1, b = 2 * (means[3] - x * y) + kC2;
  float over_c = fast_reciprocal(squares + kC1), over_d = fast_reciprocal(means[2] - squares + kC2);
  float ssim = a * b * over_c * over_d;
  return {ssim, 2 * (y * (b - a) * over_c * over_d - x * ssim * (over_c - over_d)), -ssim * over_d,
          2 * a * over_c * over_d};
}

// `image` and `gradient` are [height][width][3]. The loss is added to `*loss`.
extern "C" __global__ void __launch_bounds__(kThreads) photometric_loss(const float* __restrict__ image,
                                                                        const Wanted* __restrict__ target,
                                                                        Extent extent,
                                                                        float* __restrict__ gradient,
                                                                        float* loss) {
  // Odd row lengths keep threads on different rows in different banks.
  __shared__ union {
    float moments[4][kMiddle][kOuter + 1];
    struct {
      float derivatives[3][kMiddle][kMiddle + 1], blurred[3][kMiddle][kSide + 1];
    } later;
  } shared;

  const int width = extent.width(), height = extent.height();
  const int channel = blockIdx.x % 3, left = blockIdx.x / 3 * kSide, top = blockIdx.y * kSide;
  if (left >= width || top >= height) return;
  const Pixels photo = target->pixels;
  const float background_change = target->background_change[channel], ssim_weight = target->ssim_weight;
  auto inside = [=](int x, int y) { return u32(x) < u32(width) && u32(y) < u32(height); };
  auto sample = [&](int x, int y) {
    return Sample(image, photo, background_change, inside(x, y), i64(y) * width + x, channel);
  };
  float sum = 0;

  {
    constexpr int kRuns = kThreads / kOuter, kRun = (kMiddle + kRuns - 1) / kRuns;
    int column = threadIdx.x % kOuter, first = threadIdx.x / kOuter * kRun;
    if (threadIdx.x < kRuns * kOuter) {
      int x = left + column - 2 * kRadius, y = top + first - 2 * kRadius;
      auto blurred = [&](auto sample_at) {
        return BlurredRun<kRun, 4>([&](int i) {
          Sample s = sample_at(i);
          return Floats<4>{{s.drawn, s.wanted, s.drawn * s.drawn + s.wanted * s.wanted, s.drawn * s.wanted}};
        });
      };
      // Most blocks lie well inside the image, and testing each pixel would cost a third of this part.
      const int corner_x = left - 2 * kRadius, corner_y = top - 2 * kRadius;
      const bool interior =
          inside(corner_x, corner_y) && inside(corner_x + kOuter, corner_y + kRuns * kRun + kTaps);
      const Pixels from = photo.from(i64(y) * width + x, channel);
      const float* drawn = image + 3 * (i64(y) * width + x) + channel;
      const auto run =
          interior
              ? blurred([&](int i) { return Sample(drawn, from, background_change, true, i * width, 0); })
              : blurred([&](int i) { return sample(x, y + i); });
#pragma unroll
      for (int i = 0; i < kRun; ++i)
#pragma unroll
        for (int plane = 0; plane < 4; ++plane)
          if (first + i < kMiddle) shared.moments[plane][first + i][column] = run.at[i][plane];
    }
  }
  __syncthreads();
  {
    constexpr int kRun = 7;
    static_assert(kMiddle % kRun == 0 && kMiddle * kMiddle / kRun <= kThreads, "one run a thread");
    bool working = threadIdx.x < kMiddle * kMiddle / kRun;
    int row = threadIdx.x % kMiddle, first = working ? threadIdx.x / kMiddle * kRun : 0;
    BlurredRun<kRun, 4> run([&](int i) {
      auto& from = shared.moments;
      return Floats<4>{{from[0][row][first + i], from[1][row][first + i], from[2][row][first + i],
                        from[3][row][first + i]}};
    });
    __syncthreads();  // the derivatives overwrite the moments
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (!working) break;
      int column = first + i;
      bool counted = inside(left + column - kRadius, top + row - kRadius);
      Similarity s = counted ? similarity(run.at[i]) : Similarity{};
      if (counted && u32(column - kRadius) < kSide && u32(row - kRadius) < kSide)
        sum += ssim_weight * (1 - s.ssim);
      auto& to = shared.later.derivatives;
      to[0][row][column] = s.by_mean, to[1][row][column] = s.by_squares, to[2][row][column] = s.by_product;
    }
  }
  __syncthreads();
  {
    constexpr int kRun = 8;
    int row = threadIdx.x % kMiddle, first = threadIdx.x / kMiddle * kRun;
    if (first < kSide) {
      BlurredRun<kRun, 3> run([&](int i) {
        auto& from = shared.later.derivatives;
        return Floats<3>{{from[0][row][first + i], from[1][row][first + i], from[2][row][first + i]}};
      });
#pragma unroll
      for (int i = 0; i < kRun; ++i)
#pragma unroll
        for (int plane = 0; plane < 3; ++plane)
          shared.later.blurred[plane][row][first + i] = run.at[i][plane];
    }
  }
  __syncthreads();

  constexpr int kRun = kSide * kSide / kThreads;
  const int column = threadIdx.x % kSide, first = threadIdx.x / kSide * kRun;
  const float per_value = 1 / (3.f * width * height);
  BlurredRun<kRun, 3> run([&](int i) {
    auto& from = shared.later.blurred;
    return Floats<3>{{from[0][first + i][column], from[1][first + i][column], from[2][first + i][column]}};
  });
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (!inside(left + column, top + first + i)) continue;
    Sample s = sample(left + column, top + first + i);
    float by_ssim = run.at[i][0] + 2 * s.drawn * run.at[i][1] + s.wanted * run.at[i][2];
    float slope = (1 - ssim_weight) * ((s.drawn > s.wanted) - (s.drawn < s.wanted)) - ssim_weight * by_ssim;
    gradient[(i64(top + first + i) * width + left + column) * 3 + channel] =
        s.has_gradient ? per_value * slope : 0;
    sum += (1 - ssim_weight) * fabsf(s.drawn - s.wanted);
  }
  sum = block_sum<kThreads>(sum);
  if (threadIdx.x == 0) atomicAdd(loss, sum * per_value);
}
