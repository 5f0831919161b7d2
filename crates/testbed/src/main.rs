//! Servers for tests in other languages. It prints where they are, and keeps them until its input ends.
//!
//! With no argument, they are a PostgreSQL and a Redis. With `kafka`, it is a Kafka broker. With `kafka PORT`, that asks
//! for a password, and is for a proxy on that port.

fn main() -> std::io::Result<()> {
    #[cfg(unix)]
    if std::env::args().nth(1).as_deref() == Some("kafka") {
        let front = std::env::args().nth(2).map(|port| port.parse().expect("the proxy's port"));
        println!("127.0.0.1:{}", retide_testbed::Kafka::behind(front).1);
    } else {
        println!("{} {}", retide_testbed::postgres().url, retide_testbed::redis().url);
    }
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).map(drop)
}
