//! The `weft` command.
//!
//! Rust's usual start-up ignores SIGPIPE and reopens closed standard descriptors, and a guest would inherit both, so
//! this starts from C's `main`.
#![no_main]

use std::ffi::{c_char, c_int};

#[global_allocator]
static HEAP: weft::command::Heap = weft::command::Heap;

#[unsafe(no_mangle)]
unsafe extern "C" fn main(_: c_int, arguments: *const *const c_char) -> c_int {
    // SAFETY: the C library passes on the kernel's own array.
    unsafe { weft::command::main(arguments) }
}
