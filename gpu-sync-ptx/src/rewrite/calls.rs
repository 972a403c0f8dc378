//! Which of a module's functions wait or synchronise, by themselves or through those that they call.

use std::collections::{BTreeSet, HashMap};

use super::{Obstacle, PollSite, block_barrier, cluster, deadline, early_return, warp};
use crate::waits::{Search, Searched};
use crate::{Function, Instruction, Module, Opcode};

/// Functions of the driver and the device runtime that neither wait nor synchronise.
const HARMLESS_PREFIXES: [&str; 6] =
    ["vprintf", "malloc", "free", "__assertfail", "cuda", "__cuda"];

pub(super) struct CallGraph<'a> {
    functions: Vec<Defined<'a>>,
    numbers: HashMap<&'a str, usize>,
    /// The functions that the module only declares.
    external: BTreeSet<&'a str>,
    /// These two count what a function's callees do. The first also has those that may wait in code which
    /// cannot be seen, and the jobs and services in which an early return would go wrong.
    waiting: BTreeSet<usize>,
    synchronising: BTreeSet<usize>,
}

struct Defined<'a> {
    function: &'a Function,
    /// The first poll of each of its own waits.
    polls: Result<Vec<PollSite>, Obstacle>,
    callees: BTreeSet<usize>,
    callers: BTreeSet<usize>,
}

impl<'a> CallGraph<'a> {
    pub(super) fn new(module: &'a Module, search: &Search<'a>) -> Self {
        let names = search.functions.iter().map(|searched| &*searched.function.name);
        let numbers: HashMap<&str, usize> = names.zip(0..).collect();
        let declared = module.functions().map(|function| &*function.name);
        let external: BTreeSet<&str> =
            declared.filter(|name| !numbers.contains_key(name)).collect();
        let mut functions = Vec::from_iter(search.functions.iter().map(
            |&Searched { function, ref flow, ref sources }| {
                let polls = search
                    .spins_in(function, flow, sources)
                    .map_err(|error| error.message)
                    .map(|spins| {
                        Vec::from_iter(spins.iter().map(|spin| {
                            let poll = spin.polls[0];
                            PollSite::new(
                                flow.nodes[poll].instruction,
                                spin.source_of(poll, flow, sources),
                            )
                        }))
                    });
                let called = function.instructions().filter_map(Instruction::callee);
                let callees = called.filter_map(|name| numbers.get(name).copied()).collect();
                Defined { function, polls, callees, callers: BTreeSet::new() }
            },
        ));
        for caller in 0..functions.len() {
            for callee in functions[caller].callees.clone() {
                functions[callee].callers.insert(caller);
            }
        }

        let with_callers = |holds: &dyn Fn(usize) -> bool| {
            let own = (0..functions.len()).filter(|&number| holds(number));
            closure(own.collect(), |number| &functions[number].callers)
        };
        let waits = |defined: &Defined<'_>| !defined.polls.as_ref().is_ok_and(Vec::is_empty);
        let any_function_waits =
            functions.iter().any(|defined| !defined.function.is_kernel && waits(defined));
        let may_wait_unseen = |name: &str| match external.contains(name) {
            true => !is_harmless(name),
            false => any_function_waits && !numbers.contains_key(name),
        };
        let mut waiting = with_callers(&|number| {
            let defined = &functions[number];
            waits(defined)
                || defined
                    .function
                    .instructions()
                    .filter_map(Instruction::callee)
                    .any(may_wait_unseen)
        });
        let meeting_peers = with_callers(&|number| {
            let Searched { function, sources, .. } = &search.functions[number];
            function.instructions().zip(sources).any(|(instruction, source)| {
                early_return::is_affected(instruction, source.as_ref())
            })
        });
        waiting.extend(
            meeting_peers
                .into_iter()
                .filter(|&number| early_return::is_persistent(module, functions[number].function)),
        );
        let synchronising = with_callers(&|number| {
            let defined = &functions[number];
            let Function { is_kernel, name, .. } = defined.function;
            !is_kernel
                && (waits(defined)
                    || search.polls(name)
                    || defined.function.instructions().any(involves_peers))
        });
        Self { functions, numbers, external, waiting, synchronising }
    }

    pub(super) fn waiting_kernels(&self) -> impl Iterator<Item = &'a Function> {
        let waiting = self.waiting.iter().map(|&number| self.functions[number].function);
        waiting.filter(|function| function.is_kernel)
    }

    /// The first poll of each wait that the kernel can reach.
    pub(super) fn polls_of(&self, kernel: &Function) -> Vec<PollSite> {
        self.reached_from(kernel).flat_map(|defined| &defined.polls).flatten().cloned().collect()
    }

    /// The function, and all that it calls by name.
    pub(super) fn functions_of(&self, kernel: &Function) -> impl Iterator<Item = &'a Function> {
        self.reached_from(kernel).map(|defined| defined.function)
    }

    pub(super) fn function(&self, name: &str) -> Option<(usize, &'a Function)> {
        self.numbers.get(name).map(|&number| (number, self.functions[number].function))
    }

    /// Whether rewriting must see the function's code within its caller's.
    pub(super) fn must_inline(&self, number: usize) -> bool {
        self.synchronising.contains(&number)
    }

    /// Fails if the kernel may call code that cannot be seen, and that may synchronise.
    pub(super) fn check_callees(&self, kernel: &Function) -> Result<(), Obstacle> {
        let any_synchronises = self
            .synchronising
            .iter()
            .any(|&number| !deadline::is_exit_function(self.functions[number].function));
        for name in self
            .functions_of(kernel)
            .flat_map(Function::instructions)
            .filter_map(Instruction::callee)
        {
            if self.external.contains(name) {
                if !is_harmless(name) {
                    return Err(format!(
                        "it calls `{name}`, which is in another file and may synchronise"
                    ));
                }
            } else if !self.numbers.contains_key(name) && any_synchronises {
                return Err(
                    "it calls through a pointer, and a function that it could reach synchronises"
                        .into(),
                );
            }
        }
        Ok(())
    }

    fn reached_from(&self, kernel: &Function) -> impl Iterator<Item = &Defined<'a>> {
        let start = self.numbers.get(&*kernel.name).copied().into_iter().collect();
        let reached = closure(start, |number| &self.functions[number].callees);
        reached.into_iter().map(|number| &self.functions[number])
    }
}

fn is_harmless(external: &str) -> bool {
    HARMLESS_PREFIXES.iter().any(|prefix| external.starts_with(prefix))
}

/// Whether it matters to the instruction, or to those of other threads, that a thread leaves early.
fn involves_peers(instruction: &Instruction) -> bool {
    block_barrier::is_of_block(instruction)
        || warp::is_collective(instruction)
        || cluster::involves_cluster(instruction)
        || matches!(instruction.opcode, Opcode::Cp | Opcode::Exit)
}

fn closure<'a>(
    mut open: Vec<usize>,
    neighbours: impl Fn(usize) -> &'a BTreeSet<usize>,
) -> BTreeSet<usize> {
    let mut reached = BTreeSet::from_iter(open.iter().copied());
    while let Some(number) = open.pop() {
        open.extend(neighbours(number).iter().copied().filter(|&next| reached.insert(next)));
    }
    reached
}
