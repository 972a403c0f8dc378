//! Modules: images that are loaded on a device, with no function left to load lazily.

#![allow(unsafe_code)]

mod entry;
mod foreign;
pub(crate) mod format;
#[cfg(feature = "__fuzzing")]
pub(crate) mod fuzzing;
mod global;
mod image;
mod layout;
mod name;
mod printf_callers;
mod rewritten;
mod signature;
mod untyped;

use std::collections::BTreeMap;
use std::fmt;

use gpu_sync_ptx::rewrite::BOUNDED_PREFIX;

use self::entry::Entry;
pub use self::foreign::Foreign;
pub(crate) use self::foreign::ForeignDeclaration;
use self::format::CheckedImage;
pub use self::global::Global;
pub use self::image::Image;
pub(crate) use self::layout::Layout;
#[cfg(feature = "nvrtc")]
pub(crate) use self::name::TYPE_NOTE;
pub(crate) use self::name::{Name, choose};
use self::printf_callers::PrintfCallers;
use self::rewritten::Rewritten;
pub use self::signature::{Declared, argument_offsets};
pub(crate) use self::untyped::Found;
use crate::base::abi::{self, Flag};
use crate::base::sync::Arc;
use crate::driver::{CUfunction, CUmodule, Current, FunctionAttributes, RawFunction, RawModule};
use crate::error::{Error, Result};
use crate::runtime::device::{Gpu, Owner};
use crate::runtime::kernel_name::KernelName;

/// An image that is loaded on a device, with all of its functions. Clones are handles to the same
/// one.
///
/// [`kernels!`](crate::kernels) makes a `from_module` that finds its declarations in one. Whatever
/// queues a kernel keeps its module until that has ended.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// gpu_sync::kernels! {
///     // SAFETY: it touches only its span.
///     unsafe extern mod vectors { fn scale(factor: f32, x: &mut [f32]); }
/// }
/// let module: &gpu_sync::Module = kernels.axpy.module();
/// // SAFETY: the module's `scale` is the kernel declared.
/// let scale = unsafe { vectors::from_module(module) }?.scale;
/// let mut x = stream.upload(&[1.0, 2.0])?;
/// scale.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?.launch(3.0, &mut x)?;
/// assert_eq!(stream.download(&x)?, [3.0, 6.0]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "CUmodule")]
pub struct Module(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    gpu: Gpu,
    name: String,
    raw: Option<RawModule>,
    /// Keeps a borrowed module loaded. We unload only a module that has no owner.
    owner: Option<Owner>,
    entries: BTreeMap<String, Entry>,
    foreign: Vec<(Name, RawFunction)>,
    printf_callers: PrintfCallers,
    rewritten: Rewritten,
    /// Just one function was borrowed, so a declaration matches it whatever its name.
    is_single_function: bool,
}

/// A module, and the one function to take from it, or `None` to take them all.
type Opened = (RawModule, Option<(String, RawFunction)>);

impl Module {
    /// # Safety
    ///
    /// `image` is what the build helper made.
    #[doc(hidden)]
    pub unsafe fn embedded(gpu: Gpu, image: Image, launches_children: bool) -> Result<Self> {
        let code = image.code_for(gpu)?;
        let (fatbin, _) = image.parts;
        let printf_callers = fatbin.map_or(PrintfCallers::NONE, PrintfCallers::of);
        Self::open(gpu, image.name, None, printf_callers, Rewritten::default(), |current| {
            if launches_children {
                gpu.splits().admit_dynamic_parallelism(image.name, false)?;
            }
            // SAFETY: the build helper embeds whole images.
            Ok((unsafe { current.load_module(image.name, code) }?, None))
        })
    }

