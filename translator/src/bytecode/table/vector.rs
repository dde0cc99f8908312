//! The rows for integer vectors, and for moving lanes of any kind.
//!
//! All work on 128 bits. A 64-bit NEON or MMX instruction clears the upper half with `keep_low`. No op has a hidden
//! saturation flag: a lifter compares a clamped result with the wrapped one, or asks for `option::REPORT`.

macro_rules! vector_rows {
    ([$next:ident $($families:ident)*] $($rows:tt)*) => { $next! { [$($families)*] $($rows)*
        /// The low bytes of `a` as the low bytes of a vector, with the rest clear.
        VectorFromInt = vector_from_int[INTS](a: Int) -> Vector, PURE;
        /// The low bytes of `a`, with the rest clear.
        KeepLow = keep_low[INTS](a: Vector) -> Vector, PURE;
        /// The low bits of `a` in every lane.
        Splat = splat[LANES](a: Int) -> Vector, PURE;
        /// One lane of `a` in every lane.
        SplatLane = splat_lane[LANES](a: Vector, lane: Small) -> Vector, PURE;
        /// One lane of `a`, zero-extended.
        ExtractLane = extract_lane[LANES](a: Vector, lane: Small) -> Int, PURE;
        /// `a` with one lane replaced by the low bits of `value`.
        InsertLane = insert_lane[LANES](a: Vector, value: Int, lane: Small) -> Vector, PURE;
        /// The top bit of each lane, packed with lane 0 lowest.
        SignMask = sign_mask[LANES](a: Vector) -> Int, PURE;
        /// 1 if `a & b` has any bit set, else 0.
        VectorTest = vector_test(a: Vector, b: Vector) -> Int, PURE;
        /// `a` if `condition` is not zero, else `b`.
        VectorSelect = vector_select(condition: Int, a: Vector, b: Vector) -> Vector, PURE;
        /// Lane `n` of `b` where bit `n` of `lanes` is set, else of `a`.
        Blend = blend[WIDE_LANES](a: Vector, b: Vector, lanes: Small) -> Vector, PURE;
        /// The lane of `b` where the top bit of the lane of `mask` is set, else of `a`.
        BlendBySign = blend_by_sign[LANES](a: Vector, b: Vector, mask: Vector) -> Vector, PURE;
        /// The lanes of the low halves, alternately: `a0 b0 a1 b1` and so on.
        ZipLow = zip_low[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// The lanes of the high halves, alternately.
        ZipHigh = zip_high[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// The even lanes of `a`, then those of `b`. It also narrows by truncation.
        UnzipEven = unzip_even[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// The odd lanes of `a`, then those of `b`.
        UnzipOdd = unzip_odd[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// Two 32-bit lanes of `a`, then two of `b`, each chosen by two bits of `order`, as `shufps`.
        ShuffleWords = shuffle_words(a: Vector, b: Vector, order: Small) -> Vector, PURE;
        /// For each byte of `indices`, zero if its top bit is set, else the byte of `a` that its low four bits name.
        ShuffleBytes = shuffle_bytes(a: Vector, indices: Vector) -> Vector, PURE;
        /// Sixteen bytes of `high:low`, starting at byte `start`, which is below 16.
        ExtractBytes = extract_bytes(low: Vector, high: Vector, start: Small) -> Vector, PURE;
        /// The lanes in the low half of `a`, each zero-extended to twice its width. The type is that of `a`.
        WidenUnsigned = widen_unsigned[NARROW_LANES](a: Vector) -> Vector, PURE;
        /// As `widen_unsigned`, but sign-extended.
        WidenSigned = widen_signed[NARROW_LANES](a: Vector) -> Vector, PURE;
        /// The signed lanes of `a`, then of `b`, each clamped to a signed lane half as wide. The type is that of `a`.
        NarrowSigned = narrow_signed[WIDE_LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// As `narrow_signed`, but clamps signed lanes to unsigned ones, as `packuswb`.
        NarrowSignedToUnsigned = narrow_signed_to_unsigned[WIDE_LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// As `narrow_signed`, but clamps unsigned lanes to unsigned ones.
        NarrowUnsigned = narrow_unsigned[WIDE_LANES](a: Vector, b: Vector) -> Vector, PURE;

        /// `a & b`.
        VectorAnd = vector_and(a: Vector, b: Vector) -> Vector, PURE;
        /// `a | b`.
        VectorOr = vector_or(a: Vector, b: Vector) -> Vector, PURE;
        /// `a ^ b`.
        VectorXor = vector_xor(a: Vector, b: Vector) -> Vector, PURE;
        /// `a & !b`.
        VectorAndNot = vector_and_not(a: Vector, b: Vector) -> Vector, PURE;
        /// `a + b`, wrapping.
        VectorAdd = vector_add[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// `a - b`, wrapping.
        VectorSub = vector_sub[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// `a + b`, clamped to the signed range.
        AddSaturateSigned = add_saturate_signed[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// `a + b`, clamped to the unsigned range.
        AddSaturateUnsigned = add_saturate_unsigned[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// `a - b`, clamped to the signed range.
        SubSaturateSigned = sub_saturate_signed[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// `a - b`, clamped to the unsigned range.
        SubSaturateUnsigned = sub_saturate_unsigned[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// `(a + b + 1) >> 1` of unsigned lanes, without overflow.
        Average = average[NARROW_LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// The smaller signed lane.
        MinSigned = min_signed[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// The smaller unsigned lane.
        MinUnsigned = min_unsigned[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// The larger signed lane.
        MaxSigned = max_signed[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// The larger unsigned lane.
        MaxUnsigned = max_unsigned[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// The absolute value, wrapping.
        VectorAbs = vector_abs[LANES](a: Vector) -> Vector, PURE;
        /// `-a`, zero or `a`, as `b` is negative, zero or positive.
        ApplySign = apply_sign[NARROW_LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// All ones where `a == b`, else zero.
        VectorEqual = vector_equal[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// All ones where `a > b` as signed lanes, else zero.
        GreaterSigned = greater_signed[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// All ones where `a > b` as unsigned lanes, else zero.
        GreaterUnsigned = greater_unsigned[LANES](a: Vector, b: Vector) -> Vector, PURE;

        /// Every lane shifted left by all 64 bits of `count`. A count of the width or more shifts everything out.
        VectorShiftLeft = vector_shift_left[LANES](a: Vector, count: Int) -> Vector, PURE;
        /// As `vector_shift_left`, but right, shifting in zeros.
        VectorShiftRight = vector_shift_right[LANES](a: Vector, count: Int) -> Vector, PURE;
        /// As `vector_shift_left`, but right, shifting in copies of the sign.
        VectorShiftRightSigned = vector_shift_right_signed[LANES](a: Vector, count: Int) -> Vector, PURE;
        /// As `vector_shift_left`, with each lane's own unsigned count.
        ShiftLanesLeft = shift_lanes_left[LANES](a: Vector, counts: Vector) -> Vector, PURE;
        /// As `vector_shift_right`, with each lane's own unsigned count.
        ShiftLanesRight = shift_lanes_right[LANES](a: Vector, counts: Vector) -> Vector, PURE;
        /// As `vector_shift_right_signed`, with each lane's own unsigned count.
        ShiftLanesRightSigned = shift_lanes_right_signed[LANES](a: Vector, counts: Vector) -> Vector, PURE;
        /// Shifts left by the signed low byte of each lane of `counts`, or right if that is negative, as NEON's `sshl`
        /// to `uqrshl`. The options are SIGNED, ROUND, SATURATE and REPORT.
        ShiftLanes = shift_lanes[LANES](a: Vector, counts: Vector, options: Small) -> Vector, PURE;
        /// The number of set bits in each lane.
        VectorCountOnes = vector_count_ones[LANES](a: Vector) -> Vector, PURE;
        /// The number of zeros above the highest set bit of each lane.
        VectorLeadingZeros = vector_leading_zeros[NARROW_LANES](a: Vector) -> Vector, PURE;
        /// The bits of each byte in reverse order.
        VectorReverseBits = vector_reverse_bits(a: Vector) -> Vector, PURE;

        /// The low half of `a * b`.
        VectorMul = vector_mul[LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// The high half of the product of signed 16-bit lanes.
        VectorMulHighSigned = vector_mul_high_signed(a: Vector, b: Vector) -> Vector, PURE;
        /// The high half of the product of unsigned 16-bit lanes.
        VectorMulHighUnsigned = vector_mul_high_unsigned(a: Vector, b: Vector) -> Vector, PURE;
        /// `(a * b + 0x4000) >> 15` of signed 16-bit lanes, wrapping, as `pmulhrsw`.
        MulHighRounded = mul_high_rounded(a: Vector, b: Vector) -> Vector, PURE;
        /// The high half of `(addend << width) + 2 * a * b` of signed lanes, clamped, as NEON's `sqdmulh`, `sqrdmulh`,
        /// `sqrdmlah` and `sqrdmlsh`. The options are ROUND, SUBTRACT and REPORT.
        MulDoubledHigh = mul_doubled_high[MIDDLE_LANES](a: Vector, b: Vector, addend: Vector, options: Small) -> Vector, PURE;
        /// The 64-bit products of the even signed 32-bit lanes, as `pmuldq`.
        MulEvenSigned = mul_even_signed(a: Vector, b: Vector) -> Vector, PURE;
        /// The 64-bit products of the even unsigned 32-bit lanes, as `pmuludq`.
        MulEvenUnsigned = mul_even_unsigned(a: Vector, b: Vector) -> Vector, PURE;
        /// In each 32-bit lane, the wrapping sum of two products of signed 16-bit lanes, as `pmaddwd`.
        MulAddPairs = mul_add_pairs(a: Vector, b: Vector) -> Vector, PURE;
        /// In each 16-bit lane, the sum of two products of an unsigned byte of `a` and a signed byte of `b`, clamped to
        /// the signed range, as `pmaddubsw`.
        MulAddBytes = mul_add_bytes(a: Vector, b: Vector) -> Vector, PURE;
        /// In each 32-bit lane, the sum of four products of bytes. The one option is SIGNED.
        DotProduct = dot_product(a: Vector, b: Vector, options: Small) -> Vector, PURE;
        /// In each 64-bit lane, the sum of the absolute differences of eight unsigned bytes, as `psadbw`.
        SumDifferences = sum_differences(a: Vector, b: Vector) -> Vector, PURE;
        /// Eight sums of four absolute differences, at the offsets in the low three bits of `control`, as `mpsadbw`.
        SlidingDifferences = sliding_differences(a: Vector, b: Vector, control: Small) -> Vector, PURE;
        /// The smallest unsigned 16-bit lane, then its index, then zeros, as `phminposuw`.
        MinPosition = min_position(a: Vector) -> Vector, PURE;
        /// The bit mask that SSE 4.2's string comparisons call IntRes2, for the low six bits of `control`. The low byte
        /// of `lengths` counts the valid elements of `a`, and the next byte those of `b`.
        StringCompare = string_compare(a: Vector, b: Vector, lengths: Int, control: Small) -> Int, PURE;
    } };
}
