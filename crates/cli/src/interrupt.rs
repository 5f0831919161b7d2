//! Signals that ask the command to stop.

use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// A flag that the first signal sets. A second one ends the process at once.
///
/// It is set in the handler itself. Ctrl-C also ends whatever feeds the pipe, and the end of input
/// that follows must not be taken for a real one.
pub fn flag() -> Arc<AtomicBool> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        let on_second = flag::register_conditional_shutdown(signal, 130, Arc::clone(&interrupted));
        let on_first = flag::register(signal, Arc::clone(&interrupted));
        if let Err(error) = on_second.and(on_first) {
            tracing::warn!(signal, %error, "cannot handle a signal, so it will end the command at once");
        }
    }
    survive_file_size_limit();
    interrupted
}

/// Makes a write past the limit on file size fail like a full disk, so that its file is cleaned up.
pub fn survive_file_size_limit() {
    #[cfg(unix)]
    if let Err(error) = flag::register(signal_hook::consts::SIGXFSZ, Arc::default()) {
        tracing::debug!(%error, "cannot handle SIGXFSZ, so a write past the limit on file size will end the command");
    }
}

/// A reader that fails soon after a flag is set, even while it waits for input.
pub struct Interruptible {
    blocks: Receiver<io::Result<Vec<u8>>>,
    block: Cursor<Vec<u8>>,
    flag: Arc<AtomicBool>,
}

impl Interruptible {
    pub fn new(mut input: Box<dyn Read + Send>, flag: Arc<AtomicBool>) -> io::Result<Self> {
        let (sender, blocks) = sync_channel(2);
        let mut buffer = vec![0; 1 << 16];
        std::thread::Builder::new().spawn(move || {
            loop {
                let block = match input.read(&mut buffer) {
                    Ok(0) => break,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|len| buffer[..len].to_vec()),
                };
                // This fails only if the reader has been dropped.
                if sender.send(block).is_err() {
                    break;
                }
            }
        })?;
        Ok(Self { blocks, block: Cursor::default(), flag })
    }
}

impl Read for Interruptible {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.position() == self.block.get_ref().len() as u64 {
            match self.blocks.recv_timeout(Duration::from_millis(50)) {
                _ if self.flag.load(Ordering::SeqCst) => return Err(io::Error::other("interrupted")),
                Ok(block) => self.block = Cursor::new(block?),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        self.block.read(buffer)
    }
}
