//! A function's control-flow graph, with its names resolved.

use std::collections::{BTreeSet, HashMap};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::{Function, Instruction, Literal, Opcode, Operand, Space, Statement};

/// A name, with the block that declares it. Inline PTX uses the same names in many blocks.
type Name<'a> = (usize, &'a str);

/// A register or a call's parameter, by its number.
pub(crate) type Register = usize;

/// An instruction. A guarded one has two nodes: a branch, and then the instruction itself.
#[derive(Debug)]
pub(crate) struct Node<'a> {
    pub(crate) instruction: &'a Instruction,
    /// How many of the function's instructions come before its own.
    pub(crate) ordinal: usize,
    /// It stands for the instruction's guard, or is a branch itself.
    pub(crate) is_branch: bool,
    pub(crate) defines: Vec<Register>,
    pub(crate) uses: Vec<Register>,
    /// The registers of each operand.
    pub(crate) operands: Vec<Vec<Register>>,
    /// The number of nodes stands for leaving the function.
    pub(crate) successors: Vec<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Flow<'a> {
    pub(crate) nodes: Vec<Node<'a>>,
    /// For each register, the nodes that use it, and those that define it.
    pub(crate) users: Vec<Vec<usize>>,
    pub(crate) definers: Vec<Vec<usize>>,
    /// For each node, and for the function's end.
    pub(crate) predecessors: Vec<Vec<usize>>,
}

impl<'a> Flow<'a> {
    pub(crate) fn of(function: &'a Function) -> Self {
        let mut builder = Builder::default();
        builder.add_block(function.body.as_deref().unwrap_or_default());
        builder.finish()
    }

    /// The work that it takes to look at each of the nodes once.
    pub(crate) fn size_of(&self, nodes: &[usize]) -> usize {
        let size = |&index: &usize| {
            let Node { defines, uses, successors, .. } = &self.nodes[index];
            1 + defines.len() + uses.len() + successors.len() + self.predecessors[index].len()
        };
        nodes.iter().map(size).sum()
    }

    /// The strongly connected parts of the graph that is left of those nodes.
    pub(crate) fn cycles_in(&self, nodes: &[usize]) -> Vec<Vec<usize>> {
        cycles(nodes, |node| self.nodes[node].successors.iter().copied())
    }

    /// The nodes whose instructions meet the condition. The node of a guard is never among them.
    pub(crate) fn find(&self, holds: impl Fn(&Instruction) -> bool) -> Vec<usize> {
        let is_wanted =
            |&index: &usize| !self.is_guard(index) && holds(self.nodes[index].instruction);
        (0..self.nodes.len()).filter(is_wanted).collect()
    }

    pub(crate) fn is_guard(&self, node: usize) -> bool {
        self.nodes.get(node + 1).is_some_and(|next| next.ordinal == self.nodes[node].ordinal)
    }

    /// The nodes that can follow any of `starts`, up to and including the first at which a path
    /// `stops`.
    pub(crate) fn after(&self, starts: &[usize], stops: impl Fn(usize) -> bool) -> BTreeSet<usize> {
        self.reach(starts, |node| &self.nodes[node].successors, stops)
    }

    /// As [`after`](Self::after), against the flow of control.
    pub(crate) fn before(&self, ends: &[usize], stops: impl Fn(usize) -> bool) -> BTreeSet<usize> {
        self.reach(ends, |node| &self.predecessors[node], stops)
    }

    fn reach<'b>(
        &self,
        starts: &[usize],
        neighbours: impl Fn(usize) -> &'b [usize],
        stops: impl Fn(usize) -> bool,
    ) -> BTreeSet<usize> {
        let mut reached = BTreeSet::new();
        let mut open = starts.to_vec();
        while let Some(node) = open.pop() {
            let next = neighbours(node).iter().copied().filter(|&next| next < self.nodes.len());
            open.extend(next.filter(|&next| reached.insert(next) && !stops(next)));
        }
        reached
    }

    /// The value of a node's operand, if it is a number, or a register that is only ever given one.
    pub(crate) fn constant(&self, node: &Node<'_>, operand: usize) -> Option<i64> {
        let literal = |operand: Option<&Operand>| match operand? {
            Operand::Literal(Literal::Integer(value)) => Some(*value),
            Operand::Literal(Literal::F32(0) | Literal::F64(0)) => Some(0),
            _ => None,
        };
        literal(node.instruction.operands.get(operand)).or_else(|| {
            let [register] = node.operands.get(operand)?[..] else { return None };
            let value_of = |definer: usize| {
                let definition = self.nodes[definer].instruction;
                literal(definition.operands.get(1)).filter(|_| definition.opcode == Opcode::Mov)
            };
            match self.definers[register][..] {
                [definer] => value_of(definer),
                // Peeling a loop copies its definitions once.
                [first, copy] => value_of(first).filter(|&value| value_of(copy) == Some(value)),
                _ => None,
            }
        })
    }
}

/// The strongly connected components that have a cycle, in the graph of `vertices`. Each is sorted.
pub(crate) fn cycles<Successors: IntoIterator<Item = usize>>(
    vertices: &[usize],
    successors: impl Fn(usize) -> Successors,
) -> Vec<Vec<usize>> {
    let mut graph = DiGraph::<usize, ()>::new();
    let indices: HashMap<usize, NodeIndex> =
        vertices.iter().map(|&vertex| (vertex, graph.add_node(vertex))).collect();
    for vertex in vertices {
        for target in successors(*vertex).into_iter().filter_map(|next| indices.get(&next)) {
            graph.add_edge(indices[vertex], *target, ());
        }
    }
    let mut components = kosaraju_scc(&graph);
    components.retain(|members| members.len() > 1 || graph.contains_edge(members[0], members[0]));
    let sorted = |members: Vec<NodeIndex>| {
        let mut vertices = Vec::from_iter(members.into_iter().map(|index| graph[index]));
        vertices.sort_unstable();
        vertices
    };
    components.into_iter().map(sorted).collect()
}

