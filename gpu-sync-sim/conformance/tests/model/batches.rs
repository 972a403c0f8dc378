//! Batches of value operations.

use gpu_sync_sys::driver::*;

use crate::builder::{Builder, FIRST};
use crate::rig::{GATE, NOT_READY, Rig, VALUE, eventually};

fn write(address: u64, value: u64) -> CUstreamBatchMemOpParams {
    let mut operation = CUstreamBatchMemOpParams::default();
    operation.writeValue.operation = CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WRITE_VALUE_64;
    operation.writeValue.address = address;
    operation.writeValue.__bindgen_anon_1.value64 = value;
    operation
}

/// The two kinds have one layout.
fn wait(address: u64, value: u64) -> CUstreamBatchMemOpParams {
    let mut operation = write(address, value);
    operation.operation = CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WAIT_VALUE_64;
    operation
}

#[test]
fn a_batch_runs_in_order_in_a_stream_or_a_graph() {
    for is_captured in [false, true] {
        let rig = Rig::new();
        let (gate, value) = (rig.address(GATE), rig.address(VALUE));
        let mut batch = [write(value, 1), wait(gate, 1), write(value, 2)];
        let mut queue = || cu!(cuStreamBatchMemOp(rig.stream, 3, batch.as_mut_ptr(), 0));
        if is_captured {
            let graph = Builder::new();
            graph.capture(rig.stream, FIRST, queue);
            graph.start(&rig);
        } else {
            queue();
        }
        eventually(|| rig.word(VALUE) == 1);
        assert_eq!(code!(cuStreamQuery(rig.stream)), NOT_READY);
        rig.open_gate();
        rig.synchronize();
        assert_eq!(rig.word(VALUE), 2);
    }
}

#[test]
fn a_bad_batch_does_nothing() {
    let rig = Rig::new();
    let good = write(rig.address(VALUE), 1);
    for mut batch in [vec![], vec![good; 256], vec![good, wait(rig.address(VALUE) + 4, 0)]] {
        let count = batch.len() as u32;
        assert_eq!(code!(cuStreamBatchMemOp(rig.stream, count, batch.as_mut_ptr(), 0)), 1);
    }
    rig.synchronize();
    assert_eq!(rig.word(VALUE), 0);
}
