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
mod cost;
mod dependent;
mod floats;
mod guards;
mod memory;
mod reduce;
mod stalls;
mod stickiness;
