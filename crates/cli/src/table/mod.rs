//! `retide table`.

mod adjustments;
mod advance;
mod erase;
mod events;
mod explain;
pub mod ingest;
pub mod kafka;
mod read;
mod redefine;
mod schedule;
pub mod sync;

use std::path::PathBuf;

use retide_table::internal::Json;
use retide_table::{Job, Keep, StoreFields, Table};

use crate::Ending;
use crate::console::say;
use crate::memory::Memory;
use crate::store::{Failure, Place, Retention, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    store: Place,
    #[command(flatten)]
    memory: Memory,
    #[command(subcommand)]
    command: Command,
}

#[derive(Clone, clap::Args)]
pub struct Name {
    /// The table.
    name: String,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a table, with the flags of retide window. Again with the same flags, it does nothing.
    Create {
        #[command(flatten)]
        table: Name,
        #[command(flatten)]
        job: Box<Job>,
        /// Which fields of its records the table stores. The default is all.
        #[arg(long, value_name = "WHICH", help_heading = "Storage")]
        store_fields: Option<StoreFields>,
        /// Take changes to a final row's events for this long after it becomes final, and book them as adjustments.
        #[arg(long, value_name = "DURATION|forever", help_heading = "Corrections")]
        adjust: Option<String>,
        /// Read the records of this table, from the first, and whatever it is given later.
        #[arg(long, value_name = "PARENT", help_heading = "Storage")]
        from_table: Option<String>,
    },
    /// Have a table read all that its parent has, and its children all that it has, as after a crash.
    CatchUp(Name),
    /// Replay a table's records under changed flags, or without an advance, and put the result in its place.
    Rebuild(redefine::Rebuild),
    /// Read files, standard input, Redis streams or Kafka topics into a table. Run again, it goes on where it was.
    Ingest(Box<ingest::Args>),
    /// Move the watermark, to close a period.
    Advance(advance::Args),
    /// Give keys billing periods of their own, or print those that they have.
    Schedule(schedule::Args),
    /// Print the rows, as they are or as they were.
    Rows(read::Rows),
    /// Print what has changed in the events of final rows.
    Adjustments(adjustments::Args),
    /// Print the changelog, a line for every version.
    Changes(read::Changes),
    /// Print what was refused, and why.
    Rejects {
        #[command(flatten)]
        table: Name,
        /// Only those of later versions.
        #[arg(long, value_name = "VERSION", default_value_t = 0)]
        after: u64,
    },
    /// Print the events that count in the rows, with their records, in time order.
    Events(events::Events),
    /// Retract all the events that match, as one version.
    Retract(events::Retract),
    /// Remove all trace of a key from a table, its children and their archives.
    Erase(erase::Args),
    /// Show a row's members, and each change that made, merged, split or closed it.
    Explain(explain::Args),
    /// Print the version, the watermark and the sizes.
    Status(Name),
    /// Print the status of every table.
    List,
    /// Delete a table. Its archived segments stay where they are.
    Drop(Name),
    /// Recompute a table from its log, and compare with the changelog and the rows.
    Verify {
        #[command(flatten)]
        table: Name,
        /// First rebuild the stored rows and snapshots from the log.
        #[arg(long)]
        repair: bool,
    },
    /// Keep an ordinary PostgreSQL or SQLite table, or a Kafka topic, equal to the rows.
    Sync(sync::Args),
    /// Move old versions to a directory or S3: by default all but the last. They can still be read.
    Archive {
        #[command(flatten)]
        table: Name,
        /// A directory, or s3://BUCKET/PREFIX.
        #[arg(long, value_name = "URL")]
        to: String,
        #[command(flatten)]
        retention: Retention,
    },
    /// Delete old versions. Rows and rejects stay, but not their history.
    Trim {
        #[command(flatten)]
        table: Name,
        #[command(flatten)]
        retention: Retention,
    },
    /// Write a table to a file.
    Backup {
        #[command(flatten)]
        table: Name,
        /// The file, which appears whole or not at all.
        #[arg(long, value_name = "FILE")]
        to: PathBuf,
    },
    /// Make a table from a backup, in any store.
    Restore {
        /// The backup.
        file: PathBuf,
        /// Another name for the table.
        #[arg(long = "as", value_name = "NAME")]
        name: Option<String>,
    },
}

