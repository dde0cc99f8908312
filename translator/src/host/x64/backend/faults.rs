//! The fault map, which takes a host instruction that can fault to the guest's exact state.
//!
//! Guest registers are in their homes at every such instruction, so a site names only its guest instruction, its
//! assignment of homes, and where the operands of the flags are if those have not been stored. A map holds the number
//! of assignments besides the pinned one, those assignments, and then the sites in the order of their code.

use super::Emitter;
use super::encode::{RBX, RSI};
use super::homes::Homes;
use super::registers::NO_SLOT;
use super::routines::Routines;
use crate::bytecode::{REGISTERS, Value};
use crate::cpu::{FLAGS, INT_REGISTERS, flag};
use crate::{GuestAddress, Vcpu};

/// A site's first word has its offset in the code below these, and its second has its distance from the entry.
const HOMES_SHIFT: u32 = 22;
/// `cmpxchg16b` has put two homes in [`JitState::operands`](super::JitState::operands).
const BORROWS: u32 = 1 << 30;
/// The flags follow: their description or word, then a kind and two words for each operand.
const HAS_FLAGS: u32 = 1 << 31;
const FLAGS_WORDS: usize = 7;
const HOMES_WORDS: usize = 8;

/// The kinds of place that an operand of the flags can be in.
const CONSTANT: u32 = 0;
const REGISTER: u32 = 1;
const SLOT: u32 = 2;

/// The instruction whose faults the code that is being emitted stands for.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pc: GuestAddress,
    flags: Option<Value>,
}

/// Starts a map.
pub(super) fn describe_homes(homes: &[Homes], map: &mut Vec<u32>) {
    map.push(homes.len() as u32 - 1);
    for homes in &homes[1..] {
        map.extend(homes.guests().as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)));
    }
}

impl Emitter<'_> {
    /// Whether a fault in the current instruction must leave the flags exact.
    pub fn flags_matter(&self) -> bool {
        self.block.unread_flags.checked_shr(self.instruction.wrapping_sub(1)).is_none_or(|bits| bits & 1 == 0)
    }

    /// Says that faults from here on are the current instruction's.
    pub fn open_site(&mut self) {
        self.site = Some(Site { pc: self.pc, flags: self.lazy_flags.filter(|_| self.flags_matter()) });
        self.record_site(false);
    }

    /// Says that a value has moved, which the open site may name.
    pub fn refresh_site(&mut self) {
        if self.site.is_some_and(|site| site.flags.is_some()) && self.code.is_hot() {
            self.record_site(false);
        }
    }

    pub fn record_site(&mut self, borrows: bool) {
        let Some(Site { pc, flags }) = self.site else { return };
        let marks = u32::from(borrows) * BORROWS + u32::from(flags.is_some()) * HAS_FLAGS;
        let head = self.code.position() | (self.node.homes as u32) << HOMES_SHIFT | marks;
        self.map.extend([head, (pc - self.unit.blocks[0].start) as u32]);
        let Some(word) = flags else { return };
        let (description, operands) = match self.recipe(word) {
            Some(recipe) => (recipe.describe(None), [recipe.first(), recipe.b]),
            None => ((self.block.int_constant(word).unwrap_or(0) & flag::ALL) as u32, [Value::ZERO; 2]),
        };
        self.map.push(description);
        for operand in operands {
            let (kind, bits) = match (operand.op_index(), self.register_of(operand)) {
                (None, _) => (CONSTANT, self.block.int_constant(operand).unwrap_or(0)),
                (_, Some(register)) => (REGISTER, register.0.into()),
                (Some(index), _) => (SLOT, self.plans[index].slot.into()),
            };
            debug_assert!(kind != SLOT || bits != NO_SLOT.into() || self.output.is_out_of_slots);
            self.map.extend([kind, bits as u32, (bits >> 32) as u32]);
        }
    }
}

/// Makes the registers of `vcpu` exact after a fault `offset` bytes into the code for `pc`.
pub(super) fn recover(
    pinned: &Homes,
    routines: &Routines,
    pc: GuestAddress,
    map: &[u32],
    offset: u32,
    vcpu: &mut Vcpu,
) {
    let (assignments, mut rest) = map[1..].split_at(map[0] as usize * HOMES_WORDS);
    let mut site: &[u32] = &[0; 2];
    while let Some(&head) = rest.first().filter(|&&head| head % (1 << HOMES_SHIFT) <= offset) {
        (site, rest) = rest.split_at(if head & HAS_FLAGS == 0 { 2 } else { 2 + FLAGS_WORDS });
    }
    vcpu.cpu.pc = pc + i64::from(site[1] as i32) as u64;
    let mut general = vcpu.host.general;
    if site[0] & BORROWS != 0 {
        for (register, saved) in [RBX, RSI].into_iter().zip(vcpu.jit.operands) {
            general[usize::from(register.0)] = saved as u64;
        }
    }
    if let [_, _, description, operands @ ..] = site {
        for (index, &[kind, low, high]) in operands.as_chunks().0.iter().enumerate() {
            vcpu.jit.flag_operands[index] = match (kind, low as usize) {
                (CONSTANT, _) => u64::from(high) << 32 | u64::from(low),
                (REGISTER, register) => general[register],
                (_, slot @ ..INT_REGISTERS) => vcpu.cpu.ints[slot],
                (_, slot) => vcpu.jit.spills[slot - REGISTERS] as u64,
            };
        }
        vcpu.cpu.ints[FLAGS] = (*description).into();
        routines.resolve_flags(vcpu);
    }
    let homes = match (site[0] & !(BORROWS | HAS_FLAGS)) as usize >> HOMES_SHIFT {
        0 => *pinned,
        number => {
            let words = &assignments[(number - 1) * HOMES_WORDS..];
            Homes::from_guests(std::array::from_fn(|host| words[host / 4].to_le_bytes()[host % 4]))
        }
    };
    for (host, guest) in homes.pairs() {
        match usize::from(guest).checked_sub(INT_REGISTERS) {
            Some(vector) => vcpu.cpu.vectors[vector] = vcpu.jit.vectors[usize::from(host.number())],
            None => vcpu.cpu.ints[usize::from(guest)] = general[usize::from(host.0)],
        }
    }
}
