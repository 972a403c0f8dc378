//! Compiling at run time. It needs NVRTC, but no device.

#![cfg(feature = "nvrtc")]

use std::fs;

use gpu_sync::{Error, Program};

type Test = Result<(), Box<dyn std::error::Error>>;

const HOPPER: (u32, u32) = (9, 0);
const STORE: &str = "#include <value.h>\n__global__ void store(int* x) { *x = kValue; }";

#[test]
#[ignore = "needs NVRTC"]
fn the_device_headers_compile_as_they_are() -> Test {
    let source = fs::read_to_string("../docs/fixtures/kernels/native.cu")?;
    let ptx = Program::new("native.cu", &source).cache_in(None).compile((7, 5))?;
    assert_eq!(ptx.warnings, "");
    assert_eq!(
        ptx.text.matches(".entry gpu_sync_kernel_").count(),
        source.matches("_KERNEL(").count()
    );
    assert!(ptx.text.contains(".target sm_75") && ptx.text.contains(".loc"));
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn the_cache_notices_each_change() -> Test {
    let folder = tempfile::tempdir()?;
    let header = folder.path().join("value.h");
    fs::write(&header, "constexpr int kValue = 1234;")?;
    let program = Program::new("store.cu", STORE)
        .option(&format!("-I{}", folder.path().display()))
        .cache_in(Some(folder.path().join("cache")));
    let first = program.compile(HOPPER)?;
    let second = program.compile(HOPPER)?;
    assert_eq!((first.was_cached, second.was_cached), (false, true));
    assert_eq!(first.text, second.text);

    assert!(!program.compile((8, 0))?.was_cached);
    assert!(!program.clone().define("UNUSED", "1").compile(HOPPER)?.was_cached);
    fs::write(&header, "constexpr int kValue = 5678;")?;
    assert!(program.compile(HOPPER)?.text.contains("5678"));
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn a_cache_that_cannot_be_written_is_no_error() -> Test {
    let file = tempfile::NamedTempFile::new()?;
    let program =
        Program::new("empty.cu", "__global__ void f() {}").cache_in(Some(file.path().into()));
    assert!(!program.compile(HOPPER)?.was_cached);
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn a_template_is_instantiated_and_an_option_replaces_a_default() -> Test {
    let source = "template <class T> __global__ void zero(T* x) { *x = 0; }";
    let program = Program::new("zero.cu", source).instantiate("zero<float>").cache_in(None);
    let ptx = program.option("-arch=compute_80").compile(HOPPER)?;
    assert!(ptx.text.contains(".entry _Z4zeroIfEvPT_") && ptx.text.contains(".target sm_80"));
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn a_mistake_gives_the_compilers_message() {
    let log_of = |program: Program| match program.cache_in(None).compile(HOPPER) {
        Err(Error::Compile { log, .. }) => log,
        other => panic!("{other:?}"),
    };
    assert!(log_of(Program::new("store.cu", STORE)).contains("value.h"));
    assert!(log_of(Program::new("a.cu", "").option("--no-such-option")).contains("no-such-option"));
    assert!(log_of(Program::new("a.cu", "\0")).contains("NUL"));
}
