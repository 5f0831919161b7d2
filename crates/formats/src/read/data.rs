//! Opens an input, and undoes its compression and UTF-16.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::block::Positioned;
#[cfg(feature = "parquet")]
use super::frame::Frame;

pub(super) type Stream = Box<dyn Read + Send>;
/// A stream of Arrow batches.
#[cfg(feature = "parquet")]
pub type Batches = Box<dyn arrow_array::RecordBatchReader + Send>;

/// An input: bytes in any format, or Arrow.
pub enum Data {
    /// A file, which may be a named pipe.
    Path(PathBuf),
    /// A stream, with its name for messages.
    Stream(String, Box<dyn Read + Send>),
    /// Bytes in memory, with their name for messages.
    Bytes(String, Arc<[u8]>),
    /// A stream of Arrow batches, with its name for messages.
    #[cfg(feature = "parquet")]
    Batches(String, Batches),
    /// Arrow batches in memory, with their name for messages.
    #[cfg(feature = "parquet")]
    Frame(String, Frame),
}

impl Data {
    /// Its name for messages.
    pub fn name(&self) -> String {
        match self {
            Self::Path(path) => path.display().to_string(),
            Self::Stream(name, _) | Self::Bytes(name, _) => name.clone(),
            #[cfg(feature = "parquet")]
            Self::Batches(name, _) | Self::Frame(name, _) => name.clone(),
        }
    }

    /// The same input from its start, if it can be read more than once.
    pub fn reopen(&self) -> Option<Self> {
        match self {
            Self::Bytes(name, bytes) => Some(Self::Bytes(name.clone(), Arc::clone(bytes))),
            #[cfg(feature = "parquet")]
            Self::Frame(name, frame) => Some(Self::Frame(name.clone(), frame.clone())),
            _ => self.file().map(|path| Self::Path(path.into())),
        }
    }

    /// Its path, if it is a plain file: one that can be read again, and never keeps a reader waiting.
    pub fn file(&self) -> Option<&Path> {
        if let Self::Path(path) = self { Some(&**path).filter(|path| path.is_file()) } else { None }
    }
}

pub(super) enum Text {
    Stream(Stream),
    /// A plain file that needs no decoding.
    File(Positioned),
}

pub(super) enum Opened {
    /// UTF-8 or a legacy encoding, without a byte order mark.
    Text(Text),
    Parquet(Stream),
    /// A zip archive, which may be a workbook.
    Zip(Stream),
    #[cfg(feature = "parquet")]
    Batches(Batches),
    #[cfg(feature = "parquet")]
    Frame(Frame),
}

struct Counted(Stream, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        self.1.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}

/// The first four bytes. It stops at a line break, so that a short first line on a pipe is not held up.
fn peek(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while head.len() < 4 && (head.len() < 2 || head.last() != Some(&b'\n')) {
        if stream.by_ref().take(1).read_to_end(&mut head)? == 0 {
            break;
        }
    }
    Ok(head)
}

#[cfg(feature = "compression")]
fn unpacked(packed: Stream, is_gzip: bool) -> io::Result<Stream> {
    Ok(if is_gzip {
        Box::new(flate2::read::MultiGzDecoder::new(packed))
    } else {
        Box::new(Zstd(zstd::Decoder::new(packed)?))
    })
}

/// Gives a remedy for a frame that asks for more memory than the decoder allows.
#[cfg(feature = "compression")]
struct Zstd<R>(R);

#[cfg(feature = "compression")]
impl<R: Read> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            if error.to_string().contains("too much memory") {
                io::Error::other("its zstd window is larger than 128 MiB; pipe it through zstd -dc --long=31")
            } else {
                error
            }
        })
    }
}

#[cfg(not(feature = "compression"))]
fn unpacked(_: Stream, _: bool) -> io::Result<Stream> {
    Err(io::Error::other("this build lacks the compression feature"))
}

