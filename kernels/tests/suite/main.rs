//! The tests that launch kernels. `GPU_SYNC_DEVICE` chooses between a GPU and the simulator.

#![allow(unsafe_code)]

#[macro_use]
mod rig;
#[macro_use]
mod raw;

mod arguments;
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
mod memory;
mod partitions;
mod reduce;
mod signals;
mod stalls;
mod stickiness;
