//! Records with all their fields, for those who store them.

use super::{Chunk, Place};

/// Gives the records of one chunk whole.
pub struct WholeRecords<'a> {
    chunk: &'a Chunk,
    #[cfg(feature = "parquet")]
    rows: Option<super::json_rows::JsonRows>,
}

impl Chunk {
    /// Its records, with the fields that were not wanted too.
    pub fn whole_records(&self) -> WholeRecords<'_> {
        WholeRecords {
            chunk: self,
            #[cfg(feature = "parquet")]
            rows: match (&self.body, &self.input.dialect) {
                (super::Body::Columns(batch), super::Dialect::Columns(columns)) => {
                    Some(super::json_rows::JsonRows::new(batch, &columns.paths))
                }
                _ => None,
            },
        }
    }
}

impl WholeRecords<'_> {
    /// A record as it was written, or a row of Parquet or Arrow as a JSON object.
    #[inline]
    pub fn text(&mut self, place: Place) -> &[u8] {
        #[cfg(feature = "parquet")]
        if let Some(rows) = &mut self.rows {
            return rows.row(place.line as usize);
        }
        self.chunk.text_at(place)
    }
}
