//! The rows for integer arithmetic and flags.

macro_rules! integer_rows {
    ([$next:ident $($families:ident)*] $($rows:tt)*) => { $next! { [$($families)*] $($rows)*
        /// `a + b`, wrapping.
        Add = add[INTS](a: Int, b: Int) -> Int, PURE;
        /// `a - b`, wrapping.
        Sub = sub[INTS](a: Int, b: Int) -> Int, PURE;
        /// The low half of `a * b`.
        Mul = mul[INTS](a: Int, b: Int) -> Int, PURE;
        /// The high half of the unsigned product.
        MulHighUnsigned = mul_high_unsigned[INTS](a: Int, b: Int) -> Int, PURE;
        /// The high half of the signed product.
        MulHighSigned = mul_high_signed[INTS](a: Int, b: Int) -> Int, PURE;
        /// 1 if the signed product does not fit the type, else 0.
        MulOverflows = mul_overflows[INTS](a: Int, b: Int) -> Int, PURE;
        /// The unsigned quotient, or zero if `b` is zero.
        DivUnsigned = div_unsigned[WORDS](a: Int, b: Int) -> Int, PURE;
        /// The signed quotient rounded toward zero, wrapping, or zero if `b` is zero.
        DivSigned = div_signed[WORDS](a: Int, b: Int) -> Int, PURE;
        /// The quotient of the double-width `high:low`. Raises the divide trap if `divisor` is zero or the quotient
        /// does not fit. The remainder is `low - quotient * divisor`.
        DivWideUnsigned = div_wide_unsigned[INTS](high: Int, low: Int, divisor: Int) -> Int, FAULTS;
        /// As `div_wide_unsigned`, for signed numbers, rounding toward zero.
        DivWideSigned = div_wide_signed[INTS](high: Int, low: Int, divisor: Int) -> Int, FAULTS;
        /// `a & b`.
        And = and[INTS](a: Int, b: Int) -> Int, PURE;
        /// `a | b`.
        Or = or[INTS](a: Int, b: Int) -> Int, PURE;
        /// `a ^ b`.
        Xor = xor[INTS](a: Int, b: Int) -> Int, PURE;
        /// `a & !b`.
        AndNot = and_not[INTS](a: Int, b: Int) -> Int, PURE;
        /// `a << count`. Every shift takes `count` modulo 64 for `i64`, and modulo 32 for the other types.
        ShiftLeft = shift_left[INTS](a: Int, count: Int) -> Int, PURE;
        /// `a >> count`, shifting in zeros.
        ShiftRight = shift_right[INTS](a: Int, count: Int) -> Int, PURE;
        /// `a >> count`, shifting in copies of the sign.
        ShiftRightSigned = shift_right_signed[INTS](a: Int, count: Int) -> Int, PURE;
        /// `a` rotated left by `count` modulo the width.
        RotateLeft = rotate_left[INTS](a: Int, count: Int) -> Int, PURE;
        /// `a` rotated right by `count` modulo the width.
        RotateRight = rotate_right[INTS](a: Int, count: Int) -> Int, PURE;
        /// The low bits of `a`, with the rest cleared.
        ZeroExtend = zero_extend[INTS](a: Int) -> Int, PURE;
        /// The low `from` bits of `a`, sign-extended to the op's type, which must be wider.
        SignExtend = sign_extend[INTS](from: Type, a: Int) -> Int, PURE;
        /// All 64 bits of `into`, with a field of the op's type at bit `position` replaced by the low bits of `field`.
        Deposit = deposit[INTS](into: Int, field: Int, position: Small) -> Int, PURE;
        /// The number of zeros above the highest set bit; the width if `a` is zero.
        LeadingZeros = leading_zeros[INTS](a: Int) -> Int, PURE;
        /// The number of zeros below the lowest set bit; the width if `a` is zero.
        TrailingZeros = trailing_zeros[INTS](a: Int) -> Int, PURE;
        /// The number of set bits.
        CountOnes = count_ones[INTS](a: Int) -> Int, PURE;
        /// The bytes of `a` in reverse order.
        ReverseBytes = reverse_bytes[INTS](a: Int) -> Int, PURE;
        /// The bits of `a` in reverse order.
        ReverseBits = reverse_bits[WORDS](a: Int) -> Int, PURE;
        /// The bits of `a` that `mask` selects, packed at the low end, as `pext`.
        GatherBits = gather_bits[WORDS](a: Int, mask: Int) -> Int, PURE;
        /// The low bits of `a`, spread to the places that `mask` selects, as `pdep`.
        ScatterBits = scatter_bits[WORDS](a: Int, mask: Int) -> Int, PURE;
        /// `a` if any of the 64 bits of `condition` is set, else `b`.
        Select = select[INTS](condition: Int, a: Int, b: Int) -> Int, PURE;
        /// 1 if `condition` holds for the flags of `a - b`, else 0.
        Compare = compare[INTS](condition: Condition, a: Int, b: Int) -> Int, PURE;

        /// 1 if `condition` holds for a flags word, else 0. Only the six flag bits of any flags word mean anything:
        /// an engine may leave other bits set, so mask a word before using it as a number.
        Condition = condition(condition: Condition, flags: Int) -> Int, PURE;
        /// The flags of `a + b`.
        FlagsAdd = flags_add[INTS](a: Int, b: Int, carry: Carry) -> Int, PURE;
        /// The flags of `a - b`. CARRY is the borrow.
        FlagsSub = flags_sub[INTS](a: Int, b: Int) -> Int, PURE;
        /// The flags of `a + b + carry_in`, where `carry_in` is 0 or 1.
        FlagsAddCarry = flags_add_carry[INTS](a: Int, b: Int, carry_in: Int, carry: Carry) -> Int, PURE;
        /// The flags of `a - b - borrow`, where `borrow` is 0 or 1.
        FlagsSubBorrow = flags_sub_borrow[INTS](a: Int, b: Int, borrow: Int) -> Int, PURE;
        /// The carry out of `a + b + carry_in`, or if `subtract` is 1 the borrow out of `a - b - carry_in`, as 0 or 1.
        CarryOut = carry_out[INTS](a: Int, b: Int, carry_in: Int, subtract: Small) -> Int, PURE;
        /// NEGATIVE, ZERO and PARITY of `result`, with no overflow, half carry or carry out.
        FlagsLogic = flags_logic[INTS](result: Int, carry: Carry) -> Int, PURE;
        /// `flags` with CARRY replaced by bit 0 of `bit`.
        FlagsWithCarry = flags_with_carry(flags: Int, bit: Int) -> Int, PURE;
        /// `flags` with OVERFLOW replaced by bit 0 of `bit`.
        FlagsWithOverflow = flags_with_overflow(flags: Int, bit: Int) -> Int, PURE;
        /// `flags` with ZERO replaced by bit 0 of `bit`.
        FlagsWithZero = flags_with_zero(flags: Int, bit: Int) -> Int, PURE;
    } };
}
