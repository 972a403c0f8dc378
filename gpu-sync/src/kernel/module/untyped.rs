//! What a module can say of a kernel that has no declaration.

use super::signature::Compiled;
use super::{Module, name};
use crate::error::{Error, Result};
use crate::primitives::parameter::Element;

/// A kernel that has been found by its name.
#[derive(Debug)]
pub(crate) enum Found<'a> {
    /// A `GPU_SYNC_KERNEL`, with the kind and the element of each parameter.
    Entry { parameters: Vec<(&'a str, Element)>, answer: Element },
    /// A `__global__` function, with the size of each parameter. `types` is its parameter list as
    /// C++ spells it, if its symbol gives that.
    Foreign { sizes: Vec<usize>, types: Option<&'a str> },
}

impl Module {
    /// The names of its kernels, for [`untyped::Kernel`](crate::untyped::Kernel). A foreign one has
    /// its namespaces and template arguments.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open_foreign()?;
    /// assert!(kernels.scale.module().kernel_names().any(|name| name == "ops::scale<float>"));
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        let foreign = self.0.foreign.iter().map(|(name, _)| name.plain.as_str());
        self.0.entries.keys().map(String::as_str).chain(foreign)
    }

    pub(crate) fn find_untyped(&self, kernel: &'static str) -> Result<Found<'_>> {
        let wrong = |reason| Error::Declaration { kernel, reason };
        if let Some(entry) = self.0.entries.get(kernel) {
            let signature = &entry.signature;
            let records = signature.parameters.iter().take(signature.parameter_count as usize);
            let parameters = records.map(|record| {
                Compiled::from_record(record).map(|found| (found.kind, found.element))
            });
            let answer = Element::recorded(signature.answer_class, signature.answer_size);
            let found = parameters.collect::<Option<_>>().zip(answer);
            return found
                .map(|(parameters, answer)| Found::Entry { parameters, answer })
                .ok_or_else(|| wrong("the image's record of its parameters is corrupt".into()));
        }
        let names = self.0.foreign.iter().map(|(name, _)| name);
        let index = name::choose(names, kernel).map_err(|reason| {
            let entries = Vec::from_iter(self.0.entries.keys().map(|name| format!("`{name}`")));
            wrong(match entries.is_empty() {
                true => reason,
                false => format!("{reason}. The GPU_SYNC_KERNELs are {}", entries.join(", ")),
            })
        })?;
        let (name, raw) = &self.0.foreign[index];
        let list = name.signature.strip_prefix(&name.plain);
        Ok(Found::Foreign {
            sizes: raw.parameters().iter().map(ExactSizeIterator::len).collect(),
            types: list.and_then(|list| list.strip_prefix('(')?.strip_suffix(')')),
        })
    }
}
