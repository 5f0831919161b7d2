//! Converts between what a reader knows of an input, and the [`Origin`] that is stored with its records.

use retide_formats::internal::{ColumnFormats, ColumnKind, Format, NumberStyle, Shape};

use super::v2::{Origin, OriginDetails, StoredColumnKind, Syntax};

impl Origin {
    /// With no column formats yet.
    pub fn new(input: &str, shape: Shape, options: &str) -> Self {
        let Shape { format, separator, is_padded, has_partitions, columns } = shape;
        let mut details = OriginDetails { is_padded, has_partitions, ..OriginDetails::default() };
        let syntax = match format {
            Format::Csv => Syntax::Csv { separator, header: columns.into_iter().map(|(name, _)| name).collect() },
            Format::Ndjson => Syntax::Ndjson,
            Format::Json => Syntax::Json,
            Format::Debezium => Syntax::Debezium,
            Format::AccessLog => Syntax::AccessLog,
            Format::Parquet | Format::Xlsx => {
                let stored = |kind| match kind {
                    ColumnKind::Plain => StoredColumnKind::Plain,
                    ColumnKind::Time => StoredColumnKind::Time,
                    ColumnKind::Map => StoredColumnKind::Map,
                };
                details.is_sheet = format == Format::Xlsx;
                details.columns = columns.into_iter().map(|(name, kind)| (name, stored(kind))).collect();
                Syntax::Columns
            }
        };
        let (input, options) = (input.into(), options.into());
        Self { input, syntax, options, time: None, revision: None, decimal_commas: Vec::new(), details }
    }

    /// How its records are written. `None` for retractions, which are only ids.
    pub fn shape(&self) -> Option<Shape> {
        let OriginDetails { is_padded, has_partitions, is_sheet, .. } = self.details;
        let live = |kind: &StoredColumnKind| match kind {
            StoredColumnKind::Plain => ColumnKind::Plain,
            StoredColumnKind::Time => ColumnKind::Time,
            StoredColumnKind::Map => ColumnKind::Map,
        };
        let columns = self.details.columns.iter().map(|(name, kind)| (name.clone(), live(kind))).collect();
        let mut shape = Shape { format: Format::Csv, separator: b',', is_padded, has_partitions, columns };
        shape.format = match &self.syntax {
            Syntax::Csv { separator, header } => {
                shape.separator = *separator;
                shape.columns = header.iter().map(|name| (name.clone(), ColumnKind::Plain)).collect();
                Format::Csv
            }
            Syntax::Ndjson => Format::Ndjson,
            Syntax::Json => Format::Json,
            Syntax::Debezium => Format::Debezium,
            Syntax::AccessLog => Format::AccessLog,
            Syntax::Columns if is_sheet => Format::Xlsx,
            Syntax::Columns => Format::Parquet,
            Syntax::Retractions => return None,
        };
        Some(shape)
    }

    pub fn set_formats(&mut self, formats: &ColumnFormats) {
        let is_comma = |style: &Option<NumberStyle>| style.map(|style| style == NumberStyle::Comma);
        self.time = formats.time.map(Into::into);
        self.revision = formats.revision.map(Into::into);
        self.decimal_commas = formats.numbers.iter().map(is_comma).collect();
    }

    pub fn formats(&self) -> ColumnFormats {
        let style = |has_comma| if has_comma { NumberStyle::Comma } else { NumberStyle::Point };
        ColumnFormats {
            time: self.time.map(Into::into),
            revision: self.revision.map(Into::into),
            numbers: self.decimal_commas.iter().map(|has_comma| has_comma.map(style)).collect(),
        }
    }
}
