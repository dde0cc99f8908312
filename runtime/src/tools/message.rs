//! weft's own messages on standard error.

/// Writes to standard error without Rust's lock on it, which a signal handler or a forked child cannot take.
pub fn write_error(text: &[u8]) {
    // SAFETY: the call only reads `text`.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
}

/// Writes one line of weft's own.
pub fn warn(message: impl std::fmt::Display) {
    write_error(format!("weft: {message}\n").as_bytes());
}

/// Ends the process, as a tool cannot go on.
pub fn give_up(message: impl std::fmt::Display) -> ! {
    warn(message);
    crate::host::exit(crate::command::FAILED)
}
