//! A sensor comes back online and uploads what it missed. What is still within lateness corrects the moving average.

use retide_core::{Agg, Change, Config, Engine, Error, Event, Tracker, Window};

fn main() -> Result<(), Error> {
    let mut engine = Engine::new(Config::new(Window::sliding(20, 10)).lateness(30).aggregates([Agg::avg("celsius")]))?;
    let reading =
        |minute: i64, celsius: i64| Event::at(minute).id(minute.to_string()).key("cellar").field("celsius", celsius);
    let mut tracker = Tracker::new(5);
    for (minute, celsius) in [(0, 10), (45, 12), (70, 14)] {
        engine.put(reading(minute, celsius))?;
        engine.advance(tracker.observe(minute))?;
    }

    let missed = [reading(15, 11), reading(25, 11), reading(35, 16), reading(55, 13)];
    let (usable, too_late): (Vec<Event>, Vec<Event>) =
        missed.into_iter().partition(|event| engine.is_within_lateness("cellar", event.time));
    let outcome = engine.apply(&usable.into_iter().map(Change::put).collect::<Vec<_>>())?;
    outcome.deltas.iter().for_each(|delta| println!("{delta}"));

    let too_late: Vec<i64> = too_late.iter().map(|event| event.time).collect();
    println!("too late: minutes {too_late:?}");
    assert_eq!(too_late, [15, 25]);
    assert_eq!(outcome.deltas[1].to_string(), r#"~ "cellar" [30, 50) closing: 14"#);
    Ok(())
}
