//! Asks the compiler for the parameter types of `extern "C"` kernels, which their symbols lack.

use gpu_sync_ptx::Module;

use crate::base::abi::KERNEL_PREFIX;
use crate::driver::nvrtc::{Compiler, Input};
use crate::kernel::module::TYPE_NOTE;

/// Returns a comment for each such kernel in `ptx`, which is what `input` compiled to. Gives `None`
/// if there is none, or if the symbol of one is not its name: it is in a namespace, or overloaded.
pub(super) fn note_types(compiler: &Compiler, input: &Input<'_>, ptx: &str) -> Option<String> {
    let module: Module = ptx.parse().ok()?;
    let symbols = module.functions().filter(|function| function.is_kernel);
    let mut kernels = Vec::from_iter(symbols.map(|kernel| kernel.name.as_str()));
    kernels.retain(|symbol| !symbol.starts_with("_Z") && !symbol.starts_with(KERNEL_PREFIX));
    if kernels.is_empty() {
        return None;
    }
    // The symbol of a template's instance spells out its argument.
    let source =
        format!("{}\n\ntemplate <class> __global__ void gpu_sync_type_of() {{}}", input.source);
    let ask = |kernel| [format!("::{kernel}"), format!("gpu_sync_type_of<decltype(::{kernel})>")];
    let instances = Vec::from_iter(kernels.iter().flat_map(ask));
    let options = [input.options, &["-fdevice-syntax-only".into()]].concat();
    let probe = Input { source: &source, options: &options, instances: &instances, ..*input };
    let symbols = compiler.mangle(&probe).ok()?;
    let note = |(kernel, [symbol, instance]): (&&str, &[String; 2])| {
        (kernel == symbol).then(|| format!("\n{TYPE_NOTE}{kernel} {instance}\n"))
    };
    kernels.iter().zip(symbols.as_chunks().0).map(note).collect()
}
