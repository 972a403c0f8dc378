// The 16-bit floats behind our cuda_fp16.h and cuda_bf16.h. All of it rounds to nearest, even.
#pragma once

#include "prelude.hpp"

namespace gpu_sync::sim {

// `Self` is `__half` or `__nv_bfloat16`. They derive from this, and are not aliases of it, so that
// a kernel's mangled name is the same as with the toolkit's types.
template <class Self, int kExponentBits>
class NarrowFloat {
 public:
  NarrowFloat() = default;

  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  NarrowFloat(T value) : bits_(round(static_cast<double>(value))) {}

  operator float() const {
    const int exponent = (bits_ & ~kSign) >> kFractionBits;
    const int fraction = bits_ & (kHiddenBit - 1);
    const float magnitude = (bits_ & kInfinity) == kInfinity ? (fraction ? NAN : INFINITY)
                            : exponent == 0
                                ? ldexpf(fraction, 1 - kBias - kFractionBits)
                                : ldexpf(kHiddenBit + fraction, exponent - kBias - kFractionBits);
    return bits_ & kSign ? -magnitude : magnitude;
  }

  // A float has over twice the digits, so rounding to it first changes nothing.
  friend Self operator+(Self a, Self b) { return float{a} + float{b}; }
  friend Self operator-(Self a, Self b) { return float{a} - float{b}; }
  friend Self operator*(Self a, Self b) { return float{a} * float{b}; }
  friend Self operator/(Self a, Self b) { return float{a} / float{b}; }
  friend Self operator-(Self a) { return -float{a}; }
  Self& operator+=(Self other) { return self() = self() + other; }
  Self& operator-=(Self other) { return self() = self() - other; }
  Self& operator*=(Self other) { return self() = self() * other; }
  Self& operator/=(Self other) { return self() = self() / other; }

 private:
  static constexpr int kFractionBits = 15 - kExponentBits;
  static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr int kHiddenBit = 1 << kFractionBits;
  static constexpr int kSign = 0x8000;
  static constexpr int kInfinity = kSign - kHiddenBit;

  Self& self() { return static_cast<Self&>(*this); }

  static uint16_t round(double value) {
    if (isnan(value)) return kSign - 1;
    const int sign = signbit(value) ? kSign : 0;
    const int exponent = value == 0 ? 1 - kBias : ::max(ilogb(value), 1 - kBias);
    if (exponent > kBias) return sign | kInfinity;
    // The hidden bit, and any carry from rounding, add to the exponent field.
    const int digits = static_cast<int>(rint(ldexp(fabs(value), kFractionBits - exponent)));
    return sign | (((exponent + kBias - 1) << kFractionBits) + digits);
  }

  uint16_t bits_;
};

template <class T>
struct alignas(4) Pair {
  friend Pair operator+(Pair a, Pair b) { return {a.x + b.x, a.y + b.y}; }
  friend Pair operator-(Pair a, Pair b) { return {a.x - b.x, a.y - b.y}; }
  friend Pair operator*(Pair a, Pair b) { return {a.x * b.x, a.y * b.y}; }
  friend Pair operator/(Pair a, Pair b) { return {a.x / b.x, a.y / b.y}; }

  T x, y;
};

}  // namespace gpu_sync::sim

// The functions that have the same name for both types.
#define GPU_SYNC_SIM_NARROW_FUNCTIONS(T, T2)                                                     \
  inline T __hadd(T a, T b) { return a + b; }                                                    \
  inline T __hsub(T a, T b) { return a - b; }                                                    \
  inline T __hmul(T a, T b) { return a * b; }                                                    \
  inline T __hdiv(T a, T b) { return a / b; }                                                    \
  inline T __hfma(T a, T b, T c) { return fma(double{a}, double{b}, double{c}); }                \
  inline T __hneg(T a) { return -a; }                                                            \
  inline T __habs(T a) { return fabsf(a); }                                                      \
  inline T __hmin(T a, T b) { return fminf(a, b); }                                              \
  inline T __hmax(T a, T b) { return fmaxf(a, b); }                                              \
  inline T hsqrt(T a) { return sqrtf(a); }                                                       \
  inline T hexp(T a) { return expf(a); }                                                         \
  inline T hlog(T a) { return logf(a); }                                                         \
  inline bool __heq(T a, T b) { return a == b; }                                                 \
  inline bool __hne(T a, T b) { return a < b || a > b; }                                         \
  inline bool __hlt(T a, T b) { return a < b; }                                                  \
  inline bool __hle(T a, T b) { return a <= b; }                                                 \
  inline bool __hgt(T a, T b) { return a > b; }                                                  \
  inline bool __hge(T a, T b) { return a >= b; }                                                 \
  inline bool __hisnan(T a) { return a != a; }                                                   \
  inline T2 __hadd2(T2 a, T2 b) { return a + b; }                                                \
  inline T2 __hsub2(T2 a, T2 b) { return a - b; }                                                \
  inline T2 __hmul2(T2 a, T2 b) { return a * b; }                                                \
  inline T2 __hfma2(T2 a, T2 b, T2 c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
  inline float __low2float(T2 a) { return a.x; }                                                 \
  inline float __high2float(T2 a) { return a.y; }
