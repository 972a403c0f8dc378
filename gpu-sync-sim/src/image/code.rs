//! An image's kernels, compiled. Every load of the same bytes shares them.

use std::collections::VecDeque;
use std::ffi::CString;
use std::sync::Arc;

use gpu_sync::__private::argument_offsets;
use gpu_sync_ptx::{Module, SourceLines};
use parking_lot::Mutex;

use super::cubin::{self, Usage};
use super::variables::VariableImage;
use super::{LoadError, container};
use crate::program::{self, Program, Symbols};

/// How many images stay compiled after their last load. Tests load the same few again and again.
const CACHED_IMAGES: usize = 64;

/// The device runtime has this variable, and gpu-sync looks for it.
const DEVICE_RUNTIME_SYMBOL: &str = "__CNPRT_VERSION_NUMBER__";

#[derive(Debug)]
pub(super) struct Code {
    pub(super) kernels: Vec<CompiledKernel>,
    pub(super) variables: Vec<VariableImage>,
}

#[derive(Debug)]
pub(crate) struct CompiledKernel {
    pub(crate) program: Arc<Program>,
    pub(crate) symbol: CString,
    pub(crate) usage: Usage,
    /// Where each argument starts in the parameters, as its author counts them.
    pub(crate) argument_offsets: Vec<u32>,
    /// Its index among the image's functions.
    pub(super) function: usize,
}

impl Code {
    pub(super) fn of(image: &[u8], architecture: u32) -> Result<Arc<Self>, LoadError> {
        type Entry = (u32, Box<[u8]>, Arc<Code>);
        static CACHE: Mutex<VecDeque<Entry>> = Mutex::new(VecDeque::new());

        let is_same = |entry: &&Entry| entry.0 == architecture && *entry.1 == *image;
        if let Some((.., code)) = CACHE.lock().iter().find(is_same) {
            return Ok(Arc::clone(code));
        }
        let code = Arc::new(Self::compile(image, architecture)?);
        let mut cache = CACHE.lock();
        cache.truncate(CACHED_IMAGES - 1);
        cache.push_front((architecture, image.into(), Arc::clone(&code)));
        Ok(code)
    }

    fn compile(image: &[u8], architecture: u32) -> Result<Self, LoadError> {
        let contents = container::open(image, architecture)?;
        let parse = |bytes: &[u8]| {
            let text = str::from_utf8(bytes).map_err(|_| LoadError::Malformed)?;
            let module: Module = text.trim_end_matches('\0').parse()?;
            let is_too_new = !contents.is_archive && module.architecture() > Some(architecture);
            if is_too_new { Err(LoadError::NoPtx(architecture)) } else { Ok(module) }
        };
        let modules =
            contents.modules.iter().map(|bytes| parse(bytes)).collect::<Result<Vec<_>, _>>()?;
        let usages = contents.cubin.as_deref().and_then(cubin::usages).unwrap_or_default();
        let symbols = Symbols::link(&modules);
        let variables = symbols
            .variables
            .iter()
            .map(|&(module, variable)| VariableImage::new(&symbols, module, variable));
        let mut variables = variables.collect::<Result<Vec<_>, _>>()?;

        let mut lines = Vec::from_iter(modules.iter().map(SourceLines::new));
        let mut kernels = Vec::new();
        for function in
            (0..symbols.functions.len()).filter(|&index| symbols.functions[index].1.is_kernel)
        {
            let program = program::compile(&symbols, function, &mut lines)?;
            kernels.push(CompiledKernel {
                symbol: CString::new(&*program.symbol).map_err(|_| LoadError::Malformed)?,
                usage: usages.get(program.symbol.as_bytes()).copied().unwrap_or_default(),
                argument_offsets: offsets_of_arguments(&program, &variables),
                program: Arc::new(program),
                function,
            });
        }
        kernels.sort_by(|left, right| left.symbol.cmp(&right.symbol));
        if kernels.iter().any(|kernel| kernel.program.launches_children) {
            variables.push(VariableImage::zeroed(DEVICE_RUNTIME_SYMBOL, 4, 4));
        }
        Ok(Self { kernels, variables })
    }
}

/// A kernel of `GPU_SYNC_KERNEL` has one parameter, whose parts its signature lists.
fn offsets_of_arguments(program: &Program, variables: &[VariableImage]) -> Vec<u32> {
    let starts = program.parameters.iter().map(|parameter| parameter.start);
    let is_signature = |variable: &&VariableImage| {
        variable.symbol.strip_prefix("gpu_sync_signature_") == Some(program.short_name())
    };
    match variables.iter().find(is_signature).zip(starts.clone().next()) {
        Some((signature, start)) => argument_offsets(signature.numbers())
            .map(|offset| start.saturating_add(offset))
            .collect(),
        None => starts.collect(),
    }
}
