//! System calls, traps, fences, and the instructions that ask about the processor.

use iced_x86::Mnemonic::*;

use super::{Lifted, Lifter};
use crate::Trap;
use crate::bytecode::Type::*;
use crate::bytecode::{Condition, Int};
use crate::guest::x86::state::{FS_BASE, GS_BASE, R11, RAX, RBX, RCX, RDX};
use crate::guest::x86::{X86, model};

/// The interrupt that `into` raises. Like a breakpoint, it leaves the program counter past the instruction.
const OVERFLOW_VECTOR: u8 = 4;

impl Lifter<'_, '_> {
    pub(super) fn system(&self) -> Lifted {
        match self.mnemonic {
            Syscall if self.mode == X86::Long => {
                self.set(RCX, self.next());
                self.set(R11, self.rflags());
                self.trap(Trap::SystemCall, self.next());
            }
            iced_x86::Mnemonic::Int => match self.imm8() {
                0x80 => self.trap(Trap::LegacySystemCall, self.next()),
                3 => self.trap(Trap::Breakpoint, self.next()),
                OVERFLOW_VECTOR => self.trap(Trap::Protection, self.next()),
                _ => self.trap(Trap::Protection, self.here()),
            },
            Int1 | Int3 => self.trap(Trap::Breakpoint, self.next()),
            Ud0 | Ud1 | Ud2 | Syscall => self.trap(Trap::Undefined, self.here()),
            Sgdt | Sidt | Sldt | Smsw | Str | Rdpmc => self.trap(Trap::Protection, self.here()),
            // Linux answers the exceptions of these two with the same signal as a protection fault.
            Into => {
                self.exit_if(self.holds(Condition::NoOverflow), self.next());
                self.trap(Trap::Protection, self.next());
            }
            Bound => {
                let (ty, index, bounds) = (self.type_of(0), self.read(0), self.address());
                let below = self.compare(ty, Condition::Less, index, self.load(ty, bounds));
                let above = self.compare(ty, Condition::Greater, index, self.load(ty, bounds.plus(ty.bytes().into())));
                self.trap_if(self.or(I32, below, above), Trap::Protection);
            }
            Mfence => self.fence(),
            // Non-temporal stores are lifted as plain ones, which are already in order.
            Lfence | Sfence => self.light_fence(),
            Clflush => _ = self.read(0),
            Cpuid => self.identify(),
            Xgetbv => {
                self.trap_if(self.zero_extend(I32, self.get(RCX)), Trap::Protection);
                self.set_edx_eax(self.int(model::XSAVE_COMPONENTS));
            }
            Rdtsc => self.set_edx_eax(self.timestamp()),
            Rdtscp => {
                self.light_fence();
                self.set_edx_eax(self.timestamp());
                self.set(RCX, self.processor_number());
            }
            Rdpid => self.write(0, self.processor_number()),
            Rdfsbase => self.write(0, self.extended(self.type_of(0), self.get(FS_BASE))),
            Rdgsbase => self.write(0, self.extended(self.type_of(0), self.get(GS_BASE))),
            Wrfsbase => self.write_segment_base(FS_BASE),
            Wrgsbase => self.write_segment_base(GS_BASE),
            _ => return None,
        }
        Some(())
    }

    fn set_edx_eax(&self, value: Int) {
        self.set(RAX, self.zero_extend(I32, value));
        self.set(RDX, self.shift_right(I64, value, 32));
    }

    fn write_segment_base(&self, register: usize) {
        let base = self.read_extended(self.type_of(0), 0);
        let not_canonical = self.shift_right(I64, self.add(I64, base, 1_u64 << 47), 48);
        self.trap_if(not_canonical, Trap::Protection);
        self.set(register, base);
    }

    /// `cpuid`, as a chain of selects. It folds away when the question is a constant, as it nearly always is.
    fn identify(&self) {
        let (leaf, both) = (self.get(RAX), self.deposit(I32, self.get(RAX), self.get(RCX), 32));
        let answer = self.model.leaves().fold(self.vector(0), |otherwise, known| {
            let asked = if model::LEAVES_WITH_SUBLEAVES.contains(&known.leaf) {
                self.compare(I64, Condition::Equal, both, u64::from(known.subleaf) << 32 | u64::from(known.leaf))
            } else {
                self.compare(I32, Condition::Equal, leaf, known.leaf)
            };
            let registers = known.registers.iter().rfold(0, |above, &register| above << 32 | u128::from(register));
            self.vector_select(asked, registers, otherwise)
        });
        for (lane, register) in [RAX, RBX, RCX, RDX].into_iter().enumerate() {
            self.set(register, self.extract_lane(I32x4, answer, lane));
        }
    }
}
