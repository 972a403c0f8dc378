// Words that the host and running kernels update atomically. Each call is made by one thread.
//
// Over PCIe, a read-modify-write by one side can lose the other side's update. Each type here
// avoids that in its own way:
//
//   HostWord     Only the host writes it.
//   DeviceWord   Only kernels write it.
//   Counter      Each side adds to a word of its own, and a load sums the two.
//   Atomic       Both sides may do anything, under a lock where the hardware needs one.
//
// Every call crosses the bus, and calls queue up there, so let only one thread of a grid poll.
#pragma once

#include <type_traits>

#include "detail/endpoint.cuh"
#include "detail/parameter.cuh"

namespace gpu_sync {

// Memory orderings, as in C++ and Rust, at system scope. One that does not apply to a call, such as
// `kRelease` for a load, counts as `kSeqCst`.
enum class Ordering { kRelaxed, kAcquire, kRelease, kAcqRel, kSeqCst };

// The old value that a call on an `Atomic` found. It converts to false if the call failed.
template <class T>
class [[nodiscard]] Fetched {
 public:
  Fetched() = default;
  GPU_SYNC_INLINE explicit Fetched(T value) : value_(value), has_value_(true) {}

  GPU_SYNC_INLINE explicit operator bool() const { return has_value_; }
  // Zero after a failure.
  GPU_SYNC_INLINE T operator*() const { return value_; }

 private:
  T value_ = 0;
  bool has_value_ = false;
};

// A word that only kernels write, and the host reads. `swap` and the `fetch_` calls return the old
// value. No call waits or fails.
template <class T>
class DeviceWord : detail::DeviceOnly {
  static_assert(std::is_integral_v<T> && (sizeof(T) == 4 || sizeof(T) == 8),
                "atomics are 32- or 64-bit integers");

  // The types that CUDA's functions take.
  using Bits = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;
  using Number = std::conditional_t<std::is_signed_v<T>, std::make_signed_t<Bits>, Bits>;

 public:
  GPU_SYNC_INLINE T load(Ordering ordering = Ordering::kSeqCst) const {
    using namespace detail;
    if (ordering == Ordering::kRelaxed) {
      return platform::load<Order::kRelaxed, Scope::kSystem>(bits());
    }
    if (ordering != Ordering::kAcquire) __threadfence_system();
    return platform::load<Order::kAcquire, Scope::kSystem>(bits());
  }

  GPU_SYNC_INLINE void store(T value, Ordering ordering = Ordering::kSeqCst) const {
    if (ordering != Ordering::kRelaxed) __threadfence_system();
    platform::store<detail::Order::kRelaxed, detail::Scope::kSystem>(bits(), Bits(value));
  }

  // Returns the old value. It has stored `value` if that equals `expected`.
  GPU_SYNC_INLINE T compare_exchange(T expected, T value,
                                     Ordering ordering = Ordering::kSeqCst) const {
    return fenced(ordering, [&] { return atomicCAS_system(bits(), Bits(expected), Bits(value)); });
  }

#define GPU_SYNC_DETAIL_UPDATE(name, function, Operand, sign)                                 \
  GPU_SYNC_INLINE T name(T value, Ordering ordering = Ordering::kSeqCst) const {              \
    const Operand operand = Operand{0} sign static_cast<Operand>(value);                      \
    return fenced(ordering, [&] { return function(static_cast<Operand*>(word_), operand); }); \
  }

  GPU_SYNC_DETAIL_UPDATE(swap, atomicExch_system, Bits, +)
  GPU_SYNC_DETAIL_UPDATE(fetch_add, atomicAdd_system, Bits, +)
  GPU_SYNC_DETAIL_UPDATE(fetch_sub, atomicAdd_system, Bits, -)
  GPU_SYNC_DETAIL_UPDATE(fetch_min, atomicMin_system, Number, +)
  GPU_SYNC_DETAIL_UPDATE(fetch_max, atomicMax_system, Number, +)
  GPU_SYNC_DETAIL_UPDATE(fetch_and, atomicAnd_system, Bits, +)
  GPU_SYNC_DETAIL_UPDATE(fetch_or, atomicOr_system, Bits, +)
  GPU_SYNC_DETAIL_UPDATE(fetch_xor, atomicXor_system, Bits, +)

#undef GPU_SYNC_DETAIL_UPDATE

 private:
  template <class>
  friend class HostWord;
  template <class>
  friend class Counter;
  template <class>
  friend class Atomic;
  friend struct detail::Parameter<DeviceWord>;

  GPU_SYNC_INLINE explicit DeviceWord(uint64_t& word) : word_(platform::assume_global(&word)) {}
  GPU_SYNC_INLINE explicit DeviceWord(const abi::RawAtomic& raw) : DeviceWord(raw.record->value) {}

