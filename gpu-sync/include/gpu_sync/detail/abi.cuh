// Layouts shared with the host. src/abi.rs mirrors them and pins the same sizes and offsets.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gpu_sync::abi {

// Raised with every change to this file. Loading refuses an image of another version.
constexpr uint32_t kVersion = 2;

// What a kernel's parameters are, as loading reads it from the image.

enum class ParameterKind : uint32_t {
  kValue = 1,
  kSpan,
  kMutableSpan,
  kMapped,
  kGrid,
  kWatch,
  kPredecessor,
  kNotifier,
  kListener,
  kSender,
  kReceiver,
  kGroup,
  kHostWord,
  kDeviceWord,
  kCounter,
  kAtomic,
  kItem,
  kRequest,
  kCondition,
  kLauncher,
};

enum class TypeClass : uint32_t { kOther, kUnsigned, kSigned, kFloat, kBrainFloat };

struct ParameterRecord {
  ParameterKind kind;
  TypeClass type_class;  // Of the value, or of an element.
  uint32_t type_size;
  uint32_t offset;  // In the entry's one parameter.
};

constexpr size_t kMaxParameters = 64;
constexpr size_t kMaxParameterBytes = 4096;

struct Signature {
  uint32_t version;
  uint32_t parameter_count;
  TypeClass answer_class;  // Of a service. Its `Request` has the type of the message.
  uint32_t answer_size;
  ParameterRecord parameters[kMaxParameters];
};

struct RawSpan {
  void* data;
  uint64_t size;
};

// How a stream's launches fail.

enum class Fault : uint32_t {
  kWait = 1,
  kBarrier,
  kAllReduce,
  kOutOfBounds,
  kPartialBlock,
  kSignal,
  kSend,
  kReceive,
  kGroupBarrier,
  kLock,
  kLaunch,
  kNoSuchSignal,
};
enum class Absence : uint32_t { kRunning = 1, kExited, kWaitingElsewhere };

struct AbsentBlock {
  uint32_t block;
  Absence why;
  uint32_t line;  // Where it waits instead.
};

// What a wait on a signal, a channel or a group's barrier was short of.
struct WaitProgress {
  uint64_t index;  // The signal's, the barrier's round, or the channel's capacity.
  uint64_t expected;
  uint64_t seen;
};

struct LateMember {
  uint32_t kernel;
  uint32_t index;
  uint64_t started;
  uint64_t blocks;
};

constexpr uint32_t kMaxLateMembers = 4;
constexpr uint32_t kMaxAbsentBlocks = 8;
constexpr uint32_t kMaxFileName = 96;

enum ReportStage : uint64_t { kUnreported, kClaimed, kComplete };

struct Report {
  // Valid from kClaimed.
  uint64_t sequence;
  uint32_t kernel;
  Fault fault;
  uint64_t file_address;
  uint64_t value;  // The deadline in nanoseconds, the bad index, the threads that came, or
                   // a launch's error.
  uint64_t bound;  // The grid's round, the span's length, or the block's threads.
  uint32_t line;
  // Valid from kComplete.
  uint32_t thread;
  uint64_t block;
  uint32_t blocks;
  uint32_t arrived;
  AbsentBlock absent[kMaxAbsentBlocks];
  char file[kMaxFileName];
  WaitProgress progress;
  uint64_t late_count;
  LateMember late[kMaxLateMembers];
  // Rises until the launch has ended.
  unsigned long long lost_launches;
  // Valid from kClaimed: the stream's `replayed_blocks` plus one, if the launch adds to that.
  uint64_t replayed_blocks;
  // Valid from kComplete: the launch's `blocks_started` at a stall, its blocks, and how many fit.
  uint64_t blocks_started;
  uint64_t grid_blocks;
  uint64_t capacity;
};

// In host memory, so that the host needs no driver call, and no live context, to use it.
struct StatusRecord {
  uint64_t cancel_from;  // The host's: the first cancelled launch, or 0.
  uint64_t opened;       // The host's: the last stream wait that may end.
  uint64_t host_failed;  // The host's: whether the stream had failed by the end of such a wait.
  // The last graph to have been given a sequence number. A stream cannot write to pooled memory.
  uint64_t replay;
  uint64_t reached;    // The stream's: the last work whose end the host has asked to be told of.
  uint64_t heartbeat;  // The host's: it keeps changing while the process runs, unless it is 0.
  uint64_t arrived;    // The stream's: the last work to have asked whether its input is whole.
  alignas(64) uint64_t started;
  uint64_t finished;
  uint64_t report_stage;
  Report report;
};

// In device memory, where polling is cheap. Starts zeroed.
struct StatusState {
  // Whoever sets it for a fault writes the report. Its second byte is a copy of the host's verdict.
  uint32_t stopped;
  uint32_t host_polled_at;
  uint32_t heartbeat;  // The record's, and when it was last seen to change.
  uint32_t heartbeat_changed_at;
  uint32_t is_host_paused;
  unsigned long long blocks_exited;
  unsigned long long blocks_started;   // For the launch that is running, if it counts them.
  unsigned long long replayed_blocks;  // See kCountedReplay.
};

