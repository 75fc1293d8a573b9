// The squared error of distortion.py, with its gradient, in one pass.
//
// Settings: kThreads.
#include "gpu/primitives.cuh"

struct Picture {
  const float *color, *alpha, *exposure, *background, *plain_background;
  const unsigned char *photo, *photo_alpha, *keep;  // the last two may be null
  i64 pixels;
};

// Any number of blocks share the pixels. `numbers` are the loss's factor and the largest error that is squared.
extern "C" __global__ void __launch_bounds__(kThreads) squared_error(Picture in, const float* __restrict__ numbers,
    float* loss, float* __restrict__ by_color, float* __restrict__ by_alpha) {
  const float factor = numbers[0] / (3 * in.pixels), limit = numbers[1];
  float sum = 0;
  for (i64 pixel = i64(blockIdx.x) * kThreads + threadIdx.x; pixel < in.pixels; pixel += gridDim.x * kThreads) {
    const float light = 1 - in.alpha[pixel], clear = in.photo_alpha ? 255 - in.photo_alpha[pixel] : 0;
    const bool kept = !in.keep || in.keep[pixel];
    float by_light = 0;
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
      const i64 at = 3 * pixel + channel;
      const float behind = in.background[channel], drawn = in.color[at] * in.exposure[channel] + light * behind;
      const float wanted = in.photo[at] + clear * (behind - in.plain_background[channel]);
      const bool settled = wanted >= 255 && drawn > 1;
      const float error = kept ? (settled ? 1 : drawn) - wanted / 255 : 0;
      const float slope = clamp(error, -limit, limit), pull = settled ? 0 : slope;
      sum += slope * (error - slope / 2);
      by_color[at] = factor * pull * in.exposure[channel];
      by_light += factor * pull * behind;
    }
    by_alpha[pixel] = -by_light;
  }
  sum = block_sum<kThreads>(sum);
  if (threadIdx.x == 0) atomicAdd(loss, factor * sum);
}
