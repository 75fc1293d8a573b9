// A stable radix sort of 32-bit keys with 32-bit values: Onesweep (Adinets and Merrill, 2022).
// One launch counts the digits of every pass, and each 8-bit pass is then a single launch.
// Keys with all bits set are left out, so the first pass also compacts.
//
// Settings: kThreads, kItems (keys per thread).
#include "rasterizer/cuda/look_back.cuh"

constexpr int kDigits = 256;
constexpr int kMaxPasses = 4;
constexpr int kBlockKeys = kThreads * kItems;
constexpr u32 kAbsent = 0xffffffffu;
static_assert(kThreads == kDigits, "thread d looks after digit d");

// Zero at the start. The look-back words follow it, as [pass][block][digit].
struct Scratch {
  u32 kept;  // keys that are not absent
  u32 tickets[kMaxPasses];
  u32 histograms[kMaxPasses][kDigits];
};

// One block per kBlockKeys keys.
extern "C" __global__ void __launch_bounds__(kThreads) count_digits(const u32* __restrict__ keys,
                                                                    const int* live_count, int count,
                                                                    int passes, Scratch* scratch) {
  __shared__ u32 histograms[kMaxPasses][kDigits];
  if (live_count) count = *live_count;
  int first = blockIdx.x * kBlockKeys;
  if (first >= count) return;

  u32 mine[kItems];
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    int index = first + item * kThreads + threadIdx.x;
    mine[item] = index < count ? keys[index] : kAbsent;
  }
  for (int pass = 0; pass < passes; ++pass) histograms[pass][threadIdx.x] = 0;
  __syncthreads();
  u32 kept = 0;
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    if (mine[item] == kAbsent) continue;
    ++kept;
    for (int pass = 0; pass < passes; ++pass) atomicAdd(&histograms[pass][mine[item] >> 8 * pass & 255], 1u);
  }
  kept = block_sum<kThreads>(kept);
  if (threadIdx.x == 0) atomicAdd(&scratch->kept, kept);
  for (int pass = 0; pass < passes; ++pass)
    if (u32 found = histograms[pass][threadIdx.x]) atomicAdd(&scratch->histograms[pass][threadIdx.x], found);
}

// The lanes that are present and hold the same digit as this one.
__device__ inline u32 lanes_with_digit(u32 digit, bool present) {
  u32 peers = __ballot_sync(kAllLanes, present);
#pragma unroll
  for (int bit = 0; bit < 8; ++bit) {
    bool set = digit >> bit & 1;
    u32 lanes = __ballot_sync(kAllLanes, set);
    peers &= set ? lanes : ~lanes;
  }
  return peers;
}

// One block per kBlockKeys keys, a consecutive run of them per warp. The block sorts its keys in shared
// memory, so that equal digits leave as one run. Null `values` stands for 0, 1, 2, ...
extern "C" __global__ void __launch_bounds__(kThreads) sort_pass(
    const u32* __restrict__ keys, const u32* __restrict__ values, const int* live_count, int count, int pass,
    Scratch* scratch, u32* __restrict__ sorted_keys, u32* __restrict__ sorted_values) {
  constexpr int kWarps = kThreads / kWarp;
  __shared__ u32 warp_places[kWarps][kDigits];  // first counts, then where each warp's run of a digit starts
  __shared__ u32 shifts[kDigits];               // from a place in the block to one in the output
  __shared__ u32 staged_keys[kBlockKeys], staged_values[kBlockKeys];

  count = pass > 0 ? scratch->kept : live_count ? *live_count : count;
  if (blockIdx.x * kBlockKeys >= count) return;  // leaves as many blocks as there are tickets to serve
  for (int warp = 0; warp < kWarps; ++warp) warp_places[warp][threadIdx.x] = 0;
  u32 digit_total = scratch->histograms[pass][threadIdx.x];
  int ticket = take_ticket(&scratch->tickets[pass]);
  auto digit_of = [pass](u32 key) { return key >> 8 * pass & 255; };

  u32 my_keys[kItems], my_values[kItems], ranks[kItems];
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    int index = ticket * kBlockKeys + (warp_index() * kItems + item) * kWarp + lane_index();
    my_keys[item] = index < count ? keys[index] : kAbsent;
    my_values[item] = values && index < count ? values[index] : index;
  }

  // Rank each key among the warp's keys of the same digit.
  u32* places = warp_places[warp_index()];
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    u32 digit = digit_of(my_keys[item]);
    u32 peers = lanes_with_digit(digit, my_keys[item] != kAbsent);
    ranks[item] = places[digit] + count_lower_lanes(peers);
    __syncwarp();
    if (peers >> lane_index() == 1) places[digit] = ranks[item] + 1;  // the highest peer
    __syncwarp();
  }
  __syncthreads();

  u32 digit_count = 0;
  for (int warp = 0; warp < kWarps; ++warp) digit_count += warp_places[warp][threadIdx.x];
  u32* words = reinterpret_cast<u32*>(scratch + 1) + i64(pass) * gridDim.x * kDigits;
  LookBack look_back = {words + threadIdx.x, kDigits, ticket};
  look_back.publish(digit_count);

  Scan in_block = block_scan<kThreads>(digit_count);
  for (u32 warp = 0, place = in_block.before; warp < kWarps; ++warp) {
    u32 run = warp_places[warp][threadIdx.x];
    warp_places[warp][threadIdx.x] = place;
    place += run;
  }
  u32 digit_start = block_scan<kThreads>(digit_total).before;  // its barriers also publish the places

#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    if (my_keys[item] == kAbsent) continue;
    u32 place = places[digit_of(my_keys[item])] + ranks[item];
    staged_keys[place] = my_keys[item];
    staged_values[place] = my_values[item];
  }
  shifts[threadIdx.x] = digit_start + look_back.finish<8>(digit_count) - in_block.before;
  __syncthreads();

#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    u32 place = item * kThreads + threadIdx.x;
    if (place >= in_block.total) break;
    u32 key = staged_keys[place], index = place + shifts[digit_of(key)];
    sorted_keys[index] = key;
    sorted_values[index] = staged_values[place];
  }
}
