// Stands in for the toolkit's header of IEEE half precision.
#pragma once

#include "../narrow_float.hpp"

struct __half : gpu_sync::sim::NarrowFloat<__half, 5> {
  using NarrowFloat::NarrowFloat;
};
using __half2 = gpu_sync::sim::Pair<__half>;
using half = __half;
using half2 = __half2;

GPU_SYNC_SIM_NARROW_FUNCTIONS(__half, __half2)

inline __half __float2half(float x) { return x; }
inline __half __float2half_rn(float x) { return x; }
inline __half __double2half(double x) { return x; }
inline __half __int2half_rn(int x) { return x; }
inline float __half2float(__half x) { return x; }
inline unsigned short __half_as_ushort(__half x) { return __builtin_bit_cast(unsigned short, x); }
inline __half __ushort_as_half(unsigned short x) { return __builtin_bit_cast(__half, x); }

inline __half2 make_half2(__half low, __half high) { return {low, high}; }
inline __half2 __halves2half2(__half low, __half high) { return {low, high}; }
inline __half2 __floats2half2_rn(float low, float high) { return {low, high}; }
inline __half2 __float22half2_rn(float2 pair) { return {pair.x, pair.y}; }
inline float2 __half22float2(__half2 pair) { return {pair.x, pair.y}; }
inline __half __low2half(__half2 pair) { return pair.x; }
inline __half __high2half(__half2 pair) { return pair.y; }
