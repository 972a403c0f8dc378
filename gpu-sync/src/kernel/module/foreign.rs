//! Unchanged `__global__` functions.

#![allow(unsafe_code)]

use super::name::{self, Name};
use super::{Declared, Function, Layout, Module};
use crate::base::abi;
use crate::base::shape::Shape;
use crate::driver::{
    self, Attribute, Current, FunctionTraits, LaunchConfig, RawAttribute, RawFunction, RawStream,
};
use crate::error::{Error, Result};

/// What `#[foreign(…)]` says. Each key is a method.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Foreign {
    /// With none, the kernel has its declared name.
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
    /// The only shape of block that it can have.
    pub(crate) threads: Option<Shape>,
}

impl Module {
    /// Finds the functions that a declaration names, checks it, and readies them for their first
    /// launches.
    pub(crate) fn foreign(&self, declaration: &ForeignDeclaration) -> Result<Vec<Function>> {
        let ForeignDeclaration { kernel, ref foreign, ref parameters, .. } = *declaration;
        let (gpu, wrong) = (self.gpu(), |reason| Error::Declaration { kernel, reason });
        let check = |&index: &usize| {
            let (name, raw) = &self.0.foreign[index];
            let layout =
                Layout::of_foreign(parameters, foreign, raw.parameters(), &name.parameters());
            layout
                .map(|it| (name, raw, it))
                .map_err(|it| wrong(format!("{it}, in `{}`", name.signature)))
        };
        let found = self
            .choose(kernel, foreign)
            .map_err(wrong)?
            .iter()
            .map(check)
            .collect::<Result<Vec<_>>>()?;
        if foreign.launches_children {
            gpu.splits().admit_dynamic_parallelism(&self.0.name, true)?;
        }

        let (current, stream) = (gpu.enter()?, gpu.whole_device().lease_stream(gpu, 0)?);
        let functions = gpu.admission().sync_call("loading a foreign kernel", || {
            let ready = |(_, raw, _): &(_, &RawFunction, _)| {
                let mut traits = self.0.grant_permissions(&current, raw)?;
                self.prime(&current, &stream, declaration, raw, &mut traits)?;
                Ok(((*raw).clone(), traits))
            };
            found.iter().map(ready).collect::<Result<Vec<_>>>()
        })?;
        let new = |((name, _, layout), raw): ((&Name, _, _), _)| {
            Function::new(self, kernel, Some(name.clone()), raw, layout)
        };
        found.into_iter().zip(functions).map(new).collect()
    }

    fn choose(&self, kernel: &str, foreign: &Foreign) -> Result<Vec<usize>, String> {
        let names = self.0.foreign.iter().map(|(name, _)| name);
        if self.0.is_of_one_function && names.len() == 1 {
            return Ok(vec![0]);
        }
        if !foreign.has_variants {
            return name::choose(names, foreign.names.first().unwrap_or(&kernel))
                .map(|it| vec![it]);
        }
        if let Some(missing) =
            foreign.names.iter().find(|wanted| !names.clone().any(|it| it.matches(wanted)))
        {
            return Err(name::describe_miss(names, missing));
        }
        let is_wanted = |name: &Name| foreign.names.iter().any(|wanted| name.matches(wanted));
        Ok(names.enumerate().filter_map(|(index, name)| is_wanted(name).then_some(index)).collect())
    }

    /// A kernel's first launch waits for all others if it needs memory for `printf`, `assert`,
    /// `malloc` or a large stack. No launch of a foreign one is known to be harmless, but uploading
    /// a graph that holds it does the same work, and runs nothing.
    ///
    /// A kernel may allow just one size of block, which the driver reveals only by refusing the
    /// others. It takes a block of one thread to mean that size, so the first that is tried has
    /// two.
    fn prime(
        &self,
        current: &Current<'_>,
        stream: &RawStream,
        declaration: &ForeignDeclaration,
        function: &RawFunction,
        traits: &mut FunctionTraits,
    ) -> Result<()> {
        let grid = traits.cluster.unwrap_or(1.into());
        let cluster = traits.needs_cluster.then(|| RawAttribute::from(Attribute::Cluster(grid)));
        let in_warps = (32..=traits.max_threads).step_by(32).map(Shape::from);
        let shapes = declaration
            .threads
            .into_iter()
            .chain([traits.max_threads.min(2).into()])
            .chain(in_warps);
        for (refusals, threads) in shapes.enumerate() {
            let attributes = cluster.as_slice();
            let config =
                LaunchConfig { grid, threads, dynamic_shared_memory: 0, attributes, stream };
            // SAFETY: the launch is only captured, and its parameters have been checked to fit.
            let launch = || unsafe {
                self.gpu().context().launch(function, &config, &[0; abi::MAX_PARAMETER_BYTES])
            };
            let (launched, graph) = current.capture(stream, launch)?;
            let primed = graph.and_then(|mut graph| {
                let primed = current.instantiate(&mut graph, self.gpu().utility_stream());
                primed.and(current.destroy_graph(&mut graph))
            });
            if !launched.as_ref().is_err_and(driver::is_invalid_value) {
                traits.only_threads =
                    (refusals > usize::from(declaration.threads.is_some())).then_some(threads);
                return launched.and(primed);
            }
        }
        let reason = "it allows only one shape of block. Give that with `#[requires(threads = …)]`";
        Err(Error::Declaration { kernel: declaration.kernel, reason: reason.into() })
    }
}
