//! Adding child-graph and conditional nodes. All other kinds of node come from stream capture.

use std::ffi::c_uint;
use std::sync::Arc;

use gpu_sync_sys::driver::{
    CU_GRAPH_COND_ASSIGN_DEFAULT, CUDA_CHILD_GRAPH_NODE_PARAMS, CUDA_CONDITIONAL_NODE_PARAMS,
    CUgraphChildGraphNodeOwnership, CUgraphConditionalNodeType, CUgraphEdgeData, CUgraphNode,
    CUgraphNodeParams, CUgraphNodeType,
};

use crate::base::{DriverResult, Handle, UNWRITTEN};
use crate::device::objects::{Condition, ConditionalKind, Operation};
use crate::driver::call::argument::{INVALID_VALUE, Out, require};
use crate::driver::call::{Call, DeviceGuard};
use crate::driver::streams::capture::read_dependencies;

/// # Safety
///
/// `dependencies` and `edges` are each null, or readable for `count` elements. The union in
/// `parameters` holds the member that its `type_` selects.
pub(crate) unsafe fn add(
    call: Call,
    out: Out<CUgraphNode>,
    graph: Handle,
    dependencies: *const CUgraphNode,
    edges: *const CUgraphEdgeData,
    count: usize,
    parameters: Option<&mut CUgraphNodeParams>,
) -> DriverResult {
    let mut guard = call.in_context_of(graph)?;
    let CUgraphNodeParams { type_, __bindgen_anon_1: details, .. } =
        parameters.ok_or(INVALID_VALUE)?;
    // SAFETY: `dependencies` and `edges` are each null, or readable for `count` elements.
    let dependencies = unsafe { read_dependencies(&mut guard, dependencies, edges, count) }?;
    let dependencies = guard.node_indices(graph, &dependencies)?;
    out.set_with(|| {
        let operation = match *type_ {
            CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH => {
                // SAFETY: this node type selects the union's `graph` member.
                child(&mut guard, unsafe { &details.graph })?
            }
            CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL => {
                // SAFETY: this node type selects the union's `conditional` member.
                conditional(&mut guard, unsafe { &mut details.conditional })?
            }
            other => {
                return Err(guard.unsupported(format_args!("adding a node of type {}", other.0)));
            }
        };
        Ok(guard.add_node(graph, dependencies, operation)?.pointer())
    })
}

fn child(
    guard: &mut DeviceGuard,
    parameters: &CUDA_CHILD_GRAPH_NODE_PARAMS,
) -> DriverResult<Operation> {
    if parameters.ownership != CUgraphChildGraphNodeOwnership::CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE
    {
        return Err(guard.unsupported("moving a child graph"));
    }
    let original = Handle::from_pointer(parameters.graph);
    for node in guard.graphs.get(original)?.nodes.clone() {
        if let Operation::Conditional { .. } = guard.nodes.get(node)?.operation {
            return Err(guard.unsupported("a conditional node in a child graph"));
        }
    }
    guard.clone_graph(original).map(Operation::Child)
}

fn conditional(
    guard: &mut DeviceGuard,
    parameters: &mut CUDA_CONDITIONAL_NODE_PARAMS,
) -> DriverResult<Operation> {
    use CUgraphConditionalNodeType as Type;

    let kind = match (parameters.type_, parameters.size) {
        (Type::CU_GRAPH_COND_TYPE_IF, 1 | 2) => ConditionalKind::If,
        (Type::CU_GRAPH_COND_TYPE_WHILE, 1) => ConditionalKind::While,
        (Type::CU_GRAPH_COND_TYPE_SWITCH, 1..) => ConditionalKind::Switch,
        _ => return Err(INVALID_VALUE),
    };
    require(guard.contexts.get(Handle::from_pointer(parameters.ctx)).is_ok())?;
    let bodies: Arc<[_]> = (0..parameters.size).map(|_| guard.add_graph(true)).collect();
    // The caller only reads the array, which lasts as long as the node.
    parameters.phGraph_out = bodies.as_ptr().cast_mut().cast();
    Ok(Operation::Conditional { condition: Condition { kind, handle: parameters.handle }, bodies })
}

/// A handle with no default value starts each launch with a poison value.
pub(crate) fn create_condition(
    call: Call,
    out: Out<u64>,
    graph: Handle,
    context: Handle,
    default: c_uint,
    flags: c_uint,
) -> DriverResult {
    let mut guard = call.in_context_of(graph)?;
    require(guard.contexts.get(context).is_ok())?;
    let value = match flags {
        0 => u32::from_ne_bytes([UNWRITTEN; 4]),
        CU_GRAPH_COND_ASSIGN_DEFAULT => default,
        _ => return Err(INVALID_VALUE),
    };
    out.set_with(|| {
        let condition = guard.new_handle().number();
        guard.graphs.get(graph)?.conditions.push((condition, value));
        Ok(condition)
    })
}
