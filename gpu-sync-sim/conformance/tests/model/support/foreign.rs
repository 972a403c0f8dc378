//! The module of `foreign.cu`.

use std::ffi::CStr;

use gpu_sync_sys::driver::CUmodule;

use crate::support::fixture::{Fixture, Launch};

const IMAGE: (Option<&[u8]>, Option<&[u8]>) =
    include!(concat!(env!("OUT_DIR"), "/gpu_sync/foreign.rs"));

pub(crate) const SCALE: &CStr = c"_ZN3ops5scaleIjLi4EEEvPT_";
pub(crate) const SPIN: &CStr = c"_Z4spinPViPj";
pub(crate) const STORE: &CStr = c"_Z5storePjj";
pub(crate) const STORE_ONE: &CStr = c"_Z5storePj";
pub(crate) const REVERSE: &CStr = c"_Z7reversePj";

pub(crate) fn image() -> &'static [u8] {
    IMAGE.1.unwrap()
}

pub(crate) struct Foreign<'a> {
    fixture: &'a Fixture,
    pub(crate) module: CUmodule,
}

impl<'a> Foreign<'a> {
    pub(crate) fn load(fixture: &'a Fixture) -> Self {
        Self { fixture, module: get!(cuModuleLoadData(image().as_ptr().cast())) }
    }

    /// A launch of one thread on the fixture's stream.
    pub(crate) fn kernel(&self, symbol: &CStr) -> Launch {
        let function = get!(cuModuleGetFunction(self.module, symbol.as_ptr()));
        Launch { function, ..self.fixture.logger(0) }
    }

    /// The address and the size of a variable.
    pub(crate) fn variable(&self, symbol: &CStr) -> (u64, usize) {
        let mut address = 0;
        let mut size = 0;
        cu!(cuModuleGetGlobal(&mut address, &mut size, self.module, symbol.as_ptr()));
        (address, size)
    }
}
