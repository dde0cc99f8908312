//! The cells that access guest memory. Guest addresses are host addresses, and a bad one raises a host signal.

use std::sync::atomic::{Ordering, compiler_fence};

use super::bulk;
use super::directory::Header;
use super::handlers::{Flow, Step};
use super::kinds::Kind;
use crate::Trap;
use crate::bytecode::meaning::{Parameters, atomic_update};
use crate::bytecode::{AtomicOperation, Class, Op, Opcode, Type};
use crate::host::x64::primitives::{compare_swap, compare_swap_vector, load, store};

impl Step<'_> {
    /// Makes an access such that, if it faults, the frame is complete and names this cell.
    #[inline(always)]
    fn access<T>(&mut self, access: impl FnOnce() -> T) -> T {
        // SAFETY: the pointer comes from a reference.
        unsafe { (&raw mut self.frame.accessing).write_volatile(self.cell.pointer()) };
        compiler_fence(Ordering::SeqCst);
        let result = access();
        compiler_fence(Ordering::SeqCst);
        result
    }

    #[inline(always)]
    fn load(&mut self, ty: Type, address: u64) -> u128 {
        // SAFETY: whoever runs the interpreter vouches for the guest's accesses.
        self.access(|| unsafe { load(ty, address) })
    }

    #[inline(always)]
    fn store(&mut self, ty: Type, address: u64, value: u128) {
        // SAFETY: as for `load`.
        self.access(|| unsafe { store(ty, address, value) });
    }

    fn compare_swap(&mut self, ty: Type, address: u64, expected: u64, new: u64) -> u64 {
        // SAFETY: as for `load`.
        self.access(|| unsafe { compare_swap(ty, address, expected, new) })
    }

    /// Faults unless a byte can be written.
    fn probe(&mut self, address: u64) {
        self.compare_swap(Type::I8, address, 0, 0);
    }
}

#[inline(always)]
fn access_at(kind: Kind, mut step: Step<'_>, address: u64) -> Flow {
    let stored: Option<Class> = kind.operands[2];
    let result = match kind.opcode {
        Opcode::AddressOf => address.into(),
        Opcode::Load | Opcode::LoadVector => step.load(kind.ty, address),
        _ => {
            step.store(kind.ty, address, step.value(stored, step.cell.result()));
            0
        }
    };
    step.finish(kind.result, Ok(result))
}

#[inline(always)]
fn sum(step: &Step<'_>, index: u64) -> u64 {
    step.int(step.cell.a()).wrapping_add(step.cell.immediate()).wrapping_add(index)
}

#[inline(always)]
pub(super) fn based(kind: Kind, step: Step<'_>) -> Flow {
    let address = sum(&step, 0);
    access_at(kind, step, address)
}

#[inline(always)]
pub(super) fn indexed(kind: Kind, step: Step<'_>) -> Flow {
    let address = sum(&step, step.int(step.cell.b()).wrapping_shl(step.cell.c().into()));
    access_at(kind, step, address)
}

#[inline(always)]
pub(super) fn checked(kind: Kind, step: Step<'_>) -> Flow {
    let mode = Op { modifier: step.cell.c() as u8, ..Op::NOP }.address();
    let address =
        sum(&step, step.int(step.cell.b()) << mode.shift) & if mode.wrap32 { u32::MAX.into() } else { u64::MAX };
    if kind.ty == Type::V128 && mode.aligned && !address.is_multiple_of(16) {
        return step.raise(Trap::Protection);
    }
    access_at(kind, step, address)
}

#[inline(always)]
pub(super) fn store_immediate(kind: Kind, mut step: Step<'_>) -> Flow {
    let address = step.int(step.cell.a()).wrapping_add(step.cell.low() as u64);
    step.store(kind.ty, address, step.cell.high() as u128);
    step.next()
}

#[inline(always)]
pub(super) fn check_bytes(_: Kind, mut step: Step<'_>) -> Flow {
    let length = step.cell.low() as usize;
    // SAFETY: this is the first cell of a volatile block, which keeps that many bytes. They were the guest's.
    let is_unchanged = unsafe {
        let header = Header::of(step.cell);
        step.access(|| libc::memcmp(header.source(length).cast(), header.pc().0 as *const _, length) == 0)
    };
    if is_unchanged { step.next() } else { Flow::Enter(step.cell.linked(), 0) }
}

/// Runs one of the rarer ops on memory.
pub(super) fn general(
    step: &mut Step<'_>,
    opcode: Opcode,
    parameters: Parameters,
    operands: [u128; 3],
) -> Result<u128, Trap> {
    let (ty, [address, b, c]) = (parameters.ty, operands.map(|operand| operand as u64));
    // The lanes that a masked access selects, as their first bits and their addresses.
    let selected = (0..ty.lanes())
        .map(|lane| lane * ty.lane_bits())
        .filter(|place| operands[1] >> (place + ty.lane_bits() - 1) & 1 != 0)
        .map(|place| (place, address.wrapping_add((place / 8).into())));
    Ok(match opcode {
        Opcode::LoadMasked => selected.map(|(place, address)| step.load(ty, address) << place).sum(),
        Opcode::StoreMasked => {
            // If the lanes span two pages, neither may be written unless both can be.
            if let (Some((_, first)), Some((_, last))) = (selected.clone().next(), selected.clone().next_back()) {
                probe_range(step, first, last.wrapping_add((ty.lane_bits() / 8 - 1).into()));
            }
            selected.for_each(|(place, address)| step.store(ty, address, operands[2] >> place));
            0
        }
        Opcode::X87Access => {
            step.frame.load_x87();
            // SAFETY: whoever runs the interpreter vouches for the guest's accesses.
            step.access(|| unsafe { crate::host::x64::x87::access(parameters.immediate as u16, address) })
                .map(|()| 0)?
        }
        Opcode::ProbeStore => {
            let last = address.wrapping_add(u64::from(parameters.immediate) - 1);
            step.probe(address);
            probe_range(step, address, last);
            0
        }
        // SAFETY: whoever runs the interpreter vouches for the guest's accesses.
        Opcode::Copy => step.access(|| unsafe { bulk::copy(ty, address, b, c as i64) } as u64).into(),
        // SAFETY: likewise.
        Opcode::Fill => step.access(|| unsafe { bulk::fill(ty, address, b, c as i64) } as u64).into(),
        Opcode::CompareSwap => step.compare_swap(ty, address, b, c).into(),
        Opcode::CompareSwapVector if !address.is_multiple_of(16) => return Err(Trap::Protection),
        // SAFETY: likewise.
        Opcode::CompareSwapVector => step.access(|| unsafe { compare_swap_vector(address, operands[1], operands[2]) }),
        Opcode::AtomicUpdate => {
            // The first guess is not a load, so that a fault is reported as a write.
            let (operation, mut guess) = (AtomicOperation::from_number(parameters.modifier), 0);
            loop {
                match step.compare_swap(ty, address, guess, atomic_update(operation, ty, guess, b)) {
                    old if old == guess => break old.into(),
                    old => guess = old,
                }
            }
        }
        _ => return Err(Trap::Unsupported),
    })
}

/// If the bytes from `first` to `last` lie on two pages, faults unless both can be written.
fn probe_range(step: &mut Step<'_>, first: u64, last: u64) {
    let second_page = crate::GuestAddress(last).page();
    if crate::GuestAddress(first).page() != second_page {
        step.probe(first);
        step.probe(second_page.0);
    }
}
