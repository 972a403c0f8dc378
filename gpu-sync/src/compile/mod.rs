//! Compiling CUDA C++ at run time, with NVRTC.

#![allow(unsafe_code)]

mod cache;
mod extern_c;
mod includes;

use std::path::{self, Path, PathBuf};
use std::{env, fs, io};

use gpu_sync_ptx::rewrite::MARKS_MACRO;

use self::cache::{Cache, Key};
use crate::driver::nvrtc::{Compiler, Input};
use crate::error::{Error, Result};
use crate::kernel::module::Module;
use crate::runtime::device::Gpu;

/// The name and the text of each device header, and of each stand-in for a standard one.
const HEADERS: &[(&str, &str)] = &include!(concat!(env!("OUT_DIR"), "/headers.rs"));

/// CUDA C++ source, to be compiled at run time. It needs the feature `nvrtc`, and NVIDIA's NVRTC
/// library, but no nvcc.
///
/// With NVRTC 12.9 or later, the source can include `<gpu_sync.cuh>`. NVRTC has no standard library,
/// so of that there is only what the header needs: most of `<cstdint>`, and a little of
/// `<type_traits>` and `<utility>`.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::untyped::Kernel;
/// use gpu_sync::{Blocks, Program};
///
/// let source = "
///     #include <gpu_sync.cuh>
///     __device__ void fill(gpu_sync::Span<int> x) { x[threadIdx.x] = VALUE; }
///     GPU_SYNC_KERNEL(fill);";
/// let module = Program::new("fill.cu", source).define("VALUE", "7").load(gpu)?;
/// let fill = Kernel::find(&module, "fill")?.plan(&stream, Blocks::new(1).threads(2))?;
/// let mut x = stream.zeroed::<i32>(2)?;
/// // SAFETY: the kernel touches only its span.
/// unsafe { fill.call(&[(&mut x).into()]) }?.launch()?;
/// assert_eq!(stream.download(&x)?, [7, 7]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
///
/// The PTX is kept on disk, and used again while the source, its headers, the options and NVRTC's
/// version stay the same. The oldest entries go once the cache holds 256 MiB.
///
/// | Variable | Effect |
/// |---|---|
/// | `GPU_SYNC_NVRTC` | The folder of the NVRTC library. It overrides [`nvrtc_in`](Self::nvrtc_in) |
/// | `GPU_SYNC_CACHE` | The cache's folder, or `off`. The default is `gpu-sync` in the user's cache folder |
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias("NVRTC", "nvrtcCompileProgram", "JIT"))]
pub struct Program {
    file: String,
    source: String,
    options: Vec<String>,
    instances: Vec<String>,
    includes: Vec<PathBuf>,
    system_includes: Vec<PathBuf>,
    nvrtc: Option<PathBuf>,
    cache: Option<PathBuf>,
}

/// What a [`Program`] compiles to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ptx {
    /// The PTX, with its source lines, and with the types of `extern "C"` kernels in comments.
    pub text: String,
    /// The compiler's warnings, if any.
    pub warnings: String,
    /// Whether it came from the cache.
    pub was_cached: bool,
}

impl Program {
    /// `file` is what reports call the source. `#include "…"` looks in its folder.
    pub fn new(file: &str, source: &str) -> Self {
        Self {
            file: file.into(),
            source: source.into(),
            options: Vec::new(),
            instances: Vec::new(),
            includes: Vec::new(),
            system_includes: Vec::new(),
            nvrtc: None,
            cache: cache::default_folder(),
        }
    }

    /// Defines a macro.
    pub fn define(self, name: &str, value: &str) -> Self {
        self.option(&format!("-D{name}={value}"))
    }

    /// Passes an option to NVRTC, such as `--use_fast_math`. `-std=` and `-arch=` replace the
    /// defaults, and `-I` does what [`include`](Self::include) does.
    pub fn option(mut self, option: &str) -> Self {
        match ["-I", "--include-path="].iter().find_map(|flag| option.strip_prefix(flag)) {
            Some(folder) => self.includes.push(folder.trim_start_matches([' ', '=']).into()),
            None => self.options.push(option.into()),
        }
        self
    }

