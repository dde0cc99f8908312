//! The Rust side of a call from translated code to the [`Observer`], for every engine.

use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use super::{APPROACH, Access, Approach, FUEL, Observer, Purpose};
use crate::engine::vcpu::exit;
use crate::{GuestAddress, Vcpu};

/// Why code calls out, as the immediate of a `call_out` op holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Reason(pub u32);

impl Reason {
    pub const BEFORE: Self = Self(0);
    pub const FUNCTION: Self = Self(1);
    const ACCESS: u8 = 2;
    const PURPOSES: [Purpose; 5] = [Purpose::Read, Purpose::Write, Purpose::Overwrite, Purpose::Update, Purpose::Check];

    /// An access by an instruction that `has_spent` its fuel already.
    pub fn access(purpose: Purpose, has_spent: bool, ordinal: u16) -> Self {
        Self(u32::from(Self::ACCESS + purpose as u8) | u32::from(has_spent) << 8 | u32::from(ordinal) << 16)
    }
}

/// The observer of the run that is in progress.
#[derive(Clone, Copy, Default)]
pub(crate) struct Watcher(pub Option<NonNull<dyn Observer>>);

// SAFETY: it is set only during a run, on the thread that makes it.
unsafe impl Send for Watcher {}

/// Tells `observer` of the next instruction, unless it knows. Says whether that instruction is still to run now.
pub(crate) fn announce(vcpu: &mut Vcpu, observer: &mut dyn Observer) -> bool {
    let (pc, approach) = (vcpu.cpu.pc, Approach::of(&vcpu.cpu));
    vcpu.cpu.ints[APPROACH] = 0;
    let goes_on = approach == Approach::Repeat || observer.before(vcpu, approach == Approach::Branch);
    vcpu.announced = (!goes_on && vcpu.cpu.pc == pc).then_some(pc);
    goes_on && vcpu.cpu.pc == pc
}

/// Calls the observer, with exact registers. Gives the op's result, or `None` if the thread must leave the cache at
/// once, without going back to its block.
///
/// # Safety
/// `vcpu` must be in a run.
#[inline(always)]
pub(crate) unsafe fn serve(vcpu: &mut Vcpu, reason: Reason, operands: impl FnOnce(&Vcpu) -> [u128; 3]) -> Option<u64> {
    // SAFETY: a run borrows its observer, and does not use it while the guest runs.
    let observer = unsafe { vcpu.watcher.0.unwrap_unchecked().as_mut() };
    // The observer may block, or need a flush itself, so the thread counts as outside.
    vcpu.inside.store(0, Ordering::Release);
    let result = match reason {
        Reason::BEFORE => announce(vcpu, observer).then_some(0),
        Reason::FUNCTION => observer.function(vcpu).then_some(0),
        Reason(bits) => {
            let ([address, size, value], [purpose, spent, ..], pc) = (operands(vcpu), bits.to_le_bytes(), vcpu.cpu.pc);
            let (address, purpose) =
                (GuestAddress(address as u64), Reason::PURPOSES[usize::from(purpose - Reason::ACCESS)]);
            vcpu.cpu.ints[FUEL] += u64::from(spent);
            let host = observer
                .access(vcpu, Access { address, size: size as u64, purpose, value, ordinal: (bits >> 16) as u16 });
            vcpu.announced = (vcpu.cpu.pc == pc).then_some(pc);
            if host.is_some() && vcpu.go_inside() {
                (vcpu.announced, vcpu.cpu.ints[FUEL]) = (None, vcpu.cpu.ints[FUEL] - u64::from(spent));
                return host.map(|host| host.expose_provenance() as u64);
            }
            None
        }
    };
    if result.is_some() {
        if vcpu.go_inside() {
            return result;
        }
        vcpu.announced = (reason == Reason::BEFORE).then_some(vcpu.cpu.pc);
    }
    vcpu.exit = exit::OBSERVED;
    None
}
