//! /tmp/perf-PID.map, where `perf report` looks up the names of generated code.

use std::fmt::Write;
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;

use weft_translator::HostAddress;
use weft_translator::event::Translation;

use crate::linux::{Hidden, Role};
use crate::trace::Place;

#[derive(Default)]
pub struct PerfMap {
    /// The lines for the blocks in the cache, which a forked child starts its own file with.
    lines: String,
    last: HostAddress,
}

impl PerfMap {
    pub fn create(&mut self, hidden: &Hidden) {
        let path = format!("/tmp/perf-{}.map", std::process::id());
        // Anybody can make a file in /tmp, so one that is there already is never written through.
        let _ = std::fs::remove_file(&path);
        match OpenOptions::new().append(true).create_new(true).mode(0o600).open(&path) {
            Ok(file) => hidden.keep(Role::PerfMap, &file),
            Err(error) => {
                hidden.adopt(Role::PerfMap, -1);
                super::warn(format_args!("cannot write {path}: {error}; remove it, or leave out --perf-map"));
            }
        }
        hidden.write(Role::PerfMap, &self.lines);
    }

    pub fn add(&mut self, block: &Translation<'_>, place: &Place, hidden: &Hidden) {
        if std::mem::replace(&mut self.last, block.address) >= block.address {
            self.lines.clear();
        }
        let start = self.lines.len();
        let name = place.function.as_ref().map_or_else(|| place.to_string(), |(function, _)| function.clone());
        let _ = writeln!(self.lines, "{} {:x} {name}", block.address, block.host.len());
        hidden.write(Role::PerfMap, &self.lines[start..]);
    }
}
