//! AES, carry-less multiplication and SHA.

use iced_x86::Mnemonic::*;

use super::{Lifted, Lifter};
use crate::bytecode::Type::*;

impl Lifter<'_, '_> {
    pub(super) fn crypto(&self) -> Lifted {
        match self.mnemonic {
            Aesenc | Vaesenc => self.binary(&|state, key| self.aes_encrypt(state, key)),
            Aesenclast | Vaesenclast => self.binary(&|state, key| self.aes_encrypt_last(state, key)),
            Aesdec | Vaesdec => self.binary(&|state, key| self.aes_decrypt(state, key)),
            Aesdeclast | Vaesdeclast => self.binary(&|state, key| self.aes_decrypt_last(state, key)),
            Aesimc | Vaesimc => self.unary(&|key| self.aes_unmix(key)),
            Aeskeygenassist | Vaeskeygenassist => self.unary(&|key| self.aes_key_assist(key, self.imm8())),
            Pclmulqdq | Vpclmulqdq => self.binary(&|a, b| self.carryless_mul(a, b, self.imm8() & 0x11)),
            Sha1rnds4 => self.binary(&|state, words| self.sha1_rounds(state, words, self.imm8() & 3)),
            Sha1nexte => self.binary(&|state, words| {
                let turned =
                    self.vector_or(self.vector_shift_left(I32x4, state, 30), self.vector_shift_right(I32x4, state, 2));
                self.vector_add(I32x4, words, self.vector_and(turned, u128::MAX << 96))
            }),
            Sha1msg1 => self.binary(&|a, b| self.vector_xor(a, self.extract_bytes(b, a, 8))),
            Sha1msg2 => self.binary(&|a, b| self.sha1_message2(a, b)),
            Sha256rnds2 => self.binary(&|cdgh, abef| self.sha256_rounds(cdgh, abef, self.get_vector(0))),
            Sha256msg1 => self.binary(&|a, b| self.sha256_message1(a, b)),
            Sha256msg2 => self.binary(&|a, b| self.sha256_message2(a, b)),
            _ => return None,
        }
        Some(())
    }
}
