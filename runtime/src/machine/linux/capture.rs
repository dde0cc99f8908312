//! A stream that keeps a guest's output for the embedder.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use crate::machine::lock;

/// Keeps a guest's output in memory. Its clones share what it holds.
#[derive(Clone, Debug)]
pub struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    limit: usize,
}

impl Capture {
    /// A capture that holds at most `limit` bytes, and is then as a full disk is.
    pub fn new(limit: usize) -> Self {
        Self { bytes: Arc::default(), limit }
    }

    /// Removes what has been written so far.
    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut lock(&self.bytes))
    }
}

impl Write for Capture {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        let mut bytes = lock(&self.bytes);
        match more.len().min(self.limit - bytes.len()) {
            0 if !more.is_empty() => Err(io::Error::from_raw_os_error(libc::ENOSPC)),
            length => bytes.write(&more[..length]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
