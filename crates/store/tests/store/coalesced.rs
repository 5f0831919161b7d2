//! The coalesced reader.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use retide_store::{Clock, Coalesced};
use tokio::sync::Semaphore;

const TTL: Duration = Duration::from_secs(1);

/// A read gives its own number, once the gate lets it. The third fails.
fn reader() -> (Coalesced<u32, u32>, Arc<Semaphore>, Clock) {
    let (gate, reads, clock) = (Arc::new(Semaphore::new(0)), AtomicU32::new(1), Clock::manual(0));
    let inner = Arc::clone(&gate);
    let read = move || {
        let (gate, number) = (Arc::clone(&inner), reads.fetch_add(1, Ordering::SeqCst));
        async move {
            gate.acquire().await.unwrap().forget();
            if number == 3 { Err(number) } else { Ok(number) }
        }
    };
    (Coalesced::new(TTL, read).clock(clock.clone()), gate, clock)
}

#[tokio::test]
async fn callers_share_a_read_and_only_success_is_kept_from_its_arrival() {
    let (cache, gate, clock) = reader();
    let slowly = async {
        clock.advance(TTL * 5);
        gate.add_permits(9);
    };
    assert_eq!(tokio::join!(cache.get(), cache.get(), slowly), (Ok(1), Ok(1), ()));
    clock.advance(TTL - Duration::from_millis(1));
    assert_eq!((cache.peek(), cache.get().await), (Some(1), Ok(1)));
    clock.advance(Duration::from_millis(1));
    assert_eq!((cache.peek(), cache.get().await), (None, Ok(2)));
    cache.invalidate();
    assert_eq!((cache.get().await, cache.peek(), cache.get().await), (Err(3), None, Ok(4)));
}

#[tokio::test]
async fn an_invalidated_read_reaches_only_those_who_asked() {
    let (cache, gate, _) = reader();
    let mut old = Box::pin(cache.get());
    assert_eq!((&mut old).now_or_never(), None);
    cache.invalidate();
    gate.add_permits(2);
    assert_eq!((cache.get().await, old.await, cache.peek()), (Ok(2), Ok(1), Some(2)));
}

#[tokio::test]
async fn a_cancelled_caller_strands_no_other() {
    let (cache, gate, _) = reader();
    let (mut first, mut second) = (Box::pin(cache.get()), Box::pin(cache.get()));
    assert_eq!(((&mut first).now_or_never(), (&mut second).now_or_never()), (None, None));
    drop(first);
    gate.add_permits(1);
    assert_eq!(second.await, Ok(1));
}
