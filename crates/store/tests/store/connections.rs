//! URLs, TLS, passwords, and connections that the caller brings.

use retide_store::{Options, Received, Result, Store};
use retide_testbed::{self as testbed, PASSWORD_IN_URL, Server};

use crate::{code, numbers, open, soon};

async fn works(store: &Store) -> Result<()> {
    let (mut subscription, mut follower) = (store.pubsub().subscribe("c").await?, store.topic("t").follow(0));
    store.pubsub().publish("c", "hello").await?;
    assert_eq!(soon(subscription.receive()).await?, Received::Message(b"hello"[..].into()));
    let topic = store.topic("t");
    let (entry, seq) = soon(async { tokio::join!(follower.next(), topic.append(&["x"])) }).await;
    assert_eq!(entry?.seq, seq?);
    Ok(())
}

async fn is_denied(url: &str) {
    let error = Store::open(url).await.unwrap_err();
    assert!(
        error.code() == "denied" && !error.to_string().contains("s3cr") && !error.may_have_written(),
        "{url}: {error}"
    );
}

#[tokio::test]
async fn redis_checks_the_certificate_and_the_password() -> Result<()> {
    let server = Server::secure_redis();
    let url = format!("{}?sslrootcert={}", server.url, server.directory.join("ca.pem").display());
    works(&open(&url).await).await?;
    is_denied(&server.url).await;
    is_denied(&url.replace("127.0.0.1", "localhost")).await;
    is_denied(&url.replace(PASSWORD_IN_URL, "s3cret")).await;
    is_denied(&url.replace(&format!(":{PASSWORD_IN_URL}@"), "")).await;
    assert_eq!(code(Store::open(&format!("{}/#insecure", server.url)).await), "invalid");
    Ok(())
}

#[tokio::test]
async fn postgres_checks_the_certificate_and_the_password() -> Result<()> {
    let server = Server::secure_postgres();
    let url = format!("{}?sslmode=verify-full&sslrootcert={}", server.url, server.directory.join("ca.pem").display());
    works(&open(&url).await).await?;
    open(&format!("{}?sslmode=require", server.url)).await;
    open(&url.replace("127.0.0.1", "localhost").replace("verify-full", "verify-ca")).await;
    is_denied(&format!("{}?sslmode=verify-full", server.url)).await;
    is_denied(&url.replace("127.0.0.1", "localhost")).await;
    is_denied(&url.replace(PASSWORD_IN_URL, "s3cret")).await;
    assert!(Store::open(&format!("{}?sslmode=require", testbed::postgres().url)).await.is_err());
    Ok(())
}

#[tokio::test]
async fn postgres_takes_the_settings_of_libpq() {
    let (primary, standby) = (testbed::postgres(), Server::postgres("-c default_transaction_read_only=on"));
    let both = format!("postgres://retide@127.0.0.1:{},127.0.0.1:{}/postgres", standby.port, primary.port);
    let port_reached = async |parameters: &str| {
        let database = retide_store::internal::Database::open(&format!("{both}?{parameters}")).await?;
        database.transact("", |tx| async move { tx.integer("SELECT inet_server_port()", &[]).await }).await
    };
    for (parameters, server) in [
        ("gssencmode=disable&client_encoding=UTF8", &standby),
        ("target_session_attrs=primary", primary),
        ("target_session_attrs=standby", &standby),
        (&format!("target_session_attrs=prefer-standby&port={}", primary.port), primary),
    ] {
        assert_eq!(port_reached(parameters).await, Ok(Some(server.port.into())), "{parameters}");
    }
    for parameters in ["gssencmode=require", "sslcrl=revoked.pem", "target_session_attrs=first", "colour=red"] {
        assert_eq!(code(port_reached(parameters).await), "invalid", "{parameters}");
    }
}

#[tokio::test]
async fn postgres_works_through_pgbouncer_in_transaction_mode() -> Result<()> {
    let bouncer = Server::pgbouncer(testbed::postgres());
    let url = testbed::fresh_url(&bouncer);
    let store = open(&url).await;
    works(&store).await?;
    let topic = store.topic("numbers");
    let batches = [numbers(1..=300), numbers(1..=300), numbers(1..=300), numbers(1..=300)];
    futures_util::future::try_join_all(batches.iter().map(|batch| topic.append(batch))).await?;
    assert_eq!(open(&url).await.topic("numbers").read(0, 2000).await?.len(), 1200);

    // Only a direct connection keeps its statements prepared.
    for (url, expected) in [(&bouncer.url, 0), (&testbed::postgres().url, 1)] {
        let database = retide_store::internal::Database::open(url).await?;
        let count = "SELECT count(*) FROM pg_prepared_statements";
        assert_eq!(database.transact("", move |tx| async move { tx.integer(count, &[]).await }).await?, Some(expected));
    }
    Ok(())
}

#[tokio::test]
async fn a_sentinel_is_named_as_the_likely_mistake() {
    let sentinel = Server::redis_sentinel();
    testbed::wait_until("it listens", || std::net::TcpStream::connect(("127.0.0.1", sentinel.port)).is_ok());
    let error = Store::open(&sentinel.url).await.unwrap_err();
    assert!(error.code() == "unsupported" && error.to_string().contains("give the URL of the primary"), "{error}");
}

#[tokio::test]
async fn a_caller_may_bring_its_own_connection_or_pool() -> Result<()> {
    let options = Options::new().namespace(testbed::fresh_name());
    let client = redis::Client::open(&*testbed::redis().url).unwrap();
    let connection = client.get_multiplexed_async_connection().await.unwrap();
    works(&options.clone().open_redis_connection(connection, client).await?).await?;
    let manager = deadpool_postgres::Manager::new(testbed::postgres().url.parse().unwrap(), tokio_postgres::NoTls);
    works(&options.open_postgres_pool(deadpool_postgres::Pool::builder(manager).build().unwrap()).await?).await
}

#[tokio::test]
async fn a_wrong_url_is_refused_with_no_password_in_the_message() {
    let (port, file) = (testbed::free_port(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "a,b\n".repeat(100)).unwrap();
    for (url, expected) in [
        (format!("mysql://u:s3cret@127.0.0.1:{port}"), "invalid"),
        (format!("redis://:s3cret@127.0.0.1:{port}?timeout=5"), "invalid"),
        (format!("redis://:s3cret@127.0.0.1:{port}/x"), "invalid"),
        (format!("redis://:s3cret@127.0.0.1:{port}?namespace=A"), "invalid"),
        (format!("redis://:s3cret@127.0.0.1:{port}"), "unavailable"),
        (format!("postgres://u:s3cret@127.0.0.1:{port}/db"), "unavailable"),
        (file.path().display().to_string(), "invalid"),
        (file.path().join("below").display().to_string(), "invalid"),
    ] {
        let error = Store::open(&url).await.unwrap_err();
        assert!(error.code() == expected && !error.to_string().contains("s3cret"), "{url}: {error}");
    }
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "a,b\n".repeat(100));
}

#[tokio::test]
async fn a_backend_of_ones_own_need_not_have_every_port() {
    let store = testbed::faulty(&open("memory:").await, || false);
    assert_eq!((store.topic("t").append(&["x"]).await, code(store.kv().get("k").await)), (Ok(1), "unsupported"));
}
