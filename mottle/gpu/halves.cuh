// Two half-precision numbers in one register. An emulator supplies the type and the functions in PTX itself.
#include "gpu/primitives.cuh"

#ifndef MOTTLE_EMULATED
struct Halves {
  u32 bits;
};

__device__ inline Halves halves(float low, float high) {
  Halves r;
  asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(r.bits)
      : "f"(low), "f"(high));
  return r;
}

template <int kSide>
__device__ inline float as_float(Halves x) {
  float low, high;
  asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
      : "=f"(low), "=f"(high)
      : "r"(x.bits));
  return kSide ? high : low;
}

#define MOTTLE_PTX(text, ...)             \
  Halves r;                               \
  asm(text : "=r"(r.bits) : __VA_ARGS__); \
  return r

// One of the two, in both places. The assembler folds these and `negated` into the instructions that use
// them.
__device__ inline Halves low(Halves x) {
  MOTTLE_PTX("{.reg .f16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {a, a};}", "r"(x.bits));
}
__device__ inline Halves high(Halves x) {
  MOTTLE_PTX("{.reg .f16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {b, b};}", "r"(x.bits));
}
__device__ inline Halves negated(Halves x) { MOTTLE_PTX("neg.f16x2 %0, %1;", "r"(x.bits)); }
__device__ inline Halves magnitude(Halves x) { MOTTLE_PTX("abs.f16x2 %0, %1;", "r"(x.bits)); }
__device__ inline Halves sum_of(Halves a, Halves b) {
  MOTTLE_PTX("add.f16x2 %0, %1, %2;", "r"(a.bits), "r"(b.bits));
}
__device__ inline Halves two_to_the(Halves x) { MOTTLE_PTX("ex2.approx.f16x2 %0, %1;", "r"(x.bits)); }
__device__ inline Halves product(Halves a, Halves b) {
  MOTTLE_PTX("mul.f16x2 %0, %1, %2;", "r"(a.bits), "r"(b.bits));
}
__device__ inline Halves saturated_product(Halves a, Halves b) {
  MOTTLE_PTX("mul.sat.f16x2 %0, %1, %2;", "r"(a.bits), "r"(b.bits));
}
// 1 or 0.
__device__ inline Halves at_least(Halves a, Halves b) {
  MOTTLE_PTX("set.ge.f16x2.f16x2 %0, %1, %2;", "r"(a.bits), "r"(b.bits));
}
__device__ inline Halves fused(Halves a, Halves b, Halves c) {
  MOTTLE_PTX("fma.rn.f16x2 %0, %1, %2, %3;", "r"(a.bits), "r"(b.bits), "r"(c.bits));
}
#undef MOTTLE_PTX
#endif

__device__ inline Halves twice(float x) { return halves(x, x); }
__device__ inline Floats<2> floats(Halves x) { return {{as_float<0>(x), as_float<1>(x)}}; }
