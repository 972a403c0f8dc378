// Buffers and primitives. A launch takes each for the kernel's parameter of the same name.
#pragma once

#include "stream.hpp"

namespace gpu_sync::host {

class Resource : public detail::Owned<gpu_sync_resource, gpu_sync_resource_destroy> {
 public:
  using Owned::Owned;

 protected:
  explicit Resource(Owned made) : Owned(std::move(made)) {}
};

// Device memory, for a `Span<T>` or a pointer. The library orders its uses across streams.
template <class T>
class Buffer : public Resource {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  // Allocates `size` elements of zero.
  Buffer(const Stream& stream, size_t size)
      : Resource(make(gpu_sync_buffer_create, stream.get(), element_of<T>(), size)), size_(size) {}

  static Buffer upload(const Stream& stream, const std::vector<T>& values) {
    Buffer buffer(stream, values.size());
    buffer.write(stream, values.data(), values.size());
    return buffer;
  }

  // Takes device memory of your own, and lets go of it at a time when `cudaFree` can stall no
  // kernel.
  Buffer(const Device& device, std::shared_ptr<T> memory, size_t size)
      : Resource(make(gpu_sync_buffer_adopt, device.get(), memory.get(), element_of<T>(), size,
                      detail::owner_of(memory))),
        size_(size) {}

  size_t size() const { return *this ? size_ : 0; }
  // The library does not see work that uses this pointer, so keep the buffer until that has ended.
  T* data() const { return static_cast<T*>(detail::result_of<void*>(gpu_sync_buffer_data, get())); }

  void write(const Stream& stream, const T* source, size_t count, size_t first = 0) {
    detail::check(gpu_sync_buffer_write(stream.get(), get(), bytes(first), source, bytes(count)));
  }
  // These two wait, and throw the failure of the work that wrote the buffer.
  void read(const Stream& stream, T* target, size_t count, size_t first = 0) const {
    detail::check(gpu_sync_buffer_read(stream.get(), get(), bytes(first), target, bytes(count)));
  }
  std::vector<T> download(const Stream& stream) const {
    std::vector<T> values(size_);
    read(stream, values.data(), size_);
    return values;
  }

 private:
  static size_t bytes(size_t count) { return detail::bytes_of<T>(count); }

  size_t size_;
};

template <class T>
struct Exchange : Resource {
  Exchange(const Stream& stream, size_t cells, uint32_t depth = 2)
      : Resource(make(gpu_sync_exchange_create, stream.get(), element_of<T>(), cells, depth)) {}
};

template <class T>
struct WorkQueue : Resource {
  WorkQueue(const Stream& stream, size_t capacity)
      : Resource(make(gpu_sync_work_queue_create, stream.get(), element_of<T>(), capacity)) {}
};

// ---- Signals ----

struct LaunchSignals : Resource {
  explicit LaunchSignals(const Stream& stream, size_t count = 1)
      : Resource(make(gpu_sync_launch_signals_create, stream.get(), count)) {}
};

// Only `reset_on` is for `signals`. The other methods here and in `Listener` are for
// `host_signals`.
struct Notifier : Resource {
  using Resource::Resource;

  void notify(size_t index = 0, uint64_t count = 1) const {
    detail::check(gpu_sync_signal_notify(get(), index, count, nullptr));
  }
  void notify_on(const Stream& stream, size_t index = 0, uint64_t count = 1) const {
    detail::check(gpu_sync_signal_notify(get(), index, count, detail::required(stream)));
  }
  void reset_on(const Stream& stream) const {
    detail::check(gpu_sync_signals_reset(stream.get(), get()));
  }
};

struct Listener : Resource {
  using Resource::Resource;

  uint64_t load(size_t index = 0) const {
    return detail::result_of<uint64_t>(gpu_sync_signal_load, get(), index);
  }
  void wait(size_t index = 0, uint64_t count = 1, Deadline deadline = {}) const {
    detail::check(gpu_sync_signal_wait(get(), index, count, deadline, nullptr));
  }
  void wait_on(const Stream& stream, size_t index = 0, uint64_t count = 1,
               Deadline deadline = {}) const {
    detail::check(gpu_sync_signal_wait(get(), index, count, deadline, detail::required(stream)));
  }
};

namespace detail {

template <class First, class Second, class Function, class... Arguments>
std::pair<First, Second> make_pair(Function function, Arguments... arguments) {
  gpu_sync_resource* first = nullptr;
  gpu_sync_resource* second = nullptr;
  check(function(arguments..., &first, &second));
  return {First(first), Second(second)};
}

}  // namespace detail

inline std::pair<Notifier, Listener> signals(const Stream& stream, size_t count = 1) {
  return detail::make_pair<Notifier, Listener>(gpu_sync_signals_create, stream.get(), count, false);
}

inline std::pair<Notifier, Listener> host_signals(const Stream& stream, size_t count = 1) {
  return detail::make_pair<Notifier, Listener>(gpu_sync_signals_create, stream.get(), count, true);
}

// ---- Channels ----

template <class T>
struct Sender : Resource {
  using Resource::Resource;
};

template <class T>
struct Receiver : Resource {
  using Resource::Resource;
};

// Destroying it closes the channel.
template <class T>
struct HostSender : detail::Owned<gpu_sync_resource, gpu_sync_resource_destroy> {
  using Owned::Owned;

