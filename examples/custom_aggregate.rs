//! An aggregate of your own: the second highest bid, which is the price in a second-price auction.
//!
//! Its state drops every lower bid, so it has no inverse. The engine still gets it right after a retraction.

use retide_core::{Agg, Aggregate, Config, Decimal, Engine, Error, Event, Sample, Value, Window};

struct SecondHighest;

impl Aggregate for SecondHighest {
    /// The highest bid, then the next.
    type State = [Option<Decimal>; 2];

    fn empty(&self) -> Self::State {
        [None, None]
    }

    fn add(&self, top: &mut Self::State, sample: Sample<'_>) {
        self.merge(top, &[sample.value.as_number(), None]);
    }

    fn merge(&self, top: &mut Self::State, other: &Self::State) {
        *top = [top[0].max(other[0]), top[0].min(other[0]).max(top[1]).max(other[1])];
    }

    fn finish(&self, top: &Self::State) -> Value {
        top[1].into()
    }
}

fn main() -> Result<(), Error> {
    let config = Config::new(Window::tumbling(1000)).aggregates([Agg::custom("price", "bid", SecondHighest)]);
    let mut engine = Engine::new(config.clone())?;
    for bid in 1..=200 {
        engine.put(Event::at(bid).id(format!("bid-{bid}")).field("bid", bid))?;
    }
    assert_eq!(engine.rows()[0].values(), [199.into()]);

    let mut engine = Engine::restore(config, &engine.snapshot()?)?;
    println!("the top bid is withdrawn: {}", engine.remove("bid-200")?.deltas[0]);
    assert_eq!(engine.rows()[0].values(), [198.into()]);
    Ok(())
}
