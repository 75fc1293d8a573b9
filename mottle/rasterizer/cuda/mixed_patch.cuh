// What the mixed-precision blend and its derivative share, so that both find the same alphas to the bit.
//
// A lane's two pixels share each half-precision operation. Splats are taken 16 at a time, and within such a
// batch the transmittance starts from 1. Between batches it is a float32, as are all sums, so errors stay
// relative and the many faint splats at the back are not rounded away. A pixel closes only between batches.
//
// Settings: those of patch.cuh.
#include "gpu/halves.cuh"
#include "rasterizer/cuda/patch.cuh"

constexpr int kBatch = 16;
// Alphas are kept over kCap, so that saturating them at 1 is the cap, and colours are times kCap.
constexpr float kCap = 0.990234375f;  // the half nearest to kMaxAlpha
constexpr float kLog2Cap = -0.0141580f;
constexpr float kBrightest = 32;  // colours are cut off there, so that no sum of halves overflows
constexpr float kLeastPassed = 1.f / (1 << 14);  // by one batch: the smallest half with all its bits

struct alignas(16) PackedSplat {
  Halves u_slopes, middles, v_dy_and_opacity, red_and_green;
};

template <int kCount>
struct alignas(16) Batches {
  PackedSplat at[kCount];
  unsigned short blues[kCount];

  // Colours are kept as their difference from `zero`.
  __device__ void put(int index, const PatchSplat& s, const Floats<3>& zero = {}) {
    auto color = [&](int channel) {
      return kCap * (fminf(s.values[channel], kBrightest) - zero.at[channel]);
    };
    at[index] = {halves(s.u_dx, s.u_dy), halves(s.u_middle, s.v_middle),
                 halves(s.v_dy, s.log2_opacity - kLog2Cap), halves(color(0), color(1))};
    blues[index] = twice(color(2)).bits;
  }
};

// Of the batch that begins at `first`.
struct Blues {
  Words<kBatch / 2> pairs;

  __device__ explicit Blues(const unsigned short* first)
      : pairs(Words<kBatch / 2>::load(reinterpret_cast<const u32*>(first))) {}
  __device__ Halves operator[](int i) const {
    return i % 2 ? high({pairs.at[i / 2]}) : low({pairs.at[i / 2]});
  }
};

// The light that reaches a lane's two pixels, on its way through one batch.
struct Passage {
  Halves x = halves(Patch::column(0) - kPatchRadius, Patch::column(1) - kPatchRadius);
  Halves y = twice(Patch::row() - kPatchRadius);
  Halves left = twice(1);

  struct Share {
    Halves alpha, weight;  // both over kCap
  };

  __device__ Share through(const PackedSplat& s) {
    Halves u = fused(low(s.u_slopes), x, fused(high(s.u_slopes), y, low(s.middles)));
    Halves v = fused(low(s.v_dy_and_opacity), y, high(s.middles));
    Halves coverage = two_to_the(fused(negated(u), u, fused(negated(v), v, high(s.v_dy_and_opacity))));
    Halves alpha = saturated_product(coverage, at_least(coverage, twice(kMinAlpha / kCap)));
    Halves weight = product(alpha, left);
    left = fused(weight, twice(-kCap), left);
    return {alpha, weight};
  }

  __device__ float passed(int side) const { return fmaxf(floats(left).at[side], kLeastPassed); }
};

// What the blend leaves for its derivative.
struct Trace {
  struct alignas(16) End {  // of a lane's two pixels
    float transmittance[2];
    int splats[2];  // that had been blended when the pixel closed
  };

  u32* rows;  // [4 * pairs] the splats that reached each patch, nearest first
  End* ends;  // [4 * tiles][kWarp]

  __device__ u32* rows_of(const Patch& patch, const Tiles& tiles) const {
    int first = tiles.ranges[2 * patch.tile], end = tiles.ranges[2 * patch.tile + 1];
    return rows + 4 * i64(first) + quarter(patch) * i64(end - first);
  }
  __device__ End& end_of(const Patch& patch) const {
    return ends[(4 * i64(patch.tile) + quarter(patch)) * kWarp + lane_index()];
  }
  __device__ static int quarter(const Patch& patch) {
    return patch.left / kPatch % 2 + patch.top / kPatch % 2 * 2;
  }
};
