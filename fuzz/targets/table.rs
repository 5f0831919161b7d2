//! Backups, and through them a table's entries and blocks, all with valid checksums.
//!
//! The input is the frames, with separators, and without the lengths and checksums of any level.
#![no_main]

use std::sync::LazyLock;

use retide_core::internal::Tuning;
use retide_fuzz::{block_on, jobs, pieces, sealed, seeds, unsealed};
use retide_table::internal::Json;
use retide_table::{Keep, Post, Query, Result, Store, Table};
use tempfile::NamedTempFile;

const SEPARATOR: &[u8] = b"\xfe|\xfe";
/// The kinds of frame that hold something sealed.
const RECORD: u8 = 1;
const ENTRY: u8 = 3;
const BODY: &str = "id,op,r,k,j,s,t,v\na,,1,k,x,s,3,0.5\nb,,1,k,x,s,9,2\nc,,1,k,x,s,40,\na,delete,2,,,s,,\nd,,,,,,x,\n";

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

fn varint(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

fn past_varint(bytes: &[u8]) -> &[u8] {
    &bytes[1 + bytes.iter().take_while(|byte| **byte >= 0x80).count()..]
}

/// A frame's start, and the entry or block that it ends with.
fn split(frame: &[u8]) -> Option<(&[u8], &[u8])> {
    match frame {
        [RECORD, key_len, ..] => frame.split_at_checked(2 + usize::from(*key_len)),
        [ENTRY, ..] => Some(frame.split_at(1)),
        _ => None,
    }
}

fn to_backup(input: &[u8]) -> Vec<u8> {
    let mut backup = b"retide\0B".to_vec();
    for (frame, number) in pieces(input, SEPARATOR).zip(1..) {
        let whole = |(start, inner): (&[u8], &[u8])| [start, &varint(inner.len() + 16), &sealed(inner)].concat();
        let frame = sealed(&[&b"RTF\x01"[..], &varint(number), &split(frame).map_or(frame.to_vec(), whole)].concat());
        backup.extend((frame.len() as u64).to_le_bytes().into_iter().chain(frame));
    }
    backup
}

fn from_backup(backup: &[u8]) -> Vec<u8> {
    let (mut frames, mut rest) = (Vec::new(), &backup[8..]);
    while let Some((len, after)) = rest.split_first_chunk() {
        let frame;
        (frame, rest) = after.split_at(u64::from_le_bytes(*len) as usize);
        let frame = past_varint(&unsealed(frame)[4..]);
        frames
            .push(split(frame).map_or(frame.to_vec(), |(start, inner)| [start, unsealed(past_varint(inner))].concat()));
    }
    let input = frames.join(SEPARATOR);
    assert_eq!(to_backup(&input), backup);
    input
}

/// A store in which even a short history has checkpoints.
async fn open() -> Result<Store> {
    let tuning = Tuning { checkpoint_work: 5, busy_checkpoint_work: 125, ..Tuning::TINY };
    Ok(retide_store::Options::new().tuning(tuning).open("memory:").await?)
}

async fn small_backup(choice: u8, keep: u64) -> Result<Vec<u8>> {
    let table = Table::create(&open().await?, "t", &jobs::job(choice)).await?;
    table.post(Post::new(BODY).idempotency_key("first")).await?;
    table.advance(42).await?;
    table.post(Post::new("id,k,t,v\ne,k,45,1\n").atomic(true)).await?;
    table.trim(Keep::Last(keep)).await?;
    table.backup(FILE.path()).await?;
    Ok(std::fs::read(FILE.path()).unwrap())
}

fn backups() -> Vec<Vec<u8>> {
    let names = ["whole-v1", "trimmed-v1", "whole-v2", "trimmed-v2"];
    let golden = names.map(|name| seeds::file(&format!("crates/table/tests/golden/{name}.backup")));
    let small = [1, 2, 6].into_iter().flat_map(|job| [1, 9].map(|keep| block_on(small_backup(job, keep)).unwrap()));
    golden.into_iter().chain(small).map(|backup| from_backup(&backup)).collect()
}

async fn read(table: &Table) -> Result<()> {
    let (json, status) = (Json::new(table), table.status().await?);
    json.status(&status);
    let rows = table.rows(Query::new()).await?.collect().await?;
    json.rows(&rows);
    let mut changes = table.changes(status.trimmed_through).await?;
    while let Some(outcome) = changes.next().await? {
        json.outcome(&outcome);
    }
    let mut rejects = table.rejects(0).await?;
    while let Some(page) = rejects.next_page().await? {
        json.rejects(&page);
    }
    let _ = table.stored_groups(status.version.min(2)).await;
    let Some(row) = rows.first() else { return Ok(()) };
    table.rows(Query::new().key(row.key.clone()).from(row.start).to(row.end)).await?.collect().await?;
    table.rows(Query::new().as_of(status.version - 1)).await?.collect().await?;
    json.explanation(&table.explain(row.key.clone(), row.start).await?);
    Ok(())
}

async fn restore_and_use() -> Result<()> {
    let table = Table::restore(&open().await?, FILE.path(), None).await?;
    let _ = (read(&table).await, table.verify().await);
    table.post(Post::new(BODY).idempotency_key("first")).await?;
    table.post(Post::new(BODY)).await?;
    table.advance(1 << 51).await?;
    Ok(())
}

libfuzzer_sys::fuzz_target!(
    init: seeds::plant(backups),
    |bytes: &[u8]| {
        std::fs::write(FILE.path(), to_backup(bytes)).unwrap();
        let _ = block_on(restore_and_use());
    }
);
