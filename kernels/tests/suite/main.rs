//! The tests that launch kernels. `GPU_SYNC_DEVICE` chooses between a GPU and the simulator.

#![allow(unsafe_code)]

#[macro_use]
mod rig;
#[macro_use]
mod raw;

mod arguments;
mod atomics;
mod attributes;
mod barrier;
mod capacity;
mod channels;
mod controls;
mod cost;
mod dependent;
mod floats;
mod groups;
mod guards;
mod hazards;
mod jobs;
mod lock;
mod memory;
mod partitions;
mod preempt;
mod reduce;
mod service;
mod signals;
mod stalls;
mod stickiness;
