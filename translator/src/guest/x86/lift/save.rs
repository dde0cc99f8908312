//! Saves and restores MXCSR and the whole floating-point and vector state.
//!
//! The standard and compacted `xsave` formats put the three known components in the same places. Each is always
//! reported as in use, which the architecture allows.

use iced_x86::Mnemonic::*;

use super::x87::FIRST_REGISTER_PART;
use super::{Lifted, Lifter};
use crate::Trap;
use crate::bytecode::Type::*;
use crate::bytecode::{Address, Condition, Int, Vector, environment};
use crate::cpu::{DEFAULT_FLOAT_ENVIRONMENT, X87State};
use crate::guest::x86::X86;
use crate::guest::x86::model::XSAVE_COMPONENTS;
use crate::guest::x86::state::{RAX, UPPER_HALVES};

const X87: u64 = 1;
const SSE: u64 = 2;
const AVX: u64 = 4;
const COMPACTED: u64 = 1 << 63;

const MXCSR_MASK: u64 = 0xffff;
const MXCSR_OFFSET: i64 = 24;
const XMM_OFFSET: i64 = 160;
const HEADER_OFFSET: i64 = 512;
const UPPER_HALVES_OFFSET: i64 = 576;
const X87_PARTS: usize = FIRST_REGISTER_PART + 8;

/// A save area, and the components that an instruction moves to or from it.
#[derive(Clone, Copy)]
struct Area {
    start: Int,
    components: Int,
}

impl Lifter<'_, '_> {
    pub(super) fn save_and_restore(&self) -> Lifted {
        match self.mnemonic {
            Stmxcsr | Vstmxcsr => self.write(0, self.get_float_environment()),
            Ldmxcsr | Vldmxcsr => {
                let mxcsr = self.read(0);
                self.require_valid_mxcsr(mxcsr);
                self.finish_with_mxcsr(mxcsr);
            }
            Fxsave | Fxsave64 => self.save_components(self.legacy_area(), SSE),
            Fxrstor | Fxrstor64 => {
                let area = self.legacy_area();
                self.restore_components(
                    area,
                    area.components,
                    self.load(I32, Address::at(area.start).plus(MXCSR_OFFSET)),
                );
            }
            Xsave | Xsave64 | Xsaveopt | Xsaveopt64 => {
                let (area, header) = self.extended_area();
                let present = self.or(I64, self.load(I64, header), area.components);
                self.save_components(area, SSE | AVX);
                self.store(I64, header, present);
            }
            Xsavec | Xsavec64 => {
                let (area, header) = self.extended_area();
                self.save_components(area, SSE);
                self.store(I64, header, area.components);
                self.store(I64, header.plus(8), self.or(I64, area.components, COMPACTED));
            }
            Xrstor | Xrstor64 => self.restore_extended(),
            _ => return None,
        }
        Some(())
    }

    fn require_valid_mxcsr(&self, mxcsr: Int) {
        self.trap_if(self.and(I32, mxcsr, !MXCSR_MASK), Trap::Protection);
    }

    /// Sets MXCSR and ends the block, by way of the dispatcher only if a mode changes.
    fn finish_with_mxcsr(&self, mxcsr: Int) {
        let changed = self.and(I32, self.xor(I32, self.get_float_environment(), mxcsr), !environment::EXCEPTIONS);
        self.set_float_environment(mxcsr);
        self.exit_if_compare(I32, Condition::Equal, changed, 0, self.next());
        self.leave(self.next());
    }

    fn area(&self, alignment: u64, components: Int) -> Area {
        let start = self.address_of(self.address());
        self.require_alignment(Address::at(start), alignment);
        Area { start, components }
    }

    fn legacy_area(&self) -> Area {
        self.area(16, self.int(X87 | SSE))
    }

    /// The area of an `xsave` instruction, and the address of its header.
    fn extended_area(&self) -> (Area, Address) {
        let area = self.area(64, self.and(I32, self.get(RAX), XSAVE_COMPONENTS));
        (area, Address::at(area.start).plus(HEADER_OFFSET))
    }

    /// Each vector register that `area` can hold, with its component and its offset.
    fn saved_vectors(&self, area: Area) -> impl Iterator<Item = (usize, u64, i64)> {
        let count = if self.mode == X86::Long { 16 } else { 8 };
        let possible = self.constant(area.components).unwrap_or(XSAVE_COMPONENTS);
        [(0, SSE, XMM_OFFSET), (UPPER_HALVES, AVX, UPPER_HALVES_OFFSET)]
            .into_iter()
            .filter(move |(_, component, _)| possible & component != 0)
            .flat_map(move |(first, component, offset)| {
                (0..count).map(move |index| (first + index, component, offset + 16 * index as i64))
            })
    }

