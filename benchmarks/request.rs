//! Prints the median milliseconds that the protocol takes to answer the request on standard input, for `protocol.py`.

use std::time::{Duration, Instant};

fn main() {
    let request = std::io::read_to_string(std::io::stdin()).unwrap();
    let once = |_| {
        let began = Instant::now();
        assert!(retide_formats::protocol::run(&request).unwrap().is_clean());
        began.elapsed()
    };
    let mut times: Vec<Duration> = (0..101).map(once).collect();
    println!("{}", times.select_nth_unstable(50).1.as_secs_f64() * 1000.0);
}
