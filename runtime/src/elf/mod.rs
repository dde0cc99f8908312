//! ELF files: checking that one can run, and naming the addresses in it.

mod image;
pub mod symbols;

pub use image::{Defect, Image, Isa, Segment};
