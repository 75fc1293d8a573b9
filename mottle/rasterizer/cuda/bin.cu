// Lists the splats that reach each tile, nearest first:
//
//   count_tiles -> sort splats by depth -> list_pairs -> stable sort of pairs by tile -> find_ranges
//
// Sorting the splats before they become pairs leaves only the tile's few bits for the larger sort.
//
// Settings: kThreads, kTile (pixels a side).
#include "rasterizer/cuda/arrays.cuh"
#include "rasterizer/cuda/look_back.cuh"

struct Span {
  int first, end;
};

// The tiles whose pixel centres a splat's visible ellipse reaches, row by row.
// Counting and listing must agree to the bit, so every operation that could be fused names its rounding.
struct Footprint {
  float x, y, shear, inverse_u_dx, v_dy, reach;
  float half_height;
  float rightmost_dy;  // where the ellipse is farthest right; it is farthest left at the negative
  int width;
  Span rows;

  __device__ Footprint(const Geometry& g, int width, int height)
      : x(g.x),
        y(g.y),
        inverse_u_dx(fast_reciprocal(g.u_dx)),
        v_dy(g.v_dy),
        reach(g.reach + kReachMargin),
        width(width) {
    shear = __fmul_rn(-g.u_dy, inverse_u_dx);
    half_height = __fmul_rn(sqrtf(reach), fast_reciprocal(v_dy));
    rightmost_dy =
        __fmul_rn(__fmul_rn(-g.u_dy, rsqrtf(fmaf(g.u_dy, g.u_dy, __fmul_rn(v_dy, v_dy)))), half_height);
    rows = tiles_between(y - half_height, y + half_height, height);
  }

  // The tiles that hold the pixel centres from `low` to `high`.
  __device__ static Span tiles_between(float low, float high, int pixels) {
    int first = int(clamp(ceilf(low - 0.5f), 0, pixels)),
        last = int(clamp(floorf(high - 0.5f), -1, pixels - 1));
    return first <= last ? Span{first / kTile, last / kTile + 1} : Span{0, 0};
  }

  __device__ float edge(float dy, float side) const {
    float v = __fmul_rn(v_dy, dy), half_chord = sqrtf(fmaxf(fmaf(-v, v, reach), 0));
    return fmaf(half_chord, __fmul_rn(side, inverse_u_dx), fmaf(shear, dy, x));
  }

  // The ellipse is convex, so within a row it is widest at the point nearest to its own extreme.
  __device__ Span columns(int row) const {
    float top = float(row * kTile) + 0.5f - y, bottom = top + (kTile - 1);
    return tiles_between(edge(clamp(-rightmost_dy, top, bottom), -1),
                         edge(clamp(rightmost_dy, top, bottom), 1), width);
  }
};

// One thread per Gaussian. `pairs` must be zero at the start.
extern "C" __global__ void __launch_bounds__(kThreads) count_tiles(const Geometry* __restrict__ geometry,
                                                                   Extent extent,
                                                                   u32* __restrict__ tile_counts,
                                                                   u32* __restrict__ depth_keys,
                                                                   unsigned long long* pairs) {
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (row - threadIdx.x >= extent.rows()) return;
  u32 count = 0;
  if (row < extent.rows()) {
    Geometry g = geometry[row];
    if (g.drawn()) {
      Footprint footprint(g, extent.width(), extent.height());
      for (int y = footprint.rows.first; y < footprint.rows.end; ++y) {
        Span span = footprint.columns(y);
        count += span.end - span.first;
      }
    }
    tile_counts[row] = count;
    depth_keys[row] = count ? __float_as_uint(g.depth) : ~0u;  // positive floats order like their bits
  }
  unsigned long long total = block_sum<kThreads>((unsigned long long)count);
  if (threadIdx.x == 0 && total) atomicAdd(pairs, total);
}

// Zero at the start, and followed by one look-back word per block.
struct ListScratch {
  u32 listed;  // the number of pairs, or zero if they do not fit
  u32 ticket;
};

