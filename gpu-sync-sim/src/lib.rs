//! Runs `gpu-sync` programs, and their real `.cu` kernels, on the CPU.
//!
//! It is an instrument for tests on machines with no GPU, and says nothing about speed. Depending
//! on this crate makes `gpu-sync-build` compile kernels for it too; then one line gives a device:
//!
//! ```
//! let gpu = gpu_sync_sim::open()?;
//! println!("running on {}", gpu.name());
//! # Ok::<(), gpu_sync::Error>(())
//! ```
//!
//! A test that needs a device to itself, or wants things to go wrong, makes a [`Simulator`]:
//!
//! ```
//! use gpu_sync_sim::{Profile, Simulator};
//!
//! let simulator = Simulator::new(Profile::turing());
//! let gpu = simulator.gpu()?;
//! simulator.poison(719);
//! assert!(gpu.stream().is_err());
//! # Ok::<(), gpu_sync::Error>(())
//! ```
//!
//! # Design rules
//!
//! - **One seam.** It stands in at the driver's function table and under one device header. All
//!   other code, on either side, is the code that ships.
//! - **No kinder than a GPU.** Blocks that are not resident do not run, the driver calls that
//!   deadlock beside a waiting kernel do so here, and new and freed memory is poisoned.
//! - **Nothing is faked.** What it lacks fails the build, or fails the call with a message.
//! - **Chance comes from a seed**, which decides where blocks are interrupted and which runs next.
//! - **A slow host causes no stall.** The device's clock follows the work that is done.
//!
//! # Environment
//!
//! | Variable | Effect |
//! |---|---|
//! | `GPU_SYNC_DEVICE` | `gpu` or `sim`: what [`open()`] gives |
//! | `GPU_SYNC_SIM_PROFILE` | `hopper`, the default, or `turing`: the [`Profile`] of its simulator |
//! | `GPU_SYNC_SEED` | The seed. If unset, one is drawn, and printed after any panic |
//! | `CUDA_LAUNCH_BLOCKING`, `CUDA_MODULE_LOADING`, `CUDA_DEVICE_MAX_CONNECTIONS` | As for the driver |

#![allow(unsafe_code, reason = "standing in for a C library and running C++ is this crate's job")]

mod base;
mod device;
mod driver;
mod environment;
mod execution;
mod hardware;
mod image;
mod open;
mod simulator;

pub use hardware::profile::Profile;
pub use open::open;
pub use simulator::{LiveObjects, Simulator};
