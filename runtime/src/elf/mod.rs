//! ELF files: checking that one can run, and naming the addresses in it.

pub mod debug_file;
pub mod dwarf;
mod image;
pub mod lines;
pub mod symbols;

pub use image::{Defect, Image, Isa, Segment};
