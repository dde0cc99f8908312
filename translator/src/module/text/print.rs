//! Writes a module as text that assembles to the same module.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter, from_fn};

use super::{FLOAT_RULES, PROTECTIONS, SYMBOL_KINDS};
use crate::GuestAddress;
use crate::bytecode::Block;
use crate::guest::Guest;
use crate::module::{Module, Segment, Symbol};

/// The most bytes of data on a line.
const LINE: usize = 32;

fn word_for<T: PartialEq>(words: &[(&'static str, T)], meaning: T) -> &'static str {
    words.iter().find(|word| word.1 == meaning).map_or("", |word| word.0)
}

/// Bytes in double quotes, as plain ASCII.
fn quoted(bytes: &[u8]) -> impl Display {
    from_fn(move |out| write!(out, "\"{}\"", bytes.escape_ascii()))
}

/// The text of `module`. `processor` names its registers, which are otherwise numbered.
pub fn disassemble<'a>(module: &'a Module, processor: Option<&'a dyn Guest>) -> impl Display + 'a {
    from_fn(move |out| {
        writeln!(out, "abi {}", module.abi())?;
        writeln!(out, "float_rules {}", word_for(&FLOAT_RULES, module.float_rules()))?;
        writeln!(out, "entry {:?}", module.entry())?;
        module.properties().try_for_each(|(name, value)| writeln!(out, "property {name} = {value:#x}"))?;
        for Segment { address, size, protection } in module.segments() {
            writeln!(out, "segment {address:?}, {size:#x}, {}", PROTECTIONS[usize::from(protection.bits())])?;
        }
        let names: BTreeMap<_, _> = module.symbols().map(|symbol| (symbol.address, symbol.name)).collect();
        let (mut symbols, mut data) = (module.symbols().peekable(), module.data().peekable());
        let mut block = Block::default();
        for next in module.instructions().map(|(address, _)| Some(address)).chain([None]) {
            let is_due = |address: GuestAddress| next.is_none_or(|next| address <= next);
            while let Some((address, bytes)) = data.next_if(|piece| is_due(piece.0)) {
                let end = address + bytes.len() as u64;
                while let Some(symbol) = symbols.next_if(|symbol| symbol.address < end && is_due(symbol.address)) {
                    write_symbol(out, symbol)?;
                }
                writeln!(out, "at {address:?}")?;
                bytes.chunks(LINE).try_for_each(|line| writeln!(out, "    {}", quoted(line)))?;
            }
            while let Some(symbol) = symbols.next_if(|symbol| is_due(symbol.address)) {
                write_symbol(out, symbol)?;
            }
            if next.is_some_and(|address| module.instruction(address, &mut block)) {
                write_instruction(out, &block, processor, &names)?;
            }
        }
        Ok(())
    })
}

fn write_symbol(out: &mut Formatter<'_>, Symbol { name, address, size, kind }: Symbol<'_>) -> fmt::Result {
    writeln!(out, "\nsymbol {} {}, {address:?}, {size:#x}", word_for(&SYMBOL_KINDS, kind), quoted(name))
}

fn write_instruction(
    out: &mut Formatter<'_>,
    block: &Block,
    processor: Option<&dyn Guest>,
    names: &BTreeMap<GuestAddress, &[u8]>,
) -> fmt::Result {
    /// A longer name is cut, so that the text stays in proportion to the module.
    const LONGEST_COMMENT: usize = 80;
    block.ops.iter().enumerate().try_for_each(|(index, op)| {
        write!(out, "{}{}", if index == 0 { "" } else { "    " }, block.display_op(index, processor))?;
        match op.target().and_then(|target| names.get(&target)) {
            Some(name) => writeln!(out, " ; {}", name[..name.len().min(LONGEST_COMMENT)].escape_ascii()),
            None => writeln!(out),
        }
    })
}
