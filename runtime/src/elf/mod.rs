//! ELF files: checking that one can run, and naming the addresses in it.

#[cfg(feature = "command")]
pub mod debug_file;
#[cfg(feature = "command")]
pub mod dwarf;
mod image;
mod isa;
#[cfg(feature = "command")]
pub mod lines;
#[cfg(feature = "command")]
pub mod symbols;

pub use image::{Defect, Image, Segment};
pub use isa::Isa;
