//! weft runs unmodified Linux programs by translating them, block by block, into cached and directly chained host code.
//!
//! This library runs x86-64, i386 and AArch64 code, and [bytecode modules](module), inside your own process. A
//! [`Program`] is loaded once, and each [`Machine`] made from it is a sandbox with an address space of its own.
//!
//! ```no_run
//! use weft::{Config, Linux, Machine, Program};
//!
//! let program = Program::load(Config::new(), "plugin")?;
//! let mut machine = Machine::new(&program)?;
//! machine.initialize(Linux::new().inherit_streams())?;
//! machine.set_fuel(Some(1_000_000));
//! let add = program.function::<(i32, i32), i32>("add")?;
//! assert_eq!(machine.call(add, (2, 3))?, 5);
//! # Ok::<(), weft::Error>(())
//! ```
//!
//! `docs/library.md` is the guide, and says what the sandbox promises. The default feature `command` builds the `weft`
//! command, which an embedder does not need.

// Only the command uses all of what the two share.
#![cfg_attr(not(feature = "command"), allow(dead_code, unused_imports))]

#[cfg(feature = "command")]
#[doc(hidden)]
pub mod command;
#[cfg(feature = "command")]
mod compile;
mod elf;
#[cfg(feature = "command")]
mod host;
mod kernel;
#[cfg(feature = "command")]
mod linux;
mod machine;
pub mod module;
mod mutex;
#[cfg(feature = "command")]
mod output;
#[cfg(feature = "command")]
mod tools;
pub mod trace;

pub use machine::*;
