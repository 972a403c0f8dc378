// Channels: bounded queues of messages, with any number of senders and receivers, in kernels or on
// the host.
//
// Each message arrives once, and one thread's or block's messages are received in the order sent.
// What was written before a message was sent is visible to its receiver.
//
// A send or a receive returns false if its wait stalls, if the stream has stopped, or if the
// channel is closed. `is_closed` tells the last case from the others. A message has been sent if
// and only if its send returns true. A `Sender` or a `Receiver` cannot be copied: pass it to other
// functions by reference.
#pragma once

#include "detail/parameter.cuh"
#include "detail/ring.cuh"

namespace gpu_sync {

template <class T>
class Sender : detail::Ring<true> {
 public:
  // How many messages the channel can hold.
  using Ring::capacity;
  // Closes the channel. Called by any one thread. No message can be sent afterwards, but those
  // already sent still arrive.
  using Ring::close;
  // Whether a call returned false because the channel is closed, and not because a wait failed.
  using Ring::is_closed;

  // Waits for a free slot, calls `fill(T&)` in every thread, and sends the slot as one message.
  // Called by the whole block, which gets one result. If the stream stops meanwhile, nothing is
  // sent.
  template <class Fill>
  [[nodiscard]] GPU_SYNC_INLINE bool send_with(Fill fill, Deadline deadline = {},
                                               Site site = Site::here()) {
    return transfer_as_block<T>(fill, deadline, site);
  }

  // Waits for a free slot, and sends a copy of `message`. Called by one thread, for itself. Lanes
  // of a warp that call it together claim their slots together, which is much faster.
  [[nodiscard]] GPU_SYNC_INLINE bool thread_send(const T& message, Deadline deadline = {},
                                                 Site site = Site::here()) {
    return send_as_thread(message, deadline, site);
  }

 private:
  friend struct detail::Parameter<Sender>;

  GPU_SYNC_INLINE Sender(Watch& watch, const abi::RawChannel& raw) : Ring(watch, raw) {}
};

template <class T>
class Receiver : detail::Ring<false> {
 public:
  // As for a `Sender`.
  using Ring::capacity;
  using Ring::close;
  using Ring::is_closed;

  // Waits for a message, calls `read(const T&)` in every thread, and frees the slot. Called by the
  // whole block, which gets one result.
  template <class Read>
  [[nodiscard]] GPU_SYNC_INLINE bool receive_with(Read read, Deadline deadline = {},
                                                  Site site = Site::here()) {
    return transfer_as_block<const T>(read, deadline, site);
  }

  // Waits for a message, and copies it to `message`. Called by one thread, for itself.
  [[nodiscard]] GPU_SYNC_INLINE bool thread_receive(T& message, Deadline deadline = {},
                                                    Site site = Site::here()) {
    return receive_as_thread(message, deadline, site);
  }

 private:
  friend struct detail::Parameter<Receiver>;

  GPU_SYNC_INLINE Receiver(Watch& watch, const abi::RawChannel& raw) : Ring(watch, raw) {}
};

namespace detail {

template <class T>
struct Parameter<Sender<T>>
    : Description<abi::RawChannel, T, Flag::kWaits, Flag::kHasPartners, Flag::kSharesWithHost> {
  static constexpr const char* kKind = "Sender<{}>";

  static_assert(alignof(T) <= 256, "slots are aligned to 256 bytes");

  GPU_SYNC_INLINE static Sender<T> make(Context& context, const void* wire) {
    return {context.watch, *static_cast<const abi::RawChannel*>(wire)};
  }
};

template <class T>
struct Parameter<Receiver<T>>
    : Description<abi::RawChannel, T, Flag::kWaits, Flag::kHasPartners, Flag::kSharesWithHost> {
  static constexpr const char* kKind = "Receiver<{}>";

  static_assert(alignof(T) <= 256, "slots are aligned to 256 bytes");

  GPU_SYNC_INLINE static Receiver<T> make(Context& context, const void* wire) {
    return {context.watch, *static_cast<const abi::RawChannel*>(wire)};
  }
};

}  // namespace detail
}  // namespace gpu_sync
