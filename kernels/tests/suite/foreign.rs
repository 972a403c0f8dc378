//! Finding foreign kernels and variables, and checking their declarations.

use bytemuck::{Pod, Zeroable};
use gpu_sync::{Blocks, Error};
use half::{bf16, f16};

use crate::legacy::{interop, legacy};
use crate::rig::{Rig, Test, assert_says};
use crate::signals::one_thread;

#[test]
fn an_instantiation_or_a_symbol_names_a_kernel() -> Test {
    let rig = Rig::new()?;
    let kernels = legacy::load(rig.gpu)?;
    let stream = &rig.stream;
    let from = stream.upload(&[1.0; 9])?;
    let mut into = stream.zeroed(9)?;
    kernels.by_symbol.plan(stream, one_thread())?.launch(&from, &mut into, None, 3.0, 9)?;
    kernels.scale.plan(stream, one_thread())?.launch(&from, &mut into, None, 2.0, 9)?;
    assert_eq!(stream.download(&into)?, [2.0, 2.0, 2.0, 2.0, 3.0, 3.0, 3.0, 3.0, 0.0]);
    assert_eq!(kernels.by_symbol.foreign_name(), Some("ops::scale<float, 8>"));
    Ok(())
}

#[test]
fn overloaded_anonymous_and_static_kernels_are_found() -> Test {
    let rig = Rig::new()?;
    let kernels = legacy::load(rig.gpu)?;
    let stream = &rig.stream;
    let mut ints = stream.zeroed(3)?;
    let mut float = stream.zeroed(1)?;
    kernels.of_int.plan(stream, one_thread())?.launch(&mut ints)?;
    kernels.of_float.plan(stream, one_thread())?.launch(&mut float)?;
    kernels.hidden.plan(stream, one_thread())?.launch(ints.slice_mut(1..)?)?;
    kernels.local.plan(stream, one_thread())?.launch(ints.slice_mut(2..)?)?;
    kernels.nothing.plan(stream, one_thread())?.launch()?;
    assert_eq!((stream.download(&ints)?, stream.download(&float)?), (vec![1, 3, 4], vec![2.0]));
    Ok(())
}

#[test]
fn one_declaration_covers_variants_that_are_chosen_at_run_time() -> Test {
    let rig = Rig::new()?;
    let kernels = legacy::load(rig.gpu)?;
    let stream = &rig.stream;
    let from = stream.upload(&[1.0; 9])?;
    for unrolling in [4, 8] {
        let name = format!("ops::scale<float, {unrolling}>");
        let mut into = stream.zeroed(9)?;
        kernels
            .unrolled
            .get(&name)?
            .plan(stream, one_thread())?
            .launch(&from, &mut into, None, 1.0, 9)?;
        assert_eq!(stream.download(&into)?.iter().sum::<f32>(), unrolling as f32);
    }
    assert_eq!(kernels.unrolled.all().len(), 2);
    assert_says(
        kernels.unrolled.get("ops::scale<half, 2>"),
        "The candidates are `ops::scale<float, 4>(float const*, float*, float const*, float, int)`, `ops::scale<float, 8>(",
    );

    let from = stream.upload(&[0x4000])?;
    let mut into = stream.zeroed(1)?;
    for (element, six) in
        [("half", f16::from_f32(6.0).to_bits()), ("nv_bfloat16", bf16::from_f32(6.0).to_bits())]
    {
        let kernel = kernels.of_bits.get(&format!("ops::scale<{element}, 2>"))?;
        kernel.plan(stream, one_thread())?.launch(&from, &mut into, None, 3.0, 1)?;
        assert_eq!(stream.download(&into)?, [six]);
    }
    Ok(())
}

#[test]
fn both_kinds_of_kernel_take_16_bit_floats() -> Test {
    let rig = Rig::new()?;
    let kernels = legacy::load(rig.gpu)?;
    let stream = &rig.stream;
    let block = Blocks::new(1).threads(2);
    let from = stream.upload(&[1.5, -2.0, 100.0].map(f16::from_f32))?;
    let mut doubled = stream.zeroed(3)?;
    let mut narrowed = stream.zeroed(3)?;
    let mut large = stream.zeroed(3)?;
    kernels.of_f16.plan(stream, block)?.launch(&from, &mut doubled, None, 2.0, 3)?;
    interop::load(rig.gpu)?.narrow.plan(stream, block)?.launch(
        f16::from_f32(0.25),
        &doubled,
        &mut narrowed,
    )?;
    kernels.of_bf16.plan(stream, block)?.launch(&narrowed, &mut large, None, 65536.0, 3)?;
    assert_eq!(stream.download(&large)?, [49152.0, -65536.0, 3_276_800.0].map(bf16::from_f32));
    Ok(())
}