// How a cooperative grid's blocks meet.

constexpr uint32_t kSumWords = 32;
constexpr uint32_t kMaxReduceValues = 4;  // The values that one exchange reduces.
constexpr uint32_t kCountBits = 13;       // A grid has fewer than 2^13 blocks.

// Written off the fast path, so that a report can say where each block is.
struct BlockState {
  uint32_t round;          // The last round at which it had to wait long.
  uint32_t split_arrival;  // The last round at which it called `arrive`.
  uint32_t exited;         // Before the stream stopped.
  uint32_t line;
  uint64_t file;
  uint32_t fault;
  uint32_t wait_point;
  uint64_t partial[2];  // Its share of a float sum that fixed point cannot hold.
};

// Followed by one BlockRecord for each block. Between launches the counter and every sum word hold
// `origin`, and `maxima` is zero: the last block out sees to that.
struct GridState {
  alignas(256) uint32_t arrivals;
  alignas(256) uint64_t sums[2][kSumWords];
  unsigned long long maxima[3][kMaxReduceValues];
  alignas(128) uint64_t origin;
  unsigned long long blocks_exited;
};

// How a group's members end together. Between launches `arrivals` is `origin`, and the other counts
// are zero.

constexpr uint32_t kMaxMembers = 64;

struct MemberState {
  unsigned long long blocks_started;  // Before the stream stopped.
  unsigned long long blocks_exited;
  uint64_t blocks;
  uint32_t kernel;
};

struct GroupState {
  alignas(128) uint32_t arrivals;
  alignas(128) uint32_t barrier_blocks;  // Of the members that take a `Group`.
  uint32_t member_count;
  uint32_t origin;
  uint32_t members_exited;
  alignas(128) MemberState members[kMaxMembers];
};

// Signals. All memory starts zeroed.

struct SignalCell {
  unsigned long long count;
  uint32_t poll_lock;  // Taken to read the host's words.
};

// The count is the sum of the two.
struct HostSignal {
  unsigned long long by_device;
  unsigned long long by_host;
};

struct RawSignals {
  SignalCell* cells;
  HostSignal* host;  // Null if only kernels use them.
  uint64_t size;
};

// Channels. All memory starts zeroed.

constexpr uint64_t kClosed = uint64_t{1} << 63;

// A slot's turn is the lap times kTurnsPerLap, plus one of these once it has been filled.
constexpr int64_t kFull = 1;
constexpr int64_t kPoisoned = 2;
constexpr int64_t kTurnsPerLap = 4;

struct ChannelState {
  alignas(128) unsigned long long tail;  // The kernels' next ticket to send, and kClosed.
  alignas(128) unsigned long long head;  // Their next to receive.
  alignas(128) uint32_t poll_lock;       // Taken to read a turn in host memory.
  uint32_t record_lock;                  // Taken to read the record.
  uint32_t is_disconnected[2];           // Mirrors the record's.
};

// In host memory.
struct ChannelRecord {
  uint64_t is_disconnected[2];  // The host's: nothing receives, or sends, any more.
  uint64_t host_reserved;       // The host's: the messages that it has sent, or is about to.
  alignas(64) uint64_t closed;  // The tail, once a kernel has closed it.
  uint64_t is_closing;          // Set before that, so that the host promises no more.
};

struct RawChannel {
  ChannelState* state;
  ChannelRecord* record;
  uint64_t* turns;
  void* slots;
  uint32_t capacity;
  uint32_t is_in_host_memory;  // The turns and the slots.
};

// Atomics.

enum Side : uint32_t { kByHost, kByDevice };

// A counter is the sum of the two, which are read in one access.
struct alignas(16) CounterParts {
  uint64_t by_device;
  uint64_t by_host;
};

// In host memory. A 32-bit value is in the low half of its word.
struct AtomicRecord {
  CounterParts counter;
  uint64_t value;
  uint64_t wants[2];  // The lock's.
  uint64_t victim;
};

struct RawAtomic {
  AtomicRecord* record;
  uint32_t* device_lock;  // In device memory. Null if there is no lock.
};

// Preemptible grids. All memory but the saved states starts zeroed.

constexpr uint32_t kMaxSlots = 1 << 13;
constexpr uint32_t kMaxSmIds = 1024;

// Items that one block has drawn and not yet completed.
struct ItemRange {
  uint64_t next;
  uint64_t end;
  uint64_t has_state;  // `next` has yielded.
};

struct JobState {
  alignas(128) unsigned long long next_item;
  alignas(128) unsigned long long items_done;
  alignas(128) uint32_t is_abandoned;
  alignas(128) uint32_t suspended_count;
  alignas(128) unsigned long long reserved[kMaxSlots / 64];
  unsigned long long suspended[kMaxSlots / 64];
};

// Zeroed for each wave.
struct GenerationState {
  unsigned long long budget;  // Mirrors the record's.
  uint32_t budget_read_at;
  alignas(128) uint32_t blocks_started;
  uint32_t blocks_exited;
  uint32_t sms;
  alignas(128) uint32_t sm_ranks[kMaxSmIds];
};

