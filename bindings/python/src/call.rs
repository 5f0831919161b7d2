//! Rust futures, for asyncio or for a caller that blocks.
//!
//! A future is polled only by its Python caller. So one that is ready at once costs no trip through the
//! event loop, and a cancelled one has given nothing away.

use std::pin::Pin;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::error::{Failure, Result};

/// How often a caller that blocks looks for Ctrl-C.
pub const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

pub struct Runtime {
    /// A forked child has none of its parent's threads, and starts its own.
    pub process: u32,
    tokio: tokio::runtime::Runtime,
    /// Sends callbacks to the one thread that takes the GIL to wake callers. No other thread may wait for the GIL,
    /// since a caller that holds it may be joining that thread.
    wakes: Sender<Arc<Py<PyAny>>>,
}

impl Runtime {
    pub fn get() -> Result<&'static Self> {
        static CURRENT: Mutex<Option<&Runtime>> = Mutex::new(None);
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(runtime) = current.filter(|runtime| runtime.process == std::process::id()) {
            return Ok(runtime);
        }
        let runtime =
            Self::start().map_err(|error| Failure::Coded("threads", format!("cannot start threads: {error}")))?;
        Ok(current.insert(Box::leak(Box::new(runtime))))
    }

    fn start() -> std::io::Result<Self> {
        let (wakes, callbacks) = channel::<Arc<Py<PyAny>>>();
        // A callback fails only if its event loop is closed, and then nobody waits.
        let wake = |callback: Arc<Py<PyAny>>| _ = Python::try_attach(move |py| callback.call0(py).is_ok());
        std::thread::Builder::new().spawn(move || callbacks.into_iter().for_each(wake))?;
        let tokio = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        Ok(Self { process: std::process::id(), tokio, wakes })
    }
}

/// Waits for `future` without the GIL. Ctrl-C drops it.
pub fn block_on<T: Send>(py: Python<'_>, future: impl Future<Output = Result<T>> + Send) -> Result<T> {
    let (tokio, mut future) = (&Runtime::get()?.tokio, Box::pin(future));
    loop {
        if let Ok(result) =
            py.detach(|| tokio.block_on(async { tokio::time::timeout(SIGNAL_CHECK_INTERVAL, &mut future).await }))
        {
            return result;
        }
        if let Err(interrupt) = py.check_signals() {
            py.detach(|| tokio.block_on(async { drop(future) }));
            return Err(interrupt.into());
        }
    }
}

type Answer = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Pending = Pin<Box<dyn Future<Output = Result<Answer>> + Send>>;

struct Callback(&'static Runtime, Arc<Py<PyAny>>);

impl Wake for Callback {
    fn wake(self: Arc<Self>) {
        let _ = self.0.wakes.send(Arc::clone(&self.1));
    }
}

/// A call to a store that is under way.
#[pyclass(frozen, module = "retide._native")]
pub struct Call(Mutex<Option<Pending>>);

impl Call {
    pub fn new<T>(future: impl Future<Output = Result<T>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let answer = |value: T| Box::new(|py: Python<'_>| value.into_py_any(py)) as Answer;
        Self(Mutex::new(Some(Box::pin(async move { future.await.map(answer) }))))
    }
}

#[pymethods]
impl Call {
    /// The answer in a tuple of one, or `None` if there is none yet. `wake` is then called when there may be.
    fn poll(&self, py: Python<'_>, wake: Option<Py<PyAny>>) -> Result<Option<(Py<PyAny>,)>> {
        let runtime = Runtime::get()?;
        let waker = wake.map_or_else(|| Waker::noop().clone(), |wake| Arc::new(Callback(runtime, wake.into())).into());
        let polled = py.detach(|| {
            let (_entered, mut future) = (runtime.tokio.enter(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
            let polled =
                future.as_mut().map_or(Poll::Pending, |future| future.as_mut().poll(&mut Context::from_waker(&waker)));
            if polled.is_ready() {
                *future = None;
            }
            polled
        });
        match polled {
            Poll::Ready(answer) => Ok(Some((answer?(py)?,))),
            Poll::Pending => Ok(None),
        }
    }

    fn cancel(&self, py: Python<'_>) -> Result<()> {
        let runtime = Runtime::get()?;
        py.detach(|| {
            let _entered = runtime.tokio.enter();
            self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        });
        Ok(())
    }
}

/// Something with threads or connections, which belong to the process that made it.
pub struct Local<T> {
    runtime: &'static Runtime,
    held: Option<T>,
}

impl<T> Local<T> {
    pub fn new(held: T) -> Result<Self> {
        Ok(Self { runtime: Runtime::get()?, held: Some(held) })
    }

    pub fn get(&self) -> Result<&T> {
        let inherited =
            || crate::error::usage("this store was opened before a fork; open it in the process that uses it");
        self.held.as_ref().filter(|_| self.runtime.process == std::process::id()).ok_or_else(inherited)
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.runtime.process == std::process::id() {
            let _entered = self.runtime.tokio.enter();
            self.held = None;
        } else {
            // Closing it would wait for threads that this process lacks, or hang up on the parent's server.
            std::mem::forget(self.held.take());
        }
    }
}
