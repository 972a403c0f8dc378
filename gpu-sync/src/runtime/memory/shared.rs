//! Memory that several kernels of a group use at once.

use std::ops::RangeBounds;

use bytemuck::Pod;

use super::{Buffer, Slice, SliceMut};
use crate::error::Result;

/// Part of a buffer that can be passed to any number of kernels, as `&[T]` or as `&mut [T]`.
///
/// Within a [`Group`](crate::Group) it orders nothing, so the members must do that themselves, by
/// signals, channels or their barrier. Other work is ordered before and after as usual.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let mut pair = stream.upload(&[1, 2])?;
/// let shared = pair.share();
/// let plan = kernels.swap_with_peer.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?;
/// let group = gpu_sync::Group::new(&stream, &[&plan, &plan])?;
/// group.launch([plan.call(0, shared), plan.call(1, shared)])?;
/// assert_eq!(stream.download(&pair)?, [2, 1]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Shared<'a, T>(pub(crate) Slice<'a, T>);

impl<T: Pod> Shared<'_, T> {
    /// Part of it.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) beyond the end.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(Self)
    }
}

impl<T: Pod, Location> Buffer<T, Location> {
    /// Lends it to several members of a group at once.
    pub fn share(&mut self) -> Shared<'_, T> {
        Shared(self.into())
    }
}

/// What can be passed for `&[T]`: `&buffer`, a [`Slice`], or a [`Shared`].
pub trait Input<'a, T>: sealed::Input<'a, T> {}

/// What can be passed for `&mut [T]`: `&mut buffer`, a [`SliceMut`], or a [`Shared`].
pub trait Output<'a, T>: sealed::Output<'a, T> {}

impl<'a, T, S: sealed::Input<'a, T>> Input<'a, T> for S {}
impl<'a, T, S: sealed::Output<'a, T>> Output<'a, T> for S {}

/// A `Shared` must not become a slice, through which the host could read what a kernel writes.
pub(crate) mod sealed {
    use super::{Shared, Slice, SliceMut};

    #[derive(Debug)]
    pub struct Lent<'a, T>(pub(crate) Slice<'a, T>);

    pub trait Input<'a, T> {
        fn to_read(self) -> Lent<'a, T>;
    }

    pub trait Output<'a, T> {
        fn to_write(self) -> Lent<'a, T>;
    }

    impl<'a, T, S: Into<Slice<'a, T>>> Input<'a, T> for S {
        #[inline]
        fn to_read(self) -> Lent<'a, T> {
            Lent(self.into())
        }
    }

    impl<'a, T, S: Into<SliceMut<'a, T>>> Output<'a, T> for S {
        #[inline]
        fn to_write(self) -> Lent<'a, T> {
            Lent(self.into().0)
        }
    }

    impl<'a, T> Input<'a, T> for Shared<'a, T> {
        fn to_read(self) -> Lent<'a, T> {
            Lent(self.0)
        }
    }

    impl<'a, T> Output<'a, T> for Shared<'a, T> {
        fn to_write(self) -> Lent<'a, T> {
            Lent(self.0)
        }
    }
}
