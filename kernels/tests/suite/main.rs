//! The tests that launch kernels. `GPU_SYNC_DEVICE` chooses between a GPU and the simulator.

#![allow(unsafe_code)]

#[macro_use]
mod rig;
#[macro_use]
mod raw;

mod all_or_nothing;
mod arguments;
mod atomics;
mod attributes;
mod barrier;
mod binding;
mod borrowing;
mod branches;
mod capacity;
mod channels;
mod completions;
mod conditionals;
mod controls;
mod cost;
mod cudarc;
mod deadlocks;
mod dependent;
mod devices;
mod extremes;
mod flat_memory;
mod floats;
mod foreign;
mod foreign_launches;
mod foreign_waiters;
mod gaps;
mod graph_growth;
mod graphs;
mod green_streams;
mod groups;
mod guards;
mod hardware_queues;
mod hazards;
mod held;
mod hopper;
mod host_steps;
mod images;
mod inheritance;
mod jobs;
mod legacy;
mod lending;
mod loader;
mod lock;
mod memory;
mod named_barriers;
mod nested;
mod orderings;
mod partitions;
mod platforms;
mod pointers;
mod preempt;
mod printing;
mod processes;
mod reclamation;
mod recording;
mod reduce;
mod replays;
mod reports;
mod residency;
mod service;
mod signals;
mod stalls;
mod stickiness;
mod tensor_maps;
mod traces;
mod urgency;
mod volatile_copies;
