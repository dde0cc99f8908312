//! Translates guest machine code into cached, directly chained host code.
//!
//! This crate knows instruction sets and host code, and nothing of Linux or ELF.

pub mod address;
pub mod bytecode;
pub mod cpu;
pub mod guest;

pub use address::{GuestAddress, HostAddress};
pub use cpu::{Cpu, Trap};
