//! From a request of 16 bytes to an answer of 16, to which a block on each SM contributes.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering};

use gpu_sync::{Buffer, Cooperative, Deadline, Resident};
use gpu_sync_examples::Failure;

use crate::measure::{Comparison, Samples, Side, check_all, compare};
use crate::rig::Rig;
use crate::stock::{StockKernel, argument};

const THREADS: u32 = 32;
const REQUESTS: u32 = 100;

type Quad = [u32; 4];

/// The stock kernel, with the memory that it needs.
struct Baseline {
    kernel: StockKernel,
    answer: &'static [AtomicU32; 4],
    scratch: u64,
    _scratch: Buffer<u32>,
}

impl Baseline {
    fn new(rig @ Rig { stream, stock, .. }: &Rig) -> Result<Self, Failure> {
        let kernel = stock.kernel(c"weighted_sum", stream, [rig.sms(), THREADS])?;
        let scratch = stream.zeroed(5)?;
        Ok(Self {
            kernel,
            answer: stock.host_words()?,
            scratch: scratch.as_raw(),
            _scratch: scratch,
        })
    }

    fn arguments(&self, request: &Quad) -> [*mut c_void; 3] {
        [argument(request), argument(&self.scratch), argument(&self.answer)]
    }

    /// Compares our service with `submit` and a stream sync.
    fn compare(
        &self,
        rig @ Rig { stream, kernels, stock, .. }: &Rig,
        submit: impl Fn(&Quad) -> Result<(), Failure>,
    ) -> Result<Comparison, Failure> {
        let config = Resident::grid(Cooperative::blocks(rig.sms())).threads(THREADS);
        let service = kernels.weighted_sum.plan(stream, config)?.launch()?;
        let weight = rig.sms() * (rig.sms() + 1) / 2;
        let mut random = fastrand::Rng::with_seed(1);
        let mut ask = |side, samples: &mut Samples| {
            let request: Quad = [(); 4].map(|()| random.u32(..));
            let answer = samples.time(1, || match side {
                Side::Ours => Ok(service.request(&request, Deadline::default())?),
                Side::Stock => {
                    submit(&request).and_then(|()| stock.synchronize(stream))?;
                    Ok(self.answer.each_ref().map(|word| word.load(Ordering::Acquire)))
                }
            })?;
            check_all(side, &[answer], &request.map(|word| word.wrapping_mul(weight)))
        };
        compare(100, |side, samples| {
            // The baseline has the device to itself, and the first request brings the service back.
            let _quiesced =
                (side == Side::Stock).then(|| service.quiesce(Deadline::default())).transpose()?;
            ask(side, &mut Samples::default())?;
            (0..REQUESTS).try_for_each(|_| ask(side, samples))
        })
    }
}

pub(crate) fn against_a_launch(rig: &Rig) -> Result<Comparison, Failure> {
    let baseline = Baseline::new(rig)?;
    // SAFETY: `arguments` gives the kernel's parameters, and `compare` waits for each launch.
    baseline
        .compare(rig, |request| unsafe { baseline.kernel.launch(&mut baseline.arguments(request)) })
}

pub(crate) fn against_a_graph(rig: &Rig) -> Result<Comparison, Failure> {
    let baseline = Baseline::new(rig)?;
    // SAFETY: `arguments` gives the kernel's parameters, and a capture runs nothing.
    let launch = || unsafe { baseline.kernel.launch(&mut baseline.arguments(&[0; 4])) };
    let graph = rig.stock.capture(&rig.stream, launch)?;
    // SAFETY: the kernel is the graph's only node, and `compare` waits for each replay.
    baseline.compare(rig, |request| unsafe {
        graph.update(&baseline.kernel, &mut baseline.arguments(request))?;
        graph.launch()
    })
}
