//! Where x86 keeps its registers in a [`Cpu`].
//!
//! The general registers come first, in encoding order. Vector register `n` is `xmm<n>`, and `n + 16` is the upper
//! half of `ymm<n>`.

use crate::bytecode::Class;
use crate::cpu::{Cpu, FLAGS, flag};

macro_rules! general_registers {
    ($($name:ident = $number:literal),*) => {
        $(
            #[doc = concat!("The general register ", stringify!($name), ".")]
            pub const $name: usize = $number;
        )*
        /// The general registers' names, in encoding order.
        pub const GENERAL_NAMES: [&str; 16] = [$(stringify!($name)),*];
    };
}

general_registers! {
    RAX = 0, RCX = 1, RDX = 2, RBX = 3, RSP = 4, RBP = 5, RSI = 6, RDI = 7,
    R8 = 8, R9 = 9, R10 = 10, R11 = 11, R12 = 12, R13 = 13, R14 = 14, R15 = 15
}

/// The base of the `fs` segment.
pub const FS_BASE: usize = 16;
/// The base of the `gs` segment.
pub const GS_BASE: usize = 17;
/// The bits of RFLAGS in [`CONTROL_FLAG_BITS`], in place.
pub const CONTROL_FLAGS: usize = 18;
/// The selectors in `es`, `ds`, `fs` and `gs`, in this register and the next three. `cs` and `ss` never change.
pub const SELECTORS: usize = 19;
/// The bases of the thread-local segments that `set_thread_area` defines, in this register and the next two. Loading
/// `fs` or `gs` copies one.
pub const THREAD_AREA_BASES: usize = 23;
/// The limits and flags of those segments, in this register and the next two. Only system calls use them.
pub const THREAD_AREA_DETAILS: usize = 26;
/// The descriptor number of the first thread-local segment.
pub const FIRST_THREAD_AREA: u64 = 12;
/// Linux's selector for 32-bit code.
pub const CODE_SELECTOR_32: u64 = 0x23;
/// Linux's selector for data and stacks. A 32-bit program starts with it in `es` and `ds`.
pub const DATA_SELECTOR: u64 = 0x2b;
/// Linux's selector for 64-bit code.
pub const CODE_SELECTOR_64: u64 = 0x33;
/// The vector register that holds the upper half of `ymm0`.
pub const UPPER_HALVES: usize = 16;

/// The RFLAGS bit that makes every instruction trap.
pub const TRAP_FLAG: u64 = 1 << 8;
/// The RFLAGS bit that makes string instructions go down.
pub const DIRECTION_FLAG: u64 = 1 << 10;
/// The RFLAGS bits that a program can change and arithmetic does not: TF, DF, NT, AC and ID.
pub const CONTROL_FLAG_BITS: u64 = TRAP_FLAG | DIRECTION_FLAG | 1 << 14 | 1 << 18 | 1 << 21;
/// The RFLAGS bits that a program always reads as set.
pub const FIXED_FLAG_BITS: u64 = 0x202;

/// Where RFLAGS keeps OF.
pub(super) const OVERFLOW_BIT: u32 = 11;

/// The RFLAGS register.
pub fn rflags(cpu: &Cpu) -> u64 {
    let word = cpu.ints[FLAGS] & flag::ALL;
    word >> 8 | (word & flag::OVERFLOW) << OVERFLOW_BIT | cpu.ints[CONTROL_FLAGS] | FIXED_FLAG_BITS
}

/// Sets the bits of RFLAGS that a program can change.
pub fn set_rflags(cpu: &mut Cpu, rflags: u64) {
    cpu.ints[FLAGS] = (rflags << 8 | rflags >> OVERFLOW_BIT & flag::OVERFLOW) & flag::ALL;
    cpu.ints[CONTROL_FLAGS] = rflags & CONTROL_FLAG_BITS;
}

/// Gives `fs` and `gs` the bases of the thread-local segments that they select, after a change to either.
pub fn reload_thread_segments(cpu: &mut Cpu) {
    for (selector, base) in [(SELECTORS + 2, FS_BASE), (SELECTORS + 3, GS_BASE)] {
        let area = (cpu.ints[selector] >> 3).wrapping_sub(FIRST_THREAD_AREA) as usize;
        cpu.ints[base] = cpu.ints[THREAD_AREA_BASES..THREAD_AREA_DETAILS].get(area).copied().unwrap_or(0);
    }
}

/// The name of a register of the [`Cpu`], if x86 uses it.
pub(super) fn register_name(class: Class, register: usize) -> Option<&'static str> {
    #[rustfmt::skip]
    const INTS: &[&str] = &[
        "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
        "fs_base", "gs_base", "control_flags", "es", "ds", "fs", "gs", "thread_area0", "thread_area1", "thread_area2",
    ];
    macro_rules! vectors {
        ($($number:literal)*) => { &[$(concat!("xmm", $number),)* $(concat!("ymm", $number, "_high"),)*] };
    }
    const VECTORS: &[&str] = vectors!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    match class {
        Class::Int if register == FLAGS => Some("flags"),
        Class::Int => INTS.get(register).copied(),
        Class::Vector => VECTORS.get(register).copied(),
    }
}
