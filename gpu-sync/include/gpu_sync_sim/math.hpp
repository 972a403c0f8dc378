// The math functions that CUDA adds to the C library's.
#pragma once

#include <math.h>

#include <limits>
#include <type_traits>

namespace gpu_sync::sim {

template <class A, class B>
using Promoted =
    std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, decltype(A{} + B{})>;

// Converts a whole number as the GPU does: it saturates.
template <class Integer>
Integer saturate(double whole) {
  using Limits = std::numeric_limits<Integer>;
  if (whole != whole) return 0;
  if (whole <= Limits::min()) return Limits::min();
  return whole >= Limits::max() ? Limits::max() : static_cast<Integer>(whole);
}

}  // namespace gpu_sync::sim

// If one argument is NaN, these return the other.
template <class A, class B, class T = gpu_sync::sim::Promoted<A, B>>
T min(A a, B b) {
  return a != a || T(b) < T(a) ? T(b) : T(a);
}
template <class A, class B, class T = gpu_sync::sim::Promoted<A, B>>
T max(A a, B b) {
  return a != a || T(b) > T(a) ? T(b) : T(a);
}

// Macros, because some versions of the C library declare these names, and even define them.
#define rsqrt(x) (1 / ::sqrt(x))
#define rsqrtf(x) (1 / ::sqrtf(x))
#define __expf(x) ::expf(x)
#define __exp10f(x) ::exp10f(x)
#define __logf(x) ::logf(x)
#define __log2f(x) ::log2f(x)
#define __log10f(x) ::log10f(x)
#define __powf(x, y) ::powf(x, y)
#define __sinf(x) ::sinf(x)
#define __cosf(x) ::cosf(x)
#define __tanf(x) ::tanf(x)
#define __sincosf(x, sine, cosine) ::sincosf(x, sine, cosine)

inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }

inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline double __drcp_rn(double x) { return 1 / x; }
inline double __dsqrt_rn(double x) { return sqrt(x); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

inline int __float2int_rn(float x) { return gpu_sync::sim::saturate<int>(rintf(x)); }
inline int __float2int_rz(float x) { return gpu_sync::sim::saturate<int>(truncf(x)); }
inline int __float2int_rd(float x) { return gpu_sync::sim::saturate<int>(floorf(x)); }
inline int __float2int_ru(float x) { return gpu_sync::sim::saturate<int>(ceilf(x)); }
inline float __int2float_rn(int x) { return static_cast<float>(x); }
inline float __uint2float_rn(unsigned x) { return static_cast<float>(x); }
inline float __double2float_rn(double x) { return static_cast<float>(x); }
