//! What differs between the guests' processors: the first state, the stack pointer and the width of an address.

use std::ops::Range;

use weft_translator::Cpu;
use weft_translator::guest::aarch64::state as arm;
use weft_translator::guest::x86::state as intel;

use super::memory::PAGE;
use super::{Error, Isa};

/// The registers that a new machine has.
pub(super) fn initial_state(isa: Isa) -> Cpu {
    let mut cpu = Cpu::default();
    match isa {
        Isa::Aarch64 => arm::set_nzcv(&mut cpu, 0),
        Isa::I386 => cpu.ints[intel::SELECTORS..][..2].fill(intel::DATA_SELECTOR),
        Isa::X86_64 => {}
    }
    cpu
}

#[inline]
pub(super) fn stack_pointer(isa: Isa) -> usize {
    if isa == Isa::Aarch64 { arm::SP } else { intel::RSP }
}

/// The largest value of a register or an address.
#[inline]
pub(super) fn word_mask(isa: Isa) -> u64 {
    u64::MAX >> (64 - 8 * isa.word_size())
}

/// The last page, which cannot be mapped. Its addresses stand for the host's functions.
#[inline]
pub(super) fn last_page(isa: Isa) -> u64 {
    word_mask(isa) - (PAGE - 1)
}

/// The range of `size` bytes at `address`, if those are whole pages that can be mapped.
pub(super) fn check_pages(isa: Isa, address: u64, size: u64) -> Result<Range<u64>, Error> {
    let end = address
        .checked_add(size)
        .filter(|&end| size > 0 && (address | size).is_multiple_of(PAGE) && end <= last_page(isa));
    end.map(|end| address..end).ok_or(Error::BadRange { address, size })
}
