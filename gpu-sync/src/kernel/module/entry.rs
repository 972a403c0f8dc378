//! Entries: the `__global__` functions that `GPU_SYNC_KERNEL` generates, each with a record of its
//! signature.

#![allow(unsafe_code)]

use std::ffi::CString;

use super::{Declared, Function, Layout, Loaded, Module};
use crate::base::abi;
use crate::driver::{Current, FunctionAttributes, LaunchConfig, RawFunction};
use crate::error::{Error, Result};

#[derive(Debug)]
pub(super) struct Entry {
    raw: RawFunction,
    traits: FunctionAttributes,
    pub(super) signature: abi::Signature,
}

impl Loaded {
    pub(super) fn load_entry(
        &self,
        current: &Current<'_>,
        name: &str,
        raw: RawFunction,
    ) -> Result<Entry> {
        let raw = raw.without_leading_padding();
        let signature = self.read_signature(current, name)?;
        Ok(Entry { traits: self.grant_permissions(current, &raw)?, raw, signature })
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
        let launched = self.entries.values().try_for_each(|entry| {
            // SAFETY: the entry's version has been checked, so its parameter is no larger than this
            // one, which makes it touch nothing. The module is kept until the wait below has ended.
            unsafe { self.gpu.context().launch(&entry.raw, &config, &parameter) }
        });
        launched.and(current.synchronize(stream))
    }

    fn read_signature(&self, current: &Current<'_>, kernel: &str) -> Result<abi::Signature> {
        const BYTES: usize = size_of::<abi::Signature>();
        let other_version = || Error::Image {
            image: self.name.clone(),
            reason: format!(
                "`{kernel}` was compiled against another version of gpu_sync.cuh. Use the \
                 headers that come with this crate"
            ),
        };
        let symbol = CString::new([abi::SIGNATURE_PREFIX, kernel].concat()).unwrap_or_default();
        let Some((address, BYTES)) = current.global(self.raw(), &symbol)? else {
            return Err(other_version());
        };

        let staging = self.gpu.pinned_pool().take(current, BYTES)?;
        let stream = self.gpu.utility_stream();
        // SAFETY: both ranges have `BYTES` bytes. The staging block is kept until the copy has
        // ended, and is leaked if that is not known.
        unsafe { current.copy(address, staging.address(), BYTES, stream) }?;
        if let Err(error) = current.synchronize(stream) {
            std::mem::forget(staging);
            return Err(error);
        }
        // SAFETY: the copy has filled it, it is aligned, and any bytes are a `Signature`.
        let signature: abi::Signature = unsafe { staging.start().cast().read() };
        if signature.version == abi::VERSION { Ok(signature) } else { Err(other_version()) }
    }
}

impl Module {
    /// Finds an entry, and checks its declaration.
    pub(crate) fn entry(&self, kernel: &'static str, parameters: &[Declared]) -> Result<Function> {
        let wrong = |reason| Error::Declaration { kernel, reason };
        let Entry { raw, traits, signature } =
            self.0.entries.get(kernel).ok_or_else(|| wrong(self.describe_miss(kernel)))?;
        let bytes = raw.parameters().first().map_or(0, |only| only.end);
        let layout = Layout::of_entry(parameters, signature, bytes).map_err(wrong)?;
        Function::new(self, kernel, None, raw, *traits, layout)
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
