//! Declarations: what they pass, and what loading and planning refuse.

use bytemuck::{Pod, Zeroable};
use gpu_sync::{Blocks, Cooperative};

use crate::rig::{Rig, Test, assert_says};

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Particle {
    position: [f32; 3],
    id: u32,
}

/// A type of the user's own, whose name the macro reserves.
type Item = Particle;

gpu_sync::kernels! {
    // SAFETY: each touches only its spans, given its precondition.
    unsafe mod arguments {
        fn echo(a: u8, b: f64, c: i16, d: Particle, numbers: &mut [f64], e: i8, particles: &mut [Particle], f: u64);
        #[requires(threads = [16, 4], cluster = 1, shared_memory = 256)]
        fn triple(from: &[f32], into: &mut [f32]);
        fn normalize(grid: Grid, x: &mut [f32]);
        fn copy_aligned_32(grid: Grid, byte: u8, value: [u32; 8], words: &mut [u32]);
        fn copy_aligned_128(grid: Grid, byte: u8, value: [u32; 32], words: &mut [u32]);
        fn copy_aligned_256(grid: Grid, byte: u8, value: [u32; 64], words: &mut [u32]);
        fn copy_text(from: &[u8], into: &mut [i8]);
        fn move_all(by: super::Item, particles: &mut [Particle]);
        /// # Safety
        ///
        /// `index` is within `words`.
        unsafe fn store_unchecked(words: &mut [u32], index: u32);
    }
}

#[test]
fn a_span_is_a_range_and_a_path_is_no_reserved_name() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let move_all = arguments::load(*gpu)?.move_all.plan(stream, Blocks::new(1).threads(1))?;
    let by = Particle { position: [2.0, 0.0, 0.0], id: 0 };
    let still = Particle::zeroed();
    let mut particles = stream.zeroed(4)?;
    move_all.launch(by, &mut particles)?;
    assert_eq!(stream.download(&particles)?, [still, by, by, still]);
    Ok(())
}

#[test]
fn scalars_structs_and_spans_arrive_as_they_were_given() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let echo = arguments::load(*gpu)?.echo.plan(stream, Blocks::new(1).threads(1))?;
    let particle = Particle { position: [0.5, -2.0, 1e30], id: 77 };
    let mut numbers = stream.zeroed(5)?;
    let mut particles = stream.zeroed(2)?;
    echo.launch(200, 0.1, -300, particle, &mut numbers, -4, particles.slice_mut(1..)?, 1 << 40)?;
    assert_eq!(stream.download(&numbers)?, [200.0, 0.1, -300.0, -4.0, 40f64.exp2()]);
    assert_eq!(stream.download(&particles)?, [Particle::zeroed(), particle]);
    Ok(())
}

#[test]
fn a_whole_grid_normalizes_a_vector() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let mut x = stream.upload(&[3.0, 4.0])?;
    let config = Cooperative::one_block_per_sm().threads(256);
    arguments::load(*gpu)?.normalize.plan(stream, config)?.launch(&mut x)?.wait()?;
    assert_eq!(stream.download(&x)?, [0.6, 0.8]);
    Ok(())
}

#[test]
fn planning_enforces_what_a_declaration_requires() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let triple = arguments::load(*gpu)?.triple;
    let blocks = Blocks::new(2);
    assert_says(
        triple.plan(stream, blocks.threads(64).shared_memory(256)),
        "requires blocks of 16×4, not 64",
    );
    assert_says(triple.plan(stream, blocks.threads([16, 4])), "requires at least 256 B");

    let mut into = stream.zeroed(2)?;
    let plan = triple.plan(stream, blocks.threads([16, 4]).shared_memory(512))?;
    plan.launch(&stream.upload(&[1.0, -2.0])?, &mut into)?;
    assert_eq!(stream.download(&into)?, [3.0, -6.0]);
    Ok(())
}

#[test]
fn an_unsafe_kernel_runs_in_an_unsafe_block() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let plan = arguments::load(*gpu)?.store_unchecked.plan(stream, Blocks::new(1).threads(1))?;
    let mut words = stream.zeroed(3)?;
    // SAFETY: 2 is within three words.
    unsafe { plan.launch(&mut words, 2) }?;
    assert_eq!(stream.download(&words)?, [0, 0, 1]);
    Ok(())
}

macro_rules! wrong_declarations {
    ($($test:ident: { $($declaration:tt)* } $message:literal;)*) => {$(
        #[test]
        fn $test() -> Test {
            gpu_sync::kernels! {
                // SAFETY: loading refuses the declaration, so the kernel is never launched.
                unsafe mod arguments { $($declaration)*; }
            }
            assert_says(arguments::load(Rig::new()?.gpu), $message);
            Ok(())
        }
    )*};
}

wrong_declarations! {
    a_misspelt_kernel_is_refused_with_the_right_names: { fn normalise(grid: Grid, x: &mut [f32]) }
        "copy_text, echo, move_all, normalize, store_unchecked, triple";
    a_missing_parameter_is_refused: { fn normalize(x: &mut [f32]) }
        "it has 1 parameters, but the kernel takes 2: (Grid, &mut [f32])";
    a_span_declared_read_only_is_refused: { fn normalize(grid: Grid, x: &[f32]) }
        "`x` is &[f32], but the kernel takes &mut [f32]";
    an_element_of_the_same_size_is_refused: { fn normalize(grid: Grid, x: &mut [u32]) }
        "`x` is &mut [u32], but the kernel takes &mut [f32]";
    a_watch_in_place_of_a_grid_is_refused: { fn normalize(watch: Watch, x: &mut [f32]) }
        "`watch` is Watch, but the kernel takes Grid";
    a_scalar_of_another_width_is_refused: { fn store_unchecked(words: &mut [u32], index: u64) }
        "`index` is u64, but the kernel takes u32";
    a_struct_of_another_size_is_refused:
        { fn echo(a: u8, b: f64, c: i16, d: [f32; 3], n: &mut [f64], e: i8, p: &mut [Particle], f: u64) }
        "`d` is [f32; 3] of 12 bytes";
}

#[test]
fn an_over_aligned_value_arrives_in_a_launch_and_in_a_graph() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let kernels = arguments::load(rig.gpu)?;
    macro_rules! check {
        ($($kernel:ident),*) => {$(
            let plan = kernels.$kernel.plan(stream, Cooperative::blocks(1).threads(1))?;
            let value = std::array::from_fn(|index| index as u32 + 1);
            let reversed = value.map(|word| !word);
            let mut words = stream.zeroed(value.len())?;
            plan.launch(9, value, &mut words)?;
            assert_eq!(stream.download(&words)?, value);

            let mut graph = stream.graph()?;
            let node = graph.launch(plan.call(9, value, &mut words))?;
            let mut graph = graph.finish()?;
            graph.update(node, [plan.call(9, reversed, &mut words)])?;
            graph.replay()?;
            assert_eq!(stream.download(&words)?, reversed);
        )*};
    }
    check!(copy_aligned_32, copy_aligned_128, copy_aligned_256);
    Ok(())
}

#[test]
fn a_plain_char_is_declared_with_either_sign() -> Test {
    let rig = Rig::new()?;
    let plan = arguments::load(rig.gpu)?.copy_text.plan(&rig.stream, Blocks::new(1).threads(2))?;
    let mut copy = rig.stream.zeroed(2)?;
    plan.launch(&rig.stream.upload(&[1, 255])?, &mut copy)?;
    assert_eq!(rig.stream.download(&copy)?, [1, -1]);
    Ok(())
}
