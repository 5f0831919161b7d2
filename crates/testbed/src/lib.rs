//! Real servers on free loopback ports. Each ends with the process that started it, however that ends.
#![cfg(unix)]

mod faults;
mod kafka;
mod process;

use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

pub use faults::{faulty, yields};
pub use kafka::Kafka;
pub use process::{Server, free_port, output, program, wait_until};

/// The password of the servers that ask for one, as a URL spells it.
pub const PASSWORD_IN_URL: &str = "s3cr%40t";
const PASSWORD: &str = "s3cr@t";
/// The access key and its secret for [`s3`].
pub const S3_KEY: (&str, &str) = ("testbed", "testbed-secret");

fn either(redis: &str, valkey: &str) -> PathBuf {
    process::find(redis).unwrap_or_else(|| program(valkey))
}

/// Runs `redis-cli` on a server that asks for no password.
pub fn redis_cli(port: u16, args: &[&str]) -> String {
    output(
        Command::new(either("redis-cli", "valkey-cli")).args(["-h", "127.0.0.1", "-p", &port.to_string()]).args(args),
    )
}

/// Runs SQL with `psql`.
pub fn psql(url: &str, sql: &str) -> String {
    output(Command::new(program("psql")).args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-d", url, "-c", sql]))
}

/// Writes `ca.pem`, and `server.pem` and `server.key` for 127.0.0.1.
fn certify(directory: &Path, user: Option<u32>) {
    let new_key = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
    let leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for (name, more) in [("ca", ""), ("server", leaf)] {
        let args = format!("{new_key} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}");
        output(Command::new(program("openssl")).args(args.split_whitespace()).current_dir(directory));
    }
    std::os::unix::fs::chown(directory.join("server.key"), user, user).unwrap();
}

/// The user to run PostgreSQL and PgBouncer as, if that cannot be this one. They will not run as root.
fn unprivileged_user() -> Option<u32> {
    (output(Command::new("id").arg("-u")) == "0").then_some(65_534)
}

impl Server {
    fn start_redis(settings: &str, is_secure: bool) -> Self {
        let mut server = Self::new(None);
        let ports = if is_secure {
            certify(&server.directory, None);
            let files = "--tls-cert-file server.pem --tls-key-file server.key --tls-auth-clients no";
            format!("--port 0 --tls-port {} {files} --requirepass {PASSWORD}", server.port)
        } else {
            format!("--port {}", server.port)
        };
        let (scheme, user) =
            if is_secure { ("rediss", format!(":{PASSWORD_IN_URL}@")) } else { ("redis", String::new()) };
        server.url = format!("{scheme}://{user}127.0.0.1:{}", server.port);
        let args = format!("--bind 127.0.0.1 --save 86400 1000000000 {ports} {settings}");
        server.run(either("redis-server", "valkey-server"), &args, "Ready to accept connections")
    }

    /// Redis, with more `settings` as on its command line.
    pub fn redis(settings: &str) -> Self {
        Self::start_redis(settings, false)
    }

    /// Redis that syncs every write before it answers.
    pub fn synced_redis() -> Self {
        Self::redis("--appendonly yes --appendfsync always")
    }

    /// Redis behind TLS and a password. Its directory has `ca.pem`.
    pub fn secure_redis() -> Self {
        Self::start_redis("", true)
    }

    /// A Sentinel that watches nothing.
    pub fn redis_sentinel() -> Self {
        let mut server = Self::new(None);
        std::fs::write(server.directory.join("sentinel.conf"), "").unwrap();
        server.url = format!("redis://127.0.0.1:{}", server.port);
        let args = format!("sentinel.conf --sentinel --bind 127.0.0.1 --port {}", server.port);
        server.run(either("redis-server", "valkey-server"), &args, "Sentinel ID is")
    }

    /// Three primaries that share the slots.
    pub fn redis_cluster() -> [Self; 3] {
        let buses = [(); 3].map(|()| free_port().to_string());
        let nodes = buses.each_ref().map(|bus| Self::redis(&format!("--cluster-enabled yes --cluster-port {bus}")));
        for ((node, bus), [from, to]) in
            nodes.iter().zip(&buses).zip([["0", "5460"], ["5461", "10922"], ["10923", "16383"]])
        {
            redis_cli(node.port, &["CLUSTER", "ADDSLOTSRANGE", from, to]);
            redis_cli(nodes[0].port, &["CLUSTER", "MEET", "127.0.0.1", &node.port.to_string(), bus]);
        }
        let is_whole = |node: &Self| redis_cli(node.port, &["CLUSTER", "INFO"]).contains("cluster_state:ok");
        wait_until("the cluster forms", || nodes.iter().all(is_whole));
        nodes
    }

    fn start_postgres(settings: &str, is_secure: bool) -> Self {
        let user = unprivileged_user();
        let mut server = Self::new(user);
        std::fs::write(server.directory.join("password"), PASSWORD).unwrap();
        let mut initdb = Command::new(program("initdb"));
        initdb.args("-D data -U retide --no-sync -E UTF8 --locale=C --pwfile=password -A".split(' '));
        initdb.arg(if is_secure { "scram-sha-256" } else { "trust" }).current_dir(&server.directory);
        if let Some(user) = user {
            initdb.uid(user).gid(user);
        }
        output(&mut initdb);
        let (mut args, mut password) = (format!("-D data -h 127.0.0.1 -p {} {settings}", server.port), String::new());
        if is_secure {
            certify(&server.directory, user);
            args += " -c ssl=on -c ssl_cert_file=../server.pem -c ssl_key_file=../server.key";
            password = format!(":{PASSWORD_IN_URL}");
        }
        server.url = format!("postgres://retide{password}@127.0.0.1:{}/postgres", server.port);
        args += " -c unix_socket_directories= -c max_connections=300 -c dynamic_shared_memory_type=mmap";
        server.run(program("initdb").with_file_name("postgres"), &args, "ready to accept connections")
    }

    /// PostgreSQL, which syncs unless `settings` say otherwise.
    pub fn postgres(settings: &str) -> Self {
        Self::start_postgres(settings, false)
    }

    /// PostgreSQL behind TLS and a password. Its directory has `ca.pem`.
    pub fn secure_postgres() -> Self {
        Self::start_postgres("", true)
    }

    /// PgBouncer in transaction mode, with two connections to a PostgreSQL that asks for no password.
    pub fn pgbouncer(postgres: &Self) -> Self {
        let mut server = Self::new(unprivileged_user());
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=retide\n\
            [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n\
            pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n",
            postgres.port, server.port
        );
        std::fs::write(server.directory.join("pgbouncer.ini"), settings).unwrap();
        server.url = format!("postgres://retide@127.0.0.1:{}/postgres", server.port);
        server.run(program("pgbouncer"), "pgbouncer.ini", "process up")
    }
}

/// The process's one Redis.
pub fn redis() -> &'static Server {
    static SERVER: LazyLock<Server> = LazyLock::new(|| Server::redis(""));
    &SERVER
}

