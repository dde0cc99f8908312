//! Encodes instructions whose size, opcode and operands are all chosen at run time, into a hot and a cold section.

use dynasmrt::DynasmApi;

use super::flags::Made;
pub(super) use super::operand::*;
use crate::bytecode::{Condition, Type};
use crate::cache::{Anchor, DraftRelocation, Form};
use crate::host::x64::{Assembler, Branch};
use crate::{GuestAddress, HostAddress};

/// An offset into a section, with [`COLD`] set for the cold one.
pub(super) type Position = u32;
const COLD: Position = 1 << 31;
const UNBOUND: Position = Position::MAX;

/// A 32-bit displacement that is filled in at the end.
struct Fixup {
    site: Position,
    /// The end of its instruction.
    end: Position,
    target: Target,
}

/// The code of one translation. Slow paths go to a cold section, which follows the hot one.
#[derive(Default)]
pub(super) struct Code {
    pub out: Assembler,
    /// The section that is not being written.
    other: Assembler,
    section: Position,
    origin: HostAddress,
    labels: Vec<Position>,
    fixups: Vec<Fixup>,
    /// Each says whether it is a guest address that moves with the code.
    literals: Vec<((u128, bool), Label)>,
    /// Their sites are positions until the code is finished.
    pub relocations: Vec<DraftRelocation>,
    /// Whether the code holds an address that no relocation describes.
    pub is_tied_down: bool,
    cold_is_patched: bool,
    cold_start: u32,
    /// What the host's flags hold. Every instruction that may change them clears this.
    pub flags: Option<Made>,
}

impl Code {
    /// Starts code for `origin`, with the first `labels` labels set aside.
    pub fn begin(&mut self, origin: HostAddress, labels: usize) {
        self.out.begin(origin);
        self.labels.clear();
        self.labels.resize(labels, UNBOUND);
        self.literals.clear();
        self.relocations.clear();
        (self.origin, self.cold_is_patched, self.flags, self.is_tied_down) = (origin, false, None, false);
    }

    /// Joins the sections and the constants in [`Self::out`], and returns where the constants start.
    pub fn finish(&mut self) -> u32 {
        if self.cold_is_patched {
            self.out.align(32);
        }
        self.cold_start = self.out.offset();
        self.out.bytes(self.other.finish());
        let end = self.out.offset();
        for index in 0..self.literals.len() {
            let ((bits, is_movable), label) = self.literals[index];
            self.out.align(16);
            self.bind(label);
            if is_movable {
                self.relocate(self.position(), Form::Whole, Anchor::Guest, bits as u64);
            }
            self.out.bytes(&bits.to_le_bytes());
        }
        while let Some(Fixup { site, end, target }) = self.fixups.pop() {
            self.out.resolve(self.offset(site), self.offset_of(target).wrapping_sub(end - site - 4));
            match target {
                Target::Outside(Some(anchor), address) => {
                    self.relocate(site, Form::Relative, anchor, address.wrapping_sub((end - site - 4).into()));
                }
                Target::Outside(None, _) => self.is_tied_down = true,
                Target::Label(_) => {}
            }
        }
        for index in 0..self.relocations.len() {
            self.relocations[index].site = self.offset(self.relocations[index].site);
        }
        end
    }

    fn relocate(&mut self, site: Position, form: Form, anchor: Anchor, address: u64) {
        self.relocations.push(DraftRelocation { site, form, anchor, address });
    }

    /// Says that the last instruction ends in `address`, which moves with the guest's code.
    pub fn ends_in(&mut self, form: Form, address: GuestAddress) {
        self.relocate(self.position() - if form == Form::Whole { 8 } else { 4 }, form, Anchor::Guest, address.0);
    }

    /// The offset of a position in the finished code.
    pub fn offset(&self, position: Position) -> u32 {
        if position & COLD == 0 { position } else { self.cold_start + (position ^ COLD) }
    }

    /// The wrapping distance from the start of the finished code to `target`.
    fn offset_of(&self, target: Target) -> u32 {
        match target {
            Target::Label(label) => self.offset(self.labels[label.0 as usize]),
            Target::Outside(_, address) => address.wrapping_sub(self.origin.0) as u32,
        }
    }

    /// Whether a RIP-relative operand reaches `address` from anywhere in this code.
    pub fn reaches(&self, address: u64) -> bool {
        (address.wrapping_sub(self.origin.0) as i64).unsigned_abs() < 0x7f00_0000
    }

