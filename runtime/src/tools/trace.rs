//! The text of `weft trace`: each block as it is translated, guest beside host.

use std::fmt::Write;

use weft_translator::event::Translation;
use weft_translator::host::x64::disassemble;

use super::Requests;
use super::locate::Place;
use crate::elf::Isa;

/// The width of the guest's column.
const COLUMN: usize = 58;

pub fn describe(block: &Translation<'_>, place: &Place, isa: Isa, show: Requests) -> String {
    let mut text =
        format!("block {} {place}: {} bytes", block.pc, block.parts.iter().map(|part| part.bytes.len()).sum::<usize>());
    if !block.host.is_empty() {
        let _ = write!(text, " became {} at {}", block.host.len(), block.address);
    }
    text.push('\n');
    for part in block.parts {
        let mut guest = match show.guest_code && !part.bytes.is_empty() {
            true => format!("{}  {}", part.address, isa.guest().disassemble(&part.bytes, part.address)),
            false => String::new(),
        };
        let host = block.host.get(part.host.clone()).filter(|_| show.host_code);
        for instruction in disassemble(host.unwrap_or_default(), block.address.0 + part.host.start as u64) {
            let width = if show.guest_code { COLUMN } else { 0 };
            let _ = writeln!(text, "  {:<width$} | {instruction}", std::mem::take(&mut guest));
        }
        if !guest.is_empty() {
            let _ = writeln!(text, "  {guest}");
        }
    }
    for lifted in block.bytecode.iter().filter(|_| show.bytecode) {
        text.extend(lifted.display(Some(isa.guest())).to_string().lines().map(|line| format!("  {line}\n")));
    }
    text + "\n"
}
