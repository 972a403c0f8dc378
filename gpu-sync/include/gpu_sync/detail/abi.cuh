// The layouts and constants that kernels share with the host.
//
// `./dev bindings` generates the Rust side, src/base/abi/generated.rs, from this file. It
// translates unsigned constants, scoped enums and structs.
//
// A `...State` is in device memory, where polling is cheap. A `...Record` that both sides change is
// in mapped host memory, so the host needs no driver call to use it. A `Raw...` is what the host
// sends for one kernel parameter.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gpu_sync::abi {

// Raise it when a released layout or its meaning changes. Loading refuses an image of another
// version.
constexpr uint32_t kVersion = 2;

// ---- Signatures: what a kernel's parameters are, as loading reads it from the image ----

// What a parameter's type means for how its kernel is launched. A kernel has the flags of all its
// parameters, and those that follow from them (see `with_implied` in kernel.cuh).
enum class Flag : uint32_t {
  kWaits = 1 << 0,           // It may wait for something outside its own grid.
  kWaitsForItself = 1 << 1,  // Its blocks may wait for each other, other than through a `Grid`.
  kRaisesSignals = 1 << 2,
  kHasPartners = 1 << 3,      // It is meant to run beside other kernels.
  kSharesWithHost = 1 << 4,   // It may see the host's memory change while it runs.
  kReportsProgress = 1 << 5,  // It tells the host when it starts and ends.
  kNeedsAdmission = 1 << 6,   // The host checks each launch against the work that is live.

  // It takes the type of this name, which the entry or the host treats in a way of its own.
  kGrid = 1 << 7,
  kGroup = 1 << 8,
  kPredecessor = 1 << 9,
  kLauncher = 1 << 10,
  kCondition = 1 << 11,
  kItem = 1 << 12,
  kRequest = 1 << 13,

  kHasTags = 1 << 14,  // It is sent as a `RawTagged`, whose tags expire when the launch ends.
};

enum class TypeClass : uint32_t { kOther, kUnsigned, kSigned, kFloat, kBrainFloat };

struct ParameterRecord {
  // How Rust declares it, with `{}` for the element's type, as in "Sender<{}>". NULs pad it.
  char kind[20];
  TypeClass type_class;  // Of the value, or of one element.
  uint32_t type_size;
  uint32_t offset;  // Within the entry's single parameter, which starts with a `Launch`.
};

constexpr size_t kMaxParameters = 64;
constexpr size_t kMaxParameterBytes = 4096;

struct Signature {
  uint32_t version;
  uint32_t flags;  // A set of `Flag`s.
  uint32_t parameter_count;
  // The type of a service's answer. The type of its message is in the `Request`'s record.
  TypeClass answer_class;
  uint32_t answer_size;
  ParameterRecord parameters[kMaxParameters];
};

struct RawSpan {
  void* data;
  uint64_t size;
};

// ---- Streams: progress, cancellation, and the report of the first fault ----

enum class Fault : uint32_t {
  kWait = 1,
  kBarrier,
  kAllReduce,
  kOutOfBounds,
  kPartialBlock,  // Some threads of a block or warp missed a call that they must all make.
  kSignal,
  kSend,
  kReceive,
  kGroupBarrier,
  kLock,
  kLaunch,  // The launch of a child grid failed.
  kNoSuchSignal,
  kExchange,
  kNoSuchCell,
  kScan,
  kTeamBarrier,
  kTeamAllReduce,
  kWorkQueue,
  kClusterBarrier,
  kMbarrier,
  kOverflow,   // A work queue was full.
  kOutOfTurn,  // A team's blocks made different calls, or a split all-reduce's halves were apart.

  // These two are of a spin loop that rewriting has bounded. In its report, `line` is the index of
  // the poll in the kernel's manifest, and `bound` whether the thread had made it. `progress` has
  // the address, the pointer that the address derives from, and the value.
  kSpin,
  kGridSync,

