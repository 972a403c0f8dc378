//! Graphs, and reading back what was captured in them.

use std::ffi::c_uint;

use gpu_sync_sys::driver::{CUgraph, CUgraphNode, CUlaunchAttributeID, CUlaunchAttributeValue};

use crate::base::{DriverResult, Handle};
use crate::device::objects::Operation;
use crate::driver::call::Call;
use crate::driver::call::argument::{INVALID_VALUE, Out, require, write_array};

pub(crate) fn create(call: Call, out: Out<CUgraph>, flags: c_uint) -> DriverResult {
    let mut guard = call.in_current_context()?;
    require(flags == 0)?;
    out.set_with(|| Ok(guard.add_graph(false).pointer()))
}

pub(crate) fn destroy(call: Call, graph: Handle) -> DriverResult {
    let mut guard = call.in_context_of(graph)?;
    if guard.graphs.get(graph)?.is_nested {
        return Err(guard.refuse(INVALID_VALUE, "a body belongs to its conditional node"));
    }
    guard.destroy_graph(graph)
}

/// # Safety
///
/// `count` is null or valid. `array` is null, or writable for that many elements.
pub(crate) unsafe fn nodes(
    call: Call,
    graph: Handle,
    array: *mut CUgraphNode,
    count: *mut usize,
) -> DriverResult {
    let mut guard = call.in_context_of(graph)?;
    let nodes = guard.graphs.get(graph)?.nodes.clone();
    // SAFETY: `count` is null or valid, and `array` is null or has that many elements.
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
) -> DriverResult {
    let mut guard = call.in_context_of(graph)?;
    let mut nodes = guard.graphs.get(graph)?.nodes.clone();
    nodes.retain(|&node| guard.nodes.get(node).is_ok_and(|node| node.dependencies.is_empty()));
    // SAFETY: `count` is null or valid, and `array` is null or has that many elements.
    unsafe { list(&nodes, array, count) }
}

/// Writes `nodes` to `array` and their number to `count`. A null `array` asks for the number alone.
///
/// # Safety
///
/// As for [`nodes`].
unsafe fn list(nodes: &[Handle], array: *mut CUgraphNode, count: *mut usize) -> DriverResult {
    let nodes = nodes.iter().map(|node| node.pointer());
    // SAFETY: `count` is null, or readable and writable throughout this call.
    let count = unsafe { count.as_mut() }.ok_or(INVALID_VALUE)?;
    *count = match array.is_null() {
        true => nodes.len(),
        // SAFETY: `array` is writable for the number of elements that `count` held on entry.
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
) -> DriverResult {
    let mut guard = call.in_context_of(node)?;
    let Operation::Kernel(kernel) = &guard.nodes.get(node)?.operation else {
        return Err(INVALID_VALUE);
    };
    out.set(kernel.attributes.get(&id).map_or_else(Default::default, |value| value.0))
}
