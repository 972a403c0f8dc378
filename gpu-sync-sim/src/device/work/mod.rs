//! Queued work.

mod command;
mod engines;
mod grid;
mod grid_table;
mod queues;
mod replay;
mod stream_queue;

pub(crate) use self::command::Command;
pub(crate) use self::grid::Grid;
pub(crate) use self::grid_table::GridKey;
pub(crate) use self::queues::Queues;
pub(crate) use self::replay::Replay;
