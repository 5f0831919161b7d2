//! `retide table sync`.

use std::time::Duration;

use retide_formats::Error;
use retide_table::internal::Health;
use retide_table::{KafkaTopic, Mirror, Publisher, Table};

use super::{Name, kafka};
use crate::Ending;
use crate::console::say;
use crate::store::{Failure, Outage, Place};

const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub table: Name,
    /// A SQLite file, postgres://, or kafka://HOST:PORT/TOPIC.
    #[arg(long, value_name = "URL")]
    pub to: String,
    /// The SQL table, which is created if it is missing.
    #[arg(long, value_name = "TABLE")]
    pub into: Option<String>,
    /// A SQL table or a second Kafka topic for the adjustments, which gets a row or a message for each.
    #[arg(long, value_name = "TABLE")]
    pub adjustments_into: Option<String>,
    /// Keep it equal as the rows change.
    #[arg(long, short)]
    follow: bool,
    /// Leave out rows that the SQL table cannot hold, and list them in retide_sync_skipped.
    #[arg(long)]
    skip_bad_rows: bool,
    #[command(flatten)]
    kafka: kafka::Client,
}

/// A copy of the rows or of the adjustments.
pub struct Target {
    name: String,
    sink: Sink,
}

enum Sink {
    Sql(Mirror),
    Kafka(Box<Publisher>),
}

/// The Kafka topics for the rows and for the adjustments.
pub struct Topics(KafkaTopic, Option<KafkaTopic>);

impl Args {
    /// Checks the flags, and returns the topics if it is to Kafka.
    pub fn check(&self) -> Result<Option<Topics>, Failure> {
        let usage = |message: &str| Err(Error::new("usage", message).into());
        if !kafka::is_url(&self.to) {
            return match (&self.into, &self.adjustments_into, &self.kafka.kafka_config) {
                (None, None, _) => usage("name the SQL table with --into, or with --adjustments-into"),
                (_, _, Some(_)) => usage("--kafka-config is for --to kafka://HOST:PORT/TOPIC"),
                _ => Ok(None),
            };
        }
        if self.into.is_some() || self.skip_bad_rows {
            return usage("--into and --skip-bad-rows are for SQL; a Kafka topic is named in its URL");
        }
        let rows = self.kafka.topic(&self.to)?;
        let adjustments = self.adjustments_into.as_ref().map(|name| rows.with_name(name)).transpose()?;
        if adjustments.as_ref().is_some_and(|adjustments| adjustments.to_string() == rows.to_string()) {
            return usage("--adjustments-into needs another topic than that of the rows");
        }
        Ok(Some(Topics(rows, adjustments)))
    }

    pub async fn targets(&self, table: &Table) -> Result<Vec<Target>, Failure> {
        let mut targets = Vec::new();
        if let Some(Topics(rows, adjustments)) = self.check()? {
            targets.push(Target { name: rows.to_string(), sink: Sink::Kafka(table.publisher(&rows)?.into()) });
            if let Some(topic) = adjustments {
                let sink = Sink::Kafka(table.adjustment_publisher(&topic)?.into());
                targets.push(Target { name: topic.to_string(), sink });
            }
            return Ok(targets);
        }
        let sql = |name: &String, mirror: Mirror| Target {
            name: name.clone(),
            sink: Sink::Sql(mirror.skip_bad_rows(self.skip_bad_rows)),
        };
        if let Some(into) = &self.into {
            targets.push(sql(into, table.mirror(&self.to, into).await?));
        }
        if let Some(into) = &self.adjustments_into {
            targets.push(sql(into, table.mirror_adjustments(&self.to, into).await?));
        }
        Ok(targets)
    }
}

impl Target {
    /// Brings it up to date. It returns its version, and how many rows it lacks.
    async fn sync(&self) -> retide_table::Result<(u64, u64)> {
        match &self.sink {
            Sink::Sql(mirror) => Ok((mirror.sync().await?, mirror.skipped_rows().await?)),
            Sink::Kafka(publisher) => Ok((publisher.sync().await?, 0)),
        }
    }

    fn warning_of_skipped(&self, count: u64) -> String {
        format!("{} lacks rows that it cannot hold: {count}; retide_sync_skipped lists them", self.name)
    }

    /// Keeps it up to date until it fails.
    pub async fn follow(&self, table: &Table, health: &Health, warn: &(dyn Fn(&str) + Sync)) -> Failure {
        let mut outage = Outage::default();
        let mut reported = 0;
        loop {
            let step = async {
                let (version, skipped) = self.sync().await?;
                health.set_version(Some(version));
                health.set_outage(None);
                if skipped > reported {
                    warn(&self.warning_of_skipped(skipped));
                }
                reported = skipped;
                match async { table.changes(version).await?.wait().await }.await {
                    // The store was rolled back, so the next sync refills the mirror.
                    Err(error) if matches!(error.code(), "rolled-back" | "beyond-end" | "not-found") => Ok(()),
                    waited => waited.map(drop),
                }
            };
            let result = step.await;
            health.set_outage(result.as_ref().err().map(ToString::to_string));
            match outage.tolerate_with(result, warn) {
                Ok(Some(())) => {}
                Ok(None) => tokio::time::sleep(RETRY).await,
                Err(failure) => return failure,
            }
        }
    }
}

/// Whether a sync failed only because its table was rebuilt. The new table then refills the targets.
pub async fn has_successor(table: &Table, Failure(error): &Failure) -> Result<bool, Failure> {
    Ok(matches!(error.code(), "rebuilt" | "dropped") && table.find_successor().await?)
}

pub async fn execute(place: &Place, args: Args) -> Result<Ending, Failure> {
    args.check()?;
    loop {
        let table = args.table.open(place).await?;
        match sync(&table, &args).await {
            Err(failure) if has_successor(&table, &failure).await? => {}
            result => return result,
        }
    }
}

fn warn(warning: &str) {
    say(&format!("warning: {warning}"));
}

async fn sync(table: &Table, args: &Args) -> Result<Ending, Failure> {
    let targets = args.targets(table).await?;
    if args.follow {
        let health = Health::default();
        let followers = targets.iter().map(|target| Box::pin(target.follow(table, &health, &warn)));
        return Err(futures_util::future::select_all(followers).await.0);
    }
    let mut ending = Ending::Clean;
    for target in &targets {
        let (version, skipped) = target.sync().await?;
        say(&format!("{} is at version {version}", target.name));
        if skipped > 0 {
            warn(&target.warning_of_skipped(skipped));
            ending = Ending::Refusals;
        }
    }
    Ok(ending)
}
