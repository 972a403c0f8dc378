//! The launch row, against other Rust crates.

#![allow(unsafe_code)]

use cuda_core::DeviceBuffer;
use cudarc::driver::{LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use gpu_sync_examples::Failure;

use crate::launch::{A, B, LAUNCHES, THREADS, check_sums, compare_with};
use crate::measure::{Comparison, Side};
use crate::rig::Rig;
use crate::stock::{argument, fatbins};

const GRID: (u32, u32, u32) = (1, 1, 1);
const BLOCK: (u32, u32, u32) = (THREADS, 1, 1);

pub(crate) fn cudarc(rig: &Rig) -> Result<Comparison, Failure> {
    let context = cudarc::driver::CudaContext::new(rig.gpu.ordinal() as usize)?;
    let stream = context.new_stream()?;
    let other = context.new_stream()?;
    let module = context.load_module(Ptx::from_binary(fatbins()?[0].to_vec()))?;
    let kernel = module.load_function("accumulate")?;
    let a = other.clone_htod(&A)?;
    let b = other.clone_htod(&B)?;
    let mut sum = stream.alloc_zeros::<f32>(A.len())?;
    let config = LaunchConfig { grid_dim: GRID, block_dim: BLOCK, shared_mem_bytes: 0 };

    compare_with(rig, |_, samples| {
        stream.memset_zeros(&mut sum)?;
        stream.synchronize()?;
        let launch = |_| {
            let mut builder = stream.launch_builder(&kernel);
            builder.arg(&a).arg(&b).arg(&mut sum).arg(&THREADS);
            // SAFETY: those are the kernel's arguments, and each buffer has `THREADS` floats.
            unsafe { builder.launch(config) }.map(drop)
        };
        samples.time(LAUNCHES, || Ok((0..LAUNCHES).try_for_each(launch)?))?;
        check_sums(Side::Stock, LAUNCHES, &stream.clone_dtoh(&sum)?)
    })
}

pub(crate) fn cuda_core(rig: &Rig) -> Result<Comparison, Failure> {
    let context = cuda_core::CudaContext::new(rig.gpu.ordinal() as usize)?;
    let stream = context.new_stream()?;
    let other = context.new_stream()?;
    let kernel = context.load_module_from_image(fatbins()?[0])?.load_function("accumulate")?;
    let a = DeviceBuffer::from_host(&other, &A)?;
    let b = DeviceBuffer::from_host(&other, &B)?;
    other.synchronize()?;

    compare_with(rig, |_, samples| {
        let sum = DeviceBuffer::<f32>::zeroed(&stream, A.len())?;
        stream.synchronize()?;
        let launch = |_| {
            let addresses = [&a, &b, &sum].map(DeviceBuffer::cu_deviceptr);
            let [a, b, sum] = addresses.each_ref().map(argument);
            let mut arguments = [a, b, sum, argument(&THREADS)];
            // SAFETY: those are the kernel's arguments, each buffer has `THREADS` floats, and the
            // download below waits for the kernels.
            unsafe {
                cuda_core::launch_kernel_on_stream(&kernel, GRID, BLOCK, 0, &stream, &mut arguments)
            }
        };
        samples.time(LAUNCHES, || Ok((0..LAUNCHES).try_for_each(launch)?))?;
        check_sums(Side::Stock, LAUNCHES, &sum.to_host_vec(&stream)?)
    })
}
