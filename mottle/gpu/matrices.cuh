// A warp's product of small matrices, on tensor cores where the card has them for TF32 (sm_80 and newer).
#include "gpu/halves.cuh"

// A lane's place in the matrices: its `group` is a row of A and C, and a column of B.
__device__ inline int lane_group() { return lane_index() / 4; }
__device__ inline int lane_in_group() { return lane_index() % 4; }

// C [16][8] += A [16][8] B [8][8]. With g and t as above, a lane holds
//
//   of A, two values from row g (`top`) and from row g + 8 (`bottom`), in the same two columns
//   of B, those two rows of column g
//   of C, columns 2 t and 2 t + 1 of rows g and g + 8
//
// The four lanes of a group must hold different columns of A, and which they are does not matter to the sum.
// Tensor cores keep 10 bits of each factor's fraction.
__device__ inline void multiply_add(float* c_top, float* c_bottom, const float* top, const float* bottom,
                                    const float* b) {
#if !defined(MOTTLE_EMULATED) && __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c_top[0]), "+f"(c_top[1]), "+f"(c_bottom[0]), "+f"(c_bottom[1])
      : "r"(__float_as_uint(top[0])), "r"(__float_as_uint(bottom[0])), "r"(__float_as_uint(top[1])),
        "r"(__float_as_uint(bottom[1])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
#else
  auto pair_from = [](const float* pair, int lane) {
    u64 bits = __shfl_sync(kAllLanes, u64(__float_as_uint(pair[1])) << 32 | __float_as_uint(pair[0]), lane);
    return Floats<2>{{__uint_as_float(u32(bits)), __uint_as_float(u32(bits >> 32))}};
  };
#pragma unroll 1
  for (int t = 0; t < 4; ++t) {
    const Floats<2> upper = pair_from(top, 4 * lane_group() + t), lower = pair_from(bottom, 4 * lane_group() + t);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const Floats<2> column = pair_from(b, 4 * (2 * lane_in_group() + side) + t);
      c_top[side] += upper.at[0] * column.at[0] + upper.at[1] * column.at[1];
      c_bottom[side] += lower.at[0] * column.at[0] + lower.at[1] * column.at[1];
    }
  }
#endif
}

// The same on the tensor cores of sm_75 too. There the factors are halves, which keep as many bits but have a range
// of only 6e-8 to 65,504.
__device__ inline void multiply_add_in_range(float* c_top, float* c_bottom, const float* top, const float* bottom,
                                             const float* b) {
#if !defined(MOTTLE_EMULATED) && __CUDA_ARCH__ < 800
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(c_top[0]), "+f"(c_top[1]), "+f"(c_bottom[0]), "+f"(c_bottom[1])
      : "r"(halves(top[0], top[1]).bits), "r"(halves(bottom[0], bottom[1]).bits), "r"(halves(b[0], b[1]).bits));
#else
  multiply_add(c_top, c_bottom, top, bottom, b);
#endif
}
