//! Compiles CUDA kernels from `build.rs` and embeds them for `gpu-sync`.
//!
//! ```no_run
//! gpu_sync_build::Kernels::new("vectors").file("src/vectors.cu").compile();
//! ```
//!
//! That builds one *image*, named `vectors`, which `gpu_sync::kernels!` declares as a module of
//! the same name. The package must depend on `gpu-sync` directly, since the device headers come
//! from it. [`Kernels`] has the options.
//!
//! # Environment
//!
//! | Variable | Effect |
//! |---|---|
//! | `NVCC` | The compiler, as a path or a name on `PATH`. It must be release 12.0 or later |
//! | `CUDA_PATH`, `CUDA_HOME` | A toolkit, whose compiler is `bin/nvcc` |
//! | `CXX`, `CXX_<target>`, `HOST_CXX`, `TARGET_CXX` | The C++ compiler that nvcc uses, as for the `cc` crate |
//! | `NVCC_CCBIN` | Another one, for nvcc alone |
//! | `GPU_SYNC_ARCHITECTURES` | The default [architectures](Kernels::architectures), comma separated |
//! | `DOCS_RS` | With no nvcc, images are left empty instead of failing the build |
//!
//! The first of `NVCC`, `CUDA_PATH` and `CUDA_HOME` that is set must be right. With none set,
//! `PATH` and the usual installation folders are searched, and then conda's active environment
//! and the wheels that NVIDIA publishes for Python.
//!
//! # Spin loops
//!
//! A kernel that has spin loops of its own, such as `grid.sync()`, gets a second copy in which they
//! have deadlines. [`Kernels::bound_waits`] turns that off.
//!
//! # The simulator
//!
//! When `gpu-sync-sim` is in the build, nvcc also compiles each image to PTX for it, with
//! `GPU_SYNC_SIMULATOR` defined.
//!
//! # Parallel builds
//!
//! A build script may compile several images at once, each on a thread of its own. Together they
//! keep within Cargo's `--jobs`, and so do nvcc's threads unless you pass `--threads` yourself.
//!
//! # Rebuilds
//!
//! An image is compiled again only when its options, a source, a header that it includes, a
//! compiler or one of nvcc's own environment variables has changed. A file that the build script
//! writes into `OUT_DIR` has changed only if its content has.

mod architecture;
mod archive;
mod builder;
mod cargo;
mod ccbin;
mod compile;
mod cxx;
mod dependency_file;
mod embed;
mod error;
mod escape;
mod foreign;
mod gpus;
mod nvcc;
mod program;
mod query;
mod rewrite;
mod simulated;
mod slots;
mod source;
mod standalone;
mod step;

pub use builder::Kernels;
pub use error::Error;
pub use nvcc::find_nvcc;
pub use standalone::Image;
