//! Which servers a `postgres://` URL leads to, and connecting to the first that will do.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::passfile::Passfile;
use super::settings::{Settings, URL_FORM, describe, must_be, users_file};
use crate::error::with_causes;
use crate::url::Url;
use crate::{Error, Result};

const DEFAULT_PORT: &str = "5432";

/// Settings that ask for a protection which retide cannot give. To ignore one would be to connect without it.
const UNSUPPORTED: [&str; 5] = ["require_auth", "requirepeer", "sslcrl", "sslcrldir", "sslpassword"];
/// Settings that change nothing here: text is always UTF-8, TLS is never compressed, and there is no GSSAPI.
const IRRELEVANT: [&str; 5] = ["client_encoding", "gssdelegation", "gsslib", "krbsrvname", "sslcompression"];

type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

#[derive(Clone)]
pub(super) struct Target {
    /// At least one. Each has a configuration of its own, since the password and the use of TLS depend on the host.
    servers: Vec<Config>,
    /// What a server must be. All the servers are tried for the first of these, and then for the next.
    roles: &'static [TargetSessionAttrs],
    is_order_random: bool,
    tls: MakeRustlsConnect,
}

/// One item of the settings `host`, `hostaddr` and `port`. One of the first two may be empty.
struct Server {
    host: String,
    address: String,
    port: String,
}

fn take_servers(settings: &mut Settings) -> Result<Vec<Server>> {
    let hosts = settings.take_list("host");
    let addresses = settings.take_list("hostaddr");
    let ports = settings.take_list("port");
    let count = hosts.len().max(addresses.len());
    let has_one_each = |list: &[String]| list.is_empty() || list.len() == count;
    if count > 0 && !(has_one_each(&hosts) && has_one_each(&addresses) && (has_one_each(&ports) || ports.len() == 1)) {
        return Err(Error::invalid("host, hostaddr and port must each list as many servers as the others"));
    }
    let mut servers = Vec::new();
    for index in 0..count.max(1) {
        let host = hosts.get(index).cloned().unwrap_or_default();
        let address = addresses.get(index).cloned().unwrap_or_default();
        if host.is_empty() && address.is_empty() {
            let remedy = "give one, or ?host=DIRECTORY for a socket, or set PGHOST";
            return Err(Error::invalid(format!("the postgres:// URL has no host; {remedy}")));
        }
        let port = ports.get(index).or(ports.first()).filter(|port| !port.is_empty());
        servers.push(Server { host, address, port: port.map_or(DEFAULT_PORT, String::as_str).into() });
    }
    Ok(servers)
}

/// A standby is told from a primary by its being read-only.
fn take_roles(settings: &mut Settings) -> Result<&'static [TargetSessionAttrs]> {
    match settings.take("target_session_attrs").as_deref() {
        None | Some("any") => Ok(&[TargetSessionAttrs::Any]),
        Some("read-write" | "primary") => Ok(&[TargetSessionAttrs::ReadWrite]),
        Some("read-only" | "standby") => Ok(&[TargetSessionAttrs::ReadOnly]),
        Some("prefer-standby") => Ok(&[TargetSessionAttrs::ReadOnly, TargetSessionAttrs::Any]),
        Some(_) => {
            Err(must_be("target_session_attrs", "any, read-write, read-only, primary, standby or prefer-standby"))
        }
    }
}

fn take_unusable(settings: &mut Settings) -> Result<()> {
    for name in UNSUPPORTED {
        if settings.take(name).is_some() {
            let name = describe(name);
            return Err(Error::invalid(format!("retide does not support {name}; unset it to connect without it")));
        }
    }
    for name in IRRELEVANT {
        settings.take(name);
    }
    match settings.take("gssencmode").as_deref() {
        None | Some("disable" | "prefer") => Ok(()),
        Some(_) => Err(must_be("gssencmode", "disable or prefer, since retide has no GSSAPI")),
    }
}

