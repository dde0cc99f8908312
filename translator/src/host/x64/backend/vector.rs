//! Integer vectors and lane moves, for the ops that are one host instruction or little more.

use std::arch::is_x86_feature_detected;

use super::Emitter;
use super::encode::{RAX, RDX, Reg, Rm, Shift, UNUSED, VMOVD_IN, VMOVD_OUT, Vex, XMM0, extension, vex};
use crate::bytecode::Type::*;
use crate::bytecode::{Class, Op, Opcode, Type, Value};

const PSHUFD: Vex = vex(0x66, 0x0f70);
const PSHUFB: Vex = vex(0x66, 0x0f3800);

/// Picks an opcode by the width of a lane of `ty`. Zero stands for an instruction that the host lacks.
fn by_lane(ty: Type, opcodes: [u32; 4]) -> Option<Vex> {
    let opcode = opcodes[ty.lane_bits().ilog2() as usize - 3];
    (opcode != 0).then(|| vex(0x66, opcode))
}

pub(super) fn broadcast(ty: Type) -> Vex {
    vex(0x66, [0x0f3878, 0x0f3879, 0x0f3858, 0x0f3859][ty.lane_bits().ilog2() as usize - 3])
}

/// The instruction for an op of two vectors, if there is one that takes them in the same order.
pub(super) fn binary(op: &Op) -> Option<Vex> {
    use Opcode::*;
    let any = |opcode| [opcode; 4];
    let opcodes = match op.opcode {
        VectorAnd => any(0x0fdb),
        VectorOr => any(0x0feb),
        VectorXor => any(0x0fef),
        VectorAdd => [0x0ffc, 0x0ffd, 0x0ffe, 0x0fd4],
        VectorSub => [0x0ff8, 0x0ff9, 0x0ffa, 0x0ffb],
        AddSaturateSigned => [0x0fec, 0x0fed, 0, 0],
        AddSaturateUnsigned => [0x0fdc, 0x0fdd, 0, 0],
        SubSaturateSigned => [0x0fe8, 0x0fe9, 0, 0],
        SubSaturateUnsigned => [0x0fd8, 0x0fd9, 0, 0],
        Average => [0x0fe0, 0x0fe3, 0, 0],
        MinSigned => [0x0f3838, 0x0fea, 0x0f3839, 0],
        MinUnsigned => [0x0fda, 0x0f383a, 0x0f383b, 0],
        MaxSigned => [0x0f383c, 0x0fee, 0x0f383d, 0],
        MaxUnsigned => [0x0fde, 0x0f383e, 0x0f383f, 0],
        ApplySign => [0x0f3808, 0x0f3809, 0x0f380a, 0],
        VectorEqual => [0x0f74, 0x0f75, 0x0f76, 0x0f3829],
        GreaterSigned => [0x0f64, 0x0f65, 0x0f66, 0x0f3837],
        ZipLow => [0x0f60, 0x0f61, 0x0f62, 0x0f6c],
        ZipHigh => [0x0f68, 0x0f69, 0x0f6a, 0x0f6d],
        UnzipEven => [0, 0, 0, 0x0f6c],
        UnzipOdd => [0, 0, 0, 0x0f6d],
        ShuffleBytes => any(0x0f3800),
        NarrowSigned => [0, 0x0f63, 0x0f6b, 0],
        NarrowSignedToUnsigned => [0, 0x0f67, 0x0f382b, 0],
        VectorMul => [0, 0x0fd5, 0x0f3840, 0],
        VectorMulHighSigned => any(0x0fe5),
        VectorMulHighUnsigned => any(0x0fe4),
        MulHighRounded => any(0x0f380b),
        MulEvenSigned => any(0x0f3828),
        MulEvenUnsigned => any(0x0ff4),
        MulAddPairs => any(0x0ff5),
        MulAddBytes => any(0x0f3804),
        SumDifferences => any(0x0ff6),
        ShiftLanesLeft => return by_lane(op.ty, [0, 0, 0x0f3847, 0x0f3847]).map(|shift| shift.wide(op.ty == I64x2)),
        ShiftLanesRight => return by_lane(op.ty, [0, 0, 0x0f3845, 0x0f3845]).map(|shift| shift.wide(op.ty == I64x2)),
        ShiftLanesRightSigned => [0, 0, 0x0f3846, 0],
        AesEncrypt if is_x86_feature_detected!("aes") => any(0x0f38dc),
        AesEncryptLast if is_x86_feature_detected!("aes") => any(0x0f38dd),
        AesDecrypt if is_x86_feature_detected!("aes") => any(0x0f38de),
        AesDecryptLast if is_x86_feature_detected!("aes") => any(0x0f38df),
        _ => return None,
    };
    by_lane(op.ty, opcodes)
}

