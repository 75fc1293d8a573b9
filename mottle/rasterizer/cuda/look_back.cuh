// A prefix sum across the blocks of one launch, by decoupled look-back (Merrill and Garland, 2016).
//
// Each block publishes its own sum, adds up those of earlier blocks until it meets one that already
// knows its running total, then publishes its own total. Flag and value share a word, so no fence
// is needed. The words and the ticket counter must be zero at launch; totals must stay under 2^30.
#include "gpu/primitives.cuh"

constexpr u32 kOwnSum = 1u << 30;
constexpr u32 kRunningTotal = 1u << 31;
constexpr u32 kSumBits = kOwnSum - 1;

// The block's place in the order. Unlike blockIdx, a ticket proves that all earlier blocks have started.
__device__ inline int take_ticket(u32* counter) {
  __shared__ int ticket;
  if (threadIdx.x == 0) ticket = atomicAdd(counter, 1u);
  __syncthreads();
  return ticket;
}

struct LookBack {
  volatile u32* words;  // one per ticket, `stride` apart
  int stride;
  int ticket;

  __device__ void publish(u32 sum) const { words[i64(ticket) * stride] = kOwnSum | sum; }

  // The sum over earlier tickets. Reads kWindow words at once, as each read is a trip to the L2 cache.
  template <int kWindow>
  __device__ u32 finish(u32 sum) const {
    u32 before = 0;
    for (int earlier = ticket - 1; earlier >= 0;) {
      u32 seen[kWindow];
#pragma unroll
      for (int i = 0; i < kWindow; ++i)
        seen[i] = earlier >= i ? words[i64(earlier - i) * stride] : kRunningTotal;
#pragma unroll
      for (int i = 0; i < kWindow; ++i) {
        if (seen[i] == 0 || earlier < 0) break;
        before += seen[i] & kSumBits;
        earlier = seen[i] & kRunningTotal ? -1 : earlier - 1;
      }
    }
    words[i64(ticket) * stride] = kRunningTotal | (before + sum);
    return before;
  }
};