/// Text is decoded from `encoding`, unless it has a byte order mark.
pub(super) fn open(data: Data, encoding: Option<&'static Encoding>, bytes_read: &Arc<AtomicU64>) -> io::Result<Opened> {
    let mut plain_file = None;
    let raw: Stream = match data {
        Data::Path(path) => {
            let file = Arc::new(File::open(path)?);
            plain_file = file.metadata()?.is_file().then(|| Arc::clone(&file));
            Box::new(file)
        }
        Data::Stream(_, stream) => stream,
        Data::Bytes(_, bytes) => Box::new(Cursor::new(bytes)),
        #[cfg(feature = "parquet")]
        Data::Frame(_, frame) => return Ok(Opened::Frame(frame)),
        #[cfg(feature = "parquet")]
        Data::Batches(_, batches) => return Ok(Opened::Batches(batches)),
    };
    let mut stream: Stream = Box::new(Counted(raw, Arc::clone(bytes_read)));
    let unsupported = |what: &str| Err(io::Error::other(what.to_owned()));
    // A download is sometimes compressed twice.
    for _ in 0..3 {
        let head = peek(&mut stream)?;
        let kept = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&head).to_vec();
        let kept_len = kept.len();
        let whole: Stream = Box::new(Cursor::new(kept).chain(stream));
        let has_utf8_mark = kept_len < head.len();
        let decoded = |encoding, whole| {
            DecodeReaderBytesBuilder::new().encoding(Some(encoding)).bom_override(true).strip_bom(true).build(whole)
        };
        let is_gzip = head.starts_with(&[0x1f, 0x8b]);
        if is_gzip || matches!(head[..], [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18]) {
            stream = unpacked(whole, is_gzip)?;
            plain_file = None;
            continue;
        }
        return match head[..] {
            [b'P', b'A', b'R', b'1'] => Ok(Opened::Parquet(whole)),
            [b'P', b'K', 3, 4] => Ok(Opened::Zip(whole)),
            [0xd0, 0xcf, 0x11, 0xe0] => {
                unsupported("it is an old .xls workbook, or one with a password; save it as a plain .xlsx, or as CSV")
            }
            [b'B', b'Z', b'h', b'1'..=b'9'] | [0xfd, b'7', b'z', b'X'] | [4, 0x22, 0x4d, 0x18] => {
                unsupported("only gzip and zstd are unpacked; pipe it through its own decompressor")
            }
            [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => unsupported("it is UTF-32; save it as UTF-8"),
            _ if let Some(encoding) = encoding.filter(|encoding| *encoding != UTF_8 && !has_utf8_mark) => {
                Ok(Opened::Text(Text::Stream(Box::new(decoded(encoding, whole)))))
            }
            [0xff, 0xfe, ..] | [1..=0x7f, 0, 1..=0x7f, 0] => {
                Ok(Opened::Text(Text::Stream(Box::new(decoded(UTF_16LE, whole)))))
            }
            [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, 1..=0x7f] => {
                Ok(Opened::Text(Text::Stream(Box::new(decoded(UTF_16BE, whole)))))
            }
            _ if let Some(file) = plain_file => {
                bytes_read.fetch_sub(kept_len as u64, Ordering::Relaxed);
                let (position, bytes_read) = ((head.len() - kept_len) as u64, Arc::clone(bytes_read));
                Ok(Opened::Text(Text::File(Positioned { file, position, bytes_read })))
            }
            _ => Ok(Opened::Text(Text::Stream(whole))),
        };
    }
    unsupported("it is compressed three times over; unpack it first")
}

/// Whether `packed` comes to more than `most` bytes. It unpacks no further, and leaves any fault for a reader to name.
pub fn unpacks_past(packed: Arc<[u8]>, most: u64) -> bool {
    let data = Data::Bytes(String::new(), packed);
    let stream = match open(data, None, &Arc::default()) {
        Ok(Opened::Text(Text::Stream(stream)) | Opened::Parquet(stream)) => stream,
        #[cfg(feature = "xlsx")]
        Ok(Opened::Zip(stream)) => return super::workbook::unpacks_past(stream, most),
        _ => return false,
    };
    io::copy(&mut stream.take(most + 1), &mut io::sink()).is_ok_and(|len| len > most)
}
