//! Where AArch64 keeps its registers in a [`Cpu`].
//!
//! Integer register `n` is `x<n>` up to 30, and vector register `n` is `v<n>`.

use crate::GuestAddress;
use crate::bytecode::environment;
use crate::cpu::{Cpu, DEFAULT_FLOAT_ENVIRONMENT, FLAGS, flag};

/// The first argument and the result of a call. `x<n>` is `X0 + n`.
pub const X0: usize = 0;
/// The register that holds a system call's number.
pub const X8: usize = 8;
/// The frame pointer.
pub const X29: usize = 29;
/// The link register.
pub const X30: usize = 30;
/// The stack pointer.
pub const SP: usize = 31;
/// The thread pointer.
pub const TPIDR_EL0: usize = 32;
/// The address of the latest load-exclusive, or zero if the monitor is clear.
pub const EXCLUSIVE_ADDRESS: usize = 33;
/// What the latest load-exclusive read. The next register has the upper half of a 16-byte value.
pub const EXCLUSIVE_VALUE: usize = 34;
/// After [`Trap::CodeChanged`](crate::Trap::CodeChanged), an address in the cache line that `ic ivau` named.
pub const CHANGED_CODE: usize = 36;
/// FPSR from its bit QC up. The four bits above that only hold what was written to them.
pub(super) const SATURATED: usize = 37;
/// A copy of the modes in [`Cpu::float_environment`], laid out as FPCR, which the C library reads in most of its
/// mathematical functions.
pub(super) const FPCR: usize = 38;

/// The integer registers' names, by number.
#[rustfmt::skip]
pub(super) const INT_NAMES: [&str; 39] = [
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16", "x17",
    "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29", "x30", "sp", "tpidr_el0",
    "exclusive_address", "exclusive_value", "exclusive_high", "changed_code", "qc", "fpcr",
];

/// The vector registers' names, by number.
pub(super) const VECTOR_NAMES: [&str; 32] = [
    "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17",
    "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31",
];

/// The bits of a data address that count. The top byte is a tag, which the processor ignores.
pub const ADDRESS_MASK: u64 = u64::MAX >> 8;

/// Pairs each bit of an Arm register with the bit of a [`Cpu`] field that stands for it.
pub(super) type Layout = [(u64, u64)];

/// NZCV in a flags word, where C is complemented.
pub(super) const NZCV_LAYOUT: &Layout =
    &[(1 << 31, flag::NEGATIVE), (1 << 30, flag::ZERO), (1 << 29, flag::CARRY), (1 << 28, flag::OVERFLOW)];

/// FPCR's modes in the floating-point environment. Its trap enables read as zero, as on a Neoverse N1.
pub(super) const FPCR_LAYOUT: &Layout = &[
    (1 << 19, environment::FLUSH_HALF as u64),
    (1 << 22, 2 << environment::ROUNDING_SHIFT),
    (1 << 23, 1 << environment::ROUNDING_SHIFT),
    (1 << 24, environment::FLUSH_INPUTS as u64),
    (1 << 24, environment::FLUSH_RESULTS as u64),
    (1 << 25, environment::DEFAULT_NAN as u64),
    (1 << 26, environment::ALTERNATIVE_HALF as u64),
];

/// FPSR's exception flags in the floating-point environment.
pub(super) const FPSR_LAYOUT: &Layout = &[
    (1, environment::INVALID as u64),
    (1 << 1, environment::DIVIDE_BY_ZERO as u64),
    (1 << 2, environment::OVERFLOW as u64),
    (1 << 3, environment::UNDERFLOW as u64),
    (1 << 4, environment::INEXACT as u64),
    (1 << 7, environment::INPUT_FLUSHED as u64),
];

/// The bits of FPCR that a program can set.
pub const FPCR_BITS: u64 = 0x07ff_0000;
/// Where QC sits in FPSR.
pub(super) const QC_SHIFT: u32 = 27;
/// The bits of the floating-point environment that belong to FPSR.
pub(super) const STATUS_BITS: u32 = environment::EXCEPTIONS | environment::INPUT_FLUSHED;

fn to_arm(layout: &Layout, field: u64) -> u64 {
    layout.iter().filter(|(_, bit)| field & bit != 0).fold(0, |register, (bit, _)| register | bit)
}

fn from_arm(layout: &Layout, register: u64) -> u64 {
    layout.iter().filter(|(bit, _)| register & bit != 0).fold(0, |field, (_, bit)| field | bit)
}

/// The flags word for bits 31 to 28 of `nzcv`.
pub(super) fn flags_word(nzcv: u64) -> u64 {
    from_arm(NZCV_LAYOUT, nzcv) ^ flag::CARRY
}

/// The condition flags, as bits 31 to 28 of PSTATE.
pub fn nzcv(cpu: &Cpu) -> u64 {
    to_arm(NZCV_LAYOUT, cpu.ints[FLAGS] ^ flag::CARRY)
}

/// Sets the condition flags from bits 31 to 28 of `pstate`. A default [`Cpu`] has C set, so a new program needs this.
pub fn set_nzcv(cpu: &mut Cpu, pstate: u64) {
    cpu.ints[FLAGS] = flags_word(pstate);
}

/// The floating-point control register.
pub fn fpcr(cpu: &Cpu) -> u32 {
    cpu.ints[FPCR] as u32
}

/// Sets the bits of the floating-point control register that exist.
pub fn set_fpcr(cpu: &mut Cpu, fpcr: u32) {
    cpu.ints[FPCR] = u64::from(fpcr) & FPCR_BITS;
    let modes = from_arm(FPCR_LAYOUT, fpcr.into()) as u32 | DEFAULT_FLOAT_ENVIRONMENT;
    cpu.float_environment = cpu.float_environment & STATUS_BITS | modes;
}

/// The floating-point status register.
pub fn fpsr(cpu: &Cpu) -> u32 {
    (to_arm(FPSR_LAYOUT, cpu.float_environment.into()) | cpu.ints[SATURATED] << QC_SHIFT) as u32
}

/// Sets the bits of the floating-point status register that exist.
pub fn set_fpsr(cpu: &mut Cpu, fpsr: u32) {
    cpu.ints[SATURATED] = u64::from(fpsr >> QC_SHIFT);
    cpu.float_environment = cpu.float_environment & !STATUS_BITS | from_arm(FPSR_LAYOUT, fpsr.into()) as u32;
}

/// Makes the next store-exclusive fail, as a return from any exception does.
pub fn clear_exclusive(cpu: &mut Cpu) {
    cpu.ints[EXCLUSIVE_ADDRESS] = 0;
}

/// The guest bytes whose translations must go after [`Trap::CodeChanged`](crate::Trap::CodeChanged).
pub fn changed_code(cpu: &Cpu) -> std::ops::Range<GuestAddress> {
    let line = GuestAddress(cpu.ints[CHANGED_CODE] & ADDRESS_MASK & !(super::features::CACHE_LINE - 1));
    line..line + super::features::CACHE_LINE
}