    /// Loads a fatbin, a cubin, PTX, or what `gpu-sync compile` has made. `name` is for messages. The
    /// [spin loops](crate::SpinLoops) in the last two have deadlines.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let truncated = b"\x7fELF\x02\x01\x01";
    /// // SAFETY: the bytes are the start of a cubin.
    /// let module = unsafe { gpu_sync::Module::from_bytes(gpu, "attention", truncated) };
    /// assert!(module.unwrap_err().to_string().ends_with("a cubin that is cut short or corrupt"));
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// The bytes are what a compiler made. Their headers are checked, but the driver trusts the
    /// rest.
    ///
    /// # Errors
    ///
    /// - [`Error::Image`] if they are none of those, are cut short, do not compile, or have no code
    ///   for this GPU.
    /// - [`Error::WaiterLive`] if a [waiter](crate#waiters) does not end in time.
    #[doc(alias("cuModuleLoadData", "PTX", "cubin", "fatbin"))]
    pub unsafe fn from_bytes(gpu: Gpu, name: &str, bytes: &[u8]) -> Result<Self> {
        let malformed = |reason| Error::Image { image: name.into(), reason };
        let open = |image: &CheckedImage, printf_callers, rewritten| {
            Self::open(gpu, name, None, printf_callers, rewritten, |current| {
                // SAFETY: its headers have been checked, and the caller vouches for the rest.
                Ok((unsafe { current.load_module(name, image.bytes()) }?, None))
            })
        };
        if bytes.starts_with(&format::ARCHIVE_MAGIC) {
            let (image, fatbin) =
                CheckedImage::of_archive(bytes, gpu.is_simulated()).map_err(malformed)?;
            let printf_callers = fatbin.map_or(PrintfCallers::NONE, PrintfCallers::of);
            return open(&image, printf_callers, Rewritten::default());
        }
        let load = |bytes: &[u8], rewritten| {
            let image = CheckedImage::new(bytes).map_err(malformed)?;
            open(&image, PrintfCallers::of(image.bytes()), rewritten)
        };
        let Some(ptx) = format::ptx_in(bytes) else {
            return load(bytes, Rewritten::of_machine_code());
        };
        let (appendix, rewritten) = Rewritten::of_ptx(ptx);
        match load([ptx, &appendix].concat().as_bytes(), rewritten) {
            // If the fault is in the caller's own text, this gives its error.
            Err(Error::Image { reason, .. }) if !appendix.is_empty() => load(
                bytes,
                Rewritten::not_searched(format!("its rewritten PTX does not load: {reason}")),
            ),
            loaded => loaded,
        }
    }

    /// Uses a module that another library has loaded. `name` is for messages.
    ///
    /// `owner` is kept until the module's kernels have been dropped and their work has ended, and
    /// is then dropped as a [stream's](Gpu::borrow_stream) is. Kernels that are found in it are
    /// allowed the most dynamic shared memory and the largest clusters.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open_foreign()?;
    /// # let owner = kernels.scale.module().clone();
    /// let raw = owner.as_raw(); // Another library's `CUmodule`.
    /// // SAFETY: `owner` keeps the module loaded, in the primary context.
    /// let module = unsafe { gpu_sync::Module::borrow(gpu, "theirs", raw, owner) }?;
    /// assert_eq!(module.as_raw(), raw);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// The module is of this device's primary context, and stays loaded for as long as `owner`
    /// exists.
    ///
    /// # Errors
    ///
    /// [`Error::WaiterLive`] if a [waiter](crate#waiters) does not end in time.
    pub unsafe fn borrow(
        gpu: Gpu,
        name: &str,
        raw: CUmodule,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        Self::open(
            gpu,
            name,
            Some(Owner::new(gpu, owner)),
            PrintfCallers::Any,
            Rewritten::of_machine_code(),
            |_| {
                // SAFETY: the caller keeps the module loaded while `owner` exists, and the result keeps
                // that.
                Ok((unsafe { RawModule::borrow(raw) }, None))
            },
        )
    }

    /// # Safety
    ///
    /// The function's module is of this device's primary context, and stays loaded for as long as
    /// `owner` exists.
    pub(crate) unsafe fn of_function(
        gpu: Gpu,
        name: &str,
        raw: CUfunction,
        owner: Owner,
    ) -> Result<Self> {
        Self::open(
            gpu,
            name,
            Some(owner),
            PrintfCallers::Any,
            Rewritten::of_machine_code(),
            |current| {
                // SAFETY: the caller keeps the function valid while `owner` exists, and the result
                // keeps that.
                let function = unsafe { current.load_function(raw) }?;
                Ok((current.module_of(&function.1)?, Some(function)))
            },
        )
    }

