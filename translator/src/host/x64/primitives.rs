//! What the interpreter needs and Rust has no words for: atomics that are unaligned or 16 bytes wide, and the
//! cycle counter.

use std::arch::asm;
use std::arch::x86_64::{__m128i, __rdtscp};

use crate::bytecode::Type;

/// Stores `new` if memory holds `expected`, and gives the old contents.
///
/// # Safety
/// The bytes at `address` must be the guest's, and a fault must be handled.
pub(crate) unsafe fn compare_swap(ty: Type, address: u64, expected: u64, new: u64) -> u64 {
    let mut old = expected;
    macro_rules! exchange {
        ($instruction:literal) => {
            // SAFETY: the caller vouches for the address.
            unsafe { asm!($instruction, in(reg) address, in(reg) new, inout("rax") old, options(nostack)) }
        };
    }
    match ty {
        Type::I8 => exchange!("lock cmpxchg [{}], {:l}"),
        Type::I16 => exchange!("lock cmpxchg [{}], {:x}"),
        Type::I32 => exchange!("lock cmpxchg [{}], {:e}"),
        _ => exchange!("lock cmpxchg [{}], {:r}"),
    }
    old & ty.mask()
}

/// As [`compare_swap`], for 16 aligned bytes.
///
/// # Safety
/// As for [`compare_swap`].
pub(crate) unsafe fn compare_swap_vector(address: u64, expected: u128, new: u128) -> u128 {
    let (mut low, mut high) = (expected as u64, (expected >> 64) as u64);
    // SAFETY: the caller vouches for the address. `rbx` cannot be an operand, so it is swapped in and out.
    unsafe {
        asm!(
            "xchg rsi, rbx",
            "lock cmpxchg16b [rdi]",
            "mov rbx, rsi",
            in("rdi") address,
            inout("rsi") new as u64 => _,
            in("rcx") (new >> 64) as u64,
            inout("rax") low,
            inout("rdx") high,
            options(nostack),
        );
    }
    u128::from(high) << 64 | u128::from(low)
}

/// The processor's cycle counter.
pub(crate) fn timestamp() -> u64 {
    // SAFETY: every x86-64-v3 processor has the instruction.
    unsafe { __rdtscp(&mut 0) }
}

/// The number that the kernel gives the current processor.
pub(crate) fn processor_number() -> u32 {
    let mut number = 0;
    // SAFETY: every x86-64-v3 processor has the instruction.
    unsafe { __rdtscp(&mut number) };
    number
}

/// Sixteen bytes that move as one, so that a store which faults writes none of them.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Whole(__m128i);

impl From<u128> for Whole {
    #[inline(always)]
    fn from(bits: u128) -> Self {
        // SAFETY: both types are any 16 bytes.
        unsafe { std::mem::transmute(bits) }
    }
}

impl From<Whole> for u128 {
    #[inline(always)]
    fn from(whole: Whole) -> Self {
        // SAFETY: both types are any 16 bytes.
        unsafe { std::mem::transmute(whole) }
    }
}
