//! Translates guest machine code into cached, directly chained host code.
//!
//! This crate knows instruction sets and host code, and nothing of Linux or ELF.

pub mod address;
pub mod bytecode;
mod cache;
mod collections;
pub mod cpu;
mod engine;
pub mod guest;
pub mod host;
pub mod instrument;
pub mod interp;
mod jit;
mod mirror;
pub mod module;
pub mod opt;
pub mod sandbox;

pub use address::{GuestAddress, HostAddress};
pub use cpu::{Cpu, Trap};
pub use engine::{
    Config, DirectCalls, EngineKind, Fetched, GuestCode, Locked, Stats, Stop, Translator, Vcpu, event, store,
};
pub use jit::Tiering;
pub use mirror::interpret_unmirrored;
