//! Batches of stream memory operations.

use gpu_sync_sys::driver::*;

use crate::support::fixture::{FLAG, Fixture, NOT_READY, VALUE, eventually};
use crate::support::graph_builder::{GraphBuilder, ROOT};

fn write(address: u64, value: u64) -> CUstreamBatchMemOpParams {
    let mut operation = CUstreamBatchMemOpParams::default();
    operation.writeValue.operation = CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WRITE_VALUE_64;
    operation.writeValue.address = address;
    operation.writeValue.__bindgen_anon_1.value64 = value;
    operation
}

/// A wait has the same layout as a write.
fn wait(address: u64, value: u64) -> CUstreamBatchMemOpParams {
    let mut operation = write(address, value);
    operation.operation = CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WAIT_VALUE_64;
    operation
}

#[test]
fn a_batch_runs_in_order_in_a_stream_or_a_graph() {
    for is_captured in [false, true] {
        let fixture = Fixture::new();
        let flag = fixture.address(FLAG);
        let value = fixture.address(VALUE);
        let mut batch = [write(value, 1), wait(flag, 1), write(value, 2)];
        let mut queue = || cu!(cuStreamBatchMemOp(fixture.stream, 3, batch.as_mut_ptr(), 0));
        if is_captured {
            let graph = GraphBuilder::new();
            graph.capture(fixture.stream, ROOT, queue);
            graph.start(&fixture);
        } else {
            queue();
        }
        eventually(|| fixture.word(VALUE) == 1);
        assert_eq!(code!(cuStreamQuery(fixture.stream)), NOT_READY);
        fixture.set_flag();
        fixture.synchronize();
        assert_eq!(fixture.word(VALUE), 2);
    }
}

#[test]
fn a_bad_batch_does_nothing() {
    let fixture = Fixture::new();
    let good = write(fixture.address(VALUE), 1);
    for mut batch in [vec![], vec![good; 256], vec![good, wait(fixture.address(VALUE) + 4, 0)]] {
        let count = batch.len() as u32;
        assert_eq!(code!(cuStreamBatchMemOp(fixture.stream, count, batch.as_mut_ptr(), 0)), 1);
    }
    fixture.synchronize();
    assert_eq!(fixture.word(VALUE), 0);
}
