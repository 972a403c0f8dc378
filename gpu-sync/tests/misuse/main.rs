//! Misuse that does not compile. `TRYBUILD=overwrite` rewrites the expected messages.

use gpu_sync::{Buffer, Slice, SliceMut};
use static_assertions::assert_not_impl_any;

// The compiler's messages for these list every implementation, so they change too often to keep.
assert_not_impl_any!(&Buffer<u8>: Into<SliceMut<'static, u8>>);
assert_not_impl_any!(Slice<'static, u8>: Into<SliceMut<'static, u8>>);
assert_not_impl_any!(SliceMut<'static, u8>: Clone);

#[test]
#[allow(unsafe_code)]
fn misuse_does_not_compile() {
    // The cases have no build script, so `kernels!` finds an empty image here.
    let images = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/misuse/images");
    // SAFETY: this is the program's only test, so no other thread reads the environment.
    unsafe { std::env::set_var("OUT_DIR", images) };
    trybuild::TestCases::new().compile_fail("tests/misuse/cases/*.rs");
}
