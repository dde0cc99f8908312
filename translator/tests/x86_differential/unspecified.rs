//! What the architecture leaves open, and the few places where weft knowingly differs. The tester compares the rest.

use std::ops::Range;

use iced_x86::Mnemonic::*;
use iced_x86::{Code, CpuidFeature, FlowControl, Instruction, OpKind, RflagsBits};
use weft_translator::address::PAGE_SIZE;
use weft_translator::cpu::{FLAGS, flag};
use weft_translator::guest::x86::state::*;
use weft_translator::{Cpu, Trap};

use crate::forms;
use crate::generate::{Case, Step};
use crate::prepare::operand_address;
use crate::support::{DATA, End, READ_ONLY, State};

/// A set of the bits in [`flag`].
pub type Flags = u64;
pub use flag::CARRY;

fn from_iced(bits: u32) -> Flags {
    let pairs = [
        (RflagsBits::OF, flag::OVERFLOW),
        (RflagsBits::SF, flag::NEGATIVE),
        (RflagsBits::ZF, flag::ZERO),
        (RflagsBits::AF, flag::HALF_CARRY),
        (RflagsBits::CF, flag::CARRY),
        (RflagsBits::PF, flag::PARITY),
    ];
    pairs.iter().filter(|(theirs, _)| bits & theirs != 0).map(|(_, ours)| ours).sum()
}

pub fn flags_read(instruction: &Instruction) -> Flags {
    from_iced(instruction.rflags_read())
}

/// The flags that are undefined after `instruction`, given those before it, and its registers if they are known.
pub fn flags_after(instruction: &Instruction, before: Flags, cpu: Option<&Cpu>) -> Flags {
    let (mut undefined, mut modified) =
        (from_iced(instruction.rflags_undefined()), from_iced(instruction.rflags_modified()));
    let mnemonic = instruction.mnemonic();
    if matches!(mnemonic, Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd) {
        let in_register = instruction.op0_kind() == OpKind::Register;
        let bits =
            8 * if in_register { instruction.op0_register().size() } else { instruction.memory_size().size() } as u64;
        let count = match instruction.op_kind(instruction.op_count() - 1) {
            OpKind::Register => cpu.map(|cpu| cpu.ints[RCX]),
            _ => Some(instruction.immediate8().into()),
        };
        match count.map(|count| count % bits.max(32)) {
            Some(0) => return before,
            Some(1) => undefined &= !flag::OVERFLOW,
            Some(_) => undefined |= flag::OVERFLOW,
            None => modified = 0,
        }
        if matches!(mnemonic, Shl | Sal | Shr) && bits < 32 && count.is_none_or(|count| count % 32 >= bits) {
            undefined |= flag::CARRY;
        }
    }
    if instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix()) {
        modified = 0;
    }
    before & !modified | undefined
}

/// Flags that the code from `pc` on reads before it writes them, as far as its first jump.
fn flags_needed_to_resume(case: &Case, pc: u64) -> Flags {
    let ahead = case.steps.iter().rev().map(|step| &step.instruction).take_while(|instruction| instruction.ip() >= pc);
    ahead.fold(0, |needed, instruction| match instruction.flow_control() {
        // What becomes of a result decides whether its inputs are needed, so count only the reads that branch.
        FlowControl::ConditionalBranch => needed | flags_read(instruction),
        FlowControl::Next => needed & !from_iced(instruction.rflags_modified()),
        _ => 0,
    })
}

/// Copies what is unspecified from the processor's result to an engine's.
struct Excuser<'a> {
    native: &'a State,
    found: &'a mut State,
}

