// Sorts each tile's keys, and writes their low halves: the rows.
//
// A warp sorts a small tile in shared memory, and a block one of up to kRunKeys, in time that is linear in
// the keys. A fuller tile is cut into such runs, which are merged a few dozen at a time, in as many passes as
// it takes. In a pass each key finds its place by a binary search in the other runs of its group, so that
// even one tile can keep the whole card busy. A tile of n keys takes O(log n) passes of O(n log n) work.
//
// Settings: kThreads, kSortThreads, kRunKeys.
#include "rasterizer/cuda/arrays.cuh"

using Key = u64;  // depth << 32 | row

constexpr int kKeysEach = kRunKeys / kSortThreads, kWarpKeys = kKeysEach * kWarp;
constexpr int kCoarseEach = 4;      // coarse buckets for each thread
constexpr u32 kCrowdedBucket = 64;  // keys; a power of two

struct Run {  // of a tile that has room for more than one
  int tile, first;
};

struct SortPlan {
  int runs;
  int later_runs;   // for the merge passes after the first: zero, unless some tile needs them
  int large_tiles;  // the first so many in the order may be too large for a warp
  int used_tiles;   // and those after so many are empty
};

// The threads that sort together: a warp or the block.
template <int kSize>
struct Team {
  __device__ static int member() { return threadIdx.x % kSize; }

  __device__ static void wait() {
    if constexpr (kSize == kWarp)
      __syncwarp();
    else
      __syncthreads();
  }

  __device__ static Scan<u32> scan(u32 value) {
    if constexpr (kSize > kWarp) {
      return block_scan<kSize>(value);
    } else {
      const u32 through = sum_through_lane(value);
      return {through - value, __shfl_sync(kAllLanes, through, kWarp - 1)};
    }
  }

  // Of all the members' values. `spare` is shared memory with room for two keys a warp.
  __device__ static void find_bounds(Key& least, Key& most, Key* spare) {
    auto include = [&](Key low, Key high) {
      least = low < least ? low : least, most = high > most ? high : most;
    };
    auto among_lanes = [&](int lanes) {
#pragma unroll
      for (int distance = lanes / 2; distance > 0; distance /= 2)
        include(__shfl_xor_sync(kAllLanes, least, distance), __shfl_xor_sync(kAllLanes, most, distance));
    };
    among_lanes(kWarp);
    if (kSize > kWarp && lane_index() == 0)
      spare[2 * warp_index()] = least, spare[2 * warp_index() + 1] = most;
    wait();
    if constexpr (kSize > kWarp) {
      const int warp = lane_index() % (kSize / kWarp);
      least = spare[2 * warp], most = spare[2 * warp + 1];
      among_lanes(kSize / kWarp);
    }
  }
};

struct SortRoom {  // a warp that works alone takes its threads' part of each array
  Key keys[kRunKeys];
  Words<kCoarseEach> coarse[kSortThreads];
  Words<kKeysEach / 2> fine[kSortThreads];  // two 16-bit counts to a word
};

// Batcher's bitonic sort, for keys that crowd into a few buckets.
template <int kSize>
__device__ inline void sort_by_network(Key* keys, int count) {
  for (int length = 2; length < 2 * count; length *= 2)
    for (int gap = length / 2; gap > 0; gap /= 2) {
      for (int low = Team<kSize>::member(); low < count; low += kSize) {
        const int high = low ^ (2 * gap == length ? length - 1 : gap);
        if (high <= low || high >= count) continue;
        const Key a = keys[low], b = keys[high];
        if (b < a) keys[low] = b, keys[high] = a;
      }
      Team<kSize>::wait();
    }
}

