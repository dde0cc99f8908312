//! The rows for checksums, carry-less products, AES and SHA.

macro_rules! crypto_rows {
    ([$next:ident $($families:ident)*] $($rows:tt)*) => { $next! { [$($families)*] $($rows)*
        /// The bit-reflected 32-bit checksum `sum`, advanced over `data`, whose size is the op's type.
        Crc32 = crc32[INTS](sum: Int, data: Int, polynomial: Polynomial) -> Int, PURE;
        /// The 128-bit carry-less product of one 64-bit lane of each. Bit 0 of `lanes` picks that of `a` and bit 4 that
        /// of `b`, as `pclmulqdq`.
        CarrylessMul = carryless_mul(a: Vector, b: Vector, lanes: Small) -> Vector, PURE;
        /// The low half of the carry-less product of each pair of lanes.
        CarrylessMulLanes = carryless_mul_lanes[NARROW_LANES](a: Vector, b: Vector) -> Vector, PURE;
        /// ShiftRows, SubBytes, MixColumns, then exclusive or with `key`, as `aesenc`.
        AesEncrypt = aes_encrypt(state: Vector, key: Vector) -> Vector, PURE;
        /// As `aes_encrypt` without MixColumns. Arm's `aese` is this of `state ^ key` and zero.
        AesEncryptLast = aes_encrypt_last(state: Vector, key: Vector) -> Vector, PURE;
        /// The inverses of ShiftRows, SubBytes and MixColumns, then exclusive or with `key`, as `aesdec`.
        AesDecrypt = aes_decrypt(state: Vector, key: Vector) -> Vector, PURE;
        /// As `aes_decrypt` without the inverse of MixColumns.
        AesDecryptLast = aes_decrypt_last(state: Vector, key: Vector) -> Vector, PURE;
        /// MixColumns.
        AesMix = aes_mix(state: Vector) -> Vector, PURE;
        /// The inverse of MixColumns.
        AesUnmix = aes_unmix(state: Vector) -> Vector, PURE;
        /// x86's `aeskeygenassist`.
        AesKeyAssist = aes_key_assist(a: Vector, round_constant: Small) -> Vector, PURE;
        /// Four rounds of SHA-1 with function and constant number `stage`, from 0 to 3, as x86's `sha1rnds4`.
        Sha1Rounds = sha1_rounds(state: Vector, words: Vector, stage: Small) -> Vector, PURE;
        /// x86's `sha1msg2`.
        Sha1Message2 = sha1_message2(a: Vector, b: Vector) -> Vector, PURE;
        /// Two rounds of SHA-256 on the low two lanes of `words`, as x86's `sha256rnds2`.
        Sha256Rounds = sha256_rounds(cdgh: Vector, abef: Vector, words: Vector) -> Vector, PURE;
        /// x86's `sha256msg1`, which is also Arm's `sha256su0`.
        Sha256Message1 = sha256_message1(a: Vector, b: Vector) -> Vector, PURE;
        /// x86's `sha256msg2`.
        Sha256Message2 = sha256_message2(a: Vector, b: Vector) -> Vector, PURE;
    } };
}
