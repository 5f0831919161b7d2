use proptest::collection;
use proptest::prelude::*;
use xxhash_rust::xxh3::xxh3_128;

use super::meters::meter_scenarios;
use super::scenario::{Command, Scenario, Step, change, scenarios, seeded, steps, tick_settings};
use crate::*;

fn apply_all(scenario: &Scenario, engine: &mut Engine) {
    for command in &scenario.commands {
        let now = engine.watermark().unwrap_or(0).clamp(-1 << 40, 1 << 40);
        let _ = match command {
            Command::Transaction(steps) => {
                engine.apply(&steps.iter().map(|step| change(&scenario.modelled(step, now))).collect::<Vec<_>>())
            }
            Command::Advance { by, forget: true } => engine.forget(now + by),
            Command::Advance { by, forget: false } => engine.advance(now + by),
            Command::Repeat(_) => continue,
        };
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn engine_view_and_snapshots_agree_with_the_oracle(scenario in scenarios(tick_settings())) {
        scenario.check();
    }
}

fn revised_in_two_orders() -> impl Strategy<Value = (Vec<Step>, Vec<Step>)> {
    collection::vec(steps(6, 0.5), 1..40).prop_flat_map(|steps| {
        let revised: Vec<Step> =
            steps.into_iter().zip(0..).map(|(step, nth)| Step { revision: Some(nth), ..step }).collect();
        (Just(revised.clone()), Just(revised).prop_shuffle())
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn with_distinct_revisions_any_order_gives_the_same_rows(
        scenario in scenarios(tick_settings()),
        (in_order, shuffled) in revised_in_two_orders(),
    ) {
        let scenario = Scenario { append_only: false, ..scenario };
        let rows = |steps: &[Step]| {
            let mut engine = Engine::new(scenario.config()).unwrap();
            steps.iter().for_each(|step| drop(engine.apply(&[change(&scenario.modelled(step, 0))]).unwrap()));
            engine.rows()
        };
        prop_assert_eq!(rows(&in_order), rows(&shuffled));
    }

    #[test]
    fn a_damaged_snapshot_is_refused_and_a_forged_one_never_panics(
        scenario in prop_oneof![scenarios(tick_settings()), meter_scenarios()],
        damage in collection::vec((any::<prop::sample::Index>(), 0..8), 30),
    ) {
        let mut engine = Engine::new(scenario.config()).unwrap();
        apply_all(&scenario, &mut engine);
        for (place, bit) in damage {
            let mut bytes = engine.snapshot().unwrap();
            *place.get_mut(&mut bytes) ^= 1_u8 << bit;
            prop_assert_eq!(Engine::restore(scenario.config(), &bytes).unwrap_err().code(), "snapshot-corrupt");

            bytes.truncate(bytes.len() - 16);
            bytes.extend(xxh3_128(&bytes).to_le_bytes());
            if let Ok(mut forged) = Engine::restore(scenario.config(), &bytes) {
                apply_all(&scenario, &mut forged);
                forged.forget(Time::MAX).unwrap();
                prop_assert_eq!(forged.rows(), []);
            }
        }
    }
}
