//! Writes times: as integer ticks, or as RFC 3339 in a zone.

use retide_core::{Time, Zone};

use crate::civil::{DAY, SECOND, date};
use crate::text::write_integer;

/// How times are written. It remembers the last few, so each thread has a copy.
#[derive(Clone, Debug)]
pub struct TimeFormatter {
    /// `None` for ticks.
    zone: Option<Zone>,
    is_utc: bool,
    day: i64,
    /// `2024-12-10T00:00:00.000000Z` for that day.
    midnight: [u8; 27],
    /// The text of up to two times that were written repeatedly.
    recent: [Recent; 2],
    /// The last two times that were not in `recent`.
    missed: [Time; 2],
    /// Which entry of `recent` and `missed` was replaced last.
    turn: usize,
}

#[derive(Clone, Copy, Debug)]
struct Recent {
    time: Time,
    len: usize,
    text: [u8; 40],
}

static TWO_DIGITS: [[u8; 2]; 128] = {
    let (mut table, mut number) = ([[b'0'; 2]; 128], 0);
    while number < 100 {
        table[number as usize] = [b'0' + number / 10, b'0' + number % 10];
        number += 1;
    }
    table
};

#[inline(always)]
fn two_digits(number: u32) -> [u8; 2] {
    TWO_DIGITS[number as usize % 128]
}

impl TimeFormatter {
    /// Writes integers.
    pub fn ticks() -> Self {
        Self {
            zone: None,
            is_utc: false,
            day: 0,
            midnight: *b"1970-01-01T00:00:00.000000Z",
            recent: [Recent { time: 0, len: 0, text: [0; 40] }; 2],
            missed: [0; 2],
            turn: 0,
        }
    }

    /// Writes timestamps in `zone`.
    pub fn timestamps(zone: Zone) -> Self {
        Self { is_utc: zone.is_utc(), zone: Some(zone), ..Self::ticks() }
    }

    /// Writes timestamps in UTC.
    pub fn utc() -> Self {
        Self::timestamps(Zone::utc())
    }

    /// The zone, unless it writes ticks.
    pub fn zone(&self) -> Option<&Zone> {
        self.zone.as_ref()
    }

    /// The time as text.
    pub fn format(&self, time: Time) -> String {
        let mut text = Vec::new();
        self.clone().write(time, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Appends the time as a JSON value.
    #[inline]
    pub fn write_json(&mut self, time: Time, out: &mut Vec<u8>) {
        if self.zone.is_none() {
            return write_integer(time, out);
        }
        out.push(b'"');
        self.write(time, out);
        out.push(b'"');
    }

    /// Appends the time.
    #[inline(always)]
    pub fn write(&mut self, time: Time, out: &mut Vec<u8>) {
        // Neighbouring rows mostly share their bounds.
        if let Some(recent) = self.recent.iter().find(|recent| recent.time == time && recent.len > 0) {
            out.extend_from_slice(&recent.text);
            return out.truncate(out.len() - recent.text.len() + recent.len);
        }
        self.write_and_remember(time, out);
    }

    #[inline(never)]
    fn write_and_remember(&mut self, time: Time, out: &mut Vec<u8>) {
        let start = out.len();
        self.write_anew(time, out);
        self.turn ^= 1;
        let recent = &mut self.recent[self.turn % 2];
        // Copying what was just written stalls the processor, so only a time that comes twice is kept.
        recent.len = 0;
        if self.missed.contains(&time) {
            (recent.time, recent.len) = (time, out.len() - start);
            recent.text[..recent.len].copy_from_slice(&out[start..]);
        }
        self.missed[self.turn % 2] = time;
    }

    fn write_anew(&mut self, time: Time, out: &mut Vec<u8>) {
        let Some(zone) = &self.zone else { return write_integer(time, out) };
        // RFC 3339 cannot write the offsets in seconds that zones had before standard time.
        let offset =
            if self.is_utc { None } else { Some(zone.offset_at(time)).filter(|offset| offset % (60 * SECOND) == 0) };
        let local = time.saturating_add(offset.unwrap_or(0));
        let (day, micros) = (local.div_euclid(DAY), local.rem_euclid(DAY) as u64);
        if day != self.day {
            self.set_day(day, out);
        }
        let (seconds, fraction) = ((micros / SECOND as u64) as u32, (micros % SECOND as u64) as u32);
        // Filling in all and cutting back is quicker than a copy of varying length.
        let start = out.len();
        out.extend_from_slice(&self.midnight);
        let Some(text) = out[start..].first_chunk_mut::<27>() else { return };
        let parts =
            [seconds / 3600, seconds / 60 % 60, seconds % 60, fraction / 10_000, fraction / 100 % 100, fraction % 100];
        let digits = parts.map(two_digits);
        for (at, digits) in [11, 14, 17, 20, 22, 24].into_iter().zip(digits) {
            text[at..at + 2].copy_from_slice(&digits);
        }
        let fraction =
            digits[3..].iter().fold(0, |all, pair| all << 16 | u64::from(u16::from_be_bytes(*pair) & 0x0f0f));
        let len = if fraction == 0 { 19 } else { 26 - fraction.trailing_zeros() as usize / 8 };
        text[len] = b'Z';
        out.truncate(start + len + usize::from(offset.is_none()));
        if let Some(offset) = offset {
            let minutes = (offset.abs() / (60 * SECOND)) as u32;
            let ([h1, h2], [m1, m2]) = (two_digits(minutes / 60), two_digits(minutes % 60));
            out.extend_from_slice(&[if offset < 0 { b'-' } else { b'+' }, h1, h2, b':', m1, m2]);
        }
    }

    /// Puts the date of `day` into `midnight`. For a year outside 0 to 9999, it also appends ISO 8601's sign and two
    /// more digits to `out`, and such a day is not remembered.
    fn set_day(&mut self, day: i64, out: &mut Vec<u8>) {
        let (year, month, day_of_month) = date(day);
        self.day = day;
        if !(0..=9999).contains(&year) {
            out.extend_from_slice(format!("{}{:02}", if year < 0 { '-' } else { '+' }, year.abs() / 10_000).as_bytes());
            self.day = i64::MIN;
        }
        let year = (year.abs() % 10_000) as u32;
        for (at, number) in [(0, year / 100), (2, year % 100), (5, month.into()), (8, day_of_month.into())] {
            self.midnight[at..at + 2].copy_from_slice(&two_digits(number));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_rfc_3339_with_a_fraction_only_when_there_is_one() {
        for (zone, time, text) in [
            ("UTC", -1, "1969-12-31T23:59:59.999999Z"),
            ("UTC", 1_700_000_000_120_000, "2023-11-14T22:13:20.12Z"),
            ("Europe/London", 1_700_000_000_000_000, "2023-11-14T22:13:20+00:00"),
            ("America/St_Johns", 1_700_000_000_000_100, "2023-11-14T18:43:20.0001-03:30"),
            ("Europe/Paris", -3_000_000_000_000_000, "1874-12-07T18:40:00Z"),
            ("UTC", Time::MAX, "+294247-01-10T04:00:54.775807Z"),
        ] {
            assert_eq!(TimeFormatter::timestamps(Zone::named(zone).unwrap()).format(time), text);
        }
    }
}
