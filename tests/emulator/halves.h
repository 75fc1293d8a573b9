// What gpu/halves.cuh writes in PTX. Each operation is exact, and then rounded once to the nearest half.

struct Halves {
  unsigned bits;
};

inline unsigned half_bits(double value) {
  const uint64_t bits = __builtin_bit_cast(uint64_t, value);
  const unsigned sign = bits >> 48 & 0x8000;
  if (value != value) return 0x7fff;
  if (fabs(value) >= 65520) return sign | 0x7c00;
  const uint64_t exponent = std::max<uint64_t>(bits >> 52 & 2047, 1023 - 14);
  const double large = __builtin_bit_cast(double, exponent + 42 << 52);  // whose last place is the half's
  return sign | ((exponent - (1023 - 14) << 10) + (__builtin_bit_cast(uint64_t, large + fabs(value)) & 4095));
}

template <int kSide>
float as_float(Halves x) {
  const unsigned bits = x.bits >> 16 * kSide, exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float unit = __builtin_bit_cast(float, std::max(exponent, 1u) + 127 - 25 << 23);
  const float size = exponent == 31 ? (fraction ? NAN : INFINITY) : (fraction + (exponent ? 1024 : 0)) * unit;
  return bits & 0x8000 ? -size : size;
}

inline Halves halves(double low, double high) { return {half_bits(low) | half_bits(high) << 16}; }

template <class Function, class... Operands>
Halves on_both(Function function, Operands... operands) {
  return halves(function(double(as_float<0>(operands))...), function(double(as_float<1>(operands))...));
}

inline Halves low(Halves x) { return {(x.bits & 0xffff) * 0x10001}; }
inline Halves high(Halves x) { return {(x.bits >> 16) * 0x10001}; }
inline Halves negated(Halves x) { return {x.bits ^ 0x80008000}; }
inline Halves magnitude(Halves x) { return {x.bits & 0x7fff7fff}; }
inline Halves sum_of(Halves a, Halves b) {
  return on_both([](double a, double b) { return a + b; }, a, b);
}
inline Halves two_to_the(Halves x) {
  return on_both([](double x) { return exp2(x); }, x);
}
inline Halves product(Halves a, Halves b) {
  return on_both([](double a, double b) { return a * b; }, a, b);
}
inline Halves saturated_product(Halves a, Halves b) {
  return on_both([](double a, double b) { return fmin(fmax(a * b, 0), 1); }, a, b);
}
inline Halves at_least(Halves a, Halves b) {
  return on_both([](double a, double b) { return double(a >= b); }, a, b);
}
inline Halves fused(Halves a, Halves b, Halves c) {
  return on_both([](double a, double b, double c) { return a * b + c; }, a, b, c);
}
