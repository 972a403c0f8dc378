//! A pool of interchangeable handles.

use std::ops::Deref;

use crate::error::Result;
use crate::sync::Mutex;

#[derive(Debug)]
pub(crate) struct Spares<T>(Mutex<Vec<T>>);

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self(Mutex::new(Vec::new()))
    }
}

impl<T> Spares<T> {
    pub(crate) fn lease(&'static self, create: impl FnOnce() -> Result<T>) -> Result<Lease<T>> {
        let spare = self.0.lock().pop();
        Ok(Lease { value: Some(spare.map_or_else(create, Ok)?), home: self })
    }

    pub(crate) fn clear(&self, mut destroy: impl FnMut(T) -> Result<()>) -> Result<()> {
        let pop = || self.0.lock().pop();
        std::iter::from_fn(pop).try_for_each(&mut destroy)
    }
}

#[derive(Debug)]
pub(crate) struct Lease<T: 'static> {
    value: Option<T>,
    home: &'static Spares<T>,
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
        self.home.0.lock().extend(self.value.take());
    }
}
