//! The names of each instruction set's registers, and a machine's access to them.

use weft_translator::GuestAddress;
use weft_translator::guest::aarch64::state as arm;
use weft_translator::guest::x86::state as intel;
use weft_translator::instrument::APPROACH;

use super::processor::{stack_pointer, word_mask};
use super::{Isa, Machine};

/// An integer register. The modules [`x86`] and [`aarch64`] name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register {
    is_arm: bool,
    place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Place {
    Int(u8),
    Flags,
    FloatControl,
    FloatStatus,
}

/// A 128-bit register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VectorRegister {
    is_arm: bool,
    number: u8,
}

macro_rules! names {
    ($is_arm:literal; $($name:ident = $number:expr),*; $($(#[$doc:meta])* $special:ident = $place:expr),*) => {
        $(
            #[doc = concat!("The register ", stringify!($name), ".")]
            pub const $name: Register = Register { is_arm: $is_arm, place: Place::Int($number as u8) };
        )*
        $($(#[$doc])* pub const $special: Register = Register { is_arm: $is_arm, place: $place };)*
    };
}

/// The registers of x86-64. An i386 guest has the low halves of the first eight.
pub mod x86 {
    use super::{Place, Register, VectorRegister, intel};

    names! {
        false;
        RAX = 0, RCX = 1, RDX = 2, RBX = 3, RSP = 4, RBP = 5, RSI = 6, RDI = 7,
        R8 = 8, R9 = 9, R10 = 10, R11 = 11, R12 = 12, R13 = 13, R14 = 14, R15 = 15,
        FS_BASE = intel::FS_BASE, GS_BASE = intel::GS_BASE;
        /// The flags. Only those that a program can change can be set.
        RFLAGS = Place::Flags,
        /// The modes and sticky flags of SSE.
        MXCSR = Place::FloatControl
    }

    /// The register `xmm<number>`. It panics unless `number` is below 16.
    pub const fn xmm(number: u8) -> VectorRegister {
        assert!(number < 16, "there are 16 xmm registers");
        VectorRegister { is_arm: false, number }
    }

    /// The upper half of `ymm<number>`. It panics unless `number` is below 16.
    pub const fn ymm_high(number: u8) -> VectorRegister {
        VectorRegister { is_arm: false, number: xmm(number).number + intel::UPPER_HALVES as u8 }
    }
}

/// The registers of AArch64.
pub mod aarch64 {
    use super::{Place, Register, VectorRegister, arm};

    names! {
        true;
        SP = arm::SP, TPIDR_EL0 = arm::TPIDR_EL0;
        /// The condition flags, in bits 28 to 31.
        NZCV = Place::Flags,
        /// The floating-point modes.
        FPCR = Place::FloatControl,
        /// The floating-point sticky flags.
        FPSR = Place::FloatStatus
    }

    /// The register `x<number>`. It panics unless `number` is below 31.
    pub const fn x(number: u8) -> Register {
        assert!(number < 31, "the general registers are x0 to x30");
        Register { is_arm: true, place: Place::Int(number) }
    }

    /// The register `v<number>`. It panics unless `number` is below 32.
    pub const fn v(number: u8) -> VectorRegister {
        assert!(number < 32, "the vector registers are v0 to v31");
        VectorRegister { is_arm: true, number }
    }
}

/// Each of these panics if it is given a register of another instruction set.
impl<T> Machine<T> {
    #[track_caller]
    fn check_owner(&self, is_arm: bool) {
        assert!(is_arm == (self.isa() == Isa::Aarch64), "an {:?} guest has no such register", self.isa());
    }

    /// The address of the next instruction.
    #[inline]
    pub fn pc(&self) -> u64 {
        self.state.cpu().pc.0
    }

    /// Makes the guest go on from `address`.
    pub fn set_pc(&mut self, address: u64) {
        if address != self.pc() {
            let address = GuestAddress(address & word_mask(self.isa()));
            let cpu = self.state.cpu_mut();
            (cpu.pc, cpu.ints[APPROACH]) = (address, 0);
            self.state.forget_instruction();
        }
    }

    /// The stack pointer.
    pub fn sp(&self) -> u64 {
        self.state.cpu().ints[stack_pointer(self.isa())]
    }

    /// Sets the stack pointer.
    pub fn set_sp(&mut self, address: u64) {
        let isa = self.isa();
        self.state.cpu_mut().ints[stack_pointer(isa)] = address & word_mask(isa);
    }

    /// An integer register.
    #[inline]
    #[track_caller]
    pub fn register(&self, Register { is_arm, place }: Register) -> u64 {
        self.check_owner(is_arm);
        let cpu = self.state.cpu();
        match (place, is_arm) {
            (Place::Int(number), _) => cpu.ints[usize::from(number)],
            (Place::Flags, false) => intel::rflags(cpu),
            (_, false) => cpu.float_environment.into(),
            (Place::Flags, true) => arm::nzcv(cpu),
            (Place::FloatControl, true) => arm::fpcr(cpu).into(),
            (Place::FloatStatus, true) => arm::fpsr(cpu).into(),
        }
    }

    /// Sets an integer register. Bits that it does not have are dropped.
    #[inline]
    #[track_caller]
    pub fn set_register(&mut self, Register { is_arm, place }: Register, value: u64) {
        self.check_owner(is_arm);
        let (value, cpu) = (value & word_mask(self.isa()), self.state.cpu_mut());
        match (place, is_arm) {
            (Place::Int(number), _) => cpu.ints[usize::from(number)] = value,
            (Place::Flags, false) => intel::set_rflags(cpu, value),
            (_, false) => cpu.float_environment = (value as u16).into(),
            (Place::Flags, true) => arm::set_nzcv(cpu, value),
            (Place::FloatControl, true) => arm::set_fpcr(cpu, value as u32),
            (Place::FloatStatus, true) => arm::set_fpsr(cpu, value as u32),
        }
    }

    /// A vector register.
    #[track_caller]
    pub fn vector(&self, register: VectorRegister) -> u128 {
        self.check_owner(register.is_arm);
        self.state.cpu().vectors[usize::from(register.number)]
    }

    /// Sets a vector register.
    #[track_caller]
    pub fn set_vector(&mut self, register: VectorRegister, value: u128) {
        self.check_owner(register.is_arm);
        self.state.cpu_mut().vectors[usize::from(register.number)] = value;
    }
}
