// Lists the splats that reach each tile, nearest first:
//
//   count_tiles -> list_pairs -> plan_tiles -> group_pairs -> sort_runs -> merge_runs
//
// Every tile in a splat's bounding box makes a pair. Pairs are shared out evenly among the threads, however
// large a splat is, and those that its ellipse misses are dropped. Atomics then group the rest by tile in any
// order, and sort.cuh orders each group. Keys are unique, so the lists are always the same.
//
// Settings: kThreads, kPairsEach (thread), kPlanThreads, kTile (pixels a side), and those of
// sort.cuh.
#include "rasterizer/cuda/arrays.cuh"
#include "rasterizer/cuda/sort.cuh"

constexpr int kBlockPairs = kThreads * kPairsEach;
constexpr u32 kNoTile = ~0u;

struct alignas(16) Box {     // of a splat that reaches the image
  u32 row, depth;            // together they are its Key, as positive floats order like their bits
  unsigned short left, top;  // in tiles
  u32 width;
};

struct Totals {  // zero at the start
  u64 pairs;
  u64 cursor;  // pairs << 32 | boxes, so that one atomic gives both their places in the same order

  __device__ int boxes() const { return int(u32(cursor)); }
};

struct TileCounts {
  Totals* totals;
  Box* boxes;
  u32* first_pairs;  // of each box, ascending
};

struct Pairs {
  u32 *tiles, *ranks, *boxes;  // a rank is a place in the tile's group
};

// The tiles that hold the pixel centres within `radius` of `middle`.
__device__ inline Span tiles_around(float middle, float radius, int pixels) {
  int first = int(clamp(ceilf(middle - radius - 0.5f), 0, pixels));
  int last = int(clamp(floorf(middle + radius - 0.5f), -1, pixels - 1));
  return first <= last ? Span{first / kTile, last / kTile + 1} : Span{0, 0};
}

// One thread per Gaussian.
extern "C" __global__ void __launch_bounds__(kThreads) count_tiles(const Geometry* __restrict__ geometry,
                                                                   const int* __restrict__ radii,
                                                                   Extent extent, TileCounts counts) {
  constexpr int kCountBits = 16;
  __shared__ u64 block_start;
  const i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (row - threadIdx.x >= extent.rows()) return;
  Box box = {};
  u64 area = 0;
  if (row < extent.rows() && radii[row]) {
    const Geometry g = geometry[row];
    float half_height = sqrtf(g.reach + kReachMargin) / g.v_dy;
    Span across =
        tiles_around(g.x, half_height * sqrtf(g.u_dy * g.u_dy + g.v_dy * g.v_dy) / g.u_dx, extent.width());
    Span down = tiles_around(g.y, half_height, extent.height());
    box = {u32(row), __float_as_uint(g.depth), (unsigned short)across.first, (unsigned short)down.first,
           u32(across.size())};
    area = u64(box.width) * down.size();
  }
  auto as_cursor = [](u64 packed) { return packed >> kCountBits << 32 | packed % (1 << kCountBits); };
  Scan scan = block_scan<kThreads>(area << kCountBits | (area > 0));
  if (scan.total == 0) return;
  if (threadIdx.x == 0) {
    atomicAdd(&counts.totals->pairs, scan.total >> kCountBits);
    block_start = atomicAdd(&counts.totals->cursor, as_cursor(scan.total));
  }
  __syncthreads();
  u64 cursor = block_start + as_cursor(scan.before);
  if (area) counts.boxes[u32(cursor)] = box, counts.first_pairs[u32(cursor)] = cursor >> 32;
}

// The last of `count` ascending values that is at most `bound`; the first must be. The whole warp searches.
__device__ inline int last_at_most(const u32* values, int count, u32 bound) {
  int first = 0;
  while (count > 1) {
    int stride = (count + kWarp - 1) / kWarp, probe = lane_index() * stride;
    int passed =
        (__popc(__ballot_sync(kAllLanes, probe < count && values[first + probe] <= bound)) - 1) * stride;
    first += passed, count = min(stride, count - passed);
  }
  return first;
}

