// The network of scene/decoder.py and its gradient, on tensor cores:
//
//   arrange_weights -> decode          pixels_grad -> convolution_grad
//
// A warp takes 16 pixels of a row at a time. Of those, a lane has pixels g and g + 8, and hidden channels 8 t
// to 8 t + 7 (see matrices.cuh), so one layer's result is the next one's input without leaving the registers.
//
// Settings: kKnots, kFeatureGain, kAlphaGain.
#include "gpu/matrices.cuh"

constexpr int kHidden = 32, kTaps = 9, kRun = 16;
constexpr int kUsedInputs = 13, kAlphaInput = 12, kInputs = 16;  // colour, features and alpha, padded

struct Weights {  // as the decoder stores them
  float filters[kHidden][kUsedInputs][kTaps], middle[kHidden][kHidden], output[3][kHidden];
};

struct Arranged {  // so that a warp's loads are whole lines of the cache
  Floats<4> filters[kTaps][4][kWarp];             // by the tile of 8 hidden channels
  Floats<4> transposed_filters[kTaps][4][kWarp];  // by the step of 8 hidden channels
  Floats<4> middle[2][4][2][kWarp];               // as it is, and transposed
};

struct Image {  // or its gradient
  float *channels, *alpha;
  i64 width, height, stride, first_feature;

  // The network's input. Colours count from grey.
  __device__ float input(int x, int y, int channel) const {
    const i64 pixel = i64(min(max(y, 0), int(height) - 1)) * width + min(max(x, 0), int(width) - 1);
    if (channel < 3) return channels[pixel * stride + channel] - alpha[pixel] / 2;
    if (channel < kAlphaInput) return kFeatureGain * channels[pixel * stride + first_feature + channel - 3];
    return channel == kAlphaInput ? kAlphaGain * alpha[pixel] : 0;
  }
};

struct Hidden {
  Floats<8> of[2];  // pixel

  template <class Function>
  __device__ static Hidden each(Function function) {
    Hidden result;
#pragma unroll
    for (int i = 0; i < 16; ++i) result.of[i / 8].at[i % 8] = function(i / 8, i % 8);
    return result;
  }
};

// One block.
extern "C" __global__ void __launch_bounds__(kTaps * kWarp) arrange_weights(
    const Weights* __restrict__ weights, Arranged* __restrict__ to) {
  const int lane = lane_index(), g = lane_group(), t = lane_in_group(), tap = warp_index();
  auto filter = [&](int out, int in) { return in < kUsedInputs ? weights->filters[out][in][tap] : 0; };
  for (int j = 0; j < 4; ++j) {
    const int out = g / 2 * 8 + 2 * j + g % 2;  // column g of tile j
    for (int i = 0; i < 4; ++i) {
      to->filters[tap][j][lane].at[i] = filter(out, 4 * t + i);
      to->transposed_filters[tap][j][lane].at[i] = filter(8 * j + 2 * t + i % 2, g / 2 * 4 + i / 2 * 2 + g % 2);
      if (const int in = 8 * t + 4 * tap + i; tap < 2) {
        to->middle[0][j][tap][lane].at[i] = weights->middle[out][in];
        to->middle[1][j][tap][lane].at[i] = weights->middle[in][out];
      }
    }
  }
}

__device__ inline Hidden product(const Floats<4> (&matrix)[4][2][kWarp], const Hidden& in) {
  Hidden out = {};
#pragma unroll
  for (int tile = 0; tile < 4; ++tile)
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Floats<4> b = matrix[tile][half][lane_index()];
#pragma unroll
      for (int k = 0; k < 4; k += 2)
        multiply_add(out.of[0].at + 2 * tile, out.of[1].at + 2 * tile, in.of[0].at + 4 * half + k,
                     in.of[1].at + 4 * half + k, b.at + k);
    }
  return out;
}

__device__ inline float place_among_knots(int x, int width) {
  return min(x, width - 1) * (kKnots - 1.f) / max(width - 1, 1);
}

// All that follows the convolution, for the run that begins at pixel `left`. `knots` are its row's gates.
struct Layers {
  Hidden gate, first, active, middle;
  float change[2][3];

  __device__ float hidden(int p, int i) const { return first.of[p].at[i] + fmaxf(middle.of[p].at[i], 0); }

