//! The `.wbt` text form of a module, which `docs/modules.md` describes.

mod assemble;
mod data;
mod expression;
mod lexer;
mod names;
mod op;
mod print;
mod statement;

use std::ops::Range;

pub use assemble::assemble;
pub use print::disassemble;

use super::SymbolKind;
use crate::bytecode::FloatRules;
use crate::guest::Guest;

// The words that both the assembler and the printer use.
const FLOAT_RULES: [(&str, FloatRules); 2] = [("sse", FloatRules::Sse), ("arm", FloatRules::Arm)];
const SYMBOL_KINDS: [(&str, SymbolKind); 2] = [("function", SymbolKind::Function), ("data", SymbolKind::Data)];
/// By the bits for reading, writing and executing.
const PROTECTIONS: [&str; 8] = ["none", "r", "w", "rw", "x", "rx", "wx", "rwx"];

/// What the text form needs to know of an ABI. Registers are indexes into [`Cpu::ints`](crate::Cpu::ints).
#[derive(Clone, Copy, Debug)]
pub struct Conventions {
    /// The name that a module gives it.
    pub name: &'static str,
    /// The source of its registers' names, and of its usual float rules.
    pub processor: &'static dyn Guest,
    /// How far back the program counter goes to make a system call again. Every assembled instruction is this long.
    pub instruction_length: usize,
    /// The register that points at the top of a stack that grows down.
    pub stack_pointer: usize,
    /// The registers of a function's arguments.
    pub arguments: &'static [usize],
    /// The register of the result of a function or a system call.
    pub result: usize,
    /// The register of a system call's number.
    pub system_call_register: usize,
    /// The registers of a system call's arguments.
    pub system_call_arguments: &'static [usize],
    /// The number of the system call with this name.
    pub system_call_number: fn(&str) -> Option<u64>,
    /// The names of the properties that it knows.
    pub properties: &'static [&'static str],
}

/// The first mistake in a text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct TextError {
    /// The bytes of the text that it is about, which are on one line.
    pub span: Range<usize>,
    /// What is wrong, and the cure. It is plain ASCII.
    pub message: String,
}

impl TextError {
    /// The number of the line of `text` that has the mistake, counted from 1, and where that line is.
    pub fn line(&self, text: &[u8]) -> (usize, Range<usize>) {
        let lines = (1..).zip(lexer::lines(text)).take_while(|(_, line)| line.start <= self.span.start);
        lines.last().unwrap_or((1, 0..0))
    }
}

type Result<T> = std::result::Result<T, TextError>;
