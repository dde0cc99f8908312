//! The fault map, which takes a host instruction that can fault to the guest's exact state.
//!
//! Guest registers are in their homes at every such instruction, so a site names only its guest instruction and its
//! assignment of homes. If the flags have not been stored, it adds the steps that compute them from values that the
//! code still holds. A map has the number of assignments besides the pinned one, those assignments, and then the
//! sites in the order of their code.

use smallvec::SmallVec;

use super::Emitter;
use super::condition::Test;
use super::encode::{Code, RAX, RBX, RCX, RSI, Reg, Rm, Source};
use super::flags::Recipe;
use super::homes::Homes;
use super::state::field;
use crate::bytecode::meaning::evaluate;
use crate::bytecode::{Condition, FloatRules, Op, Opcode, REGISTERS, Type, Value};
use crate::cpu::{FLAGS, INT_REGISTERS, flag};
use crate::engine::vcpu::exit;
use crate::host::x64::{Branch, emit};
use crate::instrument::FUEL;
use crate::{GuestAddress, HostAddress, Stop, Trap, Vcpu};

/// A site's first word has its offset in the code below these, and its second has its distance from the entry.
const HOMES_SHIFT: u32 = 21;
/// A word follows with the fuel to give back.
const HAS_UNSPENT: u32 = 1 << 29;
/// `cmpxchg16b` has put two homes in [`JitState::operands`](super::JitState::operands).
const BORROWS: u32 = 1 << 30;
/// A count of words follows, and then the steps. The last gives the flags.
const HAS_FLAGS: u32 = 1 << 31;
const HOMES_WORDS: usize = 8;

/// The kinds of step, in the low byte of its first word. The next byte is a register, a slot, or a count of the words
/// of a constant. An op has its type there, then its opcode, and a second word with its modifier and three steps.
const CONSTANT: u8 = 0;
const REGISTER: u8 = 1;
const SLOT: u8 = 2;
const OP: u8 = 3;
/// Two words follow with its distance from the entry.
const ADDRESS: u8 = 4;

/// The instruction whose faults the code that is being emitted stands for.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pc: GuestAddress,
    flags: Option<Value>,
}

/// By step, the value that it stands for, if any.
type Steps = SmallVec<[Option<Value>; 32]>;

/// A stop that code raises by acting as if it had faulted: one more than a trap's number, or a failed guard.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub(super) struct Raised(u8);

impl From<Trap> for Raised {
    fn from(trap: Trap) -> Self {
        Self(trap as u8 + 1)
    }
}

impl Raised {
    pub const GUARD: Self = Self(127);

    pub fn take(vcpu: &mut Vcpu) -> Option<Stop> {
        match std::mem::take(&mut vcpu.jit.raised) {
            Self::GUARD => Some(Stop::Guard),
            Self(number) => Some(Stop::Trap(Trap::from_number(number.checked_sub(1)?))),
        }
    }
}

