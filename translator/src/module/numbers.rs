//! The numbers that a file gives to ops, types and choices.
//!
//! Saved modules depend on every number here, and on the order of each numbered op's parameters. Add at the end of a
//! list, and never change or reuse an entry. What is not listed cannot be saved, and is free to change.

use crate::Trap;
use crate::bytecode::{AtomicOperation, Carry, Condition, FloatRules, Negate, Opcode, Polynomial, Rounding, Type};

/// A type's number is its position here.
pub const TYPES: &[Type] = {
    use Type::*;
    &[I8, I16, I32, I64, V128, I8x16, I16x8, I32x4, I64x2, F16, F32, F64, F16x4, F32x2, F16x8, F32x4, F64x2]
};

pub(super) const FLOAT_RULES: &[FloatRules] = &[FloatRules::Sse, FloatRules::Arm];

/// Lists the modifiers of a kind of choice. A choice's number is its position in the list.
macro_rules! choices {
    ($($list:ident = $kind:ident: $($variant:ident)+;)*) => {
        $(pub(super) const $list: &[u8] = &[$($kind::$variant as u8),+];)*
    };
}

choices! {
    CONDITIONS = Condition: Overflow NoOverflow Below AboveOrEqual Equal NotEqual BelowOrEqual Above Negative
        NotNegative Parity NoParity Less GreaterOrEqual LessOrEqual Greater;
    TRAPS = Trap: SystemCall LegacySystemCall Breakpoint Undefined Unsupported Protection Misaligned Divide Float
        CodeChanged X87;
    NARROW_TYPES = Type: I8 I16 I32;
    CARRIES = Carry: Plain Inverted;
    ATOMIC_OPERATIONS = AtomicOperation: Swap Add And Or Xor SubtractFrom MinSigned MaxSigned MinUnsigned MaxUnsigned;
    NEGATIONS = Negate: Neither Product Addend Both;
    ROUNDINGS = Rounding: Nearest Down Up Zero Current Away Odd;
    POLYNOMIALS = Polynomial: Ieee Castagnoli;
}

macro_rules! numbers {
    ($($number:literal $opcode:ident $(($choices:ident))?,)*) => {
        impl Opcode {
            /// The op's number in a module's file, if it can be saved.
            pub const fn stable_number(self) -> Option<u16> {
                match self {
                    $(Self::$opcode => Some($number),)*
                    _ => None,
                }
            }

            #[inline]
            pub(super) const fn from_stable_number(number: u64) -> Option<Self> {
                match number {
                    $($number => Some(Self::$opcode),)*
                    _ => None,
                }
            }

            /// The modifiers that a file can give the op if it has a choice, in the order of their numbers.
            pub const fn stable_choices(self) -> &'static [u8] {
                match self {
                    $($(Self::$opcode => $choices,)?)*
                    _ => &[],
                }
            }
        }
    };
}

