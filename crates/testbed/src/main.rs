//! For tests in other languages: prints the URLs of a PostgreSQL and a Redis, and keeps them until its input ends.

fn main() -> std::io::Result<()> {
    #[cfg(unix)]
    println!("{} {}", retide_testbed::postgres().url, retide_testbed::redis().url);
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).map(drop)
}
