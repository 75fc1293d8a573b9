// CUDA's built-ins for a host compiler, so that the shipped kernels run on a CPU.
//
// Blocks run one at a time. Each thread is a fiber that runs until it reaches a barrier, shuffle or vote.
// Blocks, warps and lanes run in shuffled order, and a warp runs on to its next block barrier before any
// other starts, so a missing barrier gives wrong results. Races between blocks stay unseen.
#include <math.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "fiber.h"
#include "halves.h"

#define MOTTLE_EMULATED
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)

struct Index3 {
  unsigned x, y, z;
};
static Index3 threadIdx, blockIdx, gridDim;

namespace emulator {

constexpr int kLanes = 32, kMaxThreads = 1024;
enum class State { kReady, kAtWarpBarrier, kAtBlockBarrier, kDone };
enum Result { kSuccess, kDivergentBarrier };

struct Thread {
  Fiber fiber;
  State state;
  unsigned exchanges;
  uint64_t offered[2][3];  // a lane can be one exchange ahead of the slowest reader, never two
};

static Thread threads[kMaxThreads];
static Fiber scheduler;
static void (*kernel_body)(void**);
static void** kernel_arguments;

inline void suspend(State state) {
  Thread& thread = threads[threadIdx.x];
  thread.state = state;
  switch_fiber(thread.fiber, scheduler);
}

inline void thread_main() {
  for (;;) {  // the fiber serves the same thread of every block
    kernel_body(kernel_arguments);
    suspend(State::kDone);
  }
}

// Offers a value to the warp, and returns a function that reads any lane's offer.
template <class T>
auto exchange(T value) {
  static_assert(sizeof value <= sizeof Thread::offered[0]);
  Thread* warp = threads + threadIdx.x / kLanes * kLanes;
  int slot = threads[threadIdx.x].exchanges++ % 2;
  std::memcpy(&threads[threadIdx.x].offered[slot], &value, sizeof value);
  suspend(State::kAtWarpBarrier);
  return [warp, slot](int lane) {
    T theirs;
    std::memcpy(&theirs, &warp[lane % kLanes].offered[slot], sizeof theirs);
    return theirs;
  };
}

// Runs a warp to its next block barrier or its end. Returns false if its lanes part ways at a barrier.
inline bool run_warp(int warp, std::mt19937& random) {
  Thread* lanes = threads + warp * kLanes;
  do {
    unsigned start = random(), stride = random() | 1;
    for (unsigned i = 0; i < kLanes; ++i) {
      threadIdx.x = warp * kLanes + (start + i * stride) % kLanes;
      if (threads[threadIdx.x].state != State::kDone) switch_fiber(scheduler, threads[threadIdx.x].fiber);
    }
    for (int lane = 1; lane < kLanes; ++lane)
      if (lanes[lane].state != lanes[0].state) return false;
  } while (lanes[0].state == State::kAtWarpBarrier);
  return true;
}

inline bool run_block(int thread_count, std::mt19937& random) {
  std::vector<int> warps(thread_count / kLanes);
  std::iota(warps.begin(), warps.end(), 0);
  for (int i = 0; i < thread_count; ++i) threads[i].state = State::kReady, threads[i].exchanges = 0;
  do {
    std::shuffle(warps.begin(), warps.end(), random);
    for (int warp : warps)
      if (!run_warp(warp, random)) return false;
    for (int warp : warps)
      if (threads[warp * kLanes].state != threads[0].state) return false;
  } while (threads[0].state != State::kDone);
  return true;
}

template <class... Parameters, size_t... kIndices>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<kIndices...>) {
  kernel(*static_cast<Parameters*>(arguments[kIndices])...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<Parameters...>{});
}

template <class... Parameters>
constexpr int parameter_count(void (*)(Parameters...)) {
  return sizeof...(Parameters);
}

