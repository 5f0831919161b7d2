//! Dates as day numbers. These few lines are on the path of every record and row, where they are
//! several times faster than going through a general date type.

/// A second, in microseconds.
pub const SECOND: i64 = 1_000_000;
/// A day, in microseconds.
pub const DAY: i64 = 86_400 * SECOND;
/// Days from 0000-03-01 to 1970-01-01. Counting from March puts the leap day last.
const EPOCH: i64 = 719_468;
const DAYS_IN_400_YEARS: i64 = 146_097;

/// Days since 1970-01-01, if the date exists and its year is from 1 to 9999.
#[inline]
pub fn day_number(year: u32, month: u32, day: u32) -> Option<i64> {
    let leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let length = [31, 28 + u32::from(leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
        .get(month.wrapping_sub(1) as usize)
        .copied()?;
    if !(1..=length).contains(&day) || !(1..=9999).contains(&year) {
        return None;
    }
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    Some(i64::from(year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 1) - EPOCH)
}

/// The year, month and day of a day number.
pub fn date(day_number: i64) -> (i64, u8, u8) {
    let (era, day) =
        ((day_number + EPOCH).div_euclid(DAYS_IN_400_YEARS), (day_number + EPOCH).rem_euclid(DAYS_IN_400_YEARS));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (year * 365 + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    (era * 400 + year + i64::from(month >= 10), ((month + 2) % 12 + 1) as u8, (day - (153 * month + 2) / 5 + 1) as u8)
}

#[cfg(test)]
mod tests {
    use jiff::civil::Date;

    use super::*;

    #[test]
    fn agrees_with_jiff() {
        for known in Date::constant(1, 1, 1).series(jiff::Span::new().days(17)) {
            let number = known.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24;
            assert_eq!(day_number(known.year() as u32, known.month() as u32, known.day() as u32), Some(number));
            assert_eq!(date(number), (known.year().into(), known.month() as u8, known.day() as u8));
        }
        assert_eq!([day_number(1900, 2, 29), day_number(2024, 0, 1), day_number(2024, 4, 31)], [None; 3]);
    }
}
