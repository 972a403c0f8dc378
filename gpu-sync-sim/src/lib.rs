//! Runs `gpu-sync` programs on the CPU, and checks their kernels for races.
//!
//! It is for tests on machines with no GPU, and says nothing about speed. Depending on this crate
//! makes `gpu-sync-build` compile kernels to PTX for it too. Then one line gives a device:
//!
//! ```
//! let gpu = gpu_sync_sim::open()?;
//! println!("running on {}", gpu.name());
//! # Ok::<(), gpu_sync::Error>(())
//! ```
//!
//! A test that needs a device to itself, or injects failures, makes a [`Simulator`]:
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
//! [`search_schedules`] runs a test under many seeds, and gives the first that fails.
//!
//! # Design rules
//!
//! - **It replaces only the driver's function table.** All other code, on the host and in kernels,
//!   is the code that ships.
//! - **A race is a fault.** It kills the context, with both source lines and the likely remedy.
//! - **What hangs on a GPU hangs here.** Blocks that are not resident do not run, and the driver
//!   calls that deadlock beside a waiting kernel do so too. New and freed memory is poisoned.
//! - **Nothing is faked.** An unsupported call or instruction fails, with its name.
//! - **Randomness comes from a seed**, which decides where blocks are preempted and which is next.
//! - **A slow host causes no timeout.** The device's clock follows the work that is done.
//!
//! # Environment
//!
//! | Variable | Effect |
//! |---|---|
//! | `GPU_SYNC_DEVICE` | `gpu` or `sim`: what [`open()`] gives |
//! | `GPU_SYNC_SIM_PROFILE` | `hopper`, the default, or `turing`: the [`Profile`] of its simulator |
//! | `GPU_SYNC_SEED` | The seed. If unset, one is drawn, and printed after any panic |
//! | `GPU_SYNC_SIM_RACES` | `on`, the default, or `off`: whether new simulators check for races |
//! | `CUDA_LAUNCH_BLOCKING`, `CUDA_MODULE_LOADING`, `CUDA_DEVICE_MAX_CONNECTIONS` | As for the driver |

#![allow(unsafe_code, reason = "standing in for a C library is this crate's job")]

// Each module uses only those above it. A driver call enters at `driver`, which queues work on a
// `device`, whose thread has `execution` run the `program` of each kernel of an `image`.
mod causality;

mod base;

mod hardware;

mod environment;

mod address_space;

mod program;

mod image;

mod race;

mod execution;

mod device;

mod driver;

mod simulator;

mod open;

mod search;

pub use address_space::Mapping;
pub use hardware::profile::Profile;
pub use open::open;
pub use search::{FailedSchedule, search_schedules};
pub use simulator::{LiveObjects, Simulator};
