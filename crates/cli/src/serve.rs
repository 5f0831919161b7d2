//! `retide serve`.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use retide_formats::Error;
use retide_pipeline::internal::wall_duration;
use retide_server::Settings;
use retide_table::ConnectorKind;

use crate::memory::Memory;
use crate::store::{Failure, Place, Retention, print};
use crate::supervisor::{Supervisor, config};
use crate::{Ending, console, interrupt};

const MIN_TOKEN_BYTES: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen. Beyond loopback it needs a token. Port 0 takes any that is free.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7878")]
    listen: String,
    #[command(flatten)]
    store: Place,
    #[command(flatten)]
    memory: Memory,
    /// The bearer token that clients must send. Others on this machine can see a flag, so prefer the variable or a file.
    #[arg(long, value_name = "TOKEN", env = "RETIDE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that has the token.
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A second token, which can read everything and change nothing.
    #[arg(long, value_name = "TOKEN", env = "RETIDE_READ_TOKEN", hide_env_values = true)]
    read_token: Option<String>,
    /// A file that has the read-only token.
    #[arg(long, value_name = "FILE")]
    read_token_file: Option<PathBuf>,
    /// A TOML file of sources and sinks to run, each on one of the servers that share the store.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How long a client may take to send a request, or to read on.
    #[arg(long, value_name = "D", default_value = "30s")]
    client_timeout: String,
    /// Log every request, and not only failures.
    #[arg(long)]
    log_requests: bool,
    /// Print the OpenAPI document, and exit.
    #[arg(long)]
    openapi: bool,
    /// Move what is not kept, of every table and topic, to a directory or s3://. Without it, that is deleted.
    #[arg(long, value_name = "URL", help_heading = "Retention")]
    archive_to: Option<String>,
    #[command(flatten, next_help_heading = "Retention")]
    retention: Retention,
    /// How often.
    #[arg(long, value_name = "D", default_value = "1m", help_heading = "Retention")]
    every: String,
}

/// The token in `file`, or else the one that was `given` by a flag or a variable.
fn token(file: &Option<PathBuf>, given: &Option<String>) -> Result<Option<String>, Error> {
    let filed = file.as_deref().map(console::read_document).transpose()?;
    let token = filed.map(|(_, bytes)| String::from_utf8_lossy(&bytes).trim().to_owned()).or_else(|| given.clone());
    let is_valid = |token: &str| token.len() >= MIN_TOKEN_BYTES && token.bytes().all(|byte| byte.is_ascii_graphic());
    if token.as_deref().is_none_or(is_valid) {
        return Ok(token);
    }
    Err(Error::new(
        "usage",
        "a token has at least 8 characters of ASCII, and no spaces; openssl rand -hex 32 makes one",
    ))
}

pub async fn execute(args: Args) -> Result<Ending, Failure> {
    if args.openapi {
        return print(retide_server::openapi());
    }
    args.memory.apply();
    let span = |flag, text| {
        wall_duration(flag, text).map(|span| span.clamp(Duration::from_millis(10), Duration::from_secs(1 << 30)))
    };
    let connectors = args.config.as_deref().map(config::read).transpose()?.unwrap_or_default();
    let sources = connectors.iter().filter(|connector| connector.kind == ConnectorKind::Source);
    let settings = Settings {
        token: token(&args.token_file, &args.token)?,
        read_token: token(&args.read_token_file, &args.read_token)?,
        logs_requests: args.log_requests,
        client_timeout: span("--client-timeout", &args.client_timeout)?,
        keep: if args.archive_to.is_some() { Some(args.retention.required()?) } else { args.retention.keep()? },
        archive_to: args.archive_to,
        every: span("--every", &args.every)?,
        tables_with_sources: sources.map(|source| source.table.clone()).collect(),
    };
    if settings.token.is_some() && settings.token == settings.read_token {
        return Err(Error::new("usage", "the read-only token is the same as the token; give it another value").into());
    }
    let listener = retide_server::bind(&args.listen, &settings).await?;
    let store = args.store.open_to_write().await?;
    let is_interrupted = interrupt::flag();
    let stop = async {
        while !is_interrupted.load(Ordering::SeqCst) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let address = listener.local_addr().map_or(args.listen, |address| address.to_string());
    let supervisor = Supervisor::start(&store, connectors, &format!("{address} pid {}", std::process::id())).await?;
    retide_server::serve(listener, store, settings, stop).await;
    supervisor.stop().await;
    Ok(Ending::Clean)
}