template <auto kKernel>
int launch(Index3 grid, int thread_count, void** arguments, unsigned seed) {
  kernel_body = [](void** given) { call(kKernel, given); };
  kernel_arguments = arguments;
  gridDim = grid;
  for (int i = 0; i < thread_count; ++i) threads[i].fiber.start(thread_main);
  std::mt19937 random(seed);
  std::vector<unsigned> blocks(grid.x * grid.y * grid.z);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), random);
  for (unsigned block : blocks) {
    blockIdx = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    if (!run_block(thread_count, random)) return kDivergentBarrier;
  }
  return kSuccess;
}

}  // namespace emulator

#define EMULATE(kernel)                                                                              \
  extern "C" __attribute__((visibility("default"))) int launch_##kernel(                             \
      unsigned x, unsigned y, unsigned z, int threads, void** arguments, int count, unsigned seed) { \
    if (count != emulator::parameter_count(kernel)) return -1;                                       \
    return emulator::launch<kernel>({x, y, z}, threads, arguments, seed);                            \
  }

// Barriers, shuffles and votes. The kernels use only the full mask.
inline void __syncthreads() { emulator::suspend(emulator::State::kAtBlockBarrier); }
inline void __syncwarp() { emulator::suspend(emulator::State::kAtWarpBarrier); }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  return emulator::exchange(value)(lane);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ distance);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance) {
  int lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane);
}

inline unsigned __ballot_sync(unsigned, bool vote) {
  auto vote_of = emulator::exchange(vote);
  unsigned lanes = 0;
  for (int lane = 0; lane < 32; ++lane) lanes |= unsigned(vote_of(lane)) << lane;
  return lanes;
}

inline unsigned __match_any_sync(unsigned, unsigned value) {
  auto value_of = emulator::exchange(value);
  unsigned lanes = 0;
  for (int lane = 0; lane < 32; ++lane) lanes |= unsigned(value_of(lane) == value) << lane;
  return lanes;
}

inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }

// Only one fiber runs at a time, so atomics are plain updates.
template <class T>
T atomicAdd(T* to, T value) {
  return std::exchange(*to, *to + value);
}

inline unsigned atomicCAS(unsigned* to, unsigned expected, unsigned value) {
  return std::exchange(*to, *to == expected ? value : *to);
}

inline int min(int a, int b) { return std::min(a, b); }
inline int max(int a, int b) { return std::max(a, b); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clzll(unsigned long long bits) { return __builtin_clzll(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (a >> shift & 255) * (b >> shift & 255);
  return sum;
}
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

inline unsigned __float_as_uint(float value) {
  unsigned bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

inline float __uint_as_float(unsigned bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// What gpu/primitives.cuh writes in PTX.
inline float fast_exp2(float x) { return exp2f(x); }
inline float fast_reciprocal(float x) { return 1 / x; }

inline float if_both_at_least(float a, float least_a, float b, float least_b, float value) {
  return a >= least_a && b >= least_b ? value : 0;
}

template <class T>
T load_if(bool wanted, const T* at) {
  return wanted ? *at : 0;
}

template <class T>
T* settled(T* pointer) {
  return pointer;
}

inline void prefetch(const void*) {}

inline void atomic_add4(float* to, float a, float b, float c, float d) {
  if (reinterpret_cast<uintptr_t>(to) % 16) __builtin_trap();
  to[0] += a, to[1] += b, to[2] += c, to[3] += d;
}

// What gpu/half_matrices.cuh writes in PTX.
inline void tensor_product(float (&c)[4], const Halves (&a)[4], const Halves (&b)[2]) {
  struct Operands {
    Halves a[4], b[2];
  };
  auto operands_of = emulator::exchange(Operands{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
  const int group = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  for (int i = 0; i < 4; ++i)
    for (int t = 0; t < 4; ++t) {
      const Operands left = operands_of(4 * group + t), right = operands_of(4 * (column + i % 2) + t);
      for (int far = 0; far < 2; ++far) {
        const Halves x = left.a[2 * far + i / 2], y = right.b[far];
        c[i] += as_float<0>(x) * as_float<0>(y) + as_float<1>(x) * as_float<1>(y);
      }
    }
}
