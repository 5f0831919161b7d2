//! Stored records that no reader could have made are refused.

use retide_core::internal::*;
use retide_core::{Config, Window};

#[test]
fn records_that_would_put_one_id_twice_in_a_transaction_are_malformed() {
    let layout = Journal::new(Config::new(Window::session(10)), FeedOptions::default(), None).unwrap().layout();
    let decodes = |records: &[(Op, &str)]| {
        let (mut batch, mut bytes) = (Batch::new(&layout), Vec::new());
        for &(op, id) in records {
            batch.push(Draft { op, time: 0, key: "", id, revision: None, source: "" });
        }
        batch.encode(0..records.len(), &mut bytes);
        Batch::new(&layout).decode(&bytes).is_some()
    };
    assert!(decodes(&[(Op::Rename, "old"), (Op::Put, "new"), (Op::Put, "new")]));
    assert!(!decodes(&[(Op::Rename, "same"), (Op::Put, "same")]));
    assert!(!decodes(&[(Op::Put, "")]));
}
