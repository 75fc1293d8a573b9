// Lists the splats that reach each tile, nearest first:
//
//   count_tiles -> plan_tiles -> list_pairs -> sort_runs -> merge_runs
//
// Every tile in a splat's bounding box makes a pair, and each tile gets room for all of its pairs. Pairs are
// shared out evenly among the threads, however large a splat is, and those that its ellipse misses are
// dropped. Atomics put the rest into their tiles in any order, and sort.cuh orders each tile. Keys are
// unique, so the lists are always the same.
//
// Settings: kThreads, kPairsEach (thread), kPlanThreads, kPlanBlocks, and those of boxes.cuh and sort.cuh.
#include "rasterizer/cuda/boxes.cuh"
#include "rasterizer/cuda/sort.cuh"

constexpr int kBlockPairs = kThreads * kPairsEach;
constexpr u32 kNoTile = ~0u;

// One thread per Gaussian.
extern "C" __global__ void __launch_bounds__(kThreads) count_tiles(const Geometry* __restrict__ geometry,
                                                                   const int* __restrict__ radii,
                                                                   Extent extent, TileCounts counts) {
  const i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (row - threadIdx.x >= extent.rows()) return;
  Box box = {};
  if (row < extent.rows() && radii[row]) box = box_of(Geometry(geometry[row]), row, extent);
  add_box(box, extent, counts);
}

