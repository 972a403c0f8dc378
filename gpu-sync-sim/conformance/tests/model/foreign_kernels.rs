//! Plain `__global__` functions, and the variables beside them.

use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::Ordering;

use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::*;

use crate::support::fixture::{
    FLAG, Fixture, LOG, Launch, NOT_READY, STARTED, VALUE, argument, eventually, stream,
};
use crate::support::foreign::{Foreign, REVERSE, SCALE, SPIN, STORE, STORE_ONE, image};
use crate::support::graph_builder::{GraphBuilder, ROOT};
use crate::support::memory::{allocate, download};

#[test]
fn each_is_listed_once_by_its_symbol_beside_the_librarys_own() {
    let fixture = Fixture::new();
    let Foreign { module, .. } = Foreign::load(&fixture);
    let count: u32 = get!(cuModuleGetFunctionCount(module));
    let mut functions = vec![ptr::null_mut(); count as usize];
    cu!(cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, module));
    let name = |function| {
        let owner: CUmodule = get!(cuFuncGetModule(function));
        assert_eq!(owner, module);
        let name = get!(cuFuncGetName(function));
        // SAFETY: the name is a string that lasts as long as the module.
        unsafe { CStr::from_ptr(name) }
    };
    let mangled = [SPIN, STORE_ONE, STORE, REVERSE, SCALE];
    let plain = [
        c"allocates",
        c"asserts",
        c"gather",
        c"gpu_sync_bounded__Z4spinPViPj",
        c"gpu_sync_kernel_native",
        c"prints",
        c"use_variables",
    ];
    assert_eq!(Vec::from_iter(functions.into_iter().map(name)), [&mangled[..], &plain].concat());
}

#[test]
fn parameters_are_aligned_within_the_constant_bank() {
    let fixture = Fixture::new();
    let foreign = Foreign::load(&fixture);
    let info = |symbol, index| {
        let function = foreign.kernel(symbol).function;
        let mut offset = 0;
        let mut size = 0;
        match code!(cuFuncGetParamInfo(function, index, &mut offset, &mut size)) {
            0 => Ok((offset, size)),
            code => Err(code),
        }
    };
    let expected = [(0, 1), (8, 8), (16, 2), (48, 64), (112, 1), (120, 8)];
    assert_eq!([0, 1, 2, 3, 4, 5].map(|index| info(c"gather", index)), expected.map(Ok));
    assert_eq!([info(c"gather", 6), info(c"use_variables", 0)], [Err(1); 2]);
}

#[test]
fn a_launch_takes_a_pointer_of_any_alignment_for_each_parameter() {
    let fixture = Fixture::new();
    let gather = Foreign::load(&fixture).kernel(c"gather");
    let mut wide = [0; 64];
    wide[8..12].copy_from_slice(&3_u32.to_ne_bytes());
    let out = fixture.address(LOG).to_ne_bytes();
    let short = 2_i16.to_ne_bytes();
    let double = 5_f64.to_ne_bytes();
    let shifted =
        [&[9][..], &out, &short, &wide, &[1], &double].map(|bytes| [&[0], bytes].concat());
    let mut arguments = shifted.each_ref().map(|bytes| argument(&bytes[1..]));
    gather.start_with(&arguments);
    fixture.synchronize();
    assert_eq!(fixture.log(6), [9, 2, 3, 1, 5, 1]);

    arguments[5] = ptr::null_mut();
    assert_eq!([gather.try_start_with(&arguments), gather.try_start_with(&[])], [1, 1]);
}

#[test]
fn a_node_keeps_its_arguments_until_an_update() {
    let fixture = Fixture::new();
    let graph = GraphBuilder::new();
    let foreign = Foreign::load(&fixture);
    let store = foreign.kernel(STORE);
    let word = fixture.address(VALUE);
    let node =
        graph.capture(fixture.stream, ROOT, || store.start_with(&[argument(&word), argument(&5)]));
    graph.capture(fixture.stream, &node, || foreign.kernel(SCALE).start_with(&[argument(&word)]));
    let executable = graph.instantiate();
    let replay = || {
        cu!(cuGraphLaunch(executable, fixture.stream));
        fixture.synchronize();
        fixture.word(VALUE)
    };
    assert_eq!(replay(), 20);
    assert_eq!(store.try_update_with(executable, node[0], &[argument(&word), argument(&6)]), 0);
    assert_eq!(replay(), 24);
}