  kWrongShape,  // `value` and `bound` are the blocks and the threads that a handle was made for.
};

// Why a block did not arrive at a grid's barrier or all-reduce.
enum class Absence : uint32_t { kRunning = 1, kExited, kWaitingElsewhere };

// Why a wait could never have ended.
enum class Deadlock : uint32_t { kNone, kBlockAbsent, kPeerGone, kCycle, kOverwritten };

struct AbsentBlock {
  uint32_t block;
  Absence why;
  uint32_t line;  // Where it waits instead.
};

// How far a stalled wait had got. Rust's `Count` says what each kind of wait counts.
struct WaitProgress {
  // The signal, the cell, the absent block, the group barrier's round, or the channel's capacity.
  uint64_t index;
  uint64_t expected;
  uint64_t seen;
};

// A member of a group, some of whose blocks had not started when the stream stopped.
struct LateMember {
  uint32_t kernel;
  uint32_t index;
  uint64_t started;
  uint64_t blocks;
};

constexpr uint32_t kMaxLateMembers = 4;
constexpr uint32_t kMaxAbsentBlocks = 8;
constexpr uint32_t kMaxFileName = 96;

// The values of `StatusRecord::report_stage`, which is 0 while there is no report. The faulting
// thread claims the report at once, and completes it as it leaves the kernel.
constexpr uint64_t kReportClaimed = 1;
constexpr uint64_t kReportComplete = 2;

struct Report {
  // These are valid from kReportClaimed.
  uint64_t sequence;
  uint32_t kernel;
  Fault fault;
  uint64_t file_address;
  // The timeout in nanoseconds, the bad index, the threads that made the call, or a `cudaError`.
  uint64_t value;
  uint64_t bound;  // The grid's round, the span's length, or the block's threads.
  uint32_t line;

  // These are valid from kReportComplete.
  uint32_t thread;
  uint64_t block;
  uint32_t blocks;
  uint32_t arrived;
  AbsentBlock absent[kMaxAbsentBlocks];
  char file[kMaxFileName];
  WaitProgress progress;
  uint64_t late_count;
  LateMember late[kMaxLateMembers];

  // The child grids that were not launched. It rises until the launch has ended.
  unsigned long long lost_launches;
  // Valid from kReportClaimed: for a kCountedReplay, the stream's `replayed_blocks` plus one.
  uint64_t replayed_blocks;

  // Valid from kReportComplete: how many blocks had started at a stall, how many the grid has, and
  // how many fit at once.
  uint64_t blocks_started;
  uint64_t grid_blocks;
  uint64_t capacity;
  uint64_t deadlock;  // Valid from kReportComplete: a `Deadlock`.
};

// The polls that a wait makes before it first reads the clock.
constexpr uint32_t kFastPolls = 16;
// How often a slow wait checks the stop flag, and how often any thread reads the host's cancel
// word.
constexpr uint32_t kCheckIntervalNs = 20'000;
// One gap between polls counts for at most 1/kMinChecks of the timeout, and at most kMaxGapNs. A
// long gap means that this thread was descheduled, and so was the thread that it waits for.
constexpr uint32_t kMinChecks = 8;
constexpr uint32_t kMaxGapNs = 100'000'000;
// A process whose heartbeat has not changed for this long is paused, as by a debugger or SIGSTOP.
constexpr uint32_t kHostPausedNs = 100'000'000;
// How long a thread lingers after a failed wait for an mbarrier. Copies that are still in flight
// must land before the block's shared memory is given to another.
constexpr uint32_t kLingerNs = 1'000'000;
// How long a wait lasts before the host is told of it.
constexpr uint64_t kLongWaitNs = 5'000'000'000;
// How long a wait lasts before it is checked for a deadlock.
constexpr uint64_t kSuspectNs = 300'000'000;
// The value of `StatusRecord::deadlocked` that stands for every key.
constexpr uint64_t kEveryKey = ~uint64_t{0};

