//! weft runs unmodified Linux programs by translating them, block by block, into cached and directly chained host code.

#[doc(hidden)]
pub mod command;
mod compile;
mod elf;
mod host;
mod linux;
mod machine;
pub mod module;
mod output;
mod tools;
pub mod trace;

pub use machine::*;
