//! The certificates that the recipes in PostgreSQL's manual make. `psql` is asked too, and must agree.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use retide_store::Store;
use retide_testbed::{PASSWORD_IN_URL, Server, output, program, psql};

struct Scene(Server);

impl Scene {
    fn new() -> Self {
        let scene = Self(Server::secure_postgres());
        let extensions = "[ca]\nbasicConstraints = critical, CA:TRUE\n[plain]\nbasicConstraints = CA:FALSE\n";
        let limited = "[limited]\nbasicConstraints = critical, CA:TRUE\nnameConstraints = permitted;DNS:team.test\n";
        std::fs::write(scene.0.directory.join("extensions"), [extensions, limited].concat()).unwrap();
        scene
    }

    fn openssl(&self, args: &str) {
        output(Command::new(program("openssl")).args(args.split_whitespace()).current_dir(&self.0.directory));
    }

    /// Makes `FILE.crt` and `FILE.key`. With no extensions, OpenSSL before 3.2 makes a certificate of version 1.
    fn issue(&self, file: &str, common_name: &str, issuer: &str, extensions: Option<&str>) {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
        self.openssl(&format!("req -new -nodes {key} -out {file}.csr -keyout {file}.key -subj /CN={common_name}"));
        let signer = if issuer == file {
            format!("-signkey {file}.key")
        } else {
            format!("-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial")
        };
        let extensions = extensions.map(|name| format!("-extfile extensions -extensions {name}")).unwrap_or_default();
        self.openssl(&format!("x509 -req -in {file}.csr -days 2 {signer} {extensions} -out {file}.crt"));
    }

    /// Restarts the server with the first of these certificates as its own, and the others as its chain.
    fn serve(&mut self, chain: &[&str]) {
        let directory = self.0.directory.clone();
        let read = |name: String| std::fs::read_to_string(directory.join(name)).unwrap();
        let certificates: String = chain.iter().map(|file| read(format!("{file}.crt"))).collect();
        std::fs::write(directory.join("server.pem"), certificates).unwrap();
        std::fs::write(directory.join("server.key"), read(format!("{}.key", chain[0]))).unwrap();
        self.0.kill();
        self.0.start();
    }

    /// The host is only the name to check, since the address is given too. `@` stands for the server's directory.
    async fn check(&self, host: &str, parameters: &str, is_accepted: bool) {
        let parameters = parameters.replace('@', &format!("{}/", self.0.directory.display()));
        let port = self.0.port;
        let url = format!("postgres://retide:{PASSWORD_IN_URL}@{host}:{port}/postgres?hostaddr=127.0.0.1&{parameters}");
        let by_psql = Command::new(program("psql")).args(["-Xw", "-d", &url, "-c", "SELECT 1"]).output().unwrap();
        assert_eq!(by_psql.status.success(), is_accepted, "{url}: {by_psql:?}");
        match Store::open(&url).await {
            Ok(_) => assert!(is_accepted, "{url}"),
            Err(error) => assert!(!is_accepted && error.code() == "denied", "{url}: {error}"),
        }
    }
}

#[tokio::test]
async fn a_self_signed_certificate_is_its_own_root() {
    let mut scene = Scene::new();
    for file in ["own", "other"] {
        scene.openssl(&format!(
            "req -new -x509 -days 2 -nodes -text -out {file}.crt -keyout {file}.key -subj /CN=db.test"
        ));
    }
    scene.serve(&["own"]);
    scene.check("db.test", "sslmode=verify-full&sslrootcert=@own.crt", true).await;
    scene.check("wrong.test", "sslmode=verify-ca&sslrootcert=@own.crt", true).await;
    scene.check("wrong.test", "sslmode=verify-full&sslrootcert=@own.crt", false).await;
    scene.check("db.test", "sslmode=verify-full&sslrootcert=@other.crt", false).await;

    let by_system = format!("{}?sslrootcert=system", scene.0.url);
    assert_eq!(crate::code(Store::open(&by_system).await), "denied");
    assert_eq!(crate::code(Store::open(&format!("{by_system}&sslmode=require")).await), "invalid");
}

#[tokio::test]
async fn a_certificate_of_version_1_is_followed_to_its_root() {
    let mut scene = Scene::new();
    scene.issue("root", "root.test", "root", Some("ca"));
    scene.issue("namesake", "root.test", "namesake", Some("ca"));
    scene.issue("middle", "middle.test", "root", Some("ca"));
    scene.issue("leaf", "*.db.test", "middle", None);
    scene.serve(&["leaf", "middle"]);
    let verified = "sslmode=verify-full&sslrootcert=@root.crt";
    scene.check("a.db.test", "sslmode=prefer", true).await;
    scene.check("a.db.test", verified, true).await;
    scene
        .check("a.db.test", &format!("{verified}&ssl_max_protocol_version=TLSv1.2&channel_binding=require"), true)
        .await;
    scene.check("a.b.db.test", verified, false).await;
    scene.check("a.db.test", "sslmode=verify-ca&sslrootcert=@namesake.crt", false).await;

    // A certificate that is no authority's cannot vouch for another.
    for extensions in [None, Some("plain")] {
        scene.issue("middle", "middle.test", "root", extensions);
        scene.issue("leaf", "*.db.test", "middle", None);
        scene.serve(&["leaf", "middle"]);
        scene.check("a.db.test", verified, false).await;
    }
}

#[tokio::test]
async fn a_common_name_does_not_escape_the_constraints_of_its_issuer() {
    let mut scene = Scene::new();
    scene.issue("root", "root.test", "root", Some("ca"));
    scene.issue("middle", "middle", "root", Some("limited"));
    scene.issue("leaf", "db.prod.test", "middle", Some("plain"));
    scene.serve(&["leaf", "middle"]);
    scene.check("db.prod.test", "sslmode=verify-full&sslrootcert=@root.crt", false).await;
}

#[tokio::test]
async fn an_empty_setting_turns_no_protection_off() {
    for parameters in ["sslmode=", "sslmode=require&sslrootcert="] {
        let url = format!("{}?{parameters}", retide_testbed::postgres().url);
        assert_eq!(crate::code(Store::open(&url).await), "invalid");
    }
}

#[tokio::test]
async fn a_client_may_have_a_certificate_of_version_1() {
    let mut scene = Scene::new();
    scene.issue("root", "root.test", "root", Some("ca"));
    scene.issue("leaf", "db.test", "root", None);
    scene.issue("client", "retide", "root", None);
    let directory = &scene.0.directory;
    std::fs::set_permissions(directory.join("client.key"), PermissionsExt::from_mode(0o600)).unwrap();
    psql(&scene.0.url, "ALTER SYSTEM SET ssl_ca_file = '../root.crt'");
    std::fs::write(directory.join("data/pg_hba.conf"), "hostssl all all 127.0.0.1/32 cert\n").unwrap();
    scene.serve(&["leaf"]);
    let verified = "sslmode=verify-full&sslrootcert=@root.crt";
    scene.check("db.test", &format!("{verified}&sslcert=@client.crt&sslkey=@client.key"), true).await;
    scene.check("db.test", verified, false).await;
}