// A stream's status page. The host can read it while the driver is blocked, and after the context
// has died. Most words hold a sequence number (see `Launch::sequence`). "The stream" writes a word
// through a stream memory operation, with no kernel.
struct StatusRecord {
  // The host writes the first cancelled launch here. It is 0 if there is none.
  uint64_t cancel_from;
  // A stream that waits for the host goes on once the host writes that work's number here.
  uint64_t opened;
  // The host sets this before it writes `opened`, if the stream has failed.
  uint64_t host_failed;
  // The stream writes the number of the graph replay that is running, for its kernels to read. It
  // is not in `StatusState` because a stream cannot write to memory from a pool.
  uint64_t replay;
  // When a host thread waits for work that does not write `finished`, it may have the stream write
  // that work's number here once it has ended.
  uint64_t reached;
  // The host keeps changing it while the process runs. It is 0 if there is no heartbeat.
  uint64_t heartbeat;
  // The stream writes a launch's number here when it stops ahead of that launch, for the host to
  // check whether the launch's inputs have failed.
  uint64_t arrived;
  // The host writes the key of a wait that can never end here, or else 0. A wait's key is the
  // address of its signals or its channel, plus 1 for a sender's.
  uint64_t deadlocked;

  // The last work to have started, and to have finished.
  alignas(64) uint64_t started;
  uint64_t finished;
  uint64_t report_stage;
  Report report;

  // The low 16 bits of the heartbeat at which every thread of the running work was last seen to be
  // blocked. The next 16 hold the count of released blocks as of then.
  uint64_t blocked_at;
  // While a wait has lasted kLongWaitNs, `long_wait` describes it, and this is a number that is not
  // 0 and that differs for each such wait.
  uint64_t long_wait_stamp;
  Report long_wait;
};

// The stream copies `host_failed` to this byte of `StatusState::stopped`.
constexpr uint64_t kHostFailedByte = 1;

// What a stream's kernels share with each other. It starts zeroed.
struct StatusState {
  // The stop flag. While it is not 0, waits on the stream fail. A faulting thread that is the first
  // to set it writes the report.
  uint32_t stopped;
  uint32_t host_polled_at;  // When a thread last read the `StatusRecord`.
  uint32_t heartbeat;       // As last read.
  uint32_t heartbeat_changed_at;
  uint32_t is_host_paused;
  uint32_t has_long_wait;   // A thread has claimed `StatusRecord::long_wait`.
  uint64_t deadlocked;      // As last read.
  uint32_t blocked_blocks;  // Counts blocked blocks, and released ones. See census.cuh.
  uint32_t blocked_at;      // As last written.
  // These two count the blocks of the running launch, if it needs that.
  unsigned long long blocks_exited;
  unsigned long long blocks_started;
  unsigned long long replayed_blocks;  // See kCountedReplay.
};

// ---- Tagged memory, which is empty at the start of each launch. tags.cuh explains how ----

// Each launch's tags start just above a multiple of this.
constexpr uint32_t kTagStep = 1 << 12;
// Once a launch's tags have reached this, the memory is cleared and the tags start again.
constexpr uint32_t kTagLimit = 1u << 31;
// A larger value is split over words of 16 bytes, each with this much of it.
constexpr uint32_t kSmallPayload = 4;
constexpr uint32_t kLargePayload = 12;
constexpr uint32_t kTagBytes = 4;
constexpr uint32_t kLineBytes = 128;
constexpr uint32_t kMaxCells = 1 << 30;  // In an exchange.
// A work queue has a word for each slot, and then the items, from a multiple of this.
constexpr uint64_t kItemAlignment = 256;

// It starts zeroed.
struct TagState {
  alignas(128) uint32_t origin;      // The tag of round 1, less 1.
  uint32_t reached;                  // The highest multiple of kTagStep that any tag has reached.
  unsigned long long blocks_exited;  // For a graph's kernel that has no other count of them.
};

