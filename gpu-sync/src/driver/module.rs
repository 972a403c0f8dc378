//! Modules and their functions.

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::ptr;

use gpu_sync_sys::driver::{
    CUfunction, CUfunction_attribute as Key, CUjit_option, CUmodule, CUresult,
};
use smallvec::SmallVec;

use super::{Address, Current, none_if_invalid, none_on, output};
use crate::base::shape::Shape;
use crate::error::{Error, Result};

#[derive(Debug)]
pub(crate) struct RawModule(CUmodule);

// SAFETY: a module belongs to its context, not to a thread.
unsafe impl Send for RawModule {}
// SAFETY: the driver allows concurrent calls on a module, and unloading one is `unsafe`.
unsafe impl Sync for RawModule {}

impl RawModule {
    /// # Safety
    ///
    /// The handle is valid for as long as calls are made on the result, and on its functions.
    pub(crate) unsafe fn borrow(handle: CUmodule) -> Self {
        Self(handle)
    }

    pub(crate) fn handle(&self) -> CUmodule {
        self.0
    }
}

/// Valid until its module is unloaded.
#[derive(Clone, Debug)]
pub(crate) struct RawFunction {
    handle: CUfunction,
    /// Where each parameter lies in the block of them all.
    parameters: SmallVec<[Range<usize>; 1]>,
}

// SAFETY: a function belongs to its module, not to a thread.
unsafe impl Send for RawFunction {}
// SAFETY: its attributes are set only under `sync_call_lock`, and always to the same values.
unsafe impl Sync for RawFunction {}

impl RawFunction {
    #[inline]
    pub(crate) fn handle(&self) -> CUfunction {
        self.handle
    }

    pub(crate) fn parameters(&self) -> &[Range<usize>] {
        &self.parameters
    }

    /// Moves its only parameter to offset 0. The driver gives one that is aligned to more than 16
    /// bytes an offset, which matters only on the device.
    pub(crate) fn without_leading_padding(mut self) -> Self {
        if let [only] = &mut self.parameters[..] {
            *only = 0..only.len();
        }
        self
    }

    /// Lends `call` the list of its parameters' addresses. The driver only reads through them.
    #[inline]
    pub(super) fn with_addresses_in<T>(
        &self,
        block: &[u8],
        call: impl FnOnce(*mut *mut c_void) -> T,
    ) -> T {
        let address = |range: &Range<usize>| block[range.clone()].as_ptr().cast_mut().cast();
        match &self.parameters[..] {
            // Every `GPU_SYNC_KERNEL` has just one.
            [only] => call(&mut address(only)),
            several => {
                let mut addresses = SmallVec::<[_; 64]>::new();
                addresses.extend(several.iter().map(address));
                call(addresses.as_mut_ptr())
            }
        }
    }
}

/// A kernel's attributes, as `cuFuncGetAttribute` gives them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FunctionAttributes {
    pub(crate) max_threads: u32,
    /// The only block shape that it allows (`.reqntid`), once the warm-up has found that.
    pub(crate) only_threads: Option<Shape>,
    pub(crate) registers_per_thread: u32,
    pub(crate) static_shared_memory: u32,
    pub(crate) local_memory: u32,
    /// The virtual architecture that it was compiled for, such as 90.
    pub(crate) architecture: u32,
    /// Its `__cluster_dims__`, if that gives a shape.
    pub(crate) cluster: Option<Shape>,
    /// It has `__cluster_dims__`, with a shape or without.
    pub(crate) needs_cluster: bool,
}

