//! The text of `weft trace`: each block as it is translated, guest beside host.

use std::fmt::Write;

use weft_translator::BlockReport;
use weft_translator::host::x64::disassemble;

use super::locate::Place;
use crate::elf::Isa;

/// The width of the guest's column.
const COLUMN: usize = 58;

pub fn describe(block: &BlockReport<'_>, place: &Place, isa: Isa) -> String {
    let (guest_size, host_size) = (block.guest.len(), block.host.len());
    let mut text = format!("block {} {place}: {guest_size} bytes became {host_size} at {}\n", block.pc, block.address);
    for span in block.spans {
        let bytes = &block.guest[(span.guest.start - block.pc) as usize..(span.guest.end - block.pc) as usize];
        let mut guest = match bytes {
            [] => String::new(),
            _ => format!("{}  {}", span.guest.start, isa.disassemble(bytes, span.guest.start)),
        };
        let host = &block.host[span.host.start as usize..span.host.end as usize];
        for instruction in disassemble(host, block.address.0 + u64::from(span.host.start)) {
            let _ = writeln!(text, "  {:<COLUMN$} | {instruction}", std::mem::take(&mut guest));
        }
        if !guest.is_empty() {
            let _ = writeln!(text, "  {guest:<COLUMN$} |");
        }
    }
    text.push('\n');
    text
}
