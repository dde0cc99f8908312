//! Bytecode modules: build one from Rust with a [`ModuleBuilder`], or verify a file with [`Module::load`].
//!
//! `docs/modules.md` describes modules, and `guest-tests/examples/countdown.rs` builds a whole program.

mod image;

pub use image::property;
pub(crate) use image::{ABIS, ModuleAbi, Unusable, abi_of, image, read};
pub use weft_translator::module::{Module, ModuleBuilder, ModuleError, Protection, Segment, Symbol, SymbolKind};
pub use weft_translator::{GuestAddress, Trap, bytecode};
