//! Times the ways to make a short copy, in nanoseconds, to choose where the interpreter's unrolled run gives way.

use std::arch::asm;
use std::hint::black_box;
use std::time::Instant;

use weft_translator::interp::bulk::{UNROLLED_BYTES, copy_unrolled};

type Copier = unsafe fn(u64, u64, u64);

unsafe fn rep_movsb(to: u64, from: u64, bytes: u64) {
    // SAFETY: the caller vouches for the ranges.
    unsafe { asm!("rep movsb", inout("rdi") to => _, inout("rsi") from => _, inout("rcx") bytes => _) }
}

unsafe fn word_loop(to: u64, from: u64, bytes: u64) {
    for offset in (0..bytes).step_by(8) {
        // SAFETY: the caller vouches for the ranges. Volatile accesses keep the loop from becoming a `memcpy`.
        unsafe { ((to + offset) as *mut u64).write_volatile(((from + offset) as *const u64).read_volatile()) }
    }
}

unsafe fn library(to: u64, from: u64, bytes: u64) {
    // SAFETY: the caller vouches for the ranges.
    unsafe { (from as *const u8).copy_to_nonoverlapping(to as *mut u8, bytes as usize) }
}

fn time(copier: Copier, bytes: u64) -> f64 {
    const CALLS: u32 = 1_000_000;
    let mut buffer = [0_u64; 256];
    let from = buffer.as_mut_ptr() as u64;
    let round = |_| {
        let start = Instant::now();
        // SAFETY: both ranges are in the buffer.
        (0..CALLS).for_each(|_| unsafe { black_box(copier)(from + 1024, from, bytes) });
        start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
    };
    (0..5).map(round).fold(f64::MAX, f64::min)
}

fn main() {
    println!("| Bytes | Unrolled | Loop | `rep movsb` | `memcpy` |\n|---|---|---|---|---|");
    for bytes in [16, 32, 48, 64, 96, 128, 256, 1024] {
        let unrolled =
            if bytes <= UNROLLED_BYTES { format!("{:.1}", time(copy_unrolled, bytes)) } else { String::new() };
        let [looped, string, library] = [word_loop, rep_movsb, library].map(|copier| time(copier, bytes));
        println!("| {bytes} | {unrolled} | {looped:.1} | {string:.1} | {library:.1} |");
    }
}
