//! The x86-64 and i386 instruction sets.

pub mod state;
