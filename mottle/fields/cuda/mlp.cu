// A whole multilayer perceptron in one kernel, and its whole gradient in another, on tensor cores.
//
// A warp takes 16 rows through every layer. The product of matrices.cuh leaves each lane the columns that it must
// bring to the next product, so activations never leave the registers. The gradient computes them again.
//
// Settings: kInputs, kWidth, kOutputs, kHidden (layers), kBias, kSine (its frequency, or 0 for ReLU), kSummed,
// kPrecise (the forward products keep about 21 bits of each factor, and not 10).
#include "fields/cuda/waves.cuh"
#include "gpu/matrices.cuh"

constexpr int kWarps = 4, kThreads = kWarps * kWarp, kBlockRows = 16 * kWarps;

__device__ constexpr int padded(int count) { return (count + 15) / 16 * 16; }
__device__ constexpr int inputs_of(int layer) { return layer ? kWidth : kInputs; }
__device__ constexpr int outputs_of(int layer) { return layer < kHidden ? kWidth : kOutputs; }

// Among the weights, where each layer has its matrix [outputs][inputs] and then its biases.
__device__ constexpr int first_weight(int layer) {
  int sum = 0;
  for (int each = 0; each < layer; ++each) sum += outputs_of(each) * (inputs_of(each) + kBias);
  return sum;
}

// Among the arranged weights, where each layer has its matrix and then the transpose, both padded.
__device__ constexpr int first_arranged(int layer) {
  int sum = 0;
  for (int each = 0; each < layer; ++each) sum += 2 * padded(outputs_of(each)) * padded(inputs_of(each));
  return sum;
}

// The nearest number with 10 bits of fraction.
__device__ inline float leading_part(float x) {
  return is_finite(x) ? __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fffu) : x;
}

// Tensor cores cut a factor's fraction short, which would shrink every sum. This rounds it instead, unless it is
// to stay `kWhole`.
template <bool kWhole = false>
__device__ inline float rounded(float x) {
#if !defined(MOTTLE_EMULATED) && __CUDA_ARCH__ >= 800
  if (!kWhole) x = leading_part(x);
#endif
  return x;
}

// Orders the weights as `product` loads them: [tile of 8 outputs][step of 16 inputs][lane][4].
extern "C" __global__ void __launch_bounds__(kThreads) mlp_arrange(const float* __restrict__ weights,
                                                                   float* __restrict__ arranged) {
  const int at = blockIdx.x * kThreads + threadIdx.x;
#pragma unroll
  for (int layer = 0; layer <= kHidden; ++layer) {
    const int ins = inputs_of(layer), outs = outputs_of(layer), size = padded(ins) * padded(outs);
    const int own = at - first_arranged(layer);
    if (own < 0 || own >= 2 * size) continue;
    const bool transposed = own >= size;
    const int steps = padded(transposed ? outs : ins) / 16, i = own % 4, lane = own / 4 % kWarp, tile = own % size / 128;
    const int to = tile / steps * 8 + lane / 4, from = tile % steps * 16 + i / 2 * 8 + lane % 4 * 2 + i % 2;
    const int out = transposed ? from : to, in = transposed ? to : from;
    const float weight = out < outs && in < ins ? weights[first_weight(layer) + out * ins + in] : 0;
    arranged[at] = transposed ? rounded(weight) : rounded<kPrecise>(weight);
  }
}

// A lane's part of 16 rows of N values: rows g and g + 8, and two columns of every eight.
template <int N>
struct Rows {
  static constexpr int kOwn = padded(N) / 4;
  float at[2][kOwn];

  __device__ static int column(int i) { return i / 2 * 8 + 2 * lane_in_group() + i % 2; }

  // `row` is the first of the lane's two.
  template <bool kWhole = false>
  __device__ static Rows load(const float* table, i64 row, i64 count) {
    Rows rows = {};
#pragma unroll
    for (int half = 0; half < 2; ++half)
#pragma unroll
      for (int i = 0; i < kOwn; ++i)
        if (row + 8 * half < count && column(i) < N)
          rows.at[half][i] = rounded<kWhole>(table[(row + 8 * half) * N + column(i)]);
    return rows;
  }

