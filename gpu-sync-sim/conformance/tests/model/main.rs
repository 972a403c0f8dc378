//! The simulator's device model, through raw driver calls.
//!
//! These tests trigger the hazards from which `gpu-sync` protects its users, to show that the
//! simulator has them. Each has a simulator to itself, and none uses a GPU.

#![allow(unsafe_code, reason = "the driver's functions are unsafe")]

#[macro_use]
mod support;

mod branches;
mod capture_modes;
mod children;
mod conditionals;
mod controls;
mod edges;
mod faults;
mod foreign_kernels;
mod graphs;
mod mem_op_batches;
mod mem_ops;
mod memory;
mod open_captures;
mod ordering;
mod partitions;
mod peers;
mod residency;
mod stalls;
mod streams;
mod user_objects;
