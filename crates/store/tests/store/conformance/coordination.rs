use retide_store::{Reservation, Result, Store};

use super::{Bed, SHORT};
use crate::{LONG, code};

pub async fn a_counter_is_exact_over_all_of_i64(bed: Bed) -> Result<()> {
    let counters = bed.store.counters();
    assert_eq!((counters.get("n").await?, counters.incrby("n", i64::MAX - 1).await?), (0, i64::MAX - 1));
    assert_eq!(code(counters.incrby("n", 2).await), "overflow");
    assert_eq!(counters.reserve("n", 1, i64::MAX - 1, None).await?, None);
    assert_eq!(counters.reserve("n", 2, i64::MAX, None).await?, None);
    let last = counters.reserve("n", 1, i64::MAX, None).await?.unwrap();
    assert_eq!(code(counters.reconcile(&last, 2).await), "overflow");
    assert_eq!(counters.release(&last).await?.total, i64::MAX - 1);

    assert_eq!(counters.incrby("low", i64::MIN + 1).await?, i64::MIN + 1);
    assert_eq!(code(counters.incrby("low", -2).await), "overflow");
    for amount in [0, 1] {
        assert_eq!(counters.reserve("low", amount, i64::MIN, None).await?, None);
    }
    assert!(counters.reserve("low", 1, i64::MIN + 2, None).await?.is_some());
    assert_eq!(code(counters.reserve("n", -1, 5, None).await), "invalid");
    assert_eq!(code(counters.reconcile(&last, -1).await), "invalid");
    Ok(())
}

pub async fn a_reservation_settles_once_or_expires(bed: Bed) -> Result<()> {
    let counters = bed.store.counters();
    let settle = async |held: &Reservation, actual| {
        bed.other.counters().reconcile(held, actual).await.map(|done| (done.total, done.settled))
    };
    let held = counters.reserve("n", 60, 100, Some(LONG)).await?.unwrap();
    assert_eq!(counters.reserve("n", 41, 100, None).await?, None);
    assert_eq!(settle(&Reservation::new("n", held.id(), 600), 0).await?, (60, false));
    assert_eq!((settle(&held, 70).await?, settle(&held, 0).await?), ((70, true), (70, false)));
    let crashed = counters.reserve("n", 30, 100, Some(SHORT)).await?.unwrap();
    counters.reserve("n", 0, 100, Some(SHORT)).await?.unwrap();
    bed.pass().await;
    assert_eq!((counters.get("n").await?, settle(&crashed, 0).await?), (70, (70, false)));
    Ok(())
}

pub async fn no_budget_is_overspent(bed: Bed) -> Result<()> {
    let held =
        bed.race(200, |store, _| async move { store.counters().reserve("n", 7, 500, None).await.unwrap() }).await;
    assert_eq!((held.iter().flatten().count(), bed.store.counters().get("n").await?), (71, 497));
    Ok(())
}

pub async fn no_reservation_is_refunded_twice(bed: Bed) -> Result<()> {
    let (counters, mut held) = (bed.store.counters(), Vec::new());
    for _ in 0..50 {
        held.push(counters.reserve("n", 10, 500, None).await?.unwrap());
    }
    let settle = |store: Store, nth: usize| {
        let reservation = held[nth / 4].clone();
        async move { usize::from(store.counters().reconcile(&reservation, 3).await.unwrap().settled) }
    };
    let settled = bed.race(200, settle).await;
    assert!(settled.chunks(4).all(|rivals| rivals.iter().sum::<usize>() == 1));
    assert_eq!(counters.get("n").await?, 150);
    Ok(())
}

/// A score of `-priority * 1e13 + ts` goes wrong from priority 901.
pub async fn a_queue_orders_exactly_over_all_of_i64(bed: Bed) -> Result<()> {
    let (queue, mut expected) = (bed.store.queue("q"), Vec::new());
    for priority in [0, i64::MIN, 901, i64::MAX - 1, -1, i64::MAX, 1000] {
        for ts in [1_800_000_000_001, i64::MAX, -1, 1_800_000_000_000, i64::MIN] {
            for payload in ["z", "z", "a"] {
                queue.enqueue(payload, priority, Some(ts)).await?;
                expected.push((priority, ts, Vec::from(payload)));
            }
        }
    }
    expected.sort_by_key(|(priority, ts, _)| (std::cmp::Reverse(*priority), *ts));
    assert_eq!(
        (queue.depth().await?, queue.peek().await?.unwrap().priority, queue.drain(0).await?),
        (105, i64::MAX, vec![])
    );
    let drained = [queue.drain(1).await?, queue.drain(usize::MAX).await?].concat();
    assert_eq!(drained.into_iter().map(|item| (item.priority, item.ts, item.payload)).collect::<Vec<_>>(), expected);
    assert_eq!((queue.depth().await?, queue.peek().await?), (0, None));

    queue.enqueue("now", 0, None).await?;
    let now = bed.clock.clone().unwrap_or_default().now();
    assert!((now - LONG.as_millis() as i64..=now).contains(&queue.drain(1).await?[0].ts));
    Ok(())
}

pub async fn no_item_is_drained_twice(bed: Bed) -> Result<()> {
    let work = |store: Store, nth: usize| async move {
        let queue = store.queue("q");
        queue.enqueue([nth as u8], nth as i64 % 3, Some(0)).await.unwrap();
        queue.drain(nth % 3).await.unwrap()
    };
    let drained = [bed.race(250, work).await.concat(), bed.store.queue("q").drain(250).await?].concat();
    let mut payloads: Vec<_> = drained.iter().map(|item| item.payload[0]).collect();
    payloads.sort_unstable();
    assert_eq!(payloads, Vec::from_iter(0..250));
    Ok(())
}

pub async fn a_lease_is_exclusive_and_fenced(bed: Bed) -> Result<()> {
    let leases = bed.store.leases();
    let won = bed.race(40, |store, _| async move { store.leases().acquire("b", "first", LONG).await.unwrap() }).await;
    let [first] = &won.into_iter().flatten().collect::<Vec<_>>()[..] else { panic!("one must win") };
    let second = leases.register("b", "second", LONG).await?;
    assert_eq!(
        (leases.renew("b", Some(first.token), LONG).await?, leases.evict("b", Some(first.token)).await?),
        (None, false)
    );
    let (lasting, lapsed) = (leases.register("a", "", LONG).await?, leases.register("c", "", SHORT).await?);
    assert!(leases.renew("b", Some(second.token), SHORT).await?.unwrap() < second.expires_at);
    bed.pass().await;
    assert_eq!(
        (leases.renew("c", None, LONG).await?, leases.get("c").await?, leases.evict("c", None).await?),
        (None, None, false)
    );
    bed.store.reclaim().await?;
    let third = leases.acquire("b", "third", LONG).await?.unwrap();
    assert!([first.token, second.token, lasting.token, lapsed.token, third.token].is_sorted_by(|a, b| a < b));
    assert_eq!(bed.other.leases().list().await?, [lasting, third]);
    Ok(())
}

pub async fn no_evicted_lease_is_revived(bed: Bed) -> Result<()> {
    bed.race(50, |store, nth| async move { store.leases().register(&nth.to_string(), "", LONG).await.unwrap() }).await;
    let contend = |store: Store, nth: usize| async move {
        let (leases, id) = (store.leases(), (nth / 5).to_string());
        match nth % 5 {
            2 => assert!(leases.evict(&id, None).await.unwrap()),
            _ => drop(leases.renew(&id, None, LONG).await.unwrap()),
        }
    };
    bed.race(250, contend).await;
    assert_eq!(bed.store.leases().list().await?, []);
    Ok(())
}
