//! Prints bytecode, one op to a line.

use std::fmt::{self, Display, Formatter, from_fn};

use super::{Address, Block, Class, Conversion, Int, Kind, Op, Opcode, Rounding, Value};
use crate::guest::Guest;

impl Block {
    /// The op at `index` as text, such as `%4 = add.i64 %3, 0x10`. A guest supplies its registers' names.
    pub fn display_op<'a>(&'a self, index: usize, guest: Option<&'a dyn Guest>) -> impl Display + 'a {
        from_fn(move |out| {
            let op = &self.ops[index];
            let row = op.opcode.row();
            if row.result.is_some() {
                write!(out, "%{index} = ")?;
            }
            out.write_str(row.name)?;
            if !row.types.is_empty() {
                write!(out, ".{}", op.ty.name())?;
            }
            self.write_parameters(out, op, guest)
        })
    }

    /// The whole block as text, without its `nop`s.
    pub fn display<'a>(&'a self, guest: Option<&'a dyn Guest>) -> impl Display + 'a {
        from_fn(move |out| {
            self.ops.iter().enumerate().try_for_each(|(index, op)| match op.opcode {
                Opcode::Nop => Ok(()),
                Opcode::Instruction => writeln!(out, "{}", self.display_op(index, guest)),
                _ => writeln!(out, "    {}", self.display_op(index, guest)),
            })
        })
    }

    fn write_parameters(&self, out: &mut Formatter<'_>, op: &Op, guest: Option<&dyn Guest>) -> fmt::Result {
        let mut used = 0;
        for (position, (_, kind)) in op.opcode.row().parameters.iter().enumerate() {
            out.write_str(if position == 0 { " " } else { ", " })?;
            match *kind {
                Kind::Operand(_) => {
                    used += 1;
                    self.write_value(out, op.operands[used - 1])
                }
                Kind::Address => {
                    used = 2;
                    self.write_address(out, op.address())
                }
                Kind::Choice(names) => out.write_str(names.get(usize::from(op.modifier)).unwrap_or(&"?")),
                Kind::Small => write!(out, "{}", op.modifier),
                Kind::Immediate | Kind::Target => write!(out, "{:#x}", op.immediate),
                Kind::Register(class) => {
                    match guest.and_then(|guest| guest.register_name(class, op.immediate as usize)) {
                        Some(name) => out.write_str(name),
                        None => write!(out, "{}{}", if class == Class::Int { 'r' } else { 'v' }, op.immediate),
                    }
                }
                Kind::Conversion => write_conversion(out, op.conversion()),
            }?;
        }
        Ok(())
    }

    fn write_value(&self, out: &mut Formatter<'_>, value: Value) -> fmt::Result {
        match (value.op_index(), self.constant(value)) {
            (Some(index), _) => write!(out, "%{index}"),
            (_, Some(bits)) if self.class(value) == Some(Class::Vector) => write!(out, "{{{bits:#x}}}"),
            (_, Some(bits)) => write_number(out, bits as i64),
            _ => match self.present_address(value) {
                Some(address) => write!(out, "@{address:?}"),
                None => out.write_str("?"),
            },
        }
    }

    fn write_address(&self, out: &mut Formatter<'_>, address: Address) -> fmt::Result {
        out.write_str("[")?;
        let mut separator = "";
        for (term, shift) in [(address.base, 0), (address.index, address.shift)] {
            if term != Int::ZERO {
                out.write_str(separator)?;
                self.write_value(out, term.0)?;
                if shift != 0 {
                    write!(out, " * {}", 1 << shift)?;
                }
                separator = " + ";
            }
        }
        if address.offset != 0 || separator.is_empty() {
            out.write_str(separator)?;
            write_number(out, address.offset)?;
        }
        let marks = [
            (address.wrap32, " wrap32"),
            (address.aligned, " aligned"),
            (address.ordered, " ordered"),
            (address.local, " local"),
        ];
        marks.iter().filter(|(present, _)| *present).try_for_each(|(_, mark)| out.write_str(mark))?;
        out.write_str("]")
    }
}

fn write_number(out: &mut Formatter<'_>, number: i64) -> fmt::Result {
    match number {
        -9..=9 => write!(out, "{number}"),
        -0x8000_0000..-9 => write!(out, "-{:#x}", -number),
        _ => write!(out, "{number:#x}"),
    }
}

fn write_conversion(out: &mut Formatter<'_>, conversion: Conversion) -> fmt::Result {
    let sign = if conversion.signed { "" } else { "unsigned " };
    write!(out, "{sign}{} {}", conversion.other.name(), Rounding::NAMES[conversion.rounding as usize])?;
    if conversion.fraction_bits != 0 {
        write!(out, " fraction {}", conversion.fraction_bits)?;
    }
    Ok(())
}

impl Display for Block {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.display(None).fmt(out)
    }
}
