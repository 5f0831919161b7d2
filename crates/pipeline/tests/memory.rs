//! What bounds a run's memory.

use std::io::Cursor;
use std::sync::mpsc::channel;

use retide_pipeline::{Job, Run};

#[test]
fn sessions_that_end_together_come_out_in_order_and_a_part_at_a_time() {
    const EVENTS: usize = 200_000;
    for keys in [1, 600, 1030] {
        let lines: String = (0..EVENTS).map(|nth| format!("{},k{}\n", nth * 10, nth % keys)).collect();
        let mut job = Job::new("t");
        (job.key, job.session) = (vec!["k".into()], Some("5".into()));
        let (sender, parts) = channel();
        let run = Run::new(job).threads(2).input_stream("in", Cursor::new(format!("t,k\n{lines}")));
        let run = run.output_rows(move |rows, _| {
            sender.send(rows.iter().map(|row| row.start).collect::<Vec<_>>()).unwrap();
            Ok(())
        });
        run.execute().unwrap();
        let parts: Vec<_> = parts.iter().collect();
        assert!(parts.iter().all(|part| part.len() < EVENTS / 8), "{keys} keys");
        assert!(parts.concat().into_iter().eq((0..EVENTS as i64).map(|nth| nth * 10)), "{keys} keys");
    }
}
