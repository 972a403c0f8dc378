//! NVRTC, which compiles CUDA C++ to PTX with no GPU or driver.

use std::ffi::{CStr, CString, c_char};
use std::path::Path;
use std::ptr;

use gpu_sync_sys::nvrtc::{Nvrtc, nvrtcProgram, nvrtcResult};

use crate::error::{Error, Result};

const FEATURE: &str = "compiling at run time";

macro_rules! function {
    ($compiler:expr, $name:ident) => {
        $compiler.table.$name().map_err(too_old)?
    };
}

fn too_old(error: gpu_sync_sys::Error) -> Error {
    Error::Unsupported { feature: FEATURE, reason: error.to_string() }
}

/// A loaded NVRTC.
#[derive(Debug)]
pub(crate) struct Compiler {
    table: Nvrtc,
    pub(crate) version: (i32, i32),
}

/// What the compiler is given.
#[derive(Debug)]
pub(crate) struct Input<'a> {
    pub(crate) file: &'a str,
    pub(crate) source: &'a str,
    pub(crate) options: &'a [String],
    /// The templates to instantiate.
    pub(crate) instances: &'a [String],
}

/// Destroys a program when it is dropped.
struct RawProgram<'a>(&'a Compiler, nvrtcProgram);

type SizeOf = unsafe extern "C" fn(nvrtcProgram, *mut usize) -> nvrtcResult;
type TextOf = unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> nvrtcResult;

impl Compiler {
    /// # Safety
    ///
    /// Any NVRTC in `folder` is NVIDIA's.
    pub(crate) unsafe fn load(folder: Option<&Path>) -> Result<Self> {
        // SAFETY: the caller vouches for the folder.
        let table = unsafe { Nvrtc::load(folder) }.map_err(|error| Error::Unsupported {
            feature: FEATURE,
            reason: format!(
                "{error}. Run `pip install nvidia-cuda-nvrtc` or install the CUDA toolkit, and set \
                 GPU_SYNC_NVRTC to the library's folder if it is still not found"
            ),
        })?;
        Ok(Self { version: table.version().map_err(too_old)?, table })
    }

    /// Returns the PTX and the warnings.
    pub(crate) fn compile(&self, input: &Input<'_>) -> Result<(String, String)> {
        let (program, warnings) = self.run(input)?;
        let ptx = program.text(function!(self, nvrtcGetPTXSize), function!(self, nvrtcGetPTX))?;
        Ok((ptx, warnings))
    }

    /// Returns the symbol of each instance.
    pub(crate) fn mangle(&self, input: &Input<'_>) -> Result<Vec<String>> {
        let (program, _) = self.run(input)?;
        let symbol_of = |instance: &String| {
            let instance = CString::new(instance.as_str()).unwrap_or_default();
            let mut symbol = ptr::null();
            // SAFETY: the program is compiled, `instance` is a C string, and `symbol` is writable.
            self.check(unsafe {
                function!(self, nvrtcGetLoweredName)(program.1, instance.as_ptr(), &mut symbol)
            })?;
            // SAFETY: the call succeeded, so this is a C string that lasts as long as the program.
            Ok(unsafe { CStr::from_ptr(symbol) }.to_string_lossy().into())
        };
        input.instances.iter().map(symbol_of).collect()
    }

    /// Returns the compiled program and the warnings.
    fn run(&self, input: &Input<'_>) -> Result<(RawProgram<'_>, String)> {
        let failure = |log| Error::Compile { file: input.file.into(), log };
        let c_string = |text: &str| {
            CString::new(text).map_err(|_| failure("its text, name or options hold a NUL".into()))
        };
        let source = c_string(input.source)?;
        let file = c_string(input.file)?;
        let options = input.options.iter().map(|option| c_string(option));
        let options = options.collect::<Result<Vec<_>>>()?;
        let pointers = Vec::from_iter(options.iter().map(|option| option.as_ptr()));

        let mut program = RawProgram(self, ptr::null_mut());
        let none = ptr::null();
        // SAFETY: the handle is writable, both texts are C strings, and there is no header.
        let created = unsafe {
            function!(self, nvrtcCreateProgram)(
                &mut program.1,
                source.as_ptr(),
                file.as_ptr(),
                0,
                none,
                none,
            )
        };
        self.check(created)?;
        for instance in input.instances {
            let instance = c_string(instance)?;
            // SAFETY: the program is valid, and copies the C string.
            self.check(unsafe {
                function!(self, nvrtcAddNameExpression)(program.1, instance.as_ptr())
            })?;
        }
        // SAFETY: the program is valid, and there are that many C strings.
        let compiled = unsafe {
            function!(self, nvrtcCompileProgram)(
                program.1,
                pointers.len() as i32,
                pointers.as_ptr(),
            )
        };
        let log = program
            .text(function!(self, nvrtcGetProgramLogSize), function!(self, nvrtcGetProgramLog))?;
        let log = log.trim_end().to_owned();
        match self.check(compiled) {
            Ok(()) => Ok((program, log)),
            Err(error) if log.is_empty() => Err(error),
            // The device headers use this to name the line of each wait.
            Err(_) if self.version < (12, 9) && log.contains("__builtin_FILE") => {
                let (major, minor) = self.version;
                let reason = format!(
                    "gpu_sync.cuh needs NVRTC 12.9 or later, and this is {major}.{minor}. Install a \
                     later one, or compile the source with nvcc"
                );
                Err(Error::Unsupported { feature: FEATURE, reason })
            }
            Err(_) => Err(failure(log)),
        }
    }

    fn check(&self, result: nvrtcResult) -> Result<()> {
        if result == nvrtcResult::NVRTC_SUCCESS {
            return Ok(());
        }
        // SAFETY: it gives a static C string for any value.
        let name = unsafe { CStr::from_ptr(function!(self, nvrtcGetErrorString)(result)) };
        let reason = format!("NVRTC failed with {}", name.to_string_lossy());
        Err(Error::Unsupported { feature: FEATURE, reason })
    }
}

impl RawProgram<'_> {
    /// `size_of` gives the size of the text that `text_of` writes.
    fn text(&self, size_of: SizeOf, text_of: TextOf) -> Result<String> {
        let Self(compiler, program) = *self;
        let mut size = 0;
        // SAFETY: the program is valid, and `size` is writable.
        compiler.check(unsafe { size_of(program, &mut size) })?;
        let mut text = vec![0u8; size.max(1)];
        // SAFETY: the program is valid, and there is room for its text.
        compiler.check(unsafe { text_of(program, text.as_mut_ptr().cast()) })?;
        Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into())
    }
}

impl Drop for RawProgram<'_> {
    fn drop(&mut self) {
        if let Ok(destroy) = self.0.table.nvrtcDestroyProgram()
            && !self.1.is_null()
        {
            // SAFETY: the program is valid, and is not used again.
            unsafe { destroy(&mut self.1) };
        }
    }
}
