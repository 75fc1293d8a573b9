// Small building blocks for kernels. Every warp-wide call here needs all 32 lanes.

using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

constexpr int kWarp = 32;
constexpr u32 kAllLanes = 0xffffffffu;

// Inline PTX stays in this section. An emulator supplies these functions itself.
#ifndef MOTTLE_EMULATED
__device__ inline float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline float fast_reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// `value` if a >= least_a and b >= least_b, or else 0. The compiler's own takes five instructions, not three.
__device__ inline float if_both_at_least(float a, float least_a, float b, float least_b, float value) {
  asm("{.reg .pred p; setp.ge.ftz.f32 p, %1, %2; setp.ge.and.ftz.f32 p, %3, %4, p; selp.f32 %0, %0, "
      "0f00000000, p;}"
      : "+f"(value)
      : "f"(a), "f"(least_a), "f"(b), "f"(least_b));
  return value;
}

// Adds four floats at a 16-byte aligned global address: one instruction from sm_90 on.
__device__ inline void atomic_add4(float* to, float a, float b, float c, float d) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)), "f"(a),
               "f"(b), "f"(c), "f"(d));
#else
  atomicAdd(to, a), atomicAdd(to + 1, b), atomicAdd(to + 2, c), atomicAdd(to + 3, d);
#endif
}

// Read-only loads from a global address, or zero. The compiler's own wait for each other where there are
// many.
__device__ inline float load_if(bool wanted, const float* at) {
  float value = 0;
  asm("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.nc.f32 %0, [%1];}"
      : "+f"(value)
      : "l"(at), "r"(u32(wanted)));
  return value;
}

__device__ inline u32 load_if(bool wanted, const unsigned char* at) {
  u32 value = 0;
  asm("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.nc.u8 %0, [%1];}"
      : "+r"(value)
      : "l"(at), "r"(u32(wanted)));
  return value;
}

// The compiler adds offsets to this pointer as it is, instead of working each address out from the start.
template <class T>
__device__ inline T* settled(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

// Asks for the memory at a global address to be brought into the cache, and does not wait.
__device__ inline void prefetch(const void* at) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(at)));
}
#endif

#if __CUDA_ARCH__ >= 900
constexpr bool kHasVectorAtomics = true;
#else
constexpr bool kHasVectorAtomics = false;
#endif

// N floats that move as one load or store when N is 4.
template <int N>
struct alignas(N % 4 == 0 ? 16 : 4) Floats {
  float at[N];
};

template <int N>
__device__ inline Floats<N> load(const float* from) {
  return *reinterpret_cast<const Floats<N>*>(from);
}

template <int N>
__device__ inline void store(float* to, const Floats<N>& values) {
  *reinterpret_cast<Floats<N>*>(to) = values;
}

// The same for integers.
template <int N>
struct alignas(N % 4 == 0 ? 16 : 4) Words {
  u32 at[N];

  __device__ static Words load(const u32* from) { return *reinterpret_cast<const Words*>(from); }
  __device__ void store(u32* to) const { *reinterpret_cast<Words*>(to) = *this; }
};

__device__ inline int lane_index() { return threadIdx.x % kWarp; }
__device__ inline int warp_index() { return threadIdx.x / kWarp; }
__device__ inline int count_lower_lanes(u32 lanes) { return __popc(lanes & ((1u << lane_index()) - 1)); }
__device__ inline float clamp(float x, float low, float high) { return fminf(fmaxf(x, low), high); }
__device__ inline bool is_finite(float x) { return fabsf(x) <= 3.402823466e38f; }

template <class T>
__device__ inline T warp_sum(T value) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

template <class T>
__device__ inline T warp_max(T value) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    T other = __shfl_xor_sync(kAllLanes, value, distance);
    value = other > value ? other : value;
  }
  return value;
}

__device__ inline u32 warp_least(u32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(kAllLanes, value);
#else
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    const u32 other = __shfl_xor_sync(kAllLanes, value, distance);
    value = other < value ? other : value;
  }
  return value;
#endif
}

// The sum of `value` over the block, in every thread.
template <int kThreads, class T>
__device__ inline T block_sum(T value) {
  __shared__ T warp_sums[kThreads / kWarp];
  value = warp_sum(value);
  __syncthreads();  // an earlier call may still be reading
  if (lane_index() == 0) warp_sums[warp_index()] = value;
  __syncthreads();
  T total = 0;
#pragma unroll
  for (int warp = 0; warp < kThreads / kWarp; ++warp) total += warp_sums[warp];
  return total;
}

template <class T>
struct Scan {
  T before;  // the sum over lower threads
  T total;
};

template <class T>
__device__ inline T sum_through_lane(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    T lower = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += lower;
  }
  return value;
}

template <int kThreads, class T>
__device__ inline Scan<T> block_scan(T value) {
  __shared__ T warp_sums[kThreads / kWarp];
  T through = sum_through_lane(value);
  __syncthreads();  // an earlier call may still be reading
  if (lane_index() == kWarp - 1) warp_sums[warp_index()] = through;
  __syncthreads();
  Scan<T> scan = {through - value, 0};
#pragma unroll
  for (int warp = 0; warp < kThreads / kWarp; ++warp) {
    if (warp < warp_index()) scan.before += warp_sums[warp];
    scan.total += warp_sums[warp];
  }
  return scan;
}
