//! Exclusive, ordered and atomic accesses. All of them need an address that is a multiple of their size.

use super::lifter::{Lifted, Lifter, sized};
use super::state::{EXCLUSIVE_ADDRESS, EXCLUSIVE_VALUE};
use crate::Trap;
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Address, AtomicOperation, Condition, Int, Vector};

/// The address in Rn, checked for an access of type `ty`.
fn aligned_address(b: &Lifter, ty: Type) -> Int {
    let address = b.untagged(b.get(b.rn()));
    if ty != I8 {
        b.trap_if(b.and(I32, address, ty.bytes() - 1), Trap::Misaligned);
    }
    address
}

/// The type that the `size` field selects, and the checked address.
fn operand(b: &Lifter) -> (Type, Int) {
    let ty = sized(b.field(31, 30));
    (ty, aligned_address(b, ty))
}

fn in_order(address: Int) -> Address {
    Address { ordered: true, ..Address::at(address) }
}

/// Two words as one doubleword.
fn join_words(b: &Lifter, [low, high]: [Int; 2]) -> Int {
    b.deposit(I32, low, high, 32)
}

fn split_words(b: &Lifter, both: Int) -> [Int; 2] {
    [b.zero_extend(I32, both), b.shift_right(I64, both, 32)]
}

/// Two doublewords as one vector.
fn join_doublewords(b: &Lifter, [low, high]: [Int; 2]) -> Vector {
    b.insert_lane(I64x2, b.vector_from_int(I64, low), high, 1)
}

fn split_doublewords(b: &Lifter, both: Vector) -> [Int; 2] {
    [0, 1].map(|lane| b.extract_lane(I64x2, both, lane))
}

/// `ldxr`, `stxr`, `ldxp`, `stxp`, and their acquiring and releasing forms.
///
/// A load records the address and what it read, and a store succeeds if memory still holds that. Another thread's
/// store of the same value therefore goes unnoticed, which the algorithms that compilers emit cannot tell.
pub(super) fn exclusive(b: &Lifter) -> Lifted {
    let is_pair = b.bit(21);
    let ty = sized(b.field(31, 30) + u32::from(is_pair));
    let address = aligned_address(b, ty);
    if b.bit(22) {
        load_exclusive(b, ty, is_pair, address);
    } else {
        store_exclusive(b, ty, is_pair, address);
    }
    Some(())
}

fn load_exclusive(b: &Lifter, ty: Type, is_pair: bool, address: Int) {
    let [first, second] = if ty == V128 {
        let [low, high] = split_doublewords(b, b.load_vector(ty, in_order(address)));
        b.set(EXCLUSIVE_VALUE, low);
        b.set(EXCLUSIVE_VALUE + 1, high);
        [low, high]
    } else {
        let value = b.load(ty, in_order(address));
        b.set(EXCLUSIVE_VALUE, value);
        if is_pair { split_words(b, value) } else { [value; 2] }
    };
    b.set(EXCLUSIVE_ADDRESS, address);
    b.set_x(b.rd(), first);
    if is_pair {
        b.set_x(b.ra(), second);
    }
}

fn store_exclusive(b: &Lifter, ty: Type, is_pair: bool, address: Int) {
    let unmonitored = b.compare(I64, Condition::NotEqual, address, b.get(EXCLUSIVE_ADDRESS));
    let (expected, value) = (b.get(EXCLUSIVE_VALUE), b.x(b.rd()));
    // Without the monitor the swap stores what it expects to find, which changes nothing.
    let changed = if ty == V128 {
        let expected = join_doublewords(b, [expected, b.get(EXCLUSIVE_VALUE + 1)]);
        let new = b.vector_select(unmonitored, expected, join_doublewords(b, [value, b.x(b.ra())]));
        let difference = b.vector_xor(b.compare_swap_vector(address, expected, new), expected);
        b.vector_test(difference, difference)
    } else {
        let value = if is_pair { join_words(b, [value, b.x(b.ra())]) } else { value };
        let old = b.compare_swap(ty, address, expected, b.select(ty, unmonitored, expected, value));
        b.compare(ty, Condition::NotEqual, old, expected)
    };
    b.set(EXCLUSIVE_ADDRESS, 0);
    b.set_x(b.rm(), b.or(I32, unmonitored, changed));
}

/// `ldar`, `stlr`, `ldlar` and `stllr`.
pub(super) fn ordered(b: &Lifter) -> Lifted {
    if b.bit(22) {
        return load_acquire(b);
    }
    // A later `ldar` must not pass this store. A swap is the cheapest store that is also a fence.
    let (ty, address) = operand(b);
    b.atomic_update(ty, AtomicOperation::Swap, address, b.x(b.rd()));
    Some(())
}

/// `ldapr`, and the loads of [`ordered`].
pub(super) fn load_acquire(b: &Lifter) -> Lifted {
    let (ty, address) = operand(b);
    b.set_x(b.rd(), b.load(ty, in_order(address)));
    Some(())
}

/// `cas`.
pub(super) fn compare_swap(b: &Lifter) -> Lifted {
    let (ty, address) = operand(b);
    b.set_x(b.rm(), b.compare_swap(ty, address, b.x(b.rm()), b.x(b.rd())));
    Some(())
}

/// `casp`.
pub(super) fn compare_swap_pair(b: &Lifter) -> Lifted {
    let ty = if b.bit(30) { V128 } else { I64 };
    let address = aligned_address(b, ty);
    let [expected, new] = [b.rm(), b.rd()].map(|even| [b.x(even), b.x(even + 1)]);
    let [low, high] = if ty == V128 {
        split_doublewords(b, b.compare_swap_vector(address, join_doublewords(b, expected), join_doublewords(b, new)))
    } else {
        split_words(b, b.compare_swap(ty, address, join_words(b, expected), join_words(b, new)))
    };
    b.set_x(b.rm(), low);
    b.set_x(b.rm() + 1, high);
    Some(())
}

/// `swp`, and `ldadd` to `ldumin`.
pub(super) fn update(b: &Lifter) -> Lifted {
    use AtomicOperation::*;
    let (ty, address) = operand(b);
    let operation = [Add, And, Xor, Or, MaxSigned, MinSigned, MaxUnsigned, MinUnsigned, Swap][b.field(15, 12) as usize];
    let value = if operation == And { b.not(ty, b.x(b.rm())) } else { b.x(b.rm()) };
    b.set_x(b.rd(), b.atomic_update(ty, operation, address, value));
    Some(())
}
