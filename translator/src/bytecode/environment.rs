//! The bits of [`Cpu::float_environment`](crate::Cpu::float_environment). The low sixteen are MXCSR's.
//!
//! An AArch64 guest keeps every exception masked, and sets both [`FLUSH_INPUTS`] and [`FLUSH_RESULTS`] for FPCR.FZ.

/// Sticky flag: invalid operation.
pub const INVALID: u32 = 1;
/// Sticky flag: a denormal operand was used. It means nothing under Arm rules, where an engine may set it at will.
pub const DENORMAL: u32 = 1 << 1;
/// Sticky flag: division by zero.
pub const DIVIDE_BY_ZERO: u32 = 1 << 2;
/// Sticky flag: overflow.
pub const OVERFLOW: u32 = 1 << 3;
/// Sticky flag: underflow.
pub const UNDERFLOW: u32 = 1 << 4;
/// Sticky flag: inexact result.
pub const INEXACT: u32 = 1 << 5;
/// The six sticky flags of MXCSR.
pub const EXCEPTIONS: u32 = 0x3f;
/// Denormal `f32` and `f64` operands count as zero.
pub const FLUSH_INPUTS: u32 = 1 << 6;
/// How far above its flag each exception's mask sits. An exception whose mask is clear traps.
pub const MASK_SHIFT: u32 = 7;
/// Where the two bits of the rounding mode sit. They number the first four of [`Rounding`](super::Rounding).
pub const ROUNDING_SHIFT: u32 = 13;
/// Tiny `f32` and `f64` results become zero.
pub const FLUSH_RESULTS: u32 = 1 << 15;
/// Arm's FPCR.DN: every NaN result is the default NaN.
pub const DEFAULT_NAN: u32 = 1 << 16;
/// Arm's FPCR.FZ16: denormal `f16` operands and results of arithmetic become zero.
pub const FLUSH_HALF: u32 = 1 << 17;
/// Arm's FPCR.AHP: conversions use the half-precision format that has no infinity or NaN.
pub const ALTERNATIVE_HALF: u32 = 1 << 18;
/// Arm's sticky FPSR.IDC: a denormal operand was flushed.
pub const INPUT_FLUSHED: u32 = 1 << 19;