/// The instruction for an op of two vectors and its final byte.
fn binary_with_byte(op: &Op) -> Option<(Vex, u8)> {
    use Opcode::*;
    Some(match op.opcode {
        Blend => (by_lane(op.ty, [0, 0x0f3a0e, 0x0f3a02, 0x0f3a0d])?, op.modifier),
        ShuffleWords => (vex(0, 0x0fc6), op.modifier),
        UnzipEven if op.ty == I32x4 => (vex(0, 0x0fc6), 0x88),
        UnzipOdd if op.ty == I32x4 => (vex(0, 0x0fc6), 0xdd),
        SlidingDifferences => (vex(0x66, 0x0f3a42), op.modifier),
        CarrylessMul if is_x86_feature_detected!("pclmulqdq") => (vex(0x66, 0x0f3a44), op.modifier),
        _ => return None,
    })
}

/// The instruction for an op of one vector, and its final byte if it has one.
fn unary(op: &Op) -> Option<(Vex, Option<u8>)> {
    use Opcode::*;
    let lane = op.modifier;
    Some(match op.opcode {
        KeepLow if op.ty == I64 => (vex(0xf3, 0x0f7e), None),
        SplatLane if lane == 0 => (broadcast(op.ty), None),
        SplatLane if op.ty == I32x4 => (PSHUFD, Some(lane * 0x55)),
        SplatLane if op.ty == I64x2 => (PSHUFD, Some(0xee)),
        ShuffleWords if op.operands[0] == op.operands[1] => (PSHUFD, Some(op.modifier)),
        WidenUnsigned => (by_lane(op.ty, [0x0f3830, 0x0f3833, 0x0f3835, 0])?, None),
        WidenSigned => (by_lane(op.ty, [0x0f3820, 0x0f3823, 0x0f3825, 0])?, None),
        VectorAbs => (by_lane(op.ty, [0x0f381c, 0x0f381d, 0x0f381e, 0])?, None),
        MinPosition => (vex(0x66, 0x0f3841), None),
        AesUnmix if is_x86_feature_detected!("aes") => (vex(0x66, 0x0f38db), None),
        AesKeyAssist if is_x86_feature_detected!("aes") => (vex(0x66, 0x0f3adf), Some(op.modifier)),
        _ => return None,
    })
}

