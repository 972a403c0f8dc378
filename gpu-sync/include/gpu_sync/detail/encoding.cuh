// Encodes numbers as integers, so that atomics can add or compare them in any order with the same
// result.
#pragma once

#include <type_traits>

#include "abi.cuh"
#include "common.cuh"

namespace gpu_sync::detail {

template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

GPU_SYNC_INLINE bool is_nan(double value) { return value != value; }

// A `static_cast` that keeps subnormal floats under fast math.
template <class To, class From>
GPU_SYNC_INLINE To convert(From value) {
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, double>) {
    return platform::ieee_widen(value);
  } else if constexpr (std::is_same_v<From, double> && std::is_same_v<To, float>) {
    return platform::ieee_narrow(value);
  } else {
    return static_cast<To>(value);
  }
}

// `IntegerSum` and `FloatSum` are the encodings of a sum. `split` cuts a value into `kLimbs` signed
// integers, or limbs. A limb is small enough that its total over all blocks fits in a 64-bit word,
// above the word's kCountBits of arrival count. `scale` gives such a total its place value, and
// `combine` adds the scaled limbs.

template <class T>
struct IntegerSum {
  using Total = Bits<T>;
  static constexpr uint32_t kLimbs = sizeof(T) / 4;

  GPU_SYNC_INLINE static int64_t split(Total value, uint32_t limb) {
    return static_cast<uint32_t>(uint64_t{value} >> (32 * limb));
  }

  GPU_SYNC_INLINE static Total scale(int64_t total, uint32_t limb) {
    return static_cast<Total>(static_cast<uint64_t>(total) << (32 * limb));
  }

  GPU_SYNC_INLINE static Total combine(const Total* limbs) {
    return kLimbs == 1 ? limbs[0] : limbs[0] + limbs[kLimbs - 1];
  }
};

// Fixed point from 2^-150 to 2^109, in seven limbs. An eighth, kFlags, counts the values that were
// too large or were truncated. Together they fill one 64-byte line.
struct FloatSum {
  using Total = double;
  static constexpr uint32_t kLimbs = 8;

  GPU_SYNC_INLINE static int64_t split(double value, uint32_t limb) {
    const uint64_t bits = bit_cast<uint64_t>(value);
    // Where the mantissa's lowest bit falls, counted from the lowest bit of the fixed-point number.
    const int position = static_cast<int>(bits >> 52 & 0x7ff) - 1075 - kLowestExponent;
    const uint64_t mantissa = (bits & (kOne << 52) - 1) | kOne << 52;
    const int shift = position - kLimbBits * static_cast<int>(limb);
    const auto clamp = [](int bits) { return min(max(bits, 0), 63); };
    const uint64_t aligned = mantissa << clamp(shift) >> clamp(-shift);
    const int64_t magnitude = aligned & (kOne << kLimbBits) - 1;

    // Infinities and NaN count as too large. -0.0 counts as truncated, so that its sign is not
    // lost.
    const bool too_large = position + 53 > kLimbBits * static_cast<int>(kFlags);
    const bool truncated = position < 0 && bits != 0;
    const int64_t flags = int64_t{too_large} << abi::kCountBits | int64_t{truncated};
    return limb == kFlags ? flags : bits >> 63 ? -magnitude : magnitude;
  }

  // This is exact, since a limb's total has at most 50 bits. Adding the total to the mantissa of a
  // constant, and subtracting the constant, is quicker than a conversion.
  GPU_SYNC_INLINE static double scale(int64_t total, uint32_t limb) {
    const int exponent = limb == kFlags ? 0 : kLowestExponent + kLimbBits * static_cast<int>(limb);
    const uint64_t bias = uint64_t(exponent + 52 + 1023) << 52 | kOne << 51;
    return bit_cast<double>(bias + total) - bit_cast<double>(bias);
  }

  // Returns the sum, or NaN if `AllReduce::sum_fallback` must compute it. Every block reads the
  // same limbs, so all decide alike.
  GPU_SYNC_INLINE static double combine(const double* limbs) {
    // From the top down, each addition's rounding error is exact, and is added back at the end.
    double sum = limbs[kFlags - 1];
    double error = 0;
#pragma unroll
    for (int limb = kFlags - 2; limb >= 0; --limb) {
      const double rounded = sum + limbs[limb];
      error += limbs[limb] - (rounded - sum);
      sum = rounded;
    }

    const double flags = limbs[kFlags], nan = bit_cast<double>(~uint64_t{0});
    const double min_sum = flags == 0                       ? 0
                           : flags < (1 << abi::kCountBits) ? kMinSumIfTruncated
                                                            : nan;
    return fabs(sum) >= min_sum ? sum + error : nan;
  }

 private:
  static constexpr uint64_t kOne = 1;
  static constexpr uint32_t kFlags = kLimbs - 1;
  static constexpr int kLimbBits = 63 - 2 * abi::kCountBits;
  static constexpr int kLowestExponent = -150;
  // A sum this large can ignore truncation: it is 2^64 times the most that all blocks together can
  // lose.
  static constexpr double kMinSumIfTruncated = 0x1p-73;
};

// Maps a value to an unsigned key, so that the largest key belongs to the largest value or, with
// kMinimum, the smallest. NaN wins either way, and -0.0 is below 0.0. It uses only integer
// operations, so it is exact under fast math too.
template <class T, bool kMinimum>
struct MinMaxKey {
  using Key = Bits<T>;

  GPU_SYNC_INLINE static Key from(T value) {
    Key key = bit_cast<Key>(value);
    if constexpr (std::is_floating_point_v<T>) {
      if ((key & ~kSign) > kInfinity) return ~Key{0};
      key = key & kSign ? ~key : key | kSign;
    } else if constexpr (std::is_signed_v<T>) {
      key ^= kSign;
    }
    return kMinimum ? ~key : key;
  }

  GPU_SYNC_INLINE static T to_value(Key key) {
    if (kMinimum) key = ~key;
    if constexpr (std::is_floating_point_v<T>) {
      key = key & kSign ? key ^ kSign : ~key;
    } else if constexpr (std::is_signed_v<T>) {
      key ^= kSign;
    }
    return bit_cast<T>(key);
  }

 private:
  static constexpr Key kSign = Key{1} << (8 * sizeof(T) - 1);
  static constexpr Key kInfinity = static_cast<Key>(sizeof(T) == 4 ? 0x7f800000 : 0x7ffull << 52);
};

}  // namespace gpu_sync::detail