/// Emits the routine that does what a signal handler would for [`Emitter::raise_if`].
pub(super) fn raise_routine(code: &mut Code, leave_after_signal: HostAddress) -> HostAddress {
    let start = code.out.here();
    (0..16).for_each(|number| code.save(field!(host.general, usize::from(number) * 8), Reg(number)));
    emit!(code.out; pop rax; pop rcx);
    code.store(Type::I8, field!(jit.raised), RCX.into());
    code.sign_extend(Type::I32, Type::I64, RCX, Rm::based(RAX, 1));
    emit!(code.out; lea rax, [rax + rcx + 5]);
    code.save(field!(host.pc), RAX);
    code.store(Type::I32, field!(exit), Source::Immediate(exit::FAULT as i32));
    code.jump(leave_after_signal);
    start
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

    /// Stops the guest at the open site if the host's `condition` holds. The stub ends in a jump that is never run, and
    /// only names the site.
    pub fn raise_if(&mut self, condition: Condition, raised: Raised) {
        let (site, stub, flags) = (self.code.label(), self.code.label(), self.code.flags);
        self.code.bind(site);
        self.code.jump_if(condition, stub);
        self.code.switch_section();
        self.code.bind(stub);
        self.code.bytes(&[0x6a, raised.0]); // push
        self.code.branch(Branch::Call, self.routines.raise);
        self.code.long_branch(Branch::Jump, site.into());
        self.code.switch_section();
        self.code.flags = flags;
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
        let unspent = (self.unspent.0 != 0).then_some(u32::from(self.unspent.0));
        let marks = (u32::from(borrows) * BORROWS)
            | (u32::from(flags.is_some()) * HAS_FLAGS)
            | (u32::from(unspent.is_some()) * HAS_UNSPENT);
        let head = self.code.position() | (self.node.homes as u32) << HOMES_SHIFT | marks;
        self.map.extend([head, (pc - self.unit.blocks[0].start) as u32]);
        self.map.extend(unspent);
        let Some(word) = flags else { return };
        let (start, steps) = (self.map.len(), &mut Steps::new());
        self.map.push(0);
        match self.recipe(word) {
            Some(recipe) => self.recipe_steps(steps, recipe),
            None => self.value_steps(steps, word),
        };
        self.map[start] = (self.map.len() - start - 1) as u32;
        self.output.is_too_large |= steps.len() > usize::from(u8::MAX);
    }

    fn step(&mut self, steps: &mut Steps, kind: u8, details: u32, words: &[u32]) -> u8 {
        self.map.push(details << 8 | u32::from(kind));
        self.map.extend(words);
        steps.push(None);
        (steps.len() - 1) as u8
    }

    fn op_step(&mut self, steps: &mut Steps, opcode: Opcode, ty: Type, modifier: u8, [a, b, c]: [u8; 3]) -> u8 {
        self.step(steps, OP, (opcode as u32) << 8 | ty as u32, &[u32::from_le_bytes([modifier, a, b, c])])
    }

    fn constant_step(&mut self, steps: &mut Steps, bits: u128) -> u8 {
        let length = (u128::BITS - bits.leading_zeros()).div_ceil(32);
        self.step(steps, CONSTANT, length, &[0, 32, 64, 96].map(|shift| (bits >> shift) as u32)[..length as usize])
    }

    /// Describes `value` by the same operands that emitting it would use, as only those are kept.
    fn value_steps(&mut self, steps: &mut Steps, value: Value) -> u8 {
        if let Some(known) = steps.iter().position(|&step| step == Some(value)) {
            return known as u8;
        }
        let step = match (value.op_index(), self.register_of(value), self.deferred(value)) {
            (None, ..) if value.is_movable() => {
                let distance = self.block.present_address(value).unwrap_or_default() - self.unit.blocks[0].start;
                self.step(steps, ADDRESS, 2, &[distance as u32, (distance >> 32) as u32])
            }
            (None, ..) => self.constant_step(steps, self.block.constant(value).unwrap_or(0)),
            (_, Some(register), _) => self.step(steps, REGISTER, register.0.into(), &[]),
            (Some(index), _, None) => self.step(steps, SLOT, self.plans[index].slot.into(), &[]),
            (.., Some(index)) => match (self.recipe(value), &self.block.ops[index]) {
                (Some(recipe), _) => self.recipe_steps(steps, recipe),
                (_, Op { opcode: Opcode::Compare | Opcode::Condition, .. }) => {
                    self.test_steps(steps, self.test_of_op(index))
                }
                (_, &Op { opcode: Opcode::Select, ty, operands: [condition, a, b], .. }) => {
                    let condition = self.test_steps(steps, self.test_of_value(condition));
                    let operands = [condition, self.value_steps(steps, a), self.value_steps(steps, b)];
                    self.op_step(steps, Opcode::Select, ty, 0, operands)
                }
                _ => self.plain_steps(steps, index),
            },
        };
        steps.last_mut().into_iter().for_each(|last| *last = Some(value));
        step
    }

    fn plain_steps(&mut self, steps: &mut Steps, index: usize) -> u8 {
        let op = &self.block.ops[index];
        let operands = op.operands.map(|operand| self.value_steps(steps, operand));
        self.op_step(steps, op.opcode, op.ty, op.modifier, operands)
    }

    fn recipe_steps(&mut self, steps: &mut Steps, recipe: Recipe) -> u8 {
        let (mut a, b) = (self.value_steps(steps, recipe.first()), self.value_steps(steps, recipe.b));
        let (undo, flags) = if recipe.adds { (Opcode::Sub, Opcode::FlagsAdd) } else { (Opcode::Add, Opcode::FlagsSub) };
        if recipe.result.is_some() {
            a = self.op_step(steps, undo, recipe.ty, 0, [a, b, b]);
        }
        let word = self.op_step(steps, flags, recipe.ty, 0, [a, b, b]);
        if !recipe.inverts_carry {
            return word;
        }
        let carry = self.constant_step(steps, flag::CARRY.into());
        self.op_step(steps, Opcode::Xor, Type::I64, 0, [word, carry, carry])
    }

    fn test_steps(&mut self, steps: &mut Steps, test: Test) -> u8 {
        let (word, condition): (u8, Condition) = match test {
            Test::Flags(recipe, condition) => (self.recipe_steps(steps, recipe), condition),
            Test::Float(index, condition) => (self.plain_steps(steps, index), condition),
            Test::Word(word, condition) => (self.value_steps(steps, word), condition),
            Test::Disjoint(index, condition) => {
                let any = self.plain_steps(steps, index);
                (self.op_step(steps, Opcode::FlagsLogic, Type::I64, 0, [any; 3]), condition)
            }
        };
        self.op_step(steps, Opcode::Condition, Type::I64, condition as u8, [word; 3])
    }
}

