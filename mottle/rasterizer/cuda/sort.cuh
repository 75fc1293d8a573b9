// Sorts each tile's keys, and writes their low halves: the rows.
//
// A block merge-sorts up to kRunKeys in shared memory, which is all that most tiles have. A fuller tile is
// cut into such runs, which are merged a few dozen at a time, in as many passes as it takes. In a pass each
// key finds its place by a binary search in the other runs of its group, so that even one tile can keep the
// whole card busy. A tile of n keys takes O(log n) passes of O(n log n) work.
//
// Settings: kThreads, kSortThreads, kRunKeys.
#include "rasterizer/cuda/arrays.cuh"

using Key = u64;  // depth << 32 | row
constexpr Key kLastKey = ~Key(0);

struct Run {
  int tile, first;
};

struct Runs {  // of the tiles that have more than one
  int* count;
  Run* all;
};

// Batcher's odd-even merge sort. It is unrolled whole, so the keys stay in registers.
template <int kItems>
__device__ inline void sort_in_registers(Key (&keys)[kItems]) {
#pragma unroll
  for (int level = 0; 1 << level < kItems; ++level)
#pragma unroll
    for (int stage = level; stage >= 0; --stage)
#pragma unroll
      for (int low = 0; low < kItems; ++low) {
        const int half = 1 << level, gap = 1 << stage, high = low + gap;
        if (high >= kItems || low / (2 * half) != high / (2 * half) || bool(low & gap) != (gap < half))
          continue;
        Key a = keys[low], b = keys[high];
        keys[low] = a < b ? a : b, keys[high] = a < b ? b : a;
      }
}

// Outputs `skipped` onwards of the merge of sorted[first, middle) and sorted[middle, end).
template <int kItems>
__device__ inline void merge_part(const Key* sorted, int first, int middle, int end, int skipped,
                                  Key (&keys)[kItems]) {
  int low = max(skipped - (end - middle), 0), high = min(skipped, middle - first);
  while (low < high) {
    int guess = (low + high) / 2;
    if (sorted[first + guess] < sorted[middle + skipped - guess - 1])
      low = guess + 1;
    else
      high = guess;
  }
  int left = first + low, right = middle + skipped - low;
  Key a = left < middle ? sorted[left] : kLastKey, b = right < end ? sorted[right] : kLastKey;
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    bool from_left = a < b;
    keys[item] = from_left ? a : b;
    int next = from_left ? ++left : ++right;
    Key fetched = next < (from_left ? middle : end) ? sorted[next] : kLastKey;
    a = from_left ? fetched : a, b = from_left ? b : fetched;
  }
}

// Sorts up to kItems keys a thread in place. An odd kItems keeps the threads in different banks.
template <int kItems>
__device__ inline void sort_in_block(Key* shared, int count) {
  const int own = threadIdx.x * kItems;
  Key keys[kItems];
  auto put_back = [&] {
#pragma unroll
    for (int item = 0; item < kItems; ++item)
      if (own + item < count) shared[own + item] = keys[item];
    __syncthreads();
  };
  if (own < count) {
#pragma unroll
    for (int item = 0; item < kItems; ++item) keys[item] = own + item < count ? shared[own + item] : kLastKey;
    sort_in_registers(keys);
  }
  put_back();
  for (int threads = 1; threads * kItems < count; threads *= 2) {
    int first = (threadIdx.x & ~(2 * threads - 1)) * kItems, length = threads * kItems;
    if (own < count)
      merge_part(shared, first, min(first + length, count), min(first + 2 * length, count), own - first,
                 keys);
    __syncthreads();
    put_back();
  }
}

__device__ inline void sort_span(const Key* keys, Span span, Key* shared) {
  for (int i = threadIdx.x; i < span.size(); i += kSortThreads) shared[i] = keys[span.first + i];
  __syncthreads();
  sort_in_block<kRunKeys / kSortThreads>(shared, span.size());
}

// The first `run_blocks` blocks share the runs and sort them in place. Each other block finishes one tile.
extern "C" __global__ void __launch_bounds__(kSortThreads) sort_runs(Key* keys,
                                                                     const Span* __restrict__ ranges,
                                                                     const int* __restrict__ order, Runs runs,
                                                                     int run_blocks, u32* __restrict__ rows) {
  __shared__ Key shared[kRunKeys];
  if (blockIdx.x >= run_blocks) {
    const Span span = ranges[order[blockIdx.x - run_blocks]];
    if (span.size() == 0 || span.size() > kRunKeys) return;
    sort_span(keys, span, shared);
    for (int i = threadIdx.x; i < span.size(); i += kSortThreads) rows[span.first + i] = u32(shared[i]);
    return;
  }
  for (int index = blockIdx.x; index < *runs.count; index += run_blocks) {
    const Run run = runs.all[index];
    const Span span = {run.first, min(run.first + kRunKeys, ranges[run.tile].end)};
    sort_span(keys, span, shared);
    for (int i = threadIdx.x; i < span.size(); i += kSortThreads) keys[span.first + i] = shared[i];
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
extern "C" __global__ void __launch_bounds__(kThreads) merge_runs(const Key* __restrict__ keys,
                                                                  const Span* __restrict__ ranges, Runs runs,
                                                                  MergePass pass, Key* __restrict__ merged,
                                                                  u32* __restrict__ rows) {
  const int before = pass.before, after = pass.after;
  const i64 end = i64(*runs.count) * kRunKeys;
  for (i64 index = i64(blockIdx.x) * kThreads + threadIdx.x; index < end; index += gridDim.x * kThreads) {
    const Run run = runs.all[index / kRunKeys];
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
