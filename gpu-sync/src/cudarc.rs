//! Kernels on cudarc's streams and slices, with no copy.

#![allow(unsafe_code)]

use std::slice;

use bytemuck::Pod;
use cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut,
    DeviceSlice, SyncOnDrop,
};

use self::sealed::Lent;
use crate::device::Gpu;
use crate::error::{Error, Result};
use crate::memory::{Allocation, Buffer, Slice, SliceMut};
use crate::stream::Stream;
use crate::sync::Arc;

/// What [`Stream::with_cudarc`] lends: `&slice`, `&mut slice`, `&view` or `&mut view`, or a tuple of up
/// to eight of those, or of such tuples.
pub trait CudarcData: sealed::Data {}

impl<D: sealed::Data> CudarcData for D {}

/// The same, with a [`Slice`] for each `&` and a [`SliceMut`] for each `&mut`.
pub type CudarcView<'view, D> = <D as sealed::Data>::View<'view>;

mod sealed {
    use super::{Allocation, Arc, CudaStream, Gpu, SyncOnDrop, slice};

    #[derive(Debug)]
    pub struct Lent<'a> {
        pub(super) memory: Arc<Allocation>,
        pub(super) len: usize,
        /// Dropping it records cudarc's event.
        pub(super) _event: SyncOnDrop<'a>,
    }

    /// Each method takes the slices in the same order.
    pub trait Data {
        type View<'view>;

        fn list_streams(&self, streams: &mut Vec<Arc<CudaStream>>);

        /// Makes a stream wait for each slice's events.
        ///
        /// # Safety
        ///
        /// The slices are `gpu`'s. Only those streams use what is `lent`, until it is dropped.
        unsafe fn lend<'a>(
            self,
            gpu: Gpu,
            on: &mut slice::Iter<'a, Arc<CudaStream>>,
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
        // ours is cudarc's to answer for, as it is during a launch of its own.
        unsafe {
            gpu_of(stream.context())?.borrow_stream(stream.cu_stream().cast(), Arc::clone(stream))
        }
    }

    /// Lends cudarc's slices to launches, groups and copies on this stream.
    ///
    /// That work follows the slices' events, which are then recorded again, so cudarc's later uses and
    /// its frees come after it. cudarc does not see a stall: wait for the work before you trust its
    /// output.
    ///
    /// ```ignore
    /// stream.with_cudarc((&x, &mut y), |(x, y)| axpy.launch(2.0, x, y))?;
    /// ```
    ///
    /// # Errors
    ///
    /// `work`'s own, or:
    ///
    /// - [`Error::Invalid`] for a slice of another stream while cudarc tracks no events, as when it
    ///   has only its default stream. Use [`from_cudarc`](Self::from_cudarc) on the slice's.
    /// - [`Error::WrongDevice`] for another device's slice.
    pub fn with_cudarc<D: CudarcData, R, E: From<Error>>(
        &self,
        slices: D,
        work: impl for<'view> FnOnce(CudarcView<'view, D>) -> Result<R, E>,
    ) -> Result<R, E> {
        let mut homes = Vec::new();
        slices.list_streams(&mut homes);
        let on = homes.iter().map(|home| self.as_cudarc(home)).collect::<Result<Vec<_>>>()?;
        // cudarc sets the thread's context, which this undoes.
        let _current = self.gpu().enter()?;
        let mut lent = Vec::new();
        // SAFETY: their devices have been checked, and they are confined to this stream at once.
        unsafe { slices.lend(self.gpu(), &mut on.iter(), &mut lent) };
        lent.iter().for_each(|it| it.memory.uses.confine_to(self.timeline()));
        work(D::view(&mut lent.iter()))
    }

    /// Makes a buffer of cudarc's slice, with no copy, for graphs and other work that must keep it.
    /// Its uses follow cudarc's earlier ones.
    ///
    /// # Errors
    ///
    /// As for [`with_cudarc`](Self::with_cudarc). The slice is dropped then.
    pub fn adopt_cudarc<T: Pod>(&self, mut slice: CudaSlice<T>) -> Result<Buffer<T>> {
        let (on, len) = (self.as_cudarc(slice.stream())?, slice.len());
        let _current = self.gpu().enter()?;
        let (address, _) = slice.device_ptr_mut(&on);
        // SAFETY: the slice owns the memory, and nobody else has it now.
        let mut buffer = unsafe { self.gpu().adopt(address, len, slice) }?;
        // So other streams follow the waits that cudarc has just queued on this one.
        self.lend(|loan| loan.writes(&mut buffer).map(drop))?;
        Ok(buffer)
    }

    /// This stream, as cudarc needs it to order the use of a slice from `home`.
    fn as_cudarc(&self, home: &CudaStream) -> Result<Arc<CudaStream>> {
        let (context, raw) = (home.context(), self.as_raw().cast());
        self.gpu().check_owns("cudarc slice", gpu_of(context)?)?;
        if raw != home.cu_stream() && !context.is_managing_stream_synchronization() {
            let reason = "cudarc is tracking no events, so it can be used only on its own stream. \
                          Borrow that with `Stream::from_cudarc`";
            return Err(Error::Invalid { what: "use of cudarc's slice", reason: reason.into() });
        }
        // SAFETY: the stream is of that context, and callers drop the result while they borrow `self`.
        Ok(unsafe { context.wrap_borrowed_stream(raw) })
    }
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

            unsafe fn lend<'a>(self, gpu: Gpu, on: &mut slice::Iter<'a, Arc<CudaStream>>, lent: &mut Vec<Lent<'a>>)
            where
                Self: 'a,
            {
                let len = self.len();
                let (address, _event) = self.$pointer(on.next().expect("each slice has a stream"));
                // SAFETY: cudarc frees the memory only after that event, which is recorded after all uses.
                let memory = unsafe { Allocation::adopted(gpu, address, None) };
                lent.push(Lent { memory, len, _event });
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

            unsafe fn lend<'a>(self, gpu: Gpu, on: &mut slice::Iter<'a, Arc<CudaStream>>, lent: &mut Vec<Lent<'a>>)
            where
                Self: 'a,
            {
                // SAFETY: the caller's promise is the same.
                unsafe { $(self.$index.lend(gpu, on, lent);)* }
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