// kPairsEach consecutive pairs per thread. `sizes` must be zero at the start, and stays so if the pairs
// outnumber `capacity`. Neighbouring rows share their tiles, so a block counts in shared memory first, in a
// table that wraps around the image; a tile whose slot is taken is counted directly.
extern "C" __global__ void __launch_bounds__(kThreads) list_pairs(const Geometry* __restrict__ geometry,
                                                                  Extent extent, TileCounts counts,
                                                                  i64 capacity, u32* sizes, Pairs pairs) {
  constexpr int kSide = 32, kSlots = kSide * kSide, kNoSlot = -1;
  __shared__ u32 first_pairs[kBlockPairs + 1], slot_tiles[kSlots], slot_sizes[kSlots];
  const Totals totals = *counts.totals;
  const u32 block_first = blockIdx.x * kBlockPairs, first = block_first + threadIdx.x * kPairsEach;
  if (totals.pairs > capacity || block_first >= totals.pairs) return;

  const int first_box = last_at_most(counts.first_pairs, totals.boxes(), block_first);
  for (int i = threadIdx.x; i <= kBlockPairs; i += kThreads)
    first_pairs[i] = first_box + i < totals.boxes() ? counts.first_pairs[first_box + i] : ~0u;
  for (int slot = threadIdx.x; slot < kSlots; slot += kThreads)
    slot_tiles[slot] = kNoTile, slot_sizes[slot] = 0;
  __syncthreads();

  int owner = 0, slots[kPairsEach], tiles_across = (extent.width() + kTile - 1) / kTile;
#pragma unroll
  for (int stride = kBlockPairs / 2; stride > 0; stride /= 2)
    if (first_pairs[owner + stride] <= first) owner += stride;
  Words<kPairsEach> tiles, ranks = {}, boxes;
#pragma unroll
  for (int item = 0; item < kPairsEach; ++item) {
    owner += first_pairs[owner + 1] <= first + item;
    boxes.at[item] = first_box + owner;
    const Box box = counts.boxes[first_box + owner];
    u32 index = first + item - first_pairs[owner], x = box.left + index % box.width,
        y = box.top + index / box.width;
    const Geometry g = geometry[box.row];
    bool hit = g.reaches<kTile>(x * kTile + kTile / 2 - g.x, y * kTile + kTile / 2 - g.y);
    tiles.at[item] = hit && first + item < totals.pairs ? y * tiles_across + x : kNoTile;
    slots[item] = y % kSide * kSide + x % kSide;
  }
#pragma unroll
  for (int item = 0; item < kPairsEach; ++item) {
    u32 tile = tiles.at[item];
    if (tile == kNoTile) continue;
    u32 holder = atomicCAS(&slot_tiles[slots[item]], kNoTile, tile);
    if (holder == kNoTile || holder == tile)
      ranks.at[item] = atomicAdd(&slot_sizes[slots[item]], 1u);
    else
      ranks.at[item] = atomicAdd(&sizes[tile], 1u), slots[item] = kNoSlot;
  }
  __syncthreads();
  u32 starts[kSlots / kThreads];
#pragma unroll
  for (int i = 0; i < kSlots / kThreads; ++i) {
    int slot = i * kThreads + threadIdx.x;
    starts[i] = slot_sizes[slot] ? atomicAdd(&sizes[slot_tiles[slot]], slot_sizes[slot]) : 0;
  }
#pragma unroll
  for (int i = 0; i < kSlots / kThreads; ++i) slot_sizes[i * kThreads + threadIdx.x] = starts[i];
  __syncthreads();
#pragma unroll
  for (int item = 0; item < kPairsEach; ++item)
    if (slots[item] != kNoSlot) ranks.at[item] += slot_sizes[slots[item]];
  if (first < totals.pairs)
    tiles.store(pairs.tiles + first), ranks.store(pairs.ranks + first), boxes.store(pairs.boxes + first);
}

// One block. Gives each tile its range, cuts long ones into runs, and orders the tiles from the fullest down,
// so that no block is left to finish a heavy one alone. `later_run_count` is the count of runs for the merge
// passes after the first: zero, so that they end at once, unless some tile has more than `fan_in` runs.
extern "C" __global__ void __launch_bounds__(kPlanThreads) plan_tiles(const u32* __restrict__ sizes,
                                                                      int tiles, Span* __restrict__ ranges,
                                                                      int* __restrict__ order, Runs runs,
                                                                      int fan_in, int* later_run_count) {
  constexpr int kClasses = 128;  // four to a doubling
  __shared__ u32 class_places[kClasses], run_count, crowded_tiles;
  auto class_of = [](u32 size) {
    return kClasses - 1 - (__float_as_uint(size + 1.f) - __float_as_uint(1) >> 21);
  };
  if (threadIdx.x < kClasses) class_places[threadIdx.x] = 0;
  if (threadIdx.x == 0) run_count = crowded_tiles = 0;
  __syncthreads();

  const int each = (tiles + kPlanThreads - 1) / kPlanThreads, first = threadIdx.x * each,
            end = min(first + each, tiles);
  u32 sum = 0;
#pragma unroll 8
  for (int tile = first; tile < end; ++tile)
    sum += sizes[tile], atomicAdd(&class_places[class_of(sizes[tile])], 1u);
  int start = block_scan<kPlanThreads>(sum).before;
  u32 place = block_scan<kPlanThreads>(threadIdx.x < kClasses ? class_places[threadIdx.x] : 0u).before;
  if (threadIdx.x < kClasses) class_places[threadIdx.x] = place;
  __syncthreads();

  for (int tile = first; tile < end; ++tile) {
    int size = sizes[tile], count = (size + kRunKeys - 1) / kRunKeys;
    ranges[tile] = {start, start + size};
    order[atomicAdd(&class_places[class_of(size)], 1u)] = tile;
    if (count > 1)
      for (int i = 0, at = atomicAdd(&run_count, u32(count)); i < count; ++i)
        runs.all[at + i] = {tile, start + i * kRunKeys};
    if (count > fan_in) atomicAdd(&crowded_tiles, 1u);
    start += size;
  }
  __syncthreads();
  if (threadIdx.x == 0) *runs.count = run_count, *later_run_count = crowded_tiles ? run_count : 0;
}

// kPairsEach consecutive pairs per thread.
extern "C" __global__ void __launch_bounds__(kThreads) group_pairs(TileCounts counts, i64 capacity,
                                                                   Pairs pairs,
                                                                   const Span* __restrict__ ranges,
                                                                   Key* __restrict__ keys) {
  u32 first = (blockIdx.x * kThreads + threadIdx.x) * kPairsEach;
  if (counts.totals->pairs > capacity || first >= counts.totals->pairs) return;
  using Mine = Words<kPairsEach>;
  Mine tiles = Mine::load(pairs.tiles + first), places = Mine::load(pairs.ranks + first),
       boxes = Mine::load(pairs.boxes + first);
  Key found[kPairsEach];
#pragma unroll
  for (int item = 0; item < kPairsEach; ++item) {
    found[item] = *reinterpret_cast<const Key*>(counts.boxes + boxes.at[item]);
    if (tiles.at[item] != kNoTile) places.at[item] += ranges[tiles.at[item]].first;
  }
#pragma unroll
  for (int item = 0; item < kPairsEach; ++item)
    if (tiles.at[item] != kNoTile) keys[places.at[item]] = found[item];
}
