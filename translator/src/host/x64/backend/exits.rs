//! The ways into and out of translated code: entries, polls, branches, calls and returns.

use super::encode::{Alu, Label, RAX, RCX, RDX, RSP, Rm, Target, extension};
use super::homes::Homes;
use super::state::{field, vcpu_memory};
use super::{Edge, Emitter, FlagsNeed, Tier};
use crate::bytecode::{Condition, Op, Opcode, Type};
use crate::cache::{Action, Anchor, DraftEntry, EntryKind, Form, Patch};
use crate::engine::vcpu::offsets;
use crate::host::x64::Branch;
use crate::{GuestAddress, HostAddress};

/// Jumps to or calls the guest address in `rax` through the probe table. Each site has its own copy, and so its own history.
pub(super) fn probe(code: &mut super::encode::Code, table: HostAddress, calls: bool) {
    code.zero_extend(Type::I16, RCX, RAX);
    code.lea(Type::I64, RDX, Rm::At(table.into()));
    code.op(Type::I32, 0xff, extension(if calls { 2 } else { 4 }), Rm::indexed(Some(RDX), RCX, 3));
}

fn counter(address: HostAddress) -> Rm {
    Rm::At(Target::Outside(Some(Anchor::Counters), address.0))
}

impl Emitter<'_> {
    /// What is known about an exit of this block to `target`.
    pub fn edge(&self, target: GuestAddress) -> Edge {
        let known = self.unit.edges[self.node.edges.clone()].iter().find(|edge| edge.target == target);
        known.copied().unwrap_or(Edge { target, node: None, flags: FlagsNeed::Possible, is_hot: true })
    }

    /// Emits `body` in the cold section at `label`, and goes on as if it had not run.
    pub fn out_of_line(&mut self, label: Label, body: impl FnOnce(&mut Self)) {
        let (holdings, locked, flags) = (self.holdings, self.locked, self.code.flags);
        self.code.switch_section();
        self.code.bind(label);
        body(self);
        self.code.switch_section();
        self.restore(&holdings);
        (self.locked, self.code.flags) = (locked, flags);
    }

    /// A conditional branch that invalidation turns into a jump.
    fn disarmable(&mut self, condition: Condition, target: Target) {
        if self.code.out.patch_padding(0) == 1 {
            self.code.byte(0x2e);
        }
        // A jump with a prefix takes the place of the two bytes of the branch's opcode.
        self.output.pads.push(Patch::new(self.code.position(), &[0x2e, 0xe9]));
        self.code.long_branch(Branch::If(condition as u8), target);
    }

    /// Goes to `miss` unless `rax` holds `expected`.
    fn check_arrival(&mut self, expected: GuestAddress, miss: HostAddress, is_disarmable: bool) {
        match i32::try_from(expected.0) {
            Ok(small) => {
                self.code.bytes(&[0x48, 0x3d]); // cmp rax
                self.code.immediate(Type::I32, small);
                self.code.ends_in(Form::Signed, expected);
            }
            Err(_) => {
                self.code.address(RCX, expected);
                self.code.alu(Alu::Cmp, Type::I64, RAX, RCX);
            }
        }
        if is_disarmable {
            self.disarmable(Condition::NotEqual, miss.into());
        } else {
            self.code.jump_if(Condition::NotEqual, miss);
        }
    }

    /// Emits what comes before the first block, and opens the entries.
    pub fn enter(&mut self, entries: &mut Vec<DraftEntry>) {
        /// The length of the check that an indirect jump lands on, for an address of 64 bits.
        const CHECK_BYTES: u64 = 19;
        let (pc, tier) = (self.block.start, self.unit.tier);
        if let Tier::Hot = tier {
            self.code.out.nops(((self.code.out.here().0 + CHECK_BYTES).wrapping_neg() % 32) as usize);
        }
        let (prologue, is_probed) = (self.code.position(), self.unit.is_indirect || matches!(tier, Tier::Hot));
        if is_probed {
            self.check_arrival(pc, self.routines.miss, true);
        }
        let body = self.code.position();
        let mut open = |kind, prologue| entries.push(DraftEntry { pc, kind, prologue, body, disarm: None });
        if is_probed {
            open(EntryKind::Indirect, prologue);
        }
        match tier {
            Tier::Forward => {}
            Tier::Step => open(EntryKind::Step, body),
            _ => open(EntryKind::Jump, body),
        }
        self.change_homes(&self.unit.homes[0], self.homes);
    }

    /// Goes to the dispatcher if the thread is interrupted, its return stack is full, or this code is invalid or has
    /// become hot.
    pub fn poll(&mut self) {
        let pause = self.code.label();
        self.code.alu(Alu::Cmp, Type::I64, RSP, vcpu_memory(offsets::POLL as usize));
        if let Tier::Hot = self.unit.tier {
            self.disarmable(Condition::Below, pause.into());
        } else {
            self.code.jump_if(Condition::Below, pause);
        }
        match self.unit.tier {
            Tier::Counted(counters) => {
                self.code.alu_with(Alu::Sub, Type::I16, counter(counters), 1);
                self.code.jump_if(Condition::Negative, pause);
            }
            Tier::Checked(bytes) => self.check_bytes(bytes),
            _ => {}
        }
        self.code.switch_section();
        self.code.bind(pause);
        self.change_homes(self.homes, &self.unit.homes[0]);
        self.code.address(RAX, self.block.start);
        self.code.jump(self.routines.pause);
        self.code.switch_section();
    }

    /// Compares volatile code with the `bytes` that it was translated from.
    fn check_bytes(&mut self, bytes: &[u8]) {
        let (pc, stale, ty) =
            (self.block.start, self.code.label(), Type::of_bytes(1 << bytes.len().clamp(1, 4).ilog2()));
        let width = ty.bytes() as usize;
        self.open_site();
        self.code.address(RAX, pc);
        // The last piece overlaps the one before, so that no load goes past the code.
        for start in (0..bytes.len()).step_by(width).map(|start| start.min(bytes.len() - width)) {
            let expected = bytes[start..start + width].iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            self.code.alu_with(Alu::Cmp, ty, Rm::based(RAX, start as i32), ty.signed(expected) as i32);
            self.code.jump_if(Condition::NotEqual, stale);
        }
        self.code.alu_with(Alu::Sub, Type::I32, field!(check_budget), 1);
        self.exit(Branch::If(Condition::Equal as u8), pc, Action::Hot);
        self.out_of_line(stale, |this| this.exit(Branch::Jump, pc, Action::Stale));
    }

    fn exit(&mut self, branch: Branch, target: GuestAddress, action: Action) {
        let site = self.code.patchable(branch);
        self.output.exits.push(crate::cache::DraftExit { site, target, action });
    }

    pub fn change_homes(&mut self, from: &Homes, to: &Homes) {
        if !std::ptr::eq(from, to) {
            from.change_to(to, self.unit.unchanged, self.code);
        }
    }

    pub fn flush_flags(&mut self, need: FlagsNeed) {
        if let Some(word) = self.lazy_flags.filter(|_| need != FlagsNeed::Dead) {
            self.store_flags(word, need == FlagsNeed::Read);
        }
    }

    /// Brings the guest's state to where code outside this translation expects it, with `target` in `rax`.
    pub fn depart(&mut self, need: FlagsNeed, target: Option<crate::bytecode::Value>) {
        self.flush_flags(need);
        target.into_iter().for_each(|target| self.fetch(RAX, target));
        self.change_homes(self.homes, &self.unit.homes[0]);
    }

    fn homes_at(&self, edge: Edge) -> usize {
        edge.node.map_or(0, |node| self.unit.nodes[node].homes)
    }

    /// Emits the branch itself along `edge`.
    fn branch_along(&mut self, branch: Branch, edge: Edge) {
        match (edge.node, self.unit.tier) {
            (Some(node), _) => self.code.branch(branch, Label(node as u32)),
            (None, Tier::Step) => self.exit(branch, edge.target, Action::Assist(super::STEPPED)),
            (None, _) => self.exit(branch, edge.target, Action::Link(EntryKind::Jump)),
        }
    }

    /// Goes along `edge` from code whose registers are in `homes`, which ends the hot section's block if `is_last`.
    fn follow(&mut self, edge: Edge, homes: &Homes, is_last: bool) {
        self.change_homes(homes, &self.unit.homes[self.homes_at(edge)]);
        if !is_last || edge.node != Some(self.number + 1) {
            self.branch_along(Branch::Jump, edge);
        }
    }

    fn exit_if(&mut self, condition: Condition, edge: Edge) {
        if self.homes_at(edge) == self.node.homes && (self.lazy_flags.is_none() || edge.flags == FlagsNeed::Dead) {
            return self.branch_along(Branch::If(condition as u8), edge);
        }
        let stub = self.code.label();
        self.code.jump_if(condition, stub);
        self.out_of_line(stub, |this| {
            this.flush_flags(edge.flags);
            this.follow(edge, this.homes, false);
        });
    }

    /// Emits what a return lands on after a call, and goes on to the guest's `link`.
    fn land(&mut self, link: crate::bytecode::Value) {
        let link = self.block.present_address(link).unwrap_or_default();
        // A cold block only goes on to an exit, which the cache looks after.
        self.check_arrival(link, self.routines.redirect, matches!(self.unit.tier, Tier::Hot));
        self.follow(self.edge(link), &self.unit.homes[0], true);
    }

    /// Emits `op` if it can leave the block.
    pub fn control(&mut self, op: &Op) -> bool {
        use Opcode::*;
        let (target, [first, second, _]) = (GuestAddress(op.immediate), op.operands);
        let (is_step, outward) = (matches!(self.unit.tier, Tier::Step), FlagsNeed::Possible);
        if let Tier::Counted(counters) = self.unit.tier
            && op.effects().any(crate::bytecode::Effects::ENDS)
            && self.has_side_exit
        {
            self.code.op(Type::I16, 0xff, extension(0), counter(counters + 2)); // inc
        }
        match op.opcode {
            ExitIfCompare => {
                let condition = self.test(self.test_of_op(self.current));
                self.exit_if(condition, self.edge(target));
                self.has_side_exit = true;
            }
            TrapIf => {
                let condition = self.test(self.test_of_value(first));
                self.raise_if(condition, crate::Trap::from_number(op.modifier).into());
            }
            Call | Leave if is_step => {
                self.depart(outward, None);
                self.branch_along(Branch::Jump, self.edge(target));
            }
            JumpIndirect | CallIndirect | Return if is_step => {
                self.depart(outward, Some(first));
                self.code.save(field!(cpu.pc), RAX);
                self.exit(Branch::Jump, target, Action::Assist(super::STEPPED_INDIRECTLY));
            }
            Jump => {
                let edge = self.edge(target);
                self.flush_flags(edge.flags);
                self.follow(edge, self.homes, true);
            }
            Call => {
                self.depart(self.edge(target).flags, None);
                self.exit(Branch::Call, target, Action::Link(EntryKind::Jump));
                self.land(first);
            }
            JumpIndirect => {
                self.depart(outward, Some(first));
                probe(self.code, self.routines.probes, false);
            }
            CallIndirect => {
                self.depart(outward, Some(first));
                probe(self.code, self.routines.probes, true);
                self.land(second);
            }
            Return => {
                self.depart(outward, Some(first));
                self.code.byte(0xc3);
            }
            Leave => {
                self.depart(outward, None);
                self.code.address(RAX, target);
                self.code.jump(self.routines.pause);
            }
            Trap if op.modifier == crate::Trap::SystemCall as u8 => {
                self.depart(outward, None);
                self.code.address(RAX, target);
                self.code.jump(self.routines.system_call);
            }
            Trap => {
                self.depart(outward, None);
                self.exit(Branch::Jump, target, Action::Trap(crate::Trap::from_number(op.modifier)));
            }
            _ => return false,
        }
        true
    }
}
