// Stands in for the toolkit's header of bfloat16.
#pragma once

#include "../narrow_float.hpp"

struct __nv_bfloat16 : gpu_sync::sim::NarrowFloat<__nv_bfloat16, 8> {
  using NarrowFloat::NarrowFloat;
};
using __nv_bfloat162 = gpu_sync::sim::Pair<__nv_bfloat16>;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

GPU_SYNC_SIM_NARROW_FUNCTIONS(nv_bfloat16, nv_bfloat162)

inline nv_bfloat16 __float2bfloat16(float x) { return x; }
inline nv_bfloat16 __float2bfloat16_rn(float x) { return x; }
inline nv_bfloat16 __double2bfloat16(double x) { return x; }
inline float __bfloat162float(nv_bfloat16 x) { return x; }
inline unsigned short __bfloat16_as_ushort(nv_bfloat16 x) {
  return __builtin_bit_cast(unsigned short, x);
}
inline nv_bfloat16 __ushort_as_bfloat16(unsigned short x) {
  return __builtin_bit_cast(nv_bfloat16, x);
}

inline nv_bfloat162 __halves2bfloat162(nv_bfloat16 low, nv_bfloat16 high) { return {low, high}; }
inline nv_bfloat162 __floats2bfloat162_rn(float low, float high) { return {low, high}; }
inline float2 __bfloat1622float2(nv_bfloat162 pair) { return {pair.x, pair.y}; }
