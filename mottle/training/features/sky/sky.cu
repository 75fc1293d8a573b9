// The sky behind a picture, and the penalty on what covers it. `drawn` in feature.py is the definition.
//
// A warp takes one cell of the photo's mask, in which the sky has one colour.
//
// Settings: kThreads, kTexels, kRim, kSky (the label).
#include "rasterizer/cuda/arrays.cuh"
#include "rasterizer/cuda/vector.cuh"

struct Sky {
  const float *color, *alpha, *texels;
  const View* view;
  const float *center, *axes, *weights;
  const signed char* labels;
  i64 width, height, cell_size;
};

struct Cell {
  int left, top, width, height, label;
  float share;  // of the penalty, that one pixel's alpha has
  int texel;    // the upper left of the four
  float right, down;

  __device__ Cell(const Sky& sky, float radius, int index) {
    const int size = sky.cell_size, across = (sky.width + size - 1) / size,
              rows = (sky.height + size - 1) / size;
    left = index % across * size, top = index / across * size;
    width = min(size, int(sky.width) - left), height = max(min(size, int(sky.height) - top), 0);
    label = height ? sky.labels[index] : 0;
    share = sky.weights[label + 1] / (float(across * rows) * max(width * height, 1));

    const View& view = *sky.view;
    auto unit = [](Vector v) { return rsqrtf(dot(v, v)) * v; };
    const float x = (left + size / 2.f - view.cx) / view.fx, y = (top + size / 2.f - view.cy) / view.fy;
    const Vector ray =
        unit(x * vector_at(view.rotation[0]) + y * vector_at(view.rotation[1]) + vector_at(view.rotation[2]));
    const Vector direction = unit(ray + (1 / radius) * (vector_at(view.position) - vector_at(sky.center)));
    const Vector local =
        Matrix{vector_at(sky.axes), vector_at(sky.axes + 3), vector_at(sky.axes + 6)}.times(direction);
    const float scale = 1 / fmaxf(fmaxf(kRim * (1 + local.z), hypotf(local.x, local.y)), 1e-9f);
    auto place = [](float at) { return clamp(((at + 1) * kTexels - 1) / 2, 0, kTexels - 1); };
    const float u = place(scale * local.x), v = place(scale * local.y);
    const int column = min(int(u), kTexels - 2), row = min(int(v), kTexels - 2);
    texel = row * kTexels + column, right = u - column, down = v - row;
  }

  __device__ int at(int corner) const { return texel + corner / 2 * kTexels + corner % 2; }
  __device__ float weight(int corner) const {
    return (corner % 2 ? right : 1 - right) * (corner / 2 ? down : 1 - down);
  }

  __device__ Vector color(const float* texels) const {
    Vector sum = {0, 0, 0};
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const float* red = texels + at(corner);
      sum = sum + weight(corner) * Vector{red[0], red[kTexels * kTexels], red[2 * kTexels * kTexels]};
    }
    return sum;
  }

  template <class Visit>
  __device__ void for_each_pixel(const Sky& sky, Visit visit) const {
    for (int i = lane_index(); i < width * height; i += kWarp)
      visit((top + i / width) * sky.width + left + i % width);
  }
};

// It adds to `*penalty`.
extern "C" __global__ void __launch_bounds__(kThreads) draw_sky(Sky sky, float radius,
                                                                float* __restrict__ image, float* penalty) {
  const Cell cell(sky, radius, blockIdx.x * (kThreads / kWarp) + warp_index());
  const Vector behind = cell.color(sky.texels);
  float sum = 0;
  cell.for_each_pixel(sky, [&](i64 pixel) {
    const float alpha = sky.alpha[pixel];
    put(image + 3 * pixel, vector_at(sky.color + 3 * pixel) + (1 - alpha) * behind);
    sum += cell.share * alpha;
  });
  sum = block_sum<kThreads>(sum);
  if (threadIdx.x == 0) atomicAdd(penalty, sum);
}

// It adds to `by_texels`. The gradient of the colour is that of the image.
extern "C" __global__ void __launch_bounds__(kThreads) draw_sky_grad(Sky sky, float radius,
                                                                     const float* __restrict__ by_image,
                                                                     const float* __restrict__ by_penalty,
                                                                     float* __restrict__ by_alpha,
                                                                     float* by_texels) {
  const Cell cell(sky, radius, blockIdx.x * (kThreads / kWarp) + warp_index());
  const Vector behind = cell.color(sky.texels);
  Vector sum = {0, 0, 0};
  cell.for_each_pixel(sky, [&](i64 pixel) {
    const Vector g = vector_at(by_image + 3 * pixel);
    by_alpha[pixel] = cell.share * *by_penalty - dot(g, behind);
    if (cell.label == kSky) sum = sum + (1 - sky.alpha[pixel]) * g;
  });
  if (cell.label != kSky) return;
  sum = {warp_sum(sum.x), warp_sum(sum.y), warp_sum(sum.z)};
  const int corner = lane_index() % 4, channel = lane_index() / 4;
  if (channel < 3)
    atomicAdd(by_texels + channel * kTexels * kTexels + cell.at(corner),
              cell.weight(corner) * (channel == 0   ? sum.x
                                     : channel == 1 ? sum.y
                                                    : sum.z));
}
