//! Asks the compiler for the parameter types of `extern "C"` kernels, which their symbols lack.

use gpu_sync_ptx::Module;

use crate::base::abi::KERNEL_PREFIX;
use crate::driver::nvrtc::{Compiler, Input};
use crate::kernel::module::TYPE_NOTE;

/// Returns a comment for each such kernel in `ptx`, which is what `input` compiled to. A kernel that
/// is in a namespace, or overloaded, cannot be named from its symbol, and gets none.
pub(super) fn note_types(compiler: &Compiler, input: &Input<'_>, ptx: &str) -> String {
    let Ok(module) = ptx.parse::<Module>() else { return String::new() };
    let symbols = module.functions().filter(|function| function.is_kernel);
    let mut kernels = Vec::from_iter(symbols.map(|kernel| kernel.name.as_str()));
    kernels.retain(|symbol| !symbol.starts_with("_Z") && !symbol.starts_with(KERNEL_PREFIX));
    // The symbol of a template's instance spells out its argument.
    let source =
        format!("{}\n\ntemplate <class> __global__ void gpu_sync_type_of() {{}}", input.source);
    let options = [input.options, &["-fdevice-syntax-only".into()]].concat();
    notes_for(compiler, &Input { source: &source, options: &options, ..*input }, &kernels)
}

/// One name that the compiler cannot resolve fails the whole query, so this then asks about each half.
fn notes_for(compiler: &Compiler, probe: &Input<'_>, kernels: &[&str]) -> String {
    if kernels.is_empty() {
        return String::new();
    }
    let ask = |kernel| [format!("::{kernel}"), format!("gpu_sync_type_of<decltype(::{kernel})>")];
    let instances = Vec::from_iter(kernels.iter().flat_map(ask));
    let note = |(kernel, [symbol, instance]): (&&str, &[String; 2])| {
        (kernel == symbol).then(|| format!("\n{TYPE_NOTE}{kernel} {instance}\n"))
    };
    match compiler.mangle(&Input { instances: &instances, ..*probe }) {
        Ok(symbols) => kernels.iter().zip(symbols.as_chunks().0).filter_map(note).collect(),
        Err(_) if kernels.len() == 1 => String::new(),
        Err(_) => {
            let halves = kernels.chunks(kernels.len().div_ceil(2));
            halves.map(|half| notes_for(compiler, probe, half)).collect()
        }
    }
}
