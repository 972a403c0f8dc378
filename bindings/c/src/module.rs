//! Images, and the kernels in them.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;

use gpu_sync::Module;
use gpu_sync::untyped::{Behaviour, Kernel, Parameter};

use crate::boundary::{self, Growable, c_string, create, guard};
use crate::device::gpu_sync_device;
use crate::report::gpu_sync_status;

/// What `gpu-sync compile` has made; or PTX, a cubin or a fatbin. CMake's `gpu_sync_add_image`
/// defines one.
#[repr(C)]
pub struct gpu_sync_image {
    /// For messages.
    pub name: *const c_char,
    pub data: *const c_void,
    pub bytes: usize,
}

/// An image that is loaded on a device, with no function left to load lazily.
pub struct gpu_sync_module(Module);

/// A kernel in a module. Plan it to launch it.
pub struct gpu_sync_kernel {
    pub(crate) kernel: Kernel,
    parameters: CString,
    spin_loops: CString,
}

/// What a plain `__global__` function does that its symbol cannot say.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gpu_sync_foreign {
    pub size: usize,
    /// Its parameter list, such as "const float* x, int n", or null. Without it, only the sizes of
    /// an `extern "C"` kernel's arguments are checked.
    pub parameters: *const c_char,
    /// It may spin until another kernel, the host or one of its own blocks acts.
    pub waits: bool,
    /// It calls `grid.sync()`.
    pub cooperative: bool,
    /// It calls `cudaGridDependencySynchronize`.
    pub dependent: bool,
    /// It has `<<<>>>` launches.
    pub launches_children: bool,
}

/// Its strings last as long as the `gpu_sync_kernel`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gpu_sync_kernel_info {
    pub size: usize,
    /// The types of a launch's arguments, such as "float, Span<float>".
    pub parameters: *const c_char,
    /// The lines of the spin loops in its own code, and whether they have deadlines.
    pub spin_loops: *const c_char,
    pub max_threads: u32,
    pub registers: u32,
}

growable!(gpu_sync_foreign);
growable!(gpu_sync_kernel_info);

/// Loads an image, which can then be freed. It waits for a moment with no waiting kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_module_load(
    device: Option<&gpu_sync_device>,
    image: Option<&gpu_sync_image>,
    result: Option<&mut MaybeUninit<Box<gpu_sync_module>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(device, image);
        // SAFETY: by the contract, the name is a string and the bytes are a compiler's output.
        unsafe {
            let name = boundary::text("name", image.name)?;
            let bytes = boundary::array("data", image.data.cast(), image.bytes)?;
            Ok(gpu_sync_module(Module::from_bytes(device.gpu, name, bytes)?))
        }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_module_destroy(module: Option<Box<gpu_sync_module>>) {
    boundary::destroy(module);
}

/// Finds a `GPU_SYNC_KERNEL` by its name, or a plain `__global__` function by its C++ name or its
/// symbol. `foreign` is only for the latter, and may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_kernel_find(
    module: Option<&gpu_sync_module>,
    name: *const c_char,
    foreign: *const gpu_sync_foreign,
    result: Option<&mut MaybeUninit<Box<gpu_sync_kernel>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(module);
        // SAFETY: by the contract, each is null or valid.
        let kernel = unsafe {
            let name = boundary::text("name", name)?;
            match foreign.is_null() {
                true => Kernel::find(&module.0, name)?,
                false => Growable::read(foreign)?.find(&module.0, name)?,
            }
        };
        let parameters = Vec::from_iter(kernel.parameters().iter().map(Parameter::to_string));
        Ok(gpu_sync_kernel {
            parameters: c_string(parameters.join(", ")),
            spin_loops: c_string(kernel.spin_loops().to_string()),
            kernel,
        })
    })
}

impl gpu_sync_foreign {
    /// # Safety
    ///
    /// `parameters` is null or a string.
    unsafe fn find(self, module: &Module, name: &str) -> boundary::Result<Kernel> {
        let mut behaviour = Behaviour::default();
        behaviour.waits = self.waits;
        behaviour.cooperative = self.cooperative;
        behaviour.dependent = self.dependent;
        behaviour.launches_children = self.launches_children;
        let parameters = match self.parameters.is_null() {
            true => None,
            // SAFETY: the caller guarantees it.
            false => Some(Parameter::parse_list(unsafe {
                boundary::text("parameters", self.parameters)
            }?)?),
        };
        Ok(Kernel::foreign(module, name, parameters.as_deref(), behaviour)?)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_kernel_describe(
    kernel: Option<&gpu_sync_kernel>,
    info: *mut gpu_sync_kernel_info,
) -> gpu_sync_status {
    guard(|| {
        require!(kernel);
        let described = gpu_sync_kernel_info {
            size: 0,
            parameters: kernel.parameters.as_ptr(),
            spin_loops: kernel.spin_loops.as_ptr(),
            max_threads: kernel.kernel.max_threads(),
            registers: kernel.kernel.registers(),
        };
        // SAFETY: by the contract, it is null or as large as its size says.
        unsafe { described.write(info) }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_kernel_destroy(kernel: Option<Box<gpu_sync_kernel>>) {
    boundary::destroy(kernel);
}
