//! Encodes and decodes forms. A form is an instruction's ops with the integer constants and addresses left open, and an
//! instruction is a form and the arguments that fill it.
//!
//! A large program has far fewer forms than instructions, and no rule depends on an argument. Loading therefore
//! verifies each form once.

use super::error::{ModuleError, Result, require};
use super::numbers::{ROUNDINGS, TYPES};
use super::rules::MAX_OPS;
use super::wire::{Reader, Writer};
use crate::GuestAddress;
use crate::bytecode::{Address, Block, Builder, Class, Conversion, Int, Kind, Op, Opcode, Rounding, Value};

/// The codes of operands. An address or offset has one of those below `VECTOR`.
mod source {
    pub const ZERO: u64 = 0;
    /// The next argument, of 1, 2, 4 or 8 bytes for this code and the next three.
    pub const ABSOLUTE: u64 = 1;
    /// Likewise, plus the instruction's address.
    pub const RELATIVE: u64 = 5;
    /// The sixteen bytes that follow.
    pub const VECTOR: u64 = 9;
    /// The result of the op before this one. Each further code goes back one more op.
    pub const RESULT: u64 = 10;
}

/// The bits of an address mode above its shift.
const WRAP32: u8 = 4;
const ALIGNED: u8 = 8;
const ORDERED: u8 = 16;

/// The logarithm of the fewest bytes that give `number` when sign-extended.
fn width(number: u64) -> u64 {
    (0..3).find(|width| (number as i64) >> ((8 << width) - 1) == (number as i64) >> 63).unwrap_or(3)
}

fn position<T: PartialEq>(list: &[T], item: T) -> u64 {
    list.iter().position(|listed| *listed == item).expect("the rules allow only what has a number") as u64
}

/// Of the ways to write one sum, the one that its text has.
pub(super) fn simplest(block: &Block, mut address: Address) -> Address {
    if let Some(base) = block.int_constant(address.base.0) {
        address = Address { base: Int::ZERO, ..address.plus(base as i64) };
    }
    if let Some(scaled) = block.int_constant(address.index.0) {
        address = address.plus((scaled << address.shift) as i64).indexed(Int::ZERO, 0);
    }
    if (address.base, address.shift) == (Int::ZERO, 0) {
        (address.base, address.index) = (address.index, Int::ZERO);
    }
    address
}

/// Splits an instruction that keeps the rules into its form and its arguments.
pub(super) struct Encoder<'a> {
    /// The marker, then the ops.
    pub block: &'a Block,
    pub form: &'a mut Vec<u8>,
    pub arguments: &'a mut Vec<u8>,
}

impl Encoder<'_> {
    /// Encodes the first `count` ops after the marker.
    pub fn encode(&mut self, count: usize) {
        self.form.number(count as u64);
        for (index, op) in self.block.ops.iter().enumerate().skip(1).take(count) {
            let row = op.opcode.row();
            self.form.number(op.opcode.stable_number().map_or(0, u64::from));
            if !row.types.is_empty() {
                self.form.number(position(TYPES, op.ty));
            }
            let mut used = 0;
            for (_, kind) in row.parameters {
                match kind {
                    Kind::Operand(_) => {
                        self.operand(index, op.operands[used]);
                        used += 1;
                    }
                    Kind::Address => {
                        self.address(index, simplest(self.block, op.address()));
                        used = 2;
                    }
                    Kind::Choice(_) => self.form.number(position(op.opcode.stable_choices(), op.modifier)),
                    Kind::Small => self.form.push(op.modifier),
                    Kind::Immediate | Kind::Register(_) => self.form.number(op.immediate),
                    Kind::Target => self.constant(op.immediate),
                    Kind::Conversion => {
                        let Conversion { other, signed, rounding, fraction_bits } = op.conversion();
                        self.form.number(position(TYPES, other));
                        self.form.push(signed.into());
                        self.form.number(position(ROUNDINGS, rounding as u8));
                        self.form.push(fraction_bits);
                    }
                }
            }
        }
    }

    fn address(&mut self, index: usize, address: Address) {
        self.operand(index, address.base.0);
        self.operand(index, address.index.0);
        self.constant(address.offset as u64);
        let marks = [(address.wrap32, WRAP32), (address.aligned, ALIGNED), (address.ordered, ORDERED)];
        self.form.push(marks.iter().filter(|mark| mark.0).fold(address.shift, |mode, mark| mode | mark.1));
    }

    fn operand(&mut self, index: usize, value: Value) {
        let bits = self.block.constant(value).unwrap_or(0);
        match (value.op_index(), self.block.class(value)) {
            (Some(definition), _) => self.form.number(source::RESULT + (index - 1 - definition) as u64),
            (None, Some(Class::Vector)) => {
                self.form.number(source::VECTOR);
                self.form.extend(bits.to_le_bytes());
            }
            (None, _) => self.constant(bits as u64),
        }
    }

    fn constant(&mut self, number: u64) {
        if number == 0 {
            return self.form.number(source::ZERO);
        }
        let distance = GuestAddress(number) - self.block.start;
        let (first, argument) =
            if width(distance) < width(number) { (source::RELATIVE, distance) } else { (source::ABSOLUTE, number) };
        self.form.number(first + width(argument));
        self.arguments.extend(&argument.to_le_bytes()[..1 << width(argument)]);
    }
}

