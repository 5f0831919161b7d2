//! A view refuses every way that a changelog can be wrong, and stays as it was.

use retide_core::*;

fn row(start: Time, phase: Phase, count: i32) -> Option<Row> {
    Some(Row::new(RowId { key: "k".into(), start, end: 100 }, phase, [count.into()]))
}

fn outcome(version: u64, watermark: Time, deltas: &[(Option<Row>, Option<Row>)]) -> Outcome {
    Outcome::new(
        version,
        Some(watermark),
        deltas.iter().cloned().map(|(before, after)| Delta { before, after }).collect(),
    )
}

#[test]
fn faults_are_named_and_change_nothing() {
    use Phase::{Final, Open};
    let first = outcome(1, 5, &[(None, row(0, Final, 1)), (None, row(1, Open, 1))]);
    let mut view = View::new();
    view.apply(&first).unwrap();
    let (held, fine) = (view.clone(), (None, row(7, Open, 1)));
    for (bad, code) in [
        (outcome(3, 5, &[]), "version-gap"),
        (outcome(1, 5, &[]), "version-gap"),
        (outcome(2, 4, &[]), "watermark-backwards"),
        (outcome(2, 5, &[fine.clone(), (row(1, Open, 2), None)]), "stale-before"),
        (outcome(2, 5, &[fine.clone(), (None, row(1, Open, 2))]), "stale-before"),
        (outcome(2, 5, &[(row(2, Open, 1), None)]), "stale-before"),
        (outcome(2, 5, &[(row(1, Open, 1), row(2, Open, 1))]), "identity-changed"),
        (outcome(2, 5, &[fine.clone(), fine]), "repeated-row"),
        (outcome(2, 5, &[(None, None)]), "malformed-delta"),
        (outcome(2, 5, &[(None, row(100, Open, 1))]), "malformed-delta"),
        (outcome(2, 5, &[(row(0, Final, 1), row(0, Final, 2))]), "final-changed"),
        (outcome(2, 5, &[(row(0, Final, 1), None)]), "final-changed"),
    ] {
        assert_eq!(view.apply(&bad).unwrap_err().code(), code, "{bad:?}");
        assert_eq!(view, held);
    }
    view.apply(&first).unwrap();
    assert_eq!(view, held);
}
