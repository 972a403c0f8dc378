//! A pool of interchangeable handles.

use std::ops::Deref;

use crate::base::sync::{Arc, AtomicU64, Mutex, Ordering, rank};
use crate::driver::fork;
use crate::error::Result;

#[derive(Debug)]
pub(crate) struct HandlePool<T> {
    spare: Arc<Mutex<rank::HandlePool, Vec<T>>>,
    /// The handles that exist, leased or not. It guards no data.
    total: AtomicU64,
}

impl<T> Default for HandlePool<T> {
    fn default() -> Self {
        Self { spare: Arc::default(), total: AtomicU64::new(0) }
    }
}

impl<T> HandlePool<T> {
    pub(crate) fn lease(&self, create: impl FnOnce() -> Result<T>) -> Result<Lease<T>> {
        let spare = self.spare.lock().pop();
        let value = spare.map_or_else(|| self.count(create()), Ok)?;
        Ok(Lease { value: Some(value), pool: Arc::clone(&self.spare) })
    }

    /// Makes handles until there are `total`, leased or not.
    pub(crate) fn grow_to(
        &self,
        total: usize,
        mut create: impl FnMut() -> Result<T>,
    ) -> Result<()> {
        (self.total()..total)
            .try_for_each(|_| self.count(create()).map(|new| self.spare.lock().push(new)))
    }

    /// Destroys spare handles until there are `total`, leased or not, or none is spare.
    pub(crate) fn shrink_to(
        &self,
        total: usize,
        destroy: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let pop = |_| self.spare.lock().pop();
        let uncount = |_: &T| _ = self.total.fetch_sub(1, Ordering::Relaxed);
        (total..self.total()).map_while(pop).inspect(uncount).try_for_each(destroy)
    }

    fn count(&self, created: Result<T>) -> Result<T> {
        created.inspect(|_| _ = self.total.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn total(&self) -> usize {
        self.total.load(Ordering::Relaxed) as usize
    }
}

/// A handle that returns to its pool when dropped.
#[derive(Debug)]
pub(crate) struct Lease<T> {
    value: Option<T>,
    pool: Arc<Mutex<rank::HandlePool, Vec<T>>>,
}

impl<T> Lease<T> {
    /// Wraps a borrowed handle, which returns to no pool.
    pub(crate) fn unpooled(value: T) -> Self {
        Self { value: Some(value), pool: Arc::default() }
    }
}

impl<T> Deref for Lease<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value.as_ref().expect("only `drop` takes the value")
    }
}

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        if !fork::is_child() {
            self.pool.lock().extend(self.value.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_lease_that_is_coming_back_is_counted_once() {
        let spares = HandlePool::default();
        spares.grow_to(2, || Ok(())).unwrap();
        thread::scope(|scope| {
            let other = scope.spawn(|| (0..100_000).for_each(|_| drop(spares.lease(|| Ok(())))));
            while !other.is_finished() {
                spares.shrink_to(2, |()| panic!("there are only two")).unwrap();
            }
        });
    }
}