/// The process's one Redis Cluster.
pub fn redis_cluster() -> &'static [Server; 3] {
    static NODES: LazyLock<[Server; 3]> = LazyLock::new(Server::redis_cluster);
    &NODES
}

/// The process's one PostgreSQL.
pub fn postgres() -> &'static Server {
    static SERVER: LazyLock<Server> = LazyLock::new(|| Server::postgres("-c fsync=off"));
    &SERVER
}

static S3: LazyLock<Server> = LazyLock::new(|| {
    let server = Server::new(None);
    std::fs::create_dir_all(server.directory.join("data/archive")).unwrap();
    let ((key, secret), port) = (S3_KEY, server.port);
    let settings = format!("MINIO_ROOT_USER={key} MINIO_ROOT_PASSWORD={secret} MINIO_UPDATE=off MINIO_BROWSER=off");
    let args = format!("{settings} HOME=. {} server data --address 127.0.0.1:{port}", program("minio").display());
    let server = server.run("env".into(), &args, "API:");
    wait_until("S3 listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    server
});

/// A new place in a bucket of the process's one S3 server.
pub fn s3() -> String {
    format!("s3://archive/{}?endpoint=http://127.0.0.1:{}", fresh_name(), S3.port)
}

/// The folders that have objects at such a place, as the server's own directory shows them.
pub fn s3_folders(location: &str) -> Vec<PathBuf> {
    let place = location.trim_start_matches("s3://").split('?').next().unwrap();
    S3.directory.join("data").join(place).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// A name that no other test has had, fit for a namespace.
pub fn fresh_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("test_{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// The server's URL, with a namespace of its own.
pub fn fresh_url(server: &Server) -> String {
    format!("{}?namespace={}", server.url, fresh_name())
}