  __device__ Layers(const Hidden& convolved, const float* knots, int left, int width, const Weights* weights,
                    const Arranged* arranged) {
    const int own = 8 * lane_in_group();
#pragma unroll
    for (int p = 0; p < 2; ++p) {
      const float place = place_among_knots(left + lane_group() + 8 * p, width);
      const int knot = min(int(place), kKnots - 2);
      const Floats<8> low = load<8>(knots + knot * kHidden + own), high = load<8>(knots + (knot + 1) * kHidden + own);
#pragma unroll
      for (int i = 0; i < 8; ++i) gate.of[p].at[i] = low.at[i] + (place - knot) * (high.at[i] - low.at[i]);
    }
    first = Hidden::each([&](int p, int i) { return convolved.of[p].at[i] * gate.of[p].at[i]; });
    active = Hidden::each([&](int p, int i) { return fmaxf(first.of[p].at[i], 0); });
    middle = product(arranged->middle[0], active);
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
      const Floats<8> row = load<8>(weights->output[channel] + own);
#pragma unroll
      for (int p = 0; p < 2; ++p) {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < 8; ++i) sum += row.at[i] * hidden(p, i);
        sum += __shfl_xor_sync(kAllLanes, sum, 1);
        change[p][channel] = sum + __shfl_xor_sync(kAllLanes, sum, 2);
      }
    }
  }
};

// A block per 16x8 pixels, and two rows per warp. `knots` is [height][kKnots][kHidden], and `convolved`
// [height][width][kHidden]. The mean square of the change is added to `*mean_square`.
extern "C" __global__ void __launch_bounds__(128) decode(Image image, const float* __restrict__ knots,
                                                         const Weights* __restrict__ weights,
                                                         const Arranged* __restrict__ arranged,
                                                         float* __restrict__ convolved,
                                                         float* __restrict__ decoded, float* mean_square) {
  constexpr int kRows = 8;
  __shared__ Floats<kInputs> inputs[kRows + 2][kRun + 2];
  const int left = blockIdx.x * kRun, top = blockIdx.y * kRows, g = lane_group(), t = lane_in_group();
#pragma unroll 8
  for (int i = threadIdx.x; i < (kRows + 2) * (kRun + 2) * kInputs; i += 128) {
    const int x = i / kInputs % (kRun + 2), y = i / kInputs / (kRun + 2);
    inputs[y][x].at[i % kInputs] = image.input(left + x - 1, top + y - 1, i % kInputs);
  }
  __syncthreads();

  Hidden sums[2] = {};
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    Floats<4> a[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      a[i / 2][i % 2] = load<4>(inputs[2 * warp_index() + i / 2 + tap / 3][g + i % 2 * 8 + tap % 3].at + 4 * t);
#pragma unroll
    for (int tile = 0; tile < 4; ++tile) {
      const Floats<4> b = arranged->filters[tap][tile][lane_index()];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = i % 2, k = i / 2 * 2;
        multiply_add(sums[row].of[0].at + 2 * tile, sums[row].of[1].at + 2 * tile, a[row][0].at + k,
                     a[row][1].at + k, b.at + k);
      }
    }
  }

  float squares = 0;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int y = top + 2 * warp_index() + row;
    if (y >= image.height) break;
    const Layers layers(sums[row], knots + y * kKnots * kHidden, left, image.width, weights, arranged);
#pragma unroll
    for (int p = 0; p < 2; ++p) {
      const i64 pixel = y * image.width + left + g + 8 * p;
      if (left + g + 8 * p >= image.width) continue;
      store<8>(convolved + pixel * kHidden + 8 * t, sums[row].of[p]);
      if (t == 3) continue;
      const float change = t == 0 ? layers.change[p][0] : t == 1 ? layers.change[p][1] : layers.change[p][2];
      decoded[3 * pixel + t] = image.channels[pixel * image.stride + t] + change, squares += change * change;
    }
  }
  squares = block_sum<128>(squares);
  if (threadIdx.x == 0) atomicAdd(mean_square, squares / (3.f * image.width * image.height));
}

// A pixel's hidden channels in shared memory. With this padding, no load below meets a bank conflict.
using Padded = Floats<kHidden + 8>;

// Adds A^T B over 8 pixels to `sums`, where A [8][16] has its columns g and g + 8 in `top` and `bottom`, for
// pixels t and t + 4, and B is `pixels`. Tile j of the sums then has channel 4 n + j in its column n.
__device__ inline void add_outer_products(float (&sums)[4][4], const float* top, const float* bottom,
                                          const Padded* pixels) {
  const int g = lane_group(), t = lane_in_group();
  const Floats<4> near = load<4>(pixels[t].at + 4 * g), far = load<4>(pixels[t + 4].at + 4 * g);
#pragma unroll
  for (int tile = 0; tile < 4; ++tile) {
    const float b[] = {near.at[tile], far.at[tile]};
    multiply_add(sums[tile], sums[tile] + 2, top, bottom, b);
  }
}

// Calls add(half, channel, sum) for each of a lane's `sums`; its row is g + 8 half.
template <class Add>
__device__ inline void for_each_sum(const float (&sums)[4][4], Add add) {
#pragma unroll
  for (int i = 0; i < 16; ++i) add(i % 4 / 2, 4 * (2 * lane_in_group() + i % 2) + i / 4, sums[i / 4][i % 4]);
}