  __device__ Rows rounded_if_whole() const {
    Rows rows;
#pragma unroll
    for (int i = 0; i < 2 * kOwn; ++i) rows.at[i % 2][i / 2] = rounded<!kPrecise>(at[i % 2][i / 2]);
    return rows;
  }

  __device__ Rows times(float factor) const {
    Rows rows;
#pragma unroll
    for (int i = 0; i < 2 * kOwn; ++i) rows.at[i % 2][i / 2] = factor * at[i % 2][i / 2];
    return rows;
  }

  struct alignas(8) Pair {
    float first, second;
  };

  template <int kStride = N, int kColumns = N>
  __device__ void store(float* table, i64 row, i64 count) const {
#pragma unroll
    for (int half = 0; half < 2; ++half)
#pragma unroll
      for (int i = 0; i < kOwn; i += 2) {
        if (row + 8 * half >= count || column(i) >= kColumns) continue;
        float* to = table + (row + 8 * half) * kStride + column(i);
        if constexpr (kStride % 2 == 0) {
          *reinterpret_cast<Pair*>(to) = {at[half][i], at[half][i + 1]};
        } else {
          to[0] = at[half][i];
          if (column(i + 1) < kColumns) to[1] = at[half][i + 1];
        }
      }
  }
};

// With `kSplit`, each factor is its leading part and a rest, and only the product of the two rests is left out.
template <bool kSplit>
__device__ inline void add_tile(float* c_top, float* c_bottom, const float* top, const float* bottom, const float* b) {
  if constexpr (kSplit) {
    const float whole[] = {top[0], top[1], bottom[0], bottom[1], b[0], b[1]};
    float leading[6], rest[6];
#pragma unroll
    for (int i = 0; i < 6; ++i) leading[i] = leading_part(whole[i]), rest[i] = whole[i] - leading[i];
    multiply_add_in_range(c_top, c_bottom, rest, rest + 2, leading + 4);
    multiply_add_in_range(c_top, c_bottom, leading, leading + 2, rest + 4);
    multiply_add_in_range(c_top, c_bottom, leading, leading + 2, leading + 4);
  } else {
    multiply_add_in_range(c_top, c_bottom, top, bottom, b);
  }
}

template <bool kSplit = false, int kFrom, int kTo>
__device__ inline void add_product(Rows<kTo>& out, const Rows<kFrom>& in, const float* matrix) {
  constexpr int kSteps = padded(kFrom) / 16;
#pragma unroll
  for (int step = 0; step < kSteps; ++step)
#pragma unroll
    for (int tile = 0; tile < (kTo + 7) / 8; ++tile) {
      const Floats<4> b = load<4>(matrix + 4 * ((tile * kSteps + step) * kWarp + lane_index()));
#pragma unroll
      for (int k = 0; k < 4; k += 2)
        if (16 * step + 4 * k < kFrom)
          add_tile<kSplit>(out.at[0] + 2 * tile, out.at[1] + 2 * tile, in.at[0] + 4 * step + k, in.at[1] + 4 * step + k, b.at + k);
    }
}

struct Network {
  const float *weights, *arranged;

  template <int kLayer>
  __device__ Rows<outputs_of(kLayer)> linear(const Rows<inputs_of(kLayer)>& in) const {
    constexpr int kOuts = outputs_of(kLayer), kBiases = first_weight(kLayer) + kOuts * inputs_of(kLayer);
    constexpr int kMatrix = first_arranged(kLayer);
    Rows<kOuts> out = {};
#pragma unroll
    for (int i = 0; kBias && i < out.kOwn; ++i)
      if (out.column(i) < kOuts) out.at[0][i] = out.at[1][i] = weights[kBiases + out.column(i)];
    add_product<kPrecise>(out, in, arranged + kMatrix);
    return out;
  }
};

