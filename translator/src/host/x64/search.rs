//! The search of the cache's look-up table, as generated code makes it.

use super::{Assembler, emit};
use crate::cache::{Entry, Layout};
use crate::collections::HASH_MULTIPLIER;

/// Emits a search for the entry of kind `ecx` at the guest address in `rdx`. It sets the zero flag if there is none.
/// Otherwise `rax` is the entry's body and `rbx` the length of its prologue. It also changes `rsi` and `rdi`.
pub(crate) fn search(code: &mut Assembler, layout: &Layout) {
    emit!(code
        ; mov rsi, QWORD layout.lookup_root as i64
        ; mov rsi, [rsi]
        ; mov rdi, QWORD HASH_MULTIPLIER as i64
        ; imul rdi, rdx
        ; shr rdi, 32
        ; next_slot:
        ; and rdi, [rsi]
        ; add rdi, 1
        ; lea rbx, [rdi + rdi]
        ; mov rax, [rsi + rbx * 8 + 8]
        ; test rax, rax
        ; jz >searched
        ; cmp rdx, [rsi + rbx * 8]
        ; jne <next_slot
        ; rorx rbx, rax, Entry::KIND_SHIFT as i8
        ; and ebx, Entry::KIND_MASK as i32
        ; cmp ebx, ecx
        ; jne <next_slot
        ; test eax, eax
        ; jz >searched
        ; rorx rbx, rax, Entry::PROLOGUE_SHIFT as i8
        ; and ebx, Entry::PROLOGUE_MASK as i32
        ; mov eax, eax
        ; mov rsi, QWORD layout.base.0 as i64
        ; add rax, rsi
        ; searched:
    );
}
