//! Gives the spin loops of unchanged kernels gpu-sync's deadline, cancellation and report.
//!
//! A kernel that [waits](crate::Module::waits) gets a *bounded copy* beside it, whose name starts
//! with [`BOUNDED_PREFIX`]. The kernel itself stays as it is, so it can still be launched in any way.
//! gpu-sync launches the copy, with the stream's state as a last parameter. In the copy:
//!
//! 1. Every function that waits or synchronises is inlined.
//! 2. Each wait keeps time. At its deadline, or once the stream has stopped, the thread writes the
//!    report and exits.
//! 3. A thread that was to meet that one, at a barrier or in a warp operation, exits too.
//!
//! A job or a service gets such a copy if it has a barrier or a warp operation, so that its threads can
//! return early.
//!
//! ```
//! use gpu_sync_ptx::rewrite;
//!
//! let ptx = r#".version 8.0 .target sm_90 .address_size 64
//!     .entry lock(.param .u64 address) {
//!         .reg .b64 %lock; .reg .b32 %old; .reg .pred %is_taken;
//!         ld.param.u64 %lock, [address];
//!         .loc 1 12 3
//!     again:
//!         atom.global.cas.b32 %old, [%lock], 0, 1;
//!         setp.ne.u32 %is_taken, %old, 0;
//!         @%is_taken bra again;
//!     }
//!     .file 1 "src/lock.cu""#;
//! let rewritten = rewrite::bound_waits(&ptx.parse()?);
//! let (kernel, manifest) = &rewritten.manifests[0];
//! assert_eq!((&**kernel, manifest.polls[0].line, &manifest.obstacle), ("lock", 12, &None));
//!
//! let whole: gpu_sync_ptx::Module = format!("{ptx}{}", rewritten.appendix).parse()?;
//! assert_eq!(whole.functions().last().unwrap().name, "gpu_sync_bounded_lock");
//! # Ok::<(), gpu_sync_ptx::Error>(())
//! ```

mod abi;
mod block_barrier;
mod calls;
mod cluster;
mod copy;
mod deadline;
mod early_return;
mod edits;
mod inline;
mod kernel;
mod manifest;
mod named_barrier;
mod origin;
mod peel;
mod reducing_barrier;
mod registers;
mod warp;

use std::collections::HashSet;
use std::fmt::Write as _;

use self::calls::CallGraph;
pub use self::kernel::ENTRY_PREFIX;
pub use self::manifest::{Manifest, PollSite, Polled};
use crate::waits::Search;
use crate::{Function, Module};

/// Comes before a kernel's symbol, in that of its bounded copy.
pub const BOUNDED_PREFIX: &str = "gpu_sync_bounded_";
/// Comes before a kernel's symbol, in that of the array of bytes that holds its [`Manifest`].
pub const MANIFEST_PREFIX: &str = "gpu_sync_manifest_";
/// A `GPU_SYNC_KERNEL` can be rewritten only if it was compiled with this macro defined.
pub const MARKS_MACRO: &str = "GPU_SYNC_REWRITING";
/// Differs between any two revisions of this crate. Put it in the key of a cache of rewritten PTX.
pub const REVISION: &str = env!("SOURCE_HASH");

/// Why a kernel cannot be rewritten safely, as a clause such as "it calls itself".
type Obstacle = String;

/// What [`bound_waits`] has made of a module.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rewritten {
    /// The PTX to put after the module's own. It is empty if no kernel waits.
    pub appendix: String,
    /// The symbol of each kernel that waits, and what was done about that.
    pub manifests: Vec<(String, Manifest)>,
    /// One of them was compiled without [`MARKS_MACRO`], and needs it.
    pub needs_marks: bool,
}

/// Makes a bounded copy of each kernel that waits, or else notes why that would not be safe. A module
/// that has been rewritten already gains nothing.
#[must_use]
pub fn bound_waits(module: &Module) -> Rewritten {
    bound_waits_except(module, |_| false)
}

/// As [`bound_waits`], but leaves out the kernels whose symbols `is_done` accepts. Files that are
/// linked together may instantiate the same template, and only one may give it a copy.
#[must_use]
pub fn bound_waits_except(module: &Module, is_done: impl Fn(&str) -> bool) -> Rewritten {
    let search = Search::of(module);
    let calls = CallGraph::new(module, &search);
    let with_manifest: HashSet<&str> = module
        .variables()
        .filter_map(|variable| variable.name.strip_prefix(MANIFEST_PREFIX))
        .collect();
    let is_wanted = |Function { name, .. }: &&Function| {
        !(name.starts_with(BOUNDED_PREFIX) || with_manifest.contains(&**name) || is_done(name))
    };
    let mut rewritten = Rewritten::default();
    let mut budget = inline::MAX_INLINED;
    for kernel in calls.waiting_kernels().filter(is_wanted) {
        // PTX allows `%` only at the start of a name, so this one can take neither prefix.
        if kernel.name.starts_with('%') {
            let obstacle = Some("its name starts with `%`".into());
            let manifest = Manifest { polls: calls.polls_of(kernel), obstacle };
            rewritten.manifests.push((kernel.name.clone(), manifest));
            continue;
        }
        let manifest = match kernel::bounded_copy(module, &search, &calls, kernel, &mut budget) {
            Ok((text, polls)) => {
                rewritten.appendix += &text;
                Manifest { polls, obstacle: None }
            }
            Err(obstacle) => Manifest { polls: calls.polls_of(kernel), obstacle: Some(obstacle) },
        };
        rewritten.needs_marks |= manifest.obstacle == Some(kernel::without_marks());
        rewritten.appendix += &variable_for(kernel, &manifest);
        rewritten.manifests.push((kernel.name.clone(), manifest));
    }
    rewritten
}

/// It is weak, as a template's kernel is.
fn variable_for(kernel: &Function, manifest: &Manifest) -> String {
    let text = manifest.to_string();
    let mut variable =
        format!("\n.weak .global .b8 {MANIFEST_PREFIX}{}[{}] = {{", kernel.name, text.len());
    for (index, byte) in text.bytes().enumerate() {
        _ = write!(variable, "{}{byte}", if index == 0 { "" } else { "," });
    }
    variable + "};\n"
}