// It starts zeroed, and the memory that its tags guard follows it.
struct TaggedState {
  alignas(256) TagState tags;
  // These three put it in the list of its group's tagged memory.
  alignas(128) uint32_t is_listed;
  unsigned long long next;
  uint64_t bytes;
  // These three are a work queue's, and are zero between launches. work_queue.cuh explains them.
  alignas(128) unsigned long long tail;
  alignas(128) unsigned long long head;
  alignas(128) unsigned long long counts;
};

struct RawTagged {
  TaggedState* state;
  uint64_t bytes;  // Of the tagged memory. A work queue's items follow that.
  uint32_t size;   // The cells or the signals, or the queue's capacity.
  // These three are an exchange's: its rounds less 1, and the words from one round to the next, and
  // from one word of a cell to its next.
  uint32_t round_mask;
  uint32_t round_stride;
  uint32_t word_stride;
};

// ---- Cooperative grids. A round is one barrier or all-reduce, numbered from 1 in each launch ----

constexpr uint32_t kSumWords = 32;
constexpr uint32_t kMaxReduceValues = 4;  // In one round.
constexpr uint32_t kCountBits = 13;       // A grid has fewer than 2^13 blocks.

// Written off the fast path, so that a report can say where each block is.
struct alignas(16) BlockState {
  uint32_t round;          // The last round in which the block had to wait long.
  uint32_t split_arrival;  // Its last arrival without a wait: see `arrival_at`.
  uint32_t exited;         // Whether it exited before the stream stopped.
  // These four describe that long wait.
  uint32_t line;
  uint64_t file;
  uint32_t fault;
  uint32_t wait_point;
  uint64_t partial[2];      // The block's part of a float sum that fixed point cannot hold.
  uint32_t cluster_blocks;  // Of the cluster with this rank: see `is_cluster_whole`.
};

// A block has a tagged word for each value, for each of two rounds, in each of its three teams.
constexpr uint32_t kTeamBytesPerBlock = (kLargePayload + kTagBytes) * kMaxReduceValues * 2 * 3;

// A `BlockState` for each block follows it, and then the teams' cells. Between launches `arrivals`
// and every word of `sums` hold `origin`, and `maxima` is zero: the last block to exit restores
// that.
struct GridState {
  alignas(256) uint32_t arrivals;
  alignas(256) uint64_t sums[2][kSumWords];
  unsigned long long maxima[3][kMaxReduceValues];
  alignas(128) uint64_t origin;
  unsigned long long blocks_exited;
  TagState tags;  // Of the teams' cells.
};

// ---- Groups ----

constexpr size_t kMaxMembers = 64;

struct MemberState {
  unsigned long long blocks_started;  // Before the stream stopped.
  unsigned long long blocks_exited;
  uint64_t blocks;
  uint32_t kernel;
};

// Between launches `arrivals` is `origin`, and the counts of what has started or exited are zero.
struct GroupState {
  alignas(128) uint32_t arrivals;
  alignas(128) uint32_t barrier_blocks;  // The blocks of all members that take a `Group`.
  uint32_t member_count;
  uint32_t origin;
  uint32_t members_exited;
  uint32_t has_barrier_block_exited;
  // Null, or a word in host memory that is 1 while a launch runs. It is for launches that were
  // recorded into another library's graph, whose replays the host does not see.
  uint64_t* is_running;
  unsigned long long tagged;  // The address of the first `TaggedState` that members have used.
  alignas(128) MemberState members[kMaxMembers];
};

// ---- Signals. All memory starts zeroed ----

// In device memory. For a signal that the host uses too, `count` caches the `HostSignal`. Each
// signal has a cache line, since polls of a line delay every update of it.
struct SignalCell {
  alignas(128) unsigned long long count;
  uint32_t poll_lock;  // Held while a thread reads the `HostSignal`.
};

// In host memory. The signal's count is the sum of the two.
struct HostSignal {
  alignas(64) unsigned long long by_device;
  unsigned long long by_host;
};