    /// `lanes` if `components` has any of `wanted`, else zero.
    fn lanes_if(&self, components: Int, wanted: u64, lanes: u128) -> Vector {
        self.vector_select(self.and(I32, components, wanted), lanes, 0_u128)
    }

    /// Stores the components that `area` asks for, and MXCSR if any of them is in `with_mxcsr`.
    fn save_components(&self, area: Area, with_mxcsr: u64) {
        let store = |offset: i64, wanted, lanes, value: Vector| {
            let mask = self.lanes_if(area.components, wanted, lanes);
            self.store_masked(I64x2, self.add(I64, area.start, offset), mask, value);
        };
        self.x87_save();
        for part in 0..X87_PARTS {
            let lanes = if part == 1 { u64::MAX.into() } else { u128::MAX };
            store(16 * part as i64, X87, lanes, self.x87_get_image(part));
        }
        let mxcsr = self.or(I64, self.get_float_environment(), MXCSR_MASK << 32);
        store(MXCSR_OFFSET, with_mxcsr, u64::MAX.into(), self.vector_from_int(I64, mxcsr));
        for (register, component, offset) in self.saved_vectors(area) {
            store(offset, component, u128::MAX, self.get_vector(register));
        }
    }

    fn restore_extended(&self) {
        let (area, header) = self.extended_area();
        let word = |index: i64| self.load(I64, header.plus(8 * index));
        let (present, layout) = (word(0), word(1));
        let compacted = self.shift_right(I64, layout, 63);
        let allowed = self.select(I64, compacted, self.and(I64, layout, XSAVE_COMPONENTS), XSAVE_COMPONENTS);
        let bad_layout = self.select(I64, compacted, self.and(I64, layout, !(COMPACTED | XSAVE_COMPONENTS)), layout);
        let tail = (3..8).fold(Int::ZERO, |tail, index| self.or(I64, tail, word(index)));
        let reserved = self.or(I64, word(2), self.select(I64, compacted, tail, 0));
        let bad = self.or(I64, self.or(I64, self.and_not(I64, present, allowed), bad_layout), reserved);
        self.trap_if(bad, Trap::Protection);

        // The standard format loads MXCSR along with SSE or AVX, present or not. In the other it is part of SSE.
        let saved = self.load(I32, Address::at(area.start).plus(MXCSR_OFFSET));
        let initial = self.and_not(I32, compacted, self.shift_right(I32, present, SSE.ilog2()));
        let wanted = self.and(I32, area.components, self.select(I32, compacted, SSE, SSE | AVX));
        let new = self.select(I32, initial, DEFAULT_FLOAT_ENVIRONMENT, saved);
        let mxcsr = self.select(I32, wanted, new, self.get_float_environment());
        self.restore_components(area, self.and(I32, area.components, present), mxcsr);
    }

    /// Loads the components in `present`, and gives the others that `area` asks for their initial state.
    fn restore_components(&self, area: Area, present: Int, mxcsr: Int) {
        let load = |offset: i64, component| {
            self.load_masked(I64x2, self.add(I64, area.start, offset), self.lanes_if(present, component, u128::MAX))
        };
        let if_asked = |component, new: Vector, old: Vector| {
            self.vector_select(self.and(I32, area.components, component), new, old)
        };
        let mut parts: [Vector; X87_PARTS] = std::array::from_fn(|part| load(16 * part as i64, X87));
        let initial_head = X87State::default().0.first_chunk().copied().map_or(0, u128::from_le_bytes);
        parts[0] = self.vector_select(self.and(I32, present, X87), parts[0], initial_head);
        let mut vectors = [self.vector(0); 2 * UPPER_HALVES];
        for (register, component, offset) in self.saved_vectors(area) {
            vectors[register] = load(offset, component);
        }
        self.require_valid_mxcsr(mxcsr);

        self.x87_save();
        for (part, value) in parts.into_iter().enumerate().filter(|&(part, _)| part != 1) {
            self.x87_set_image(if_asked(X87, value, self.x87_get_image(part)), part);
        }
        self.x87_restore();
        for (register, component, _) in self.saved_vectors(area) {
            self.set_vector(register, if_asked(component, vectors[register], self.get_vector(register)));
        }
        self.finish_with_mxcsr(mxcsr);
    }
}
