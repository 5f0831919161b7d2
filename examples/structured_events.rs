//! Events keep all their fields. An audit log gets each event before and after, even when no row changes.

use retide_core::{Agg, Config, Engine, Error, Event, Key, Window};

fn main() -> Result<(), Error> {
    let aggregates = [Agg::sum("tokens"), Agg::distinct("model"), Agg::last("model")];
    let config = Config::new(Window::tumbling(60)).aggregates(aggregates).require("tokens").report_events(true);
    let mut engine = Engine::new(config.clone())?;
    let call = |id: &str, time| Event::at(time).id(id).key(Key::tuple(["acme", "eu"])).field("tokens", 500);
    engine.put(call("a", 1).field("model", "small").field("team", "search"))?;
    engine.put(call("b", 2).field("model", "large").field("team", "search"))?;
    println!("{}", engine.rows()[0]);
    assert_eq!(engine.rows()[0].values(), [1000.into(), 2.into(), "large".into()]);

    let mut engine = Engine::restore(config, &engine.snapshot()?)?;
    let outcome = engine.put(call("b", 2).field("model", "large").field("team", "ads"))?;
    let teams = [&outcome.events[0].before, &outcome.events[0].after].map(|side| side.as_ref()?.get("team")?.as_text());
    println!("b moved from {:?} to {:?}, with {} deltas", teams[0], teams[1], outcome.deltas.len());
    assert_eq!((teams, outcome.deltas.len()), ([Some("search"), Some("ads")], 0));
    Ok(())
}