impl Current<'_> {
    /// A synchronising call.
    ///
    /// # Safety
    ///
    /// `image` is a whole image: the driver takes its length from its contents.
    pub(crate) unsafe fn load_module(&self, name: &str, image: &[u8]) -> Result<RawModule> {
        let mut log = [0u8; 1024];
        let mut keys = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len() - 1)];
        let image = image.as_ptr().cast();
        // SAFETY: `module` and the log are writable, and the caller vouches for the image.
        let loaded = output(|module| unsafe {
            call!(
                self,
                cuModuleLoadDataEx(module, image, 2, keys.as_mut_ptr(), values.as_mut_ptr())
            )
        });
        let Err(Error::Driver(error)) = loaded else { return loaded.map(RawModule) };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        let reason = match CUresult(error.code) {
            CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU => &format!(
                "it has no code for this GPU. Add the GPU's architecture to the build{}",
                log.lines().next().map_or_else(String::new, |line| format!(" ({line})"))
            ),
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
                "its PTX is newer than the driver. Add the GPU's architecture to the build, use \
                 an older nvcc, or update the driver"
            }
            CUresult::CUDA_ERROR_INVALID_PTX => &format!(
                "its PTX does not compile: {}",
                log.lines().next().unwrap_or("no reason given")
            ),
            CUresult::CUDA_ERROR_INVALID_IMAGE => "the driver finds it corrupt",
            _ => return Err(Error::Driver(error)),
        };
        Err(Error::Image { image: name.into(), reason: reason.into() })
    }

    /// A synchronising call.
    ///
    /// # Safety
    ///
    /// None of its functions is queued or running, or is used again.
    pub(crate) unsafe fn unload_module(&self, module: &RawModule) -> Result<()> {
        // SAFETY: the handle is valid, and the caller guarantees that its functions are not in use.
        unsafe { call!(self, cuModuleUnload(module.0)) }
    }

    /// Loads every function, with its name. Left to its first launch, that would be a synchronising
    /// call.
    pub(crate) fn load_functions(&self, module: &RawModule) -> Result<Vec<(String, RawFunction)>> {
        // SAFETY: the handle is valid, and `count` is writable.
        let count =
            output(|count| unsafe { call!(self, cuModuleGetFunctionCount(count, module.0)) })?;
        let mut functions = vec![ptr::null_mut(); count as usize];
        if count > 0 {
            // SAFETY: the handle is valid, and `functions` holds `count` elements.
            unsafe {
                call!(self, cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, module.0))
            }?;
        }
        // SAFETY: the driver has just given us the handles.
        functions.into_iter().map(|function| unsafe { self.load_function(function) }).collect()
    }

    /// # Safety
    ///
    /// The handle is valid for as long as calls are made on the result.
    pub(crate) unsafe fn load_function(&self, handle: CUfunction) -> Result<(String, RawFunction)> {
        // SAFETY: the caller keeps the handle valid, and `name` is writable. The driver points it
        // at a C string that the module owns.
        let name = unsafe {
            call!(self, cuFuncLoad(handle))?;
            let name = output(|name| call!(self, cuFuncGetName(name, handle)))?;
            CStr::from_ptr(name).to_string_lossy().into()
        };
        let parameter = |index| {
            let mut offset = 0;
            // SAFETY: the handle is valid, the driver checks the index, and the rest is writable.
            let size = output(|size| unsafe {
                call!(self, cuFuncGetParamInfo(handle, index, &mut offset, size))
            })?;
            Ok(offset..offset + size)
        };
        let mut parameters = SmallVec::new();
        // The driver gives no count, but refuses the first index that is past the end.
        while let Some(range) = none_if_invalid(parameter(parameters.len()))? {
            parameters.push(range);
        }
        Ok((name, RawFunction { handle, parameters }))
    }

    pub(crate) fn module_of(&self, function: &RawFunction) -> Result<RawModule> {
        // SAFETY: the handle is valid, and `module` is writable.
        output(|module| unsafe { call!(self, cuFuncGetModule(module, function.handle)) })
            .map(RawModule)
    }

    /// The address and size of a `__device__` variable, if there is one.
    pub(crate) fn global(
        &self,
        module: &RawModule,
        name: &CStr,
    ) -> Result<Option<(Address, usize)>> {
        let mut bytes = 0;
        // SAFETY: the handle is valid, the name is a C string, and the rest is writable.
        let address = output(|address| unsafe {
            call!(self, cuModuleGetGlobal(address, &mut bytes, module.0, name.as_ptr()))
        });
        Ok(none_on(CUresult::CUDA_ERROR_NOT_FOUND, address)?.zip(Some(bytes)))
    }

    pub(crate) fn function_attributes(
        &self,
        function: &RawFunction,
        has_clusters: bool,
    ) -> Result<FunctionAttributes> {
        let get = |key| {
            // SAFETY: the handle is valid, and `value` is writable.
            output(|value| unsafe { call!(self, cuFuncGetAttribute(value, key, function.handle)) })
                .map(i32::unsigned_abs)
        };
        let of_clusters = |key| if has_clusters { get(key) } else { Ok(0) };
        let cluster = [
            of_clusters(Key::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH)?,
            of_clusters(Key::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT)?,
            of_clusters(Key::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)?,
        ];
        Ok(FunctionAttributes {
            cluster: (!cluster.contains(&0)).then_some(cluster.into()),
            needs_cluster: of_clusters(Key::CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET)? != 0,
            max_threads: get(Key::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            only_threads: None,
            registers_per_thread: get(Key::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            static_shared_memory: get(Key::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
            local_memory: get(Key::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            architecture: get(Key::CU_FUNC_ATTRIBUTE_PTX_VERSION)?,
        })
    }

    pub(crate) fn allow_dynamic_shared_memory(
        &self,
        function: &RawFunction,
        bytes: u32,
    ) -> Result<()> {
        let key = Key::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the handle is valid.
        unsafe { call!(self, cuFuncSetAttribute(function.handle, key, bytes.cast_signed())) }
    }

    pub(crate) fn allow_large_clusters(&self, function: &RawFunction) -> Result<()> {
        let key = Key::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
        // SAFETY: the handle is valid.
        unsafe { call!(self, cuFuncSetAttribute(function.handle, key, 1)) }
    }
}
