//! Kernels on cudarc's streams and slices, with no copy.

#![allow(unsafe_code)]

mod followed;
mod writers;

use std::panic::{self, AssertUnwindSafe};
use std::slice;

use bytemuck::Pod;
use cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut,
    DeviceSlice, SyncOnDrop,
};

use self::sealed::Lent;
use crate::base::sync::Arc;
use crate::driver::{Current, RawStream};
use crate::error::{Error, Result};
use crate::runtime::device::Gpu;
use crate::runtime::memory::{Allocation, Buffer, Slice, SliceMut};
use crate::runtime::stream::{LoanGuard, Order, Stream, Work, WorkKind};

/// What [`Stream::with_cudarc`] lends: `&slice`, `&mut slice`, `&view` or `&mut view`, or a tuple
/// of up to eight of those, or of such tuples.
pub trait CudarcData: sealed::Data {}

impl<D: sealed::Data> CudarcData for D {}

/// What the closure of [`Stream::with_cudarc`] is given for `D`: a [`Slice`] for each `&`, and a
/// [`SliceMut`] for each `&mut`.
pub type CudarcView<'view, D> = <D as sealed::Data>::View<'view>;

mod sealed {
    use super::{Allocation, Arc, CudaStream, Gpu, SyncOnDrop, slice};

    #[derive(Debug)]
    pub struct Lent<'a> {
        pub(super) memory: Arc<Allocation>,
        pub(super) len: usize,
        pub(super) bytes: usize,
        /// Dropping it records cudarc's event.
        pub(super) _event: SyncOnDrop<'a>,
    }

    /// Each method takes the slices in the same order.
    pub trait Data {
        type View<'view>;

        fn list_streams(&self, streams: &mut Vec<Arc<CudaStream>>);

        /// Makes our stream, as given in `wrappers`, wait for each slice's events.
        ///
        /// # Safety
        ///
        /// The slices are `gpu`'s. Their own streams are made to follow every use of what is
        /// `lent`, before the borrows end.
        unsafe fn lend<'a>(
            self,
            gpu: Gpu,
            wrappers: &mut slice::Iter<'a, Arc<CudaStream>>,
            lent: &mut Vec<Lent<'a>>,
        ) where
            Self: 'a;

        fn view<'view>(lent: &mut slice::Iter<'view, Lent<'_>>) -> Self::View<'view>;
    }
}

impl Stream {
    /// [Borrows](Gpu::borrow_stream) a stream of cudarc's, which may be its default stream.
    ///
    /// # Errors
    ///
    /// As for [`Gpu::open`] and [`Gpu::borrow_stream`].
    pub fn from_cudarc(stream: &Arc<CudaStream>) -> Result<Self> {
        // SAFETY: the `Arc` keeps the stream. A capture that another thread begins during a call of
        // ours is cudarc's responsibility, as it is during a launch of its own.
        unsafe {
            gpu_of(stream.context())?.borrow_stream(stream.cu_stream().cast(), Arc::clone(stream))
        }
    }

