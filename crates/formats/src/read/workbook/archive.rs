//! Checks the size of a workbook, which is a zip archive, before the library unpacks any of it into memory.

use std::io::{self, Cursor, Read};

use zip::ZipArchive;

const MIB: u64 = 1 << 20;
const MAX_PACKED_BYTES: u64 = 256 * MIB;
pub(super) const MAX_UNPACKED_BYTES: u64 = 512 * MIB;
/// The library holds the parts whose names end so in memory, where they take several times their size.
const MAX_PART_BYTES: [(&str, u64); 5] = [
    ("sharedstrings.xml", 128 * MIB),
    ("styles.xml", 16 * MIB),
    ("workbook.xml", 16 * MIB),
    ("workbook.xml.rels", 16 * MIB),
    ("theme1.xml", 16 * MIB),
];

pub(super) fn too_large(what: &str, limit: u64) -> io::Error {
    let cause = format!("{what} larger than {} MiB; save the sheet as CSV", limit / MIB);
    io::Error::new(io::ErrorKind::FileTooLarge, cause)
}

/// A zip archive has its index at its end, so it is read whole.
pub(super) fn load(stream: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if stream.take(MAX_PACKED_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_PACKED_BYTES {
        return Err(too_large("the workbook is", MAX_PACKED_BYTES));
    }
    Ok(bytes)
}

/// Fails unless `bytes` are a workbook that unpacks to at most `most` bytes, and whose checksums hold.
pub(super) fn check(bytes: &[u8], most: u64) -> io::Result<()> {
    let damaged = |error: &dyn std::error::Error| io::Error::other(format!("its zip archive is damaged: {error}"));
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(|error| damaged(&error))?;
    let mut left = most;
    let mut is_workbook = false;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(|error| damaged(&error))?;
        let name = String::from_utf8_lossy(part.name_raw()).to_lowercase();
        let size = part.size();
        is_workbook |= name.contains("workbook") && name.ends_with(".xml");
        if let Some((own, limit)) = MAX_PART_BYTES.iter().find(|(own, limit)| name.ends_with(own) && size > *limit) {
            return Err(too_large(&format!("the workbook's {own} is"), *limit));
        }
        left = left.checked_sub(size).ok_or_else(|| too_large("unpacked, the workbook is", most))?;
        // The size is only what the archive claims.
        if io::copy(&mut part.take(size + 1), &mut io::sink()).map_err(|error| damaged(&error))? != size {
            return Err(io::Error::other("its zip archive is damaged: a part is not of the size that it claims"));
        }
    }
    if !is_workbook {
        return Err(io::Error::other(
            "it is a zip archive but no .xlsx workbook; unpack it, or save it as .xlsx or CSV",
        ));
    }
    Ok(())
}
