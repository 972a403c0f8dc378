//! Graphs, and reading back what was captured in them.

use std::ffi::c_uint;

use gpu_sync_sys::driver::{CUgraph, CUgraphNode, CUlaunchAttributeID, CUlaunchAttributeValue};

use crate::base::{Handle, Outcome};
use crate::device::objects::Operation;
use crate::driver::call::Call;
use crate::driver::call::argument::{INVALID_VALUE, Out, require, write_array};

pub(crate) fn create(call: Call, out: Out<CUgraph>, flags: c_uint) -> Outcome {
    let mut session = call.in_current_context()?;
    require(flags == 0)?;
    out.set_with(|| Ok(session.add_graph(false).pointer()))
}

pub(crate) fn destroy(call: Call, graph: Handle) -> Outcome {
    let mut session = call.in_context_of(graph)?;
    if session.graphs.get(graph)?.is_nested {
        return Err(session.refuse(INVALID_VALUE, "a body belongs to its conditional node"));
    }
    session.destroy_graph(graph)
}

/// # Safety
///
/// `count` is null or valid. `array` is null, or writable for that many elements.
pub(crate) unsafe fn nodes(
    call: Call,
    graph: Handle,
    array: *mut CUgraphNode,
    count: *mut usize,
) -> Outcome {
    let mut session = call.in_context_of(graph)?;
    let nodes = session.graphs.get(graph)?.nodes.clone();
    // SAFETY: `array` and `count` are as `list` needs them.
    unsafe { list(&nodes, array, count) }
}

/// # Safety
///
/// As for [`nodes`].
pub(crate) unsafe fn roots(
    call: Call,
    graph: Handle,
    array: *mut CUgraphNode,
    count: *mut usize,
) -> Outcome {
    let mut session = call.in_context_of(graph)?;
    let mut nodes = session.graphs.get(graph)?.nodes.clone();
    nodes.retain(|&node| session.nodes.get(node).is_ok_and(|node| node.dependencies.is_empty()));
    // SAFETY: `array` and `count` are as `list` needs them.
    unsafe { list(&nodes, array, count) }
}

/// # Safety
///
/// As for [`nodes`].
unsafe fn list(nodes: &[Handle], array: *mut CUgraphNode, count: *mut usize) -> Outcome {
    let nodes = nodes.iter().map(|node| node.pointer());
    // SAFETY: the caller's condition.
    let count = unsafe { count.as_mut() }.ok_or(INVALID_VALUE)?;
    *count = match array.is_null() {
        true => nodes.len(),
        // SAFETY: the caller's condition.
        false => unsafe { write_array(array, *count, nodes) }?,
    };
    Ok(())
}

/// An attribute that the launch did not set reads as zero.
pub(crate) fn node_attribute(
    call: Call,
    node: Handle,
    id: CUlaunchAttributeID,
    out: Out<CUlaunchAttributeValue>,
) -> Outcome {
    let mut session = call.in_context_of(node)?;
    let Operation::Kernel(kernel) = &session.nodes.get(node)?.operation else {
        return Err(INVALID_VALUE);
    };
    out.set(kernel.attributes.get(&id).map_or_else(Default::default, |value| value.0))
}
