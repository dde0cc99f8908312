//! The x86-64 host.

mod assembler;
pub(crate) mod backend;
pub(crate) mod cpuid;
pub(crate) mod escape;
pub(crate) mod estimate;
pub mod extended;
pub(crate) mod primitives;
mod search;
pub mod thread;
pub(crate) mod x87;

pub(crate) use assembler::{Assembler, Branch, FETCH_BYTES, emit};
pub(crate) use search::search;

use crate::HostAddress;
use crate::engine::vcpu::offsets;

/// The instructions of host code at `address`, as text.
pub fn disassemble(code: &[u8], address: u64) -> impl Iterator<Item = String> {
    crate::guest::x86::X86::Long.listing(code, address)
}

/// The size of what [`exit_stub`] emits.
pub(crate) const STUB_SIZE: usize = 17;

/// Emits the code that an unlinked exit leads to. It touches no register, flag or stack.
pub(crate) fn exit_stub(code: &mut Assembler, exit: u32, leave: HostAddress) {
    emit!(code; gs mov DWORD [offsets::EXIT], exit as i32);
    code.branch(Branch::Jump, leave);
}

/// How far an exit's id is from one of the two instructions of its stub, given that instruction's first byte.
pub(crate) fn exit_id_distance(first_byte: u8) -> i32 {
    if first_byte == 0xe9 { -4 } else { 8 }
}

/// Starts to bring `value` into the processor's cache.
pub(crate) fn prefetch<T>(value: &T) {
    // SAFETY: a prefetch has no effect that a program can see.
    unsafe { std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::from_ref(value).cast()) }
}

/// Stores four bytes of code with one instruction, whatever their alignment.
///
/// # Safety
/// `place` must be writable.
pub(crate) unsafe fn store_code_word(place: *mut u8, value: u32) {
    // SAFETY: the caller vouches for `place`.
    unsafe { std::arch::asm!("mov [{}], {:e}", in(reg) place, in(reg) value, options(nostack, preserves_flags)) }
}
