//! Images that are loaded from bytes at run time.

use gpu_sync::{Blocks, Error, Module};

use crate::rig::{Rig, Test, assert_says};

gpu_sync::kernels! {
    // SAFETY: each thread writes one element, which the caller vouches for.
    pub(crate) unsafe extern mod at_run_time {
        /// # Safety
        ///
        /// `out` has an element for each thread.
        #[foreign(name = "iota<int>")]
        unsafe fn iota(out: *mut i32, first: i32);
    }
}

const PARTS: (Option<&[u8]>, Option<&[u8]>) =
    include!(concat!(env!("OUT_DIR"), "/gpu_sync/unpacked.rs"));

pub(crate) fn image() -> Test<&'static [u8]> {
    Ok(PARTS.0.ok_or("it was not built")?)
}

pub(crate) fn assert_counts(rig: &Rig, iota: &gpu_sync::Kernel<at_run_time::iota>) -> Test {
    let mut out = rig.stream.zeroed(32)?;
    // SAFETY: there is an element for each thread.
    unsafe { iota.plan(&rig.stream, Blocks::new(1).threads(32))?.launch(&mut out, 5) }?;
    assert_eq!(rig.stream.download(&out)?, Vec::from_iter(5..37));
    Ok(())
}

/// Loads from an odd address, and lets the bytes go at once.
fn load(rig: &Rig, bytes: &[u8]) -> gpu_sync::Result<at_run_time::Kernels> {
    let shifted = [&[0], bytes].concat();
    // SAFETY: they are of `unpacked.cu`, or are refused.
    unsafe { at_run_time::from_module(&Module::from_bytes(rig.gpu, "counting", &shifted[1..])?) }
}

/// The code in each of the fatbin's entries: a cubin, or PTX.
fn entries(fatbin: &[u8]) -> Vec<&[u8]> {
    let word =
        |bytes: &[u8], at: usize| u32::from_le_bytes(bytes[at..][..4].try_into().unwrap()) as usize;
    let mut rest = &fatbin[16..];
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let (code, later) = rest[word(rest, 4)..].split_at(word(rest, 8));
        entries.push(code);
        rest = later;
    }
    entries
}

#[test]
fn a_whole_image_runs_and_any_part_of_it_is_refused() -> Test {
    let rig = Rig::new()?;
    let image = image()?;
    assert_counts(&rig, &load(&rig, image)?.iota)?;
    for len in (0..image.len()).step_by(61).chain([image.len() - 1]) {
        assert_fails!(load(&rig, &image[..len]), Error::Image { image, .. } if image == "counting");
    }
    assert_says(load(&rig, b"__global__ void k() {}"), "it is not a fatbin, a cubin, or PTX");
    Ok(())
}

#[test]
fn a_cubin_runs_on_a_gpu_and_the_simulator_asks_for_ptx() -> Test {
    let rig = Rig::new()?;
    let cubins =
        Vec::from_iter(entries(image()?).into_iter().filter(|entry| entry.starts_with(b"\x7fELF")));
    let loaded =
        cubins.iter().map(|cubin| load(&rig, cubin)).reduce(Result::or).ok_or("no cubin")?;
    match rig.gpu.is_simulated() {
        true => assert_says(loaded, "the simulator runs PTX"),
        false => assert_counts(&rig, &loaded?.iota)?,
    }
    assert_says(load(&rig, &cubins[0][..cubins[0].len() - 1]), "a cubin that is cut short");
    Ok(())
}

#[test]
fn ptx_runs_too() -> Test {
    let rig = Rig::new()?;
    let ptx = entries(image()?).into_iter().find(|entry| !entry.starts_with(b"\x7fELF"));
    // As from a file, with no NUL. Compilers such as Triton also fix the size of a block.
    let ptx = str::from_utf8(ptx.ok_or("no PTX")?)?.trim_end_matches('\0');
    assert_counts(&rig, &load(&rig, ptx.as_bytes())?.iota)?;
    let fixed = load(&rig, ptx.replacen('{', ".reqntid 32, 1, 1 {", 1).as_bytes())?.iota;
    assert_says(
        fixed.plan(&rig.stream, Blocks::new(1).threads(64)),
        "compiled for blocks of 32, not 64",
    );
    assert_counts(&rig, &fixed)?;
    assert_says(
        load(&rig, ptx.replacen('{', ".reqntid 8, 4, 1 {", 1).as_bytes()),
        "Give that with `#[requires",
    );
    assert_says(load(&rig, ptx.replace("ret;", "ret (;").as_bytes()), "its PTX does not compile: ");
    Ok(())
}

#[test]
fn a_fatbin_of_compressed_ptx_has_its_kernels() -> Test {
    gpu_sync::kernels! {
        // SAFETY: it is never launched.
        unsafe extern mod compressed { fn fail_early(ahead: Predecessor, flags: Mapped<u32>); }
    }
    const PARTS: (Option<&[u8]>, Option<&[u8]>) =
        include!(concat!(env!("OUT_DIR"), "/gpu_sync/old_dependent.rs"));
    let rig = Rig::new()?;
    let fatbin = PARTS.0.ok_or("it was not built")?;
    assert!(!fatbin.windows(16).any(|bytes| bytes == b"ld.relaxed.gpu.g"));
    // SAFETY: it is what nvcc built of `dependent.cu`.
    let kernels = unsafe { compressed::from_module(&Module::from_bytes(rig.gpu, "old", fatbin)?) }?;
    assert!(kernels.fail_early.registers() > 0);
    Ok(())
}