    /// Looks for headers in `folder`. The cache notices any change to those that are included.
    pub fn include(mut self, folder: impl Into<PathBuf>) -> Self {
        self.includes.push(folder.into());
        self
    }

    /// Looks for headers in `folder`, such as the toolkit's, that change only when they are installed
    /// again. The cache does not read them, and notices only when the folder itself is modified.
    /// A report of a wait in such a header names the line that called it.
    pub fn system_include(mut self, folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        let folder = path::absolute(&folder).unwrap_or(folder);
        self.system_includes.push(folder.components().collect());
        self
    }

    /// Compiles an instance of a `__global__` template, such as `ops::scale<float, 4>`.
    #[doc(alias = "nvrtcAddNameExpression")]
    pub fn instantiate(mut self, kernel: &str) -> Self {
        self.instances.push(kernel.into());
        self
    }

    /// Keeps the PTX in `folder`, or nowhere, whatever `GPU_SYNC_CACHE` says.
    pub fn cache_in(self, folder: Option<PathBuf>) -> Self {
        Self { cache: folder, ..self }
    }

    /// Loads NVRTC from `folder`, and not from the system's library path.
    ///
    /// # Safety
    ///
    /// Any library in `folder` that has NVRTC's name is NVIDIA's.
    pub unsafe fn nvrtc_in(self, folder: impl Into<PathBuf>) -> Self {
        Self { nvrtc: Some(folder.into()), ..self }
    }

    /// Compiles it for `gpu`, and loads the result. Its [spin loops](crate::SpinLoops) get deadlines.
    ///
    /// # Errors
    ///
    /// As for [`compile_for`](Self::compile_for) and [`Module::from_bytes`].
    pub fn load(&self, gpu: Gpu) -> Result<Module> {
        let ptx = self.compile_for(gpu)?;
        // SAFETY: NVRTC made the text, and the cache has checked its copy against a digest.
        unsafe { Module::from_bytes(gpu, &self.file, ptx.text.as_bytes()) }
    }

    /// Compiles it for `gpu`'s architecture, and for the simulator if that is what `gpu` is.
    ///
    /// # Errors
    ///
    /// As for [`compile`](Self::compile).
    pub fn compile_for(&self, gpu: Gpu) -> Result<Ptx> {
        let architecture = gpu.limits().compute_capability();
        match gpu.is_simulated() {
            true => self.clone().option("-DGPU_SYNC_SIMULATOR").compile(architecture),
            false => self.compile(architecture),
        }
    }