__device__ inline Rows<kWidth> activated(Rows<kWidth> rows) {
#pragma unroll
  for (int i = 0; i < 2 * rows.kOwn; ++i) {
    float& x = rows.at[i % 2][i / 2];
    x = rounded<kPrecise>(kSine ? sine_of_turns(kSine / kTurn * x) : x < 0 ? 0 : x);
  }
  return rows;
}

template <int kLayer>
__device__ inline Rows<kOutputs> forward(const Network& network, const Rows<inputs_of(kLayer)>& in) {
  if constexpr (kLayer == kHidden)
    return network.linear<kLayer>(in);
  else
    return forward<kLayer + 1>(network, activated(network.linear<kLayer>(in)));
}

__device__ inline int row_in_block() { return 16 * warp_index() + lane_group(); }

extern "C" __global__ void __launch_bounds__(kThreads) mlp(Network network, const float* __restrict__ inputs,
                                                           i64 count, float* __restrict__ outputs) {
  const i64 row = i64(blockIdx.x) * kBlockRows + row_in_block();
  forward<0>(network, Rows<kInputs>::load<kPrecise>(inputs, row, count)).store(outputs, row, count);
}

// A thread's share of the weights' gradient, from this layer on. The warps divide each matrix into tiles of 16x8.
template <int kLayer>
struct Sums {
  static constexpr int kIns = inputs_of(kLayer), kOuts = outputs_of(kLayer);
  static constexpr int kDown = padded(kOuts) / 16, kAcross = (kIns + 7) / 8;
  static constexpr int kWarpsDown = kDown % 4 == 0 ? 4 : kDown % 2 == 0 ? 2 : 1, kWarpsAcross = kWarps / kWarpsDown;
  static constexpr int kOwnDown = kDown / kWarpsDown, kOwnAcross = (kAcross + kWarpsAcross - 1) / kWarpsAcross;
  float tiles[kOwnDown][kOwnAcross][4], bias;
  Sums<kLayer + 1> later;

  __device__ static int first_out(int down) { return 16 * (down * kWarpsDown + warp_index() % kWarpsDown); }
  __device__ static int first_in(int across) { return 8 * (across * kWarpsAcross + warp_index() / kWarpsDown); }

  // The sum runs over rows, which the lanes hold the wrong way round, so they pass through shared memory. Eight
  // values of padding keep its banks apart.
  __device__ void add(const Rows<kIns>& in, const Rows<kOuts>& grad, float* shared) {
    constexpr int kInStride = padded(kIns) + 8, kOutStride = padded(kOuts) + 8;
    float *ins = shared, *grads = shared + kBlockRows * kInStride;
    __syncthreads();  // the last layer's have been read
    in.template store<kInStride, padded(kIns)>(ins, row_in_block(), kBlockRows);
    grad.template store<kOutStride, padded(kOuts)>(grads, row_in_block(), kBlockRows);
    __syncthreads();
#pragma unroll 2
    for (int row = lane_in_group(); row < kBlockRows; row += 8)
#pragma unroll
      for (int down = 0; down < kOwnDown; ++down) {
        const float* a = grads + row * kOutStride + first_out(down) + lane_group();
        const float top[] = {a[0], a[4 * kOutStride]}, bottom[] = {a[8], a[4 * kOutStride + 8]};
#pragma unroll
        for (int across = 0; across < kOwnAcross; ++across) {
          if (kAcross % kWarpsAcross && first_in(across) >= kIns) continue;
          const float* from = ins + row * kInStride + first_in(across) + lane_group();
          const float b[] = {from[0], from[4 * kInStride]};
          multiply_add_in_range(tiles[down][across], tiles[down][across] + 2, top, bottom, b);
        }
      }
    if (kBias && threadIdx.x < kOuts)
#pragma unroll 8
      for (int row = 0; row < kBlockRows; ++row) bias += grads[row * kOutStride + threadIdx.x];
  }

