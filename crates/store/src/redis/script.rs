//! Lua scripts. Users' text reaches them only as keys and arguments.

use std::sync::OnceLock;

use redis::{Arg, Cmd};

use super::Redis;
use super::reply::Fields;
use crate::Result;

pub(super) struct Script {
    source: &'static str,
    digest: OnceLock<String>,
}

/// The script made of these files of `lua/`.
macro_rules! script {
    ($($file:literal),+) => {{
        static SCRIPT: $crate::redis::script::Script =
            $crate::redis::script::Script::new(concat!($(include_str!(concat!("lua/", $file, ".lua"))),+));
        &SCRIPT
    }};
}
pub(super) use script;

/// A call of a script, which takes its arguments as a command does.
pub(super) struct Call<'a> {
    source: &'static str,
    key: &'a str,
    command: Cmd,
}

impl Script {
    pub const fn new(source: &'static str) -> Self {
        Self { source, digest: OnceLock::new() }
    }

    /// Its keys are `key`, then `key` with each of the `suffixes`.
    pub fn on<'a>(&self, key: &'a str, suffixes: &[&str]) -> Call<'a> {
        self.on_keys(key, suffixes.iter().map(|suffix| [key, suffix].concat()))
    }

    /// Its keys are `key`, then the `others`, which are in the same slot.
    pub fn on_keys<'a>(&self, key: &'a str, others: impl ExactSizeIterator<Item = String>) -> Call<'a> {
        let mut command = Cmd::with_capacity(16, 256);
        let digest = self.digest.get_or_init(|| redis::Script::new(self.source).get_hash().into());
        command.arg("EVALSHA").arg(digest).arg(1 + others.len()).arg(key);
        for other in others {
            command.arg(other);
        }
        Call { source: self.source, key, command }
    }
}

impl<'a> Call<'a> {
    pub fn arg(mut self, arg: impl redis::ToSingleRedisArg) -> Self {
        self.command.arg(arg);
        self
    }

    /// An absent argument is empty.
    pub fn optional(self, arg: Option<impl redis::ToSingleRedisArg>) -> Self {
        if let Some(arg) = arg { self.arg(arg) } else { self.arg("") }
    }

    /// The same call with the script's text, for a server that does not have it.
    pub fn with_source(&self) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(self.source);
        for arg in self.command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = arg {
                command.arg(bytes);
            }
        }
        command
    }

    pub async fn run(self, redis: &Redis) -> Result<Fields<'a>> {
        match redis.attempt(self.key, &self.command).await? {
            // A restart, a failover or SCRIPT FLUSH took it.
            Err(error) if error.code() == Some("NOSCRIPT") => Box::pin(redis.send(self.key, &self.with_source())).await,
            reply => redis.answer(self.key, reply),
        }
    }
}
