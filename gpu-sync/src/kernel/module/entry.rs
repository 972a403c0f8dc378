//! Entries: the `__global__` functions that `GPU_SYNC_KERNEL` generates, each with a record of its
//! signature.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::slice;

use super::{Declared, Function, Layout, Loaded, Module, Prepared};
use crate::base::abi;
use crate::driver::{Current, LaunchConfig, RawFunction};
use crate::error::{Error, Result};

#[derive(Debug)]
pub(super) struct Entry {
    prepared: Prepared,
    bounded: Option<Prepared>,
    pub(super) signature: abi::Signature,
}

impl Loaded {
    pub(super) fn load_entry(
        &self,
        current: &Current<'_>,
        name: &str,
        raw: RawFunction,
    ) -> Result<Entry> {
        let signature = self.read_signature(current, name)?;
        let prepare = |raw: RawFunction| {
            let traits = self.grant_permissions(current, &raw)?;
            Ok((raw.without_leading_padding(), traits))
        };
        let copy = self.rewritten.copies.get(&[abi::KERNEL_PREFIX, name].concat()).cloned();
        Ok(Entry { prepared: prepare(raw)?, bounded: copy.map(prepare).transpose()?, signature })
    }

    /// A kernel's first launch waits for all running kernels if it needs memory for `printf`,
    /// `malloc` or a large stack. So each entry is launched once now, with a parameter that makes
    /// it return.
    pub(super) fn warm_up(&self, current: &Current<'_>) -> Result<()> {
        let stream = self.gpu.utility_stream();
        let parameter = abi::warm_up_parameter();
        let one = 1.into();
        let config = LaunchConfig {
            grid: one,
            threads: one,
            dynamic_shared_memory: 0,
            attributes: &[],
            stream,
        };
        let mut functions = self
            .entries
            .values()
            .flat_map(|entry| [&entry.prepared].into_iter().chain(&entry.bounded));
        let launched = functions.try_for_each(|(raw, _)| {
            // SAFETY: the entry's version has been checked, so its parameter is no larger than this
            // one, which makes it touch nothing. The module is kept until the wait below has ended.
            unsafe { self.gpu.context().launch(raw, &config, &parameter) }
        });
        launched.and(current.synchronize(stream))
    }

    fn read_signature(&self, current: &Current<'_>, kernel: &str) -> Result<abi::Signature> {
        let bytes = self.read_global(current, &[abi::SIGNATURE_PREFIX, kernel].concat())?;
        let signature = bytes.and_then(|bytes| bytemuck::try_pod_read_unaligned(&bytes).ok());
        signature.filter(|signature: &abi::Signature| signature.version == abi::VERSION).ok_or_else(
            || Error::Image {
                image: self.name.clone(),
                reason: format!(
                    "`{kernel}` was compiled against another version of gpu_sync.cuh. Use the \
                 headers that come with this crate"
                ),
            },
        )
    }

    /// The contents of a `__device__` variable, if there is one.
    pub(super) fn read_global(
        &self,
        current: &Current<'_>,
        symbol: &str,
    ) -> Result<Option<Vec<u8>>> {
        let symbol = CString::new(symbol).unwrap_or_default();
        let Some((address, bytes)) = current.global(self.raw(), &symbol)? else { return Ok(None) };
        let staging = self.gpu.pinned_pool().take(current, bytes)?;
        let stream = self.gpu.utility_stream();
        // SAFETY: both ranges have that many bytes. The staging block is kept until the copy has
        // ended, and is leaked if that is not known.
        unsafe { current.copy(address, staging.address(), bytes, stream) }?;
        if let Err(error) = current.synchronize(stream) {
            std::mem::forget(staging);
            return Err(error);
        }
        // SAFETY: the copy has filled that many bytes, and has ended.
        Ok(Some(unsafe { slice::from_raw_parts(staging.start().cast().as_ptr(), bytes) }.to_vec()))
    }
}

impl Module {
    /// Finds an entry, and checks its declaration.
    pub(crate) fn entry(&self, kernel: &'static str, parameters: &[Declared]) -> Result<Function> {
        let wrong = |reason| Error::Declaration { kernel, reason };
        let Entry { prepared, bounded, signature } =
            self.0.entries.get(kernel).ok_or_else(|| wrong(self.describe_miss(kernel)))?;
        let bytes = prepared.0.parameters().first().map_or(0, |only| only.end);
        let layout = Layout::of_entry(parameters, signature, bytes).map_err(wrong)?;
        Function::new(self, kernel, None, prepared, bounded.as_ref(), layout)
    }

    fn describe_miss(&self, kernel: &str) -> String {
        if self.0.foreign.iter().any(|(name, _)| name.matches(kernel)) {
            return "it is a `__global__` function, so declare it `#[foreign]`".into();
        }
        let names: Vec<_> = self.0.entries.keys().map(String::as_str).collect();
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        format!("no GPU_SYNC_KERNEL in the image `{}` has that name. It has {names}", self.0.name)
    }
}