  __device__ void add_to(float* weights_grad, float unit) const {
    constexpr int kFirst = first_weight(kLayer);
#pragma unroll
    for (int i = 0; i < kOwnDown * kOwnAcross * 4; ++i) {
      const int down = i / 4 / kOwnAcross, across = i / 4 % kOwnAcross;
      const int out = first_out(down) + lane_group() + i % 4 / 2 * 8, in = first_in(across) + 2 * lane_in_group() + i % 2;
      if (out < kOuts && in < kIns) atomicAdd(weights_grad + kFirst + out * kIns + in, unit * tiles[down][across][i % 4]);
    }
    if (kBias && threadIdx.x < kOuts) atomicAdd(weights_grad + kFirst + kOuts * kIns + threadIdx.x, unit * bias);
    if constexpr (kLayer < kHidden) later.add_to(weights_grad, unit);
  }
};

template <>
struct Sums<kHidden + 1> {};

struct Pass {  // back through the network, for 16 rows
  Network network;
  const float* outputs_grad;
  float *hidden, *shared;
  i64 row, count;
  float unit;  // of the gradients on their way, a power of two

  // The gradient of the layer's inputs.
  template <int kLayer>
  __device__ Rows<inputs_of(kLayer)> through(const Rows<inputs_of(kLayer)>& in, Sums<kLayer>& sums) const {
    constexpr int kTransposed = (first_arranged(kLayer) + first_arranged(kLayer + 1)) / 2;
    Rows<outputs_of(kLayer)> grad;
    if constexpr (kLayer == kHidden) {
      grad = Rows<kOutputs>::load(outputs_grad, row, count).times(1 / unit);
    } else {
      const Rows<kWidth> sum = network.linear<kLayer>(in), out = activated(sum);
      grad = through<kLayer + 1>(out, sums.later);
#pragma unroll
      for (int i = 0; i < 2 * grad.kOwn; ++i) {
        float& x = grad.at[i % 2][i / 2];
        x = rounded(kSine ? x * kSine * cosine_of_turns(kSine / kTurn * sum.at[i % 2][i / 2]) : out.at[i % 2][i / 2] > 0 ? x : 0);
      }
      if constexpr (!kSummed) {
        out.store(hidden + kLayer * count * kWidth, row, count);
        grad.times(unit).store(hidden + (kHidden + kLayer) * count * kWidth, row, count);
      }
    }
    if constexpr (kSummed) sums.add(in.rounded_if_whole(), grad, shared);
    Rows<inputs_of(kLayer)> by_inputs = {};
    add_product(by_inputs, grad, network.arranged + kTransposed);
    return by_inputs;
  }
};

// With kSummed, blocks share out the rows and add into `weights_grad` once each. A larger network's sums do not fit
// the registers, so it writes `hidden` instead: [2][kHidden][count][kWidth], the activations and then the gradients
// before them. `inputs_grad` may be null. `largest` is the greatest magnitude in `outputs_grad`, which only sm_75
// needs, to bring them into the range of halves.
extern "C" __global__ void __launch_bounds__(kThreads) mlp_grad(Network network, const float* inputs, i64 count,
                                                                const float* outputs_grad, float* inputs_grad,
                                                                float* weights_grad, float* hidden,
                                                                const float* largest) {
  constexpr int kWidest = padded(kInputs > kOutputs ? kInputs : kOutputs);
  constexpr int kStaged = kWidth + (kWidest > kWidth ? kWidest : kWidth) + 16;
  __shared__ Floats<kSummed ? kBlockRows * kStaged : 4> shared;
#if defined(MOTTLE_EMULATED) || __CUDA_ARCH__ < 800
  const float unit = __uint_as_float(__float_as_uint(clamp(*largest / 16, 1e-30f, 1e30f)) & 0x7f800000);
#else
  constexpr float unit = 1;
#endif
  Sums<0> sums = {};
  for (i64 first = i64(blockIdx.x) * kBlockRows; first < count; first += i64(gridDim.x) * kBlockRows) {
    const Pass pass = {network, outputs_grad, hidden, shared.at, first + row_in_block(), count, unit};
    const Rows<kInputs> by_inputs = pass.through<0>(Rows<kInputs>::load<kPrecise>(inputs, pass.row, count), sums);
    if (inputs_grad) by_inputs.times(unit).store(inputs_grad, pass.row, count);
  }
  if constexpr (kSummed) sums.add_to(weights_grad, unit);
}