impl Name {
    async fn open(&self, place: &Place) -> Result<Table, Failure> {
        crate::interrupt::survive_file_size_limit();
        Ok(Table::open(&place.open_to_read(false).await?, &self.name).await?)
    }
}

fn done(line: String) -> Result<Ending, Failure> {
    say(&line);
    Ok(Ending::Clean)
}

async fn status(table: &Table) -> Result<Ending, Failure> {
    print(Json::new(table).status(&table.status().await?))
}

async fn verify(table: Table, repairs: bool) -> Result<Ending, Failure> {
    if repairs {
        table.repair().await?;
    }
    let verdict = table.verify().await?;
    let Some(fault) = verdict.fault else {
        return print(format!("ok: version {}, rows {}, final {}", verdict.version, verdict.rows, verdict.final_rows));
    };
    say(&fault);
    Ok(Ending::Refusals)
}

pub async fn execute(args: Args) -> Result<Ending, Failure> {
    args.memory.apply();
    let (command, place) = (args.command, &args.store);
    place.check_output(match &command {
        Command::Ingest(args) => args.rejects.as_deref(),
        Command::Rows(args) => args.output.as_deref(),
        Command::Adjustments(args) => args.output.as_deref(),
        Command::Backup { to, .. } => Some(to),
        _ => None,
    })?;
    match command {
        Command::Create { table, mut job, store_fields, adjust, from_table } => {
            job.store_fields = store_fields;
            job.adjust = adjust;
            job.from_table = from_table;
            for warning in retide_pipeline::internal::table_warnings(&job) {
                say(&format!("warning: {warning}"));
            }
            redefine::create(&place.open_to_write().await?, &table.name, &job).await
        }
        Command::CatchUp(table) => redefine::catch_up(table.open(place).await?).await,
        Command::Rebuild(args) => redefine::rebuild(args.table.open(place).await?, args).await,
        Command::Ingest(args) => ingest::execute(args.table.open(place).await?, *args).await,
        Command::Advance(args) => advance::execute(args.table.open(place).await?, args).await,
        Command::Schedule(args) => schedule::execute(args.table.open(place).await?, args).await,
        Command::Rows(args) => read::rows(redefine::warn_of_lag(args.table.open(place).await?).await?, args).await,
        Command::Adjustments(args) => {
            adjustments::execute(redefine::warn_of_lag(args.table.open(place).await?).await?, args).await
        }
        Command::Changes(args) => read::changes(args.table.open(place).await?, args).await,
        Command::Rejects { table, after } => read::rejects(table.open(place).await?, after).await,
        Command::Events(args) => events::events(args.table.open(place).await?, args).await,
        Command::Retract(args) => events::retract(args.table.open(place).await?, args).await,
        Command::Erase(args) => erase::execute(args.table.open(place).await?, args).await,
        Command::Explain(args) => explain::execute(args.table.open(place).await?, args).await,
        Command::Status(table) => status(&table.open(place).await?).await,
        Command::List => {
            let (store, mut ending) = (place.open_to_read(false).await?, Ending::Clean);
            for name in Table::list(&store).await? {
                match Table::open(&store, &name).await {
                    Ok(table) => {
                        status(&table).await?;
                    }
                    Err(error) => {
                        say(&error.to_string());
                        ending = Ending::Refusals;
                    }
                }
            }
            Ok(ending)
        }
        Command::Drop(Name { name }) => {
            let existed = Table::drop(&place.open_to_read(false).await?, &name).await?;
            if existed { Ok(Ending::Clean) } else { done(format!("warning: there is no table {name:?}")) }
        }
        Command::Verify { table, repair } => verify(table.open(place).await?, repair).await,
        Command::Sync(args) => sync::execute(place, args).await,
        Command::Archive { table, to, retention } => {
            let keep = retention.keep()?.unwrap_or(Keep::Last(1));
            done(format!("archived through version {}", table.open(place).await?.archive(&to, keep).await?))
        }
        Command::Trim { table, retention } => {
            done(format!("trimmed through version {}", table.open(place).await?.trim(retention.required()?).await?))
        }
        Command::Backup { table, to } => {
            done(format!("backed up through version {}", table.open(place).await?.backup(to).await?))
        }
        Command::Restore { file, name } => {
            let table = Table::restore(&place.open_to_write().await?, file, name.as_deref()).await?;
            done(format!("restored {} through version {}", table.name(), table.version().await?))
        }
    }
}
