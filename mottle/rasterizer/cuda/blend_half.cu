// `blend` for viewing. A block owns a tile, a warp an 8x8 patch, and eight lanes a 4x4 cell. A lane's two
// pixels share each half-precision operation.
//
// The block takes its tile's list a splat per thread, and each thread finds the cells that its splat reaches.
// Every cell then walks a list of its own, since most splats are smaller than a patch. Sums move to float32
// after every batch, so that the many faint splats at the back are not rounded away.
//
// Settings: kThreads, kTile, kClosed (the transmittance at which a cell is done), kMinAlpha, kLog2MinAlpha.
#include "rasterizer/cuda/half_splat.cuh"

constexpr int kCell = 4, kCellLanes = 8, kCells = kWarp / kCellLanes;  // the last is of a patch
constexpr int kWarps = kThreads / kWarp;
constexpr float kTileRadius = (kTile - 1) / 2.f;  // from its middle to its outermost pixel centres
static_assert(kTile == 4 * kCell && kThreads == 4 * kWarp,
              "four cells make a patch, and four patches a tile");

// A splat, with u and v as functions of a pixel's offset from the middle of the tile.
struct alignas(16) Shape {
  Halves u_slopes, middles, v_dy_and_opacity, red_and_green;
};

// A bit for each cell, row by row. The tile's middle is (dx, dy) from the splat's centre. In a row of cells
// the ellipse reaches farthest at the height that is nearest to that of its own extreme.
__device__ inline u32 cells_reached(const HalfSplat& s, float dx, float dy) {
  constexpr float kWhole = 1 << 23;  // added to a small number, it leaves the nearest integer in the low bits
  const float reach = s.reach + kReachMargin, tiles_per_u = fast_reciprocal(kTile * s.u_dx);
  const float shear = s.u_dy * fast_reciprocal(s.v_dy);
  const float extreme =
      0.9999f * shear * sqrtf(reach) * rsqrtf(1 + shear * shear);  // inside despite rounding
  u32 cells = 0;
#pragma unroll
  for (int row = 0; row < 4; ++row) {
    const float top = s.v_dy * (dy + (row * kCell - kTileRadius)), bottom = top + s.v_dy * (kCell - 1);
    // The cells from the first one whose pixel `last` is past this side; all, if the ellipse misses the row.
    auto from_edge = [&](float side, int last) {
      const float v = clamp(-side * extreme, top, bottom), u = side * sqrtf(reach - v * v) - shear * v;
      const float across = __saturatef(u * tiles_per_u + (kTileRadius - last + kCell / 2 - dx) / kTile);
      return ~0u << 4 * row << __float_as_uint(4 * across + kWhole) % 32;
    };
    cells |= from_edge(-1, kCell - 1) & ~from_edge(1, 0);
  }
  return cells;
}

// An entry of a cell's list has the splat's blue in its high half, and in the low one the offset of its
// Shape.
struct CellLists {
  static constexpr u32 kClear = 2 * kThreads * sizeof(Shape);  // an entry that changes no pixel
  static constexpr u32 kBytes = 0x01010101;

  Words<4> of[kCells][kThreads / 4 + 1];  // the last takes the misses, and shifts each cell's banks

  // Of the batch's `tags`, which have the cells in place of the offset. `open` has a byte for each cell, 1 or
  // 0. Returns the length of the longest list, to which the others are padded.
  __device__ int fill(Words<4> tags, int first_shape, u32 open) {
    const int first_cell = warp_index() / 2 * 8 + warp_index() % 2 * 2;
    u32 hits[4], own = 0;  // these and the sums below have a byte for each cell
#pragma unroll
    for (int i = 0; i < 4; ++i) own += hits[i] = (tags.at[i] >> first_cell & 0x33) * 0x81081 & open;
    const u32 through = sum_through_lane(own), lengths = __shfl_sync(kAllLanes, through, kWarp - 1);
    u32 before = through - own;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 entry = (tags.at[i] & 0xffff0000) | (first_shape + 4 * lane_index() + i) * u32(sizeof(Shape));
      const u32 kept = 255 * hits[i], places = (before & kept) | (kThreads * kBytes & ~kept);
#pragma unroll
      for (int cell = 0; cell < kCells; ++cell)
        *reinterpret_cast<u32*>(reinterpret_cast<char*>(of[cell]) + __dp4a(places, 4u << 8 * cell, 0u)) =
            entry;
      before += hits[i];
    }
    int longest = 0;
#pragma unroll
    for (int cell = 0; cell < kCells; ++cell) longest = max(longest, int(lengths >> 8 * cell & 255));
    longest = (longest + 3) / 4 * 4;
    const int cell = lane_index() / kCellLanes;
    u32* list = of[cell]->at;
#pragma unroll 1
    for (int i = (lengths >> 8 * cell & 255) + lane_index() % kCellLanes; i < longest; i += kCellLanes)
      list[i] = kClear;
    __syncwarp();
    return longest;
  }
};