impl Excuser<'_> {
    fn int_bits(&mut self, register: usize, bits: u64) {
        self.found.cpu.ints[register] = self.found.cpu.ints[register] & !bits | self.native.cpu.ints[register] & bits;
    }

    fn ints(&mut self, registers: &[usize]) {
        registers.iter().for_each(|&register| self.int_bits(register, u32::MAX.into()));
    }

    fn vector(&mut self, register: usize) {
        for half in [register, register + UPPER_HALVES] {
            self.found.cpu.vectors[half] = self.native.cpu.vectors[half];
        }
    }

    fn sticky_flags(&mut self) {
        let [found, native] = [self.found.cpu.float_environment, self.native.cpu.float_environment];
        self.found.cpu.float_environment = found & !0x3f | native & 0x3f;
    }

    fn memory(&mut self, address: u64, offsets: Range<u64>) {
        for index in offsets.map(|offset| address.wrapping_add(offset).wrapping_sub(DATA) as usize) {
            if let Some(byte) = self.found.data.get_mut(index) {
                *byte = self.native.data[index];
            }
        }
    }

    /// The instruction ran to its end.
    fn finished(&mut self, instruction: &Instruction, before: &Cpu) {
        let address = operand_address(instruction, before).unwrap_or(0);
        let destination = instruction.op0_register().full_register().number();
        match instruction.mnemonic() {
            Cpuid => self.ints(&[RAX, RBX, RCX, RDX]),
            Rdtsc => self.ints(&[RAX, RDX]),
            Rdtscp => self.ints(&[RAX, RDX, RCX]),
            Xgetbv => self.int_bits(RAX, u64::from(!7_u32)),
            Rdpid => self.ints(&[destination]),
            Lar => self.int_bits(destination, 0xf_0000),
            Bswap if instruction.op0_register().is_gpr16() => self.int_bits(destination, 0xffff),
            // Which NaN a dot product gives is up to the processor.
            Dpps | Vdpps | Dppd | Vdppd => {
                let single = matches!(instruction.mnemonic(), Dpps | Vdpps);
                let is_nan = |bits: u128| {
                    if single { f32::from_bits(bits as u32).is_nan() } else { f64::from_bits(bits as u64).is_nan() }
                };
                let width = if single { 32 } else { 64 };
                for half in [destination, destination + UPPER_HALVES] {
                    let (found, native) = (&mut self.found.cpu.vectors[half], self.native.cpu.vectors[half]);
                    for position in (0..128).step_by(width) {
                        if is_nan(*found >> position) && is_nan(native >> position) {
                            *found ^= (*found ^ native) & u128::MAX >> (128 - width) << position;
                        }
                    }
                }
            }
            // weft does not record the last x87 instruction and operand.
            Fnstenv | Fnsave => {
                let field = if matches!(instruction.memory_size().size(), 14 | 94) { 2 } else { 4 };
                self.memory(address, 3 * field..7 * field);
            }
            _ if forms::is_image(instruction.code()) => {
                self.memory(address, 6..24);
                // The mask of MXCSR is the processor's own, and so is its idea of which components are in use.
                self.memory(address, 30..32);
            }
            _ => {}
        }
    }

    /// The instruction faulted or trapped.
    fn stopped(&mut self, instruction: &Instruction) {
        const WRAPS: u64 = 0xffff_f000;
        let x87_exception_is_pending = self.native.cpu.x87.0[2] & 0x80 != 0;
        // Where an instruction has two reasons to stop, weft may give the other.
        if match (self.native.end, self.found.end) {
            (End::Trap(Trap::Float), End::Fault(_) | End::Trap(Trap::Protection)) => x87_exception_is_pending,
            (End::Trap(Trap::Protection), End::Fault(WRAPS)) => true,
            (End::Fault(_) | End::Trap(Trap::Protection), End::Fault(_) | End::Trap(Trap::Protection))
                if instruction.is_string_instruction() =>
            {
                true
            }
            (End::Fault(READ_ONLY), End::Fault(page)) => page == READ_ONLY + PAGE_SIZE,
            _ => false,
        } {
            self.found.end = self.native.end;
        }
        if matches!(instruction.mnemonic(), Popa | Popad) {
            self.ints(&[RAX, RCX, RDX, RBX, RBP, RSI, RDI]);
        }
        let size = instruction.memory_size().size();
        let several_accesses = size > 16
            || size == 0
            || matches!(instruction.mnemonic(), Pusha | Pushad | Popa | Popad | Enter | Call | Bound);
        let masked = matches!(instruction.mnemonic(), Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq);
        if let (End::Fault(_), End::Fault(_)) = (self.native.end, self.found.end)
            && (several_accesses || masked)
        {
            // Some of the stores may have happened, in any order.
            self.found.data.clone_from(&self.native.data);
            self.found.end = self.native.end;
        }
        if instruction.is_vsib() {
            self.vector(instruction.op0_register().number());
            self.vector(instruction.op2_register().number());
        }
        if instruction.is_string_instruction() && instruction.rflags_written() != 0 {
            self.int_bits(FLAGS, flag::ALL);
        }
        // An exception in the first op of several leaves out the flags of the rest.
        let several_ops = size == 32
            || instruction.op0_register().is_ymm()
            || instruction.op1_register().is_ymm()
            || matches!(instruction.mnemonic(), Dpps | Vdpps | Dppd | Vdppd);
        if self.native.end == End::Trap(Trap::Float) && several_ops {
            self.sticky_flags();
        }
    }
}

/// The step at which a run faulted or trapped.
fn stopped_at<'a>(case: &'a Case, state: &State) -> Option<&'a Step> {
    let ran_to_end = state.end == End::Trap(Trap::Breakpoint);
    case.steps.iter().find(|step| !ran_to_end && step.instruction.ip() == state.cpu.pc.0)
}

/// Whether the processor faulted where another need not have: on bytes that the instruction does not move, or on the
/// alignment of a SHA operand.
pub fn is_optional_fault(case: &Case, native: &State) -> bool {
    stopped_at(case, native).is_some_and(|Step { instruction, .. }| match native.end {
        End::Trap(Trap::Protection) if instruction.cpuid_features() == [CpuidFeature::SHA] => true,
        End::Trap(Trap::Protection) | End::Fault(_)
            if matches!(instruction.mnemonic(), Maskmovq | Maskmovdqu | Vmaskmovdqu) =>
        {
            true
        }
        End::Fault(_) => forms::is_image(instruction.code()) || instruction.code() == Code::Movsxd_r16_rm16,
        _ => false,
    })
}

/// Makes `found` agree with `native` in everything that is unspecified for `case`. Unless faults are `precise`,
/// that includes the flags at one which the guest would not read if it went on.
pub fn excuse(case: &Case, native: &State, found: &mut State, precise: bool) {
    let mut excuser = Excuser { native, found };
    // The last opcode and pointers, and the place of MXCSR.
    excuser.found.cpu.x87.0[6..32].copy_from_slice(&native.cpu.x87.0[6..32]);
    let stopped_at = stopped_at(case, native);
    excuser.int_bits(FLAGS, stopped_at.map_or(case.undefined, |step| step.undefined) | !flag::ALL);
    if stopped_at.is_some() && !precise {
        excuser.int_bits(FLAGS, !flags_needed_to_resume(case, native.cpu.pc.0));
    }
    match (stopped_at, &case.steps[..]) {
        (Some(step), _) => excuser.stopped(&step.instruction),
        (None, [only]) => excuser.finished(&only.instruction, &case.before.cpu),
        _ => {}
    }
}
