//! A file as a source.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use xxhash_rust::xxh3::xxh3_128;

use super::progress::{Progress, Seen, first_record, hold_back_open_end};
use super::run::{Handful, Run, in_background};
use super::tail::{EndsWaiting, Flags, Growing, node};
use super::{InputOptions, Origin, Parser};
use crate::commit::NoteKey;
use crate::{Result, Table, busy, envelope};

/// One pass over a file, on its own thread.
struct Pass {
    table: Table,
    options: InputOptions,
    path: PathBuf,
    /// Only if the file is followed.
    flags: Option<Arc<Flags>>,
    saved: Progress,
    parser: Option<Parser>,
    progress: Progress,
    has_ended: bool,
}

impl Pass {
    fn open(&self) -> Result<Parser> {
        let origin = match self.flags.clone() {
            None => Origin::File(self.path.clone()),
            Some(flags) => {
                let unreadable = |error| retide_formats::Error::reading(&self.path.display().to_string(), error);
                Origin::Growing(
                    self.path.clone(),
                    Box::new(Growing::open(self.path.clone(), flags).map_err(unreadable)?),
                )
            }
        };
        Parser::new(&self.table, &self.options, origin)
    }

    fn next(&mut self) -> Result<Option<Handful>> {
        let (mut lost, mut warnings) = (Vec::new(), Vec::new());
        while !self.has_ended {
            self.flags.iter().for_each(|flags| flags.waits.store(self.progress.records >= self.saved.records, SeqCst));
            let mut parser = self.parser.take().map_or_else(|| self.open(), Ok)?;
            let mut piece = parser.next()?;
            let seen = match &mut piece {
                Some(piece) => self.progress.skip(piece, &self.saved),
                None if self.progress.records < self.saved.records => Seen::Differs,
                None => Seen::Same,
            };
            if seen == Seen::Differs {
                warnings.push(format!(
                    "{} is not as it was when it was last read, so all of it is new",
                    self.path.display()
                ));
                (self.saved, self.progress) = Default::default();
                continue;
            }
            if let Some(piece) = &mut piece {
                if let Seen::Completed(place) = seen {
                    let cause = "this line was taken while it was still being written; send its correction";
                    lost.push(piece.reject(place, "cut-short", cause.into()));
                }
                let may_take = self.flags.as_ref().is_none_or(|flags| flags.was_replaced.load(SeqCst));
                if let Some(place) = hold_back_open_end(piece, may_take).filter(|_| may_take) {
                    let cause = "the last line has no line break and cannot be read, so it is left for the next ingest";
                    warnings.push(piece.reject(place, "unfinished", cause.into()).to_string());
                }
                self.progress.pass(piece);
            }
            let (bytes_read, is_old) = (parser.bytes_read(), piece.as_ref().is_some_and(|piece| piece.len() == 0));
            warnings.extend(parser.warnings.drain(..).filter(|_| !is_old && self.progress != self.saved));
            (self.parser, self.has_ended) = (Some(parser), piece.is_none());
            if !(is_old && lost.is_empty() && warnings.is_empty()) {
                let (piece, note) = (piece.map(|piece| piece.encoded()), envelope::encode(&self.progress));
                return Ok(Some(Handful { piece, lost, note, warnings, bytes_read }));
            }
        }
        Ok(None)
    }
}

impl Run<'_> {
    /// A file is known by its first record, together with its path or its node. `None` if it has no record yet.
    ///
    /// A first record with no line break may grow, so it is also noted under the path alone. That key comes second.
    fn identify(&self, path: &Path, metadata: &Metadata) -> Result<Option<(Vec<NoteKey>, NoteKey)>> {
        let mut parser = Parser::new(&self.table, &self.options, Origin::File(path.into()))?;
        let first =
            std::iter::from_fn(|| parser.next().transpose()).find_map(|piece| piece.map(first_record).transpose());
        let Some((first, is_open)) = first.transpose()? else { return Ok(None) };
        let name = path.canonicalize().unwrap_or_else(|_| path.into()).into_os_string().into_encoded_bytes();
        let key = |parts: &[&[u8]]| xxh3_128(&parts.join(&0)).to_le_bytes();
        let by_node = node(metadata).map(|node| key(&[b"node", &envelope::encode(&node), &first]));
        let open_start = key(&[b"open", &name]);
        let keys = [Some(key(&[b"path", &name, &first])), by_node, is_open.then_some(open_start)];
        Ok(Some((keys.into_iter().flatten().collect(), open_start)))
    }

    async fn read_file(&self, path: &Path, metadata: &Metadata) -> Result<()> {
        let behind = Arc::clone(&self.behind);
        let Some((keys, open_start)) = busy(true, || self.identify(path, metadata))? else { return Ok(()) };
        let (follows, note) = self.table.note(&keys).await?.unzip();
        let note = if note.is_some() { note } else { self.table.note(&[open_start]).await?.map(|(_, note)| note) };
        let saved =
            note.map(|note| postcard::from_bytes(&note).map_err(|_| self.table.malformed(follows.unwrap_or(0))));
        let (saved, guard) = (saved.transpose()?.unwrap_or_default(), EndsWaiting(Arc::default()));
        *guard.0.behind.lock() = Some(behind);
        let (table, options, flags) =
            (self.table.clone(), self.options.clone(), self.follows.then(|| Arc::clone(&guard.0)));
        let (parser, progress, has_ended) = Default::default();
        let mut pass = Pass { table, options, path: path.into(), flags, saved, parser, progress, has_ended };
        self.drain(in_background(move || pass.next())?, &keys, follows, (!self.follows).then_some(metadata.len())).await
    }

    pub(super) async fn file(&self, path: &Path) -> Result<()> {
        let mut last_read = None;
        while !self.is_interrupted() {
            let metadata = match path.metadata() {
                // It is being rotated.
                Err(_) if self.follows => None,
                found => {
                    Some(found.map_err(|error| retide_formats::Error::reading(&path.display().to_string(), error))?)
                }
            };
            let look = metadata.as_ref().map(|metadata| (node(metadata), metadata.len(), metadata.modified().ok()));
            match metadata.filter(|_| look != std::mem::replace(&mut last_read, look)) {
                Some(metadata) if !self.follows => return self.read_file(path, &metadata).await,
                Some(metadata) => self.read_file(path, &metadata).await?,
                None => self.idle().await?,
            }
        }
        Ok(())
    }
}
