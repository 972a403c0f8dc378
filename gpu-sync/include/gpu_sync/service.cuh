// `Request`: a service, which is a persistent kernel that answers the host's requests with no
// launch for each.
#pragma once

#include "detail/parameter.cuh"
#include "detail/server.cuh"

namespace gpu_sync {

// One request to a service. Write the kernel as the handler of one request: the library calls it in
// every thread of the grid for each request, one request at a time. What a call writes, all threads
// of later calls can read.
//
// A thread may return early, as from a plain kernel. The library's waits need the whole block, so
// they then fail.
template <class In, class Out>
class Request {
  static_assert(sizeof(In) <= abi::kMaxMessageBytes && sizeof(Out) <= abi::kMaxMessageBytes,
                "a request and an answer take at most 4 KiB each");
  static_assert(alignof(In) <= 16, "a request is aligned to at most 16 bytes");
  static_assert(alignof(Out) <= 256, "an answer is aligned to at most 256 bytes");

 public:
  // What the host sent. Any thread may read it.
  GPU_SYNC_INLINE const In& message() const { return server_.message(); }

  // The answer, which is one object for the whole grid. It starts zeroed, and is sent once every
  // thread has returned.
  GPU_SYNC_INLINE Out& answer() const { return server_.answer(); }

 private:
  friend struct detail::Parameter<Request>;

  GPU_SYNC_INLINE explicit Request(detail::Server<In, Out> server) : server_(server) {}

  detail::Server<In, Out> server_;
};

namespace detail {

template <class In, class Out>
struct Parameter<Request<In, Out>> : Description<abi::RawService, In, Flag::kRequest> {
  static constexpr const char* kKind = "Request<{}, _>";
  using Answer = TypeInfo<Out>;

  GPU_SYNC_INLINE static Request<In, Out> make(Context& context, const void* wire) {
    return Request<In, Out>({context.watch, *static_cast<const abi::RawService*>(wire)});
  }

  // The entry calls this, to run the kernel's body in a loop.
  template <bool kSharesWithHost, class Body>
  GPU_SYNC_INLINE static void repeat(Context& context, const void* wire, Body body) {
    make(context, wire).server_.template run<kSharesWithHost>(body);
  }
};

}  // namespace detail
}  // namespace gpu_sync
