// The means of the four losses of `--surface`, and their gradient. losses.py and feature.py are the definition.
// One thread per pixel.
//
// Settings: kThreads, kMinAlpha, kSolid, kThin, kThick, kLeastAlpha, kBackgroundMargin.
#include "rasterizer/cuda/arrays.cuh"
#include "rasterizer/cuda/vector.cuh"

enum Plane { kAlpha, kDepthSum, kMedian, kDistortionPlane, kNormalPlane };
enum Loss { kColorVariance, kHoles, kDistortion, kNormal };

struct Layers {
  const float *color, *shape, *background;
  const unsigned char *photo, *keep;  // `photo` is null if it has alpha, and `keep` if it has no mask
  const View* view;
  i64 width, height, stride, squares;  // the last is the channel that has the squared colours

  __device__ float at(int plane, i64 pixel) const { return shape[plane * width * height + pixel]; }
  __device__ bool kept(i64 pixel) const { return !keep || keep[pixel]; }
  __device__ float depth(i64 pixel) const { return at(kDepthSum, pixel) / fmaxf(at(kAlpha, pixel), kMinAlpha / 2); }
};

// A pixel's normal consistency, and its derivatives by the blended normal and by the inverse depths around it.
struct Consistency {
  float error = 0, by_own = 0, by_right = 0, by_below = 0;  // those by the left and the upper one are opposite
  Vector by_normal = {0, 0, 0};

  __device__ Consistency(const Layers& layers, int x, int y) {
    if (x < 1 || y < 1 || x >= layers.width - 1 || y >= layers.height - 1) return;
    const i64 pixel = y * layers.width + x;
    bool known = layers.kept(pixel);
    auto inverse_depth = [&](i64 offset) {
      const float alpha = layers.at(kAlpha, pixel + offset);
      known = known && alpha > kSolid;
      return alpha / layers.at(kDepthSum, pixel + offset);
    };
    const View& view = *layers.view;
    const float ray_x = (x + 0.5f - view.cx) / view.fx, ray_y = (y + 0.5f - view.cy) / view.fy;
    Vector away = {(inverse_depth(1) - inverse_depth(-1)) * view.fx / 2,
                   (inverse_depth(layers.width) - inverse_depth(-layers.width)) * view.fy / 2, inverse_depth(0)};
    if (!known) return;
    away.z -= away.x * ray_x + away.y * ray_y;
    const Vector normal = {layers.at(kNormalPlane, pixel), layers.at(kNormalPlane + 1, pixel), layers.at(kNormalPlane + 2, pixel)};
    const float inverse_length = rsqrtf(dot(away, away));
    by_normal = inverse_length * away;
    error = layers.at(kAlpha, pixel) + dot(normal, by_normal);
    const Vector by_away = inverse_length * (normal - dot(normal, by_normal) * by_normal);
    by_own = by_away.z, by_right = (by_away.x - by_away.z * ray_x) * view.fx / 2;
    by_below = (by_away.y - by_away.z * ray_y) * view.fy / 2;
  }
};

// The three losses that a pixel has by itself.
struct OwnLosses {
  Vector color;
  float alpha, squares, hole, inverse_depth2, root;

  __device__ OwnLosses(const Layers& layers, i64 pixel) {
    color = vector_at(layers.color + pixel * layers.stride), squares = layers.color[pixel * layers.stride + layers.squares];
    alpha = layers.at(kAlpha, pixel), hole = 0;
    for (int channel = 0; layers.photo && channel < 3; ++channel)
      if (fabsf(layers.photo[3 * pixel + channel] - 255 * layers.background[channel]) > 255 * kBackgroundMargin)
        hole = fmaxf(kLeastAlpha - alpha, 0);
    const float depth = layers.depth(pixel);
    inverse_depth2 = 1 / fmaxf(depth * depth, 1e-30f);
    root = sqrtf(layers.at(kDistortionPlane, pixel) * inverse_depth2 + kThin * kThin);
  }
};

// Adds to the four `means`.
extern "C" __global__ void __launch_bounds__(kThreads) surface_losses(Layers layers, float* means) {
  const i64 pixel = i64(blockIdx.x) * kThreads + threadIdx.x, pixels = layers.width * layers.height;
  float losses[4] = {};
  if (pixel < pixels && layers.kept(pixel)) {
    const OwnLosses own(layers, pixel);
    losses[kColorVariance] = own.alpha * own.squares - dot(own.color, own.color), losses[kHoles] = own.hole;
    losses[kDistortion] = kThick * log1pf((own.root - kThin) / kThick);
    losses[kNormal] = Consistency(layers, int(pixel) % int(layers.width), int(pixel) / int(layers.width)).error;
  }
#pragma unroll
  for (float& loss : losses) loss = block_sum<kThreads>(loss) / pixels;
  if (threadIdx.x == 0) atomic_add4(means, losses[0], losses[1], losses[2], losses[3]);
}

extern "C" __global__ void __launch_bounds__(kThreads) surface_losses_grad(
    Layers layers, const float* __restrict__ means_grad, float* __restrict__ color_grad, float* __restrict__ shape_grad) {
  const i64 pixel = i64(blockIdx.x) * kThreads + threadIdx.x, pixels = layers.width * layers.height;
  if (pixel >= pixels) return;
  const int x = int(pixel) % int(layers.width), y = int(pixel) / int(layers.width);
  const OwnLosses own(layers, pixel);
  const float share = layers.kept(pixel) / float(pixels), by_variance = share * means_grad[kColorVariance];
  float by_alpha = by_variance * own.squares - (own.hole > 0) * share * means_grad[kHoles], by_depth_sum = 0;
  Vector by_normal = {0, 0, 0};
  if (const float by_error = means_grad[kNormal] / pixels; by_error != 0 && own.alpha > kSolid) {
    const Consistency middle(layers, x, y);
    const float by_inverse_depth = by_error * (middle.by_own + Consistency(layers, x - 1, y).by_right - Consistency(layers, x + 1, y).by_right +
                    Consistency(layers, x, y - 1).by_below - Consistency(layers, x, y + 1).by_below);
    const float depth_sum = layers.at(kDepthSum, pixel);
    by_normal = by_error * middle.by_normal, by_alpha += by_inverse_depth / depth_sum;
    by_depth_sum = -by_inverse_depth * own.alpha / (depth_sum * depth_sum);
  }
  const float by_root = share * means_grad[kDistortion] / (1 + (own.root - kThin) / kThick);
  const float planes[] = {by_alpha, by_depth_sum, 0, by_root / (2 * own.root) * own.inverse_depth2, by_normal.x, by_normal.y, by_normal.z};
#pragma unroll
  for (int plane = 0; plane < 7; ++plane) shape_grad[plane * pixels + pixel] = planes[plane];
  for (int channel = 0; channel < layers.stride; ++channel) {
    const i64 at = pixel * layers.stride + channel;
    color_grad[at] = by_variance * (channel < 3 ? -2 * layers.color[at] : channel == layers.squares ? own.alpha : 0);
  }
}