  GPU_SYNC_INLINE Bits* bits() const { return static_cast<Bits*>(word_); }

  template <class Update>
  GPU_SYNC_INLINE static T fenced(Ordering ordering, Update update) {
    const bool is_ordered = ordering != Ordering::kRelaxed;
    if (is_ordered && ordering != Ordering::kAcquire) __threadfence_system();
    const T old = static_cast<T>(update());
    if (is_ordered && ordering != Ordering::kRelease) __threadfence_system();
    return old;
  }

  void* word_;
};

// A word that only the host writes, and kernels read.
template <class T>
class HostWord {
 public:
  GPU_SYNC_INLINE T load(Ordering ordering = Ordering::kSeqCst) const {
    return word_.load(ordering);
  }

 private:
  friend struct detail::Parameter<HostWord>;

  GPU_SYNC_INLINE explicit HostWord(const abi::RawAtomic& raw) : word_(raw) {}

  DeviceWord<T> word_;
};

// A word that the host and kernels both add to and subtract from, with no lock and no update lost.
// It wraps. No call waits or fails.
template <class T>
class Counter : detail::DeviceOnly {
 public:
  GPU_SYNC_INLINE void add(T amount, Ordering ordering = Ordering::kSeqCst) const {
    DeviceWord<T>(parts_->by_device).fetch_add(amount, ordering);
  }

  GPU_SYNC_INLINE void sub(T amount, Ordering ordering = Ordering::kSeqCst) const {
    DeviceWord<T>(parts_->by_device).fetch_sub(amount, ordering);
  }

  GPU_SYNC_INLINE T load(Ordering ordering = Ordering::kSeqCst) const {
    if (ordering != Ordering::kRelaxed && ordering != Ordering::kAcquire) __threadfence_system();
    const ulonglong2 parts = platform::load_pair<detail::Scope::kSystem>(&parts_->by_device);
    // This does no harm, and needs every bit, which keeps the load whole.
    if ((parts.x ^ parts.y) == ~0ull) __nanosleep(0);
    if (ordering != Ordering::kRelaxed) __threadfence_system();
    return static_cast<T>(parts.x + parts.y);
  }

 private:
  friend struct detail::Parameter<Counter>;

  GPU_SYNC_INLINE explicit Counter(const abi::RawAtomic& raw) : parts_(&raw.record->counter) {}

  abi::CounterParts* parts_;
};

// A word on which the host and kernels may both use every operation. Unless it `is_native`, each
// call but `load` waits for a lock.
//
// A call fails if that wait stalls or the stream has stopped. It has then changed nothing, and
// returns false or an empty `Fetched`. The kernel should return.
template <class T>
class Atomic : detail::Endpoint {
 public:
  // Whether the hardware makes the two sides' updates atomic, so that no call takes a lock.
  GPU_SYNC_INLINE bool is_native() const { return !raw_.device_lock; }

  GPU_SYNC_INLINE T load(Ordering ordering = Ordering::kSeqCst) const {
    return word().load(ordering);
  }

  [[nodiscard]] GPU_SYNC_INLINE bool store(T value, Ordering ordering = Ordering::kSeqCst,
                                           Deadline deadline = {}, Site site = Site::here()) const {
    return static_cast<bool>(swap(value, ordering, deadline, site));
  }

  GPU_SYNC_INLINE Fetched<T> compare_exchange(T expected, T value,
                                              Ordering ordering = Ordering::kSeqCst,
                                              Deadline deadline = {},
                                              Site site = Site::here()) const {
    return with_lock(ordering, deadline, site, [&](Ordering needed) {
      return word().compare_exchange(expected, value, needed);
    });
  }

#define GPU_SYNC_DETAIL_UPDATE(name)                                                        \
  GPU_SYNC_INLINE Fetched<T> name(T value, Ordering ordering = Ordering::kSeqCst,           \
                                  Deadline deadline = {}, Site site = Site::here()) const { \
    return with_lock(ordering, deadline, site,                                              \
                     [&](Ordering needed) { return word().name(value, needed); });          \
  }

  GPU_SYNC_DETAIL_UPDATE(swap)
  GPU_SYNC_DETAIL_UPDATE(fetch_add)
  GPU_SYNC_DETAIL_UPDATE(fetch_sub)
  GPU_SYNC_DETAIL_UPDATE(fetch_min)
  GPU_SYNC_DETAIL_UPDATE(fetch_max)
  GPU_SYNC_DETAIL_UPDATE(fetch_and)
  GPU_SYNC_DETAIL_UPDATE(fetch_or)
  GPU_SYNC_DETAIL_UPDATE(fetch_xor)

#undef GPU_SYNC_DETAIL_UPDATE

 private:
  friend struct detail::Parameter<Atomic>;

  GPU_SYNC_INLINE Atomic(Watch& watch, const abi::RawAtomic& raw) : Endpoint(watch), raw_(raw) {}

