//! Values by key.

use std::time::Duration;

use crate::backend::{Backend, KvBackend};
use crate::{Result, Store, limits};

/// Values by key, which may expire.
#[derive(Clone, Debug)]
pub struct Kv(pub(crate) Store);

impl Kv {
    #[inline]
    fn port(&self, key: &str) -> Result<&dyn KvBackend> {
        limits::key(key).and_then(|()| self.0.port("key-value", Backend::kv))
    }

    /// The value, unless it is absent or has expired.
    #[inline]
    pub async fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.0.read(self.port(key)?.get(key)).await
    }

    /// Sets the value. With no `ttl` it stays for good, whatever TTL it had.
    #[inline]
    pub async fn set(&self, key: &str, value: impl AsRef<[u8]>, ttl: Option<Duration>) -> Result<()> {
        limits::value(value.as_ref())?;
        self.0.write(self.port(key)?.set(key, value.as_ref(), ttl.map(limits::ttl).transpose()?)).await
    }

    /// Deletes the value, and says whether there was one.
    #[inline]
    pub async fn delete(&self, key: &str) -> Result<bool> {
        self.0.write(self.port(key)?.delete(key)).await
    }

    /// How long the value has left. `None` if it is absent or never expires.
    pub async fn ttl(&self, key: &str) -> Result<Option<Duration>> {
        Ok(self.0.read(self.port(key)?.ttl(key)).await?.map(|left| Duration::from_millis(left.unsigned_abs())))
    }
}