    /// Goes on in the other section.
    pub fn switch_section(&mut self) {
        std::mem::swap(&mut self.out, &mut self.other);
        self.section ^= COLD;
    }

    pub fn is_hot(&self) -> bool {
        self.section != COLD
    }

    pub fn position(&self) -> Position {
        self.out.offset() | self.section
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(UNBOUND);
        Label(self.labels.len() as u32 - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0 as usize] = self.position();
        self.flags = None;
    }

    /// A constant in memory.
    pub fn literal(&mut self, bits: u128) -> Rm {
        self.pooled((bits, false))
    }

    /// The same for an address that moves with the guest's code.
    pub fn address_literal(&mut self, address: GuestAddress) -> Rm {
        self.pooled((address.0.into(), true))
    }

    fn pooled(&mut self, bits: (u128, bool)) -> Rm {
        let known = self.literals.iter().find(|literal| literal.0 == bits).map(|literal| literal.1);
        Rm::At(Target::Label(known.unwrap_or_else(|| {
            let label = self.label();
            self.literals.push((bits, label));
            label
        })))
    }

    #[inline]
    pub fn byte(&mut self, byte: u8) {
        self.out.ops.push(byte);
    }

    /// Emits instructions that are given as bytes, and may change the flags.
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.out.bytes(bytes);
        self.flags = None;
    }

    /// Ends an instruction with an immediate of type `ty`, or of 32 bits if that is narrower.
    pub fn immediate(&mut self, ty: Type, value: i32) {
        let (position, length) = (self.position(), ty.bytes().min(4));
        if let Some(fixup) = self.fixups.last_mut().filter(|fixup| fixup.end == position) {
            fixup.end += length;
        }
        self.out.bytes(&value.to_le_bytes()[..length as usize]);
    }

    fn displacement(&mut self, target: Target) {
        let site = self.position();
        self.fixups.push(Fixup { site, end: site + 4, target });
        self.out.bytes(&[0; 4]);
    }

    #[inline]
    fn modrm(&mut self, register: Reg, operand: Rm) {
        let field = (register.0 & 7) << 3;
        let Memory { base, index, shift, displacement, is_movable, .. } = match operand {
            Rm::Reg(other) => return self.byte(0xc0 | field | other.0 & 7),
            Rm::At(target) => {
                self.byte(field | 5);
                return self.displacement(target);
            }
            Rm::Memory(memory) => memory,
        };
        let low = base.map_or(5, |base| base.0 & 7);
        let (mode, length) = match base {
            None => (0, 4),
            Some(_) if is_movable => (0x80, 4),
            Some(_) if displacement == 0 && low != 5 => (0, 0),
            Some(_) if i8::try_from(displacement).is_ok() => (0x40, 1),
            Some(_) => (0x80, 4),
        };
        if index.is_some() || base.is_none() || low == 4 {
            self.byte(mode | field | 4);
            self.byte(shift << 6 | index.map_or(4, |index| index.0 & 7) << 3 | low);
        } else {
            self.byte(mode | field | low);
        }
        self.out.bytes(&displacement.to_le_bytes()[..length]);
        if is_movable {
            self.ends_in(Form::LowHalf, GuestAddress((displacement as u32).into()));
        }
    }

    /// Emits an instruction that leaves the flags alone. `opcode` includes its escape bytes. `ty` gives the
    /// operand size prefixes, and `bytes` says that a register may be used as a byte.
    fn encode(&mut self, ty: Type, bytes: bool, opcode: u32, register: Reg, operand: Rm) {
        let (rex, wrap32) = operand.prefixes();
        if wrap32 {
            self.byte(0x67);
        }
        if ty == Type::I16 {
            self.byte(0x66);
        }
        let rex = rex | register.high() << 2 | u8::from(ty == Type::I64) << 3;
        let is_new_byte = |register: Reg| register.0 & !3 == 4;
        if rex != 0 || bytes && (is_new_byte(register) || matches!(operand, Rm::Reg(other) if is_new_byte(other))) {
            self.byte(0x40 | rex);
        }
        if opcode > 0xffff {
            self.byte((opcode >> 16) as u8);
        }
        if opcode > 0xff {
            self.byte((opcode >> 8) as u8);
        }
        self.byte(opcode as u8);
        self.modrm(register, operand);
    }

    /// Emits an instruction that leaves the flags alone. The byte form of `opcode` must be the one before it.
    pub fn plain(&mut self, ty: Type, opcode: u32, register: Reg, operand: impl Into<Rm>) {
        self.encode(ty, ty == Type::I8, opcode - u32::from(ty == Type::I8), register, operand.into());
    }

    /// As [`Self::plain`], for an instruction that may change the flags.
    pub fn op(&mut self, ty: Type, opcode: u32, register: Reg, operand: impl Into<Rm>) {
        self.plain(ty, opcode, register, operand);
        self.flags = None;
    }

    /// Emits a VEX-encoded instruction that leaves the flags alone.
    pub fn vex(&mut self, instruction: Vex, register: Reg, second: Reg, operand: impl Into<Rm>) {
        let (Vex { prefix, map, opcode, wide }, operand) = (instruction, operand.into());
        let (rex, wrap32) = operand.prefixes();
        if wrap32 {
            self.byte(0x67);
        }
        let (inverted, last) = (!(register.high() << 2 | rex) << 5, (!second.0 & 15) << 3 | prefix);
        if rex == 0 && map == 1 && !wide {
            self.out.bytes(&[0xc5, inverted & 0x80 | last, opcode]);
        } else {
            self.out.bytes(&[0xc4, inverted | map, u8::from(wide) << 7 | last, opcode]);
        }
        self.modrm(register, operand);
    }

    /// As [`Self::vex`], with a final byte.
    pub fn vex_with(&mut self, instruction: Vex, register: Reg, second: Reg, operand: impl Into<Rm>, byte: u8) {
        self.vex(instruction, register, second, operand);
        self.immediate(Type::I8, byte.into());
    }

    /// As [`Self::vex`], for an instruction that changes the flags.
    pub fn vex_flags(&mut self, instruction: Vex, register: Reg, second: Reg, operand: impl Into<Rm>) {
        self.vex(instruction, register, second, operand);
        self.flags = None;
    }

    /// Copies the whole of a register of either class.
    pub fn copy(&mut self, to: Reg, from: impl Into<Rm>) {
        match from.into() {
            Rm::Reg(from) if from == to => {}
            from if to.is_vector() => self.vex(vex(0, 0x0f10), to, UNUSED, from),
            from => self.plain(Type::I64, 0x8b, to, from),
        }
    }

    /// Stores the whole of a register of either class.
    pub fn save(&mut self, to: Rm, from: Reg) {
        if from.is_vector() { self.vex(VMOVDQU_STORE, from, UNUSED, to) } else { self.plain(Type::I64, 0x89, from, to) }
    }

    pub fn zero_extend(&mut self, ty: Type, to: Reg, from: impl Into<Rm>) {
        match ty {
            Type::I8 | Type::I16 => self.encode(Type::I32, ty == Type::I8, 0x0fb6 + ty as u32, to, from.into()),
            Type::I32 => self.plain(ty, 0x8b, to, from),
            _ => self.copy(to, from),
        }
    }

    /// Sign-extends from `ty` to `wide`, which has 32 or 64 bits.
    pub fn sign_extend(&mut self, ty: Type, wide: Type, to: Reg, from: impl Into<Rm>) {
        match ty {
            _ if ty == wide => self.zero_extend(ty, to, from),
            Type::I32 => self.plain(wide, 0x63, to, from),
            _ => self.encode(wide, ty == Type::I8, 0x0fbe + ty as u32, to, from.into()),
        }
    }

    /// Loads a constant. It changes the flags only if they hold nothing of use.
    pub fn constant(&mut self, to: Reg, value: u64) {
        if value == 0 && self.flags.is_none() {
            return self.op(Type::I32, 0x33, to, to);
        }
        let wide = u32::try_from(value).is_err();
        if wide && let Ok(small) = i32::try_from(value as i64) {
            return self.store(Type::I64, to.into(), Source::Immediate(small));
        }
        self.load_immediate(to, value, wide);
    }

    /// Loads an address that moves with the guest's code.
    pub fn address(&mut self, to: Reg, address: GuestAddress) {
        let wide = u32::try_from(address.0).is_err();
        if wide && self.reaches(address.0) {
            return self.lea(Type::I64, to, Rm::At(Target::Outside(Some(Anchor::Guest), address.0)));
        }
        self.load_immediate(to, address.0, wide);
        self.ends_in(if wide { Form::Whole } else { Form::Unsigned }, address);
    }

    fn load_immediate(&mut self, to: Reg, value: u64, wide: bool) {
        if wide || to.high() != 0 {
            self.byte(0x40 | u8::from(wide) << 3 | to.high());
        }
        self.byte(0xb8 | to.0 & 7);
        self.out.bytes(&value.to_le_bytes()[..if wide { 8 } else { 4 }]);
    }

    /// A `mov` in any form but from memory to memory.
    pub fn store(&mut self, ty: Type, to: Rm, from: Source) {
        self.either_way(ty, 0x89, 0xc7, UNUSED, to, from);
    }

    fn either_way(&mut self, ty: Type, opcode: u32, immediate_opcode: u32, digit: Reg, to: Rm, from: Source) {
        match (to, from) {
            (_, Source::Immediate(value)) => {
                self.plain(ty, immediate_opcode, digit, to);
                self.immediate(ty, value);
            }
            (_, Source::Rm(Rm::Reg(from))) => self.plain(ty, opcode, from, to),
            (Rm::Reg(to), Source::Rm(from)) => self.plain(ty, opcode + 2, to, from),
            _ => unreachable!("an instruction has one memory operand"),
        }
    }

    pub fn alu(&mut self, alu: Alu, ty: Type, to: impl Into<Rm>, from: impl Into<Source>) {
        match from.into() {
            Source::Immediate(value) if ty != Type::I8 && i8::try_from(value).is_ok() => {
                self.plain(ty, 0x83, extension(alu as u8), to);
                self.immediate(Type::I8, value);
            }
            from => self.either_way(ty, alu as u32 * 8 + 1, 0x81, extension(alu as u8), to.into(), from),
        }
        self.flags = None;
    }

    pub fn alu_with(&mut self, alu: Alu, ty: Type, to: impl Into<Rm>, value: i32) {
        self.alu(alu, ty, to, Source::Immediate(value));
    }

    pub fn test(&mut self, ty: Type, a: impl Into<Rm>, b: Source) {
        match (a.into(), b) {
            (Rm::Reg(a), Source::Rm(b)) => self.plain(ty, 0x85, a, b),
            (a, b) => self.either_way(ty, 0x85, 0xf7, UNUSED, a, b),
        }
        self.flags = None;
    }

    /// Copies one of the low 32 bits of `word` to the carry.
    pub fn test_bit(&mut self, word: Rm, bit: u32) {
        self.op(Type::I32, 0x0fba, extension(4), word);
        self.immediate(Type::I8, bit as i32);
    }

    pub fn shift(&mut self, shift: Shift, ty: Type, register: Reg, count: u32) {
        self.op(ty, 0xc1, extension(shift as u8), register);
        self.immediate(Type::I8, count as i32);
    }

    pub fn lea(&mut self, ty: Type, to: Reg, address: Rm) {
        self.plain(ty, 0x8d, to, address);
    }

    pub fn cmov(&mut self, condition: Condition, ty: Type, to: Reg, from: impl Into<Rm>) {
        self.plain(ty, 0x0f40 + condition as u32, to, from);
    }

    /// Sets the low byte of `to`.
    pub fn set(&mut self, condition: Condition, to: Reg) {
        self.encode(Type::I32, true, 0x0f90 + condition as u32, UNUSED, to.into());
    }

    pub fn branch(&mut self, branch: Branch, target: impl Into<Target>) {
        let (target, here) = (target.into(), self.position());
        let short = match branch {
            Branch::If(condition) => Some(0x70 | condition),
            Branch::Jump => Some(0xeb),
            Branch::Call => {
                self.flags = None;
                None
            }
        };
        if let (Some(opcode), Target::Label(label)) = (short, target)
            && let Ok(distance) = i8::try_from(i64::from(self.labels[label.0 as usize]) - i64::from(here) - 2)
        {
            return self.out.bytes(&[opcode, distance as u8]);
        }
        self.long_branch(branch, target);
    }

    pub fn long_branch(&mut self, branch: Branch, target: Target) {
        let (opcode, length) = Assembler::opcode(branch);
        self.out.bytes(&opcode[..length]);
        self.displacement(target);
    }

    pub fn jump(&mut self, target: impl Into<Target>) {
        self.branch(Branch::Jump, target);
    }

    pub fn jump_if(&mut self, condition: Condition, target: impl Into<Target>) {
        self.branch(Branch::If(condition as u8), target);
    }

    /// Emits a branch that the cache will aim, and returns the position of its displacement.
    pub fn patchable(&mut self, branch: Branch) -> Position {
        self.cold_is_patched |= self.section == COLD;
        self.out.patchable(branch) | self.section
    }
}
