//! A one-value cache that shares its reads.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;

use crate::Clock;

type Read<T, E> = BoxFuture<'static, Result<T, E>>;

/// Caches the result of an async read, and makes all who miss the cache wait on a single read.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// use std::time::Duration;
///
/// let prices = retide_store::Coalesced::new(Duration::from_secs(1), || async { Ok::<_, String>(42) });
/// assert_eq!(prices.get().await, Ok(42));
/// prices.invalidate();
/// assert_eq!(prices.peek(), None);
/// # }
/// ```
pub struct Coalesced<T, E> {
    read: Arc<dyn Fn() -> Read<T, E> + Send + Sync>,
    ttl_ms: i64,
    clock: Clock,
    state: Arc<Mutex<State<T, E>>>,
}

struct State<T, E> {
    generation: u64,
    /// With the time at which it expires.
    cached: Option<(T, i64)>,
    /// Weak, so that a read which all its callers have left is cancelled, and never gives an old answer.
    flight: Option<WeakShared<Read<T, E>>>,
}

/// Forgets a read when it ends in any way, a panic included.
struct FlightGuard<T, E> {
    state: Arc<Mutex<State<T, E>>>,
    generation: u64,
}

impl<T, E> Drop for FlightGuard<T, E> {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        if state.generation == self.generation {
            state.flight = None;
        }
    }
}

impl<T: Clone, E> State<T, E> {
    fn fresh(&self, now: i64) -> Option<T> {
        self.cached.as_ref().filter(|(_, expires_at)| now < *expires_at).map(|(value, _)| value.clone())
    }
}

impl<T: Clone + Send + Sync + 'static, E: Clone + Send + Sync + 'static> Coalesced<T, E> {
    /// Keeps each success of `read` for `ttl` from its arrival. An error reaches those who waited, and is not kept.
    pub fn new<F>(ttl: Duration, read: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        Self {
            read: Arc::new(move || read().boxed()),
            ttl_ms: ttl.as_millis().try_into().unwrap_or(i64::MAX),
            clock: Clock::system(),
            state: Arc::new(Mutex::new(State { generation: 0, cached: None, flight: None })),
        }
    }

    /// Counts the TTL by this clock.
    #[must_use]
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = clock;
        self
    }

    /// The cached value, or that of the read under way, or that of a new one. Cancelling it strands no other caller.
    pub async fn get(&self) -> Result<T, E> {
        let flight = {
            let mut state = self.state.lock();
            if let Some(value) = state.fresh(self.clock.now()) {
                return Ok(value);
            }
            state.flight.as_ref().and_then(WeakShared::upgrade).unwrap_or_else(|| self.start_read(&mut state))
        };
        flight.await
    }

    fn start_read(&self, state: &mut State<T, E>) -> Shared<Read<T, E>> {
        state.generation += 1;
        let guard = FlightGuard { state: Arc::clone(&self.state), generation: state.generation };
        let (read, clock, ttl_ms) = (Arc::clone(&self.read), self.clock.clone(), self.ttl_ms);
        let flight = async move {
            let (guard, result) = (guard, read().await);
            let mut state = guard.state.lock();
            if state.generation == guard.generation {
                // An error is not cached. Everyone who waits for this read is given it.
                state.cached = result.clone().ok().map(|value| (value, clock.now().saturating_add(ttl_ms)));
            }
            result
        };
        let flight = flight.boxed().shared();
        state.flight = flight.downgrade();
        flight
    }

    /// The cached value, without reading.
    pub fn peek(&self) -> Option<T> {
        self.state.lock().fresh(self.clock.now())
    }

    /// Makes the next [`get`](Self::get) read anew. A read under way reaches only those who already wait for it.
    pub fn invalidate(&self) {
        let mut state = self.state.lock();
        state.generation += 1;
        state.cached = None;
        state.flight = None;
    }
}