// The gradient from the decoded picture and the mean square back to `convolved`. Blocks share out the rows.
// It adds into `knots_grad` and `weights_grad`.
extern "C" __global__ void __launch_bounds__(128) pixels_grad(
    int width, int height, const float* __restrict__ knots, const Weights* __restrict__ weights,
    const Arranged* __restrict__ arranged, const float* __restrict__ convolved,
    const float* __restrict__ decoded_grad, const float* __restrict__ mean_square_grad,
    float* __restrict__ convolved_grad, float* knots_grad, Weights* weights_grad) {
  __shared__ Padded shared[4][3][kRun];
  auto &by_middles = shared[warp_index()][0], &actives = shared[warp_index()][1], &by_gates = shared[warp_index()][2];
  const int g = lane_group(), t = lane_in_group();
  const float by_change = *mean_square_grad * 2 / (3.f * width * height);
  float middle_sums[2][4][4] = {}, output_sums[3][8] = {};

  for (int y = blockIdx.x; y < height; y += gridDim.x) {
    float knot_sums[4][4] = {};
    for (int left = warp_index() * kRun; left < width; left += 4 * kRun) {
      Hidden given = {}, by_hidden = {};
      const bool inside[] = {left + g < width, left + g + 8 < width};
      const i64 pixel = i64(y) * width + left + g;
#pragma unroll
      for (int p = 0; p < 2; ++p)
        if (inside[p]) given.of[p] = load<8>(convolved + (pixel + 8 * p) * kHidden + 8 * t);
      const Layers layers(given, knots + y * kKnots * kHidden, left, width, weights, arranged);
#pragma unroll
      for (int channel = 0; channel < 3; ++channel) {
        const Floats<8> row = load<8>(weights->output[channel] + 8 * t);
#pragma unroll
        for (int p = 0; p < 2; ++p) {
          const float by_output = inside[p] ? decoded_grad[3 * (pixel + 8 * p) + channel] + by_change * layers.change[p][channel] : 0;
#pragma unroll
          for (int i = 0; i < 8; ++i)
            by_hidden.of[p].at[i] += by_output * row.at[i], output_sums[channel][i] += by_output * layers.hidden(p, i);
        }
      }
      const Hidden by_middle = Hidden::each([&](int p, int i) { return layers.middle.of[p].at[i] > 0 ? by_hidden.of[p].at[i] : 0; });
      const Hidden by_active = product(arranged->middle[1], by_middle);
      const Hidden by_first = Hidden::each([&](int p, int i) { return by_hidden.of[p].at[i] + (layers.first.of[p].at[i] > 0 ? by_active.of[p].at[i] : 0); });
      const Hidden by_given = Hidden::each([&](int p, int i) { return by_first.of[p].at[i] * layers.gate.of[p].at[i]; });
      const Hidden by_gate = Hidden::each([&](int p, int i) { return by_first.of[p].at[i] * given.of[p].at[i]; });

      __syncwarp();  // the last run has been read
#pragma unroll
      for (int p = 0; p < 2; ++p) {
        if (inside[p]) store<8>(convolved_grad + (pixel + 8 * p) * kHidden + 8 * t, by_given.of[p]);
        store<8>(by_middles[g + 8 * p].at + 8 * t, by_middle.of[p]);
        store<8>(actives[g + 8 * p].at + 8 * t, layers.active.of[p]);
        store<8>(by_gates[g + 8 * p].at + 8 * t, by_gate.of[p]);
      }
      __syncwarp();
#pragma unroll
      for (int first = 0; first < kRun; first += 8) {
        const Floats<4> near = load<4>(by_middles[first + t].at + 4 * g), far = load<4>(by_middles[first + t + 4].at + 4 * g);
#pragma unroll
        for (int pair = 0; pair < 2; ++pair) {
          const float top[] = {near.at[2 * pair], far.at[2 * pair]}, bottom[] = {near.at[2 * pair + 1], far.at[2 * pair + 1]};
          add_outer_products(middle_sums[pair], top, bottom, actives + first);
        }
        auto share = [&](int x, int knot) { return fmaxf(1 - fabsf(place_among_knots(left + first + x, width) - knot), 0); };
        const float top[] = {share(t, g), share(t + 4, g)}, bottom[] = {share(t, g + 8), share(t + 4, g + 8)};
        add_outer_products(knot_sums, top, bottom, by_gates + first);
      }
    }
    for_each_sum(knot_sums, [&](int half, int channel, float sum) {
      if (g + 8 * half < kKnots) atomicAdd(knots_grad + (y * kKnots + g + 8 * half) * kHidden + channel, sum);
    });
  }

#pragma unroll
  for (int pair = 0; pair < 2; ++pair)
    for_each_sum(middle_sums[pair], [&](int half, int channel, float sum) {
      atomicAdd(&weights_grad->middle[4 * g + 2 * pair + half][channel], sum);
    });
#pragma unroll
  for (int i = 0; i < 24; ++i) {
    float sum = output_sums[i / 8][i % 8];
    for (int distance = 4; distance < kWarp; distance *= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
    if (g == 0) atomicAdd(&weights_grad->output[i / 8][8 * t + i % 8], sum);
  }
}

// The gradient of the convolution, over the picture with its border of repeated pixels. Blocks share out tiles
// of 16x9. Each of the nine warps finds the input's gradient in one row, and the filters' for one tap.
// `image_grad` must be zero at the start, and `weights_grad` is added into.
extern "C" __global__ void __launch_bounds__(kTaps * kWarp) convolution_grad(
    Image image, const Arranged* __restrict__ arranged, const float* __restrict__ convolved_grad,
    const float* __restrict__ decoded_grad, Image image_grad, Weights* weights_grad) {
  constexpr int kRows = kTaps, kThreads = kTaps * kWarp;
  __shared__ Padded given[kRows + 2][kRun + 2];
  __shared__ Floats<kInputs + 8> inputs[kRows][kRun];
  const int g = lane_group(), t = lane_in_group(), warp = warp_index(), width = image.width, height = image.height;
  const int across = (width + 2 + kRun - 1) / kRun, tiles = across * ((height + 2 + kRows - 1) / kRows);
  float filter_sums[4][4] = {};

  for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int left = tile % across * kRun - 1, top = tile / across * kRows - 1;
    __syncthreads();  // the last tile has been read
#pragma unroll 6
    for (int i = threadIdx.x; i < (kRows + 2) * (kRun + 2) * 8; i += kThreads) {
      const int column = i / 8 % (kRun + 2), row = i / 8 / (kRun + 2), x = left + column - 1, y = top + row - 1;
      const bool inside = u32(x) < u32(width) && u32(y) < u32(height);
      store<4>(given[row][column].at + i % 8 * 4, inside ? load<4>(convolved_grad + (i64(y) * width + x) * kHidden + i % 8 * 4) : Floats<4>{});
    }
#pragma unroll
    for (int i = threadIdx.x; i < kRows * kRun * kInputs; i += kThreads) {
      const int column = i / kInputs % kRun, row = i / kInputs / kRun;
      inputs[row][column].at[i % kInputs] = image.input(left + column, top + row, i % kInputs);
    }
    __syncthreads();

#pragma unroll 6
    for (int step = 0; step < 2 * kRows; ++step) {
      const int row = step / 2, first = step % 2 * 8;
      const float *near = inputs[row][first + t].at + 2 * g, *far = inputs[row][first + t + 4].at + 2 * g;
      const float upper[] = {near[0], far[0]}, lower[] = {near[1], far[1]};
      add_outer_products(filter_sums, upper, lower, given[row + 2 - warp / 3] + first + 2 - warp % 3);
    }

    float by_input[2][4] = {};  // channels 4 t to 4 t + 3 of the lane's two pixels
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap)
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        const Padded* pixel = given[warp + 2 - tap / 3] + g + 2 - tap % 3;
        const Floats<4> b = arranged->transposed_filters[tap][step][lane_index()];
#pragma unroll
        for (int pair = 0; pair < 4; pair += 2)
          multiply_add(by_input[0] + pair, by_input[1] + pair, pixel[0].at + 8 * step + 2 * t, pixel[8].at + 8 * step + 2 * t, b.at + pair);
      }