/// What one open `{ … }` declares.
#[derive(Default)]
struct Block<'a> {
    number: usize,
    /// Each name, and whether it is a stem, as in `%r<8>`.
    names: HashMap<&'a str, bool>,
}

#[derive(Default)]
struct Builder<'a> {
    flow: Flow<'a>,
    open: Vec<Block<'a>>,
    blocks: usize,
    registers: HashMap<Name<'a>, Register>,
    labels: HashMap<Name<'a>, usize>,
    tables: HashMap<Name<'a>, Vec<Name<'a>>>,
    /// Each branch, with its label or its table of labels.
    jumps: Vec<(usize, Name<'a>)>,
}

impl<'a> Builder<'a> {
    fn add_block(&mut self, statements: &'a [Statement]) {
        let declared = statements.iter().filter_map(|statement| match statement {
            Statement::Variable(variable) => Some((&*variable.name, variable.count.is_some())),
            Statement::Label(name) | Statement::BranchTargets(name, _) => Some((&**name, false)),
            _ => None,
        });
        self.open.push(Block { number: self.blocks, names: declared.collect() });
        self.blocks += 1;
        for statement in statements {
            match statement {
                Statement::Instruction(instruction) => self.add_instruction(instruction),
                Statement::Block(inner) => self.add_block(inner),
                Statement::Label(name) => {
                    self.labels.insert(self.resolve(name), self.flow.nodes.len());
                }
                Statement::BranchTargets(name, labels) => {
                    let labels = labels.iter().map(|label| self.resolve(label)).collect();
                    self.tables.insert(self.resolve(name), labels);
                }
                _ => {}
            }
        }
        self.open.pop();
    }

    fn resolve(&self, name: &'a str) -> Name<'a> {
        let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let declares = |block: &&Block<'_>| {
            block.names.contains_key(name) || block.names.get(stem) == Some(&true)
        };
        (self.open.iter().rfind(declares).map_or(0, |block| block.number), name)
    }

    fn register(&mut self, name: &'a str) -> Register {
        let next = self.registers.len();
        *self.registers.entry(self.resolve(name)).or_insert(next)
    }

    fn add_instruction(&mut self, instruction: &'a Instruction) {
        let guard = instruction.guard.as_ref().map(|guard| self.register(&guard.predicate));
        let operands = Vec::from_iter(instruction.operands.iter().map(|operand| {
            let mut registers = Vec::new();
            operand.for_each_name(&mut |name| {
                registers.extend((name != "_").then(|| self.register(name)));
            });
            registers
        }));
        let ordinal = self.flow.nodes.last().map_or(0, |last| last.ordinal + 1);
        let branch = |uses, successors| Node {
            instruction,
            ordinal,
            is_branch: true,
            defines: Vec::new(),
            uses,
            operands: Vec::new(),
            successors,
        };
        let mut own = self.flow.nodes.len();
        if let Some(guard) = guard {
            self.flow.nodes.push(branch(vec![guard], vec![own + 1, own + 2]));
            own += 1;
        }
        let node = match (&instruction.opcode, instruction.operands.last()) {
            (Opcode::Bra | Opcode::Brx, Some(Operand::Name(target))) => {
                self.jumps.push((own, self.resolve(target)));
                branch(operands[..operands.len() - 1].concat(), Vec::new())
            }
            (Opcode::Ret | Opcode::Exit, _) => branch(Vec::new(), vec![usize::MAX]),
            _ => {
                let (results, inputs) = operands.split_at(has_result(instruction).into());
                let uses = inputs.iter().flatten().copied().chain(guard).collect();
                let defines = results.concat();
                Node { is_branch: false, defines, operands, ..branch(uses, vec![own + 1]) }
            }
        };
        self.flow.nodes.push(node);
    }

    fn finish(self) -> Flow<'a> {
        let Self { mut flow, registers, mut labels, mut tables, jumps, .. } = self;
        for (node, target) in jumps {
            let targets = tables.remove(&target).unwrap_or_else(|| vec![target]);
            flow.nodes[node]
                .successors
                .extend(targets.iter().filter_map(|label| labels.get(label)));
            // Later jumps through a table go by way of this one, which keeps the edges few.
            labels.entry(target).or_insert(node);
        }
        let end = flow.nodes.len();
        flow.users.resize(registers.len(), Vec::new());
        flow.definers.resize(registers.len(), Vec::new());
        flow.predecessors.resize(end + 1, Vec::new());
        for (index, node) in flow.nodes.iter_mut().enumerate() {
            node.uses.iter().for_each(|&register| flow.users[register].push(index));
            node.defines.iter().for_each(|&register| flow.definers[register].push(index));
            for successor in &mut node.successors {
                *successor = end.min(*successor);
                flow.predecessors[*successor].push(index);
            }
        }
        flow
    }
}

/// Whether its first operand is what it writes. A call's parameter counts as a register.
fn has_result(instruction: &Instruction) -> bool {
    let is_parameter = |space: Space| instruction.modifiers.contains(&space.into());
    match (&instruction.opcode, instruction.operands.first()) {
        (_, None) | (Opcode::Nanosleep, _) => false,
        (Opcode::St, _) => is_parameter(Space::Param) || is_parameter(Space::ParamFunc),
        (Opcode::Bar | Opcode::Barrier, _) => instruction.has("red"),
        (Opcode::Call, Some(first)) => matches!(first, Operand::List(_)),
        (_, Some(first)) => !matches!(first, Operand::Address(_)),
    }
}
