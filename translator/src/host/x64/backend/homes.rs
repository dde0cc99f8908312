//! Which host register, if any, is the home of each guest register.

use super::encode::{Code, RAX, RCX, RDX, Reg};
use super::state::slot_memory;
use crate::bytecode::{Class, Op, REGISTERS};
use crate::cpu::{FLAGS, INT_REGISTERS};
use crate::guest::Guest;

const NONE: u8 = u8::MAX;

/// The host registers that hold values. Multiplication, division, `lahf` and `cmpxchg` need these three general ones,
/// and `sha256rnds2` needs `xmm0`.
pub(super) const fn temporaries(class: Class) -> u32 {
    match class {
        Class::Int => RAX.bit() | RCX.bit() | RDX.bit(),
        Class::Vector => 0xf << 16,
    }
}

/// The host registers that can be homes: all but the temporaries, `rsp` and `rbp`.
fn candidates(class: Class) -> impl Iterator<Item = usize> {
    let all = match class {
        Class::Int => 0xffc8_u32,
        Class::Vector => 0xfff0 << 16,
    };
    (0..32).filter(move |host| all >> host & 1 != 0)
}

/// The guest register that a `get` or `set` of either class names, unless it is the flags.
#[inline]
pub(crate) fn guest_register(op: &Op) -> Option<usize> {
    op.register().filter(|&register| register != FLAGS)
}

/// An assignment of guest registers to host registers. The rest live in their slots of the `Cpu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Homes {
    guests: [u8; 32],
    hosts: [u8; REGISTERS],
}

impl Homes {
    /// The assignment between translations.
    pub fn pinned(guest: &dyn Guest) -> Self {
        let mut homes = Self::from_guests([NONE; 32]);
        for (class, first) in [(Class::Int, 0), (Class::Vector, INT_REGISTERS)] {
            for (host, register) in candidates(class).zip(guest.registers_by_use(class)) {
                homes.assign(host, first + register);
            }
        }
        homes
    }

    pub(super) fn from_guests(guests: [u8; 32]) -> Self {
        let mut homes = Self { guests: [NONE; 32], hosts: [NONE; REGISTERS] };
        (0..32).filter(|&host| guests[host] != NONE).for_each(|host| homes.assign(host, guests[host].into()));
        homes
    }

    /// The guest registers that live in host registers, as bits.
    pub fn residents(&self) -> u128 {
        self.pairs().fold(0, |set, (_, guest)| set | 1 << guest)
    }

    /// The guest register in each host register.
    pub(super) fn guests(&self) -> [u8; 32] {
        self.guests
    }

    fn assign(&mut self, host: usize, guest: usize) {
        if let Some(evicted) = self.hosts.get_mut(usize::from(self.guests[host])) {
            *evicted = NONE;
        }
        (self.guests[host], self.hosts[guest]) = (guest as u8, host as u8);
    }

    /// This assignment, with every exchange made that gains more than `cost` by these `weights` of use.
    pub fn adapted(mut self, weights: &[f32; REGISTERS], cost: f32) -> Self {
        for (class, guests) in [(Class::Int, 0..INT_REGISTERS), (Class::Vector, INT_REGISTERS..REGISTERS)] {
            let weight = |guest: usize| weights.get(guest).copied().unwrap_or(0.0);
            loop {
                let held = |host: usize| weight(self.guests[host].into());
                let homeless = guests.clone().filter(|&guest| self.hosts[guest] == NONE);
                let best = homeless.max_by(|&a, &b| weight(a).total_cmp(&weight(b)));
                match best.zip(candidates(class).min_by(|&a, &b| held(a).total_cmp(&held(b)))) {
                    Some((guest, host)) if weight(guest) > held(host) + cost => self.assign(host, guest),
                    _ => break,
                }
            }
        }
        self
    }

    #[inline]
    pub(super) fn of(&self, guest: usize) -> Option<Reg> {
        (self.hosts[guest] != NONE).then(|| Reg(self.hosts[guest]))
    }

    /// Each host register that is a home, with its guest register.
    pub(super) fn pairs(&self) -> impl Iterator<Item = (Reg, u8)> {
        (0..32).map(Reg).zip(self.guests).filter(|pair| pair.1 != NONE)
    }

    /// Moves from this assignment to `next`. The guest registers in `unchanged` are also in their slots already.
    pub(super) fn change_to(&self, next: &Self, unchanged: u128, code: &mut Code) {
        let differs = |pair: &(Reg, u8)| self.guests[usize::from(pair.0.0)] != next.guests[usize::from(pair.0.0)];
        for (host, guest) in self.pairs().filter(differs).filter(|pair| unchanged >> pair.1 & 1 == 0) {
            code.save(slot_memory(guest), host);
        }
        for (host, guest) in next.pairs().filter(differs) {
            code.copy(host, slot_memory(guest));
        }
    }
}
