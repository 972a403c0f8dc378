//! Finding and warming up foreign kernels, which are unchanged `__global__` functions.

#![allow(unsafe_code)]

use super::name::{self, Name};
use super::{Declared, Function, Layout, Module};
use crate::base::abi;
use crate::base::shape::Shape;
use crate::driver::{
    Attribute, Current, FunctionAttributes, LaunchConfig, RawAttribute, RawFunction, RawStream,
    none_if_invalid,
};
use crate::error::{Error, Result};

/// What `#[foreign(…)]` says. Each key is a method.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Foreign {
    /// The C++ names to look for. If there are none, the declared name is used.
    names: Vec<&'static str>,
    has_variants: bool,
    pub(super) waits: bool,
    pub(super) is_cooperative: bool,
    pub(super) is_dependent: bool,
    pub(crate) launches_children: bool,
}

#[allow(missing_docs)]
impl Foreign {
    pub fn name(self, name: &'static str) -> Self {
        Self { names: vec![name], ..self }
    }

    pub fn variants<const N: usize>(self, patterns: [&'static str; N]) -> Self {
        const { assert!(N > 0, "`variants` needs at least one name") };
        Self { names: patterns.into(), has_variants: true, ..self }
    }

    pub fn waits(self) -> Self {
        Self { waits: true, ..self }
    }

    pub fn cooperative(self) -> Self {
        Self { is_cooperative: true, ..self }
    }

    pub fn dependent(self) -> Self {
        Self { is_dependent: true, ..self }
    }

    pub fn launches_children(self) -> Self {
        Self { launches_children: true, ..self }
    }
}

/// All that a declaration says of a foreign kernel.
#[derive(Debug)]
pub(crate) struct ForeignDeclaration {
    pub(crate) kernel: &'static str,
    pub(crate) foreign: Foreign,
    pub(crate) parameters: Vec<Declared>,
    /// The block shape from `#[requires(threads = …)]`.
    pub(crate) threads: Option<Shape>,
}

impl Module {
    /// Finds the functions that a declaration names, checks it, and readies them for their first
    /// launches.
    pub(crate) fn foreign(&self, declaration: &ForeignDeclaration) -> Result<Vec<Function>> {
        let ForeignDeclaration { kernel, ref foreign, ref parameters, .. } = *declaration;
        let gpu = self.gpu();
        let wrong = |reason| Error::Declaration { kernel, reason };
        let mut found = Vec::new();
        for (name, raw) in self.choose(kernel, foreign).map_err(wrong)? {
            let layout =
                Layout::of_foreign(parameters, foreign, raw.parameters(), &name.parameters())
                    .map_err(|reason| wrong(format!("{reason}, in `{}`", name.signature)))?;
            found.push((name, raw, layout));
        }
        if foreign.launches_children {
            gpu.splits().admit_dynamic_parallelism(&self.0.name, true)?;
        }

        let current = gpu.enter()?;
        let stream = gpu.whole_device().lease_stream(gpu, 0)?;
        let prepare = |raw: &RawFunction| {
            Ok((raw.clone(), self.warm_up(&current, &stream, declaration, raw)?))
        };
        let prepared: Vec<_> = gpu.admission().sync_call("loading a foreign kernel", || {
            let with_copy = |&(name, raw, _): &(&Name, &RawFunction, Layout)| {
                let copy = self.0.rewritten.copies.get(&name.symbol);
                Ok((prepare(raw)?, copy.map(prepare).transpose()?))
            };
            found.iter().map(with_copy).collect()
        })?;
        let functions =
            found.into_iter().zip(prepared).map(|((name, _, layout), (prepared, bounded))| {
                Function::new(self, kernel, Some(name.clone()), &prepared, bounded.as_ref(), layout)
            });
        functions.collect()
    }

    fn choose(&self, kernel: &str, foreign: &Foreign) -> Result<Vec<&(Name, RawFunction)>, String> {
        let functions = &self.0.foreign;
        let names = functions.iter().map(|(name, _)| name);
        if self.0.is_single_function && functions.len() == 1 {
            return Ok(vec![&functions[0]]);
        }
        if !foreign.has_variants {
            let index = name::choose(names, foreign.names.first().unwrap_or(&kernel))?;
            return Ok(vec![&functions[index]]);
        }
        let is_missing = |wanted: &&&str| !names.clone().any(|name| name.matches(wanted));
        if let Some(missing) = foreign.names.iter().find(is_missing) {
            return Err(name::describe_miss(names, missing));
        }
        let is_wanted = |name: &Name| foreign.names.iter().any(|wanted| name.matches(wanted));
        Ok(functions.iter().filter(|(name, _)| is_wanted(name)).collect())
    }

    /// A kernel's first launch waits for all running kernels if it needs memory for `printf`,
    /// `assert`, `malloc` or a large stack. No launch of a foreign kernel is known to be harmless,
    /// but uploading a graph that holds it does the same setup, and runs nothing.
    ///
    /// A kernel may allow just one block size (`.reqntid`), which the driver reveals only by
    /// refusing the others. The driver reads a block of one thread as that size, so the search
    /// starts with two.
    fn warm_up(
        &self,
        current: &Current<'_>,
        stream: &RawStream,
        declaration: &ForeignDeclaration,
        function: &RawFunction,
    ) -> Result<FunctionAttributes> {
        let traits = self.0.grant_permissions(current, function)?;
        let grid = traits.cluster.unwrap_or(1.into());
        let cluster = traits.needs_cluster.then(|| RawAttribute::from(Attribute::Cluster(grid)));
        let in_warps = (32..=traits.max_threads).step_by(32).map(Shape::from);
        let small = traits.max_threads.min(2).into();
        let shapes = declaration.threads.into_iter().chain([small]).chain(in_warps);
        for (refusals, threads) in shapes.enumerate() {
            let attributes = cluster.as_slice();
            let config =
                LaunchConfig { grid, threads, dynamic_shared_memory: 0, attributes, stream };
            // SAFETY: the launch is only captured, and its parameters have been checked to fit.
            let launch = || unsafe {
                self.gpu().context().launch(function, &config, &[0; abi::MAX_PARAMETER_BYTES])
            };
            let (launched, graph) = current.capture(stream, launch)?;
            let uploaded = graph.and_then(|mut graph| {
                let uploaded = current.instantiate(&mut graph, self.gpu().utility_stream());
                uploaded.and(current.destroy_graph(&mut graph))
            });
            if none_if_invalid(launched)?.is_some() {
                let is_only = refusals > usize::from(declaration.threads.is_some());
                let only_threads = is_only.then_some(threads);
                return uploaded.map(|()| FunctionAttributes { only_threads, ..traits });
            }
        }
        let reason = "it allows only one shape of block. Give that with `#[requires(threads = …)]`";
        Err(Error::Declaration { kernel: declaration.kernel, reason: reason.into() })
    }
}
