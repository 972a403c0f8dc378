//! Helpers for raw calls on SM resources and green contexts.

use gpu_sync_sys::driver::*;

use crate::support::fixture::Fixture;

pub(crate) const SMS: CUdevResourceType = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
pub(crate) const IGNORE_COSCHEDULING: u32 =
    CUdevSmResourceSplit_flags::CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING.0;

pub(crate) fn sm_count(resource: &CUdevResource) -> u32 {
    // SAFETY: the union's bytes are all initialised, and this field holds only integers.
    unsafe { resource.__bindgen_anon_1.sm.smCount }
}

pub(crate) fn all_sms(fixture: &Fixture) -> CUdevResource {
    let mut all = CUdevResource::default();
    cu!(cuDeviceGetDevResource(fixture.simulator.ordinal().cast_signed(), &mut all, SMS));
    all
}

/// As many groups as the device gives, and the remainder.
pub(crate) fn split(
    fixture: &Fixture,
    flags: u32,
    least_sms: u32,
) -> (Vec<CUdevResource>, CUdevResource) {
    let all = all_sms(fixture);
    let mut count = 0;
    let mut rest = CUdevResource::default();
    let mut split_into = |groups, count: &mut u32| {
        cu!(cuDevSmResourceSplitByCount(groups, count, &all, &mut rest, flags, least_sms));
    };
    split_into(std::ptr::null_mut(), &mut count);
    let mut groups = vec![CUdevResource::default(); count as usize];
    split_into(groups.as_mut_ptr(), &mut count);
    assert_eq!(count as usize, groups.len());
    (groups, rest)
}

#[derive(Clone, Copy)]
pub(crate) struct GreenContext(pub(crate) CUgreenCtx);

impl GreenContext {
    pub(crate) fn new(fixture: &Fixture, resources: &[CUdevResource]) -> Self {
        let array = resources.as_ptr().cast_mut();
        let count = resources.len() as u32;
        let descriptor = get!(cuDevResourceGenerateDesc(array, count));
        let flags = CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM.0;
        Self(get!(cuGreenCtxCreate(descriptor, fixture.simulator.ordinal().cast_signed(), flags)))
    }

    /// The first `pairs` groups of two SMs.
    pub(crate) fn of_pairs(fixture: &Fixture, pairs: usize) -> Self {
        Self::new(fixture, &split(fixture, IGNORE_COSCHEDULING, 1).0[..pairs])
    }

    pub(crate) fn stream(self) -> CUstream {
        get!(cuGreenCtxStreamCreate(self.0, 1, 0))
    }

    pub(crate) fn context(self) -> CUcontext {
        get!(cuCtxFromGreenCtx(self.0))
    }
}
