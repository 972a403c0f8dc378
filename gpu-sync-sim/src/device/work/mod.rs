//! Work that has been submitted and has not yet ended.
//!
//! A [`Command`] waits in its [`stream_queue`] until the one before it ends and a hardware queue is
//! free, which [`Queues`] decides. It then runs on the [`engines`]. A copy ends at once. A launch
//! puts its [`Grid`] in the [`grid_table`], from which the worker places blocks on SMs. A graph
//! launch is a [`Replay`], which does the same for each node.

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
