//! Finds the file that was last read at a path in a table of format 1, which had positions but no pointers.

use std::path::Path;

use retide_formats::internal::Data;

use super::identity::Stored;
use super::rotated::neighbours;
use super::{FileInput, FileState, Look, Role, first_record};
use crate::Result;
use crate::source::Context;

/// The look and the first readable record of the newest rotated file that reaches a position stored under `home`.
/// `None` if the file that is at `home` now has such a position.
pub(crate) async fn last_rotated(context: &Context<'_>, home: &Path, look: Look) -> Result<Option<(Look, u64)>> {
    // Nothing says that a file which cannot be listed or read ever had the path.
    let Ok(mut rotated) = neighbours(home, home, None) else { return Ok(None) };
    rotated.retain(|neighbour| neighbour.may_be_rotated());
    if rotated.is_empty() {
        return Ok(None);
    }
    let newest_first = rotated.into_iter().rev().map(|neighbour| (neighbour.path, neighbour.look));
    for (path, look) in [(home.into(), look)].into_iter().chain(newest_first) {
        let Ok(Some(first)) = first_record(context, Data::Path(path.clone())) else { continue };
        let (role, state) = (Role::Rotated, FileState::default());
        let input =
            FileInput { path, named_path: home.into(), home: home.into(), open: None, look, first, role, state };
        let Some(stored) = Stored::under(context, &[input.key_at(home)]).await? else { continue };
        let is_rotated =
            input.path != home && input.reach(context, &stored.position).is_ok_and(|reach| reach.is_reached());
        return Ok(input.first.readable.filter(|_| is_rotated).map(|first| (look, first)));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use xxhash_rust::xxh3::xxh3_64_with_seed;

    use super::super::identity::{bytes, key};
    use crate::format::envelope;
    use crate::format::v1::FilePosition;
    use crate::writer::{Request, Submission};
    use crate::{Ingest, Result, Store, Table};

    #[tokio::test]
    async fn the_rest_of_a_file_with_a_position_of_format_1_is_read_after_its_rotation() -> Result<()> {
        for is_read_before_rotation in [false, true] {
            let job = serde_json::json!({"time": "t", "tumbling": "10", "store_fields": "used"});
            let table =
                Table::create(&Store::open("memory:").await?, "t", &serde_json::from_value(job).unwrap()).await?;
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().canonicalize().unwrap().join("a.log");
            let position = FilePosition { records: 1, digest: xxh3_64_with_seed(b"1", 0), unterminated: None };
            let mut submission = Submission::default();
            submission.metadata.push((key(&[b"path", bytes(&path), b"1"]), envelope::encode(&position)));
            table.commit(&Request { submissions: &[submission], ..Request::default() }).await?;

            fs::write(path.with_extension("log.2"), "t\n0\n").unwrap();
            fs::write(&path, "t\n1\n").unwrap();
            if is_read_before_rotation {
                assert_eq!(table.ingest(Ingest::new().file(&path)).await?.applied, 0);
            }
            fs::write(path.with_extension("log.1"), "t\n1\n2\n3\n").unwrap();
            fs::write(&path, "t\n4\n").unwrap();
            assert_eq!(table.ingest(Ingest::new().file(&path)).await?.applied, 3);
            assert_eq!(table.ingest(Ingest::new().file(&path)).await?.written, 0);
        }
        Ok(())
    }
}