struct RawSignals {
  SignalCell* cells;
  HostSignal* host;  // Null if only kernels use the signals.
  uint64_t size;
};

// ---- Channels. All memory starts zeroed. ring.cuh explains the protocol ----

constexpr uint32_t kMaxChannelCapacity = 1 << 30;
constexpr uint64_t kClosed = uint64_t{1} << 63;

// The low half of a bitmap's word has a bit for each slot. In the senders' bitmap, the high half
// says which of those slots are poisoned.
constexpr uint32_t kSlotsPerBitmapWord = 32;
// A stamp's lowest bit is the parity of the laps that kernels have finished in its slot.
constexpr uint32_t kPoisonedStamp = 2;

struct ChannelSide {
  alignas(128) unsigned long long window;
  alignas(128) uint64_t base;  // The number of the message at position 0.
};

struct ChannelState {
  ChannelSide senders;
  ChannelSide receivers;
  alignas(128) uint64_t closed;  // As in the `ChannelRecord`.
  uint32_t is_closing;
  alignas(128) uint32_t poll_lock;  // Held while a thread polls `host_finished`.
  uint32_t record_lock;             // Held while a thread reads the record's `is_disconnected`.
  uint32_t is_disconnected[2];      // Caches the `ChannelRecord`'s.
};

struct ChannelRecord {
  // The host sets [0] once nothing can receive any more, and [1] once nothing can send.
  uint64_t is_disconnected[2];
  // Once a kernel has closed the channel: kClosed, plus the messages that kernels have sent.
  uint64_t closed;
  uint64_t is_closing;                 // Set before `closed`, so that the host reserves no more.
  alignas(64) uint64_t host_reserved;  // The messages that the host has sent, or is about to send.
  alignas(64) uint64_t host_finished;  // The messages that the host has sent, or received.
};

struct RawChannel {
  ChannelState* state;
  ChannelRecord* record;
  // A channel between kernels has the two bitmaps, and one in host memory has the stamps.
  unsigned long long* sent;
  unsigned long long* received;
  uint32_t* stamps;
  void* slots;
  uint32_t capacity;
  uint32_t padding;
};

// ---- Atomics ----

// The two sides of Peterson's lock.
constexpr size_t kByHost = 0;
constexpr size_t kByDevice = 1;

// A counter's value is the sum of the two, which are read in one access.
struct alignas(16) CounterParts {
  uint64_t by_device;
  uint64_t by_host;
};

// A 32-bit value is in the low half of its word.
struct AtomicRecord {
  CounterParts counter;
  uint64_t value;
  uint64_t wants[2];  // Whether each side wants the lock, or holds it.
  uint64_t victim;    // The side that waits if both want it.
};

struct RawAtomic {
  AtomicRecord* record;
  uint32_t* device_lock;  // In device memory. Null if the atomic needs no lock.
};

// ---- Jobs, which run preemptible grids. All memory but the saved states starts zeroed ----

constexpr uint32_t kMaxSlots = 1 << 13;
constexpr uint32_t kMaxSmIds = 1024;

// Items that one block has claimed and not yet completed.
struct ItemRange {
  uint64_t next;
  uint64_t end;
  uint64_t has_state;  // Whether item `next` has yielded, and so has a saved state.
};

// checkpoint_table.cuh explains the slots.
struct JobState {
  alignas(128) unsigned long long next_item;
  alignas(128) unsigned long long items_done;
  alignas(128) uint32_t is_abandoned;  // Set once any generation has failed.
  alignas(128) uint32_t suspended_count;
  // These two have a bit for each slot.
  alignas(128) unsigned long long reserved[kMaxSlots / 64];
  unsigned long long suspended[kMaxSlots / 64];
};

