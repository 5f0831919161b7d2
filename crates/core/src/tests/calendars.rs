use proptest::prelude::*;
use proptest::sample::select;
use retide_oracle::Windows;
use retide_oracle::civil::{DAY, QUARTER, by_calendar, by_clock, instant};

use super::scenario::{Setting, scenarios, seeded};
use crate::*;

/// Zones, each with a day on which its clock does something awkward.
const AWKWARD: [(&str, &str); 10] = [
    ("America/New_York", "2024-03-10T00:00:00Z"),
    ("America/New_York", "2024-11-03T00:00:00Z"),
    // Changes of half an hour, in both directions.
    ("Australia/Lord_Howe", "2024-04-06T08:00:00Z"),
    ("Australia/Lord_Howe", "2024-10-05T08:00:00Z"),
    // A skipped midnight, a repeated one, a step back over midnight, and a skipped day.
    ("America/Sao_Paulo", "2018-11-03T20:00:00Z"),
    ("America/Havana", "2023-11-04T22:00:00Z"),
    ("America/Sao_Paulo", "2018-02-17T20:00:00Z"),
    ("Pacific/Apia", "2011-12-30T02:00:00Z"),
    // Leap days, one of them before the epoch.
    ("Asia/Kathmandu", "2024-02-28T12:00:00Z"),
    ("UTC", "1968-02-28T12:00:00Z"),
];

fn settings() -> impl Strategy<Value = Setting> {
    let anchors = select(&[(1970, 1, 1), (2024, 1, 31), (2020, 2, 29)][..]);
    (select(&AWKWARD[..]), 0..4_usize, select(&[2, 4, 8, 12, 48][..]), 1..3_u32, 1..4_u32, anchors, any::<bool>())
        .prop_map(|((zone, when), kind, quarters, slide, slides, (year, month, day), cut)| {
            let (origin, anchor) = (instant(when), format!("{year}-{month:02}-{day:02}"));
            let unit = [QUARTER, 8 * QUARTER, DAY / 2, 2 * DAY][kind];
            let (around, slides) = (origin - 120 * unit..origin + 800 * unit, if cut { 1 } else { slides });
            let listed = |in_months, times: u32| {
                let (size, slide) = (i64::from(slide * slides * times), i64::from(slide * times));
                by_calendar(zone, &anchor, in_months, size, slide, around.clone())
            };
            let (size, slide, listed) = match kind {
                0 => {
                    let slide = quarters * QUARTER;
                    ((slide * i64::from(slides)).into(), slide.into(), by_clock(zone, slide, slides as usize, around))
                }
                1 => (Period::Days(slide * slides), Period::Days(slide), listed(false, 1)),
                2 => (Period::Weeks(slide * slides), Period::Weeks(slide), listed(false, 7)),
                _ => (Period::Months(slide * slides), Period::Months(slide), listed(true, 1)),
            };
            let (gap, listed) = (9 * unit, Windows::Listed(listed));
            let (window, windows) = match cut {
                true => (Window::session(gap).cut(size), Windows::Session { gap, cut: Some(listed.into()) }),
                false => (Window::sliding(size, slide), listed),
            };
            let window = window.zone(Zone::named(zone).unwrap()).anchor(year, month, day);
            Setting { window, windows, origin, unit }
        })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn calendar_windows_agree_with_the_oracle(scenario in scenarios(settings())) {
        scenario.check();
    }
}

fn bounds(window: Window, time: &str) -> Vec<(Time, Time)> {
    rows(Config::new(window), [Event::at(instant(time))]).unwrap().iter().map(|row| (row.start, row.end)).collect()
}

#[test]
fn named_boundaries() {
    let zone = |name| Zone::named(name).unwrap();
    let day = Window::tumbling(Period::Days(1));
    for (window, time, start, end) in [
        (Window::tumbling(Period::Weeks(1)), "2024-05-05T23:00:00Z", "2024-04-29T00:00:00Z", "2024-05-06T00:00:00Z"),
        (
            Window::tumbling(4 * QUARTER).zone(zone("Asia/Kolkata")),
            "2024-05-05T10:00:00Z",
            "2024-05-05T15:00:00+05:30",
            "2024-05-05T16:00:00+05:30",
        ),
        (
            day.clone().zone(zone("America/Sao_Paulo")),
            "2018-11-04T12:00:00Z",
            "2018-11-04T01:00:00-02:00",
            "2018-11-05T00:00:00-02:00",
        ),
        (
            day.zone(zone("Europe/Paris")).offset(24 * QUARTER),
            "2024-03-31T01:00:00Z",
            "2024-03-30T06:00:00+01:00",
            "2024-03-31T06:00:00+02:00",
        ),
        (
            Window::tumbling(Period::Years(1)).anchor(2024, 2, 29),
            "2021-03-01T00:00:00Z",
            "2021-02-28T00:00:00Z",
            "2022-02-28T00:00:00Z",
        ),
    ] {
        assert_eq!(bounds(window, time), [(instant(start), instant(end))], "{time}");
    }
}

#[test]
fn a_month_can_slide_by_days() {
    let found = bounds(Window::sliding(Period::Months(1), Period::Days(1)), "2023-02-27T12:00:00Z");
    let ends: Vec<Time> = found.iter().take(5).map(|(_, end)| *end).collect();
    assert_eq!((found.len(), found[0].0), (31, instant("2023-01-28T00:00:00Z")));
    assert_eq!(ends[..4], [instant("2023-02-28T00:00:00Z"); 4]);
    assert_eq!(ends[4], instant("2023-03-01T00:00:00Z"));
}
