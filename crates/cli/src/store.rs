//! What the commands that use a store share.

use retide_formats::Error;
use retide_pipeline::internal::wall_duration;
use retide_store::Store;
use retide_store::internal::{file_of, missing_file};
use retide_store::log::Keep;

use crate::{Ending, console};

#[derive(clap::Args)]
pub struct Args<C: clap::Subcommand> {
    #[command(flatten)]
    pub store: Place,
    #[command(subcommand)]
    pub command: C,
}

#[derive(clap::Args)]
pub struct Place {
    /// A SQLite file, postgres://, redis:// or rediss://.
    #[arg(long = "store", value_name = "URL", global = true, default_value = "retide.db")]
    #[arg(env = "RETIDE_STORE", hide_env_values = true)]
    url: String,
}

/// An error of any crate, for `?`.
pub struct Failure(pub Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<retide_store::Error> for Failure {
    fn from(error: retide_store::Error) -> Self {
        Self(Error::new(error.code(), error.to_string()))
    }
}

impl From<retide_table::Error> for Failure {
    fn from(error: retide_table::Error) -> Self {
        Self(Error::new(error.code(), error.to_string()))
    }
}

impl Place {
    /// Refuses an output that would replace the store.
    pub fn check_output(&self, output: Option<&std::path::Path>) -> Result<(), Error> {
        // A path that cannot be resolved does not exist yet, and so is not the same file as the other.
        let file = file_of(&self.url).and_then(|file| std::fs::canonicalize(file).ok());
        match output.filter(|output| file.is_some() && output.canonicalize().ok() == file) {
            Some(output) => {
                Err(Error::new("usage", format!("{} is the store itself; name another file", output.display())))
            }
            None => Ok(()),
        }
    }

    /// Opens the store, and frees what has expired. Most commands end before the store would do that by itself.
    pub async fn open_to_write(&self) -> Result<Store, Failure> {
        crate::interrupt::survive_file_size_limit();
        let store = Store::open(&self.url).await?;
        store.reclaim().await?;
        Ok(store)
    }

    /// A file that is missing reads as empty, and is not created unless the command `waits` for what is to come.
    pub async fn open_to_read(&self, waits: bool) -> Result<Store, Failure> {
        let missing = missing_file(&self.url).filter(|_| !waits);
        if let Some(path) = &missing {
            console::say(&format!("warning: there is no store {path}; see --store"));
        }
        Ok(Store::open(if missing.is_some() { "memory:" } else { &self.url }).await?)
    }
}

pub fn block_on(command: impl Future<Output = Result<Ending, Failure>>) -> Result<Ending, Error> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::new("threads", format!("cannot start threads: {error}")))?;
    let result = runtime.block_on(command);
    // This closes a SQLite store, which moves its write-ahead log into its file.
    runtime.shutdown_timeout(std::time::Duration::from_secs(10));
    result.map_err(|Failure(error)| error)
}

/// Keeps a command that follows a store going through an outage. It remembers whether the last call failed, so that
/// each outage gets one warning.
#[derive(Default)]
pub struct Outage(bool);

impl Outage {
    /// Turns a transient failure into `None`, after which the caller tries again. Any other failure is returned.
    pub fn tolerate<T, E: Into<Failure>>(&mut self, result: Result<T, E>) -> Result<Option<T>, Failure> {
        self.tolerate_with(result, &|warning| console::say(&format!("warning: {warning}")))
    }

    /// [`Self::tolerate`], with the warning given to `warn`.
    pub fn tolerate_with<T, E: Into<Failure>>(
        &mut self,
        result: Result<T, E>,
        warn: &dyn Fn(&str),
    ) -> Result<Option<T>, Failure> {
        let was_down = std::mem::replace(&mut self.0, result.is_err());
        match result.map_err(Into::into) {
            Err(Failure(error)) if matches!(error.code(), "unavailable" | "timeout" | "full") => {
                if was_down {
                    tracing::debug!(%error, "the outage goes on; trying again");
                } else {
                    warn(&format!("{error}; trying again"));
                }
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

pub fn print(line: impl AsRef<str>) -> Result<Ending, Failure> {
    console::write(&[line.as_ref().as_bytes(), b"\n"])?;
    Ok(Ending::Clean)
}

pub fn print_json(value: &impl serde::Serialize) -> Result<Ending, Failure> {
    print(retide_table::internal::json::to_string(value))
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Retention {
    /// Keep the last N entries, or versions, in the store.
    #[arg(long, value_name = "N")]
    keep: Option<u64>,
    /// Keep what is no older than this, such as 7d.
    #[arg(long, value_name = "D")]
    older_than: Option<String>,
}

impl Retention {
    /// `None` if neither flag is given.
    pub fn keep(&self) -> Result<Option<Keep>, Error> {
        match &self.older_than {
            Some(age) => wall_duration("--older-than", age).map(Keep::Within).map(Some),
            None => Ok(self.keep.map(Keep::Last)),
        }
    }

    pub fn required(&self) -> Result<Keep, Error> {
        self.keep()?.ok_or_else(|| Error::new("usage", "say what stays, with --keep N or --older-than D"))
    }
}
