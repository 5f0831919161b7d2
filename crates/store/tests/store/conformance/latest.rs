use std::time::Duration;

use retide_store::Result;
use retide_store::latest::{EventTime, Kind, Mark, Status, Text, Transition};
use serde_json::{Value, json};

use super::{Bed, SHORT};
use crate::{LONG, code};

fn change(key: &str, Mark { kind, event_time }: Mark) -> Transition<'_, Value> {
    if kind == Kind::Upsert { Transition::upsert(key, event_time) } else { Transition::terminal(key, event_time) }
}

pub async fn the_decision_table_holds_for_every_pair_of_times(bed: Bed) -> Result<()> {
    let rising = "-1e+21 -9223372036854775808 -9223372036854775807 -1.5 0 1e-7 1772614800000001 1772614800000002
        9007199254740992 9007199254740993 9223372036854775806 9223372036854775807 9223372036854776000";
    let times: Vec<EventTime> = rising.split_whitespace().map(str::parse).collect::<Result<_>>()?;
    let kinds = [Kind::Upsert, Kind::Terminal];
    let marks =
        times.iter().enumerate().flat_map(|(rank, &event_time)| kinds.map(|kind| (rank, Mark { kind, event_time })));
    let marks: Vec<_> = marks.collect();
    let pairs = marks.iter().flat_map(|first| marks.iter().map(move |second| (*first, *second)));
    let pairs: Vec<_> = pairs.map(|pair| (format!("{pair:?}"), pair)).collect();
    let changes = pairs.iter().flat_map(|(key, ((_, first), (_, second)))| [change(key, *first), change(key, *second)]);
    let outcomes = bed.store.latest().apply_all(&changes.collect::<Vec<_>>()).await?;

    for ((key, ((held, first), (new, second))), outcomes) in pairs.iter().zip(outcomes.chunks(2)) {
        let (initial, outcome) = (outcomes[0].clone()?, outcomes[1].clone()?);
        assert_eq!((initial.status, initial.previous, initial.current), (Status::Applied, None, *first));
        let (status, current) = match (first.kind, second.kind) {
            (Kind::Terminal, _) if new <= held => (Status::BlockedByTerminal, first),
            _ if new < held => (Status::Stale, first),
            (Kind::Upsert, Kind::Upsert) if new == held => (Status::Refreshed, second),
            _ => (Status::Applied, second),
        };
        assert_eq!((outcome.status, outcome.previous, outcome.current), (status, Some(*first), *current), "{key}");
    }
    Ok(())
}

pub async fn an_operation_is_replayed_or_conflicts(bed: Bed) -> Result<()> {
    let (latest, value, other) = (bed.store.latest(), json!({"b": 1, "a": [true]}), json!(2));
    let first = Transition::upsert("k", 5).value(&value).operation_id("op");
    assert!(latest.apply(first.received_at(1)).await?.changed());
    let again = bed.other.latest().apply(first.received_at(2)).await?;
    assert_eq!((again.status, again.accepted(), again.changed()), (Status::Replayed, true, false));
    let rest = [Transition::upsert("k", 5), Transition::upsert("k", 6).value(&value), Transition::terminal("k", 5)];
    for differing in [first.value(&other), first.reason("")].into_iter().chain(rest) {
        assert_eq!(code(latest.apply(differing.operation_id("op")).await), "operation-conflict");
    }
    let record = latest.get("k").await?.unwrap();
    assert_eq!(
        (record.value, record.received_at, record.operation_id),
        (Some(value.clone()), 1.into(), Some("op".into()))
    );
    assert_eq!(latest.apply(first.operation_id("next")).await?.status, Status::Refreshed);
    Ok(())
}

pub async fn only_a_change_restarts_the_ttl(bed: Bed) -> Result<()> {
    let with_ttl = |ttl| bed.store.latest::<()>().upsert_ttl(ttl).terminal_ttl(ttl);
    let (brief, lasting) = (with_ttl(SHORT), with_ttl(LONG));
    lasting.apply(Transition::upsert("kept", 5).operation_id("op")).await?;
    assert_eq!(brief.apply(Transition::upsert("kept", 4)).await?.status, Status::Stale);
    assert_eq!(brief.apply(Transition::upsert("kept", 5).operation_id("op")).await?.status, Status::Replayed);
    lasting.apply(Transition::upsert("ended", 5)).await?;
    brief.apply(Transition::terminal("ended", 9)).await?;
    brief.apply(Transition::upsert("for good", 1)).await?;
    with_ttl(Duration::ZERO).apply(Transition::upsert("for good", 1)).await?;
    bed.pass().await;
    assert!(lasting.get("kept").await?.is_some() && lasting.get("for good").await?.is_some());
    assert_eq!(lasting.get("ended").await?, None);
    let revived = lasting.apply(Transition::upsert("ended", 1)).await?;
    assert_eq!((revived.status, revived.previous), (Status::Applied, None));
    Ok(())
}

pub async fn a_record_keeps_absent_apart_from_empty(bed: Bed) -> Result<()> {
    let (latest, empty) = (bed.store.latest::<String>().codec(Text), String::new());
    latest.apply(Transition::upsert("k", 1).value(&empty).reason("")).await?;
    let record = latest.get("k").await?.unwrap();
    assert_eq!((record.value, record.reason), (Some(String::new()), Some(String::new())));
    assert_eq!(code(bed.store.latest::<u8>().get("k").await), "codec");
    assert_eq!(code(latest.apply(Transition::terminal("k", 2).value(&empty)).await), "invalid");
    latest.apply(Transition::upsert("k", 1)).await?;
    let record = latest.get("k").await?.unwrap();
    assert_eq!((record.value, record.reason, record.operation_id), (None, None, None));
    Ok(())
}

pub async fn a_batch_keeps_each_keys_order(bed: Bed) -> Result<()> {
    let (latest, at) = (bed.store.latest::<f64>(), |key, time: i64| Transition::<f64>::upsert(key, time));
    let batch = [at("a", 2).operation_id("x"), at("b", 1), at("a", 3).operation_id("x"), at("a", 1)];
    let results = latest.apply_all(&batch).await?.into_iter();
    let names: Vec<_> =
        results.map(|result| result.map_or_else(|error| error.code(), |done| done.status.name())).collect();
    assert_eq!(names, ["applied", "applied", "operation-conflict", "stale"]);
    assert_eq!(code(latest.apply_all(&[at("c", 1), at("d", 1).value(&f64::NAN)]).await), "codec");
    assert_eq!(latest.get("c").await?, None);
    Ok(())
}

pub async fn a_terminal_wins_a_tie_in_either_order(bed: Bed) -> Result<()> {
    let contend = |store: retide_store::Store, nth: usize| async move {
        let start = if nth % 2 == nth / 2 % 2 { Transition::upsert } else { Transition::terminal };
        store.latest::<()>().apply(start(&(nth / 2).to_string(), 7)).await.unwrap();
    };
    bed.race(200, contend).await;
    for key in 0..100 {
        assert_eq!(bed.store.latest::<()>().get(&key.to_string()).await?.unwrap().kind, Kind::Terminal);
    }
    Ok(())
}