    fn open(
        gpu: Gpu,
        name: &str,
        owner: Option<Owner>,
        printf_callers: PrintfCallers,
        rewritten: Rewritten,
        open: impl FnOnce(&Current<'_>) -> Result<Opened>,
    ) -> Result<Self> {
        gpu.collect_all()?;
        if owner.is_some() {
            gpu.collect_with_owners()?;
        }
        let current = gpu.enter()?;
        gpu.admission().sync_call("loading a module", || {
            gpu.release_in_gap(&current)?;
            let (raw, only) = open(&current)?;
            let mut module = Loaded {
                gpu,
                name: name.into(),
                raw: Some(raw),
                owner,
                entries: BTreeMap::new(),
                foreign: Vec::new(),
                printf_callers,
                rewritten,
                is_single_function: only.is_some(),
            };
            let functions = match only {
                Some(function) => vec![function],
                None => current.load_functions(module.raw())?,
            };
            let mut kernels = Vec::new();
            for (symbol, raw) in functions {
                match symbol.strip_prefix(BOUNDED_PREFIX) {
                    Some(original) => _ = module.rewritten.copies.insert(original.into(), raw),
                    None => kernels.push((symbol, raw)),
                }
            }
            for (symbol, raw) in kernels {
                module.read_manifest(&current, &symbol)?;
                if let Some(name) = symbol.strip_prefix(abi::KERNEL_PREFIX) {
                    module.entries.insert(name.into(), module.load_entry(&current, name, raw)?);
                } else {
                    module.foreign.push((module.rewritten.name_of(symbol), raw));
                }
            }
            module.foreign.sort_by(|(left, _), (right, _)| left.signature.cmp(&right.signature));
            if module.has_parent(&current)? {
                gpu.splits().admit_dynamic_parallelism(name, true)?;
            }
            module.warm_up(&current)?;
            Ok(Self(Arc::new(module)))
        })
    }

    /// The device that it is loaded on.
    pub fn gpu(&self) -> Gpu {
        self.0.gpu
    }

    /// The driver's handle, valid while this module exists. Do not unload it.
    pub fn as_raw(&self) -> CUmodule {
        self.0.raw().handle()
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.0.name).field(&self.gpu()).finish()
    }
}

impl Loaded {
    fn raw(&self) -> &RawModule {
        self.raw.as_ref().expect("only `drop` takes the module")
    }

    /// Whether any kernel launches kernels, declared or not.
    fn has_parent(&self, current: &Current<'_>) -> Result<bool> {
        // This symbol comes with the device runtime, which is linked only if a kernel calls it.
        let has_runtime = current.global(self.raw(), c"__CNPRT_VERSION_NUMBER__")?.is_some();
        Ok(has_runtime
            || self.entries.values().any(|entry| entry.signature.flags().has(Flag::Launcher)))
    }

    /// Allows the most dynamic shared memory and the largest clusters. Neither costs anything, and
    /// setting them once keeps launches from racing to set them.
    fn grant_permissions(
        &self,
        current: &Current<'_>,
        function: &RawFunction,
    ) -> Result<FunctionAttributes> {
        let limits = self.gpu.limits();
        let traits = current.function_attributes(function, limits.has_clusters)?;
        let most = limits.shared_memory_per_block.saturating_sub(traits.static_shared_memory);
        current.allow_dynamic_shared_memory(function, most)?;
        if limits.has_clusters {
            current.allow_large_clusters(function)?;
        }
        Ok(traits)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Some(raw) = self.raw.take().filter(|_| self.owner.is_none()) {
            // SAFETY: each `Function` holds the module, and plans, groups and graphs keep theirs
            // until their work has ended.
            unsafe { self.gpu.retire_module(raw) };
        }
    }
}

/// A kernel that matches its declaration.
#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) name: KernelName,
    /// Its C++ name, if it is foreign.
    pub(crate) foreign_name: Option<Name>,
    pub(crate) layout: Layout,
    pub(crate) raw: RawFunction,
    pub(crate) traits: FunctionAttributes,
    pub(crate) module: Module,
    /// It may call `printf`.
    pub(crate) prints: bool,
    /// Its copy in which the spin loops have deadlines.
    pub(crate) bounded: Option<Arc<Function>>,
}

/// A function that is ready for its first launch.
type Prepared = (RawFunction, FunctionAttributes);

impl Function {
    fn new(
        module: &Module,
        kernel: &'static str,
        foreign_name: Option<Name>,
        prepared: &Prepared,
        bounded: Option<&Prepared>,
        layout: Layout,
    ) -> Result<Self> {
        if layout.has(Flag::Waits) || layout.repeats() {
            module.gpu().reserve_streams()?;
        }
        let symbol = match &foreign_name {
            Some(name) => name.symbol.clone(),
            None => [abi::KERNEL_PREFIX, kernel].concat(),
        };
        let prints = module.0.printf_callers.include(&symbol, layout.has(Flag::Launcher));
        let name = KernelName::register(
            kernel,
            module.0.rewritten.spin_loops(&symbol, &prepared.0, &layout),
        );
        let new = |(raw, traits): &Prepared, layout, bounded| Self {
            name,
            foreign_name: foreign_name.clone(),
            layout,
            raw: raw.clone(),
            traits: *traits,
            module: module.clone(),
            prints,
            bounded,
        };
        let bounded = bounded.map(|copy| {
            let layout = copy.0.parameters().last().and_then(|last| layout.bounded(last));
            let reason = "the image's rewritten copy of it has other parameters".into();
            Ok(Arc::new(new(copy, layout.ok_or(Error::Declaration { kernel, reason })?, None)))
        });
        let bounded = bounded.transpose()?;
        Ok(new(prepared, layout, bounded))
    }
}
