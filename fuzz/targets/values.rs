//! Times, dates, numbers, decimals and durations. The first line is the value, and the rest a `--time-format`.
#![no_main]

use std::sync::LazyLock;

use retide_core::internal::{FIRST_CIVIL, LAST_CIVIL, read_decimal};
use retide_core::{Agg, Decimal, Engine, Event, Zone};
use retide_formats::internal::{Cell, NumberStyle, TimeFormat, TimeReader, read_number};
use retide_fuzz::seeds;
use retide_pipeline::Job;
use retide_pipeline::internal::{Plan, wall_duration};

static ZONES: LazyLock<[Zone; 2]> = LazyLock::new(|| [Zone::utc(), Zone::named("America/Sao_Paulo").unwrap()]);

const SEEDS: &str = "2026-03-04T09:05:00.123456+01:00|2026-03-04 09:05|20260304T090500Z|2026-W10-3|2026-063|31/12/2026|\
    4.3.26 3:04 PM|Wed, 04 Mar 2026 09:05:00 GMT|04/Mar/2026:09:05:00 +0100|March 4th, 2026|1772614800|1772614800000|\
    46085.5|-1.5e-3|99999999999999999999.9999999999999999995|(1'234.50)|12,34,567|1.234,5|1h30m|1.5w|1y2mo|500ms|\
    +05:30|p99.9:v|04-03-26 10:00\n%d-%m-%y|2026 63 Europe/Paris\n%Y %j %Q|1772614800.5\n%s%.f";

/// A space before a value sends it past the quick paths.
fn times(text: &str, pattern: &str) {
    use TimeFormat::*;
    let spellings =
        [Ticks, Epoch(1), Epoch(1000), Epoch(1_000_000_000), Iso, Named, DayFirst, MonthFirst, Serial, Pattern];
    for zone in &*ZONES {
        let reader = TimeReader { pattern: pattern.into(), ..TimeReader::new(zone.clone()) };
        for spelling in spellings.map(Some).into_iter().chain([None]) {
            let read = |text: &str| reader.read(&Cell::Loose(text), &mut spelling.clone());
            let time = read(text);
            assert_eq!(time, read(&format!(" {text}")), "{spelling:?}");
            assert!(spelling == Some(Ticks) || time.iter().all(|time| (FIRST_CIVIL..=LAST_CIVIL).contains(time)));
        }
    }
}

/// An exponent sends a number past the quick path.
fn numbers(text: &str) {
    let plain = read_decimal(text.as_bytes());
    if !text.contains(['e', 'E']) {
        assert_eq!(plain, read_decimal(format!("{text}e0").as_bytes()));
    }
    let [pointed, _] = [NumberStyle::Point, NumberStyle::Comma].map(|style| read_number(text, style));
    if let Ok((number, _)) = plain {
        assert_eq!(pointed, plain);
        assert_eq!(number.to_string().parse::<Decimal>(), Ok(number));
        let double: f64 = text.parse().unwrap();
        assert!((number.to_f64() - double).abs() <= 1e-18 + double.abs() * 1e-15);
    }
}

/// Whatever flags are taken must give an engine that works at the ends of time.
fn flags(text: &str, other: &str) {
    let _ = (wall_duration("--for", text), text.parse::<Agg>());
    let (given, other) = (Some(text.to_owned()), Some(other.to_owned()).filter(|other| !other.is_empty()));
    let mut jobs = [(); 4].map(|()| Job::new("t"));
    (jobs[0].tumbling, jobs[0].offset) = (given.clone(), other.clone());
    (jobs[1].session, jobs[1].cut, jobs[1].lateness) = (given.clone(), other.clone(), given.clone());
    (jobs[2].tumbling, jobs[2].anchor) = (other.clone().or(Some("1mo".into())), given.clone());
    (jobs[3].tumbling, jobs[3].timezone) = (other.or(Some("1d".into())), given);
    for plan in jobs.iter().flat_map(Plan::new) {
        let mut engine = Engine::new(plan.config).unwrap();
        let times = [i64::MIN, FIRST_CIVIL, 0, LAST_CIVIL, i64::MAX];
        let taken: Vec<_> = times.into_iter().filter(|time| engine.put(Event::at(*time)).is_ok()).collect();
        let rows = engine.rows();
        assert!(taken.iter().all(|time| rows.iter().any(|row| (row.start..row.end).contains(time))));
    }
}

libfuzzer_sys::fuzz_target!(init: seeds::plant(|| SEEDS.split('|')), |bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let (value, other) = text.split_once('\n').unwrap_or((&text, ""));
    times(value, other);
    numbers(value);
    flags(value, other);
});
