//! Clicks are billed by the hour. Invalid traffic can be retracted for a day; after that the invoice stands.

use retide_core::{Agg, Change, Config, Decimal, Engine, Error, Event, Phase, Reason, Window};

const HOUR: i64 = 3600;

fn main() -> Result<(), Error> {
    let config = Config::new(Window::tumbling(HOUR)).lateness(24 * HOUR as u64);
    let mut engine = Engine::new(config.aggregates([Agg::count(), Agg::sum("cost")]))?;
    let cost: Decimal = "0.07".parse()?;
    for click in 0..100 {
        engine.put(Event::at(click * 30).id(format!("click-{click}")).key("campaign-9").field("cost", cost))?;
    }
    println!("estimate: {}", engine.advance(HOUR)?.deltas[0]);

    let bots: Vec<Change> = (0..30).map(|click| Change::remove(format!("click-{click}"))).collect();
    println!("without bots: {}", engine.apply(&bots)?.deltas[0]);

    engine.advance(25 * HOUR)?;
    let invoice = engine.rows().remove(0);
    println!("invoice: {invoice}");
    assert_eq!((invoice.phase, invoice.values()[1].to_string()), (Phase::Final, "4.9".into()));

    // A verdict that comes too late is refused, and belongs on a credit note.
    let refusal = engine.remove("click-99").unwrap_err();
    println!("refused: {refusal}");
    assert_eq!((refusal.reason(), refusal.row()), (Reason::Final, Some(&invoice.id())));
    Ok(())
}
