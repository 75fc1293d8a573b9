// Sorts each tile's keys, and writes their low halves: the rows.
//
// A block sorts up to kRunKeys in shared memory, in time that is linear in the keys. It divides itself among
// smaller tiles. A fuller tile is cut into such runs, which are merged a few dozen at a time, in as many
// passes as it takes. In a pass each key finds its place by a binary search in the other runs of its group,
// so that even one tile can keep the whole card busy. A tile of n keys takes O(log n) passes of O(n log n)
// work.
//
// Settings: kThreads, kSortThreads, kRunKeys.
#include "rasterizer/cuda/arrays.cuh"

using Key = u64;  // depth << 32 | row

constexpr int kKeysEach = kRunKeys / kSortThreads, kSortWarps = kSortThreads / kWarp;
constexpr int kLevels = 4;          // of dividing: at level l a block sorts 2^l tiles
constexpr int kCoarseEach = 4;      // coarse buckets for each thread
constexpr u32 kCrowdedBucket = 64;  // keys; a power of two
static_assert(kSortThreads >> kLevels - 1 == kWarp, "the smallest team is a warp");

struct Run {  // of a tile that has room for more than one
  int tile, first;
};

struct SortPlan {
  int runs;
  int later_runs;     // for the merge passes after the first: zero, unless some tile needs them
  int ends[kLevels];  // of each level's tiles in the order; those after the last are empty
};

struct SortRoom {  // a team takes its threads' part of each array
  Key keys[kRunKeys];
  Words<kCoarseEach> coarse[kSortThreads];
  Words<kKeysEach / 2> fine[kSortThreads];  // two 16-bit counts to a word
  Words<4> bounds[kSortWarps];
  u32 sums[kSortWarps];
  u32 crowded;  // threads that have found such a bucket
};

// The warps that sort one tile. All the teams of a block are of one size, and pass the same barriers.
struct Team {
  int size, member, leader;

  __device__ Team(int level)
      : size(kSortThreads >> level), member(threadIdx.x & size - 1), leader(threadIdx.x - member) {}

  __device__ u32 sum_before(u32 value, SortRoom& room) const {
    u32 sum = sum_through_lane(value);
    if (lane_index() == kWarp - 1) room.sums[warp_index()] = sum;
    __syncthreads();
#pragma unroll 1
    for (int warp = leader / kWarp; warp < warp_index(); ++warp) sum += room.sums[warp];
    return sum - value;
  }

  __device__ Words<4> least(Words<4> values, SortRoom& room) const {
#pragma unroll
    for (u32& value : values.at) value = warp_least(value);
    if (lane_index() == 0) room.bounds[warp_index()] = values;
    __syncthreads();
    values = room.bounds[(leader + (lane_index() * kWarp & size - 1)) / kWarp];
#pragma unroll
    for (u32& value : values.at) value = warp_least(value);
    return values;
  }
};

// Batcher's bitonic sort, for keys that crowd into a few buckets.
__device__ inline void sort_by_network(const Team& team, Key* keys, int count) {
  for (int length = 2; length <= team.size * kKeysEach; length *= 2)
    for (int gap = length / 2; gap > 0; gap /= 2) {
#pragma unroll 1
      for (int low = team.member; low < count; low += team.size) {
        const int high = low ^ (2 * gap == length ? length - 1 : gap);
        if (high <= low || high >= count) continue;
        const Key a = keys[low], b = keys[high];
        if (b < a) keys[low] = b, keys[high] = a;
      }
      __syncthreads();
    }
}

// Calls put(place, key) for each of the team's `count` keys, after all have been read.
//
// Depths cluster on surfaces, so even buckets would not do. The range is cut into coarse buckets, and each of
// those into as many fine ones as it has keys. A key then shares its fine bucket with about one other, and
// counts those that are below it.
template <class Put>
__device__ inline void sort_by_buckets(const Team& team, const Key* given, int count, SortRoom& room,
                                       Put put) {
  Key* placed = room.keys + team.leader * kKeysEach;
  u32 *coarse = room.coarse[team.leader].at, *fine = room.fine[team.leader].at;

  Key keys[kKeysEach];
  const int own = (count - team.member + team.size - 1) >> __ffs(team.size) - 1;
  auto for_each_item = [&](auto visit) {
#pragma unroll
    for (int item = 0; item < kKeysEach; ++item) {
      if (item >= own) break;
      visit(item);
    }
  };
#pragma unroll
  for (int item = 0; item < kKeysEach; ++item)
    if (item < own) keys[item] = given[item * team.size + team.member];
  room.coarse[threadIdx.x] = {}, room.fine[threadIdx.x] = {};
  if (threadIdx.x == 0) room.crowded = 0;
  u32 low[2] = {~0u, ~0u}, high[2] = {};  // of the rows and of the depths
  for_each_item([&](int item) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 value = keys[item] >> 32 * half;
      low[half] = value < low[half] ? value : low[half], high[half] = value > high[half] ? value : high[half];
    }
  });
  const Words<4> bounds = team.least({{low[0], low[1], ~high[0], ~high[1]}}, room);
  const Key least = Key(bounds.at[1]) << 32 | bounds.at[0], most = ~(Key(bounds.at[3]) << 32 | bounds.at[2]);

  const int shift = __clzll(most - least | 1);
  auto position_of = [=](Key key) {  // the coarse bucket, and below it a fraction of 32 bits
    return u64(u32(key - least << shift >> 32)) * u32(kCoarseEach * team.size);
  };
  for_each_item([&](int item) { atomicAdd(&coarse[position_of(keys[item]) >> 32], 1u); });
  __syncthreads();
  Words<kCoarseEach> sizes = room.coarse[threadIdx.x];
  u32 sum = 0;
