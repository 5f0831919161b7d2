//! Reads and writes the frames of a backup file.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Write};
use std::path::Path;

use retide_formats::internal::WholeFile;

use super::overflow::is_overflow;
use crate::format::envelope::{self, Fault, Kind};
use crate::format::v1::{BACKUP_MAGIC, Frame};
use crate::log::Bookmark;
use crate::{Error, Result, format};

/// Writes a file that appears whole or not at all.
pub(super) struct FrameWriter {
    file: BufWriter<WholeFile>,
    name: String,
    frames_written: u64,
}

fn unwritable(name: &str, error: &std::io::Error) -> Error {
    retide_formats::Error::writing(name, error).into()
}

impl FrameWriter {
    pub fn create(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut file = BufWriter::new(WholeFile::create(path).map_err(|error| unwritable(&name, &error))?);
        file.write_all(BACKUP_MAGIC).map_err(|error| unwritable(&name, &error))?;
        Ok(Self { file, name, frames_written: 0 })
    }

    pub fn write(&mut self, frame: Frame) -> Result<()> {
        self.frames_written += 1;
        let bytes = envelope::seal(Kind::Frame, &(self.frames_written, frame));
        let length = (bytes.len() as u64).to_le_bytes();
        let written = self.file.write_all(&length).and_then(|()| self.file.write_all(&bytes));
        written.map_err(|error| unwritable(&self.name, &error))
    }

    pub fn finish(self) -> Result<()> {
        let committed = self.file.into_inner().map_err(Into::into).and_then(WholeFile::commit_durably);
        committed.map_err(|error| unwritable(&self.name, &error))
    }
}

pub(super) struct FrameReader {
    file: BufReader<File>,
    name: String,
    frames_read: u64,
}

impl FrameReader {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| retide_formats::Error::reading(&name, error))?;
        let mut reader = Self { file: BufReader::new(file), name, frames_read: 0 };
        if reader.read_up_to(BACKUP_MAGIC.len() as u64)? != BACKUP_MAGIC {
            let message = format!("{} is not a backup of a table; retide table backup makes one", reader.name);
            return Err(Error::new("invalid", message));
        }
        Ok(reader)
    }

    /// It allocates only for what the file really has, so a damaged length does no harm.
    fn read_up_to(&mut self, length: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = self.file.by_ref().take(length).read_to_end(&mut bytes);
        read.map_err(|error| retide_formats::Error::reading(&self.name, error))?;
        Ok(bytes)
    }

    /// The error about the frame that was read last.
    pub fn error(&self, fault: Fault) -> Error {
        fault.of(format_args!("frame {} of the backup {}", self.frames_read, self.name), "use another copy")
    }

    pub fn next(&mut self) -> Result<Frame> {
        let length = self.read_up_to(8)?.try_into().map_or(0, u64::from_le_bytes);
        let bytes = self.read_up_to(length)?;
        self.frames_read += 1;
        if bytes.len() as u64 != length {
            return Err(self.error(Fault::Damaged));
        }
        match envelope::open::<(u64, Frame)>(Kind::Frame, &bytes) {
            Ok((number, frame)) if number == self.frames_read => Ok(frame),
            Ok(_) => Err(self.error(Fault::Damaged)),
            Err(fault) => Err(self.error(fault)),
        }
    }

    /// Checks the whole file, and returns its last version.
    ///
    /// A restore acts on the floor that the head gives, so the entries must go on from there without a gap.
    pub fn check(mut self) -> Result<u64> {
        let Frame::Head { floor, .. } = self.next()? else { return Err(self.error(Fault::Damaged)) };
        let mut reached = Bookmark::unchecked(floor);
        let mut snapshot = None;
        let mut overflow_parts = 0;
        loop {
            match self.next()? {
                Frame::Block(key, _) => overflow_parts += u64::from(is_overflow(&key)),
                Frame::Snapshot(header, _) => snapshot = Some(header.version),
                Frame::Entry(entry) => {
                    let version = reached.version.saturating_add(1);
                    let entry = format::open_entry(version, &entry).map_err(|fault| self.error(fault))?;
                    let named_parts = entry.overflow.map_or(0, |(overflow, _)| overflow.parts);
                    if reached.contradicts(entry.commit.previous) || overflow_parts != named_parts {
                        return Err(self.error(Fault::Damaged));
                    }
                    reached = entry.commit.header.bookmark();
                    overflow_parts = 0;
                }
                Frame::End { last } if last == reached.version && last > floor && snapshot <= Some(last) => {
                    return Ok(last);
                }
                Frame::End { .. } | Frame::Head { .. } => return Err(self.error(Fault::Damaged)),
            }
        }
    }
}
