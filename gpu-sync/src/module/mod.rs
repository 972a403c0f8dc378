//! Embedded images, loaded whole.

#![allow(unsafe_code)]

mod signature;

use std::collections::BTreeMap;
use std::ffi::CString;

pub(crate) use self::signature::Layout;
pub use self::signature::Parameter;
use crate::abi::{self, ParameterKind};
use crate::device::Gpu;
use crate::driver::{Current, FunctionTraits, LaunchConfig, RawFunction, RawModule};
use crate::error::{Error, Result};
use crate::sync::Arc;
use crate::watch::KernelName;

/// What the build helper embeds.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    /// The name given to the build helper.
    pub name: &'static str,
    /// The fatbin, and the shared object that the simulator runs.
    pub parts: (Option<&'static [u8]>, Option<&'static [u8]>),
}

impl Image {
    fn code_for(self, gpu: Gpu) -> Result<&'static [u8]> {
        let (fatbin, host_object) = self.parts;
        let (code, reason) = if gpu.is_simulated() {
            let reason = "it was built without code for the simulator. Depend on gpu-sync-sim, \
                          and keep at least one of its files in the simulator's build";
            (host_object, reason)
        } else {
            let reason = "it was built with no nvcc, so it runs only in the simulator. Install \
                          the CUDA toolkit, or set NVCC, and build again";
            (fatbin, reason)
        };
        code.ok_or_else(|| Error::Image { image: self.name, reason: reason.into() })
    }
}

/// An entry that `GPU_SYNC_KERNEL` generated.
#[derive(Debug)]
struct Entry {
    raw: RawFunction,
    traits: FunctionTraits,
    signature: abi::Signature,
    parameter_bytes: usize,
}

/// A loaded image. Whatever queues one of its kernels keeps it until that has ended.
#[derive(Debug)]
pub struct Module {
    gpu: Gpu,
    name: &'static str,
    raw: Option<RawModule>,
    entries: BTreeMap<String, Arc<Entry>>,
}

impl Module {
    /// # Safety
    ///
    /// `image` is what the build helper made.
    pub unsafe fn load(gpu: Gpu, image: Image, declared: &[Vec<Parameter>]) -> Result<Arc<Self>> {
        let code = image.code_for(gpu)?;
        gpu.collect_thoroughly()?;
        let current = gpu.enter()?;
        gpu.gate().exclude_waiters("loading a module", || {
            gpu.unload_spent_modules(&current)?;
            if declared.iter().flatten().any(Parameter::is_launcher) {
                gpu.admit_nesting(image.name, false)?;
            }
            // SAFETY: the build helper embeds whole images.
            let raw = unsafe { current.load_module(image.name, code) }?;
            let mut module = Self { gpu, name: image.name, raw: None, entries: BTreeMap::new() };
            let entries = module.load_entries(&current, &raw);
            module.raw = Some(raw);
            module.entries = entries?;
            if module.entries.values().any(|entry| entry.signature.takes(ParameterKind::Launcher)) {
                gpu.admit_nesting(image.name, true)?;
            }
            module.rehearse(&current)?;
            Ok(Arc::new(module))
        })
    }

    fn load_entries(
        &self,
        current: &Current<'_>,
        module: &RawModule,
    ) -> Result<BTreeMap<String, Arc<Entry>>> {
        let limits = self.gpu.limits();
        let mut entries = BTreeMap::new();
        for (symbol, mut raw) in current.load_functions(module)? {
            let Some(name) = symbol.strip_prefix(abi::KERNEL_PREFIX) else { continue };
            let signature = self.read_signature(current, module, name)?;
            let traits = current.function_traits(&raw)?;
            // Both are permissions that cost nothing. Granted once, no two launches race over them.
            let most = limits.shared_memory_per_block.saturating_sub(traits.static_shared_memory);
            current.allow_dynamic_shared_memory(&mut raw, most)?;
            if limits.has_clusters {
                current.allow_large_clusters(&mut raw)?;
            }
            let parameter_bytes = current.parameter_size(&raw, 0)?;
            entries
                .insert(name.into(), Arc::new(Entry { raw, traits, signature, parameter_bytes }));
        }
        Ok(entries)
    }