  void send(const T& message, Deadline deadline = {}) const { send_some(&message, 1, deadline); }
  // Returns false if the channel is full.
  [[nodiscard]] bool try_send(const T& message) const {
    return detail::result_of<size_t>(gpu_sync_channel_send, get(), &message, sizeof(T), nullptr) ==
           1;
  }
  // Waits for a free slot, sends as many as fit, and returns their number.
  size_t send_some(const T* messages, size_t count, Deadline deadline = {}) const {
    return detail::result_of<size_t>(gpu_sync_channel_send, get(), messages,
                                     detail::bytes_of<T>(count), &deadline);
  }
};

template <class T>
struct HostReceiver : detail::Owned<gpu_sync_resource, gpu_sync_resource_destroy> {
  using Owned::Owned;

  // Returns nothing once the channel is closed.
  std::optional<T> receive(Deadline deadline = {}) const {
    T message;
    return receive_some(&message, 1, deadline) == 1 ? std::optional(message) : std::nullopt;
  }
  // Returns nothing if the channel is empty, and throws if it is closed.
  std::optional<T> try_receive() const {
    T message;
    const size_t count =
        detail::result_of<size_t>(gpu_sync_channel_receive, get(), &message, sizeof(T), nullptr);
    return count == 1 ? std::optional(message) : std::nullopt;
  }
  // Waits for a message, takes up to `count`, and returns their number. That is 0 once the channel
  // is closed.
  size_t receive_some(T* messages, size_t count, Deadline deadline = {}) const {
    size_t received = 0;
    detail::check_unless(GPU_SYNC_STATUS_CLOSED,
                         gpu_sync_channel_receive(get(), messages, detail::bytes_of<T>(count),
                                                  &deadline, &received));
    return received;
  }
};

template <class T>
std::pair<Sender<T>, Receiver<T>> channel(const Stream& stream, uint32_t capacity) {
  return detail::make_pair<Sender<T>, Receiver<T>>(gpu_sync_channel_create, stream.get(),
                                                   GPU_SYNC_DIRECTION_BETWEEN_KERNELS,
                                                   element_of<T>(), capacity);
}

template <class T>
std::pair<HostSender<T>, Receiver<T>> channel_from_host(const Stream& stream, uint32_t capacity) {
  return detail::make_pair<HostSender<T>, Receiver<T>>(gpu_sync_channel_create, stream.get(),
                                                       GPU_SYNC_DIRECTION_FROM_HOST,
                                                       element_of<T>(), capacity);
}

template <class T>
std::pair<Sender<T>, HostReceiver<T>> channel_to_host(const Stream& stream, uint32_t capacity) {
  return detail::make_pair<Sender<T>, HostReceiver<T>>(
      gpu_sync_channel_create, stream.get(), GPU_SYNC_DIRECTION_TO_HOST, element_of<T>(), capacity);
}

// ---- Shared words ----

// The host can write any kind but a `DeviceWord`, and can only add to a `Counter`.
template <class T, gpu_sync_word_kind kKind>
struct Word : Resource {
  static_assert(std::is_integral_v<T> && sizeof(T) >= 4, "a word is an integer of 32 or 64 bits");

  explicit Word(const Stream& stream, T value = 0)
      : Resource(make(gpu_sync_word_create, stream.get(), kKind, element_of<T>(), bits(value))) {}

  T load() const { return static_cast<T>(detail::result_of<uint64_t>(gpu_sync_word_load, get())); }
  void add(int64_t amount) const { detail::check(gpu_sync_word_add(get(), amount)); }
  void store(T value) const { update(GPU_SYNC_OPERATION_SWAP, value); }
  // These two return the old value.
  T update(gpu_sync_operation operation, T value) const {
    return static_cast<T>(
        detail::result_of<uint64_t>(gpu_sync_word_update, get(), operation, bits(value)));
  }
  T compare_exchange(T expected, T value) const {
    return static_cast<T>(detail::result_of<uint64_t>(gpu_sync_word_compare_exchange, get(),
                                                      bits(expected), bits(value)));
  }

  // Waits until `condition(value)` is true, and returns that value. The condition must not throw.
  template <class Condition>
  T wait_until(Condition condition, Deadline deadline = {}) const {
    const auto call = [](void* data, uint64_t value) noexcept -> bool {
      return (*static_cast<Condition*>(data))(static_cast<T>(value));
    };
    return static_cast<T>(
        detail::result_of<uint64_t>(gpu_sync_word_wait_until, get(), call, &condition, deadline));
  }

 private:
  static uint64_t bits(T value) { return static_cast<uint64_t>(value); }
};

template <class T>
using HostWord = Word<T, GPU_SYNC_WORD_KIND_HOST_WORD>;
template <class T>
using DeviceWord = Word<T, GPU_SYNC_WORD_KIND_DEVICE_WORD>;
template <class T>
using Counter = Word<T, GPU_SYNC_WORD_KIND_COUNTER>;
template <class T>
using Atomic = Word<T, GPU_SYNC_WORD_KIND_ATOMIC>;

// Words in mapped memory. They also serve for a plain kernel's pointer to flags.
template <class T>
struct Mapped : Resource {
  Mapped(const Stream& stream, size_t size)
      : Resource(make(gpu_sync_mapped_create, stream.get(), element_of<T>(), size)) {}

  T load(size_t index) const {
    return static_cast<T>(detail::result_of<uint64_t>(gpu_sync_mapped_load, get(), index));
  }
  void store(size_t index, T value) const {
    detail::check(gpu_sync_mapped_store(get(), index, static_cast<uint64_t>(value)));
  }
};

}  // namespace gpu_sync::host
