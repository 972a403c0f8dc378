//! The nodes that hold graphs: children and conditionals. All others come from capture.

use std::ffi::c_uint;
use std::sync::Arc;

use gpu_sync_sys::driver::{
    CU_GRAPH_COND_ASSIGN_DEFAULT, CUDA_CHILD_GRAPH_NODE_PARAMS, CUDA_CONDITIONAL_NODE_PARAMS,
    CUgraphChildGraphNodeOwnership, CUgraphConditionalNodeType, CUgraphEdgeData, CUgraphNode,
    CUgraphNodeParams, CUgraphNodeType,
};

use crate::base::{Handle, Outcome, UNWRITTEN};
use crate::device::objects::{Control, ControlKind, Operation};
use crate::driver::call::argument::{INVALID_VALUE, Out, require};
use crate::driver::call::{Call, Session};
use crate::driver::streams::capture::read_dependencies;

/// # Safety
///
/// As for [`read_dependencies`], and `parameters` holds what its type names.
pub(crate) unsafe fn add(
    call: Call,
    out: Out<CUgraphNode>,
    graph: Handle,
    dependencies: *const CUgraphNode,
    edges: *const CUgraphEdgeData,
    count: usize,
    parameters: Option<&mut CUgraphNodeParams>,
) -> Outcome {
    let mut session = call.in_context_of(graph)?;
    let CUgraphNodeParams { type_, __bindgen_anon_1: details, .. } =
        parameters.ok_or(INVALID_VALUE)?;
    // SAFETY: the caller's condition.
    let dependencies = unsafe { read_dependencies(&mut session, dependencies, edges, count) }?;
    let dependencies = session.places(graph, &dependencies)?;
    out.set_with(|| {
        let operation = match *type_ {
            CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH => {
                // SAFETY: the type names this field.
                child(&mut session, unsafe { &details.graph })?
            }
            CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL => {
                // SAFETY: the type names this field.
                conditional(&mut session, unsafe { &mut details.conditional })?
            }
            other => {
                return Err(session.unsupported(format_args!("adding a node of type {}", other.0)));
            }
        };
        Ok(session.add_node(graph, dependencies, operation)?.pointer())
    })
}

fn child(session: &mut Session, parameters: &CUDA_CHILD_GRAPH_NODE_PARAMS) -> Outcome<Operation> {
    if parameters.ownership != CUgraphChildGraphNodeOwnership::CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE
    {
        return Err(session.unsupported("moving a child graph"));
    }
    let original = Handle::from_pointer(parameters.graph);
    for node in session.graphs.get(original)?.nodes.clone() {
        if let Operation::Conditional { .. } = session.nodes.get(node)?.operation {
            return Err(session.unsupported("a conditional node in a child graph"));
        }
    }
    session.clone_graph(original).map(Operation::Child)
}

fn conditional(
    session: &mut Session,
    parameters: &mut CUDA_CONDITIONAL_NODE_PARAMS,
) -> Outcome<Operation> {
    use CUgraphConditionalNodeType as Type;

    let kind = match (parameters.type_, parameters.size) {
        (Type::CU_GRAPH_COND_TYPE_IF, 1 | 2) => ControlKind::If,
        (Type::CU_GRAPH_COND_TYPE_WHILE, 1) => ControlKind::While,
        (Type::CU_GRAPH_COND_TYPE_SWITCH, 1..) => ControlKind::Switch,
        _ => return Err(INVALID_VALUE),
    };
    require(session.contexts.get(Handle::from_pointer(parameters.ctx)).is_ok())?;
    let bodies: Arc<[_]> = (0..parameters.size).map(|_| session.add_graph(true)).collect();
    // The caller only reads the array, which lasts as long as the node.
    parameters.phGraph_out = bodies.as_ptr().cast_mut().cast();
    Ok(Operation::Conditional { control: Control { kind, condition: parameters.handle }, bodies })
}

/// With no default, a condition is poisoned at the start of each launch.
pub(crate) fn create_condition(
    call: Call,
    out: Out<u64>,
    graph: Handle,
    context: Handle,
    default: c_uint,
    flags: c_uint,
) -> Outcome {
    let mut session = call.in_context_of(graph)?;
    require(session.contexts.get(context).is_ok())?;
    let value = match flags {
        0 => u32::from_ne_bytes([UNWRITTEN; 4]),
        CU_GRAPH_COND_ASSIGN_DEFAULT => default,
        _ => return Err(INVALID_VALUE),
    };
    out.set_with(|| {
        let condition = session.new_handle().number();
        session.graphs.get(graph)?.conditions.push((condition, value));
        Ok(condition)
    })
}
