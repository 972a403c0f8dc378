//! Code to add at the nodes and edges of a flat function's graph, and the text that results.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write as _;

use crate::flow::Flow;
use crate::{Function, Instruction, Statement};

/// What happens at a node runs only where the instruction's guard holds.
#[derive(Default)]
pub(super) struct Edits {
    /// It runs first, and may declare names for all the rest.
    pub(super) prologue: String,
    /// It follows the function's own code, and is reached only through its labels.
    pub(super) epilogue: String,
    before: HashMap<usize, String>,
    instead: HashMap<usize, String>,
    after: HashMap<usize, String>,
    on_edges: BTreeMap<(usize, usize), String>,
}

impl Edits {
    pub(super) fn before(&mut self, node: usize, code: &str) {
        *self.before.entry(node).or_default() += code;
    }

    pub(super) fn replace(&mut self, node: usize, code: String) {
        self.instead.insert(node, code);
    }

    pub(super) fn after(&mut self, node: usize, code: &str) {
        *self.after.entry(node).or_default() += code;
    }

    /// On a jump through a table, the code runs whichever edge is taken.
    pub(super) fn on_edge(&mut self, from: usize, to: usize, code: &str) {
        *self.on_edges.entry((from, to)).or_default() += code;
    }

    /// Prints the function, which `flow` is the graph of.
    pub(super) fn apply(&self, function: &Function, flow: &Flow<'_>) -> String {
        let declaration = Function { body: None, ..function.clone() }.to_string();
        let mut text = format!("\n{}\n{{\n{}", declaration.trim_end_matches(';'), self.prologue);
        let mut node = 0;
        for statement in function.statements() {
            match statement {
                Statement::Instruction(instruction) => {
                    text += &self.instruction(instruction, node, flow);
                    node += 1 + usize::from(instruction.guard.is_some());
                }
                other => _ = writeln!(text, "{other}"),
            }
        }
        text + &self.epilogue + "}\n"
    }

    /// `first` is the node of the instruction's guard, if it has one.
    fn instruction(&self, instruction: &Instruction, first: usize, flow: &Flow<'_>) -> String {
        let Some(guard) = &instruction.guard else {
            return self
                .unguarded(instruction, first, flow)
                .unwrap_or_else(|| format!("{instruction}\n"));
        };
        let [held, skipped] = [first + 1, first + 2].map(|to| self.on_edges.get(&(first, to)));
        let own = self.unguarded(instruction, first + 1, flow);
        if held.is_none() && skipped.is_none() && own.is_none() {
            return format!("{instruction}\n");
        }
        let [held, skipped] = [held, skipped].map(|code| code.map_or("", String::as_str));
        let own = own.unwrap_or_else(|| without_guard(instruction));
        let sense = if guard.is_negated { "" } else { "!" };
        let predicate = &guard.predicate;
        // No block hides the labels of `own`, since the epilogue may branch to them.
        let [skip, next] = ["skip", "next"].map(|name| format!("gpu_sync_{name}_{first}"));
        format!(
            "@{sense}{predicate} bra {skip};\n{held}{own}bra {next};\n{skip}:\n{skipped}{next}:\n"
        )
    }

    /// Gives `None` if there is no edit at the node.
    fn unguarded(&self, instruction: &Instruction, node: usize, flow: &Flow<'_>) -> Option<String> {
        let [before, instead, after] =
            [&self.before, &self.instead, &self.after].map(|edits| edits.get(&node));
        let leaving = self.on_edges.range((node, 0)..(node + 1, 0)).map(|(_, code)| code);
        before.or(instead).or(after).or(leaving.clone().next())?;
        let own = instead.cloned().unwrap_or_else(|| without_guard(instruction));
        let mut parts = Vec::from_iter(before);
        match flow.nodes[node].is_branch {
            true => parts.extend(leaving.chain([&own])),
            false => parts.extend([&own].into_iter().chain(after).chain(leaving)),
        }
        Some(parts.into_iter().map(String::as_str).collect())
    }
}

pub(super) fn without_guard(instruction: &Instruction) -> String {
    format!("{}\n", Instruction { guard: None, ..instruction.clone() })
}
