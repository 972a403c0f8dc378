//! Modules and their functions.

use std::ffi::CStr;
use std::ptr;

use gpu_sync_sys::driver::{CUfunction, CUfunction_attribute as Key, CUmodule, CUresult};

use super::{Address, Current, is};
use crate::error::{Error, Result};

#[derive(Debug)]
pub(crate) struct RawModule(CUmodule);

// SAFETY: a module belongs to its context, not to a thread.
unsafe impl Send for RawModule {}
// SAFETY: as above.
unsafe impl Sync for RawModule {}

/// Valid until its module is unloaded.
#[derive(Debug)]
pub(crate) struct RawFunction(pub(super) CUfunction);

// SAFETY: a function belongs to its module, not to a thread.
unsafe impl Send for RawFunction {}
// SAFETY: its attributes are set only while its module is being loaded.
unsafe impl Sync for RawFunction {}

impl RawFunction {
    pub(crate) fn handle(&self) -> CUfunction {
        self.0
    }
}

/// What the compiler made of a kernel.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FunctionTraits {
    pub(crate) max_threads: u32,
    pub(crate) registers_per_thread: u32,
    pub(crate) static_shared_memory: u32,
    pub(crate) local_memory: u32,
    /// The virtual architecture that it was compiled for, such as 90.
    pub(crate) architecture: u32,
}

impl Current<'_> {
    /// May stall beside a waiting kernel.
    ///
    /// # Safety
    ///
    /// `image` is a whole image: the driver takes its length from its contents.
    pub(crate) unsafe fn load_module(&self, name: &'static str, image: &[u8]) -> Result<RawModule> {
        let mut module = ptr::null_mut();
        // SAFETY: `module` is writable, and the caller vouches for the image.
        let result = unsafe { call!(self, cuModuleLoadData(&mut module, image.as_ptr().cast())) };
        let reason = match result {
            Ok(()) => return Ok(RawModule(module)),
            Err(error) if is(&error, CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU) => {
                "it has no code for this GPU. Add the GPU's architecture to the build"
            }
            Err(error) if is(&error, CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION) => {
                "its PTX is newer than the driver. Add the GPU's architecture to the build, use \
                 an older nvcc, or update the driver"
            }
            Err(error) => return Err(error),
        };
        Err(Error::Image { image: name, reason: reason.into() })
    }

    /// May stall beside a waiting kernel.
    ///
    /// # Safety
    ///
    /// None of its functions is queued or running, or is used again.
    pub(crate) unsafe fn unload_module(&self, module: RawModule) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { call!(self, cuModuleUnload(module.0)) }
    }

    /// Loads every function now, with its name, since loading one at its first launch would stall
    /// beside a waiting kernel.
    pub(crate) fn load_functions(&self, module: &RawModule) -> Result<Vec<(String, RawFunction)>> {
        let mut count = 0;
        // SAFETY: the handle is valid, and `count` is writable.
        unsafe { call!(self, cuModuleGetFunctionCount(&mut count, module.0)) }?;
        let mut functions = vec![ptr::null_mut(); count as usize];
        if count > 0 {
            // SAFETY: there is room for `count` handles.
            unsafe {
                call!(self, cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, module.0))
            }?;
        }
        let load = |function| {
            let mut name = ptr::null();
            // SAFETY: the driver has just given us the handle.
            unsafe { call!(self, cuFuncLoad(function)) }?;
            // SAFETY: as above, and `name` is writable.
            unsafe { call!(self, cuFuncGetName(&mut name, function)) }?;
            // SAFETY: the name is a C string that lasts as long as the module.
            let name = unsafe { CStr::from_ptr(name) };
            Ok((name.to_string_lossy().into(), RawFunction(function)))
        };
        functions.into_iter().map(load).collect()
    }

    /// The address and size of a `__device__` variable, if there is one.
    pub(crate) fn global(
        &self,
        module: &RawModule,
        name: &CStr,
    ) -> Result<Option<(Address, usize)>> {
        let (mut address, mut bytes) = (0, 0);
        // SAFETY: the handle is valid, the name is a C string, and the rest is writable.
        let found = unsafe {
            call!(self, cuModuleGetGlobal(&mut address, &mut bytes, module.0, name.as_ptr()))
        };
        match found {
            Err(error) if is(&error, CUresult::CUDA_ERROR_NOT_FOUND) => Ok(None),
            other => other.map(|()| Some((address, bytes))),
        }
    }

    pub(crate) fn function_traits(&self, function: &RawFunction) -> Result<FunctionTraits> {
        let get = |key| {
            let mut value = 0;
            // SAFETY: the handle is valid, and `value` is writable.
            unsafe { call!(self, cuFuncGetAttribute(&mut value, key, function.0)) }?;
            Ok::<_, Error>(value.unsigned_abs())
        };
        Ok(FunctionTraits {
            max_threads: get(Key::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            registers_per_thread: get(Key::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            static_shared_memory: get(Key::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
            local_memory: get(Key::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            architecture: get(Key::CU_FUNC_ATTRIBUTE_PTX_VERSION)?,
        })
    }

    pub(crate) fn parameter_size(&self, function: &RawFunction, index: usize) -> Result<usize> {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the handle is valid, the driver checks the index, and the rest is writable.
        unsafe { call!(self, cuFuncGetParamInfo(function.0, index, &mut offset, &mut size)) }?;
        Ok(size)
    }

    pub(crate) fn allow_dynamic_shared_memory(
        &self,
        function: &mut RawFunction,
        bytes: u32,
    ) -> Result<()> {
        let key = Key::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the handle is valid.
        unsafe { call!(self, cuFuncSetAttribute(function.0, key, bytes.cast_signed())) }
    }

    pub(crate) fn allow_large_clusters(&self, function: &mut RawFunction) -> Result<()> {
        let key = Key::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
        // SAFETY: the handle is valid.
        unsafe { call!(self, cuFuncSetAttribute(function.0, key, 1)) }
    }
}