    /// Compiles it for a compute capability. That needs no GPU.
    ///
    /// ```
    /// let broken = gpu_sync::Program::new("broken.cu", "__global__ void f() { g(); }");
    /// assert!(broken.compile((9, 0)).unwrap_err().to_string().contains("broken.cu(1): error"));
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::Compile`], with the compiler's messages.
    /// - [`Error::Unsupported`] if NVRTC cannot be loaded, or is too old for the device header.
    pub fn compile(&self, compute_capability: (u32, u32)) -> Result<Ptx> {
        let variable = env::var_os("GPU_SYNC_NVRTC").filter(|folder| !folder.is_empty());
        let folder = variable.map(PathBuf::from).or_else(|| self.nvrtc.clone());
        // SAFETY: the caller of `nvrtc_in` vouches for its folder. The variable is trusted as the
        // system's library path is.
        let compiler = unsafe { Compiler::load(folder.as_deref()) }?;
        let options = self.options_for(compute_capability);
        let entry = self.cache.as_deref().map(Cache::new).zip(self.key(&compiler, &options));
        if let Some(ptx) = entry.as_ref().and_then(|(cache, key)| cache.get(key)) {
            return Ok(ptx);
        }
        let ptx = self.run(&compiler, &options)?;
        // A header that was edited meanwhile may not be the one that was compiled.
        if let Some((cache, key)) = entry
            && self.key(&compiler, &options).as_ref() == Some(&key)
        {
            // A cache that cannot be written only makes the next compile slow.
            let _ = cache.put(&key, &ptx);
        }
        Ok(ptx)
    }

    fn options_for(&self, (major, minor): (u32, u32)) -> Vec<String> {
        let defaults = [
            (format!("-arch=compute_{major}{minor}"), ["-arch", "--gpu-architecture"]),
            ("-std=c++17".into(), ["-std", "--std"]),
            ("-lineinfo".into(), ["-lineinfo", "--generate-line-info"]),
            // NVRTC takes a `constexpr` function for the host's, and refuses it.
            ("-default-device".into(), ["-default-device", "--device-as-default"]),
        ];
        let is_given = |names: &[&str]| {
            self.options.iter().any(|option| names.iter().any(|name| option.starts_with(name)))
        };
        let kept = defaults.into_iter().filter(|(_, names)| !is_given(names));
        // Without the marks, loading cannot give a `GPU_SYNC_KERNEL`'s own spin loops deadlines.
        let marks = format!("-D{MARKS_MACRO}");
        kept.map(|(option, _)| option).chain([marks]).chain(self.options.iter().cloned()).collect()
    }

    /// `None` if there is no telling which headers the source reads.
    fn key(&self, compiler: &Compiler, options: &[String]) -> Option<Key> {
        let names_a_header =
            |option: &String| option.starts_with("-include") || option.starts_with("--pre-include");
        if options.iter().any(names_a_header) {
            return None;
        }
        let headers = includes::read_all(Path::new(&self.file), &self.source, &self.includes)?;
        let modified = |folder| fs::metadata(folder).and_then(|found| found.modified()).ok();
        let system = self.system_includes.iter().map(|folder| (folder, modified(folder)));
        let Self { file, instances, includes, .. } = self;
        let settings =
            (compiler.version, file, options, instances, includes, Vec::from_iter(system));
        let settings = format!("{} {settings:?} {:?}", env!("CARGO_PKG_VERSION"), headers.keys());
        let own = HEADERS.iter().flat_map(|&(name, text)| [name, text]);
        let texts = [&settings, &self.source].into_iter().map(String::as_str).chain(own);
        Some(Key::of(texts.map(str::as_bytes).chain(headers.values().map(Vec::as_slice))))
    }

    fn run(&self, compiler: &Compiler, options: &[String]) -> Result<Ptx> {
        let Self { file, source, instances, .. } = self;
        // NVRTC can take headers from memory, but does not resolve relative paths between those.
        let headers = write_headers().map_err(|error| Error::Compile {
            file: file.clone(),
            log: format!("the device headers cannot be written to a temporary folder: {error}"),
        })?;
        let given = self.includes.iter().chain(&self.system_includes).map(PathBuf::as_path);
        let folders = [headers.path()].into_iter().chain(given);
        let mut options = options.to_vec();
        options.extend(folders.map(|folder| format!("-I{}", folder.display())));
        options.push("--pre-include=nvrtc_prelude.h".into());
        let input = Input { file, source, options: &options, instances };
        let (mut text, warnings) = compiler.compile(&input)?;
        text += &extern_c::note_types(compiler, &input, &text);
        Ok(Ptx { text: self.mark_system_headers(text), warnings, was_cached: false })
    }

    /// Reports pass over the lines of system headers, which they know by their paths. So this spells
    /// the same paths from a folder that they know.
    fn mark_system_headers(&self, ptx: String) -> String {
        let mark = |ptx: String, folder: &PathBuf| {
            let folder = folder.display();
            ptx.replace(&format!(" \"{folder}/"), &format!(" \"/usr/include/../..{folder}/"))
        };
        self.system_includes.iter().fold(ptx, mark)
    }
}

fn write_headers() -> io::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    for (name, text) in HEADERS {
        let path = folder.path().join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, text)?;
    }
    Ok(folder)
}
