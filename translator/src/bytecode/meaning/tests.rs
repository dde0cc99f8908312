//! Soft-float under SSE rules against the host's own instructions, in every mode. The guests' differential testers
//! cover the rest of the meanings, and Arm's rules.

use std::arch::asm;
use std::cell::Cell;

use super::evaluate;
use crate::Trap;
use crate::bytecode::Opcode::*;
use crate::bytecode::Type::{self, *};
use crate::bytecode::environment::*;
use crate::bytecode::random::Random;
use crate::bytecode::{Conversion, FloatRules, Negate, Op, Rounding, option};
use crate::cpu::DEFAULT_FLOAT_ENVIRONMENT;

type Native = fn([u128; 3], &mut u32) -> u128;

/// Runs an instruction from `xmm0`, `xmm1` and `xmm2` to `xmm2` under an MXCSR.
macro_rules! native {
    ($instruction:literal) => {
        |mut operands: [u128; 3], environment: &mut u32| {
            // SAFETY: the memory operands are local, and MXCSR is put back.
            unsafe {
                asm!(
                    "ldmxcsr [{0}]", "movaps xmm0, [{1}]", "movaps xmm1, [{1} + 16]", "movaps xmm2, [{1} + 32]",
                    $instruction,
                    "movaps [{1}], xmm2", "stmxcsr [{0}]", "ldmxcsr [{2}]",
                    in(reg) environment, in(reg) &mut operands, in(reg) &DEFAULT_FLOAT_ENVIRONMENT,
                    out("xmm0") _, out("xmm1") _, out("xmm2") _,
                );
            }
            operands[0]
        }
    };
}

