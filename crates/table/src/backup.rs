//! A table in one file, which any backend can take back. `docs/storage.md` has the layout.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Write};
use std::path::Path;

use retide_formats::internal::WholeFile;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::commit::Standing;
use crate::definition::Definition;
use crate::envelope::{self, Fault, Kind};
use crate::shelf::{BY_END, BY_KEY, DEFINITION, Image, NOTES, REJECTS, Shelf};
use crate::table::{RESTORING, end_restoring, topic_name};
use crate::writer::State;
use crate::{Error, Keep, Result, Store, Table, busy};

const MAGIC: &[u8; 8] = b"retide\0B";
const BATCH_BYTES: usize = 8 << 20;
const BATCH_ITEMS: usize = 5000;

#[derive(Serialize, Deserialize)]
enum Frame {
    /// The history through the version `floor` was trimmed.
    Head {
        name: String,
        definition: Definition,
        floor: u64,
    },
    /// Its key has no topic id.
    Record(ByteBuf, ByteBuf),
    Snapshot(Standing, ByteBuf),
    Entry(ByteBuf),
    End {
        last: u64,
    },
}

struct Frames {
    file: BufReader<File>,
    name: String,
    /// How many have been read. Each has its number, so that none can be lost or moved.
    count: u64,
}

impl Frames {
    fn open(path: &Path) -> Result<Self> {
        let (name, mut magic) = (path.display().to_string(), Vec::new());
        let unreadable = |error| retide_formats::Error::reading(&name, error);
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
        file.by_ref().take(8).read_to_end(&mut magic).map_err(unreadable)?;
        match magic == MAGIC {
            true => Ok(Self { file, name, count: 0 }),
            false => {
                Err(Error::new("invalid", format!("{name} is not a backup of a table; retide table backup makes one")))
            }
        }
    }

    fn fault(&self, fault: Fault) -> Error {
        fault.of(format_args!("frame {} of the backup {}", self.count, self.name), "use another copy")
    }

    fn next(&mut self) -> Result<Frame> {
        // Reading no more than is there keeps a length that lies harmless.
        let mut take = |len: u64| {
            let mut bytes = Vec::new();
            let read = self.file.by_ref().take(len).read_to_end(&mut bytes);
            read.map(|_| bytes).map_err(|error| retide_formats::Error::reading(&self.name, error))
        };
        let len = take(8)?.try_into().map_or(0, u64::from_le_bytes);
        let bytes = Some(take(len)?).filter(|bytes| bytes.len() as u64 == len).unwrap_or_default();
        let frame = envelope::open::<(u64, Frame)>(Kind::Frame, &bytes);
        self.count += 1;
        frame
            .and_then(|(number, frame)| (number == self.count).then_some(frame).ok_or(Fault::Damaged))
            .map_err(|fault| self.fault(fault))
    }

    /// Reads them all, and gives the last version. A restore acts on the head's floor, so the rest must bear it out.
    fn check(&mut self) -> Result<u64> {
        let Frame::Head { floor, .. } = self.next()? else { return Err(self.fault(Fault::Damaged)) };
        let (mut version, mut snapshot) = (floor, None);
        loop {
            match self.next()? {
                Frame::Record(..) => {}
                Frame::Snapshot(standing, _) => snapshot = Some(standing.version),
                Frame::Entry(entry) => {
                    let standing: Standing = envelope::open(Kind::Commit, &entry).map_err(|fault| self.fault(fault))?;
                    if version.checked_add(1) != Some(standing.version) {
                        break;
                    }
                    version = standing.version;
                }
                Frame::End { last } if last == version && last > floor && snapshot <= Some(last) => return Ok(last),
                Frame::End { .. } | Frame::Head { .. } => break,
            }
        }
        Err(self.fault(Fault::Damaged))
    }
}