// Calls put(place, key) for each of the `count` keys, after all have been read.
//
// Depths cluster on surfaces, so even buckets would not do. The range is cut into coarse buckets, and each of
// those into as many fine ones as it has keys. A key then shares its fine bucket with about one other, and
// counts those that are below it.
template <int kSize, class Put>
__device__ inline void sort_by_buckets(const Key* given, int count, SortRoom& room, Put put) {
  using Us = Team<kSize>;
  const int member = Us::member(), leader = threadIdx.x - member;
  Key* placed = room.keys + leader * kKeysEach;
  u32 *coarse = room.coarse[leader].at, *fine = room.fine[leader].at;

  Key keys[kKeysEach];
#pragma unroll
  for (int item = 0; item < kKeysEach; ++item)
    if (item * kSize + member < count) keys[item] = given[item * kSize + member];
  auto for_each_key = [&](auto visit) {
#pragma unroll
    for (int item = 0; item < kKeysEach; ++item) {
      if (item % 2 == 0 && item * kSize >= count) break;
      if (item * kSize + member < count) visit(keys[item]);
    }
  };
  room.coarse[threadIdx.x] = {}, room.fine[threadIdx.x] = {};
  Key least = ~Key(0), most = 0;
  for_each_key([&](Key key) { least = key < least ? key : least, most = key > most ? key : most; });
  Us::find_bounds(least, most, placed);

  const int shift = __clzll(most - least | 1);
  auto position_of = [=](Key key) {  // the coarse bucket, and below it a fraction of 32 bits
    return (key - least << shift >> 32) * (kCoarseEach * kSize);
  };
  for_each_key([&](Key key) { atomicAdd(&coarse[position_of(key) >> 32], 1u); });
  Us::wait();
  Words<kCoarseEach> sizes = room.coarse[threadIdx.x];
  u32 sum = 0;
#pragma unroll
  for (u32 size : sizes.at) sum += size;
  u32 start = Us::scan(sum).before;
#pragma unroll
  for (u32& word : sizes.at) word |= start << 16, start += word & 0xffff;
  room.coarse[threadIdx.x] = sizes;
  Us::wait();

  auto bucket_of = [=](Key key) {
    const u64 position = position_of(key);
    const u32 word = coarse[position >> 32];
    return (word >> 16) + u32(u64(u32(position)) * (word & 0xffff) >> 32);
  };
  auto count_in = [=](u32 bucket) {
    return atomicAdd(&fine[bucket / 2], 1u << bucket % 2 * 16) >> bucket % 2 * 16 & 0xffff;
  };
  for_each_key([&](Key key) { count_in(bucket_of(key)); });
  Us::wait();
  Words<kKeysEach / 2> pairs = room.fine[threadIdx.x];
  u32 sums = 0, bits = 0;
#pragma unroll
  for (u32 pair : pairs.at) sums += pair, bits |= pair;
  const bool crowded = ((bits | bits >> 16) & 0xffff) >= kCrowdedBucket;
  const Scan scan = Us::scan((sums & 0xffff) + (sums >> 16) | u32(crowded) << 16);
  start = scan.before & 0xffff;
#pragma unroll
  for (u32& pair : pairs.at) {
    const u32 starts = start * 0x10001 + (pair << 16);
    start = starts + pair >> 16, pair = starts;
  }
  room.fine[threadIdx.x] = pairs;
  Us::wait();
  for_each_key([&](Key key) { placed[count_in(bucket_of(key))] = key; });
  Us::wait();

  if (scan.total >> 16) {
    sort_by_network<kSize>(placed, count);
    for (int i = member; i < count; i += kSize) put(i, placed[i]);
    return;
  }
  const unsigned short* ends = reinterpret_cast<const unsigned short*>(fine);
  for (int i = member; i < count; i += kSize) {
    const Key key = placed[i];
    const int bucket = bucket_of(key), first = bucket ? ends[bucket - 1] : 0, end = ends[bucket];
    int place = first;
#pragma unroll 1
    for (int other = first; other < end; ++other) place += placed[other] < key;
    put(place, key);
  }
}

// The blocks share the jobs, longest first: a run, which is sorted in place, a large tile, or a small tile
// for each warp.
extern "C" __global__ void __launch_bounds__(kSortThreads, 1024 / kSortThreads) sort_runs(
    Key* keys, const Span* __restrict__ ranges, const int* __restrict__ order,
    const SortPlan* __restrict__ given_plan, const Run* __restrict__ runs, u32* __restrict__ rows) {
  constexpr int kWarps = kSortThreads / kWarp;
  __shared__ SortRoom room;
  const SortPlan plan = *given_plan;
  const int block_jobs = plan.runs + plan.large_tiles;
  const int jobs = block_jobs + (plan.used_tiles - plan.large_tiles + kWarps - 1) / kWarps;
  for (int job = blockIdx.x; job < jobs; job += gridDim.x) {
    if (job < block_jobs) {
      const bool is_run = job < plan.runs;
      Span span = ranges[is_run ? runs[job].tile : order[job - plan.runs]];
      if (is_run != span.size() > kRunKeys) continue;
      if (is_run) span = {runs[job].first, min(runs[job].first + kRunKeys, span.end)};
      if (span.size() <= 0) continue;
      sort_by_buckets<kSortThreads>(keys + span.first, span.size(), room, [=](int place, Key key) {
        if (is_run)
          keys[span.first + place] = key;
        else
          rows[span.first + place] = u32(key);
      });
    } else if (int index = plan.large_tiles + (job - block_jobs) * kWarps + warp_index();
               index < plan.used_tiles) {
      const Span span = ranges[order[index]];
      sort_by_buckets<kWarp>(keys + span.first, span.size(), room,
                             [=](int place, Key key) { rows[span.first + place] = u32(key); });
    }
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
