//! What the interpreter needs and Rust has no words for: accesses that may race, fault or be unaligned, and the cycle
//! counter.

use std::arch::asm;
use std::arch::x86_64::{__m128i, __rdtscp};

use crate::bytecode::Type;

/// Loads one lane of `ty` with one instruction.
///
/// # Safety
/// The bytes at `address` must be the guest's, and a fault must be handled.
#[inline(always)]
pub(crate) unsafe fn load(ty: Type, address: u64) -> u128 {
    macro_rules! load {
        ($instruction:literal, $class:ident, $type:ty) => {{
            let value: $type;
            // SAFETY: the caller vouches for the address.
            unsafe { asm!($instruction, lateout($class) value, in(reg) address, options(nostack, preserves_flags)) };
            value
        }};
    }
    match ty.lane_bits() {
        8 => load!("movzx {:e}, byte ptr [{}]", reg, u64).into(),
        16 => load!("movzx {:e}, word ptr [{}]", reg, u64).into(),
        32 => load!("mov {:e}, [{}]", reg, u64).into(),
        64 => load!("mov {}, [{}]", reg, u64).into(),
        _ => {
            let vector = load!("movups {}, [{}]", xmm_reg, __m128i);
            // SAFETY: both types are any 16 bytes.
            unsafe { std::mem::transmute::<__m128i, u128>(vector) }
        }
    }
}

/// Stores one lane of `ty` with one instruction, so that a fault leaves all of it unwritten.
///
/// # Safety
/// As for [`load`].
#[inline(always)]
pub(crate) unsafe fn store(ty: Type, address: u64, value: u128) {
    macro_rules! store {
        ($instruction:literal, $class:ident, $value:expr) => {
            asm!($instruction, in(reg) address, in($class) $value, options(nostack, preserves_flags))
        };
    }
    // SAFETY: the caller vouches for the address, and any 16 bytes are a vector.
    unsafe {
        match ty.lane_bits() {
            8 => store!("mov [{}], {:l}", reg, value as u64),
            16 => store!("mov [{}], {:x}", reg, value as u64),
            32 => store!("mov [{}], {:e}", reg, value as u64),
            64 => store!("mov [{}], {}", reg, value as u64),
            _ => store!("movups [{}], {}", xmm_reg, std::mem::transmute::<u128, __m128i>(value)),
        }
    }
}

/// Stores `new` if memory holds `expected`, and gives the old contents.
///
/// # Safety
/// As for [`load`].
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
/// As for [`load`].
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
