//! The guest instruction sets.

pub mod x86;
