//! The rows for floating point. Results, NaNs and flags are those of the block's `FloatRules`.
//!
//! Negation and absolute value are bitwise vector ops. Pairwise ops are `unzip_even` and `unzip_odd`, then the op.

macro_rules! float_rows {
    ([$next:ident $($families:ident)*] $($rows:tt)*) => { $next! { [$($families)*] $($rows)*
        /// Reads the floating-point modes and sticky flags.
        GetFloatEnvironment = get_float_environment() -> Int, READS;
        /// Writes the floating-point modes and sticky flags. If the modes may change, end the block with `leave`.
        SetFloatEnvironment = set_float_environment(value: Int), WRITES;
        /// `a + b`. In this and every float op that gives a vector, the bits above a scalar result are those of `a`, or
        /// of the operand `rest` or `addend` if there is one. The bits above an `f16x4` or `f32x2` result are zero.
        FloatAdd = float_add[FLOATS](a: Vector, b: Vector) -> Vector, FLOAT;
        /// `a - b`.
        FloatSub = float_sub[FLOATS](a: Vector, b: Vector) -> Vector, FLOAT;
        /// `a * b`.
        FloatMul = float_mul[FLOATS](a: Vector, b: Vector) -> Vector, FLOAT;
        /// `a / b`.
        FloatDiv = float_div[FLOATS](a: Vector, b: Vector) -> Vector, FLOAT;
        /// `a - b` in the even lanes and `a + b` in the odd ones.
        FloatSubAdd = float_sub_add[PACKED_FLOATS](a: Vector, b: Vector) -> Vector, FLOAT;
        /// `a * b + addend` with one rounding, after `negate`. Arm rules flip the sign of a NaN in `a` or `addend` too;
        /// SSE rules do not, and prefer the NaN of `a`, then `b`, then `addend`.
        FloatMulAdd = float_mul_add[FLOATS](a: Vector, b: Vector, addend: Vector, negate: Negate) -> Vector, FLOAT;
        /// `a * b - addend` in the even lanes and `a * b + addend` in the odd ones, or the reverse if `swap` is 1.
        FloatMulSubAdd = float_mul_sub_add[PACKED_FLOATS](a: Vector, b: Vector, addend: Vector, swap: Small) -> Vector, FLOAT;
        /// The square root.
        FloatSqrt = float_sqrt[FLOATS](a: Vector, rest: Vector) -> Vector, FLOAT;
        /// The smaller, as `minps` under SSE rules and `fmin` under Arm rules.
        FloatMin = float_min[FLOATS](a: Vector, b: Vector) -> Vector, FLOAT;
        /// The larger, as `maxps` under SSE rules and `fmax` under Arm rules.
        FloatMax = float_max[FLOATS](a: Vector, b: Vector) -> Vector, FLOAT;
        /// The smaller, preferring a number to a quiet NaN, as Arm's `fminnm`.
        FloatMinNumber = float_min_number[FLOATS](a: Vector, b: Vector) -> Vector, FLOAT;
        /// The larger, preferring a number to a quiet NaN, as Arm's `fmaxnm`.
        FloatMaxNumber = float_max_number[FLOATS](a: Vector, b: Vector) -> Vector, FLOAT;
        /// `a` rounded to a whole number, without raising the inexact exception.
        FloatRound = float_round[FLOATS](a: Vector, rest: Vector, rounding: Rounding) -> Vector, FLOAT;
        /// As `float_round`, but raises the inexact exception if the value changes.
        FloatRoundExact = float_round_exact[FLOATS](a: Vector, rest: Vector, rounding: Rounding) -> Vector, FLOAT;
        /// All ones where `a` and `b` stand in one of `relations` (LESS, EQUAL, GREATER, UNORDERED), else zero. Add
        /// SIGNALING to raise the invalid exception for quiet NaNs too.
        FloatCompare = float_compare[FLOATS](a: Vector, b: Vector, relations: Small) -> Vector, FLOAT;
        /// The flags word of a comparison. For less, equal, greater and unordered, SSE rules give CARRY, ZERO, nothing,
        /// and ZERO with PARITY and CARRY; Arm rules give NEGATIVE with CARRY, ZERO, nothing, and OVERFLOW. The one
        /// option is SIGNALING.
        FlagsFloat = flags_float[SCALAR_FLOATS](a: Vector, b: Vector, options: Small) -> Int, FLOAT;
        /// Converts as many low lanes of `a` as the op's type has, from the float type `conversion.other`.
        FloatConvert = float_convert[FLOATS](a: Vector, rest: Vector, conversion: Conversion) -> Vector, FLOAT;
        /// Converts to an integer, zero-extended. Out of range, SSE rules give the most negative integer; Arm rules
        /// clamp, and give zero for a NaN.
        FloatToInt = float_to_int[SCALAR_FLOATS](a: Vector, conversion: Conversion) -> Int, FLOAT;
        /// Converts from an integer.
        IntToFloat = int_to_float[SCALAR_FLOATS](a: Int, rest: Vector, conversion: Conversion) -> Vector, FLOAT;
        /// As `float_to_int` for each lane. The integers, no wider than the floats, are packed low, with zeros above.
        FloatToLanes = float_to_lanes[FLOATS](a: Vector, conversion: Conversion) -> Vector, FLOAT;
        /// Converts as many low integer lanes of `a` as the op's type has. They are no wider than the floats.
        LanesToFloat = lanes_to_float[FLOATS](a: Vector, rest: Vector, conversion: Conversion) -> Vector, FLOAT;
        /// An estimate of `1 / a`: the host's `rcpps` under SSE rules, which have it for `f32` lanes only, or `frecpe`.
        ReciprocalEstimate = reciprocal_estimate[FLOATS](a: Vector, rest: Vector) -> Vector, FLOAT;
        /// An estimate of `1 / sqrt(a)`: likewise `rsqrtps` or `frsqrte`.
        RootEstimate = root_estimate[FLOATS](a: Vector, rest: Vector) -> Vector, FLOAT;
        /// `2 - a * b`, as Arm's `frecps`.
        ReciprocalStep = reciprocal_step[FLOATS](a: Vector, b: Vector) -> Vector, FLOAT;
        /// `(3 - a * b) / 2`, as Arm's `frsqrts`.
        RootStep = root_step[FLOATS](a: Vector, b: Vector) -> Vector, FLOAT;
        /// `a` with its exponent complemented and its fraction cleared, as Arm's `frecpx`.
        ReciprocalExponent = reciprocal_exponent[SCALAR_FLOATS](a: Vector, rest: Vector) -> Vector, FLOAT;
        /// `a * b`, except that zero times infinity is two, as Arm's `fmulx`.
        FloatMulExtended = float_mul_extended[FLOATS](a: Vector, b: Vector) -> Vector, FLOAT;
        /// Arm's `urecpe` of each 32-bit lane.
        UnsignedReciprocalEstimate = unsigned_reciprocal_estimate(a: Vector) -> Vector, PURE;
        /// Arm's `ursqrte` of each 32-bit lane.
        UnsignedRootEstimate = unsigned_root_estimate(a: Vector) -> Vector, PURE;
    } };
}
