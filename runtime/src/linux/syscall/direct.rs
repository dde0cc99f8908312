//! The calls that go to the host just as the guest made them. Mirrored code makes those itself, and for other engines the
//! thread's loop does, with no decoding. After a system call the processor mispredicts every return, so depth is costly.

use std::sync::atomic::{AtomicU8, AtomicU16, Ordering};

use weft_translator::DirectCalls;

use super::{Entered, convert, file, handlers};
use crate::elf::Isa;
use crate::host::Sysno;
use crate::kernel::table::{self, Argument, Request, Row};

/// By the host's number.
pub static DIRECT_CALLS: DirectCalls = [const { AtomicU8::new(0) }; _];

/// By AArch64's number: [`UNKNOWN`], [`CONVERTED`], or one more than the host's number.
static FROM_AARCH64: [AtomicU16; 512] = [const { AtomicU16::new(UNKNOWN) }; _];
const UNKNOWN: u16 = 0;
const CONVERTED: u16 = u16::MAX;

/// The host's number for a call, if that can be made directly.
#[inline]
pub(super) fn host_number(&Entered { isa, number, registers }: &Entered) -> Option<Sysno> {
    let may_have_tag = |value: &u64| value >> 56 != 0 && value >> 55 & 1 == 0;
    let number = match isa {
        Isa::X86_64 => number as usize,
        Isa::Aarch64 if !registers.iter().any(may_have_tag) => {
            FROM_AARCH64.get(number as usize)?.load(Ordering::Relaxed).checked_sub(1)?.into()
        }
        _ => return None,
    };
    (DIRECT_CALLS.get(number)?.load(Ordering::Relaxed) != 0).then(|| Sysno::new(number))?
}

/// Notes whether calls like `request` mean the same to the host. Finding that out for every call would slow the start.
pub(super) fn learn(request: &Request) {
    if let (Isa::Aarch64, Some(slot), Ok(row)) = (request.isa, FROM_AARCH64.get(request.number), &request.row)
        && slot.load(Ordering::Relaxed) == UNKNOWN
    {
        let is_same = convert::is_needless(request.isa, row);
        slot.store(if is_same { row.number.id() as u16 + 1 } else { CONVERTED }, Ordering::Relaxed);
    }
}

/// Allows each call that weft would only pass on.
pub fn allow_direct_calls(is_host_abi: bool) {
    for row in
        Row::all().filter(|row| handlers::of(row.number, is_host_abi).is_none() && !table::is_ever_refused(row.number))
    {
        let has_path = row.arguments().any(|(_, argument)| matches!(argument, Argument::Path(_)));
        DIRECT_CALLS[row.number.id() as usize].store(u8::from(!has_path), Ordering::Relaxed);
    }
    for number in file::DIRECT_UNLESS_HIDING {
        DIRECT_CALLS[number.id() as usize].store(1, Ordering::Relaxed);
    }
}

/// Takes back the direct calls that could write to a protected page, or touch a hidden descriptor.
pub fn restrict_direct_calls(has_writable_code: bool, has_hidden_descriptors: bool) {
    let is_restricted = |(_, argument)| match argument {
        Argument::Descriptor | Argument::Directory | Argument::NewDescriptor => has_hidden_descriptors,
        other => has_writable_code && other.written().is_some(),
    };
    if !has_writable_code && !has_hidden_descriptors {
        return;
    }
    for row in Row::all().filter(|row| row.arguments().any(is_restricted)) {
        DIRECT_CALLS[row.number.id() as usize].store(0, Ordering::Relaxed);
    }
}