impl Table {
    /// Writes the table, its archived history included, to a file that appears whole or not at all.
    /// Others may go on writing. It gives the last version in the file.
    pub async fn backup(&self, path: impl AsRef<Path>) -> Result<u64> {
        let (shelf, name) = (&self.0.shelf, path.as_ref().display().to_string());
        let unwritable = |error| retide_formats::Error::writing(&name, &error);
        let (mut file, mut count) = (BufWriter::new(WholeFile::create(path.as_ref()).map_err(unwritable)?), 0_u64);
        file.write_all(MAGIC).map_err(unwritable)?;
        let mut write = |frame: Frame| {
            count += 1;
            let bytes = envelope::seal(Kind::Frame, &(count, frame));
            file.write_all(&(bytes.len() as u64).to_le_bytes())
                .and_then(|()| file.write_all(&bytes))
                .map_err(unwritable)
        };
        let (floor, state) = (self.info().await?.earliest_cursor(), State::earliest(self).await?);
        write(Frame::Head { name: self.name().into(), definition: self.0.compiled.definition.clone(), floor })?;
        // A whole log gives everything else again.
        if floor > 0 {
            for letter in [BY_END, BY_KEY, NOTES, REJECTS] {
                let (mut from, to) = (shelf.key(letter, &[]), shelf.key_after(letter, &[]));
                while let page @ [_, ..] = &shelf.page(&mut from, &to, 64).await?[..] {
                    for record in page {
                        shelf.open::<()>(record)?;
                        write(Frame::Record(record.0[8..].to_vec().into(), record.1.clone().into()))?;
                    }
                }
            }
            write(Frame::Snapshot(state.standing.clone(), busy(true, || state.journal.snapshot())?.into()))?;
        }
        let last = self.version().await?;
        let mut commits = self.commits(floor, last);
        while let Some(entry) = commits.next_entry().await? {
            self.open_entry(&entry)?;
            write(Frame::Entry(entry.payload.into()))?;
        }
        write(Frame::End { last })?;
        file.into_inner().map_err(Into::into).and_then(WholeFile::commit_durably).map_err(unwritable)?;
        Ok(last)
    }

    /// Makes a table from a backup, under its old name or another. The whole file is checked first.
    /// After a crash or an error, the same call goes on.
    pub async fn restore(store: &Store, path: impl AsRef<Path>, name: Option<&str>) -> Result<Self> {
        let mut frames = Frames::open(path.as_ref())?;
        let last = busy(true, || frames.check())?;
        let mut frames = Frames::open(path.as_ref())?;
        let Frame::Head { name: old_name, definition, floor } = frames.next()? else {
            return Err(frames.fault(Fault::Damaged));
        };
        let name = name.unwrap_or(&old_name);
        let (topic, marker) = (store.topic(&topic_name(name)?), envelope::encode(&(definition.uid, floor, last)));
        let records = store.records(topic.name());
        let mut held = match topic.info().await? {
            None => records.put(&[(RESTORING, &marker)]).await.map(|()| 0)?,
            Some(info) if records.get(RESTORING).await?.as_ref() == Some(&marker) => info.last_seq,
            Some(_) => {
                return Err(Error::new(
                    "exists",
                    format!("table {name:?} exists; drop it, or restore under another name"),
                ));
            }
        };
        // A topic starts at 1, so the versions that were trimmed are held open by empty entries.
        while held < floor {
            held = topic.append_after(held, &vec![b""; (floor - held).min(10 * BATCH_ITEMS as u64) as usize]).await?;
        }
        let (mut version, mut entries, mut bytes) = (floor, Vec::new(), 0);
        loop {
            let frame = frames.next()?;
            if let Frame::Entry(entry) = &frame {
                version += 1;
                if version > held {
                    bytes += entry.len();
                    entries.push(entry.to_vec());
                }
            }
            if bytes >= BATCH_BYTES || entries.len() >= BATCH_ITEMS || matches!(frame, Frame::End { .. }) {
                (held, bytes) = (topic.append_after(held, &std::mem::take(&mut entries)).await?, 0);
            }
            if matches!(frame, Frame::End { .. }) {
                break;
            }
        }
        topic.trim(Keep::After(floor)).await?;

        let topic_id = topic.info().await?.unwrap_or_default().id;
        let table = Self::on(store, Shelf { records, topic_id, table: name.into() }, definition)?;
        table.restore_records(Frames::open(path.as_ref())?).await?;
        table.repair().await?;
        end_restoring(&table.0.shelf.records).await?;
        Ok(table)
    }

    async fn restore_records(&self, mut frames: Frames) -> Result<()> {
        let (shelf, mut records) = (&self.0.shelf, Vec::new());
        loop {
            match frames.next()? {
                Frame::Head { .. } => {}
                Frame::Record(key, value) if key.first() != Some(&DEFINITION) => {
                    records.push(([&shelf.topic_id.to_be_bytes(), &key[..]].concat(), value.into_vec()));
                    if records.len() >= 256 {
                        shelf.put(&std::mem::take(&mut records)).await?;
                    }
                }
                Frame::Snapshot(standing, bytes) => {
                    shelf.put(&records).await?;
                    shelf.put_image(Image::Spare, &standing, &bytes).await?;
                    return shelf.put_image(Image::Engine, &standing, &bytes).await;
                }
                _ => return Ok(()),
            }
        }
    }
}
