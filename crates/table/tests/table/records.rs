//! Stored records that no reader could have made are refused.

use retide_core::internal::*;
use retide_core::{Config, Window};
use retide_table::internal::codec::{decode_records, encode_records};

#[test]
fn records_that_would_put_one_id_twice_in_a_transaction_are_malformed() {
    let layout = TableEngine::new(Config::new(Window::session(10)), OperatorOptions::default(), None).unwrap().layout();
    let decodes = |records: &[(Op, &str)]| {
        let (mut batch, mut bytes) = (Batch::new(&layout), Vec::new());
        for &(op, id) in records {
            batch.push(Draft { op, time: 0, key: "", id, revision: None, source: "" });
        }
        encode_records(&batch, 0..records.len(), &mut bytes);
        decode_records(&bytes, &mut Batch::new(&layout)).is_some()
    };
    assert!(decodes(&[(Op::Rename, "old"), (Op::Put, "new"), (Op::Put, "new")]));
    assert!(!decodes(&[(Op::Rename, "same"), (Op::Put, "same")]));
    assert!(!decodes(&[(Op::Put, "")]));
}

#[test]
fn a_key_has_just_one_encoding() {
    let layout = TableEngine::new(Config::new(Window::session(10)), OperatorOptions::default(), None).unwrap().layout();
    let decodes = |key| {
        let (mut batch, mut bytes) = (Batch::new(&layout), Vec::new());
        batch.push(Draft { op: Op::Put, time: 0, key, id: "a", revision: None, source: "" });
        encode_records(&batch, 0..1, &mut bytes);
        decode_records(&bytes, &mut Batch::new(&layout)).is_some()
    };
    assert_eq!(["a\0\x01", "a\0\0\0\x01b", "a\0", "\0a", "a\0\0\0"].map(decodes), [true, true, false, false, false]);
}
