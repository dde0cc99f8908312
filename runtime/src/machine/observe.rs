//! Answers translated code when it calls: for hooks, host functions, and accesses that need attention.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use weft_translator::guest::aarch64::state::ADDRESS_MASK;
use weft_translator::instrument::{self, APPROACH, Approach, FUEL, Observer, Purpose};
use weft_translator::sandbox::WINDOW_SIZE;
use weft_translator::{GuestAddress, Vcpu};

use super::hooks::{OfAccess, Plain};
use super::memory::{Refusal, Route};
use super::{Access, AccessKind, Error, Fault, FaultKind, Isa, Machine, State, Stop, lock};

/// A machine during one call of its translator.
pub(super) struct Running<'a, T> {
    pub machine: &'a mut Machine<T>,
    pub is_step: bool,
    /// The slowest route that a step has needed, and whether that led outside the window.
    pub route: (Route, bool),
    /// Whether the run has ended in front of an instruction, whose hooks are still to be called.
    pub is_untold: bool,
}

impl State {
    /// The fault for an access of `kind` that was refused at `address`.
    pub(super) fn refused(&self, address: u64, kind: AccessKind) -> Stop {
        let is_mapped = lock(&self.memory).regions.get(address).is_some();
        let kind = if is_mapped { FaultKind::Protected(kind) } else { FaultKind::Unmapped(kind) };
        Stop::Fault(Fault { kind, address, pc: self.cpu().pc.0 })
    }

    /// Only a step makes code stale by its own store, and it runs nothing afterward. It goes on unless it has lost its
    /// translator, as starting again would only make the same code stale again.
    fn tolerate_stale_code(&mut self) -> bool {
        self.must_leave = self.translations.is_retired();
        !self.must_leave
    }

    /// Notes that hooks have seen the accesses of the current instruction up to `ordinal`, if the guest is still there.
    fn note_reported(&mut self, ordinal: u16) {
        let earlier = self.reported.filter(|&(at, _)| at == self.cpu().pc.0).map_or(0, |(_, earlier)| earlier);
        self.reported = self.vcpu().announced.map(|pc| (pc.0, earlier.max(ordinal)));
    }

    /// Ends the run with `outcome`, unless it is ending already.
    #[inline]
    pub(super) fn end(&mut self, outcome: Result<Stop, Error>) {
        if self.ending.is_none() {
            self.ending = Some(outcome);
        }
        self.must_leave = true;
    }
}

impl<T> Machine<T> {
    /// Lets the embedder's code borrow the machine in the middle of a run.
    #[inline(always)]
    pub(super) fn lend<R>(&mut self, borrower: impl FnOnce(&mut Self) -> R) -> R {
        /// Also checks while a panic unwinds.
        struct Loan<'a, T>(&'a mut Machine<T>, *const weft_translator::sandbox::Sandbox);
        impl<T> Drop for Loan<'_, T> {
            #[inline(always)]
            fn drop(&mut self) {
                if !std::ptr::eq(&*self.0.state.sandbox, self.1) {
                    super::abort_for_move();
                }
            }
        }
        let sandbox = &raw const *self.state.sandbox;
        borrower(Loan(self, sandbox).0)
    }
}