impl Emitter<'_> {
    /// Emits `op` if it is a vector op with inline code.
    pub fn vector(&mut self, op: &Op) -> bool {
        use Opcode::*;
        let (ty, [a, b, c]) = (op.ty, op.operands);
        if let Some((instruction, byte)) = unary(op) {
            let (a, result) = (self.rm(a), self.target(Class::Vector));
            self.code.vex(instruction, result, UNUSED, a);
            byte.into_iter().for_each(|byte| self.code.immediate(I8, byte.into()));
            return true;
        }
        if let Some(instruction) = binary(op) {
            self.three(instruction, a, b);
            return true;
        }
        if let Some((instruction, byte)) = binary_with_byte(op) {
            self.three(instruction, a, b);
            self.code.immediate(I8, byte.into());
            return true;
        }
        match op.opcode {
            VectorAndNot => self.three(vex(0x66, 0x0fdf), b, a),
            ExtractBytes => {
                self.three(vex(0x66, 0x0f3a0f), b, a);
                self.code.immediate(I8, op.modifier.into());
            }
            VectorFromInt | Splat => {
                let mut bits = self.rm(a);
                if op.opcode == VectorFromInt && ty.bits() < 32 {
                    let clean = self.scratch(Class::Int);
                    self.code.zero_extend(ty, clean, bits);
                    bits = clean.into();
                }
                let result = self.target(Class::Vector);
                self.code.vex(VMOVD_IN.wide(ty.lane_bits() == 64), result, UNUSED, bits);
                if op.opcode == Splat {
                    self.code.vex(broadcast(ty), result, UNUSED, result);
                }
            }
            KeepLow => self.with_literal(vex(0x66, 0x0fdb), a, ty.mask().into()),
            SplatLane if ty == I8x16 => self.with_literal(PSHUFB, a, u128::MAX / 0xff * u128::from(op.modifier)),
            SplatLane => self.with_literal(PSHUFB, a, u128::MAX / 0xffff * (u128::from(op.modifier) * 0x202 + 0x100)),
            ExtractLane => {
                let (a, result) = (self.register(a), self.target(Class::Int));
                match by_lane(ty, [0x0f3a14, 0x0f3a15, 0x0f3a16, 0x0f3a16])
                    .filter(|_| op.modifier != 0 || ty.lanes() > 4)
                {
                    Some(extract) => self.code.vex_with(extract.wide(ty == I64x2), a, UNUSED, result, op.modifier),
                    None => self.code.vex(VMOVD_OUT.wide(ty == I64x2), a, UNUSED, result),
                }
            }
            InsertLane => {
                let Some(insert) = by_lane(ty, [0x0f3a20, 0x0fc4, 0x0f3a22, 0x0f3a22]) else { return false };
                self.three(insert.wide(ty == I64x2), a, b);
                self.code.immediate(I8, op.modifier.into());
            }
            SignMask if ty != I16x8 => {
                let instruction = match ty {
                    I8x16 => vex(0x66, 0x0fd7),
                    I32x4 => vex(0, 0x0f50),
                    _ => vex(0x66, 0x0f50),
                };
                let (a, result) = (self.register(a), self.target(Class::Int));
                self.code.vex(instruction, result, UNUSED, a);
            }
            // This is not an expansion, so that the optimizer can join it to the rest of its round.
            AesMix if is_x86_feature_detected!("aes") => {
                let (state, no_key, result) = (self.register(a), self.code.literal(0), self.target(Class::Vector));
                self.code.vex(vex(0x66, 0x0f38df), result, state, no_key); // vaesdeclast
                self.code.vex(vex(0x66, 0x0f38dc), result, result, no_key); // vaesenc
            }
            StringCompare => self.compare_strings(op),
            VectorSelect => self.vector_select(op.operands),
            BlendBySign => {
                let Some(blend) = by_lane(ty, [0x0f3a4c, 0, 0x0f3a4a, 0x0f3a4b]) else { return false };
                let mask = self.register(c);
                self.three(blend, a, b);
                self.code.immediate(I8, (mask.number() << 4).into());
            }
            VectorShiftLeft => return self.vector_shift(op, 6, [0, 0x0ff1, 0x0ff2, 0x0ff3]),
            VectorShiftRight => return self.vector_shift(op, 2, [0, 0x0fd1, 0x0fd2, 0x0fd3]),
            VectorShiftRightSigned => return self.vector_shift(op, 4, [0, 0x0fe1, 0x0fe2, 0]),
            Sha1Rounds | Sha1Message2 | Sha256Rounds | Sha256Message1 | Sha256Message2
                if is_x86_feature_detected!("sha") =>
            {
                self.hash(op);
            }
            _ => return false,
        }
        true
    }

    fn three(&mut self, instruction: Vex, a: Value, b: Value) {
        let (a, b, result) = (self.register(a), self.rm(b), self.target(Class::Vector));
        self.code.vex(instruction, result, a, b);
    }

    fn with_literal(&mut self, instruction: Vex, a: Value, bits: u128) {
        let (a, b, result) = (self.register(a), self.code.literal(bits), self.target(Class::Vector));
        self.code.vex(instruction, result, a, b);
    }

    fn vector_shift(&mut self, op: &Op, digit: u8, opcodes: [u32; 4]) -> bool {
        let Some(by_vector) = by_lane(op.ty, opcodes) else { return false };
        let (a, count) = (self.register(op.operands[0]), op.operands[1]);
        if let Some(count) = self.block.int_constant(count) {
            let (by_byte, result) = (vex(0x66, 0x0f6d + op.ty.lane_bits().ilog2()), self.target(Class::Vector));
            self.code.vex_with(by_byte, extension(digit), result, a, count.min(255) as u8);
        } else {
            let (count, counts) = (self.rm(count), self.scratch(Class::Vector));
            self.code.vex(VMOVD_IN.wide(true), counts, UNUSED, count);
            let result = self.target(Class::Vector);
            self.code.vex(by_vector, result, a, counts);
        }
        true
    }

    fn compare_strings(&mut self, op: &Op) {
        let [a, b, lengths] = op.operands;
        self.claim(&[RAX, RDX, XMM0]);
        self.fetch(RAX, lengths);
        self.code.zero_extend(I16, RDX, RAX);
        self.code.shift(Shift::Shr, I32, RDX, 8);
        self.code.zero_extend(I8, RAX, RAX);
        let (a, b) = (self.register(a), self.rm(b));
        self.code.vex_flags(vex(0x66, 0x0f3a60), a, UNUSED, b); // vpcmpestrm
        self.code.immediate(I8, (op.modifier & 0x3f).into());
        self.code.vex(VMOVD_OUT, XMM0, UNUSED, RAX);
        self.define(RAX);
    }

    /// The SHA instructions have no VEX forms, so they work in place.
    fn hash(&mut self, op: &Op) {
        let [a, b, words] = op.operands;
        if op.opcode == Opcode::Sha256Rounds {
            if self.register_of(words) != Some(XMM0) {
                self.claim(&[XMM0]);
                self.fetch(XMM0, words);
            }
            self.locked |= XMM0.bit();
        }
        let b: Rm = self.rm(b);
        let result: Reg = self.target_in_place(a).unwrap_or_else(|| {
            let copy = self.writable(a);
            self.define(copy)
        });
        let opcode = match op.opcode {
            Opcode::Sha1Rounds => 0x0f3acc,
            Opcode::Sha1Message2 => 0x0f38ca,
            Opcode::Sha256Rounds => 0x0f38cb,
            Opcode::Sha256Message1 => 0x0f38cc,
            _ => 0x0f38cd,
        };
        self.code.plain(I32, opcode, result, b);
        if op.opcode == Opcode::Sha1Rounds {
            self.code.immediate(I8, op.modifier.into());
        }
    }
}
