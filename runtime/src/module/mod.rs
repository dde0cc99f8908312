//! Bytecode modules: build one with a [`ModuleBuilder`], [`assemble`] one, or verify a file with [`Module::load`].
//!
//! `docs/modules.md` describes modules, and `guest-tests/examples/countdown.rs` builds a whole program.

mod abi;
mod image;

use std::fmt::Display;

pub use abi::property;
pub(crate) use abi::{ABIS, ModuleAbi, abi_of};
pub(crate) use image::{Unusable, image, read};
use weft_translator::module::text;
pub use weft_translator::module::text::TextError;
pub use weft_translator::module::{Module, ModuleBuilder, ModuleError, Protection, Segment, Symbol, SymbolKind};
pub use weft_translator::{GuestAddress, Trap, bytecode};

/// Makes a module from its text form, as `weft asm` does.
///
/// ```
/// let module = weft::module::assemble("function start\n syscall exit_group(7)")?;
/// let text = weft::module::disassemble(&module).to_string();
/// assert_eq!(weft::module::assemble(text)?.bytes(), module.bytes());
/// # Ok::<(), weft::module::TextError>(())
/// ```
pub fn assemble(source: impl AsRef<[u8]>) -> Result<Module, TextError> {
    text::assemble(source.as_ref(), &ABIS.each_ref().map(|abi| abi.conventions))
}

/// The text form of `module`, as `weft disasm` prints it.
pub fn disassemble(module: &Module) -> impl Display {
    text::disassemble(module, abi_of(module).ok().map(|abi| abi.conventions.processor))
}