  GPU_SYNC_INLINE DeviceWord<T> word() const { return DeviceWord<T>(raw_); }

  // Runs `update` under two locks: one among the device's threads, and then one between the device
  // and the host, whose side is the Rust `Atomic`. Nothing that a holder of both does can wait or
  // fail, so it always releases them.
  template <class Update>
  GPU_SYNC_INLINE Fetched<T> with_lock(Ordering ordering, Deadline deadline, Site site,
                                       Update update) const {
    using namespace detail;
    if (is_native()) return failed() ? Fetched<T>() : Fetched<T>(update(ordering));
    uint32_t version;
    if (!lock_device(version, deadline, site)) return {};
    Fetched<T> old;
    if (exclude_host(deadline, site)) old = Fetched<T>(update(Ordering::kSeqCst));
    // The fence that ends `update` has released to the host, so this store can be relaxed.
    // Unlocking is a release so that the next thread's `wants = 1` lands after this `wants = 0`.
    platform::store<Order::kRelaxed, Scope::kSystem>(&raw_.record->wants[abi::kByDevice],
                                                     uint64_t{0});
    platform::store<Order::kRelease, Scope::kSystem>(raw_.device_lock, version + 2);
    return old;
  }

  // Takes the lock among the device's threads. Its word is odd while it is held, and rises by 2
  // with each holder. A queue that moves is no stall, so each change of holder restarts the
  // timeout.
  GPU_SYNC_INLINE bool lock_device(uint32_t& version, Deadline deadline, Site site) const {
    using namespace detail;
    version = platform::load<Order::kRelaxed, Scope::kSystem>(raw_.device_lock);
    bool is_locked = false;
    while (!is_locked && !failed()) {
      const uint32_t last = version;
      spin({abi::Fault::kLock, site}, deadline, [&] {
        version = platform::load<Order::kRelaxed, Scope::kSystem>(raw_.device_lock);
        // Relaxed: the first fence in `exclude_host` acquires from the last holder.
        is_locked =
            version % 2 == 0 && atomicCAS_system(raw_.device_lock, version, version + 1) == version;
        return is_locked || version != last;
      });
    }
    return is_locked;
  }

  // Takes the lock against the host. It is Peterson's lock, which needs only loads, stores and
  // fences.
  GPU_SYNC_INLINE bool exclude_host(Deadline deadline, Site site) const {
    abi::AtomicRecord& record = *raw_.record;
    DeviceWord<uint64_t>(record.wants[abi::kByDevice]).store(1);
    DeviceWord<uint64_t>(record.victim).store(abi::kByDevice);
    __threadfence_system();  // Both stores must be visible before the loads below.
    spin({abi::Fault::kLock, site}, deadline, [&] {
      // Both loads are issued before either is tested, so they share one trip across the bus.
      const uint64_t host_wants =
          DeviceWord<uint64_t>(record.wants[abi::kByHost]).load(Ordering::kRelaxed);
      const uint64_t victim = DeviceWord<uint64_t>(record.victim).load(Ordering::kRelaxed);
      return !host_wants || victim == abi::kByHost;
    });
    return !failed();
  }

  abi::RawAtomic raw_;
};

namespace detail {

template <class T>
struct Parameter<HostWord<T>> : Description<abi::RawAtomic, T, Flag::kSharesWithHost> {
  static constexpr const char* kKind = "HostWord<{}>";

  GPU_SYNC_INLINE static HostWord<T> make(Context&, const void* wire) {
    return HostWord<T>(*static_cast<const abi::RawAtomic*>(wire));
  }
};

template <class T>
struct Parameter<DeviceWord<T>> : Description<abi::RawAtomic, T, Flag::kSharesWithHost> {
  static constexpr const char* kKind = "DeviceWord<{}>";

  GPU_SYNC_INLINE static DeviceWord<T> make(Context&, const void* wire) {
    return DeviceWord<T>(*static_cast<const abi::RawAtomic*>(wire));
  }
};

template <class T>
struct Parameter<Counter<T>> : Description<abi::RawAtomic, T, Flag::kSharesWithHost> {
  static constexpr const char* kKind = "Counter<{}>";

  GPU_SYNC_INLINE static Counter<T> make(Context&, const void* wire) {
    return Counter<T>(*static_cast<const abi::RawAtomic*>(wire));
  }
};

template <class T>
struct Parameter<Atomic<T>>
    : Description<abi::RawAtomic, T, Flag::kSharesWithHost, Flag::kReportsProgress> {
  static constexpr const char* kKind = "Atomic<{}>";

  GPU_SYNC_INLINE static Atomic<T> make(Context& context, const void* wire) {
    return {context.watch, *static_cast<const abi::RawAtomic*>(wire)};
  }
};

}  // namespace detail
}  // namespace gpu_sync
