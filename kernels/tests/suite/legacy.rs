//! Declarations of the foreign kernels, and of ours that several tests run beside them.

use gpu_sync::{Slice, SliceMut};
use half::{bf16, f16};

gpu_sync::c_struct! {
    pub(crate) struct Window<'a, T> {
        pub(crate) first: i16,
        pub(crate) rows: [Slice<'a, T>; 3],
    }

    pub(crate) struct Layer<'a> {
        pub(crate) tag: i8,
        pub(crate) window: Window<'a, f32>,
        pub(crate) bias: Option<Slice<'a, f32>>,
        pub(crate) out: SliceMut<'a, f32>,
        pub(crate) width: i32,
    }

    #[repr(align(128))]
    pub(crate) struct Tiles<'a> {
        pub(crate) from: &'a gpu_sync::TensorMap<*const f32>,
        pub(crate) into: &'a gpu_sync::TensorMap<*mut f32>,
        pub(crate) addend: f32,
    }
}

// These are declared safe, although a buffer that is too small would make them unsound. The tests
// pass only buffers that are large enough, and `unsafe fn` would need a block around every launch.
gpu_sync::kernels! {
    // SAFETY: as the tests call them, each touches only its arguments and the image's variables.
    pub(crate) unsafe mod legacy {
        #[foreign(name = "ops::scale<float, 4>")]
        fn scale(from: *const f32, into: *mut f32, bias: Option<*const f32>, factor: f32, n: i32);
        #[foreign(name = "_ZN3ops5scaleIfLj8EEEvPKT_PS1_S3_fi")]
        fn by_symbol(from: *const f32, into: *mut f32, bias: Option<*const f32>, factor: f32, n: i32);
        #[foreign(variants = ["ops::scale<float, _>"])]
        fn unrolled(from: *const f32, into: *mut f32, bias: Option<*const f32>, factor: f32, n: i32);
        #[foreign(variants = ["ops::scale<half, 2>", "ops::scale<nv_bfloat16, 2>"])]
        fn of_bits(from: *const u16, into: *mut u16, bias: Option<*const u16>, factor: f32, n: i32);
        #[foreign(name = "ops::scale<__half, 2>")]
        fn of_f16(from: *const f16, into: *mut f16, bias: Option<*const f16>, factor: f32, n: i32);
        #[foreign(name = "ops::scale<__nv_bfloat16, 2>")]
        fn of_bf16(from: *const bf16, into: *mut bf16, bias: Option<*const bf16>, factor: f32, n: i32);

        #[foreign(name = "overloaded(int*)")]
        fn of_int(out: *mut i32);
        #[foreign(name = "overloaded(float*)")]
        fn of_float(out: *mut f32);
        #[foreign]
        fn hidden(out: *mut i32);
        #[foreign]
        fn local(out: *mut i32);
        #[foreign]
        fn nothing();

        #[foreign(name = "ops::table")]
        static table: [i32];
        static hits: u32;
        static gain: f32;
        #[foreign]
        fn look_up(index: i32, is_negated: bool, out: *mut f32);

        #[foreign(waits)]
        fn spin(words: Volatile<i32>, out: *mut i32);
        #[foreign(variants = ["release<_>"])]
        fn release(words: Volatile<i32>, payload: i32);
        #[foreign(waits)]
        fn shake_hands(mine: Volatile<i32>, theirs: Volatile<i32>, out: *mut i32);

        #[foreign]
        fn run_layer<'a>(offset: i32, layer: Layer<'a>);
        #[foreign]
        fn sum_rows(rows: &PointerTable<*const i32>, count: i32, cycles: i32, out: *mut i32);
        #[foreign]
        fn fill_rows(rows: &PointerTable<*mut i32>, base: i32);
        #[foreign]
        fn sum_forty<'a>(weights: [Slice<'a, i32>; 40], extra: i32, out: *mut i32);
        #[foreign]
        fn read_aligned(before: i8, wide: [u32; 32], after: i8, out: *mut u32);

        #[foreign(name = "sum_forty")]
        fn bound_forty<'a>(#[bound] weights: [Slice<'a, i32>; 40], extra: i32, out: *mut i32);
        #[foreign(name = "sum_rows")]
        fn bound_rows(#[bound] rows: &PointerTable<*const i32>, #[bound] count: i32, cycles: i32, out: *mut i32);
        #[foreign(name = "hidden")]
        fn bound_output(#[bound] out: *mut i32);
    }

    // SAFETY: as the tests call them, each touches only its arguments.
    pub(crate) unsafe mod legacy_grids {
        #[foreign(name = "rotate<uint32_t>", cooperative)]
        #[requires(shared_memory = 4)]
        fn rotate(cells: *mut u32, sms: *mut u32, rounds: i32);
    }

    // SAFETY: as the tests call them, each touches only its arguments.
    pub(crate) unsafe mod legacy_hopper {
        #[foreign]
        fn add_tiles(addend: f32, from: &TensorMap<*const f32>, into: &TensorMap<*mut f32>);
        #[foreign]
        fn add_tiles_of<'a>(tiles: Tiles<'a>);
        #[foreign]
        #[requires(threads = 128)]
        fn in_pairs(out: *mut u32);
        #[foreign]
        fn lead(has_followed: Volatile<i32>, value: i32, out: *mut i32);
        #[foreign(dependent)]
        fn follow(has_followed: Volatile<i32>, in_and_out: *mut i32);
    }

    // SAFETY: as the tests call them, each touches only its arguments.
    pub(crate) unsafe mod legacy_parent {
        #[foreign(launches_children)]
        fn parent(count: *mut u32, children: i32, doublings: i32);
    }

    // SAFETY: each touches only its arguments.
    pub(crate) unsafe mod interop {
        fn axpy(microseconds: u32, a: f32, x: &[f32], y: &mut [f32]);
        fn narrow(factor: f16, from: &[f16], into: &mut [bf16]);
        fn greet(watch: Watch, flags: Mapped<i32>, out: &mut [i32]);
        fn rendezvous(group: Group, is_absent: &[u32], sms: &mut [u32]);
    }
}
