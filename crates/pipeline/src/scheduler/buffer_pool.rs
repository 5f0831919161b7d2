//! Buffers to use again.

/// Each buffer is kept with the number of the thread that filled it, in whose cache it probably still is.
pub(super) struct BufferPool<T>(Vec<(usize, T)>);

impl<T> Default for BufferPool<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> BufferPool<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn put(&mut self, worker: usize, spare: T) {
        self.0.push((worker, spare));
    }

    /// Takes the worker's newest buffer, or else the oldest buffer of any other.
    pub fn take(&mut self, worker: usize) -> Option<T> {
        let at = self.0.iter().rposition(|(owner, _)| *owner == worker).unwrap_or(0);
        (at < self.0.len()).then(|| self.0.remove(at).1)
    }
}
