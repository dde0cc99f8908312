//! Loads and stores of one register or a pair.
//!
//! Where the manual leaves a choice, a base register that is also loaded ends up with the written-back address, and a
//! pair that names one register twice loads either value. The stack pointer's alignment is not checked.

use super::lifter::{Lifted, Lifter, require, sized};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Address, Int};

/// What an instruction does with each of its registers.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    Store,
    Load,
    /// Sign-extends to the given type.
    LoadSigned(Type),
    StoreVector,
    LoadVector,
    Prefetch,
}

/// An access of `1 << scale` bytes.
#[derive(Clone, Copy)]
struct Transfer {
    access: Access,
    scale: u32,
}

impl Transfer {
    /// Decodes the `size`, `V` and `opc` fields.
    fn of_single(b: &Lifter) -> Option<Self> {
        let (size, opc) = (b.field(31, 30), b.field(23, 22));
        let (access, scale) = match (b.bit(26), opc, size) {
            (true, 0b00, _) => (Access::StoreVector, size),
            (true, 0b01, _) => (Access::LoadVector, size),
            (true, 0b10, 0) => (Access::StoreVector, 4),
            (true, 0b11, 0) => (Access::LoadVector, 4),
            (false, 0b00, _) => (Access::Store, size),
            (false, 0b01, _) => (Access::Load, size),
            (false, 0b10, 3) => (Access::Prefetch, size),
            (false, 0b10, _) => (Access::LoadSigned(I64), size),
            (false, 0b11, 0 | 1) => (Access::LoadSigned(I32), size),
            _ => return None,
        };
        Some(Self { access, scale })
    }

    /// Decodes the `opc` and `V` fields of a pair or a literal.
    fn of_words(b: &Lifter, load: bool) -> Option<Self> {
        let (access, scale) = match (b.bit(26), b.field(31, 30)) {
            (true, opc @ 0..=2) => (if load { Access::LoadVector } else { Access::StoreVector }, 2 + opc),
            (false, opc @ (0 | 2)) => (if load { Access::Load } else { Access::Store }, 2 + opc / 2),
            (false, 1) if load => (Access::LoadSigned(I64), 2),
            _ => return None,
        };
        Some(Self { access, scale })
    }

    /// Moves `registers` to or from consecutive places at `address`.
    fn run<const N: usize>(self, b: &Lifter, address: Address, registers: [usize; N]) -> Lifted {
        let (ty, address) = (sized(self.scale), b.data(address));
        let places: [Address; N] = std::array::from_fn(|index| address.plus((index as i64) << self.scale));
        let set_all = |values: [Int; N]| (0..N).rev().for_each(|index| b.set_x(registers[index], values[index]));
        match self.access {
            Access::Store => (0..N).for_each(|index| b.store(ty, places[index], b.x(registers[index]))),
            Access::StoreVector => (0..N).for_each(|index| b.store_vector(ty, places[index], b.v(registers[index]))),
            Access::Load => set_all(places.map(|place| b.load(ty, place))),
            Access::LoadSigned(to) => set_all(places.map(|place| b.sign_extend(to, ty, b.load(ty, place)))),
            Access::LoadVector => {
                let values = places.map(|place| b.load_vector(ty, place));
                (0..N).for_each(|index| b.set_vector(registers[index], values[index]));
            }
            Access::Prefetch => b.prefetch(address),
        }
        Some(())
    }

    /// As `run`, at Rn and an offset. A `mode` of 1 adds the offset to Rn after the access, and 3 before it.
    fn run_indexed<const N: usize>(self, b: &Lifter, mode: u32, offset: i64, registers: [usize; N]) -> Lifted {
        let base = b.get(b.rn());
        self.run(b, Address::at(base).plus(if mode == 0b01 { 0 } else { offset }), registers)?;
        if mode & 1 != 0 {
            b.set(b.rn(), b.add(I64, base, offset));
        }
        Some(())
    }
}

/// `ldr`, `str` and `prfm` with a scaled offset.
pub(super) fn unsigned_offset(b: &Lifter) -> Lifted {
    let transfer = Transfer::of_single(b)?;
    transfer.run_indexed(b, 0, i64::from(b.field(21, 10)) << transfer.scale, [b.rd()])
}

/// `ldur`, `stur`, `prfum`, `ldtr`, `sttr`, and the pre-indexed and post-indexed forms.
pub(super) fn signed_offset(b: &Lifter) -> Lifted {
    let (transfer, mode) = (Transfer::of_single(b)?, b.field(11, 10));
    require((mode == 0 || transfer.access != Access::Prefetch) && !(mode == 0b10 && b.bit(26)))?;
    transfer.run_indexed(b, mode, b.signed_field(20, 12), [b.rd()])
}

/// `ldr`, `str` and `prfm` with an index register.
pub(super) fn register_offset(b: &Lifter) -> Lifted {
    let (transfer, index) = (Transfer::of_single(b)?, b.extended_register(I64));
    let (index, shift) = match if b.bit(12) { transfer.scale } else { 0 } {
        4 => (b.add(I64, index, index), 3),
        shift => (index, shift as u8),
    };
    transfer.run(b, Address::at(b.get(b.rn())).indexed(index, shift), [b.rd()])
}

/// `ldp`, `stp`, `ldpsw`, `ldnp` and `stnp`.
pub(super) fn pair(b: &Lifter) -> Lifted {
    let (transfer, mode) = (Transfer::of_words(b, b.bit(22))?, b.field(24, 23));
    require(mode != 0 || transfer.access != Access::LoadSigned(I64))?;
    transfer.run_indexed(b, mode, b.signed_field(21, 15) << transfer.scale, [b.rd(), b.ra()])
}

/// `ldr`, `ldrsw` and `prfm` of a label.
pub(super) fn literal(b: &Lifter) -> Lifted {
    let transfer = match (b.bit(26), b.field(31, 30)) {
        (false, 0b01) => Transfer { access: Access::Load, scale: 3 },
        (false, 0b10) => Transfer { access: Access::LoadSigned(I64), scale: 2 },
        (false, 0b11) => Transfer { access: Access::Prefetch, scale: 3 },
        _ => Transfer::of_words(b, true)?,
    };
    transfer.run(b, b.beside_code(b.label(23, 5)), [b.rd()])
}