    /// A kernel's first launch waits for all others if it needs memory for `printf`, `malloc` or a
    /// large stack. So each is launched once now, in such a way that it returns at once.
    fn rehearse(&self, current: &Current<'_>) -> Result<()> {
        let (stream, parameter) = (self.gpu.housekeeping(), abi::rehearsal());
        let (grid, threads) = (1.into(), 1.into());
        let config =
            LaunchConfig { grid, threads, dynamic_shared_memory: 0, attributes: &[], stream };
        let launched = self.entries.values().try_for_each(|entry| {
            // SAFETY: the entry is of this version of the header, so it takes at most that many
            // bytes, and touches nothing. The wait below keeps the module for it.
            unsafe { self.gpu.context().launch(&entry.raw, &config, &parameter) }
        });
        launched.and(current.synchronize(stream))
    }

    fn read_signature(
        &self,
        current: &Current<'_>,
        module: &RawModule,
        kernel: &str,
    ) -> Result<abi::Signature> {
        const BYTES: usize = size_of::<abi::Signature>();
        let other_version = || Error::Image {
            image: self.name,
            reason: format!(
                "`{kernel}` was compiled against another version of gpu_sync.cuh. Use the \
                 headers that come with this crate"
            ),
        };
        let symbol = CString::new([abi::SIGNATURE_PREFIX, kernel].concat()).unwrap_or_default();
        let Some((address, BYTES)) = current.global(module, &symbol)? else {
            return Err(other_version());
        };

        let (staging, stream) =
            (self.gpu.pinned_pool().take(current, BYTES)?, self.gpu.housekeeping());
        // SAFETY: both are that large. The staging block is kept until the copy has ended, or for
        // good if that is not known.
        unsafe { current.copy(address, staging.address(), BYTES, stream) }?;
        if let Err(error) = current.synchronize(stream) {
            std::mem::forget(staging);
            return Err(error);
        }
        // SAFETY: the copy has filled it, it is aligned, and any bytes are a `Signature`.
        let signature: abi::Signature = unsafe { staging.start().cast().read() };
        if signature.version == abi::VERSION { Ok(signature) } else { Err(other_version()) }
    }

    /// Finds a kernel, and checks its declaration.
    pub(crate) fn function(
        self: &Arc<Self>,
        kernel: &'static str,
        parameters: &[Parameter],
    ) -> Result<Function> {
        let wrong = |reason| Error::Declaration { kernel, reason };
        let entry = self.entries.get(kernel).ok_or_else(|| wrong(self.describe_miss()))?;
        let layout = Layout::check(parameters, &entry.signature, entry.parameter_bytes);
        let layout = layout.map_err(wrong)?;
        if layout.waits || layout.repeats {
            self.gpu.reserve_streams()?;
        }
        Ok(Function {
            layout,
            name: KernelName::register(kernel),
            entry: Arc::clone(entry),
            module: Arc::clone(self),
        })
    }

    fn describe_miss(&self) -> String {
        let names: Vec<_> = self.entries.keys().map(String::as_str).collect();
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        format!("no GPU_SYNC_KERNEL in the image `{}` has that name. It has {names}", self.name)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if let Some(raw) = self.raw.take() {
            // SAFETY: each `Function` holds the module, and each launch holds its `Function`.
            unsafe { self.gpu.retire_module(raw) };
        }
    }
}

/// A kernel that matches its declaration.
#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) name: KernelName,
    pub(crate) layout: Layout,
    entry: Arc<Entry>,
    module: Arc<Module>,
}

impl Function {
    pub(crate) fn gpu(&self) -> Gpu {
        self.module.gpu
    }

    #[inline]
    pub(crate) fn raw(&self) -> &RawFunction {
        &self.entry.raw
    }

    pub(crate) fn traits(&self) -> FunctionTraits {
        self.entry.traits
    }
}
