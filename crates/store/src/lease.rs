//! The leased registry.

use std::time::Duration;

use crate::backend::{Backend, LeaseBackend};
use crate::{Result, Store, limits};

/// Entries that last only while their holders renew them.
///
/// A holder can be paused past its lease without knowing. Send [`Lease::token`] with each write to
/// what the lease guards, and have that refuse a token lower than one it has seen.
#[derive(Clone, Debug)]
pub struct Leases(pub(crate) Store);

/// A live entry of the registry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lease {
    /// What is leased.
    pub id: String,
    /// What the holder says of itself.
    pub value: Vec<u8>,
    /// The fencing token, which is higher than that of any lease granted before. It is below 2^53.
    pub token: u64,
    /// The first millisecond at which it is gone, unless renewed.
    pub expires_at: i64,
}

impl Lease {
    /// For backends.
    #[inline]
    pub fn new(id: String, value: Vec<u8>, token: u64, expires_at: i64) -> Self {
        Self { id, value, token, expires_at }
    }
}

impl Leases {
    #[inline]
    fn port(&self) -> Result<&dyn LeaseBackend> {
        self.0.port("leases", Backend::leases)
    }

    #[inline]
    async fn grant(&self, id: &str, value: &[u8], ttl: Duration, exclusive: bool) -> Result<Option<Lease>> {
        limits::key(id).and(limits::value(value))?;
        let granted = self.0.write(self.port()?.grant(id, value, limits::ttl(ttl)?, exclusive)).await?;
        Ok(granted.map(|(token, expires_at)| Lease::new(id.into(), value.into(), token, expires_at)))
    }

    /// Takes the lease, from whoever holds it.
    #[inline]
    pub async fn register(&self, id: &str, value: impl AsRef<[u8]>, ttl: Duration) -> Result<Lease> {
        let lease = self.grant(id, value.as_ref(), ttl, false).await?;
        lease.ok_or_else(|| crate::Error::new("backend", "the backend refused a lease that is not exclusive"))
    }

    /// Takes the lease, unless somebody holds it.
    #[inline]
    pub async fn acquire(&self, id: &str, value: impl AsRef<[u8]>, ttl: Duration) -> Result<Option<Lease>> {
        self.grant(id, value.as_ref(), ttl, true).await
    }

    /// Makes a live lease last `ttl` from now, and gives its new end. It never revives one.
    /// With a `token` it renews only that grant, and not a later holder's.
    #[inline]
    pub async fn renew(&self, id: &str, token: Option<u64>, ttl: Duration) -> Result<Option<i64>> {
        limits::key(id)?;
        self.0.write(self.port()?.renew(id, token, limits::ttl(ttl)?)).await
    }

    /// Ends a live lease, and says whether it did. With a `token` it ends only that grant.
    #[inline]
    pub async fn evict(&self, id: &str, token: Option<u64>) -> Result<bool> {
        limits::key(id)?;
        self.0.write(self.port()?.evict(id, token)).await
    }

    /// The lease, if it is live.
    #[inline]
    pub async fn get(&self, id: &str) -> Result<Option<Lease>> {
        limits::key(id)?;
        self.0.read(self.port()?.lease(id)).await
    }

    /// The live leases, by id.
    pub async fn list(&self) -> Result<Vec<Lease>> {
        let mut leases = self.0.read(self.port()?.list()).await?;
        leases.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        Ok(leases)
    }
}
