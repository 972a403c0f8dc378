//! The calls that a sequence is made of. A `u8` picks one of the things of some kind that exist.

use arbitrary::Arbitrary;

#[derive(Arbitrary, Clone, Copy, Debug)]
pub(super) enum Call {
    /// Queues work now.
    Queue {
        stream: u8,
        work: Work,
    },
    /// Keeps work for the next graph.
    AddToNextGraph(Work),
    Graph {
        stream: u8,
    },
    Replay {
        graph: u8,
    },
    Stream {
        is_urgent: bool,
    },
    Partition,
    Upload {
        stream: u8,
        value: u8,
    },
    Pinned,
    Download {
        stream: u8,
        buffer: u8,
    },
    ReadPinned {
        buffer: u8,
    },
    WritePinned {
        buffer: u8,
        value: u8,
    },
    RaiseOnHost,
    NotifyInOrder {
        stream: u8,
    },
    AfterSignal {
        stream: u8,
        count: u8,
    },
    After {
        stream: u8,
        completion: u8,
    },
    Wait {
        completion: u8,
    },
    Poll {
        completion: u8,
    },
    Cancel {
        completion: u8,
    },
    Then {
        completion: u8,
    },
    Synchronize {
        stream: u8,
    },
    Acknowledge {
        stream: u8,
    },
    Job {
        stream: u8,
        buffer: u8,
        amount: u8,
    },
    ControlJob {
        job: u8,
        command: Command,
    },
    Service {
        stream: u8,
        buffer: u8,
        has_two_blocks: bool,
    },
    Request {
        service: u8,
        message: u8,
        waits: bool,
    },
    Quiesce {
        service: u8,
    },
    NewChannel {
        stream: u8,
        capacity: u8,
    },
    Reload,
    Reclaim,
    Drop {
        kind: Kind,
        index: u8,
    },
}

/// What can be queued, or put in a graph.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub(super) enum Work {
    Fill { buffer: u8, value: u8 },
    Copy { from: u8, into: u8 },
    Add { buffer: u8, amount: u8 },
    AddAfterSum { buffer: u8, blocks: u8 },
    AddAfterSignal { buffer: u8, count: u8 },
    AddAfterSpin { buffer: u8, stalls: bool },
    AddAfterExchange { buffer: u8, blocks: u8, is_cluster: bool },
    AddInGroup { first: u8, second: u8 },
    HostStep { buffer: u8, overruns: bool },
    Notify,
    Send,
    Receive,
    Stall { buffer: u8 },
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub(super) enum Command {
    Pause,
    Resume,
    KeepBlocks(u8),
    KeepSms(u8),
    WaitForRoom,
    Cancel,
    Wait,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub(super) enum Kind {
    Stream,
    Buffer,
    Completion,
    Graph,
    Job,
    Service,
    Sender,
    Receiver,
}
