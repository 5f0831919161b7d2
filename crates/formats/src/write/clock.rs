//! Writes times: as integer ticks, or as RFC 3339 in a zone.

use retide_core::{Time, Zone};

use crate::civil::{DAY, SECOND, date};
use crate::text::write_integer;

/// How times are written. It remembers the last few, so each thread has a copy.
#[derive(Clone, Debug)]
pub struct Clock {
    /// `None` for ticks.
    zone: Option<Zone>,
    is_utc: bool,
    day: i64,
    /// `2024-12-10T00:00:00` for that day.
    midnight: [u8; 19],
    recent: [Recent; 2],
    turn: usize,
}

#[derive(Clone, Copy, Debug)]
struct Recent {
    time: Time,
    len: usize,
    text: [u8; 40],
}

fn two_digits(number: u32) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

impl Clock {
    /// Writes integers.
    pub fn ticks() -> Self {
        Self {
            zone: None,
            is_utc: false,
            day: 0,
            midnight: *b"1970-01-01T00:00:00",
            recent: [Recent { time: 0, len: 0, text: [0; 40] }; 2],
            turn: 0,
        }
    }

    /// Writes timestamps in `zone`.
    pub fn timestamps(zone: Zone) -> Self {
        Self { is_utc: zone.is_utc(), zone: Some(zone), ..Self::ticks() }
    }

    /// The zone, unless it writes ticks.
    pub fn zone(&self) -> Option<&Zone> {
        self.zone.as_ref()
    }

    /// The time as text.
    pub fn spell(&self, time: Time) -> String {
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
    #[inline]
    pub fn write(&mut self, time: Time, out: &mut Vec<u8>) {
        // Neighbouring rows mostly share their bounds.
        if let Some(recent) = self.recent.iter().find(|recent| recent.time == time && recent.len > 0) {
            out.extend_from_slice(&recent.text);
            return out.truncate(out.len() - recent.text.len() + recent.len);
        }
        let start = out.len();
        self.write_anew(time, out);
        let len = out.len() - start;
        out.extend_from_slice(&[0; 40]);
        self.turn ^= 1;
        self.recent[self.turn] = Recent { time, len, text: out[start..].first_chunk().copied().unwrap_or([0; 40]) };
        out.truncate(start + len);
    }

    fn write_anew(&mut self, time: Time, out: &mut Vec<u8>) {
        let Some(zone) = &self.zone else { return write_integer(time, out) };
        // RFC 3339 cannot write the offsets in seconds that zones had before standard time.
        let offset =
            if self.is_utc { None } else { Some(zone.offset_at(time)).filter(|offset| offset % (60 * SECOND) == 0) };
        let local = time.saturating_add(offset.unwrap_or(0));
        let (day, micros) = (local.div_euclid(DAY), local.rem_euclid(DAY) as u64);
        if day != self.day {
            self.turn_to(day, out);
        }
        let (seconds, fraction) = ((micros / SECOND as u64) as u32, (micros % SECOND as u64) as u32);
        let mut text = [b'.'; 27];
        text[..19].copy_from_slice(&self.midnight);
        for (at, number) in [(11, seconds / 3600), (14, seconds / 60 % 60), (17, seconds % 60)] {
            text[at..at + 2].copy_from_slice(&two_digits(number));
        }
        let mut len = 19;
        if fraction != 0 {
            for (at, number) in [(20, fraction / 10_000), (22, fraction / 100 % 100), (24, fraction % 100)] {
                text[at..at + 2].copy_from_slice(&two_digits(number));
            }
            len = 26 - [10, 100, 1000, 10_000, 100_000].iter().filter(|&&unit| fraction.is_multiple_of(unit)).count();
        }
        text[len] = b'Z';
        // Copying all and cutting back is quicker than a copy of varying length.
        out.extend_from_slice(&text);
        out.truncate(out.len() - text.len() + len + usize::from(offset.is_none()));
        if let Some(offset) = offset {
            let minutes = (offset.abs() / (60 * SECOND)) as u32;
            let ([h1, h2], [m1, m2]) = (two_digits(minutes / 60), two_digits(minutes % 60));
            out.extend_from_slice(&[if offset < 0 { b'-' } else { b'+' }, h1, h2, b':', m1, m2]);
        }
    }

    /// A year that needs more than four digits gets ISO 8601's sign and two more, and is not remembered.
    fn turn_to(&mut self, day: i64, out: &mut Vec<u8>) {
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
            assert_eq!(Clock::timestamps(Zone::named(zone).unwrap()).spell(time), text);
        }
    }
}