    /// Lends cudarc's slices to launches, groups and copies on this stream.
    ///
    /// That work follows all that has been queued on the slices' own streams, and with it their
    /// allocations. It also follows the slices' events, which are then recorded again, so cudarc's
    /// later uses come after it. So does all later work on the slices' own streams, and with it
    /// their frees. Two calls whose slices share a stream therefore run one after the other, unless
    /// one is made within the other.
    ///
    /// A failure follows the slices into later calls, on any stream. cudarc's own calls cannot see
    /// it, so wait for the work before you give its output to those.
    ///
    /// ```no_run
    /// # use gpu_sync::{Blocks, Stream};
    /// # let (gpu, _, kernels) = gpu_sync_fixtures::open()?;
    /// let their_stream = cudarc::driver::CudaContext::new(0)?.new_stream()?;
    /// let x = their_stream.clone_htod(&[1.0f32, 2.0])?;
    /// let mut y = their_stream.alloc_zeros::<f32>(2)?;
    ///
    /// let stream = Stream::from_cudarc(&their_stream)?;
    /// let axpy = kernels.axpy.plan(&stream, Blocks::new(1).threads(32))?;
    /// stream.with_cudarc((&x, &mut y), |(x, y)| axpy.launch(2.0, x, y))?.wait()?;
    /// assert_eq!(their_stream.clone_dtoh(&y)?, [2.0, 4.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `work`'s own, or:
    ///
    /// - [`Error::Invalid`] if this stream or a slice's is being captured, or if cudarc had
    ///   recorded an error.
    /// - [`Error::WrongDevice`] for another device's slice.
    /// - [`Error::WouldStall`] if a slice's stream is behind a waiter, and no hardware queue comes
    ///   free in which to follow it.
    pub fn with_cudarc<D: CudarcData, R, E: From<Error>>(
        &self,
        slices: D,
        work: impl for<'view> FnOnce(CudarcView<'view, D>) -> Result<R, E>,
    ) -> Result<R, E> {
        let mut origins = Vec::new();
        slices.list_streams(&mut origins);
        let join = StreamJoin::begin(self, origins)?;
        let mut lent = Vec::new();
        // SAFETY: `begin` has checked the slices' devices, they are confined to this stream at
        // once, and `join` is dropped while they are still borrowed.
        unsafe { slices.lend(self.gpu(), &mut join.wrappers.iter(), &mut lent) };
        for Lent { memory, bytes, .. } in &lent {
            memory.uses.confine_to(self.timeline());
            writers::follow_writers(self, memory, *bytes);
        }
        join.check()?;
        let result = panic::catch_unwind(AssertUnwindSafe(|| work(D::view(&mut lent.iter()))));
        lent.iter()
            .for_each(|Lent { memory, bytes, .. }| writers::record_writer(self, memory, *bytes));
        result.unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    /// Makes a buffer of cudarc's slice, with no copy, for graphs and other work that must keep it.
    /// Its uses follow cudarc's earlier ones.
    ///
    /// # Errors
    ///
    /// As for [`with_cudarc`](Self::with_cudarc). The slice is dropped then.
    pub fn adopt_cudarc<T: Pod>(&self, mut slice: CudaSlice<T>) -> Result<Buffer<T>> {
        let join = StreamJoin::begin(self, vec![Arc::clone(slice.stream())])?;
        let len = slice.len();
        let (address, _) = slice.device_ptr_mut(&join.wrappers[0]);
        join.check()?;
        // SAFETY: the slice owns the memory, and nobody else has it now.
        let mut buffer = unsafe { self.gpu().adopt(address, len, slice) }?;
        let region = Slice::from(&buffer).region();
        writers::follow_writers(self, region.allocation, region.bytes);
        // Recording a write makes other streams follow the waits that have just been queued here.
        self.lend(|loan| loan.writes(&mut buffer).map(drop))?;
        Ok(buffer)
    }
}

/// Orders one of our streams with the *origins* of cudarc's slices: the streams that they belong
/// to.
///
/// When it is made, our stream waits for each origin, since none of cudarc's events follows a
/// slice's allocation.
///
/// When it is dropped, each origin waits for our stream. cudarc frees a slice on its origin, and
/// its events do not always delay that: it keeps only the last reader's, and ignores them all once
/// it has only one stream left.
struct StreamJoin<'a> {
    stream: &'a Stream,
    origins: Vec<Arc<CudaStream>>,
    /// For each slice, our stream as a `CudaStream` of that slice's context.
    wrappers: Vec<Arc<CudaStream>>,
    /// cudarc sets the thread's context, which dropping this undoes.
    _current: Current<'static>,
    _lent: LoanGuard<'a>,
}

impl<'a> StreamJoin<'a> {
    fn begin(stream: &'a Stream, mut origins: Vec<Arc<CudaStream>>) -> Result<Self> {
        let gpu = stream.gpu();
        for origin in &origins {
            gpu.check_owns("cudarc slice", gpu_of(origin.context())?)?;
        }
        // SAFETY: our stream is of that context, as was just checked, and outlives the join.
        let wrap = |origin: &Arc<CudaStream>| unsafe {
            origin.context().wrap_borrowed_stream(stream.timeline().raw.handle().cast())
        };
        let wrappers = origins.iter().map(wrap).collect();
        origins.sort_by_key(|origin| raw_of(origin).identity());
        origins.dedup_by_key(|origin| raw_of(origin).identity());

        let current = gpu.enter()?;
        for origin in &origins {
            if current.is_captured(&raw_of(origin))? {
                let reason = "its own stream is being captured".into();
                return Err(Error::Invalid { what: "use of cudarc's slice", reason });
            }
        }
        let ahead = origins.iter().flat_map(|origin| followed::work_ahead_in(gpu, &raw_of(origin)));
        let others = ahead.filter(|(timeline, _)| !Arc::ptr_eq(timeline, stream.timeline()));
        let orders = Vec::from_iter(others.map(|(timeline, last)| Order::after(&timeline, last)));
        let ours = &stream.timeline().raw;
        origins.retain(|origin| raw_of(origin).identity() != ours.identity());

        let _lent = stream.begin_loan()?;
        let work = Work { kind: WorkKind::Loan, orders: &orders, ..Work::bare() };
        stream.accept(work)?.enqueue_now(|_| {
            origins.iter().try_for_each(|origin| follow(gpu, &current, ours, &raw_of(origin)))
        })?;
        Ok(Self { stream, origins, wrappers, _current: current, _lent })
    }

