//! Checks a block against the op table.

use super::{Block, Class, Effects, Kind, Op, Opcode, Type, Value};
use crate::cpu::{INT_REGISTERS, VECTOR_REGISTERS};

/// The first thing wrong with a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("op {index} ({name}) {problem}")]
pub struct VerifyError {
    /// The position of the op in its block.
    pub index: usize,
    /// The op's name.
    pub name: &'static str,
    /// What is wrong with it.
    pub problem: &'static str,
}

fn require(holds: bool, problem: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(problem) }
}

impl Block {
    /// Checks that every op has the types, operands and parameters that its row allows, and that the block ends
    /// in its only final exit.
    pub fn verify(&self) -> Result<(), VerifyError> {
        if self.ops.is_empty() {
            return Err(VerifyError { index: 0, name: "none", problem: "is missing: a block needs a final exit" });
        }
        let mut in_instruction = false;
        self.ops.iter().enumerate().try_for_each(|(index, op)| {
            in_instruction |= op.opcode == Opcode::Instruction;
            let last = index + 1 == self.ops.len();
            require(op.effects().any(Effects::ENDS) == last, "breaks the rule that exactly the last op ends the block")
                .and(require(in_instruction || !self.can_fault(op), "can fault outside any instruction"))
                .and_then(|()| self.verify_operands(index, op))
                .and_then(|()| op.verify_parameters())
                .map_err(|problem| VerifyError { index, name: op.opcode.row().name, problem })
        })
    }

    fn verify_operands(&self, index: usize, op: &Op) -> Result<(), &'static str> {
        for (&value, class) in op.operands.iter().zip(op.opcode.row().operands) {
            if class.is_none() {
                require(value == Value::ZERO, "has too many operands")?;
                continue;
            }
            let defined =
                value.op_index().map_or(self.present_address(value).is_some(), |definition| definition < index);
            require(defined, "uses a value before its definition")?;
            require(self.class(value) == class, "has an operand of the wrong class")?;
        }
        Ok(())
    }
}

impl Op {
    /// Checks everything about the op but its operands' definitions.
    pub fn verify_parameters(&self) -> Result<(), &'static str> {
        let row = self.opcode.row();
        let allowed = if row.types.is_empty() { self.ty == Type::I64 } else { row.types.contains(self.ty) };
        require(allowed, "has a type that it does not allow")?;
        for (_, kind) in row.parameters {
            match *kind {
                Kind::Choice(names) => require(usize::from(self.modifier) < names.len(), "has an unknown modifier"),
                Kind::Register(class) => {
                    let count = if class == Class::Int { INT_REGISTERS } else { VECTOR_REGISTERS };
                    require(self.immediate < count as u64, "names a register that does not exist")
                }
                Kind::Address => require(!self.address().aligned || self.ty == Type::V128, "cannot check alignment"),
                Kind::Conversion => require(self.conversion_fits(), "has an impossible conversion"),
                _ => Ok(()),
            }?;
        }
        require(self.is_in_range(), "has a parameter out of range")
    }

    fn conversion_fits(&self) -> bool {
        use Type::*;
        let conversion = self.conversion();
        let other = conversion.other;
        let sides_fit = match self.opcode {
            Opcode::FloatConvert => {
                matches!(other, F16 | F32 | F64) && other != self.ty.lane() && other.bits() * self.ty.lanes() <= 128
            }
            Opcode::FloatToInt | Opcode::IntToFloat => matches!(other, I16 | I32 | I64),
            _ => matches!(other, I16 | I32 | I64) && other.bits() <= self.ty.lane_bits(),
        };
        sides_fit && conversion.fraction_bits <= 64 && conversion.to_bits() == self.immediate
    }

    fn is_in_range(&self) -> bool {
        use Opcode::*;
        let small = u32::from(self.modifier);
        match self.opcode {
            SignExtend => 8 << small < self.ty.bits(),
            Deposit => small + self.ty.bits() <= 64,
            SplatLane | ExtractLane | InsertLane => small < self.ty.lanes(),
            ExtractBytes => small < 16,
            Sha1Rounds => small < 4,
            FloatMulSubAdd | CarryOut => small < 2,
            X87GetImage | X87SetImage => small < 10,
            MmxGet | MmxSet => small < 8,
            X87 | X87Flags => self.immediate & !0x73f == 0xd8c0,
            X87Access => {
                self.immediate & !0x738 == 0xd800
                    && super::x87_operand(self.immediate as u16).is_some_and(|(bytes, _)| bytes == self.modifier)
            }
            ProbeStore => (1..=4096).contains(&self.immediate),
            Call => self.operands[0].is_constant(),
            CallIndirect => self.operands[1].is_constant(),
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::GuestAddress;
    use crate::bytecode::{Builder, FloatRules, Int, Vector};

    /// What is wrong with a block of one instruction.
    fn problem(build: impl FnOnce(&Builder<'_>)) -> &'static str {
        let mut block = Block::default();
        let b = Builder::new(&mut block, GuestAddress(0), FloatRules::Sse);
        b.instruction(GuestAddress(0), 1);
        build(&b);
        b.jump(GuestAddress(1));
        block.verify().unwrap_err().problem
    }

    #[test]
    fn each_kind_of_mistake_is_named() {
        assert!(problem(|b| b.jump(GuestAddress(1))).contains("last op"));
        assert!(problem(|b| _ = b.add(Type::F32, 1, 2)).contains("type"));
        assert!(problem(|b| b.set(0, Int(Value::of_op(1)))).contains("before its definition"));
        assert!(problem(|b| b.set_vector(0, Vector(b.get(0).0))).contains("wrong class"));
        assert!(problem(|b| _ = b.get_vector(VECTOR_REGISTERS)).contains("register"));
        assert!(problem(|b| _ = b.extract_lane(Type::I32x4, b.get_vector(0), 4)).contains("out of range"));
    }
}