thread_local! {
    /// MXCSR when the host last trapped.
    static TRAPPED: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Notes a trap, and lets the instruction run again with every exception masked.
extern "C" fn on_trap(_: i32, _: *mut libc::siginfo_t, context: &mut libc::ucontext_t) {
    // SAFETY: the kernel has saved the floating-point registers there.
    let environment = unsafe { &mut (*context.uc_mcontext.fpregs).mxcsr };
    TRAPPED.set(Some(std::mem::replace(environment, DEFAULT_FLOAT_ENVIRONMENT)));
}

/// A float of type `ty` that is often special, nearly tiny, nearly huge, or near one.
fn float(random: &mut Random, ty: Type) -> u64 {
    let fraction_bits = match ty.lane() {
        F16 => 10,
        F32 => 23,
        F64 => 52,
        _ => return random.number() & ty.mask(),
    };
    let top = ty.mask() >> 1 >> fraction_bits;
    let (any, near) = (random.next(), random.next() % 40);
    let exponent =
        random.pick(&[0, 0, 1, top, top - 1, top / 2, top / 2 - 1, top / 2 + near, top / 2 - near % 15, near, any]);
    let fraction = random.pick(&[0, 1, u64::MAX, u64::MAX - 1, any >> 11, u64::MAX << (any % 52), 1 << (any % 52)]);
    random.next() & !(ty.mask() >> 1) & ty.mask()
        | (exponent & top) << fraction_bits
        | fraction & ((1 << fraction_bits) - 1)
}

#[test]
fn sse_rules_match_the_host_in_results_and_flags() {
    let op = |opcode, ty, modifier| Op { ty, modifier, ..Op::new(opcode) };
    let convert =
        |opcode, ty, other| Op { immediate: Conversion::new(other, Rounding::Current).to_bits(), ..op(opcode, ty, 0) };
    #[rustfmt::skip]
    let cases: &[(Op, Type, Native)] = &[
        (op(FloatAdd, F32, 0), F32, native!("vaddss xmm2, xmm0, xmm1")),
        (op(FloatSub, F64, 0), F64, native!("vsubsd xmm2, xmm0, xmm1")),
        (op(FloatMul, F32, 0), F32, native!("vmulss xmm2, xmm0, xmm1")),
        (op(FloatMul, F64x2, 0), F64, native!("vmulpd xmm2, xmm0, xmm1")),
        (op(FloatDiv, F32, 0), F32, native!("vdivss xmm2, xmm0, xmm1")),
        (op(FloatDiv, F64, 0), F64, native!("vdivsd xmm2, xmm0, xmm1")),
        (op(FloatSubAdd, F32x4, 0), F32, native!("vaddsubps xmm2, xmm0, xmm1")),
        (op(FloatSqrt, F32, 0), F32, native!("vsqrtss xmm2, xmm1, xmm0")),
        (op(FloatSqrt, F64, 0), F64, native!("vsqrtsd xmm2, xmm1, xmm0")),
        (op(FloatMin, F32, 0), F32, native!("vminss xmm2, xmm0, xmm1")),
        (op(FloatMax, F64, 0), F64, native!("vmaxsd xmm2, xmm0, xmm1")),
        (op(FloatMulAdd, F32, Negate::Neither as u8), F32, native!("vfmadd231ss xmm2, xmm0, xmm1")),
        (op(FloatMulAdd, F64, Negate::Both as u8), F64, native!("vfnmsub231sd xmm2, xmm0, xmm1")),
        (op(FloatMulSubAdd, F64x2, 0), F64, native!("vfmaddsub231pd xmm2, xmm0, xmm1")),
        (op(FloatRound, F64, Rounding::Down as u8), F64, native!("vroundsd xmm2, xmm1, xmm0, 9")),
        (op(FloatRoundExact, F32, Rounding::Current as u8), F32, native!("vroundss xmm2, xmm1, xmm0, 4")),
        (op(FloatCompare, F32, option::LESS | option::SIGNALING), F32, native!("vcmpltss xmm2, xmm0, xmm1")),
        (op(FloatCompare, F64, option::EQUAL), F64, native!("vcmpeqsd xmm2, xmm0, xmm1")),
        (convert(FloatConvert, F32, F64), F64, native!("vcvtsd2ss xmm2, xmm1, xmm0")),
        (convert(FloatConvert, F64, F32), F32, native!("vcvtss2sd xmm2, xmm1, xmm0")),
        (convert(FloatConvert, F16x4, F32), F32, native!("vcvtps2ph xmm2, xmm0, 4")),
        (convert(FloatConvert, F32x4, F16), F16, native!("vcvtph2ps xmm2, xmm0")),
        (convert(FloatToLanes, F32x4, I32), F32, native!("vcvtps2dq xmm2, xmm0")),
        (convert(FloatToLanes, F64x2, I32), F64, native!("vcvtpd2dq xmm2, xmm0")),
        (convert(LanesToFloat, F32x4, I32), I32, native!("vcvtdq2ps xmm2, xmm0")),
    ];
    // SAFETY: the action is zeroed but for a handler of the kind that its flags name.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_trap as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGFPE, &action, std::ptr::null_mut());
    }
    let mut random = Random(1);
    for &(op, lane, native) in cases {
        for _ in 0..40_000 {
            let mut vector = || {
                (0..128).step_by(lane.bits() as usize).map(|place| u128::from(float(&mut random, lane)) << place).sum()
            };
            let operands = [vector(), vector(), vector()];
            let modes = (random.next() & random.next()) as u32 & (3 << ROUNDING_SHIFT | FLUSH_INPUTS | FLUSH_RESULTS);
            let unmasked = if random.below(8) == 0 { (random.next() as u32 & EXCEPTIONS) << MASK_SHIFT } else { 0 };
            let before = DEFAULT_FLOAT_ENVIRONMENT & !unmasked | modes | random.pick(&[0, INEXACT]);
            let (mut expected, mut actual) = (before, before);
            let mut results =
                (Ok(native(operands, &mut expected)), evaluate(&op, operands, FloatRules::Sse, &mut actual));
            if let Some(at_trap) = TRAPPED.take() {
                (results.0, expected) = (Err(Trap::Float), at_trap);
            }
            assert!(
                results.0 == results.1 && expected == actual,
                "{op:?} of {operands:x?} under {before:x}: {results:x?}, flags {expected:x} and {actual:x}"
            );
        }
    }
}

#[test]
fn every_pure_or_float_op_has_a_meaning() {
    use crate::bytecode::{Effects, Opcode};
    for &opcode in Opcode::ALL.iter().filter(|&&opcode| opcode != Nop && opcode != AddressOf) {
        let effects = opcode.row().effects;
        assert!(opcode.has_meaning() || effects != Effects::PURE && effects != Effects::FLOAT, "{opcode:?}");
    }
}
