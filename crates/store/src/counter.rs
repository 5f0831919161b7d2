//! Counters with reservations.

use std::time::Duration;

use compact_str::CompactString;

use crate::backend::{Backend, CounterBackend};
use crate::{Error, Result, Store, limits};

/// Counters, which start at 0. Reserve an estimate against a budget, then settle it with what was spent.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> retide_store::Result<()> {
/// let counters = retide_store::Store::open("memory:").await?.counters();
/// let held = counters.reserve("tokens", 80, 100, None).await?.expect("it fits");
/// assert_eq!(counters.reserve("tokens", 80, 100, None).await?, None);
/// assert_eq!(counters.reconcile(&held, 15).await?.total, 15);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Counters(pub(crate) Store);

/// An amount that is held on a counter until it is settled. Any instance may settle it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reservation {
    key: CompactString,
    id: u64,
    amount: i64,
}

impl Reservation {
    /// Rebuilds a reservation from its parts. One that was never made settles nothing.
    #[inline]
    pub fn new(key: &str, id: u64, amount: i64) -> Self {
        Self { key: key.into(), id, amount }
    }

    /// The counter.
    #[inline]
    pub fn key(&self) -> &str {
        &self.key
    }

    /// What tells it from the counter's other reservations.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What is held.
    #[inline]
    pub fn amount(&self) -> i64 {
        self.amount
    }
}

/// What settling a reservation did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settlement {
    /// The counter's total now.
    pub total: i64,
    /// False if nothing was added, because the reservation had been settled or had expired.
    pub settled: bool,
}

#[inline]
fn not_negative(amount: i64) -> Result<()> {
    if amount >= 0 { Ok(()) } else { Err(Error::invalid(format!("an amount must be 0 or more, not {amount}"))) }
}

impl Counters {
    #[inline]
    fn port(&self, key: &str) -> Result<&dyn CounterBackend> {
        limits::key(key).and_then(|()| self.0.port("counters", Backend::counters))
    }

    /// The total, with what is reserved.
    #[inline]
    pub async fn get(&self, key: &str) -> Result<i64> {
        self.0.read(self.port(key)?.total(key)).await
    }

    /// Adds `delta`, which may be negative, and gives the new total.
    #[inline]
    pub async fn incrby(&self, key: &str, delta: i64) -> Result<i64> {
        self.0.write(self.port(key)?.add(key, delta)).await
    }

    /// Adds `amount` if the total then is at most `limit`. With a `ttl`, it comes back unless settled in time.
    #[inline]
    pub async fn reserve(
        &self,
        key: &str,
        amount: i64,
        limit: i64,
        ttl: Option<Duration>,
    ) -> Result<Option<Reservation>> {
        not_negative(amount)?;
        let (port, reservation) = (self.port(key)?, Reservation::new(key, self.0.new_id(), amount));
        let is_held = self.0.write(port.reserve(&reservation, limit, ttl.map(limits::ttl).transpose()?)).await?;
        Ok(is_held.then_some(reservation))
    }

    /// Replaces the amount reserved with the `actual` one, once, however often it is called.
    #[inline]
    pub async fn reconcile(&self, reservation: &Reservation, actual: i64) -> Result<Settlement> {
        not_negative(actual).and(not_negative(reservation.amount))?;
        let (total, settled) = self.0.write(self.port(reservation.key())?.settle(reservation, actual)).await?;
        Ok(Settlement { total, settled })
    }

    /// Gives the whole amount back, once.
    #[inline]
    pub async fn release(&self, reservation: &Reservation) -> Result<Settlement> {
        self.reconcile(reservation, 0).await
    }
}
