//! Adding kernel, child-graph and conditional nodes. All other kinds come from stream capture.

use std::ffi::c_uint;
use std::sync::Arc;
use std::{ptr, slice};

use gpu_sync_sys::driver::{
    CU_GRAPH_COND_ASSIGN_DEFAULT, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
    CUDA_CHILD_GRAPH_NODE_PARAMS, CUDA_CONDITIONAL_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS_v3,
    CUgraphChildGraphNodeOwnership, CUgraphConditionalNodeType, CUgraphDependencyType,
    CUgraphEdgeData, CUgraphNode, CUgraphNodeParams, CUgraphNodeType, CUlaunchAttribute,
    CUlaunchAttributeID, CUlaunchAttributeValue,
};

use crate::base::{DriverResult, Handle, UNWRITTEN};
use crate::device::objects::{Condition, ConditionalKind, KernelNode, Operation};
use crate::driver::call::argument::{INVALID_VALUE, Out, require};
use crate::driver::call::{Call, DeviceGuard};
use crate::driver::kernels::launch::{copy_parameters, uncaptured_node};
use crate::driver::streams::capture::read_dependencies;
use crate::execution::Shape;

/// # Safety
///
/// `dependencies` and `edges` are each null, or readable for `count` elements. The union in
/// `parameters` holds the member that its `type_` selects, and a kernel's has the addresses of its
/// parameters.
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
    // SAFETY: the slice is made only if `edges` is not null, and then it has `count` elements.
    let is_dependent = !edges.is_null()
        && count > 0
        && unsafe { slice::from_raw_parts(edges, count) }.iter().all(is_programmatic);
    let edges = if is_dependent { ptr::null() } else { edges };
    // SAFETY: `dependencies` and `edges` are each null, or readable for `count` elements.
    let dependencies = unsafe { read_dependencies(&mut guard, dependencies, edges, count) }?;
    let is_kernel = |&node| {
        guard.nodes.get(node).is_ok_and(|node| matches!(node.operation, Operation::Kernel(_)))
    };
    if is_dependent
        && !(*type_ == CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL
            && dependencies.iter().all(is_kernel))
    {
        return Err(guard.refuse(INVALID_VALUE, "a programmatic edge must join two kernel nodes"));
    }
    let dependencies = guard.node_indices(graph, &dependencies)?;
    out.set_with(|| {
        let operation = match *type_ {
            CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL => {
                // SAFETY: this node type selects the union's `kernel` member, whose parameters the
                // caller guarantees.
                let kernel = unsafe { kernel(&mut guard, &details.kernel) }?;
                Operation::Kernel(KernelNode { is_dependent, ..kernel })
            }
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

fn is_programmatic(edge: &CUgraphEdgeData) -> bool {
    let programmatic = CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC.0 as u8;
    [edge.from_port, edge.to_port, edge.type_]
        == [CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8, 0, programmatic]
}

/// # Safety
///
/// `kernelParams` is null, or holds the address of a value for each of the function's parameters.
unsafe fn kernel(
    guard: &mut DeviceGuard,
    node: &CUDA_KERNEL_NODE_PARAMS_v3,
) -> DriverResult<KernelNode> {
    let function = Handle::from_pointer(node.func);
    let shape = Shape {
        grid: [node.gridDimX, node.gridDimY, node.gridDimZ],
        cluster: [1; 3],
        block: [node.blockDimX, node.blockDimY, node.blockDimZ],
        dynamic_shared_bytes: node.sharedMemBytes,
    };
    // SAFETY: the caller guarantees the parameters, and there is no attribute.
    unsafe {
        let parameters = copy_parameters(guard, function, node.kernelParams, node.extra)?;
        uncaptured_node(guard, function, shape, &[], parameters)
    }
}

/// Checks the node again, with its other attributes and this one.
///
/// # Safety
///
/// `value` holds the union member that `id` selects.
pub(crate) unsafe fn set_attribute(
    call: Call,
    node: Handle,
    id: CUlaunchAttributeID,
    value: Option<&CUlaunchAttributeValue>,
) -> DriverResult {
    let mut guard = call.in_context_of(node)?;
    let Operation::Kernel(old) = guard.nodes.get(node)?.operation.clone() else {
        return Err(INVALID_VALUE);
    };
    require(id != CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)?;
    if old.launch.context != guard.context_of(Handle::NULL)? {
        return Err(guard.unsupported("setting an attribute of another context's node"));
    }
    let values = old.attributes.iter().map(|(&id, value)| (id, value.0));
    let attributes: Vec<_> = values
        .chain([(id, *value.ok_or(INVALID_VALUE)?)])
        .map(|(id, value)| CUlaunchAttribute { id, value, ..Default::default() })
        .collect();
    let launch = old.launch;
    // SAFETY: the old attributes were read in this way before, and the caller guarantees the new.
    let new = unsafe {
        uncaptured_node(&mut guard, launch.function, launch.shape, &attributes, launch.parameters)
    }?;
    guard.nodes.get(node)?.operation =
        Operation::Kernel(KernelNode { is_dependent: old.is_dependent, ..new });
    Ok(())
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
