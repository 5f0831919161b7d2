//! Cuts a stream of text into runs of whole records, in bounded memory.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use super::block::Positioned;
use super::data::Text;
use super::json_frame::Framer;
use super::legacy::{Encoding, LEGACY_WARNING};
use super::{Block, Body, Chunk, Claim, Fault, Input, MAX_RECORD_BYTES, count_lines, csv};

/// How much of a record that is too long is kept, to show which one it was.
pub(super) const KEPT_OF_OVERSIZE: usize = 1024;

pub(super) enum Framing {
    Lines,
    Csv(u8),
    Elements(Framer),
}

pub(super) struct Chunker {
    text: Text,
    chunk_bytes: usize,
    /// Read, but not yet handed out.
    pub carry: Vec<u8>,
    /// Whether `carry` may hold whole records, which a pipe must not keep waiting.
    carry_unseen: bool,
    pub ended: bool,
    /// Whether lines end in a lone CR, as Excel for Mac saves them.
    pub lone_cr: bool,
    pub encoding: Encoding,
    pub framing: Framing,
}

impl Chunker {
    pub fn new(text: Text, chunk_bytes: usize) -> Self {
        Self {
            text,
            chunk_bytes,
            carry: Vec::new(),
            carry_unseen: true,
            ended: false,
            lone_cr: false,
            encoding: Encoding::Utf8,
            framing: Framing::Lines,
        }
    }

    /// Reads once into `buffer` after its first `len` bytes, and gives the new length.
    fn read(&mut self, buffer: &mut Vec<u8>, len: usize) -> io::Result<usize> {
        // Reading more for a longer record keeps the work of looking for its end linear.
        let end = len + self.chunk_bytes.max(len.min(1 << 20));
        if buffer.len() < end {
            buffer.resize(end, 0);
        }
        let read = loop {
            let read = match &mut self.text {
                Text::Stream(stream) => stream.read(&mut buffer[len..end]),
                Text::File(file) => file.read(&mut buffer[len..end]),
            };
            match read {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        self.ended = read == 0;
        if self.lone_cr {
            replace_cr(&mut buffer[len..len + read]);
        }
        Ok(len + read)
    }

    /// Reads more into `carry`.
    pub fn fill(&mut self) -> io::Result<()> {
        let mut carry = std::mem::take(&mut self.carry);
        let len = carry.len();
        let len = self.read(&mut carry, len)?;
        carry.truncate(len);
        self.carry = carry;
        Ok(())
    }

    /// The file, if its blocks can be cut as they are.
    fn plain_file(&self) -> Option<&Positioned> {
        let can_be_cut = !self.lone_cr && !self.ended && !matches!(self.framing, Framing::Elements(_));
        if let Text::File(file) = &self.text { Some(file).filter(|_| can_be_cut) } else { None }
    }

    pub fn claim(&self, ahead: u64) -> Option<Claim> {
        self.plain_file()?.claim(ahead, self.chunk_bytes, self.carry.len())
    }

    pub fn next(&mut self, input: &Arc<Input>, block: Block) -> io::Result<Option<Chunk>> {
        if let Some(continuation) = self.plain_file().and_then(|file| file.continuation(&block, self.carry.len()))
            && let (cut @ 1.., body) = self.cut(&block.buffer[continuation.clone()])
            && let Text::File(file) = &mut self.text
        {
            file.advance(continuation.len() - self.carry.len());
            self.carry.clear();
            return Ok(Some(self.chunk(input, block.buffer, continuation, cut, body)));
        }
        let (mut buffer, mut len) = (block.buffer, self.carry.len());
        if buffer.len() < len {
            buffer.resize(len, 0);
        }
        buffer[..len].copy_from_slice(&self.carry);
        self.carry.clear();
        let mut unseen = std::mem::take(&mut self.carry_unseen);
        let (cut, body) = loop {
            if !std::mem::take(&mut unseen) && !self.ended {
                len = self.read(&mut buffer, len)?;
            }
            match self.cut(&buffer[..len]) {
                (0, Body::Refused(fault, lines)) => break (0, Body::Refused(fault, lines)),
                (0, _) if self.ended => return Ok(None),
                (0, _) if len > MAX_RECORD_BYTES => return self.skip_oversize(input, buffer, len).map(Some),
                (0, _) => {}
                found => break found,
            }
        };
        Ok(Some(self.chunk(input, buffer, 0..len, cut, body)))
    }

    /// Makes a chunk of the first `cut` bytes in the range `read` of `buffer`. The rest is carried over.
    fn chunk(&mut self, input: &Arc<Input>, buffer: Vec<u8>, read: Range<usize>, cut: usize, body: Body) -> Chunk {
        self.carry.extend_from_slice(&buffer[read.start + cut..read.end]);
        self.carry_unseen = cut >= csv::ENOUGH_BYTES;
        let mut chunk = Chunk { buffer, text: read.start..read.start + cut, ..Chunk::of(input, body) };
        let was_legacy = self.encoding == Encoding::Legacy;
        chunk.encoding_doubt = self.encoding.find_misfit(chunk.bytes());
        if let Some((decoded, line)) = self.encoding.decode(chunk.bytes()) {
            chunk.text = 0..decoded.len();
            chunk.buffer = decoded;
            chunk.is_legacy = true;
            chunk.encoding_doubt = (!was_legacy).then_some((line, LEGACY_WARNING));
        }
        chunk
    }

    /// How many of `bytes` are whole records.
    fn cut(&mut self, bytes: &[u8]) -> (usize, Body) {
        match &mut self.framing {
            Framing::Elements(framer) => framer.cut(bytes, self.ended),
            Framing::Csv(separator) => (csv::whole_records(bytes, *separator, self.ended), Body::Lines),
            Framing::Lines if self.ended => (bytes.len(), Body::Lines),
            Framing::Lines => (memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1), Body::Lines),
        }
    }

    /// Reads past the record that starts `buffer`, keeping only its first bytes.
    fn skip_oversize(&mut self, input: &Arc<Input>, mut buffer: Vec<u8>, mut len: usize) -> io::Result<Chunk> {
        let (kept, mut lines) = (buffer[..KEPT_OF_OVERSIZE].to_vec(), 0);
        loop {
            let end = match &mut self.framing {
                Framing::Elements(framer) => framer.skip(&buffer[..len]),
                _ => memchr::memchr(b'\n', &buffer[..len]).map(|at| at + 1),
            };
            lines += count_lines(&buffer[..end.unwrap_or(len)]);
            if end.is_some() || self.ended {
                self.carry.extend_from_slice(&buffer[end.unwrap_or(len)..len]);
                self.carry_unseen = true;
                let body = Body::Refused(Fault::too_long(), lines);
                return Ok(Chunk { text: 0..kept.len(), buffer: kept, ..Chunk::of(input, body) });
            }
            len = self.read(&mut buffer, 0)?;
        }
    }
}

pub(super) fn replace_cr(bytes: &mut [u8]) {
    bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
}
