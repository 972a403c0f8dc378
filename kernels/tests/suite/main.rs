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
mod completions;
mod conditionals;
mod controls;
mod cost;
mod dependent;
mod floats;
mod graphs;
mod groups;
mod guards;
mod hazards;
mod host_steps;
mod jobs;
mod lock;
mod memory;
mod nested;
mod partitions;
mod preempt;
mod reduce;
mod replays;
mod service;
mod signals;
mod stalls;
mod stickiness;