#pragma unroll
  for (u32 size : sizes.at) sum += size;
  u32 start = team.sum_before(sum, room);
#pragma unroll
  for (u32& word : sizes.at) word |= start << 16, start += word & 0xffff;
  room.coarse[threadIdx.x] = sizes;
  __syncthreads();

  auto bucket_of = [=](Key key) {
    const u64 position = position_of(key);
    const u32 word = coarse[position >> 32];
    return (word >> 16) + u32(u64(u32(position)) * (word & 0xffff) >> 32);
  };
  auto count_in = [=](u32 bucket) {
    return atomicAdd(&fine[bucket / 2], 1u << bucket % 2 * 16) >> bucket % 2 * 16 & 0xffff;
  };
  for_each_item([&](int item) { count_in(bucket_of(keys[item])); });
  __syncthreads();
  Words<kKeysEach / 2> pairs = room.fine[threadIdx.x];
  u32 sums = 0, bits = 0;
#pragma unroll
  for (u32 pair : pairs.at) sums += pair, bits |= pair;
  if (((bits | bits >> 16) & 0xffff) >= kCrowdedBucket) atomicAdd(&room.crowded, 1u);
  start = team.sum_before((sums & 0xffff) + (sums >> 16), room);
#pragma unroll
  for (u32& pair : pairs.at) {
    const u32 starts = start * 0x10001 + (pair << 16);
    start = starts + pair >> 16, pair = starts;
  }
  room.fine[threadIdx.x] = pairs;
  __syncthreads();
  for_each_item([&](int item) { placed[count_in(bucket_of(keys[item]))] = keys[item]; });
  __syncthreads();

  if (room.crowded) {
    sort_by_network(team, placed, count);
#pragma unroll 1
    for (int i = team.member; i < count; i += team.size) put(i, placed[i]);
    return;
  }
  const unsigned short* ends = reinterpret_cast<const unsigned short*>(fine);
#pragma unroll 1
  for (int i = team.member; i < count; i += team.size) {
    const Key key = placed[i];
    const int bucket = bucket_of(key), first = bucket ? ends[bucket - 1] : 0, end = ends[bucket];
    int place = first;
#pragma unroll 1
    for (int other = first; other < end; ++other) place += placed[other] < key;
    put(place, key);
  }
}

// The blocks share the jobs: first the runs, which are sorted in place, and then the tiles level by level.
extern "C" __global__ void __launch_bounds__(kSortThreads, 1024 / kSortThreads) sort_runs(
    Key* keys, const Span* __restrict__ ranges, const int* __restrict__ order,
    const SortPlan* __restrict__ plan, const Run* __restrict__ runs, u32* __restrict__ rows) {
  __shared__ SortRoom room;
  for (int job = blockIdx.x;; job += gridDim.x) {
    const bool is_run = job < plan->runs;
    int level = 0, first = job - plan->runs, end = plan->ends[0];  // of the block's tiles in the order
#pragma unroll
    for (int next = 1; next < kLevels; ++next)
      if (first >= end) {
        const int jobs_past = first - end >> level;
        level = next, first = end + (jobs_past << next), end = plan->ends[next];
      }
    if (first >= end) return;

    const Team team(level);
    const int index = first + (threadIdx.x << level) / kSortThreads;
    Span span = is_run ? ranges[runs[job].tile] : index < end ? ranges[order[index]] : Span{};
    if (is_run != span.size() > kRunKeys) continue;  // such a tile has the whole block
    if (is_run) span = {runs[job].first, max(runs[job].first, min(runs[job].first + kRunKeys, span.end))};
    sort_by_buckets(team, keys + span.first, span.size(), room, [=](int place, Key key) {
      if (is_run)
        keys[span.first + place] = key;
      else
        rows[span.first + place] = u32(key);
    });
    __syncthreads();
  }
}

// How many of the `count` ascending keys are below `key`. `stride` is a power of two above count / 2.
__device__ inline int count_below(const Key* __restrict__ sorted, int count, int stride, Key key) {
  int below = 0;
  for (; stride > 0; stride /= 2)
    if (below + stride <= count && sorted[below + stride - 1] < key) below += stride;
  return below;
}

struct MergePass {
  i64 before, after;  // the keys in each sorted part of a tile
  i64 stride;         // the largest power of two up to `before`
};

// The blocks share the runs' keys, one per thread at a time. A tile that this pass finishes goes to `rows`,
// and a longer one to `merged`, which the next pass reads.
extern "C" __global__ void __launch_bounds__(kThreads) merge_runs(
    const Key* __restrict__ keys, const Span* __restrict__ ranges, const int* run_count,
    const Run* __restrict__ runs, MergePass pass, Key* __restrict__ merged, u32* __restrict__ rows) {
  const int before = pass.before, after = pass.after;
  const i64 end = i64(*run_count) * kRunKeys;
  for (i64 index = i64(blockIdx.x) * kThreads + threadIdx.x; index < end; index += gridDim.x * kThreads) {
    const Run run = runs[index / kRunKeys];
    const Span tile = ranges[run.tile];
    const int own = run.first + index % kRunKeys;
    if (own >= tile.end || tile.size() <= before) continue;
    const Key key = keys[own];
    const bool last = tile.size() <= after;
    const int group = last ? tile.first : own - (own - tile.first) % after;
    const int group_end = group + min(after, tile.end - group);
    int place = group;
    for (int first = group; first < group_end; first += before) {
      int count = min(before, group_end - first);
      bool holds_key = first <= own && own < first + count;
      place += holds_key ? own - first : count_below(keys + first, count, pass.stride, key);
    }
    if (last)
      rows[place] = u32(key);
    else
      merged[place] = key;
  }
}
