//! Floating point. Under SSE rules an op is the host's instruction. Under Arm rules the host's result and flags are
//! right unless the result is a NaN or the smallest normal number, or the mode flushes to zero, so code tests for
//! those and lets the op's meaning repair them out of line.

use super::Emitter;
use super::encode::{Alu, Label, RAX, RBP, RCX, Reg, Rm, Source, UNUSED, VMOVD_OUT, Vex, extension, vex};
use super::flags::{Made, capture};
use super::state::field;
use crate::bytecode::Type::{F32, F32x2, F32x4, F64, F64x2, I32, I64};
use crate::bytecode::{Class, Condition, FloatRules, Negate, Op, Opcode, Rounding, Type, option};
use crate::cpu::flag;

const ADD: u32 = 0x0f58;
const SUB: u32 = 0x0f5c;
const AND: Vex = vex(0, 0x0f54);
const OR: Vex = vex(0, 0x0f56);
const COMPARE: u32 = 0x0fc2;
const VTESTPS: Vex = vex(0x66, 0x0f380e);
const UNORDERED: u8 = 3;
const EQUAL_OR_UNORDERED: u8 = 8;
/// The bit of a rounding instruction's last byte that keeps it from raising the inexact exception.
const QUIETLY: u8 = 8;

/// Whether the host computes in this type.
fn is_native(ty: Type) -> bool {
    matches!(ty, F32 | F64 | F32x4 | F64x2)
}

fn is_double(ty: Type) -> bool {
    ty.lane() == F64
}

/// The form for `ty` of an instruction that has all four.
fn typed(ty: Type, opcode: u32) -> Vex {
    match ty {
        F32 => vex(0xf3, opcode),
        F64 => vex(0xf2, opcode),
        F64x2 => vex(0x66, opcode),
        _ => vex(0, opcode),
    }
}

/// `vucomiss` and its three relatives.
fn scalar_compare(ty: Type, is_signaling: bool) -> Vex {
    vex(if is_double(ty) { 0x66 } else { 0 }, 0x0f2e + u32::from(is_signaling))
}

/// The last byte of the `vcmp` that holds for `relations`.
fn predicate(relations: u8) -> u8 {
    // For each set of LESS, EQUAL, GREATER and UNORDERED, the quiet predicate. Its signaling twin differs in bit 4.
    const QUIET: [u8; 16] = [11, 17, 0, 18, 30, 12, 29, 7, 3, 25, 8, 26, 22, 4, 21, 15];
    QUIET[usize::from(relations & 15)] ^ relations & option::SIGNALING
}

fn in_every_lane(ty: Type, bits: u64) -> u128 {
    u128::MAX / u128::from(ty.mask()) * u128::from(bits)
}

/// Which results of an instruction Arm rules may disagree with.
#[derive(Clone, Copy, PartialEq)]
enum Doubt {
    Nan,
    /// Arm finds a result tiny before rounding, so it may underflow and still round up to the smallest normal.
    NanOrSmallest,
}

