//! What a module's instruction must keep to beyond the op table: the promises that a lifter makes to the engines.

use std::ops::RangeInclusive;

use crate::bytecode::{Block, Kind, Op, Opcode, VerifyError};

/// The integer registers that belong to the engines.
pub const RESERVED_REGISTERS: RangeInclusive<usize> = 44..=46;
/// The most ops in an instruction, with its final exit.
pub(super) const MAX_OPS: usize = 512;

/// Checks a block of one instruction, which has its marker and a final exit.
pub(super) fn check(block: &Block) -> Result<(), VerifyError> {
    block.verify()?;
    block.ops.iter().enumerate().skip(1).try_for_each(|(index, op)| {
        let problem =
            if index > MAX_OPS { Some("is past the limit of 512 ops in an instruction") } else { problem(op) };
        problem.map_or(Ok(()), |problem| Err(VerifyError { index, name: op.opcode.row().name, problem }))
    })
}

fn problem(op: &Op) -> Option<&'static str> {
    let has_choice = || op.opcode.row().parameters.iter().any(|(_, kind)| matches!(kind, Kind::Choice(_)));
    match op.opcode {
        _ if op.opcode.stable_number().is_none() => Some("cannot be part of a module"),
        _ if has_choice() && !op.opcode.stable_choices().contains(&op.modifier) => {
            Some("has a choice that modules lack")
        }
        _ if op.has_address() && op.address().local => Some("has an address mode that modules lack"),
        Opcode::Get | Opcode::Set if RESERVED_REGISTERS.contains(&(op.immediate as usize)) => {
            Some("names one of the reserved registers 44 to 46")
        }
        _ => None,
    }
}
