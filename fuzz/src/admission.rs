//! The arithmetic that admits launches.

use arbitrary::{Result, Unstructured};
use gpu_sync::fuzzing::{self, Launch};

/// Plans up to four launches on one device, alone and together.
pub fn admission(bytes: &[u8]) {
    let [device, sms, rest @ ..] = bytes else { return };
    let mut input = Unstructured::new(rest);
    let next = |_| if input.is_empty() { None } else { launch(&mut input).ok() };
    fuzzing::admission(*device, *sms, &(0..4).map_while(next).collect::<Vec<_>>());
}

fn launch(input: &mut Unstructured<'_>) -> Result<Launch> {
    Ok(Launch {
        grid: shape(input, 4096)?,
        threads: shape(input, 1024)?,
        cluster: shape(input, 2)?,
        registers: input.arbitrary()?,
        static_shared_memory: input.arbitrary()?,
        dynamic_shared_memory: match is_unconstrained(input)? {
            true => input.arbitrary()?,
            false => input.int_in_range(0..=1 << 18)?,
        },
        carve_out: input.arbitrary()?,
        owns_an_sm: input.arbitrary()?,
        clusters_by_driver: !input.arbitrary::<u32>()?,
    })
}

/// Usually one-dimensional and at most `usual`, since few other shapes pass the first check.
fn shape(input: &mut Unstructured<'_>, usual: u32) -> Result<[u32; 3]> {
    if is_unconstrained(input)? {
        input.arbitrary()
    } else {
        Ok([input.int_in_range(1..=usual)?, 1, 1])
    }
}

fn is_unconstrained(input: &mut Unstructured<'_>) -> Result<bool> {
    Ok(input.arbitrary::<u8>()? >= 0xe0)
}
