//! The public builder, and the order of the steps behind it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{fs, process};

use crate::architecture::Selection;
use crate::archive::Parts;
use crate::cargo::{self, Package};
use crate::ccbin::Ccbin;
use crate::compile::{Compiler, Fatbin};
use crate::nvcc::Nvcc;
use crate::simulated::Simulated;
use crate::slots::JobSlot;
use crate::source::Source;
use crate::{Error, embed, foreign};

/// Builds one image: CUDA source files, compiled into a fatbin and embedded in the package.
///
/// Source is compiled as C++17 with `-O3`, and can include `<gpu_sync.cuh>`. Relative paths
/// start at the package's root.
///
/// ```no_run
/// gpu_sync_build::Kernels::new("stencil")
///     .file("src/stencil.cu")
///     .include("include")
///     .define("RADIUS", "2")
///     .flag("-lineinfo")
///     .architectures(["sm_80", "sm_90"])
///     .compile();
/// ```
#[derive(Clone, Debug)]
pub struct Kernels {
    name: String,
    source: Source,
    flags: Vec<String>,
    architectures: Option<Vec<String>>,
    device_link: bool,
    bounds_waits: bool,
}

impl Kernels {
    /// Starts an image. `name` is that of its module in `gpu_sync::kernels!`, so it must be an
    /// ASCII Rust identifier, and unique in the package.
    #[must_use]
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            source: Source::default(),
            flags: Vec::new(),
            architectures: None,
            device_link: false,
            bounds_waits: true,
        }
    }

    /// Adds a source file. An image of several files is [device-linked](Self::device_link).
    pub fn file(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.files([path])
    }

    /// Adds source files, as [`file`](Self::file) does.
    pub fn files(&mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> &mut Self {
        for path in paths {
            self.source.file(path.as_ref());
        }
        self
    }

    /// Adds a source file that is not compiled for the simulator, which then lacks its kernels.
    pub fn gpu_only_file(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.source.file(path.as_ref()).is_gpu_only = true;
        self
    }

    /// Adds an unchanged source file or header, and names the `__global__` functions in it that
    /// are to be launched. Each is compiled, even a template instance that nothing else uses.
    ///
    /// A name is written as C++ at the end of the file would write it. A cast picks an overload.
    ///
    /// ```no_run
    /// gpu_sync_build::Kernels::new("ops")
    ///     .foreign_file("vendor/ops.cuh", ["spin", "ops::scale<float, 4>"])
    ///     .foreign_file("vendor/fill.cu", ["static_cast<void (*)(int*, int)>(fill)"])
    ///     .compile();
    /// ```
    pub fn foreign_file(
        &mut self,
        path: impl AsRef<Path>,
        kernels: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> &mut Self {
        let names = kernels.into_iter().map(|name| name.as_ref().to_owned());
        self.source.file(path.as_ref()).foreign_kernels.extend(names);
        self
    }

    /// Adds a [foreign file](Self::foreign_file) that is not compiled for the simulator, which
    /// then lacks its kernels.
    pub fn gpu_only_foreign_file(
        &mut self,
        path: impl AsRef<Path>,
        kernels: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> &mut Self {
        self.gpu_only_file(&path).foreign_file(path, kernels)
    }

    /// Adds a folder to search for headers, after those added before it.
    pub fn include(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.source.includes.push(folder.as_ref().to_owned());
        self
    }

    /// Defines a macro as `value`, or as 1 if that is `None`. The value needs no escaping.
    pub fn define<'a>(&mut self, name: &str, value: impl Into<Option<&'a str>>) -> &mut Self {
        self.source.defines.push(match value.into() {
            Some(value) => format!("{name}={value}"),
            None => name.to_owned(),
        });
        self
    }

    /// Passes one argument to nvcc as it is, when compiling and when linking. A `-std` or `-O`
    /// flag replaces the default.
    pub fn flag(&mut self, flag: impl Into<String>) -> &mut Self {
        self.flags.push(flag.into());
        self
    }

    /// Sets the GPUs to compile for, in place of any earlier list.
    ///
    /// | Name | Code in the image |
    /// |---|---|
    /// | `sm_90` | Machine code. The newest such name also gets PTX, so later GPUs can run it |
    /// | `sm_90a`, `sm_100f` | Machine code for one chip or one family, and no PTX |
    /// | `compute_90` | PTX, which the driver compiles when it loads the image |
    /// | `native` | As `sm_…`, for each GPU of the machine that builds |
    /// | `all` | As `sm_…`, for each GPU from Turing on that nvcc knows |
    /// | `none` | No code for a GPU. Only the simulator can run the image |
    ///
    /// Without this call the list comes from the variable `GPU_SYNC_ARCHITECTURES`, separated by
    /// commas. The default is the shortest list that runs well on every GPU from Turing on that
    /// nvcc knows.
    pub fn architectures(&mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> &mut Self {
        self.architectures = Some(names.into_iter().map(|name| name.as_ref().to_owned()).collect());
        self
    }

    /// Sets whether even a single file is compiled as relocatable code and linked with the device
    /// runtime, as kernels that launch kernels need. Off by default.
    ///
    /// A linked image holds no PTX, so its [`architectures`](Self::architectures) must cover
    /// every GPU that is to run it.
    #[doc(alias = "rdc", alias = "dlink", alias = "cudadevrt")]
    pub fn device_link(&mut self, device_link: bool) -> &mut Self {
        self.device_link = device_link;
        self
    }

    /// Sets whether the kernels' own spin loops, such as `grid.sync()`, get deadlines. On by default.
    ///
    /// Each kernel that has such a loop then gets a rewritten copy, which its plans launch. The
    /// kernels that were compiled keep their machine code.
    pub fn bound_waits(&mut self, bounds_waits: bool) -> &mut Self {
        self.bounds_waits = bounds_waits;
        self
    }

    /// Builds and embeds the image. On failure, prints why and ends the build script with
    /// status 1.
    pub fn compile(&self) {
        if let Err(error) = self.try_compile() {
            eprintln!("error: cannot build the kernel image `{}`: {error}", self.name);
            process::exit(1);
        }
    }

    /// Builds and embeds the image. nvcc's warnings become Cargo's.
    ///
    /// # Errors
    ///
    /// Fails if an option is invalid, if nvcc or gpu-sync's headers cannot be found, or if the
    /// source does not compile. [`Error`] lists the cases.
    pub fn try_compile(&self) -> Result<(), Error> {
        /// A second image of the same name would overwrite the first one's files.
        static NAMES_IN_USE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let names_in_use = || NAMES_IN_USE.lock().unwrap_or_else(PoisonError::into_inner);

        if !is_identifier(&self.name) {
            return Err(Error::InvalidName { name: self.name.clone() });
        }
        if self.source.files.is_empty() {
            return Err(Error::NoFiles);
        }
        if !names_in_use().insert(self.name.clone()) {
            return Err(Error::DuplicateName { name: self.name.clone() });
        }
        // After a failure the script may try again with other options.
        self.build().inspect_err(|_| {
            names_in_use().remove(&self.name);
        })
    }

    fn build(&self) -> Result<(), Error> {
        let _slot = JobSlot::acquire();
        let package = Package::current()?;
        let headers = cargo::device_headers()?;
        embed::forget_earlier_runs(&package);
        let folder = package.output.join(&self.name);
        let parts =
            self.build_parts(&package.root, &folder, headers, cargo::simulator_is_used())?;
        embed::write_image(&package, &self.name, &parts)
    }

    /// Builds in `folder`, with relative paths starting at `root`.
    pub(crate) fn build_parts(
        &self,
        root: &Path,
        folder: &Path,
        headers: PathBuf,
        is_simulated: bool,
    ) -> Result<Parts, Error> {
        if self.source.files.is_empty() {
            return Err(Error::NoFiles);
        }
        let mut source = self.source.clone();
        source.includes.push(headers);
        let selection = Selection::choose(self.architectures.as_deref())?;
        let device_link = self.device_link || source.files.len() > 1;
        if device_link && !selection.is_none() {
            selection.check_linkable()?;
        }

        fs::create_dir_all(folder).map_err(Error::io("create", folder))?;
        foreign::wrap(&mut source, root, folder)?;
        let has_ptx = is_simulated && source.simulated_files().next().is_some();
        let nvcc = match (has_ptx || !selection.is_none()).then(Nvcc::find) {
            // docs.rs has no toolkit, and documentation needs no device code.
            Some(Err(_)) if cargo::is_docs_build() => None,
            found => found.transpose()?,
        };
        let Some(nvcc) = nvcc else { return Ok(Parts::default()) };
        let ccbin = Ccbin::choose(&self.flags)?;
        let compiler = Compiler {
            nvcc: &nvcc,
            ccbin: &ccbin,
            source: &source,
            flags: &self.flags,
            device_link,
            bounds_waits: self.bounds_waits,
        };

        // The environment's list does not count, so that tests run the same code everywhere.
        let target = selection.simulated_target(self.architectures.is_some());
        let fatbin = self.build_fatbin(compiler, selection, root, folder, is_simulated)?;
        let simulated = Simulated { compiler, target: &target, has_fatbin: fatbin.is_some() };
        let simulated = if has_ptx { simulated.build(root, folder)? } else { Vec::new() };
        Ok(Parts { fatbin, simulated })
    }

    /// Builds the image's fatbin in `folder`, unless it is to have none.
    fn build_fatbin(
        &self,
        compiler: Compiler<'_>,
        selection: Selection,
        root: &Path,
        folder: &Path,
        is_simulated: bool,
    ) -> Result<Option<PathBuf>, Error> {
        if selection.is_none() {
            return Ok(None);
        }
        let mut architectures = match selection.resolve(compiler.nvcc, compiler.ccbin) {
            Err(Error::NoNativeGpu { .. }) if is_simulated => {
                let name = &self.name;
                cargo::warn(&format!(
                    "no GPU was found for the architecture `native`, so `{name}` cannot run on a \
                     GPU"
                ));
                return Ok(None);
            }
            resolved => resolved?,
        };
        if compiler.device_link {
            architectures = architectures.for_linking();
        }
        Fatbin { compiler, architectures: &architectures }.build(root, folder).map(Some)
    }
}

fn is_identifier(name: &str) -> bool {
    name != "_"
        && name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_must_be_identifiers() {
        assert!(["a", "_a", "Stencil_3d"].into_iter().all(is_identifier));
        for name in ["", "_", "3d", "my-kernels", "../up", "a b"] {
            let result = Kernels::new(name).file("a.cu").try_compile();
            assert!(matches!(result, Err(Error::InvalidName { .. })), "{name}");
        }
    }

    #[test]
    fn an_image_needs_a_file() {
        assert!(matches!(Kernels::new("empty").try_compile(), Err(Error::NoFiles)));
    }
}