impl Emitter<'_> {
    fn is_arm(&self) -> bool {
        self.block.float_rules == FloatRules::Arm
    }

    /// Emits `op` if it is a floating-point op with inline code.
    pub fn float(&mut self, op: &Op) -> bool {
        use Opcode::*;
        let (ty, is_arm, is_scalar) = (op.ty, self.is_arm(), op.ty.lanes() == 1);
        match op.opcode {
            GetFloatEnvironment => {
                let result = self.target(Class::Int);
                self.code.vex(vex(0, 0x0fae), extension(3), UNUSED, field!(jit.mxcsr)); // vstmxcsr
                self.code.zero_extend(I32, result, field!(jit.mxcsr));
                self.code.alu(Alu::And, I32, result, field!(jit.mxcsr_bits));
                self.code.alu(Alu::Or, I32, result, field!(cpu.float_environment));
            }
            FloatConvert => return self.convert_floats(op),
            _ if !is_native(ty) => return false,
            FloatAdd => self.float_binary(op, typed(ty, ADD), Doubt::Nan),
            FloatSub => self.float_binary(op, typed(ty, SUB), Doubt::Nan),
            FloatMul => self.float_binary(op, typed(ty, 0x0f59), Doubt::NanOrSmallest),
            FloatDiv => self.float_binary(op, typed(ty, 0x0f5e), Doubt::Nan),
            FloatSubAdd if !is_arm => {
                self.float_binary(op, vex(if is_double(ty) { 0x66 } else { 0xf2 }, 0x0fd0), Doubt::Nan)
            }
            FloatMin if !is_arm => self.float_binary(op, typed(ty, 0x0f5d), Doubt::Nan),
            FloatMax if !is_arm => self.float_binary(op, typed(ty, 0x0f5f), Doubt::Nan),
            FloatMin | FloatMinNumber if is_arm => self.arm_extreme(op, 0x0f5d, OR),
            FloatMax | FloatMaxNumber if is_arm => self.arm_extreme(op, 0x0f5f, AND),
            FloatMulAdd => {
                let opcode = match Negate::from_number(op.modifier) {
                    Negate::Neither => 0x0f38b8,
                    Negate::Addend => 0x0f38ba,
                    Negate::Product => 0x0f38bc,
                    Negate::Both => 0x0f38be,
                };
                self.fused(op, opcode + u32::from(is_scalar));
            }
            FloatMulSubAdd if !is_arm => self.fused(op, 0x0f38b6 + u32::from(op.modifier)),
            FloatSqrt => self.float_unary(op, typed(ty, 0x0f51), None, Doubt::Nan),
            ReciprocalEstimate if !is_arm && !is_double(ty) => {
                self.float_unary(op, typed(ty, 0x0f53), None, Doubt::Nan)
            }
            RootEstimate if !is_arm && !is_double(ty) => self.float_unary(op, typed(ty, 0x0f52), None, Doubt::Nan),
            FloatRound if op.modifier == Rounding::Away as u8 && is_arm && is_scalar => self.round_away(op),
            FloatRound | FloatRoundExact if op.modifier <= Rounding::Current as u8 => {
                let quietly = if op.opcode == FloatRound { QUIETLY } else { 0 };
                self.float_unary(op, rounder(ty), Some(op.modifier | quietly), Doubt::Nan);
            }
            FloatCompare => {
                let (a, b) = (self.register(op.operands[0]), self.rm(op.operands[1]));
                let result = self.float_target();
                let slow = self.leave_if_flushing();
                self.code.vex_with(typed(ty, COMPARE), result, a, b, predicate(op.modifier));
                slow.into_iter().for_each(|slow| self.repair(slow, op, [Some(a.into()), Some(b), None], Some(result)));
            }
            FlagsFloat => self.float_flags(op),
            FloatToInt => return self.float_to_int(op),
            IntToFloat => return self.int_to_float(op),
            FloatToLanes | LanesToFloat => return self.convert_lanes(op),
            _ => return false,
        }
        true
    }

    /// The register for a vector result. A repair needs the operands, so under Arm rules it is none of theirs.
    fn float_target(&mut self) -> Reg {
        if self.is_arm() { self.separate_target(Class::Vector) } else { self.target(Class::Vector) }
    }

    /// Under Arm rules, branches to a new label if the mode flushes to zero.
    fn leave_if_flushing(&mut self) -> Option<Label> {
        self.is_arm().then(|| {
            let slow = self.code.label();
            self.code.test(I32, field!(jit.mxcsr_bits), RBP.into());
            self.code.jump_if(Condition::Equal, slow);
            slow
        })
    }

    /// Under Arm rules, repairs `result` if it is in doubt.
    fn check(&mut self, op: &Op, operands: super::request::Operands, result: Reg, doubt: Doubt) {
        if !self.is_arm() {
            return;
        }
        let (ty, slow) = (op.ty, self.code.label());
        let smallest = field!(jit.smallest_normal, usize::from(is_double(ty)) * 16);
        let needs_scratch = ty.lanes() > 1 || doubt == Doubt::NanOrSmallest;
        let (mut tested, scratch) = (result, if needs_scratch { self.scratch(Class::Vector) } else { result });
        if doubt == Doubt::NanOrSmallest {
            let magnitude = self.code.literal(in_every_lane(ty, ty.mask() >> 1));
            self.code.vex(AND, scratch, result, magnitude);
            tested = scratch;
        }
        if ty.lanes() == 1 {
            self.code.vex_flags(scalar_compare(ty, false), tested, UNUSED, smallest);
            self.code.jump_if(if doubt == Doubt::Nan { Condition::Parity } else { Condition::Equal }, slow);
        } else {
            let relation = if doubt == Doubt::Nan { UNORDERED } else { EQUAL_OR_UNORDERED };
            self.code.vex_with(typed(ty, COMPARE), scratch, tested, smallest, relation);
            self.leave_if_any(scratch, slow);
        }
        self.repair(slow, op, operands, Some(result));
    }

    fn leave_if_any(&mut self, lanes: Reg, slow: Label) {
        self.code.vex_flags(VTESTPS, lanes, UNUSED, lanes);
        self.code.jump_if(Condition::NotEqual, slow);
    }

    fn float_binary(&mut self, op: &Op, instruction: Vex, doubt: Doubt) {
        let (a, b, result) = (self.register(op.operands[0]), self.rm(op.operands[1]), self.float_target());
        self.code.vex(instruction, result, a, b);
        self.check(op, [Some(a.into()), Some(b), None], result, doubt);
    }

    /// An op of one operand, whose second gives the bits above a scalar result.
    fn float_unary(&mut self, op: &Op, instruction: Vex, byte: Option<u8>, doubt: Doubt) {
        let (a, rest) = (self.rm(op.operands[0]), (op.ty.lanes() == 1).then(|| self.register(op.operands[1])));
        let result = self.float_target();
        self.code.vex(instruction, result, rest.unwrap_or(UNUSED), a);
        byte.into_iter().for_each(|byte| self.code.immediate(Type::I8, byte.into()));
        self.check(op, [Some(a), rest.map(Rm::Reg), None], result, doubt);
    }

    fn fused(&mut self, op: &Op, opcode: u32) {
        let [a, b, addend] = op.operands;
        let (a, b) = (self.register(a), self.rm(b));
        let (result, kept) = if self.is_arm() {
            let (addend, result) = (self.rm(addend), self.separate_target(Class::Vector));
            self.code.copy(result, addend);
            (result, Some(addend))
        } else {
            (self.target_in_place(addend).unwrap_or_else(|| self.writable(addend)), None)
        };
        self.code.vex(vex(0x66, opcode).wide(is_double(op.ty)), result, a, b);
        self.define(result);
        // The first factor and the addend may fill the temporaries, and the check needs one.
        let operands = [Some(a.into()), Some(b), kept];
        let operands = if self.is_arm() { self.with_room(operands) } else { operands };
        self.check(op, operands, result, Doubt::NanOrSmallest);
    }

    /// Moves the first operand to memory if the current op has locked every vector temporary.
    fn with_room(&mut self, mut operands: super::request::Operands) -> super::request::Operands {
        if super::homes::temporaries(Class::Vector) & !self.locked == 0
            && let Some(Rm::Reg(register)) = operands[0]
        {
            operands[0] = Some(field!(jit.operands));
            self.code.save(field!(jit.operands), register);
            self.locked &= !register.bit();
        }
        operands
    }

    /// The host's minimum and maximum return their second operand for zeros, so both orders are merged.
    fn arm_extreme(&mut self, op: &Op, opcode: u32, merge: Vex) {
        let (ty, a, b) = (op.ty, self.register(op.operands[0]), self.register(op.operands[1]));
        let (other, result) = (self.scratch(Class::Vector), self.float_target());
        let Some(slow) = self.leave_if_flushing() else { return };
        if ty.lanes() == 1 {
            self.code.vex_flags(scalar_compare(ty, false), a, UNUSED, b);
            self.code.jump_if(Condition::Parity, slow);
        } else {
            self.code.vex_with(typed(ty, COMPARE), other, a, b, UNORDERED);
            self.leave_if_any(other, slow);
        }
        self.code.vex(typed(ty, opcode), other, b, a);
        self.code.vex(typed(ty, opcode), result, a, b);
        self.code.vex(merge, result, result, other);
        if ty.lanes() == 1 {
            self.code.vex(typed(ty, 0x0f10), result, a, result);
        }
        self.repair(slow, op, [Some(a.into()), Some(b.into()), None], Some(result));
    }

    /// Branches to `slow` unless the scalar in `a` is below `limit`, in magnitude or, if not `is_signed`, and positive.
    fn leave_unless_below(&mut self, ty: Type, a: Reg, is_signed: bool, limit: f64, slow: Label) {
        let (bits, wide) = (self.scratch(Class::Int), if is_double(ty) { I64 } else { I32 });
        let limit = if is_double(ty) { limit.to_bits() } else { (limit as f32).to_bits().into() };
        self.code.vex(VMOVD_OUT.wide(is_double(ty)), a, UNUSED, bits);
        if is_signed {
            self.code.alu(Alu::Add, wide, bits, bits);
        }
        let limit = self.code.literal((limit << u32::from(is_signed)).into());
        self.code.alu(Alu::Cmp, wide, bits, limit);
        self.code.jump_if(Condition::AboveOrEqual, slow);
    }

    /// Rounds the finite scalar in `a` with ties away from zero, into `result`, though a zero may get either sign.
    /// Every step is exact, so none raises an exception.
    fn round_finite_away(&mut self, ty: Type, a: Reg, result: Reg, scratch: Reg) {
        let truncate = Rounding::Zero as u8 | QUIETLY;
        self.code.vex_with(rounder(ty), result, a, a, truncate);
        self.code.vex(typed(ty, SUB), scratch, a, result);
        self.code.vex(typed(ty, ADD), scratch, scratch, scratch);
        self.code.vex_with(rounder(ty), scratch, scratch, scratch, truncate);
        self.code.vex(typed(ty, ADD), result, result, scratch);
    }

    fn round_away(&mut self, op: &Op) {
        let (ty, a, rest) = (op.ty, self.register(op.operands[0]), self.register(op.operands[1]));
        let (scratch, result) = (self.scratch(Class::Vector), self.float_target());
        self.scratch_ahead();
        let Some(slow) = self.leave_if_flushing() else { return };
        self.leave_unless_below(ty, a, true, f64::INFINITY, slow);
        self.round_finite_away(ty, a, result, scratch);
        let sign = u128::from(ty.mask() ^ ty.mask() >> 1);
        let (sign, magnitude) = (self.code.literal(sign), self.code.literal(!sign));
        self.code.vex(AND, scratch, a, sign);
        self.code.vex(AND, result, result, magnitude);
        self.code.vex(OR, result, result, scratch);
        self.code.vex(typed(ty, 0x0f10), result, rest, result);
        self.repair(slow, op, [Some(a.into()), Some(rest.into()), None], Some(result));
    }

    /// Frees an integer temporary now, as nothing may be spilled between a branch to a repair and its return.
    fn scratch_ahead(&mut self) {
        let register = self.scratch(Class::Int);
        self.locked &= !register.bit();
    }

    fn convert_floats(&mut self, op: &Op) -> bool {
        let conversion = op.conversion();
        match (op.ty, conversion.other) {
            (F64, F32) => self.float_unary(op, typed(F32, 0x0f5a), None, Doubt::Nan),
            (F64x2, F32) => self.float_unary(op, typed(F32x4, 0x0f5a), None, Doubt::Nan),
            _ if conversion.rounding != Rounding::Current => return false,
            (F32, F64) => self.float_unary(op, typed(F64, 0x0f5a), None, Doubt::NanOrSmallest),
            (F32x2, F64) => self.float_unary(op, typed(F64x2, 0x0f5a), None, Doubt::NanOrSmallest),
            _ => return false,
        }
        true
    }

    fn float_to_int(&mut self, op: &Op) -> bool {
        let (ty, conversion) = (op.ty, op.conversion());
        let (rounding, is_wide) = (conversion.rounding, conversion.other == I64);
        let is_direct = matches!(rounding, Rounding::Zero | Rounding::Current);
        let is_possible = if self.is_arm() { rounding != Rounding::Odd } else { is_direct && conversion.signed };
        if conversion.fraction_bits != 0 || conversion.other.bits() < 32 || !is_possible {
            return false;
        }
        let convert = typed(ty, 0x0f2c + u32::from(rounding == Rounding::Current));
        let a = self.register(op.operands[0]);
        let scratch = (!is_direct).then(|| (self.scratch(Class::Vector), self.scratch(Class::Vector)));
        let result = self.target(Class::Int);
        if !self.is_arm() {
            self.code.vex(convert.wide(is_wide), result, UNUSED, a);
            return true;
        }
        self.scratch_ahead();
        let Some(slow) = self.leave_if_flushing() else { return true };
        // Below this limit no rounding leaves the range, and the host's signed 64-bit conversion covers the rest.
        let bits = if is_wide { 63 } else { 32 - u32::from(conversion.signed) };
        self.leave_unless_below(
            ty,
            a,
            conversion.signed,
            (1_u64 << bits) as f64 * (1.0 - f64::from(f32::EPSILON)),
            slow,
        );
        let mut whole = a;
        if let Some((rounded, spare)) = scratch {
            if rounding == Rounding::Away {
                self.round_finite_away(ty, a, rounded, spare);
                // This only raises the inexact exception.
                self.code.vex_with(rounder(ty), spare, a, a, Rounding::Zero as u8);
            } else {
                self.code.vex_with(rounder(ty), rounded, a, a, rounding as u8);
            }
            whole = rounded;
        }
        self.code.vex(convert.wide(is_wide || !conversion.signed), result, UNUSED, whole);
        self.repair(slow, op, [Some(a.into()), None, None], Some(result));
        true
    }

    fn int_to_float(&mut self, op: &Op) -> bool {
        let conversion = op.conversion();
        let is_plain = conversion.fraction_bits == 0 && conversion.rounding == Rounding::Current;
        if !is_plain || conversion.other.bits() < 32 || !conversion.signed && !self.is_arm() {
            return false;
        }
        let (a, rest) = (self.register(op.operands[0]), self.register(op.operands[1]));
        let (mut signed, mut is_wide) = (a, conversion.other == I64);
        if !conversion.signed && !is_wide {
            (signed, is_wide) = (self.scratch(Class::Int), true);
            self.code.zero_extend(I32, signed, a);
        }
        let result = self.target(Class::Vector);
        let slow = self.leave_if_flushing();
        if let Some(slow) = slow.filter(|_| !conversion.signed && signed == a) {
            self.code.test(I64, a, a.into());
            self.code.jump_if(Condition::Negative, slow);
        }
        self.code.vex(typed(op.ty, 0x0f2a).wide(is_wide), result, rest, signed);
        slow.into_iter()
            .for_each(|slow| self.repair(slow, op, [Some(a.into()), Some(rest.into()), None], Some(result)));
        true
    }

    fn convert_lanes(&mut self, op: &Op) -> bool {
        let (conversion, to_float) = (op.conversion(), op.opcode == Opcode::LanesToFloat);
        let instruction = match (op.ty, conversion.rounding) {
            _ if conversion.other != I32 || !conversion.signed || conversion.fraction_bits != 0 => return false,
            (F32x4, Rounding::Current) if to_float => vex(0, 0x0f5b),
            (F64x2, _) if to_float => vex(0xf3, 0x0fe6),
            _ if to_float => return false,
            (F32x4, Rounding::Zero) => vex(0xf3, 0x0f5b),
            (F32x4, Rounding::Current) => vex(0x66, 0x0f5b),
            (F64x2, Rounding::Zero) if !self.is_arm() => vex(0x66, 0x0fe6),
            (F64x2, Rounding::Current) if !self.is_arm() => vex(0xf2, 0x0fe6),
            _ => return false,
        };
        let (a, result) = (self.rm(op.operands[0]), self.float_target());
        let scratch = (self.is_arm() && !to_float).then(|| self.scratch(Class::Vector));
        let slow = self.leave_if_flushing();
        self.code.vex(instruction, result, UNUSED, a);
        if let Some((slow, scratch)) = slow.zip(scratch) {
            let out_of_range = self.code.literal(in_every_lane(I32, 1 << 31));
            self.code.vex(vex(0x66, 0x0f76), scratch, result, out_of_range);
            self.leave_if_any(scratch, slow);
        }
        slow.into_iter().for_each(|slow| self.repair(slow, op, [Some(a), None, None], Some(result)));
        true
    }

    pub fn is_inline_comparison(&self, op: &Op) -> bool {
        op.opcode == Opcode::FlagsFloat && is_native(op.ty)
    }

    /// Makes the host's flags those of the `flags_float` op at `index`.
    fn compare_floats(&mut self, index: usize, swaps: bool) {
        if self.code.flags != Some(Made::Float(index, swaps)) {
            let op = &self.block.ops[index];
            let (a, b) = (self.register(op.operands[usize::from(swaps)]), self.rm(op.operands[usize::from(!swaps)]));
            self.code.vex(scalar_compare(op.ty, op.modifier & option::SIGNALING != 0), a, UNUSED, b);
            self.code.flags = Some(Made::Float(index, swaps));
        }
    }

    /// Emits a `flags_float` op: in its own place for its exceptions, and wherever its word is wanted.
    fn float_flags(&mut self, op: &Op) {
        let (index, plan) = (self.current, self.plans[self.current]);
        let is_in_place = usize::from(self.now) == index;
        if is_in_place && self.is_arm() {
            let operands =
                [Some(self.register(op.operands[0]).into()), Some(self.register(op.operands[1]).into()), None];
            self.leave_if_flushing().into_iter().for_each(|slow| self.repair(slow, op, operands, None));
        }
        if is_in_place && (plan.is_deferred || plan.uses == 0) {
            return self.compare_floats(index, plan.is_variant);
        }
        self.claim(if self.is_arm() { &[RAX, RCX] } else { &[RAX] });
        self.compare_floats(index, false);
        if self.is_arm() {
            self.code.constant(RAX, 0);
            let outcomes = [
                (Condition::Below, flag::NEGATIVE | flag::CARRY),
                (Condition::Equal, flag::ZERO),
                (Condition::Parity, flag::OVERFLOW),
            ];
            for (condition, word) in outcomes {
                self.code.constant(RCX, word);
                self.code.cmov(condition, I32, RAX, RCX);
            }
        } else {
            capture(self.code);
        }
        self.define(RAX);
    }

    /// Compares again if need be, and returns the host's condition for the guest's.
    pub fn test_floats(&mut self, index: usize, condition: Condition) -> Condition {
        use Condition::*;
        self.compare_floats(index, self.float_swaps(condition));
        if !self.is_arm() {
            return condition;
        }
        let host = match Condition::from_number(condition as u8 & !1) {
            Overflow => Parity,
            Below | Negative => Above,
            BelowOrEqual => AboveOrEqual,
            Less => Below,
            LessOrEqual => BelowOrEqual,
            Equal => {
                // The host sets its zero flag for unordered operands too.
                let (equal, ordered) = (self.scratch(Class::Int), self.scratch(Class::Int));
                self.code.set(Equal, equal);
                self.code.set(NoParity, ordered);
                self.code.test(Type::I8, equal, Source::from(ordered));
                NotEqual
            }
            _ => Overflow,
        };
        if condition as u8 & 1 == 0 { host } else { host.inverse() }
    }
}

/// `vroundps` and its three relatives.
fn rounder(ty: Type) -> Vex {
    vex(0x66, 0x0f3a08 + u32::from(is_double(ty)) + 2 * u32::from(ty.lanes() == 1))
}