    /// Fails if cudarc has recorded an error, since it then skips its waits.
    fn check(&self) -> Result<()> {
        let failed = |error| Error::Invalid {
            what: "cudarc context",
            reason: format!("it has recorded {error}"),
        };
        self.wrappers.iter().try_for_each(|wrapper| wrapper.context().check_err().map_err(failed))
    }
}

impl Drop for StreamJoin<'_> {
    fn drop(&mut self) {
        let gpu = self.stream.gpu();
        let ours = &self.stream.timeline().raw;
        for origin in &self.origins {
            // The closure may have made another context current. This fails only if ours is dead,
            // the host is out of memory, or the closure has begun a capture.
            let _ = gpu.enter().and_then(|current| follow(gpu, &current, &raw_of(origin), ours));
            followed::note(&raw_of(origin), self.stream.timeline());
        }
    }
}

fn follow(gpu: Gpu, current: &Current<'_>, follower: &RawStream, leader: &RawStream) -> Result<()> {
    let event = gpu.lease_event(current, false)?;
    current.record(&event, leader).and_then(|()| current.wait_for_event(follower, &event))
}

fn raw_of(stream: &CudaStream) -> RawStream {
    // SAFETY: callers use the result only while they have the stream.
    unsafe { RawStream::borrow(stream.cu_stream().cast()) }
}

fn gpu_of(context: &CudaContext) -> Result<Gpu> {
    if !context.is_primary() {
        let reason = "it is not the device's primary context. Make it with `CudaContext::new`";
        return Err(Error::Invalid { what: "cudarc context", reason: reason.into() });
    }
    Gpu::open(context.ordinal() as u32)
}

macro_rules! slices {
    ($($borrow:ty => $view:ident by $pointer:ident, $wrap:expr;)*) => {$(
        impl<T: Pod> sealed::Data for $borrow {
            type View<'view> = $view<'view, T>;

            fn list_streams(&self, streams: &mut Vec<Arc<CudaStream>>) {
                streams.push(Arc::clone(DeviceSlice::stream(&**self)));
            }

            unsafe fn lend<'a>(
                self,
                gpu: Gpu,
                wrappers: &mut slice::Iter<'a, Arc<CudaStream>>,
                lent: &mut Vec<Lent<'a>>,
            )
            where
                Self: 'a,
            {
                let len = self.len();
                let wrapper = wrappers.next().expect("each slice has a stream");
                let (address, _event) = self.$pointer(wrapper);
                // SAFETY: cudarc frees the memory on the slice's own stream, which the caller makes
                // follow all uses.
                let memory = unsafe { Allocation::adopted(gpu, address, None) };
                lent.push(Lent { memory, len, bytes: len * size_of::<T>(), _event });
            }

            fn view<'view>(lent: &mut slice::Iter<'view, Lent<'_>>) -> Self::View<'view> {
                let Lent { memory, len, .. } = lent.next().expect("each slice has been lent");
                $wrap(Slice::whole(memory, *len))
            }
        }
    )*};
}

slices! {
    &CudaSlice<T> => Slice by device_ptr, Slice::from;
    &CudaView<'_, T> => Slice by device_ptr, Slice::from;
    &mut CudaSlice<T> => SliceMut by device_ptr_mut, SliceMut;
    &mut CudaViewMut<'_, T> => SliceMut by device_ptr_mut, SliceMut;
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*)),*) => {$(
        impl<$($part: sealed::Data),*> sealed::Data for ($($part,)*) {
            type View<'view> = ($($part::View<'view>,)*);

            fn list_streams(&self, streams: &mut Vec<Arc<CudaStream>>) {
                $(self.$index.list_streams(streams);)*
            }

            unsafe fn lend<'a>(
                self,
                gpu: Gpu,
                wrappers: &mut slice::Iter<'a, Arc<CudaStream>>,
                lent: &mut Vec<Lent<'a>>,
            )
            where
                Self: 'a,
            {
                // SAFETY: the caller guarantees the device and the ordering of every part's slices.
                unsafe { $(self.$index.lend(gpu, wrappers, lent);)* }
            }

            fn view<'view>(lent: &mut slice::Iter<'view, Lent<'_>>) -> Self::View<'view> {
                ($($part::view(lent),)*)
            }
        }
    )*};
}

tuples!(
    (A 0),
    (A 0, B 1),
    (A 0, B 1, C 2),
    (A 0, B 1, C 2, D 3),
    (A 0, B 1, C 2, D 3, E 4),
    (A 0, B 1, C 2, D 3, E 4, F 5),
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6),
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
);
