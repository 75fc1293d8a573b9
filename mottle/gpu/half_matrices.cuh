// A warp's product of small matrices of halves, on tensor cores. The lanes' places are those of matrices.cuh.
#include "gpu/matrices.cuh"

// A lane's share of A [16][16]: columns 2 t and 2 t + 1 of rows g and g + 8, and then the same 8 columns on.
struct alignas(16) HalfMatrix {
  Halves at[4];
};

// C [16][8] += A B. Of B [16][8] a lane holds the four rows that match its columns of A, in column g. Of C it
// holds columns 2 t and 2 t + 1 of row g, and then those of row g + 8.
__device__ inline void multiply_add_halves(float (&c)[4], const HalfMatrix& a, const Halves (&b)[2]) {
#if defined(MOTTLE_EMULATED)
  tensor_product(c, a.at, b);
#elif __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.at[0].bits), "r"(a.at[1].bits), "r"(a.at[2].bits), "r"(a.at[3].bits), "r"(b[0].bits),
        "r"(b[1].bits));
#else
#pragma unroll
  for (int i = 0; i < 2; ++i)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.at[2 * i].bits), "r"(a.at[2 * i + 1].bits), "r"(b[i].bits));
#endif
}
