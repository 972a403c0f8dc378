//! The sequences that run beside [traffic](super::traffic). Every wait in them ends, so no call may
//! be refused, and no wait may expire.

use arbitrary::Arbitrary;

use super::call::{Call, Command, Work};

/// The pairs of operations in a burst. They are more than may stand behind a waiter in one stream.
const BURST: u8 = 130;
/// More than the device has hardware queues.
const CROWD: u8 = 9;

/// A few calls. Random calls alone would seldom queue enough for any work to be held.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub(super) enum Step {
    Calls([Call; 8]),
    /// A waiter, with a long run of work behind it.
    Burst {
        stream: u8,
        buffer: u8,
    },
    /// New streams, each with a waiter and more work behind that.
    Crowd {
        buffer: u8,
    },
}

impl Step {
    pub(super) fn calls(self) -> Vec<Call> {
        let wait = |stream, buffer| Call::Queue {
            stream,
            work: Work::AddAfterSignal { buffer, count: 3 },
        };
        // These two do not commute, so the result shows whether they ran in order.
        let fill_and_add = |stream, buffer, value| {
            [Work::Fill { buffer, value }, Work::Add { buffer, amount: 1 }]
                .map(|work| Call::Queue { stream, work })
        };
        let mut calls = Vec::new();
        match self {
            Self::Calls(random) => calls.extend(random),
            Self::Burst { stream, buffer } => {
                calls.push(wait(stream, buffer));
                calls.extend((0..BURST).flat_map(|value| fill_and_add(stream, buffer, value)));
            }
            Self::Crowd { buffer } => {
                calls.extend((0..CROWD).map(|_| Call::Stream { is_urgent: false }));
                for stream in 0..CROWD {
                    calls.push(wait(stream, buffer));
                    calls.extend(fill_and_add(stream, buffer, stream));
                }
            }
        }
        calls.retain(|&call| !may_stall(call));
        calls
    }
}

/// Whether the call may leave work waiting for something that never comes.
fn may_stall(call: Call) -> bool {
    match call {
        Call::Queue { work, .. } | Call::AddToNextGraph(work) => matches!(
            work,
            Work::Send
                | Work::Receive
                | Work::Stall { .. }
                | Work::AddAfterSpin { stalls: true, .. }
                | Work::HostStep { overruns: true, .. }
        ),
        Call::ControlJob { command, .. } => {
            matches!(command, Command::Pause | Command::KeepBlocks(_) | Command::KeepSms(_))
        }
        _ => false,
    }
}
