// What the forward and backward blends share, so that both make the same decisions to the bit.
//
// A warp owns one 8x8 patch, a quarter of a tile, and each lane two pixels side by side. Warps never wait
// for each other. They take their tile's list 32 splats at a time, a splat per lane, and keep only the
// splats that reach the patch: most splats are smaller than a tile.
//
// Settings: kThreads, kTile, kChannels, kDepth (blend depth as one more value), and the image conventions.
#include "rasterizer/cuda/arrays.cuh"

constexpr int kPatch = 8;
constexpr float kPatchRadius = (kPatch - 1) / 2.f;  // from its middle to its outermost pixel centres
constexpr int kWarps = kThreads / kWarp;
constexpr int kValues = kChannels + kDepth;
constexpr int kFeatureStride = (kChannels + 3) / 4 * 4;
static_assert(kTile == 2 * kPatch, "four patches make a tile");

struct Tiles {
  const u32* rows;    // the splats of every tile, nearest first
  const int* ranges;  // [tiles][2] where each tile's part of `rows` starts and ends
  const int* order;   // in which blocks take the tiles
};

struct Layers {  // `alpha` may be null, and `depth_sum` is unless kDepth
  float *color, *alpha, *depth_sum;
};

struct Patch {
  int tile, left, top, width, height;

  __device__ Patch(const Extent& extent, const Tiles& tiles)
      : width(extent.width()), height(extent.height()) {
    int index = blockIdx.x * kWarps + warp_index(), tiles_across = (width + kTile - 1) / kTile;
    tile = tiles.order[index / 4];
    left = tile % tiles_across * kTile + index % 2 * kPatch;
    top = tile / tiles_across * kTile + index / 2 % 2 * kPatch;
  }

  __device__ bool in_image() const { return left < width && top < height; }
  __device__ float middle_x() const { return left + kPatch / 2; }
  __device__ float middle_y() const { return top + kPatch / 2; }
  __device__ static int column(int side) { return lane_index() % 4 * 2 + side; }
  __device__ static int row() { return lane_index() / 4; }
  __device__ bool has_pixel(int side) const { return left + column(side) < width && top + row() < height; }
  __device__ i64 pixel(int side) const { return i64(top + row()) * width + left + column(side); }
};

// A splat, with u and v as functions of a pixel's offset from the middle of the patch.
struct alignas(16) PatchSplat {
  float u_dx, u_dy, u_middle, v_dy, v_middle, log2_opacity;
  float values[kValues];
  u32 row;

  __device__ static PatchSplat of(const Geometry& g, float middle_x, float middle_y, const float* features,
                                  u32 row) {
    const float dx = middle_x - g.x, dy = middle_y - g.y;
    PatchSplat splat = {g.u_dx,
                        g.u_dy,
                        fmaf(g.u_dx, dx, __fmul_rn(g.u_dy, dy)),
                        g.v_dy,
                        __fmul_rn(g.v_dy, dy),
                        g.reach + kLog2MinAlpha};
    const Floats<kFeatureStride> values = load<kFeatureStride>(features + i64(row) * kFeatureStride);
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel) splat.values[channel] = values.at[channel];
    if (kDepth) splat.values[kValues - 1] = g.depth;
    splat.row = row;
    return splat;
  }

  __device__ static PatchSplat unseen() { return {0, 0, 0, 0, 0, -1000}; }

  __device__ float u_at(float x, float y) const { return fmaf(u_dx, x, fmaf(u_dy, y, u_middle)); }
  __device__ float v_at(float y) const { return fmaf(v_dy, y, v_middle); }

  // Opacity times the Gaussian, at the lane's two pixels; (x, y) is the left one.
  __device__ Floats<2> coverage(float x, float y) const {
    float v = v_at(y), exponent = fmaf(-v, v, log2_opacity);
    float left = u_at(x, y), right = left + u_dx;
    return {{fast_exp2(fmaf(-left, left, exponent)), fast_exp2(fmaf(-right, right, exponent))}};
  }
};

__device__ inline float alpha_of(float coverage, float transmittance) {
  return if_both_at_least(coverage, kMinAlpha, transmittance, kMinTransmittance, fminf(coverage, kMaxAlpha));
}

__device__ inline bool any_pixel_open(const float (&transmittance)[2]) {
  return __any_sync(kAllLanes, fmaxf(transmittance[0], transmittance[1]) >= kMinTransmittance);
}

// Walks a tile's list. Rows are fetched two batches ahead and geometry one, to hide the dependent loads.
class SplatReader {
 public:
  __device__ SplatReader(const Patch& patch, Tiles tiles, const Geometry* geometry, const float* features)
      : rows_(tiles.rows),
        geometry_(geometry),
        features_(features),
        first_(tiles.ranges[2 * patch.tile]),
        end_(tiles.ranges[2 * patch.tile + 1]),
        middle_x_(patch.middle_x()),
        middle_y_(patch.middle_y()) {
    row_ = row_at(first_), next_row_ = row_at(first_ + kWarp);
    if (!done()) splat_ = geometry_[row_];
  }

  __device__ bool done() const { return first_ >= end_; }

  // Reads 32 splats. Calls keep(rank, splat) for those that reach the patch, and returns how many did.
  template <class Keep>
  __device__ int read(Keep keep) {
    Geometry g = splat_;
    u32 row = row_;
    bool hit = first_ + lane_index() < end_ && g.reaches<kPatch>(middle_x_ - g.x, middle_y_ - g.y);

    first_ += kWarp;
    row_ = next_row_, next_row_ = row_at(first_ + kWarp);
    splat_ = geometry_[row_];

    u32 hits = __ballot_sync(kAllLanes, hit);
    if (hit) keep(count_lower_lanes(hits), PatchSplat::of(g, middle_x_, middle_y_, features_, row));
    __syncwarp();
    return __popc(hits);
  }

 private:
  __device__ u32 row_at(int first) const {
    return first + lane_index() < end_ ? rows_[first + lane_index()] : 0;
  }

  const u32* rows_;
  const Geometry* geometry_;
  const float* features_;
  int first_, end_;
  float middle_x_, middle_y_;
  u32 row_, next_row_;
  Geometry splat_;
};

// Calls visit(splat) in every lane for each splat that reaches the patch, until no pixel is open. `batch` is
// the warp's own room for 32 splats in shared memory.
template <int kUnrolled, class Visit>
__device__ inline void for_each_splat(SplatReader& reader, PatchSplat* batch, const float (&transmittance)[2],
                                      Visit visit) {
  while (!reader.done() && any_pixel_open(transmittance)) {
    int count = reader.read([batch](int rank, const PatchSplat& splat) { batch[rank] = splat; });
#pragma unroll kUnrolled
    for (int i = 0; i < count; ++i) visit(PatchSplat(batch[i]));
    __syncwarp();  // before the next batch overwrites this one
  }
}
