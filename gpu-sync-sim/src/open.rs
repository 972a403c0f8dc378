//! Choosing between the GPU and the simulator.

use std::sync::OnceLock;

use gpu_sync::{Error, Gpu, Result};

use crate::environment::{self, DeviceChoice};
use crate::simulator::Simulator;

/// Opens the device that `GPU_SYNC_DEVICE` selects: `gpu` for the first GPU, or `sim` for a
/// simulator. If it is unset, that is the GPU if there is one, and else the simulator.
///
/// Every call gives the same device, except within [`Simulator::stand_in`]. `GPU_SYNC_SIM_PROFILE`
/// selects the simulator's profile.
///
/// # Errors
///
/// Fails if a variable has an unknown value, if `gpu` is selected and there is none, or if there
/// is a GPU and it cannot be opened.
///
/// # Examples
///
/// ```
/// let gpu = gpu_sync_sim::open()?;
/// let stream = gpu.stream()?;
/// let buffer = stream.upload(&[1_u32, 2, 3])?;
/// assert_eq!(stream.download(&buffer)?, [1, 2, 3]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
pub fn open() -> Result<Gpu> {
    if let Some(simulator) = Simulator::current_stand_in() {
        return simulator.gpu();
    }
    match environment::device_choice()? {
        Some(DeviceChoice::Gpu) => Gpu::open(0),
        Some(DeviceChoice::Simulator) => open_simulator(),
        None => match Gpu::open(0) {
            Err(Error::NoDevice { .. }) => open_simulator(),
            opened => opened,
        },
    }
}

fn open_simulator() -> Result<Gpu> {
    static SHARED: OnceLock<Simulator> = OnceLock::new();
    let profile = environment::profile()?;
    SHARED.get_or_init(|| Simulator::new(profile)).gpu()
}