#[test]
fn variables_are_read_and_written_by_type_and_keep_their_module() -> Test {
    let rig = Rig::new()?;
    let kernels = legacy::load(rig.gpu)?;
    let stream = &rig.stream;
    let mut table = kernels.table.buffer();
    let hits = kernels.hits.buffer();
    let mut out = stream.zeroed(1)?;
    stream.write(&[7], table.slice_mut(2..3)?)?;
    stream.fill(&mut kernels.gain.buffer(), 1.5)?;
    let again = kernels.table.buffer();
    assert_says(stream.copy(again.slice(..2)?, table.slice_mut(1..3)?), "overlap");
    assert_says(stream.graph()?.copy(&again, &mut table), "overlap");
    drop(again);
    let look_up = kernels.look_up.plan(stream, one_thread())?;
    look_up.launch(0, false, &mut out)?;
    look_up.launch(2, true, &mut out)?.wait()?;
    drop((look_up, kernels));
    rig.gpu.reclaim()?;
    assert_eq!((stream.download(&table)?, stream.download(&hits)?), (vec![10, 20, 7, 40], vec![2]));
    assert_eq!(stream.download(&out)?, [-10.5]);
    Ok(())
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(4096))]
pub(crate) struct Page([u8; 4096]);

#[test]
fn a_variable_is_refused_unless_it_is_aligned_for_its_declared_type() -> Test {
    gpu_sync::kernels! {
        // SAFETY: no kernel reads the variable.
        unsafe extern mod as_bytes { static scratch: [u8]; }
    }
    gpu_sync::kernels! {
        // SAFETY: no kernel reads the variable.
        unsafe extern mod as_page { static scratch: Page; }
    }
    let rig = Rig::new()?;
    let kernel = legacy::load(rig.gpu)?.nothing;
    // SAFETY: the module is the one that both describe.
    let (bytes, page) =
        unsafe { (as_bytes::from_module(kernel.module())?, as_page::from_module(kernel.module())) };
    if bytes.scratch.buffer().as_raw().is_multiple_of(4096) {
        assert_eq!(page?.scratch.buffer().len(), 1);
    } else {
        assert_says(page, "`scratch` is not aligned for");
    }
    Ok(())
}

#[test]
fn a_wrong_declaration_is_refused_with_the_difference() -> Test {
    let rig = Rig::new()?;
    let theirs = legacy::load(rig.gpu)?.nothing;
    let ours = interop::load(rig.gpu)?.axpy;
    macro_rules! assert_refused {
        ($in:ident: $({ $($declaration:tt)* } $text:literal)*) => {$({
            gpu_sync::kernels! {
                // SAFETY: it is never launched.
                unsafe extern mod wrong { $($declaration)* }
            }
            // SAFETY: nothing that it loads is launched or read.
            let found = unsafe { wrong::from_module($in.module()) };
            assert_fails!(&found, Error::Declaration { .. });
            assert_says(found, $text);
        })*};
    }
    assert_refused! { theirs:
        { #[foreign(name = "scale<double, 4>")] fn k(); }
        "no `__global__` function is named `scale<double, 4>`. The candidates are `ops::scale<float, 4>(float const*"
        { #[foreign] fn absent(); } "The candidates are `spin`, `nothing`, `local(int*)`, `hidden(int*)`"
        { #[foreign(variants = ["hidden", "release<_, _>"])] fn k(out: *mut i32); } "is named `release<_, _>`"
        { #[foreign] fn overloaded(out: *mut i32); } "could be any of `overloaded(int*)`, `overloaded(float*)`"
        { fn hidden(out: *mut i32); } "so declare it `#[foreign]`"
        { #[foreign] fn hidden(); } "it has 0 parameters, but the kernel takes 1, in `hidden(int*)`"
        { #[foreign] fn spin(words: *mut i32, out: u32); } "`out` is u32 of 4 bytes, but the kernel takes 8"
        { #[foreign] fn hidden(out: &mut [i32]); } "a foreign kernel takes only values and bare pointers"
        { #[foreign] fn hidden(out: *mut f32); } "`out` is *mut f32, but the kernel takes int *"
        { #[foreign] fn hidden(out: f64); } "`out` is f64, but the kernel takes int *"
        { #[foreign] fn look_up(index: f32, is_negated: bool, out: *mut f32); } "`index` is f32, but the kernel takes int"
        { #[foreign(name = "ops::scale<float, 4>")] fn k(a: u64, b: u64, c: u64, factor: i32, n: i32); }
        "`factor` is i32, but the kernel takes float"
        { #[foreign(variants = ["ops::scale<_, 2>"])] fn k(a: *const half::f16, b: u64, c: u64, d: f32, n: i32); }
        "but the kernel takes __nv_bfloat16 *"
        { #[foreign(cooperative, launches_children)] fn nothing(); } "it can be only one of"
        { static table: [i32]; } "has no variable named `table`"
        { static hits: u16; } "`hits` has 4 bytes, which is not one u16"
        { #[foreign(name = "ops::table")] static table: [[i32; 3]]; } "16 bytes, which is not a whole number of"
    }
    assert_refused! { ours:
        { fn narrow(factor: half::f16, from: &[half::bf16], into: &mut [half::bf16]); } "but the kernel takes &[f16]"
    }
    drop(rig.gpu.partition([4])?);
    Ok(())
}
