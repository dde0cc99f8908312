//! What a module's instruction must keep to beyond the op table: the promises that a lifter makes to the engines.

use std::ops::RangeInclusive;

use crate::bytecode::option::{REPORT, ROUND, SATURATE, SIGNALING, SIGNED, SUBTRACT};
use crate::bytecode::{Block, Effects, FloatRules, Kind, Op, Opcode, Type, VerifyError};

/// The integer registers that belong to the engines.
pub const RESERVED_REGISTERS: RangeInclusive<usize> = 44..=46;
/// The most ops in an instruction, with its final exit.
pub(super) const MAX_OPS: usize = 512;
pub(super) const TOO_MANY_OPS: &str = "is past the limit of 512 ops in an instruction; split the instruction";
/// The most values that later ops of an instruction still need. The JIT has room for these and its own.
const MAX_LIVE: usize = 48;

type Verdict = Result<(), &'static str>;

fn require(holds: bool, problem: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(problem) }
}

/// Checks a block of one instruction, which has its marker and a final exit.
pub(super) fn check(block: &Block) -> Result<(), VerifyError> {
    let blame = |index: usize, problem| VerifyError { index, name: block.ops[index].opcode.row().name, problem };
    if block.ops.len() > 1 + MAX_OPS {
        return Err(blame(MAX_OPS, TOO_MANY_OPS));
    }
    block.verify()?;
    let mut order = Order::default();
    for (index, op) in block.ops.iter().enumerate().skip(1) {
        check_op(op, block.float_rules).and_then(|()| order.step(block, op)).map_err(|it| blame(index, it))?;
    }
    let crowded = "is where more than 48 values are needed at once; keep some in registers or memory";
    crowded_op(block).map_or(Ok(()), |index| Err(blame(index, crowded)))
}

fn check_op(op: &Op, rules: FloatRules) -> Verdict {
    use Opcode::*;
    require(!(op.has_address() && op.address().local), "has an address mode that modules lack")?;
    let bits = |allowed: u8| require(op.modifier & !allowed == 0, "has an option that it does not take");
    match op.opcode {
        Get | Set => {
            require(!RESERVED_REGISTERS.contains(&(op.immediate as usize)), "names a reserved register, 44 to 46")
        }
        TrapIf => {
            require(!crate::Trap::from_number(op.modifier).is_request(), "would make its request for ever; use `trap`")
        }
        X87 => require(x87::has(x87::PLAIN, op.immediate), "is not an instruction on x87 registers alone"),
        X87Flags => require(x87::has(x87::WITH_FLAGS, op.immediate), "is not an x87 instruction that uses the flags"),
        X87Access => require(x87::size(op.immediate) == op.modifier, "is not an x87 load or store of that size"),
        ShiftLanes => bits(SIGNED | ROUND | SATURATE | REPORT),
        MulDoubledHigh => bits(ROUND | SUBTRACT | REPORT),
        DotProduct => bits(SIGNED),
        FlagsFloat => bits(SIGNALING),
        FloatCompare => bits(2 * SIGNALING - 1),
        ReciprocalEstimate | RootEstimate if rules == FloatRules::Sse => {
            require(op.ty.lane() == Type::F32, "has only f32 lanes under SSE rules")
        }
        _ => {
            require(op.opcode.stable_number().is_some(), "cannot be part of a module")?;
            let has_choice = || op.opcode.row().parameters.iter().any(|(_, kind)| matches!(kind, Kind::Choice(_)));
            require(
                op.opcode.stable_choices().contains(&op.modifier) || !has_choice(),
                "has a choice that modules lack",
            )
        }
    }
}

/// What the ops so far allow the next to do.
#[derive(Default)]
struct Order {
    has_set: bool,
    has_saved_x87: bool,
    /// The x87 image has changes that the unit lacks.
    owes_restore: bool,
}

impl Order {
    fn step(&mut self, block: &Block, op: &Op) -> Verdict {
        let can_fault = block.can_fault(op);
        // An instruction that faults runs again from its start. A gather is made to: it sets what it has so far.
        let is_gather = op.opcode == Opcode::LoadMasked;
        require(
            !(can_fault && self.has_set) || is_gather,
            "can fault after its instruction has set a register; move it up",
        )?;
        let can_leave = can_fault || op.effects().any(Effects::EXITS);
        require(!(can_leave && self.owes_restore), "comes between `x87_set_image` and `x87_restore`")?;
        match op.opcode {
            Opcode::Set | Opcode::SetVector => self.has_set = true,
            Opcode::X87Save => self.has_saved_x87 = true,
            Opcode::X87GetImage | Opcode::X87SetImage | Opcode::X87Restore => {
                require(self.has_saved_x87, "needs an `x87_save` before it in its instruction")?;
                self.owes_restore =
                    op.opcode == Opcode::X87SetImage || self.owes_restore && op.opcode != Opcode::X87Restore;
            }
            _ => {}
        }
        Ok(())
    }
}

/// An op before which too many values are live.
fn crowded_op(block: &Block) -> Option<usize> {
    if block.ops.len() <= MAX_LIVE {
        return None;
    }
    let (mut is_live, mut count) = ([false; 1 + MAX_OPS], 0);
    (0..block.ops.len()).rev().find(|&index| {
        count -= usize::from(is_live[index]);
        for used in block.ops[index].operands.iter().filter_map(|value| value.op_index()) {
            count += usize::from(!std::mem::replace(&mut is_live[used], true));
        }
        count > MAX_LIVE
    })
}

/// The x87 encodings that each op may have. They become host instructions, so one that writes a general register, or
/// more memory than its op says, must never get through. Each table has a row for each opcode byte from 0xd8 up.
mod x87 {
    /// Bit `n` stands for the ModRM byte `0xc0 + n`.
    pub const PLAIN: [u64; 8] = [
        u64::MAX,
        0xffff_7f33_ff01_ffff,
        1 << 0x29,
        0x1f << 0x20,
        u64::MAX,
        0x0000_ffff_ffff_ffff,
        0xffff_ffff_02ff_ffff,
        0xffff_ffff,
    ];
    pub const WITH_FLAGS: [u64; 8] = [0, 0, 0xffff_ffff, 0x00ff_ff00_ffff_ffff, 0, 0, 0, 0x00ff_ff00_0000_0000];
    /// By the ModRM's `reg` field. Zero stands for an image, or for no instruction.
    const SIZES: [[u8; 8]; 8] = [
        [4; 8],
        [4, 0, 4, 4, 0, 2, 0, 2],
        [4; 8],
        [4, 4, 4, 4, 0, 10, 0, 10],
        [8; 8],
        [8, 8, 8, 8, 0, 0, 0, 2],
        [2; 8],
        [2, 2, 2, 2, 10, 8, 10, 8],
    ];

    pub fn has(table: [u64; 8], encoding: u64) -> bool {
        table[encoding as usize >> 8 & 7] >> (encoding & 63) & 1 != 0
    }

    pub fn size(encoding: u64) -> u8 {
        SIZES[encoding as usize >> 8 & 7][encoding as usize >> 3 & 7]
    }
}