extern "C" __global__ void __launch_bounds__(kThreads) blend_half(
    const HalfSplat* __restrict__ splats, const u32* __restrict__ rows, const Span* __restrict__ ranges,
    const int* __restrict__ order, int width, int height, const float* __restrict__ background,
    float* __restrict__ image) {
  // Batches take turns in two buffers, so that each needs only one barrier.
  __shared__ Shape shapes[2 * kThreads + 1];
  __shared__ Words<4> tags[2][kWarp];
  __shared__ Words<kWarps> open_lanes[2];
  __shared__ CellLists all_lists[kWarps];
  const int tile = order[blockIdx.x], tiles_across = (width + kTile - 1) / kTile;
  const int left = tile % tiles_across * kTile, top = tile / tiles_across * kTile;
  if (top >= height) return;
  const Span span = ranges[tile];
  auto row_at = [=](int first) {
    return first + int(threadIdx.x) < span.end ? rows[first + threadIdx.x] : 0;
  };
  u32 next_row = row_at(span.first + kThreads);
  HalfSplat splat = splats[row_at(span.first)];
  if (threadIdx.x == 0) shapes[2 * kThreads] = {{}, {}, halves(0, -100), {}};

  const int cell = lane_index() / kCellLanes;
  const int column = warp_index() % 2 * 2 * kCell + cell % 2 * kCell + lane_index() % 2 * 2;
  const int row = warp_index() / 2 * 2 * kCell + cell / 2 * kCell + lane_index() % kCellLanes / 2;
  auto has_pixel = [=](int side) { return left + column + side < width && top + row < height; };
  const Halves x = halves(column - kTileRadius, column + 1 - kTileRadius), y = twice(row - kTileRadius);
  const Halves least = twice(kMinAlpha / kCap), minus_cap = twice(-kCap);
  Halves transmittance = halves(has_pixel(0), has_pixel(1));
  float sums[2][3] = {};
  CellLists& lists = all_lists[warp_index()];

  for (int first = span.first, buffer = 0; first < span.end; first += kThreads, buffer ^= 1) {
    u32 tag = 0;
    if (first + int(threadIdx.x) < span.end) {
      const HalfSplat& s = splat;
      const float dx = left + kTile / 2 - s.x, dy = top + kTile / 2 - s.y;
      shapes[buffer * kThreads + threadIdx.x] = {
          halves(s.u_dx, s.u_dy), halves(s.u_dx * dx + s.u_dy * dy, s.v_dy * dy),
          halves(s.v_dy, s.reach + (kLog2MinAlpha - kLog2Cap)), s.red_and_green};
      tag = s.zero_and_blue.bits | cells_reached(s, dx, dy);
    }
    splat = splats[next_row], next_row = row_at(first + 2 * kThreads);
    tags[buffer][threadIdx.x / 4].at[threadIdx.x % 4] = tag;
    const u32 open = __ballot_sync(kAllLanes, at_least(transmittance, twice(kClosed)).bits != 0);
    if (lane_index() == 0) open_lanes[buffer].at[warp_index()] = open;
    __syncthreads();
    const Words<kWarps> all = open_lanes[buffer];
    if (!(all.at[0] | all.at[1] | all.at[2] | all.at[3])) break;
    if (!open) continue;

    const u32 open_cells = ((open & 0x7f7f7f7f) + 0x7f7f7f7f | open) >> 7 & CellLists::kBytes;
    const int length = lists.fill(tags[buffer][lane_index()], buffer * kThreads, open_cells);
    Halves added[3] = {};
#pragma unroll 1
    for (const Words<4>*next = lists.of[cell], *end = next + length / 4; next < end; ++next) {
      const Words<4> entries = *next;
#pragma unroll
      for (u32 entry : entries.at) {
        const Shape s =
            *reinterpret_cast<const Shape*>(reinterpret_cast<const char*>(shapes) + (entry & 0xffff));
        Halves u = fused(low(s.u_slopes), x, fused(high(s.u_slopes), y, low(s.middles)));
        Halves v = fused(low(s.v_dy_and_opacity), y, high(s.middles));
        Halves coverage = two_to_the(fused(negated(u), u, fused(negated(v), v, high(s.v_dy_and_opacity))));
        Halves weight = product(saturated_product(coverage, at_least(coverage, least)), transmittance);
        added[0] = fused(weight, low(s.red_and_green), added[0]);
        added[1] = fused(weight, high(s.red_and_green), added[1]);
        added[2] = fused(weight, high({entry}), added[2]);
        transmittance = fused(weight, minus_cap, transmittance);
      }
    }
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
      Floats<2> both = floats(added[channel]);
      sums[0][channel] += both.at[0], sums[1][channel] += both.at[1];
    }
  }

  float* pixel = image + 3 * (i64(top + row) * width + left + column);
#pragma unroll
  for (int side = 0; side < 2; ++side)
#pragma unroll
    for (int channel = 0; channel < 3; ++channel)
      if (has_pixel(side))
        pixel[3 * side + channel] =
            sums[side][channel] + floats(transmittance).at[side] * background[channel];
}