/// Runs the steps in `words` on the state of a thread that has faulted.
fn compute_flags(mut words: &[u32], entry: GuestAddress, general: &[u64; 16], rules: FloatRules, vcpu: &Vcpu) -> u64 {
    let mut values = SmallVec::<[u128; 32]>::new();
    while let Some(&head) = words.split_off_first() {
        let ([kind, detail, ..], mut environment) = (head.to_le_bytes(), vcpu.cpu.float_environment);
        let value = match (kind, usize::from(detail)) {
            (CONSTANT | ADDRESS, length) => {
                let constant = words.split_off(..length).unwrap_or_default();
                let bits = constant.iter().rev().fold(0, |bits, &word| bits << 32 | u128::from(word));
                if kind == ADDRESS { (entry + bits as u64).0.into() } else { bits }
            }
            (REGISTER, register @ ..16) => general[register].into(),
            (REGISTER, register) => vcpu.jit.vectors[register - 16],
            (SLOT, slot @ ..INT_REGISTERS) => vcpu.cpu.ints[slot].into(),
            (SLOT, slot @ ..REGISTERS) => vcpu.cpu.vectors[slot - INT_REGISTERS],
            (SLOT, slot) => vcpu.jit.spills[slot - REGISTERS],
            (_, ty) => {
                let [modifier, operands @ ..] = words.split_off_first().map_or([0; 4], |word| word.to_le_bytes());
                let op = Op { ty: Type::ALL[ty], modifier, ..Op::new(Opcode::ALL[head as usize >> 16]) };
                evaluate(&op, operands.map(|step| values[usize::from(step)]), rules, &mut environment).unwrap_or(0)
            }
        };
        values.push(value);
    }
    values.last().map_or(0, |&word| word as u64 & flag::ALL)
}

/// Makes the registers of `vcpu` exact after a fault `offset` bytes into the code for `pc`.
pub(super) fn recover(pinned: &Homes, rules: FloatRules, pc: GuestAddress, map: &[u32], offset: u32, vcpu: &mut Vcpu) {
    let (assignments, mut rest) = map[1..].split_at(map[0] as usize * HOMES_WORDS);
    let mut site: &[u32] = &[0; 2];
    while let Some(&head) = rest.first().filter(|&&head| head % (1 << HOMES_SHIFT) <= offset) {
        let fixed = 2 + usize::from(head & HAS_UNSPENT != 0);
        (site, rest) = rest.split_at(if head & HAS_FLAGS == 0 { fixed } else { fixed + 1 + rest[fixed] as usize });
    }
    let (unspent, flag_words) = site[2..].split_at(usize::from(site[0] & HAS_UNSPENT != 0));
    vcpu.cpu.pc = pc + i64::from(site[1] as i32) as u64;
    let mut general = vcpu.host.general;
    if site[0] & BORROWS != 0 {
        for (register, saved) in [RBX, RSI].into_iter().zip(vcpu.jit.operands) {
            general[usize::from(register.0)] = saved as u64;
        }
    }
    if let [_, steps @ ..] = flag_words {
        vcpu.cpu.ints[FLAGS] = compute_flags(steps, pc, &general, rules, vcpu);
    }
    let homes = match (site[0] & !(BORROWS | HAS_FLAGS | HAS_UNSPENT)) as usize >> HOMES_SHIFT {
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
    vcpu.cpu.ints[FUEL] = vcpu.cpu.ints[FUEL].wrapping_add(unspent.first().map_or(0, |&count| count.into()));
}
