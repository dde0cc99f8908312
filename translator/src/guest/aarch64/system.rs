//! Exceptions, hints, barriers, cache maintenance and system registers.

use super::features::{self, CACHE_LINE};
use super::lifter::{Lifted, Lifter};
use super::state::{self, FPCR_LAYOUT, FPSR_LAYOUT, Layout, NZCV_LAYOUT, QC_SHIFT, STATUS_BITS};
use crate::Trap;
use crate::bytecode::Type::*;
use crate::bytecode::{Address, Int};
use crate::cpu::{DEFAULT_FLOAT_ENVIRONMENT, FLAGS, flag};

/// `svc`. Linux ignores its immediate.
pub(super) fn supervisor_call(b: &Lifter) -> Lifted {
    b.trap(Trap::SystemCall, b.next());
    Some(())
}

/// `brk`.
pub(super) fn breakpoint(b: &Lifter) -> Lifted {
    b.trap(Trap::Breakpoint, b.pc);
    Some(())
}

/// `nop`, `yield`, `wfe` and the rest. Pointer authentication and branch target identification put their
/// instructions here so that they do nothing on a processor without them.
pub(super) fn hint(_: &Lifter) -> Lifted {
    Some(())
}

/// `clrex`, `dsb`, `dmb` and `isb`.
pub(super) fn barrier(b: &Lifter) -> Lifted {
    match (b.field(7, 5), b.field(9, 8)) {
        (0b010, _) => b.set(state::EXCLUSIVE_ADDRESS, 0),
        // These order only earlier loads, or only stores.
        (0b100 | 0b101, 0b01 | 0b10) => b.light_fence(),
        (0b100 | 0b101, _) => b.fence(),
        // Another thread may have changed the code that follows.
        (0b110, _) => b.leave(b.next()),
        _ => return None,
    }
    Some(())
}

/// `dc` and `ic`.
pub(super) fn cache(b: &Lifter) -> Lifted {
    let address = b.untagged(b.x(b.rd()));
    match b.field(11, 8) {
        // `dc zva`.
        4 => {
            let line = Address::at(b.and(I64, address, !(CACHE_LINE - 1)));
            (0..CACHE_LINE as i64).step_by(16).for_each(|offset| b.store_vector(V128, line.plus(offset), 0));
        }
        // `ic ivau`.
        5 => {
            b.set(state::CHANGED_CODE, address);
            b.trap(Trap::CodeChanged, b.next());
        }
        // The host's data caches are coherent, which leaves nothing to clean.
        10 | 11 | 12 | 14 => {}
        _ => return None,
    }
    Some(())
}

/// `mrs` of a register that Linux emulates.
pub(super) fn read_id_register(b: &Lifter) -> Lifted {
    b.set_x(b.rd(), b.int(features::id_register(b.field(11, 8), b.field(7, 5))?));
    Some(())
}

/// A system register's CRn, CRm and op2.
type Name = (u32, u32, u32);
const CTR_EL0: Name = (0, 0, 1);
const DCZID_EL0: Name = (0, 0, 7);
const NZCV: Name = (4, 2, 0);
const FPCR: Name = (4, 4, 0);
const FPSR: Name = (4, 4, 1);
const TPIDR_EL0: Name = (13, 0, 2);
const TPIDRRO_EL0: Name = (13, 0, 3);
const CNTFRQ_EL0: Name = (14, 0, 0);
const CNTVCT_EL0: Name = (14, 0, 2);

/// `mrs` and `msr`.
pub(super) fn move_register(b: &Lifter) -> Lifted {
    let name = (b.field(15, 12), b.field(11, 8), b.field(7, 5));
    if b.bit(21) { read(b, name).map(|value| b.set_x(b.rd(), value)) } else { write(b, name, b.x(b.rd())) }
}

fn read(b: &Lifter, name: Name) -> Option<Int> {
    Some(match name {
        CTR_EL0 => b.int(features::CTR_EL0),
        DCZID_EL0 => b.int(features::DCZID_EL0),
        NZCV => to_arm(b, NZCV_LAYOUT, b.xor(I32, b.get(FLAGS), flag::CARRY)),
        FPCR => b.get(state::FPCR),
        FPSR => {
            let saturated = b.shift_left(I32, b.get(state::SATURATED), QC_SHIFT);
            b.or(I32, to_arm(b, FPSR_LAYOUT, b.get_float_environment()), saturated)
        }
        TPIDR_EL0 => b.get(state::TPIDR_EL0),
        TPIDRRO_EL0 => Int::ZERO,
        CNTFRQ_EL0 => b.int(features::COUNTER_FREQUENCY),
        CNTVCT_EL0 => b.clock(),
        _ => return None,
    })
}

fn write(b: &Lifter, name: Name, value: Int) -> Lifted {
    match name {
        NZCV => b.set(FLAGS, b.xor(I32, from_arm(b, NZCV_LAYOUT, value), flag::CARRY)),
        FPCR => {
            let modes = b.or(I32, from_arm(b, FPCR_LAYOUT, value), DEFAULT_FLOAT_ENVIRONMENT);
            b.set_float_environment(b.or(I32, b.and(I32, b.get_float_environment(), STATUS_BITS), modes));
            b.set(state::FPCR, b.and(I32, value, state::FPCR_BITS));
            b.leave(b.next());
        }
        FPSR => {
            let modes = b.and(I32, b.get_float_environment(), !STATUS_BITS);
            b.set_float_environment(b.or(I32, modes, from_arm(b, FPSR_LAYOUT, value)));
            b.set(state::SATURATED, b.shift_right(I32, value, QC_SHIFT));
        }
        TPIDR_EL0 => b.set(state::TPIDR_EL0, value),
        _ => return None,
    }
    Some(())
}

fn to_arm(b: &Lifter, layout: &Layout, field: Int) -> Int {
    move_bits(b, field, layout.iter().map(|&(arm, own)| (own, arm)))
}

fn from_arm(b: &Lifter, layout: &Layout, register: Int) -> Int {
    move_bits(b, register, layout.iter().copied())
}

/// Moves single bits of `value` from one place to another, all that go the same distance together.
fn move_bits(b: &Lifter, value: Int, moves: impl Iterator<Item = (u64, u64)>) -> Int {
    let mut by_distance = [0; 32];
    moves.for_each(|(from, to)| by_distance[to.ilog2().wrapping_sub(from.ilog2()) as usize % 32] |= to);
    let groups = by_distance.into_iter().enumerate().filter(|&(_, mask)| mask != 0);
    groups
        .fold(Int::ZERO, |sum, (distance, mask)| b.or(I32, sum, b.and(I32, b.rotate_left(I32, value, distance), mask)))
}