#pragma unroll
    for (int p = 0; p < 2; ++p) {
      const float by_grey = __shfl_sync(kAllLanes, by_input[p][0] + by_input[p][1] + by_input[p][2], 4 * g);
      const int x = left + g + 8 * p, y = top + warp;
      if (x > width || y > height) continue;
      const i64 pixel = i64(min(max(y, 0), height - 1)) * width + min(max(x, 0), width - 1);
      const bool own = u32(x) < u32(width) && u32(y) < u32(height), alone = x > 0 && y > 0 && x < width - 1 && y < height - 1;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int channel = 4 * t + i;
        float* to = image_grad.channels + pixel * image.stride + (channel < 3 ? channel : image.first_feature + channel - 3);
        float value = kFeatureGain * by_input[p][i];
        if (channel < 3) value = by_input[p][i] + (own ? decoded_grad[3 * pixel + channel] : 0);
        if (channel == kAlphaInput) to = image_grad.alpha + pixel, value = kAlphaGain * by_input[p][i] - by_grey / 2;
        if (channel >= kUsedInputs) continue;
        if (alone)
          *to = value;
        else
          atomicAdd(to, value);
      }
    }
  }
  for_each_sum(filter_sums, [&](int half, int channel, float sum) {
    if (2 * g + half < kUsedInputs) atomicAdd(&weights_grad->filters[channel][2 * g + half][warp], sum);
  });
}
