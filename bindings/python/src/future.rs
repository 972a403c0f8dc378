//! The library's futures, for asyncio. `_asyncio.py` drives them.
//!
//! A waker runs on the library's query thread, which must never wait for the GIL. So it only writes to a
//! socket that the event loop watches.

use std::io::{self, Read, Write};
use std::mem;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use gpu_sync::untyped::Element;
use pyo3::prelude::*;

use crate::gil::{self, lock};
use crate::{errors, ledger, values};

type Answer = Option<(Vec<u8>, Element)>;
type Erased = Pin<Box<dyn std::future::Future<Output = gpu_sync::Result<Answer>> + Send>>;

/// A result that can be awaited once, in asyncio.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Future(Mutex<Option<Erased>>);

impl Future {
    pub(crate) fn of_nothing(
        future: impl std::future::Future<Output = gpu_sync::Result<()>> + Send + 'static,
    ) -> Self {
        Self(Mutex::new(Some(Box::pin(async { future.await.map(|()| None) }))))
    }

    pub(crate) fn of_value(
        future: impl std::future::Future<Output = gpu_sync::Result<Vec<u8>>> + Send + 'static,
        element: Element,
    ) -> Self {
        let answer = async move { future.await.map(|bytes| Some((bytes, element))) };
        Self(Mutex::new(Some(Box::pin(answer))))
    }

    /// What `__await__` returns.
    pub(crate) fn into_iterator(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        Self::__await__(&Bound::new(py, self)?)
    }
}

#[pymethods]
impl Future {
    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let driver = this.py().import("gpu_sync._asyncio")?;
        driver.call_method1("result_of", (this,))?.call_method0("__await__")
    }

    /// Returns the result in a tuple, or else `None`, and then has `alarm` give `token` later.
    fn _poll(&self, py: Python<'_>, alarm: &Alarm, token: u64) -> PyResult<Option<(Py<PyAny>,)>> {
        let future = lock(&self.0).take();
        let mut future =
            future.ok_or_else(|| errors::invalid(py, "it has already been awaited"))?;
        let waker = Waker::from(Arc::new(Bell { shared: Arc::clone(&alarm.shared), token }));
        let poll =
            gil::release(py, || match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(outcome) => outcome.map(Some),
                Poll::Pending => Ok(None),
            })?;
        let Some(answer) = poll else {
            *lock(&self.0) = Some(future);
            return Ok(None);
        };
        ledger::check(py)?;
        let convert = |(bytes, element): (Vec<u8>, _)| values::from_bytes(py, &bytes, element);
        Ok(Some((answer.map_or_else(|| Ok(py.None()), convert)?,)))
    }
}

/// A socket that is readable while some futures are worth polling again.
#[pyclass(frozen, name = "_Alarm", module = "gpu_sync._native")]
pub(crate) struct Alarm {
    shared: Arc<Shared>,
}

struct Shared {
    /// Both ends live as long as any waker, so that a late one cannot raise `SIGPIPE`.
    reader: UnixStream,
    writer: UnixStream,
    /// This lock is also taken without the GIL, and briefly.
    tokens: Mutex<Vec<u64>>,
}

struct Bell {
    shared: Arc<Shared>,
    token: u64,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        lock(&self.shared.tokens).push(self.token);
        // If the socket is full, it is readable already.
        let _ = (&self.shared.writer).write(&[0]);
    }
}

#[pymethods]
impl Alarm {
    #[new]
    fn new() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Self { shared: Arc::new(Shared { reader, writer, tokens: Mutex::default() }) })
    }

    /// The socket to watch.
    fn fileno(&self) -> i32 {
        self.shared.reader.as_raw_fd()
    }

    /// The tokens of the futures that have been woken since the last call.
    fn take(&self) -> Vec<u64> {
        // If bytes are left, the loop calls again.
        let _ = (&self.shared.reader).read(&mut [0; 1024]);
        mem::take(&mut lock(&self.shared.tokens))
    }
}
