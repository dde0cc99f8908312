//! `weft trace --exec`: turns a thread's log of blocks into lines. Each block is formatted once, and copied from then on.

use std::collections::HashMap;
use std::ops::Range;

use weft_translator::GuestAddress;

use super::locate::Locator;
use super::trace::Tracer;
use crate::linux::{Hidden, Role, Thread};
use crate::trace::record::{Hex, Location, Record};

/// The lines are forgotten when they take up this much.
const MOST_TEXT: usize = 64 << 20;

#[derive(Default)]
pub struct Lister {
    /// The thread that the lines name.
    origin: (String, u32),
    /// By block, its line in `text`. That is empty if the options leave the block out.
    lines: HashMap<GuestAddress, Range<usize>, foldhash::fast::FixedState>,
    text: String,
    out: Vec<u8>,
}

/// The place of `block`, unless the options leave it out.
fn selected(block: GuestAddress, tracer: &mut Tracer, locator: &mut Locator) -> Option<Location> {
    let start = Some(Location::of(block, locator)).filter(|start| tracer.printer.options().selects(start));
    tracer.has_matched |= start.is_some();
    start
}

impl Lister {
    /// Is told that addresses may have other names now.
    pub fn forget(&mut self) {
        if !self.lines.is_empty() {
            (self.lines, self.text) = Default::default();
        }
    }

    /// Writes the blocks that `thread` has logged since the last time.
    pub fn drain(&mut self, thread: &Thread, hidden: &Hidden, tracer: &mut Tracer, locator: &mut Locator) {
        let (origin, mut blocks) = (thread.identity.origin(), thread.vcpu.log.read().peekable());
        if blocks.peek().is_none() {
            return;
        }
        if (origin.process, origin.thread) != (&self.origin.0, self.origin.1) || self.text.len() > MOST_TEXT {
            self.origin = (origin.process.into(), origin.thread);
            self.forget();
        }
        for block in blocks {
            let line = self.lines.entry(block).or_insert_with(|| {
                let first = self.text.len();
                if let Some(start) = selected(block, tracer, locator) {
                    tracer.printer.write(&Record::Exec { start, registers: Vec::new() }, Some(origin), &mut self.text);
                }
                first..self.text.len()
            });
            self.out.extend_from_slice(&self.text.as_bytes()[line.clone()]);
        }
        let _ = hidden.try_write(Role::Report, &self.out);
        self.out.clear();
    }
}

/// Writes the block that `thread` is about to run, with its registers.
pub fn list_with_registers(thread: &Thread, tracer: &mut Tracer, locator: &mut Locator) {
    if let Some(start) = selected(thread.vcpu.cpu.pc, tracer, locator) {
        let registers =
            thread.process.abi.registers(&thread.vcpu.cpu).into_iter().map(|(name, value)| (name, Hex(value)));
        tracer.write(thread, [Record::Exec { start, registers: registers.collect() }]);
    }
}