// Gives each tile an empty range with room behind it, cuts large rooms into runs, and orders the
// tiles from the most room down, so that no block is left to finish a heavy one alone. If the pairs outnumber
// `capacity`, no tile has any room. Each of kPlanBlocks works out the whole plan, and writes a part of it.
extern "C" __global__ void __launch_bounds__(kPlanThreads) plan_tiles(TileCounts counts, i64 capacity,
                                                                      int tiles, Span* __restrict__ ranges,
                                                                      int* __restrict__ order, SortPlan* plan,
                                                                      Run* __restrict__ runs, int fan_in) {
  constexpr int kClasses = 128;  // four to a doubling
  __shared__ u32 class_places[kClasses], run_count, crowded_tiles;
  auto class_of = [](u32 room) {
    return kClasses - 1 - (__float_as_uint(room + 1.f) - __float_as_uint(1) >> 21);
  };
  if (threadIdx.x < kClasses) class_places[threadIdx.x] = 0;
  if (threadIdx.x == 0) run_count = crowded_tiles = 0;

  const int each = (tiles + kPlanThreads - 1) / kPlanThreads, first = threadIdx.x * each,
            end = min(first + each, tiles), fits = counts.totals->pairs <= capacity;
  const int* __restrict__ changes = counts.changes;
  int change = 0;
#pragma unroll 8
  for (int tile = first; tile < end; ++tile) change += changes[tile];
  const int room_before = block_scan<kPlanThreads>(fits * change).before;
  int sum = 0;
  for (int tile = first, room = room_before; tile < end; ++tile)
    room += fits * changes[tile], sum += room, atomicAdd(&class_places[class_of(room)], 1u);
  int start = block_scan<kPlanThreads>(sum).before;
  if (warp_index() == 0) {
    constexpr int kEach = kClasses / kWarp;
    u32 *own = class_places + kEach * lane_index(), held = 0;
    for (int i = 0; i < kEach; ++i) held += own[i];
    u32 place = sum_through_lane(held);
    for (int i = kEach - 1; i >= 0; --i) own[i] = place -= own[i];
    __syncwarp();
    // A tile is too large for the next level from one key short of that level's limit, where a class begins.
    if (const int level = lane_index(); level < kLevels && blockIdx.x == 0)
      plan->ends[level] = class_places[class_of(level < kLevels - 1 ? (kRunKeys >> level + 1) - 2 : 0)];
  }
  __syncthreads();

  for (int tile = first, room = room_before; tile < end; ++tile) {
    room += fits * changes[tile];
    const int count = (room + kRunKeys - 1) / kRunKeys;
    if (warp_index() % kPlanBlocks == blockIdx.x) ranges[tile] = {start, start};
    if (class_of(room) % kPlanBlocks == blockIdx.x)
      order[atomicAdd(&class_places[class_of(room)], 1u)] = tile;
    if (count > 1 && blockIdx.x == 0)
      for (int i = 0, at = atomicAdd(&run_count, u32(count)); i < count; ++i)
        runs[at + i] = {tile, start + i * kRunKeys};
    if (count > fan_in) atomicAdd(&crowded_tiles, 1u);
    start += room;
  }
  __syncthreads();
  if (threadIdx.x == 0 && blockIdx.x == 0)
    plan->runs = run_count, plan->later_runs = crowded_tiles ? run_count : 0;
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

// kPairsEach consecutive pairs per thread, each of which lengthens its tile's range. Neighbouring rows share
// their tiles, so a block counts in shared memory first, in a table that wraps around the image; a tile whose
// slot is taken is counted directly.
extern "C" __global__ void __launch_bounds__(kThreads) list_pairs(const Geometry* __restrict__ geometry,
                                                                  Extent extent, TileCounts counts,
                                                                  i64 capacity, Span* ranges,
                                                                  Key* __restrict__ keys) {
  constexpr int kSide = 16, kSlots = kSide * kSide, kNoSlot = -1;
  static_assert(kSlots == kThreads, "a thread looks after each slot");
  __shared__ u32 first_pairs[kBlockPairs + 1], slot_tiles[kSlots];
  __shared__ int slot_sizes[kSlots];
  const Totals totals = *counts.totals;
  const u32 block_first = blockIdx.x * kBlockPairs, first = block_first + threadIdx.x * kPairsEach;
  if (totals.pairs > capacity || block_first >= totals.pairs) return;

  __shared__ int found_box;
  if (warp_index() == 0) {
    int found = last_at_most(counts.first_pairs, totals.boxes(), block_first);
    if (lane_index() == 0) found_box = found;
  }
  slot_tiles[threadIdx.x] = kNoTile, slot_sizes[threadIdx.x] = 0;
  __syncthreads();
  const int first_box = found_box;
#pragma unroll
  for (int item = 0; item < kPairsEach; ++item) {
    const int i = item * kThreads + threadIdx.x;
    first_pairs[i] = first_box + i < totals.boxes() ? counts.first_pairs[first_box + i] : ~0u;
  }
  if (threadIdx.x == 0) first_pairs[kBlockPairs] = ~0u;
  __syncthreads();

  int owner = 0;
#pragma unroll
  for (int stride = kBlockPairs / 2; stride > 0; stride /= 2)
    if (first_pairs[owner + stride] <= first) owner += stride;
  const u32 tiles_across = (extent.width() + kTile - 1) / kTile;
  u32 tiles[kPairsEach], across, down;
  int slots[kPairsEach], places[kPairsEach];
  Key found[kPairsEach];
#pragma unroll
  for (int item = 0; item < kPairsEach; ++item) {
    const bool fresh = item > 0 && first_pairs[owner + 1] <= first + item;
    owner += fresh;
    const Box box = counts.boxes[first_box + owner];
    if (item == 0)
      down = (first - first_pairs[owner]) / box.width, across = first - first_pairs[owner] - down * box.width;
    else if (fresh)
      across = down = 0;
    else if (++across == box.width)
      across = 0, ++down;
    const u32 x = box.left + across, y = box.top + down;
    // An ellipse reaches both ends of its box, so the many small splats need not be read.
    const bool small = box.area() <= 2;
    const Geometry g = geometry[small ? 0 : box.row];
    const bool hit = small | g.reaches<kTile>(x * kTile + kTile / 2 - g.x, y * kTile + kTile / 2 - g.y);
    tiles[item] = hit && first + item < totals.pairs ? y * tiles_across + x : kNoTile;
    slots[item] = y % kSide * kSide + x % kSide;
    found[item] = Key(box.depth) << 32 | box.row;
  }
#pragma unroll
  for (int item = 0; item < kPairsEach; ++item) {
    // Atomics on one word take turns, so one lane acts for all that share a tile.
    const u32 tile = tiles[item], sharing = __match_any_sync(kAllLanes, tile);
    const int rank = count_lower_lanes(sharing);
    int place = 0;  // in the slot, or if negative the complement of that in the tile
    if (tile != kNoTile && rank == 0) {
      const u32 holder = atomicCAS(&slot_tiles[slots[item]], kNoTile, tile);
      place = holder == kNoTile || holder == tile ? atomicAdd(&slot_sizes[slots[item]], __popc(sharing))
                                                  : ~atomicAdd(&ranges[tile].end, __popc(sharing));
    }
    place = __shfl_sync(kAllLanes, place, __ffs(sharing) - 1);
    if (place < 0) place = ~place, slots[item] = kNoSlot;
    places[item] = place + rank;
  }
  __syncthreads();
  if (const int size = slot_sizes[threadIdx.x])
    slot_sizes[threadIdx.x] = atomicAdd(&ranges[slot_tiles[threadIdx.x]].end, size);
  __syncthreads();
#pragma unroll
  for (int item = 0; item < kPairsEach; ++item)
    if (tiles[item] != kNoTile)
      keys[places[item] + (slots[item] == kNoSlot ? 0 : slot_sizes[slots[item]])] = found[item];
}