#[test]
fn attributes_come_from_the_code_and_from_what_is_stated_for_the_symbol() {
    use CUfunction_attribute as A;

    let simulator = Simulator::new(Profile::hopper());
    simulator.set_registers(REVERSE.to_str().unwrap(), 99);
    simulator.set_local_memory(REVERSE.to_str().unwrap(), 48);
    let fixture = Fixture::on(simulator);
    let foreign = Foreign::load(&fixture);
    let keys = [
        A::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
        A::CU_FUNC_ATTRIBUTE_NUM_REGS,
        A::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
        A::CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET,
        A::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
        A::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
        A::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
    ];
    let values = |symbol| -> [i32; 7] {
        keys.map(|key| get!(cuFuncGetAttribute(key, foreign.kernel(symbol).function)))
    };
    assert_eq!(values(REVERSE), [128, 99, 48, 0, 0, 0, 0]);
    let [shared, registers, rest @ ..] = values(SPIN);
    assert!((4..32).contains(&registers), "the cubin has {registers}");
    assert_eq!((shared, rest), (0, [0; 5]));

    fixture.shared_word(LOG).store(7, Ordering::Release);
    Launch { threads: 3, ..foreign.kernel(REVERSE) }.start_with(&[argument(&fixture.address(LOG))]);
    fixture.synchronize();
    assert_eq!(fixture.log(3), [0, 0, 7]);
}

#[test]
fn variables_are_found_by_symbol_and_take_copies_and_fills() {
    let fixture = Fixture::new();
    let foreign = Foreign::load(&fixture);
    let [table, offset, factor, fixed] =
        [c"_ZN3ops5tableE", c"offset", c"factor", c"seven"].map(|symbol| foreign.variable(symbol));
    assert_eq!([table.1, offset.1, factor.1, fixed.1], [8, 4, 4, 4]);
    let table = table.0;
    let offset = offset.0;
    let factor = factor.0;
    let fixed = fixed.0;
    cu!(cuMemsetD32Async(offset, 100, 1, fixture.stream));
    cu!(cuMemcpyAsync(factor, fixed, 4, fixture.stream));
    foreign.kernel(c"use_variables").start_with(&[]);
    assert_eq!(u32::from_ne_bytes(download(&fixture, table + 4)), 107);

    assert_eq!(code!(cuMemsetD32Async(table, 0, 3, fixture.stream)), 1);
    fixture.assert_diagnostics(&["not all allocated"]);
}

#[test]
fn a_hundred_plain_spins_are_released_by_another_kernel() {
    let fixture = Fixture::new();
    let foreign = Foreign::load(&fixture);
    let spin = foreign.kernel(SPIN);
    let release = foreign.kernel(STORE_ONE);
    let streams = [(); 100].map(|()| stream());
    for (round, flag) in (1..).zip([fixture.address(FLAG), allocate(&fixture, 4)]) {
        cu!(cuMemsetD32Async(flag, 0, 1, fixture.stream));
        fixture.synchronize();
        let arguments = [flag, fixture.address(STARTED)];
        for stream in streams {
            Launch { stream, ..spin.clone() }.start_with(&arguments.each_ref().map(argument));
        }
        eventually(|| fixture.word(STARTED) == 100 * round);
        assert_eq!(streams.map(|stream| code!(cuStreamQuery(stream))), [NOT_READY; 100]);
        release.start_with(&[argument(&flag)]);
        eventually(|| streams.iter().all(|&stream| code!(cuStreamQuery(stream)) == 0));
    }
}

#[test]
fn an_upload_stalls_in_place_of_the_first_launch() {
    for (symbol, local_bytes) in
        [(c"prints", 0), (c"allocates", 0), (c"asserts", 0), (c"use_variables", 4096)]
    {
        let simulator = Simulator::new(Profile::hopper());
        simulator.set_local_memory(symbol.to_str().unwrap(), local_bytes);
        let fixture = Fixture::on(simulator);
        let graph = GraphBuilder::new();
        let waiter = fixture.kernel("wait_for_flag");
        let kernel = Foreign::load(&fixture).kernel(symbol);
        let launch = || kernel.start_with(&[argument(&0_u32)]);
        graph.capture(fixture.stream, ROOT, launch);
        let upload = || cu!(cuGraphUpload(graph.instantiate(), stream()));
        assert_eq!(fixture.stalls_of(&waiter, upload), ["cuGraphUpload"], "{symbol:?}");
        assert!(fixture.stalls_of(&waiter, launch).is_empty(), "{symbol:?}");
    }
}

#[test]
fn a_load_with_options_logs_as_much_of_its_error_as_fits() {
    let _fixture = Fixture::new();
    let load = |image: &[u8]| {
        let mut log = [b'?'; 14];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len() - 1)];
        let image = image.as_ptr().cast();
        let options = options.as_mut_ptr();
        let array = values.as_mut_ptr();
        let code = code!(cuModuleLoadDataEx(&mut ptr::null_mut(), image, 2, options, array));
        (code, log, values[1].addr())
    };
    assert_eq!(load(image()), (0, *b"\0?????????????", 0));
    assert_eq!(load(b".version 8.0\0"), (218, *b"the PTX does\0?", 12));
}
