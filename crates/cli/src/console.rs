//! Standard input, output and error.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use retide_formats::Error;
use retide_formats::internal::printable;

/// Writes a line to standard error. If that is closed, there is nobody to tell.
pub fn say(line: &str) {
    let _ = io::stderr().write_all(format!("{}\n", printable(line)).as_bytes());
}

pub fn write(pieces: &[&[u8]]) -> Result<(), Error> {
    let mut stdout = io::stdout().lock();
    let written = pieces.iter().try_for_each(|piece| stdout.write_all(piece)).and_then(|()| stdout.flush());
    written.map_err(|error| Error::writing("standard output", &error))
}

/// A file, or standard input for `-`, with its name for messages.
pub fn open(path: &Path) -> Result<(String, Box<dyn Read + Send>), Error> {
    if path == "-" {
        return Ok(("stdin".into(), Box::new(io::stdin())));
    }
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| Error::reading(&name, error))?;
    Ok((name, Box::new(file)))
}

/// The name and content of a JSON document, which is held whole.
pub fn read_document(path: &Path) -> Result<(String, Vec<u8>), Error> {
    const MAX_BYTES: u64 = 1 << 30;
    let (name, input) = open(path)?;
    let mut content = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut content).map_err(|error| Error::reading(&name, error))?;
    if content.len() as u64 > MAX_BYTES {
        return Err(Error::reading(&name, "it is larger than 1 GiB; retide stream takes commands a line at a time"));
    }
    Ok((name, content))
}

/// Puts an input's name before an error that starts with a line number.
pub fn in_file(name: &str, error: Error) -> Error {
    let message = error.to_string();
    if message.starts_with(|c: char| c.is_ascii_digit()) {
        Error::new(error.code(), format!("{name}:{message}"))
    } else {
        error
    }
}

/// The Parquet decoder panics on some corrupt files. The reader turns that into an error, which is all the user needs.
pub fn quieten_decoder_panics() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !retide_formats::internal::is_decoding() {
            usual(panic);
        }
    }));
}
