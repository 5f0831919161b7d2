//! Forgetting seals final events and frees them, so that a snapshot stays small however long the stream runs.

use retide_core::{Config, Engine, Error, Event, Reason, Window};

fn main() -> Result<(), Error> {
    let config = Config::new(Window::tumbling(10)).remember(50);
    let mut engine = Engine::new(config.clone())?;
    for tick in 0..10_000 {
        engine.put(Event::at(tick).id(format!("e{tick}")))?;
        engine.forget(tick)?;
    }
    let snapshot = engine.snapshot()?;
    println!("{} sealed, {} live, {} bytes", engine.sealed_events(), engine.live_events(), snapshot.len());
    assert_eq!((engine.sealed_events(), engine.live_events()), (9990, 10));
    assert!(snapshot.len() < 2000);

    // After a restart, a sealed id is still known, and a live one can still be corrected.
    let mut restarted = Engine::restore(config, &snapshot)?;
    let refusal = restarted.put(Event::at(9999).id("e9980")).unwrap_err();
    println!("refused: {refusal}");
    assert_eq!(refusal.reason(), Reason::Sealed);
    assert!(restarted.is_correctable("e9995"));
    Ok(())
}