/// Has the client library read settings, in libpq's form `name='value'`.
fn parse_config<'a>(settings: impl Iterator<Item = (&'a str, &'a str)>, url: &Url) -> Result<Config> {
    let mut text = String::new();
    for (name, value) in settings.filter(|(_, value)| !value.is_empty()) {
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') || name.is_empty() {
            return Err(Error::invalid(URL_FORM));
        }
        text += &format!("{name}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"));
    }
    text.parse().map_err(|error| {
        // The cause may quote part of a password that was not escaped.
        if url.parameters.concat().contains('@') {
            return Error::invalid(URL_FORM);
        }
        Error::invalid(format!("{URL_FORM}, and check the PG variables ({})", with_causes(&error)))
    })
}

impl Target {
    pub fn parse(url: &Url) -> Result<Self> {
        let mut settings = Settings::gather(url)?;
        take_unusable(&mut settings)?;
        let (ssl_mode, tls) = super::tls::take(&mut settings)?;
        let roles = take_roles(&mut settings)?;
        let servers = take_servers(&mut settings)?;
        let application = settings.take("fallback_application_name").unwrap_or_else(|| "retide".into());
        settings.set_default("application_name", application);

        let user = settings.take("user").or_else(|| whoami::username().ok()).unwrap_or_default();
        let database = settings.take("dbname").unwrap_or_else(|| user.clone());
        let password = settings.take("password");
        let path = settings.take("passfile").map(PathBuf::from).or_else(|| users_file(".pgpass", "pgpass.conf"));
        let passfile = path.filter(|_| password.is_none()).map(|path| Passfile::read(&path)).unwrap_or_default();
        let rest: Vec<_> = settings.into_rest().collect();

        let mut configs = Vec::new();
        for Server { host, address, port } in &servers {
            // The TLS handshake needs a name, even where no certificate is checked.
            let host = if host.is_empty() { address } else { host };
            let own = [("host", host), ("hostaddr", address), ("port", port), ("user", &user), ("dbname", &database)];
            let all = own.into_iter().chain(rest.iter().map(|(name, value)| (name.as_str(), value)));
            let mut config = parse_config(all.map(|(name, value)| (name, value.as_str())), url)?;
            if let Some(password) = password.clone().or_else(|| passfile.password(host, port, &database, &user)) {
                config.password(password);
            }
            // As in libpq, `sslmode` does not apply to a Unix socket.
            let is_socket = host.starts_with('/') && address.is_empty();
            config.ssl_mode(if is_socket { SslMode::Disable } else { ssl_mode });
            configs.push(config);
        }
        let is_order_random = rest.iter().any(|(name, value)| name == "load_balance_hosts" && value == "random");
        Ok(Self { servers: configs, roles, is_order_random, tls: MakeRustlsConnect::new(tls) })
    }

    /// Connects to the first server that will do. If none will, the error is that of the last.
    pub async fn open(&self) -> Result<(Client, Connection), tokio_postgres::Error> {
        let mut order: Vec<_> = (0..self.servers.len()).collect();
        if self.is_order_random {
            let random = RandomState::new();
            order.sort_by_key(|index| random.hash_one(index));
        }
        let mut attempts = Vec::new();
        for role in self.roles {
            for index in &order {
                let mut config = self.servers[*index].clone();
                config.target_session_attrs(*role);
                attempts.push(config);
            }
        }
        // There is at least one role, and at least one server.
        let last = attempts.pop().unwrap_or_default();
        for config in attempts {
            match config.connect(self.tls.clone()).await {
                Ok(connected) => return Ok(connected),
                Err(error) => tracing::debug!(error = with_causes(&error), "trying the next PostgreSQL server"),
            }
        }
        last.connect(self.tls.clone()).await
    }
}

impl deadpool_postgres::Connect for Target {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        let connect = async {
            let (client, connection) = self.open().await?;
            let serve = async {
                if let Err(error) = connection.await {
                    tracing::debug!(error = with_causes(&error), "a connection to PostgreSQL was lost");
                }
            };
            Ok((client, tokio::spawn(serve)))
        };
        connect.boxed()
    }
}