impl<T> Running<'_, T> {
    /// Runs `body` for translated code, through which no panic may unwind. Gives `None` if the run must end.
    #[inline(always)]
    fn answer<R>(&mut self, vcpu: &mut Vcpu, body: impl FnOnce(&mut Self) -> Option<R>) -> Option<R> {
        let state = &mut self.machine.state;
        (state.vcpu, state.must_leave) = (NonNull::from(vcpu), false);
        match catch_unwind(AssertUnwindSafe(|| body(self))) {
            Ok(result) => {
                result.filter(|_| !self.machine.state.must_leave && !self.machine.state.translations.has_forked())
            }
            Err(panic) => {
                self.machine.state.panic = Some(panic);
                None
            }
        }
    }

    /// Calls the hooks for `access`, unless an earlier try of its instruction has.
    fn report(&mut self, access: instrument::Access) {
        let (machine, address) = (&mut *self.machine, access.address.0);
        let (pc, last) = (machine.pc(), address + (access.size - 1));
        if machine.state.reported.is_some_and(|(at, ordinal)| at == pc && access.ordinal <= ordinal) {
            return;
        }
        let value =
            (access.purpose == Purpose::Write).then(|| access.value & u128::MAX >> (128 - 8 * access.size.min(16)));
        let call = |kind, value| {
            move |machine: &mut Machine<T>, hook: &OfAccess<T>| {
                hook(machine, Access { kind, address, size: access.size, value });
                machine.pc() == pc
            }
        };
        machine.state.has_new_registers = false;
        if matches!(access.purpose, Purpose::Read | Purpose::Update) {
            machine.each_hook(|hooks| &hooks.reads, address, last, call(AccessKind::Read, None));
        }
        if matches!(access.purpose, Purpose::Write | Purpose::Overwrite | Purpose::Update) && machine.pc() == pc {
            machine.each_hook(|hooks| &hooks.writes, address, last, call(AccessKind::Write, value));
        }
        machine.state.must_leave |= machine.state.has_new_registers;
    }

    fn reach(&mut self, mut access: instrument::Access) -> Option<*mut u8> {
        let (state, writes, tagged) = (&mut self.machine.state, access.purpose != Purpose::Read, access.address.0);
        if access.size == 0 {
            return Some(state.sandbox.host(state.sandbox.range().start));
        }
        if state.isa == Isa::Aarch64 && tagged >> 55 & 1 == 0 {
            access.address = GuestAddress(tagged & ADDRESS_MASK);
        }
        let (address, kind) = (access.address.0, if writes { AccessKind::Write } else { AccessKind::Read });
        if self.is_step || state.sandbox.look_up(address, access.size, writes).is_none() {
            let refused =
                state.with_memory(|memory| memory.finish_store().map(|()| memory.refusal(address, access.size, kind)));
            if let Some(outcome) = refused.transpose() {
                state.end(outcome.map(|address| state.refused(address, kind)));
                access.ordinal.checked_sub(1).into_iter().for_each(|earlier| state.note_reported(earlier));
                return None;
            }
            state.tolerate_stale_code();
        }
        if !self.machine.hooks.reads.is_empty() || !self.machine.hooks.writes.is_empty() {
            self.report(access);
        }
        let state = &mut self.machine.state;
        let found = match state.sandbox.look_up(address, access.size, writes).filter(|_| !self.is_step) {
            _ if state.must_leave => Err(Refusal::Again),
            Some(host) => return Some(host),
            None => state.with_memory(|memory| memory.reach(access, tagged, self.is_step)),
        };
        match found {
            Ok((host, route)) => {
                self.route = self.route.max((route, tagged >= WINDOW_SIZE));
                if state.tolerate_stale_code() {
                    return Some(host);
                }
            }
            Err(Refusal::Failed(error)) => state.end(Err(error)),
            Err(Refusal::Again) => {}
        }
        state.note_reported(access.ordinal);
        None
    }
}

impl<T> Observer for Running<'_, T> {
    fn before(&mut self, vcpu: &mut Vcpu, starts_block: bool) -> bool {
        let answer = self.answer(vcpu, |this| {
            let (pc, machine) = (this.machine.pc(), &mut *this.machine);
            let (is_goal, is_spent) = (machine.state.goal == Some(pc), machine.fuel() == Some(0));
            if is_goal || is_spent {
                let approach = if starts_block { Approach::Branch } else { Approach::Sequence };
                machine.state.cpu_mut().ints[APPROACH] = approach.mark(GuestAddress(pc));
                machine.state.end(Ok(if is_goal { Stop::Reached } else { Stop::OutOfFuel }));
                this.is_untold = true;
                return None;
            }
            let call = |machine: &mut Machine<T>, hook: &Plain<T>| {
                hook(machine);
                machine.pc() == pc
            };
            if starts_block {
                machine.each_hook(|hooks| &hooks.blocks, pc, pc, call);
            }
            if machine.pc() == pc {
                machine.each_hook(|hooks| &hooks.instructions, pc, pc, call);
            }
            (!machine.state.vcpu().traps_each_instruction() || this.is_step).then_some(())
        });
        answer.is_some()
    }

    #[inline]
    fn function(&mut self, vcpu: &mut Vcpu) -> bool {
        let answer = self.answer(vcpu, |this| {
            let (pc, state) = (this.machine.pc(), &mut this.machine.state);
            match () {
                () if pc == state.return_address => state.end(Ok(Stop::Returned)),
                () if state.goal == Some(pc) => state.end(Ok(Stop::Reached)),
                () if state.has_fuel && state.cpu().ints[FUEL] == 0 => state.end(Ok(Stop::OutOfFuel)),
                () => return this.machine.run_host_function(pc).then_some(()),
            }
            None
        });
        answer.is_some()
    }

    fn access(&mut self, vcpu: &mut Vcpu, access: instrument::Access) -> Option<*mut u8> {
        // A hook that moves the guest clears this.
        vcpu.announced = Some(vcpu.cpu.pc);
        self.answer(vcpu, |this| this.reach(access))
    }
}
