//! One suite, which every backend passes.

mod coordination;
mod latest;
mod log;
mod values;

use std::time::Duration;

use retide_store::{Clock, Options, Store};
use retide_testbed as testbed;

/// A TTL that [`Bed::pass`] outlasts.
const SHORT: Duration = Duration::from_millis(40);

/// An empty store.
struct Bed {
    store: Store,
    /// Another instance on the same data.
    other: Store,
    options: Options,
    /// On a server it is not the store's.
    clock: Option<Clock>,
    url: String,
    directory: tempfile::TempDir,
}

impl Bed {
    async fn new(backend: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let url = match backend {
            "memory" => "memory:".into(),
            "sqlite" => directory.path().join("store.db").display().to_string(),
            "postgres" => testbed::postgres().url.clone(),
            "redis" => testbed::redis().url.clone(),
            _ => testbed::redis_cluster()[0].url.clone(),
        };
        let clock = matches!(backend, "memory" | "sqlite").then(|| Clock::manual(1_800_000_000_000));
        let options = Options::new().namespace(testbed::fresh_name()).clock(clock.clone().unwrap_or_default());
        let options = options.timeout(Duration::from_secs(60)).s3_credentials(testbed::S3_KEY.0, testbed::S3_KEY.1);
        // Both at once, so that every test also races to create the schema.
        let (store, other) = tokio::join!(options.clone().open(&url), options.clone().open(&url));
        let (store, other) = (store.unwrap(), other.unwrap());
        Self { other: if backend == "memory" { store.clone() } else { other }, store, options, clock, url, directory }
    }

    async fn pass(&self) {
        match &self.clock {
            Some(clock) => clock.advance(SHORT),
            None => tokio::time::sleep(SHORT + Duration::from_millis(5)).await,
        }
    }

    /// Runs `count` tasks at once, half of them on each instance.
    async fn race<T, F>(&self, count: usize, task: impl Fn(Store, usize) -> F) -> Vec<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let tasks = (0..count).map(|nth| tokio::spawn(task([&self.store, &self.other][nth % 2].clone(), nth)));
        futures_util::future::try_join_all(tasks).await.unwrap()
    }
}

macro_rules! suite {
    ([$($backend:ident),+] $tests:tt) => {$(suite!($backend $tests);)+};
    ($backend:ident {$($port:ident::{$($test:ident),+ $(,)?})+}) => {
        mod $backend {$($(
            #[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                super::$port::$test(super::Bed::new(stringify!($backend)).await).await.unwrap();
            }
        )+)+}
    };
}

suite!([memory, sqlite, postgres, redis, cluster] {
    latest::{
        the_decision_table_holds_for_every_pair_of_times,
        an_operation_is_replayed_or_conflicts,
        only_a_change_restarts_the_ttl,
        a_record_keeps_absent_apart_from_empty,
        a_batch_keeps_each_keys_order,
        a_terminal_wins_a_tie_in_either_order,
    }
    values::{
        values_expire_unless_set_again_without_a_ttl,
        text_and_bytes_come_back_as_they_were,
        namespaces_are_apart,
        limits_are_refused,
        records_are_in_byte_order,
        messages_arrive_in_order,
        a_subscriber_that_lags_is_told,
    }
    coordination::{
        a_counter_is_exact_over_all_of_i64,
        a_reservation_settles_once_or_expires,
        no_budget_is_overspent,
        no_reservation_is_refunded_twice,
        a_queue_orders_exactly_over_all_of_i64,
        no_item_is_drained_twice,
        a_lease_is_exclusive_and_fenced,
        no_evicted_lease_is_revived,
    }
    log::{
        appends_are_numbered_and_conditional,
        one_of_two_racing_writers_fails,
        time_bounds_include_both_edges,
        a_cursor_below_the_floor_is_an_error,
        trimming_by_age_keeps_what_is_young,
        a_dropped_topic_is_not_mistaken_for_its_namesake,
        large_entries_are_read_in_pages,
        reads_cross_the_seam_of_an_archive_on_disk,
        reads_cross_the_seam_of_an_archive_on_s3,
        a_follower_of_eight_appenders_sees_every_seq_once_while_archiving,
    }
});