// A generation is one launch of a job's blocks. This is zeroed for each.
struct GenerationState {
  unsigned long long budget;  // Caches the `MailboxRecord`'s.
  uint32_t budget_read_at;
  alignas(128) uint32_t blocks_started;
  uint32_t blocks_exited;
  uint32_t sms;                               // How many SMs its blocks have started on.
  alignas(128) uint32_t sm_ranks[kMaxSmIds];  // By SM id: the SM's rank among those, plus one.
};

// Shared by all the generations that run on one stream.
//
// A 64-bit word for each block follows it. From the top, that holds the generation's number (32
// bits), the block's SM id (16), and that SM's rank plus one (16). The last two are zero once the
// block has exited.
struct MailboxRecord {
  // Written by the host. From the top: the number of the generation that may run (32 bits), and how
  // many blocks (16) and SMs (16) it may keep. The two counts are stored complemented, so the word
  // only rises.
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
  // Whether the generation fills the device, so that the blocks on only some SMs can then stay.
  uint64_t is_picking_sms;
};

// ---- Services. All memory starts zeroed. server.cuh explains the protocol ----

constexpr uint32_t kServiceDepth = 64;  // The slots in each ring.
// Tickets start just below 2^32. So every service wraps them early, once each slot has been used,
// and a mistake in the wrapping cannot hide for hours.
constexpr uint32_t kTicketOrigin = 0u - 2 * kServiceDepth;
constexpr uint32_t kMaxMessageBytes = 4096;
constexpr size_t kWordsPerLine = 16;  // Each slot of a ring is a whole number of cache lines.

struct ServiceState {
  alignas(128) uint32_t arrivals;
  // These two pass from one launch of the kernel to the next, less kTicketOrigin.
  uint32_t ticket;
  uint32_t round;
};

struct RawService {
  ServiceState* state;
  uint64_t* broadcast;  // Where one block passes each request on to the others.
  uint32_t* answer;
  // These three are in host memory.
  uint64_t* exit_request;  // The kernel exits while this is not 0.
  uint64_t* requests;
  uint64_t* answers;
  uint64_t idle_ns;       // The kernel exits after this long with no request,
  uint64_t residency_ns;  // or after this long in all.
};

// ---- Launches ----

// The start of every entry's parameter.
struct Launch {
  StatusState* state;
  StatusRecord* record;
  union {
    GridState* grid;  // If the kernel takes a `Grid`.
    // Otherwise null, or a word to which each block adds 1 as it starts. Between launches that word
    // is a multiple of the grid's blocks.
    unsigned long long* blocks_started;
  } counters;
  // Identifies this launch, and orders it among its stream's work. It is not a count of launches.
  uint64_t sequence;
  uint64_t deadline_ns;  // The plan's, already scaled.
  float deadline_scale;  // For a deadline given to one wait. Infinity turns it off.
  uint32_t kernel;       // The number by which a report names the kernel.
  GroupState* group;     // Null outside a group.
  uint32_t member;
  uint32_t capacity;  // The blocks that fit on the device, or in the partition.
};

// What a user's own `__global__` function takes. Its launches count as a graph's.
struct RawHandle {
  uint32_t version;
  // These two are the shape that a grid's state was made for, or else 0.
  uint32_t threads;
  uint64_t blocks;
  Launch launch;
};

// As `Launch::kernel`, it makes the entry return at once.
constexpr uint32_t kWarmUp = ~uint32_t{0};
// As `Launch::sequence`, it says that the kernel is in a graph: see `StatusRecord::replay`.
constexpr uint64_t kReplayed = 0;
// The same, for a kernel that takes only values and spans. Telling it which replay is running would
// take another driver call. So each of the first kCountingBlocks blocks along x adds 1 to the
// stream's `replayed_blocks`, and from that sum the host works out which replay a report belongs
// to.
constexpr uint64_t kCountedReplay = ~uint64_t{0};
constexpr uint64_t kCountingBlocks = 32;
constexpr uint64_t kNoDeadline = ~uint64_t{0};

}  // namespace gpu_sync::abi
