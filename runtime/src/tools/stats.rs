//! The counts that `--stats` prints when a program ends.

use weft_translator::Stats;

use crate::linux::{Hidden, Role};

pub fn report_stats(stats: &Stats, hidden: &Hidden) {
    let rows = [
        ("blocks translated", stats.blocks),
        ("  of them in earlier runs", stats.restored),
        ("guest bytes", stats.guest_bytes),
        ("host bytes", stats.host_bytes),
        ("links", stats.links),
        ("exits to the dispatcher", stats.exits),
        ("blocks invalidated", stats.invalidated),
        ("cache flushes", stats.flushes),
        ("microseconds translating", stats.translating.as_micros() as u64),
    ];
    let rows: String = rows.iter().map(|(name, count)| format!("  {name:<26}{count:>12}\n")).collect();
    hidden.write(Role::Report, &format!("weft: process {}\n{rows}", std::process::id()));
}
