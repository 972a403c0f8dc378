//! The PTX parser, printer and rewriter, and the simulator's compiler.

#![allow(unsafe_code)]

use std::sync::LazyLock;

use gpu_sync::Gpu;
use gpu_sync_ptx::Module;
use gpu_sync_sim::{Profile, Simulator};

/// Parses the bytes as PTX. If that works, it must print as text that parses the same, and the
/// simulator must load it or refuse it.
pub fn ptx(bytes: &[u8]) {
    static GPU: LazyLock<Gpu> =
        LazyLock::new(|| Simulator::new(Profile::hopper().memory(1 << 24)).gpu().unwrap());
    let text = String::from_utf8_lossy(bytes);
    let Ok(module) = text.parse::<Module>() else { return };
    let printed = module.to_string();
    assert_eq!(printed.parse::<Module>().map(|again| again.to_string()), Ok(printed));
    assert!(module.waits().iter().flatten().all(|wait| !wait.polls.is_empty()));
    let appendix = gpu_sync_ptx::rewrite::bound_waits(&module).appendix;
    assert_eq!(format!("{text}\n{appendix}").parse::<Module>().err(), None);
    // SAFETY: the simulator checks all that it is given, and no kernel is launched.
    let loaded = unsafe { gpu_sync::Module::from_bytes(*GPU, "fuzzed", text.as_bytes()) };
    assert!(!matches!(loaded, Err(gpu_sync::Error::ContextLost(_))));
}
