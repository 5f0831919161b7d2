//! A gateway groups heartbeats into sessions. A buffered one merges two, and retracting it splits them again.

use retide_core::{Config, Engine, Error, Event, View, Window};

fn main() -> Result<(), Error> {
    let mut engine = Engine::new(Config::new(Window::session(60)))?;
    let heartbeat = |second: i64| Event::at(second).id(format!("beat-{second}")).key("pump-4");
    // What a dashboard would hold, built from the changelog alone.
    let mut dashboard = View::new();

    let mut sessions = Vec::new();
    for (what, outcome) in [
        ("online", engine.put(heartbeat(0))?),
        ("back after a silence", engine.put(heartbeat(100))?),
        ("a buffered heartbeat arrives", engine.put(heartbeat(50))?),
        ("it was another pump's", engine.remove("beat-50")?),
    ] {
        println!("{what}");
        outcome.deltas.iter().for_each(|delta| println!("  {delta}"));
        dashboard.apply(&outcome)?;
        sessions.push(dashboard.rows().len());
    }
    assert_eq!(sessions, [1, 2, 1, 2]);
    assert!(dashboard.rows().eq(&engine.rows()));
    Ok(())
}
