//! What passes a limit is refused by name.

use std::io::Read;

use retide_formats::internal::{Data, ReadOptions, Reader, Wanted};
use retide_formats::protocol::{replay_within, resume, run};
use serde_json::json;

#[test]
fn the_commands_of_a_checkpoint_count_towards_the_limit_of_a_replay() {
    let put = |nth: u32| {
        let event = json!({"id": nth.to_string(), "key": "k", "at": nth * 1000, "value": 1});
        json!({"id": nth.to_string(), "kind": "transaction", "changes": [{"op": "put", "event": event}]})
    };
    let config = json!({"window": {"kind": "sliding", "size": 1000, "slide": 1}});
    let request = json!({"schema_version": 1, "config": config, "commands": (0..20).map(put).collect::<Vec<_>>()});
    let report = run(request.to_string()).unwrap();
    let checkpoint = report.checkpoint().as_bytes();
    assert_eq!(replay_within(checkpoint, 1 << 20).unwrap_err().code(), "too-large");
    assert_eq!(replay_within(checkpoint, 2 << 20).unwrap().json(), resume(checkpoint).unwrap().json());
}

fn first_error(input: impl Read + Send + 'static) -> String {
    let wanted = Wanted { names: vec!["t".into()], time: Some(0), ..Wanted::default() };
    let options = ReadOptions { chunk_bytes: 1 << 20, ..ReadOptions::default() };
    let mut reader = Reader::new(vec![Data::Stream("in".into(), Box::new(input))], wanted, options);
    reader.next(Vec::new()).unwrap_err().to_string()
}

#[test]
fn an_endless_first_line_is_no_header() {
    assert!(first_error(std::io::repeat(b'x')).ends_with("no header in its first 16 MiB; is a line break missing?"));
}

#[cfg(feature = "compression")]
#[test]
fn a_zstd_window_of_2_gib_is_refused() {
    assert!(first_error(&b"\x28\xb5\x2f\xfd\0\xa8\x21\0\0t\n1\n"[..]).contains("window is larger than 128 MiB"));
}
