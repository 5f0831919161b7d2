//! The settings of a connection, gathered as libpq gathers them.
//!
//! A setting comes from the URL, or else from the service that is named, or else from its environment variable. So a
//! URL leads to the same database, with the same protection, as it does in `psql`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::url::{Url, decoded};
use crate::{Error, Result};

/// libpq's variables, each with the setting that it gives.
const VARIABLES: [(&str, &str); 28] = [
    ("PGAPPNAME", "application_name"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGDATABASE", "dbname"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGLOADBALANCEHOSTS", "load_balance_hosts"),
    ("PGOPTIONS", "options"),
    ("PGPASSFILE", "passfile"),
    ("PGPASSWORD", "password"),
    ("PGPORT", "port"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGREQUIRESSL", "requiressl"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLMAXPROTOCOLVERSION", "ssl_max_protocol_version"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLSNI", "sslsni"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGUSER", "user"),
];

/// The settings that have an item for each server, with commas between them.
const LISTS: [&str; 3] = ["host", "hostaddr", "port"];

pub(super) const URL_FORM: &str =
    "write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with the password percent-encoded";

/// The settings that nobody has taken yet. An empty one is as good as none.
pub(super) struct Settings(BTreeMap<String, String>);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A file that libpq looks for in the user's home, by its name on Unix and its name on Windows.
pub(super) fn users_file(on_unix: &str, on_windows: &str) -> Option<PathBuf> {
    let path = if cfg!(windows) {
        PathBuf::from(variable("APPDATA")?).join("postgresql").join(on_windows)
    } else {
        std::env::home_dir()?.join(on_unix)
    };
    path.is_file().then_some(path)
}

/// The error for a setting that has none of the values that it may have.
pub(super) fn must_be(name: &str, values: &str) -> Error {
    Error::invalid(format!("{} must be {values}", describe(name)))
}

/// A setting's name for a message, with its variable if that is set, since the user may not know that it is.
pub(super) fn describe(name: &str) -> String {
    match VARIABLES.iter().find(|(known, setting)| *setting == name && variable(known).is_some()) {
        Some((variable, _)) => format!("{name} (or {variable})"),
        None => name.into(),
    }
}

impl Settings {
    pub fn gather(url: &Url) -> Result<Self> {
        let mut settings = Self(BTreeMap::new());
        settings.read_parameters(&url.parameters)?;
        settings.read_body(&url.body)?;
        if let Some(service) = settings.take("service").or_else(|| variable("PGSERVICE")) {
            settings.read_service(&service)?;
        }
        // An empty value, such as that of an unset shell variable, must not turn a protection off.
        for name in ["sslmode", "sslrootcert"] {
            if settings.0.get(name).is_some_and(String::is_empty) {
                return Err(Error::invalid(format!("{name} is empty; give it a value, or leave it out")));
            }
        }
        for (name, setting) in VARIABLES {
            if let Some(value) = variable(name) {
                settings.set_default(setting, value);
            }
        }
        Ok(settings)
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).filter(|value| !value.is_empty())
    }

    pub fn take_list(&mut self, name: &str) -> Vec<String> {
        self.take(name).map(|list| list.split(',').map(Into::into).collect()).unwrap_or_default()
    }

    pub fn set_default(&mut self, name: &str, value: String) {
        if !value.is_empty() {
            self.0.entry(name.into()).or_insert(value);
        }
    }

    pub fn into_rest(self) -> impl Iterator<Item = (String, String)> {
        self.0.into_iter().filter(|(_, value)| !value.is_empty())
    }

    fn read_parameters(&mut self, parameters: &[String]) -> Result<()> {
        for parameter in parameters {
            // An `@` in a name is the end of a password that has a `?` in it, and no message may show that.
            let pair = parameter.split_once('=').filter(|(name, _)| !name.contains('@'));
            let (name, value) = pair.ok_or_else(|| Error::invalid(URL_FORM))?;
            let name = decoded(name);
            let value = match self.0.get(&name) {
                Some(earlier) if LISTS.contains(&name.as_str()) => format!("{earlier},{}", decoded(value)),
                _ => decoded(value),
            };
            self.0.insert(name, value);
        }
        Ok(())
    }

    /// Reads `USER:PASSWORD@HOST:PORT,HOST:PORT/DATABASE`, of which every part may be missing.
    fn read_body(&mut self, body: &str) -> Result<()> {
        let (credentials, place) = body.split_once('@').unwrap_or(("", body));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (servers, database) = place.split_once('/').unwrap_or((place, ""));
        if servers.contains('@') {
            return Err(Error::invalid(URL_FORM));
        }
        let mut hosts = Vec::new();
        let mut ports = Vec::new();
        for server in servers.split(',') {
            // An IPv6 address has colons of its own, inside brackets.
            let (host, port) = server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, ""));
            hosts.push(decoded(host.trim_matches(['[', ']'])));
            ports.push(decoded(port));
        }
        self.set_default("user", decoded(user));
        self.set_default("password", decoded(password));
        self.set_default("host", hosts.join(","));
        self.set_default("port", ports.join(","));
        self.set_default("dbname", decoded(database));
        Ok(())
    }

    /// Reads the section `[service]` of the first service file that has one.
    fn read_service(&mut self, service: &str) -> Result<()> {
        let own = variable("PGSERVICEFILE").map(PathBuf::from);
        let own = own.or_else(|| users_file(".pg_service.conf", ".pg_service.conf"));
        let shared = variable("PGSYSCONFDIR").map(|directory| PathBuf::from(directory).join("pg_service.conf"));
        let heading = format!("[{service}]");
        for path in [own, shared].into_iter().flatten() {
            let text = std::fs::read_to_string(&path)
                .map_err(|error| Error::invalid(format!("cannot read the service file {}: {error}", path.display())))?;
            let mut lines = (1..).zip(text.lines().map(str::trim));
            if !lines.any(|(_, line)| line == heading) {
                continue;
            }
            for (number, line) in lines.take_while(|(_, line)| !line.starts_with('[')) {
                if line.is_empty() || line.starts_with('#') {
                    continue;
                }
                let malformed = || Error::invalid(format!("{}:{number}: write NAME=VALUE", path.display()));
                let (name, value) = line.split_once('=').ok_or_else(malformed)?;
                self.set_default(name, value.into());
            }
            return Ok(());
        }
        let places = "~/.pg_service.conf, or the file that PGSERVICEFILE names";
        Err(Error::invalid(format!("the PostgreSQL service {service:?} is not defined; add it to {places}")))
    }
}