numbers! {
    1 Get, 2 Set, 3 GetVector, 4 SetVector, 5 Timestamp, 6 ProcessorNumber, 7 Clock, 8 ExitIfCompare(CONDITIONS),
    9 TrapIf(TRAPS), 10 Jump, 11 JumpIndirect, 12 Call, 13 CallIndirect, 14 Return, 15 Leave, 16 Trap(TRAPS),

    17 Add, 18 Sub, 19 Mul, 20 MulHighUnsigned, 21 MulHighSigned, 22 MulOverflows, 23 DivUnsigned, 24 DivSigned,
    25 DivWideUnsigned, 26 DivWideSigned, 27 And, 28 Or, 29 Xor, 30 AndNot, 31 ShiftLeft, 32 ShiftRight,
    33 ShiftRightSigned, 34 RotateLeft, 35 RotateRight, 36 ZeroExtend, 37 SignExtend(NARROW_TYPES), 38 Deposit,
    39 LeadingZeros, 40 TrailingZeros, 41 CountOnes, 42 ReverseBytes, 43 ReverseBits, 44 GatherBits, 45 ScatterBits,
    46 Select, 47 Compare(CONDITIONS), 48 Condition(CONDITIONS), 49 FlagsAdd(CARRIES), 50 FlagsSub,
    51 FlagsAddCarry(CARRIES), 52 FlagsSubBorrow, 53 CarryOut, 54 FlagsLogic(CARRIES), 55 FlagsWithCarry,
    56 FlagsWithOverflow, 57 FlagsWithZero,

    58 AddressOf, 59 Load, 60 Store, 61 LoadVector, 62 StoreVector, 63 LoadMasked, 64 StoreMasked, 65 ProbeStore,
    66 Copy, 67 Fill, 68 AtomicUpdate(ATOMIC_OPERATIONS), 69 CompareSwap, 70 CompareSwapVector, 71 Prefetch, 72 Fence,
    73 LightFence,

    74 VectorFromInt, 75 KeepLow, 76 Splat, 77 SplatLane, 78 ExtractLane, 79 InsertLane, 80 SignMask, 81 VectorTest,
    82 VectorSelect, 83 Blend, 84 BlendBySign, 85 ZipLow, 86 ZipHigh, 87 UnzipEven, 88 UnzipOdd, 89 ShuffleWords,
    90 ShuffleBytes, 91 ExtractBytes, 92 WidenUnsigned, 93 WidenSigned, 94 NarrowSigned, 95 NarrowSignedToUnsigned,
    96 NarrowUnsigned, 97 VectorAnd, 98 VectorOr, 99 VectorXor, 100 VectorAndNot, 101 VectorAdd, 102 VectorSub,
    103 AddSaturateSigned, 104 AddSaturateUnsigned, 105 SubSaturateSigned, 106 SubSaturateUnsigned, 107 Average,
    108 MinSigned, 109 MinUnsigned, 110 MaxSigned, 111 MaxUnsigned, 112 VectorAbs, 113 ApplySign, 114 VectorEqual,
    115 GreaterSigned, 116 GreaterUnsigned, 117 VectorShiftLeft, 118 VectorShiftRight, 119 VectorShiftRightSigned,
    120 ShiftLanesLeft, 121 ShiftLanesRight, 122 ShiftLanesRightSigned, 123 ShiftLanes, 124 VectorCountOnes,
    125 VectorLeadingZeros, 126 VectorReverseBits, 127 VectorMul, 128 VectorMulHighSigned, 129 VectorMulHighUnsigned,
    130 MulHighRounded, 131 MulDoubledHigh, 132 MulEvenSigned, 133 MulEvenUnsigned, 134 MulAddPairs, 135 MulAddBytes,
    136 DotProduct, 137 SumDifferences, 138 SlidingDifferences, 139 MinPosition, 140 StringCompare,

    141 GetFloatEnvironment, 142 SetFloatEnvironment, 143 FloatAdd, 144 FloatSub, 145 FloatMul, 146 FloatDiv,
    147 FloatSubAdd, 148 FloatMulAdd(NEGATIONS), 149 FloatMulSubAdd, 150 FloatSqrt, 151 FloatMin, 152 FloatMax,
    153 FloatMinNumber, 154 FloatMaxNumber, 155 FloatRound(ROUNDINGS), 156 FloatRoundExact(ROUNDINGS), 157 FloatCompare,
    158 FlagsFloat, 159 FloatConvert, 160 FloatToInt, 161 IntToFloat, 162 FloatToLanes, 163 LanesToFloat,
    164 ReciprocalEstimate, 165 RootEstimate, 166 ReciprocalStep, 167 RootStep, 168 ReciprocalExponent,
    169 FloatMulExtended, 170 UnsignedReciprocalEstimate, 171 UnsignedRootEstimate,

    172 Crc32(POLYNOMIALS), 173 CarrylessMul, 174 CarrylessMulLanes, 175 AesEncrypt, 176 AesEncryptLast, 177 AesDecrypt,
    178 AesDecryptLast, 179 AesMix, 180 AesUnmix, 181 AesKeyAssist, 182 Sha1Rounds, 183 Sha1Message2, 184 Sha256Rounds,
    185 Sha256Message1, 186 Sha256Message2,

    187 X87, 188 X87Access, 189 X87Status, 190 X87Flags, 191 X87Wait, 192 X87Tags, 193 X87Save, 194 X87Restore,
    195 X87GetImage, 196 X87SetImage, 197 MmxGet, 198 MmxSet, 199 MmxEmpty,
}
