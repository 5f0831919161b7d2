//! An order is split between two shops in one transaction. Its old version, delivered again, loses to the revision.

use retide_core::{Agg, Change, Config, Decimal, Engine, Error, Event, Window};

fn main() -> Result<(), Error> {
    let mut engine = Engine::new(Config::new(Window::tumbling(3600)).aggregates([Agg::sum("total")]))?;
    let order = |id: &str, shop: &str, total: &str| -> Result<Change, Error> {
        Ok(Change::put(Event::at(1200).id(id).key(shop).field("total", total.parse::<Decimal>()?)))
    };

    let placed = order("order-1", "lyon", "59.90")?.revision(1);
    engine.apply(std::slice::from_ref(&placed))?;
    let amended = engine
        .apply(&[order("order-1", "lyon", "40.10")?.revision(2), order("order-1b", "nice", "19.80")?.revision(1)])?;
    amended.deltas.iter().for_each(|delta| println!("{delta}"));

    let redelivered = engine.apply(&[placed])?;
    println!("stale: {:?}", redelivered.stale);
    assert_eq!((redelivered.stale, redelivered.deltas), (vec!["order-1".into()], vec![]));
    let totals: Vec<String> = engine.rows().iter().map(|row| format!("{} {}", row.key, row.values()[0])).collect();
    assert_eq!(totals, ["lyon 40.1", "nice 19.8"]);
    Ok(())
}
