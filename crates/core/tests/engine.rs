//! Behaviour that the oracle does not model: limits, extremes, fields and errors.

use retide_core::*;

fn engine(window: Window) -> Engine {
    Engine::new(Config::new(window)).unwrap()
}

#[test]
fn a_split_that_would_be_born_final_is_refused_unless_the_transaction_mends_it() {
    let mut engine = engine(Window::session(30));
    engine.apply(&[0, 20, 40].map(|time| Change::put(Event::at(time).id(format!("e{time}"))))).unwrap();
    engine.advance(35).unwrap();
    let refusal = engine.remove("e20").unwrap_err();
    assert_eq!(refusal.to_string(), r#"event "e20" would touch a final row, "" [0, 30)"#);
    engine.apply(&[Change::remove("e20"), Change::put(Event::at(25).id("e25"))]).unwrap();
    assert_eq!(engine.rows()[0].to_string(), r#""" [0, 70) open: 3"#);
}

#[test]
fn refusals_name_their_reason_and_event() {
    let config = Config::new(Window::tumbling(10)).aggregates([Agg::sum("v")]).require("v").max_events(1);
    let mut engine = Engine::new(config).unwrap();
    let good = |id: &str| Event::at(0).id(id).field("v", 1);
    engine.put(good("a")).unwrap();
    for (changes, reason, id) in [
        (vec![Change::put(good(""))], Reason::MissingId, None),
        (vec![Change::put(Event::at(0).id("b"))], Reason::MissingMeasure, Some("b")),
        (vec![Change::put(Event::at(0).id("b").field("v", "1"))], Reason::BadNumber, Some("b")),
        (vec![Change::put(Event::at(Time::MAX).id("b").field("v", 1))], Reason::BadTime, Some("b")),
        (vec![Change::put(good("a")), Change::remove("a")], Reason::RepeatedId, Some("a")),
        (vec![Change::remove("b")], Reason::UnknownId, Some("b")),
        (vec![Change::put(good("b"))], Reason::Capacity, None),
    ] {
        let refusal = engine.apply(&changes).unwrap_err();
        assert_eq!((refusal.reason(), refusal.id()), (reason, id));
    }
    assert_eq!(engine.apply(&[Change::put(good("b")), Change::remove("a")]).unwrap().version, 2);
    let mut append_only = Engine::new(Config::new(Window::tumbling(10)).append_only(true)).unwrap();
    assert_eq!(append_only.remove("a").unwrap_err().reason(), Reason::AppendOnly);
}

#[test]
fn the_very_first_window_is_emitted_although_it_starts_before_any_valid_time() {
    let rows = rows(Config::new(Window::tumbling(10)), [Event::at(Time::MIN + 30)]).unwrap();
    assert_eq!(rows.iter().map(|row| (row.start, row.end)).collect::<Vec<_>>(), [(Time::MIN + 28, Time::MIN + 38)]);
}

#[test]
fn extreme_times_are_taken_or_refused_but_never_overflow() {
    let paris = || Zone::named("Europe/Paris").unwrap();
    let year = 31_556_952_000_000;
    let civil = [-1970 * year, -1969 * year, -1968 * year, 7020 * year, 8028 * year, 8029 * year - 1, 8030 * year];
    let times = (0..70).step_by(3).flat_map(|near| [Time::MIN + near, Time::MAX - near]).chain(civil);
    for window in [
        Window::sliding(10, 3).offset(Time::MIN),
        Window::tumbling((1 << 60) - 1),
        Window::session(7),
        Window::session(Time::MAX).cut(9),
        Window::sliding(Period::Years(1000), Period::Years(500)).zone(paris()).anchor(9999, 12, 31),
        Window::sliding(Period::Months(1), Period::Days(7)).zone(paris()).offset(-year),
        Window::sliding(7_200_000_000, 3_600_000_000).zone(paris()),
    ] {
        for (lateness, append_only) in [(0, false), (u64::MAX, false), (5, true)] {
            let config = Config::new(window.clone()).lateness(lateness).remember(lateness).append_only(append_only);
            let mut engine = Engine::new(config.clone()).unwrap();
            let mut view = View::new();
            let (mut taken, mut watermarks) = (0, [Time::MIN, Time::MIN + 40, 0, Time::MAX - 1].into_iter());
            while let Some(outcome) = watermarks.next().and_then(|to| engine.forget(to).ok()) {
                view.apply(&outcome).unwrap();
                for time in times.clone() {
                    if let Ok(outcome) = engine.put(Event::at(time).id(format!("e{taken}"))) {
                        assert!(
                            outcome
                                .deltas
                                .iter()
                                .flat_map(|delta| &delta.after)
                                .all(|row| (row.start..row.end).contains(&time))
                        );
                        view.apply(&outcome).unwrap();
                        taken += 1;
                    }
                }
                engine = Engine::restore(config.clone(), &engine.snapshot().unwrap()).unwrap();
            }
            view.apply(&engine.forget(Time::MAX).unwrap()).unwrap();
            assert!(taken > 0 && view.rows().all(|row| row.phase == Phase::Final), "{window:?}");
            assert_eq!((engine.live_events(), engine.sealed_events()), (0, taken));
        }
    }
}

#[test]
fn impossible_configs_are_errors() {
    let paris = Zone::named("Europe/Paris").unwrap();
    for (window, complaint) in [
        (Window::tumbling(0), "above zero"),
        (Window::session(-1), "above zero"),
        (Window::sliding(5, 6), "slide must not exceed"),
        (Window::sliding(Period::Days(30), Period::Months(1)), "slide must not exceed"),
        (Window::sliding(1_000_000, 1), "limit is 100000"),
        (Window::tumbling(10).cut(20), "only sessions"),
        (Window::session(10).offset(1), "unless it is cut"),
        (Window::tumbling(7 * 3_600_000_000).zone(paris), "divide 24 hours"),
        (Window::tumbling(Period::Months(1)).anchor(2023, 2, 29), "not a date"),
    ] {
        let error = Engine::new(Config::new(window)).unwrap_err();
        assert!(error.code() == "config" && error.to_string().contains(complaint), "{error}");
    }
    for text in ["sum", "sum:", "p101:v", "total:v", ""] {
        assert_eq!(text.parse::<Agg>().unwrap_err().code(), "config", "{text}");
    }
}

#[test]
fn outcomes_report_events_with_their_fields() {
    let mut engine = Engine::new(Config::new(Window::tumbling(10)).report_events(true)).unwrap();
    let (old, new) = (Event::at(1).id("a").field("site", "lyon"), Event::at(1).id("a").field("site", "nice"));
    engine.put(old.clone()).unwrap();
    let outcome = engine.put(new.clone()).unwrap();
    assert_eq!(outcome.deltas, []);
    let sides =
        |outcome: Outcome| outcome.events.into_iter().map(|event| (event.before, event.after)).collect::<Vec<_>>();
    assert_eq!(sides(outcome), [(Some(old), Some(new.clone()))]);
    assert_eq!(engine.put(new.clone()).unwrap().events, []);
    assert_eq!(sides(engine.remove("a").unwrap()), [(Some(new), None)]);
}

#[test]
fn a_snapshot_is_sized_by_live_state() {
    let size_after = |events: i64| {
        let mut engine = Engine::new(Config::new(Window::session(5)).remember(20)).unwrap();
        for time in 0..events {
            engine.put(Event::at(time).id(format!("{time:08}")).key(format!("{:08}", time / 3))).unwrap();
            engine.forget(time).unwrap();
        }
        engine.snapshot().unwrap().len()
    };
    assert_eq!(size_after(18_000), size_after(36_000));
}

#[test]
fn forgetting_a_burst_keeps_what_is_still_live() {
    let mut engine = Engine::new(Config::new(Window::session(5)).aggregates([Agg::sum("v")]).remember(0)).unwrap();
    let put = |time: i64| Change::put(Event::at(time).id(time.to_string()).field("v", 1));
    engine.apply(&(0..10_000).chain([10_010, 10_012]).map(put).collect::<Vec<_>>()).unwrap();
    engine.forget(10_012).unwrap();
    assert_eq!((engine.live_events(), engine.sealed_events()), (2, 10_000));
    assert_eq!(engine.remove("10012").unwrap().deltas[1].to_string(), r#"+ "" [10010, 10015) open: 1"#);
}

#[test]
fn a_transaction_in_too_many_windows_is_refused_whole() {
    let puts = |count: i64, step: i64| -> Vec<_> {
        (0..count).map(|nth| Change::put(Event::at(nth * step).id(nth.to_string()))).collect()
    };
    let config = Config::new(Window::sliding(100_000, 1));
    let mut plain = Engine::new(config.clone()).unwrap();
    assert_eq!(plain.apply(&puts(51, 100_000)).unwrap_err().reason(), Reason::FanOut);
    assert_eq!((plain.version(), plain.live_events()), (0, 0));
    // Events that share their windows count them once, unless each is listed in them.
    assert_eq!(plain.apply(&puts(501, 1)).unwrap().deltas.len(), 100_500);
    let mut listing = Engine::new(config.members(true)).unwrap();
    assert_eq!(listing.apply(&puts(501, 1)).unwrap_err().reason(), Reason::FanOut);
}
