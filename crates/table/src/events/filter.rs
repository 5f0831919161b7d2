//! Placeholder.
use crate::format::v2::Origin;
use crate::{Error, Result, Table};
pub(super) struct RecordFilter;
impl RecordFilter {
    pub fn new(_: &Table, _: &str) -> Result<Self> {
        Err(Error::new("unsupported", "filters"))
    }
    pub fn passes(&self, _: &Origin, _: &[(u64, Vec<u8>)]) -> Result<Vec<bool>> {
        Ok(Vec::new())
    }
}
