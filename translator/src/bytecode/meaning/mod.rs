//! What each op that computes means, written once for the interpreter, the constant folder and calls from JIT code.
//!
//! Each family has a `const fn meaning` that maps its opcodes to functions. A caller that knows the opcode at compile
//! time gets the function inlined; any other calls it through the pointer.

mod arithmetic;
mod crypto;
mod estimate;
mod float;
mod integer;
mod lanes;
mod softfloat;
mod string;
#[cfg(test)]
mod tests;
mod vector;

pub(crate) use integer::atomic_update;
pub(crate) use softfloat::FloatUnit;

use super::{FloatRules, Op, Opcode, Type};
use crate::Trap;

/// The parts of an [`Op`] besides its operands that its meaning depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Parameters {
    /// The op's type.
    pub ty: Type,
    /// The op's modifier.
    pub modifier: u8,
    /// The low half of the op's immediate, which is all that an op with a meaning uses.
    pub immediate: u32,
}

impl From<&Op> for Parameters {
    #[inline]
    fn from(op: &Op) -> Self {
        Self { ty: op.ty, modifier: op.modifier, immediate: op.immediate as u32 }
    }
}

/// A function from an op's three operands to its result. Integers among vectors are zero-extended.
#[derive(Clone, Copy)]
pub(crate) enum Meaning {
    /// Integers alone.
    Int(fn(Parameters, u64, u64, u64) -> u64),
    /// Integers alone, with a possible trap.
    Trapping(fn(Parameters, u64, u64, u64) -> Result<u64, Trap>),
    /// Any classes.
    Vector(fn(Parameters, u128, u128, u128) -> u128),
    /// Any classes, with modes and exceptions.
    Float(fn(&mut FloatUnit, Parameters, u128, u128, u128) -> u128),
}

impl Meaning {
    /// The meaning of `opcode`, unless it reaches registers, memory, the x87 unit or other blocks.
    pub(crate) const fn of(opcode: Opcode) -> Option<Self> {
        macro_rules! ask {
            ($($family:path),*) => {$(
                if let Some(meaning) = $family(opcode) {
                    return Some(meaning);
                }
            )*};
        }
        ask!(integer::meaning, vector::meaning, string::meaning, float::meaning, crypto::meaning);
        None
    }

    /// As [`of`](Self::of), from a table.
    #[inline]
    pub(crate) fn look_up(opcode: Opcode) -> Option<Self> {
        static TABLE: [Option<Meaning>; Opcode::ALL.len()] = {
            let (mut table, mut index) = ([None; Opcode::ALL.len()], 0);
            while index < table.len() {
                table[index] = Meaning::of(Opcode::ALL[index]);
                index += 1;
            }
            table
        };
        TABLE[opcode as usize]
    }

    /// Computes a result, and adds the exceptions that this raises to `environment`.
    #[inline(always)]
    pub(crate) fn apply(
        self,
        parameters: Parameters,
        [a, b, c]: [u128; 3],
        unit: &mut FloatUnit,
        environment: &mut u32,
    ) -> Result<u128, Trap> {
        match self {
            Self::Int(function) => Ok(function(parameters, a as u64, b as u64, c as u64).into()),
            Self::Trapping(function) => function(parameters, a as u64, b as u64, c as u64).map(u128::from),
            Self::Vector(function) => Ok(function(parameters, a, b, c)),
            Self::Float(function) => {
                (unit.environment, unit.raised) = (*environment, 0);
                let result = function(unit, parameters, a, b, c);
                unit.finish(environment).map(|()| result)
            }
        }
    }
}

impl Opcode {
    /// Whether [`evaluate`] can compute this op.
    pub fn has_meaning(self) -> bool {
        Meaning::look_up(self).is_some()
    }
}

/// Computes `op` on the bits of its operands, and adds the floating-point exceptions that it raises to `environment`.
///
/// An integer operand is the low 64 bits, and an integer result is zero-extended. The host must be in its default
/// floating-point mode. An op without [`Opcode::has_meaning`] gives [`Trap::Unsupported`].
pub fn evaluate(op: &Op, operands: [u128; 3], rules: FloatRules, environment: &mut u32) -> Result<u128, Trap> {
    Meaning::look_up(op.opcode).ok_or(Trap::Unsupported)?.apply(
        op.into(),
        operands,
        &mut FloatUnit::new(rules),
        environment,
    )
}
