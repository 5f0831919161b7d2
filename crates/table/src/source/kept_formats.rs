//! Carries a source's column formats from one commit, or one run, to the next.

use retide_formats::internal::{ColumnFormats, NumberStyle, TimeFormat};

use crate::format::v2::positions::KeptFormats;

impl KeptFormats {
    pub fn of(formats: &ColumnFormats) -> Self {
        let is_day_first = match formats.time {
            Some(TimeFormat::DayFirst) => Some(true),
            Some(TimeFormat::MonthFirst) => Some(false),
            _ => None,
        };
        let is_comma = |style: &Option<NumberStyle>| style.map(|style| style == NumberStyle::Comma);
        Self { is_day_first, decimal_commas: formats.numbers.iter().map(is_comma).collect() }
    }

    /// The formats to start reading with. Those that the `flags` decide come first, so that a user can overrule these.
    pub fn under(&self, flags: &ColumnFormats) -> ColumnFormats {
        let mut formats = flags.clone();
        let order = |is_day_first| if is_day_first { TimeFormat::DayFirst } else { TimeFormat::MonthFirst };
        formats.time = formats.time.or(self.is_day_first.map(order));
        for (style, is_comma) in formats.numbers.iter_mut().zip(&self.decimal_commas) {
            *style = style.or(is_comma.map(|is_comma| if is_comma { NumberStyle::Comma } else { NumberStyle::Point }));
        }
        formats
    }
}
