//! How full a pool of numbered slots is.

#[derive(Clone, Copy)]
pub(crate) struct Occupancy {
    pub used: usize,
    pub allocated: usize,
}

impl Occupancy {
    /// The occupancy of a pool of `allocated` slots, given its list of free ones.
    #[inline]
    pub fn of(allocated: usize, free: &[u32]) -> Self {
        Self { used: allocated - free.len(), allocated }
    }
}
