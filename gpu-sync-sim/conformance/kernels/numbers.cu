// Integer intrinsics, math functions and 16-bit floats.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "check.cuh"

static __device__ bool is_near(double found, double expected) {
  return fabs(found - expected) <= 1e-5 * fabs(expected);
}

__device__ void integers(Report report) {
  const unsigned zero = opaque(0u), word = opaque(0x00f01234u);
  const unsigned long long wide = opaque(0x0000100000000300ull);
  CHECK(__popc(word) == 9 && __popcll(wide) == 3);
  CHECK(__clz(word) == 8 && __clz(zero) == 32 && __clzll(wide) == 19 && __clzll(zero) == 64);
  CHECK(__ffs(word) == 3 && __ffs(zero) == 0 && __ffsll(wide) == 9);
  CHECK(__brev(word) == 0x2c480f00 && __brevll(wide) == 0x00c0000000080000);
  CHECK(__umulhi(word, 1u << 28) == word >> 4 && __mulhi(opaque(-1), 5) == -1);
  CHECK(__umul64hi(wide, 1ull << 60) == wide >> 4 && __mul64hi(opaque(-1ll), 5) == -1);
  CHECK(__funnelshift_l(0xab000000, word, 40) == 0xf01234ab);
  CHECK(__funnelshift_r(word, 0xab, 8) == 0xab00f012);
  CHECK(__byte_perm(word, 0xaabbccdd, 0x0471) == 0x34ddaa12);
  CHECK(min(opaque(-1), 2) == -1 && min(opaque(-1), 2u) == 2 && max(wide, 1ull) == wide);
}
GPU_SYNC_KERNEL(integers);

__device__ void floats(Report report) {
  const float two = opaque(2.0f), nan = opaque(NAN);
  CHECK(__float_as_uint(two) == 0x40000000 && __int_as_float(opaque(0x3f800000)) == 1);
  CHECK(__double2hiint(two) == 0x40000000 && __hiloint2double(0x40000000, opaque(1)) > 2);
  CHECK(sqrtf(two * two) == 2 && sqrt(two * 8.0) == 4 && isnan(nan) && isinf(two / opaque(0.0f)));
  CHECK(is_near(rsqrtf(two), 0.70710678) && is_near(rsqrt(2.0 * two), 0.5));
  CHECK(is_near(expf(two), 7.3890561) && is_near(__expf(two), 7.3890561));
  CHECK(is_near(logf(two), 0.69314718) && is_near(__log2f(4 * two), 3));
  CHECK(is_near(sinf(two), 0.90929743) && is_near(__cosf(two), -0.41614684));
  CHECK(is_near(powf(two, 10), 1024) && is_near(__fdividef(1, two), 0.5));
  CHECK(min(nan, two) == 2 && max(two, nan) == 2 && fminf(two, nan) == 2);
  CHECK(__saturatef(two) == 1 && __saturatef(-two) == 0 && __saturatef(nan) == 0);
  CHECK(__float2int_rn(two + 0.5f) == 2 && __float2int_rn(two + 1.5f) == 4);
  CHECK(__float2int_rz(-two - 0.5f) == -2 && __float2int_rd(-two - 0.5f) == -3);
  CHECK(__float2int_ru(two * 1e20f) == INT_MAX && __float2int_rn(nan) == 0);

  const float above_one = opaque(1 + 0x1p-23f);
  CHECK(__fmaf_rn(above_one, above_one, -1 - 0x1p-22f) == 0x1p-46f);
  CHECK(__fadd_rn(__fmul_rn(above_one, above_one), -1 - 0x1p-22f) == 0);
}
GPU_SYNC_KERNEL(floats);

// Each thread checks one 16-bit pattern. A value halfway to the next must round to the even one.
template <class FromBits, class ToBits>
__device__ void check_rounding(Report report, FromBits from_bits, ToBits to_bits) {
  const unsigned short bits = blockIdx.x * blockDim.x + threadIdx.x;
  const float value = from_bits(bits), next = from_bits(bits + 1);
  CHECK(isnan(value) ? isnan(from_bits(to_bits(value))) : to_bits(value) == bits);
  if (!isfinite(value) || !isfinite(next)) return;
  const float tie = value + (next - value) / 2;
  CHECK(to_bits(tie) == bits + bits % 2);
  CHECK(to_bits(nextafterf(tie, value)) == bits && to_bits(nextafterf(tie, next)) == bits + 1);
}

__device__ void narrow_conversions(Report report) {
  check_rounding(
      report, [](unsigned short bits) { return __half2float(__ushort_as_half(bits)); },
      [](float value) { return __half_as_ushort(__float2half(value)); });
  check_rounding(
      report, [](unsigned short bits) { return __bfloat162float(__ushort_as_bfloat16(bits)); },
      [](float value) { return __bfloat16_as_ushort(__float2bfloat16(value)); });
}
GPU_SYNC_KERNEL(narrow_conversions);

// `big` is the first number to which adding one does nothing.
template <class T>
__device__ void check_arithmetic(Report report, T big) {
  const T one = opaque(1.0f), three = opaque(3.0f);
  CHECK(big + one == big && float{big - one} == float{big} - 1);
  CHECK(float{three * three} == 9 && float{__hdiv(three * three, three)} == 3);
  CHECK(float{__hsub(three, -one)} == 4 && float{__habs(__hneg(three))} == 3);
  CHECK(__hlt(one, three) && __hge(three, three) && __hmax(one, three) == three);
  CHECK(__hisnan(T{opaque(NAN)}) && !__hne(T{opaque(NAN)}, one));
}

__device__ void narrow_arithmetic(Report report) {
  check_arithmetic(report, __float2half(2048));
  check_arithmetic(report, __float2bfloat16(256));
  CHECK(__half_as_ushort(__float2half(opaque(1.0f))) == 0x3c00);
  CHECK(__half_as_ushort(__float2half(opaque(65520.0f))) == 0x7c00);
  CHECK(__half2float(__ushort_as_half(opaque(1))) == 0x1p-24f);
  CHECK(__bfloat16_as_ushort(__float2bfloat16(opaque(-2.0f))) == 0xc000);

  const half2 pair = __floats2half2_rn(opaque(2.0f), 3);
  const float2 result = __half22float2(__hfma2(pair, pair, pair + pair));
  CHECK(result.x == 8 && result.y == 15);
  __shared__ half sum;
  sum = __low2half(pair);
  atomicAdd(&sum, __high2half(pair));
  CHECK(__half2float(__shfl_sync(1, sum, 0)) == 5);
}
GPU_SYNC_KERNEL(narrow_arithmetic);