// One thread per visible splat, nearest first. The whole warp helps with a splat of many tiles.
// If the pairs outnumber `capacity` nothing is listed; the caller sees that from `pairs`.
extern "C" __global__ void __launch_bounds__(kThreads) list_pairs(
    const Geometry* __restrict__ geometry, Extent extent, const u32* __restrict__ nearest_first,
    const int* visible, const u32* __restrict__ tile_counts, const i64* pairs, i64 capacity,
    ListScratch* scratch, u32* __restrict__ pair_tiles, u32* __restrict__ pair_rows) {
  constexpr u32 kMostTilesAlone = 32;
  __shared__ u32 block_start;
  if (*pairs > capacity || blockIdx.x * kThreads >= *visible) return;
  int ticket = take_ticket(&scratch->ticket);
  int place = ticket * kThreads + threadIdx.x;
  if (place == 0) scratch->listed = u32(*pairs);

  u32 row = place < *visible ? nearest_first[place] : 0, count = place < *visible ? tile_counts[row] : 0;
  Geometry mine = geometry[row];
  Scan scan = block_scan<kThreads>(count);
  if (threadIdx.x == 0) {
    LookBack look_back = {reinterpret_cast<u32*>(scratch + 1), 1, ticket};
    look_back.publish(scan.total);
    block_start = look_back.finish<32>(scan.total);
  }
  __syncthreads();

  int width = extent.width(), height = extent.height(), tiles_across = (width + kTile - 1) / kTile;
  u32 start = block_start + scan.before;
  if (count > 0 && count <= kMostTilesAlone) {
    Footprint footprint(mine, width, height);
    for (int y = footprint.rows.first; y < footprint.rows.end; ++y) {
      Span span = footprint.columns(y);
      for (int x = span.first; x < span.end; ++x, ++start)
        pair_tiles[start] = y * tiles_across + x, pair_rows[start] = row;
    }
  }
  for (u32 large = __ballot_sync(kAllLanes, count > kMostTilesAlone); large; large &= large - 1) {
    int owner = __ffs(large) - 1;
    auto owners = [owner](auto value) { return __shfl_sync(kAllLanes, value, owner); };
    Geometry its = {
        owners(mine.x),    owners(mine.y), owners(mine.u_dx), owners(mine.u_dy), owners(mine.v_dy), 0, 0,
        owners(mine.reach)};
    u32 its_row = owners(row), next = owners(start);
    Footprint footprint(its, width, height);
    for (int top = footprint.rows.first; top < footprint.rows.end; top += kWarp) {
      Span lanes_span = footprint.columns(top + lane_index());
      for (int y = top; y < min(top + kWarp, footprint.rows.end); ++y) {
        int first = __shfl_sync(kAllLanes, lanes_span.first, y - top);
        int length = __shfl_sync(kAllLanes, lanes_span.end, y - top) - first;
        for (int i = lane_index(); i < length; i += kWarp)
          pair_tiles[next + i] = y * tiles_across + first + i, pair_rows[next + i] = its_row;
        next += length;
      }
    }
  }
}

// Four sorted pairs per thread. `ranges` must be zero at the start, which marks a tile as empty.
extern "C" __global__ void __launch_bounds__(kThreads) find_ranges(const u32* __restrict__ pair_tiles,
                                                                   const int* listed,
                                                                   Span* __restrict__ ranges) {
  int count = *listed;
#pragma unroll
  for (int item = 0; item < 4; ++item) {
    int pair = (blockIdx.x * 4 + item) * kThreads + threadIdx.x;
    if (pair >= count) return;
    u32 tile = pair_tiles[pair];
    if (pair == 0 || pair_tiles[pair - 1] != tile) ranges[tile].first = pair;
    if (pair == count - 1 || pair_tiles[pair + 1] != tile) ranges[tile].end = pair + 1;
  }
}
