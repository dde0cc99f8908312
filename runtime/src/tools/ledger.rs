//! Makes one report of the shares of every process and program in a run.
//!
//! Each appends its share to a file in memory that they all inherit. The first process writes the report when it ends.
//! One that outlives it writes the report again, in place of the old one if that is still the end of a plain file.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::locate::Locator;
use super::tally::Tallies;
use super::{Summary, count, cover};
use crate::host::{Sysno, address_of, system_call};
use crate::linux::{Hidden, Role};

#[derive(Deserialize, Serialize)]
enum Entry {
    Count(Vec<count::Function>),
    Cover(Vec<cover::Covered>),
    /// The report was written, between these offsets.
    Reported(u64, u64),
}

/// Starts an empty ledger.
pub fn create(hidden: &Hidden) -> io::Result<()> {
    // SAFETY: the file owns the new descriptor.
    let file = unsafe {
        let descriptor = system_call(Sysno::memfd_create, [address_of(c"weft"), libc::MFD_CLOEXEC.into()])?;
        system_call(Sysno::fcntl, [descriptor, libc::F_SETFL as u64, libc::O_APPEND as u64])?;
        File::from_raw_fd(descriptor as i32)
    };
    hidden.keep(Role::Ledger, &file);
    Ok(())
}

fn append(hidden: &Hidden, entry: &Entry) -> io::Result<()> {
    let mut line = serde_json::to_vec(entry)?;
    line.push(b'\n');
    hidden.try_write(Role::Ledger, &line)
}

/// The offsets of the last report. The ledger then ends in that entry, so this need not read the rest.
fn last_report(ledger: &File) -> Option<(u64, u64)> {
    let (size, mut tail) = (ledger.metadata().ok()?.len(), [0; 64]);
    let length = ledger.read_at(&mut tail, size.saturating_sub(64)).ok()?;
    match serde_json::from_slice(tail[..length].trim_ascii_end().rsplit(|&byte| byte == b'\n').next()?) {
        Ok(Entry::Reported(start, end)) => Some((start, end)),
        _ => None,
    }
}

/// Adds what has run since the last time, and writes the report if it `is_due` or has been written before.
pub fn settle(tallies: &mut Tallies, locator: &Locator, hidden: &Hidden, is_due: bool) -> io::Result<()> {
    let (summary, passes) = (tallies.summary, tallies.harvest());
    let share = match summary {
        Summary::Count(_) => Entry::Count(count::share(&passes, locator)),
        Summary::Cover(_) => Entry::Cover(cover::share(&passes, locator)),
    };
    let (Some(ledger), Some(results)) = (hidden.file(Role::Ledger), hidden.file(Role::Results)) else { return Ok(()) };
    let _turn = hidden.take_turn(Role::Ledger);
    let earlier = last_report(&ledger);
    append(hidden, &share)?;
    if !is_due && earlier.is_none() {
        return Ok(());
    }
    let mut text = vec![0; ledger.metadata()?.len() as usize];
    ledger.read_exact_at(&mut text, 0)?;
    let (mut functions, mut files) = (Vec::new(), Vec::new());
    // A process that was killed may have left half a line.
    for entry in text.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
        match entry {
            Entry::Count(share) => functions.extend(share),
            Entry::Cover(share) => files.extend(share),
            Entry::Reported(..) => {}
        }
    }
    let report = match summary {
        Summary::Count(format) => count::report(functions, format, results.is_terminal()).into_bytes(),
        Summary::Cover(format) => cover::report(files, format),
    };
    let size = || results.metadata().map(|metadata| metadata.len());
    if let Some((start, end)) = earlier
        && start < end
        && end == size()?
        && hidden.appends(Role::Results)
    {
        results.set_len(start)?;
    }
    let start = size()?;
    hidden.try_write(Role::Results, &report)?;
    append(hidden, &Entry::Reported(start, start + report.len() as u64))
}