/// Turns a form and its arguments back into ops.
pub(super) struct Decoder<'a> {
    pub form: Reader<'a>,
    /// Those that are missing count as zero.
    pub arguments: &'a [u8],
    /// How many bytes of arguments the form has asked for.
    pub used: usize,
    pub address: GuestAddress,
}

impl Decoder<'_> {
    /// Appends the form's ops. They have yet to be checked against the rules.
    pub fn decode(&mut self, builder: &Builder<'_>) -> Result<()> {
        let count = self.form.count()?;
        require(count <= MAX_OPS, "an instruction has too many ops")?;
        let first = builder.op_count();
        for index in first..first + count {
            let number = self.form.number()?;
            let opcode = Opcode::from_stable_number(number).ok_or(ModuleError::Unknown { what: "op", number })?;
            let (row, mut op, mut used) = (opcode.row(), Op::new(opcode), 0);
            if !row.types.is_empty() {
                op.ty = self.listed(TYPES, "type")?;
            }
            for (_, kind) in row.parameters {
                match kind {
                    Kind::Operand(_) => {
                        op.operands[used] = self.operand(builder, first, index)?;
                        used += 1;
                    }
                    Kind::Address => {
                        self.address(builder, first, index)?.store_in(&mut op);
                        used = 2;
                    }
                    Kind::Choice(_) => op.modifier = self.listed(opcode.stable_choices(), "choice")?,
                    Kind::Small => op.modifier = self.form.byte()?,
                    Kind::Immediate | Kind::Register(_) => op.immediate = self.form.number()?,
                    Kind::Target => op.immediate = self.constant()?,
                    Kind::Conversion => op.immediate = self.conversion()?.to_bits(),
                }
            }
            builder.push(op);
        }
        Ok(())
    }

    #[inline]
    fn listed<T: Copy>(&mut self, list: &[T], what: &'static str) -> Result<T> {
        let number = self.form.number()?;
        usize::try_from(number).ok().and_then(|at| list.get(at)).copied().ok_or(ModuleError::Unknown { what, number })
    }

    fn conversion(&mut self) -> Result<Conversion> {
        let (other, signed) = (self.listed(TYPES, "type")?, self.listed(&[false, true], "sign")?);
        let rounding = Rounding::from_number(self.listed(ROUNDINGS, "rounding")?);
        Ok(Conversion { other, signed, rounding, fraction_bits: self.form.byte()? })
    }

    #[inline]
    fn address(&mut self, builder: &Builder<'_>, first: usize, index: usize) -> Result<Address> {
        let (base, scaled) = (Int(self.operand(builder, first, index)?), Int(self.operand(builder, first, index)?));
        let (offset, mode) = (self.constant()? as i64, self.form.byte()?);
        require(mode < 2 * ORDERED, "an address mode has unknown bits")?;
        let [wrap32, aligned, ordered] = [WRAP32, ALIGNED, ORDERED].map(|mark| mode & mark != 0);
        Ok(Address { base, index: scaled, shift: mode % WRAP32, offset, wrap32, aligned, ordered, local: false })
    }

    #[inline(always)]
    fn operand(&mut self, builder: &Builder<'_>, first: usize, index: usize) -> Result<Value> {
        match self.form.number()? {
            code @ source::RESULT.. => {
                let skipped = code - source::RESULT;
                require(skipped < (index - first) as u64, "an op uses a value from outside its instruction")?;
                Ok(Value::of_op(index - 1 - skipped as usize))
            }
            source::VECTOR => Ok(builder.vector(u128::from_le_bytes(self.form.array()?)).0),
            code => Ok(builder.int(self.argument(code)).0),
        }
    }

    #[inline]
    fn constant(&mut self) -> Result<u64> {
        let code = self.form.number()?;
        require(code < source::VECTOR, "a target or an offset is not a constant")?;
        Ok(self.argument(code))
    }

    #[inline]
    fn argument(&mut self, code: u64) -> u64 {
        if code == source::ZERO {
            return 0;
        }
        let size = 1 << ((code - source::ABSOLUTE) % 4);
        let bytes = self.arguments.get(self.used..self.used + size).unwrap_or_default();
        self.used += size;
        let number =
            bytes.iter().fold(0, |number, &byte| number >> 8 | u64::from(byte) << 56) as i64 >> (64 - 8 * size);
        (number as u64).wrapping_add(if code >= source::RELATIVE { self.address.0 } else { 0 })
    }
}
