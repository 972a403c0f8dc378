// Bounded queues of messages, with any number of senders and receivers.
//
// Each message arrives once, and one thread's or block's messages are taken in the order sent. What
// was written before a message is visible to its receiver. A call returns false if its wait fails,
// as a `Watch`'s does, or if the channel is closed. An end cannot be copied: pass it on by
// reference.
#pragma once

#include "detail/ring.cuh"

namespace gpu_sync {

template <class T>
class Sender : detail::Ring<true> {
 public:
  // The messages that it holds.
  using Ring::capacity;
  // Called by any one thread. No message can be sent afterwards, but those before still arrive.
  using Ring::close;
  // Whether a call returned false because the channel is closed, and not because a wait failed.
  using Ring::is_closed;

  // Called by the whole block, which gets one result. Waits for a free slot, calls `fill(T&)` in
  // every thread, and sends the slot. If the stream stops meanwhile, nothing is sent.
  template <class Fill>
  [[nodiscard]] GPU_SYNC_INLINE bool send_with(Fill fill, Deadline deadline = {},
                                               Site site = Site::here()) {
    return transfer_as_block<T>(fill, deadline, site);
  }

  // Called by one thread, for itself.
  [[nodiscard]] GPU_SYNC_INLINE bool thread_send(const T& message, Deadline deadline = {},
                                                 Site site = Site::here()) {
    return transfer_as_thread<T>([&](T& slot) { slot = message; }, deadline, site);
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

  // Called by the whole block, which gets one result. Waits for a message, calls `read(const T&)`
  // in every thread, and frees the slot.
  template <class Read>
  [[nodiscard]] GPU_SYNC_INLINE bool receive_with(Read read, Deadline deadline = {},
                                                  Site site = Site::here()) {
    return transfer_as_block<const T>(read, deadline, site);
  }

  // Called by one thread, for itself.
  [[nodiscard]] GPU_SYNC_INLINE bool thread_receive(T& message, Deadline deadline = {},
                                                    Site site = Site::here()) {
    return transfer_as_thread<const T>([&](const T& slot) { message = slot; }, deadline, site);
  }

 private:
  friend struct detail::Parameter<Receiver>;

  GPU_SYNC_INLINE Receiver(Watch& watch, const abi::RawChannel& raw) : Ring(watch, raw) {}
};

}  // namespace gpu_sync
