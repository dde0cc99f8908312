//! The few instructions that cannot be copied, as they would leave the cache or replace the host's `gs`, are lifted and
//! interpreted one at a time.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};

use crate::bytecode::Block;
use crate::guest::x86::X86;
use crate::guest::{Limits, lift_block};
use crate::interp::{Interpreter, Outcome};
use crate::{Cpu, Trap};

/// Whether an instruction reads or loads the selector in `gs`. Loading it would replace the base that finds the thread's
/// state, so the guest's is kept with its registers.
pub(super) fn uses_gs_selector(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Lgs
        || [instruction.op0_register(), instruction.op1_register()].contains(&Register::GS)
}

/// Runs the instruction at the start of `bytes`, at which `mirror` has stopped with [`Trap::Unsupported`].
///
/// # Safety
/// As for [`Interpreter::run_block`].
pub unsafe fn interpret_unmirrored(bytes: &[u8], cpu: &mut Cpu) -> Outcome {
    let instruction = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    // Only the general registers are in `cpu`.
    let is_scalar = instruction.flow_control() != FlowControl::Next
        || instruction.is_string_instruction()
        || uses_gs_selector(&instruction);
    let mut block = Block::default();
    if !is_scalar || lift_block(&X86::Long, bytes, cpu.pc, Limits::ONE_INSTRUCTION, &mut block).is_err() {
        return Outcome::Trap(Trap::Unsupported);
    }
    // SAFETY: the block is the lifter's, and the caller vouches for its accesses.
    unsafe { Interpreter::default().run_block(&block, cpu) }
}