// In host memory, for all the waves of one stream. A seat for each block follows it: the wave's
// number in 32 bits, and then the block's SM id and that SM's rank plus one in 16 each, or zeroes
// once it has left.
struct MailboxRecord {
  // The host's, and it only rises: the number of the wave that may stay in 32 bits, and then the
  // complements of the blocks and the SMs that it may keep in 16 each.
  uint64_t budget;
  alignas(64) uint64_t items_done;
};

struct RawJob {
  JobState* state;
  ItemRange* ranges;  // One for each slot.
  void* saved;        // For each slot, a state for each thread.
  GenerationState* generation;
  MailboxRecord* mailbox;
  uint64_t extent[3];
  uint64_t items;
  uint32_t slots;
  uint32_t generation_number;
  uint64_t is_picking_sms;  // It has a block for every place, and only some SMs are to keep theirs.
};

// Services. All memory starts zeroed.

constexpr uint32_t kServiceDepth = 64;
// Tags wrap early in every service's life, once each slot has been used, and not after hours.
constexpr uint32_t kTicketOrigin = 0u - 2 * kServiceDepth;
constexpr uint32_t kMaxMessageBytes = 4096;
constexpr uint32_t kWordsPerLine = 16;  // Each slot of a ring is whole lines.

struct ServiceState {
  alignas(128) uint32_t arrivals;
  uint32_t ticket;  // These two pass from one residency to the next, less the origin.
  uint32_t round;
};

struct RawService {
  ServiceState* state;
  uint64_t* broadcast;
  uint32_t* answer;
  uint64_t* exit_request;  // This and the two rings are in host memory.
  uint64_t* requests;
  uint64_t* answers;
  uint64_t idle_ns;
  uint64_t residency_ns;
};

// The start of every entry's parameter.
struct Launch {
  StatusState* state;
  StatusRecord* record;
  union {
    GridState* grid;  // If the kernel takes a `Grid`.
    // Otherwise null, or where each block adds 1 as it starts. Between launches that is a multiple
    // of the grid's blocks.
    unsigned long long* blocks_started;
  };
  uint64_t sequence;     // This launch's place in its stream. It names a launch; it counts nothing.
  uint64_t deadline_ns;  // The plan's, already scaled.
  float deadline_scale;  // For a deadline given to one wait. Infinity turns it off.
  uint32_t kernel;
  GroupState* group;  // Null outside a group.
  uint32_t member;
  uint32_t capacity;  // The blocks that fit on the device, or in the partition.
};

// In place of a kernel's number, it makes the entry return at once.
constexpr uint32_t kWarmUp = ~uint32_t{0};
// In place of a sequence number, it says that the kernel is in a graph.
constexpr uint64_t kReplayed = 0;
// The same for a kernel that takes only values and spans. Telling it which replay is running would
// take another driver call. So each of its first kCountingBlocks blocks adds 1 to the stream's
// `replayed_blocks`, and the host knows from that sum which replay a report is of.
constexpr uint64_t kCountedReplay = ~uint64_t{0};
constexpr uint32_t kCountingBlocks = 32;
constexpr uint64_t kNoDeadline = ~uint64_t{0};

static_assert(sizeof(ParameterRecord) == 16 && sizeof(Signature) == 1040 && sizeof(RawSpan) == 16);
static_assert(sizeof(Report) == 424 && offsetof(Report, line) == 40);
static_assert(offsetof(Report, absent) == 64 && offsetof(Report, file) == 160);
static_assert(sizeof(StatusRecord) == 512 && offsetof(StatusRecord, started) == 64);
static_assert(offsetof(StatusRecord, report) == 88);
static_assert(sizeof(StatusState) == 48 && offsetof(StatusState, blocks_started) == 32 &&
              sizeof(BlockState) == 48);
static_assert(sizeof(GridState) == 1024 && offsetof(GridState, sums) == 256);
static_assert(offsetof(GridState, maxima) == 768 && offsetof(GridState, origin) == 896);
static_assert(offsetof(Report, progress) == 256 && offsetof(Report, late) == 288);
static_assert(sizeof(GroupState) == 2304 && offsetof(GroupState, members) == 256);
static_assert(sizeof(SignalCell) == 16 && sizeof(HostSignal) == 16 && sizeof(RawSignals) == 24);
static_assert(sizeof(ChannelState) == 384 && sizeof(RawChannel) == 40);
static_assert(sizeof(ChannelRecord) == 128 && offsetof(ChannelRecord, closed) == 64);
static_assert(sizeof(AtomicRecord) == 48 && sizeof(RawAtomic) == 16 && sizeof(ItemRange) == 24);
static_assert(sizeof(JobState) == 2560 && sizeof(GenerationState) == 4352 && sizeof(RawJob) == 88);
static_assert(sizeof(MailboxRecord) == 128 && offsetof(MailboxRecord, items_done) == 64);
static_assert(sizeof(ServiceState) == 128 && sizeof(RawService) == 64);
static_assert(sizeof(Launch) == 64 && offsetof(Launch, sequence) == 24);

}  // namespace gpu_sync::abi
