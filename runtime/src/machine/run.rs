//! Runs a machine, and turns what its translator reports into stops.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering;

use weft_translator::instrument::{APPROACH, Approach, EDGE_MAP_SIZE, FUEL, Probes};
use weft_translator::{GuestAddress, Stop as Halt, Trap};

use super::memory::Route;
use super::observe::Running;
use super::{AccessKind, Error, Fault, FaultKind, Isa, Location, Machine, Stop, catch, lock};

/// More fuel than any basic block needs.
const AMPLE_FUEL: u64 = 256;

/// Each way of running fails only if the host refuses memory.
impl<T> Machine<T> {
    /// Runs the guest until it stops.
    pub fn run(&mut self) -> Result<Stop, Error> {
        self.execute(None, false)
    }

    /// Runs one instruction, with all the repeats of a string instruction, or one host function.
    pub fn step(&mut self) -> Result<Stop, Error> {
        self.execute(None, true)
    }

    /// Runs the guest until it next comes to `place`, before any hook there, or stops for another reason.
    pub fn run_to(&mut self, place: impl Location) -> Result<Stop, Error> {
        let address = place.address(self.program())?;
        self.probe_goal(address);
        if self.pc() == address {
            match self.step()? {
                Stop::Stepped => {}
                stop => return Ok(stop),
            }
        }
        self.execute(Some(address), false)
    }

    /// From a hook or a host function: makes the run end with [`Stop::Requested`] once that returns.
    pub fn stop(&mut self) {
        if self.state.depth > 0 {
            self.state.end(Ok(Stop::Requested));
        }
    }

    /// Lets the guest run this many more instructions, up to 2^62, or any number. One that faults is free. A repeated
    /// string instruction counts once, and so does a host function.
    pub fn set_fuel(&mut self, fuel: Option<u64>) {
        self.state.probe_everywhere(Probes::FUEL, fuel.is_some());
        self.state.has_fuel = fuel.is_some();
        self.state.cpu_mut().ints[FUEL] = fuel.unwrap_or(0).min(1 << 62);
    }

    /// How many more instructions the guest may run, if there is a limit.
    #[inline]
    pub fn fuel(&self) -> Option<u64> {
        self.state.has_fuel.then(|| self.state.cpu().ints[FUEL])
    }

    /// Starts or stops counting branches in [`Self::coverage`].
    pub fn set_coverage(&mut self, is_on: bool) {
        self.state.has_edges |= is_on;
        self.state.probe_everywhere(Probes::EDGES, is_on);
    }

    /// The edge map, in AFL's layout: each branch, taken or not, adds one to the byte at `hash(from) >> 1 ^ hash(to)`.
    pub fn coverage(&self) -> &[u8; EDGE_MAP_SIZE] {
        // SAFETY: the guest cannot run while the machine is borrowed.
        unsafe { &*self.state.sandbox.edges() }
    }

    /// Sets every byte of the edge map to zero. Restoring a snapshot does not.
    pub fn clear_coverage(&mut self) {
        // SAFETY: the machine is borrowed.
        unsafe { (*self.state.sandbox.edges()).fill(0) };
    }

    fn execute(&mut self, goal: Option<u64>, is_single: bool) -> Result<Stop, Error> {
        self.execute_call(goal, is_single).map_or(Ok(Stop::Returned), |outcome| *outcome)
    }

    /// Gives `None` for [`Stop::Returned`], as moving a whole outcome about would take a good part of a short call.
    #[inline(always)]
    pub(super) fn execute_call(&mut self, goal: Option<u64>, is_single: bool) -> Option<Box<Result<Stop, Error>>> {
        let state = &mut self.state;
        let outer_sandbox = catch::exchange(&raw const *state.sandbox);
        let (outer_vcpu, outer_goal) = (state.vcpu, std::mem::replace(&mut state.goal, goal));
        let outer_ending = if state.ending.is_some() { state.ending.take().map(Box::new) } else { None };
        state.depth += 1;
        let driven = catch_unwind(AssertUnwindSafe(|| self.drive(is_single).map_err(Box::new).err()));
        let state = &mut self.state;
        catch::exchange(outer_sandbox);
        let outcome = match state.ending {
            Some(Ok(Stop::Returned)) => None,
            _ => state.ending.take().map(Box::new),
        };
        state.ending = None;
        if let Some(ending) = outer_ending {
            state.ending = Some(*ending);
        }
        // The block that a hook has run this from may be gone.
        (state.vcpu, state.goal, state.must_leave) = (outer_vcpu, outer_goal, true);
        state.depth -= 1;
        self.tidy();
        driven.unwrap_or_else(|panic| resume_unwind(panic)).map(|error| Box::new(Err(*error))).or(outcome)
    }

    /// Drops what had to outlive a run.
    #[inline]
    pub(super) fn tidy(&mut self) {
        if self.state.depth == 0 && (self.hooks.removed.is_used || !self.state.translations.retired.is_empty()) {
            self.hooks.removed = Default::default();
            self.state.translations.retired.clear();
        }
    }

    /// Runs until there is an `ending`.
    #[inline(always)]
    fn drive(&mut self, is_single: bool) -> Result<(), Error> {
        // Why the next instruction must run by itself, if one in cached code did not get through.
        let mut setback = None;
        loop {
            let (translator, mut vcpu, pc) = (self.state.translator()?, self.state.vcpu, self.state.cpu().pc);
            let traps = self.state.vcpu().traps_each_instruction();
            let is_step = is_single || traps || setback.is_some() || self.state.vcpu().announced.is_some();
            if is_step && let Some(stop) = self.stop_before_step() {
                self.state.end(Ok(stop));
                return Ok(());
            }
            let mut running = Running { machine: self, is_step, route: Default::default(), is_untold: false };
            // SAFETY: the processor is attached and in its sandbox, faults are caught, and the observer gives only the
            // guest's own memory. The machine reaches the processor only by the pointer that the observer is given.
            let halt = unsafe {
                if is_step {
                    (*translator).step(vcpu.as_mut(), &mut running)
                } else {
                    (*translator).run_observed(vcpu.as_mut(), &mut running)
                }
            };
            let Running { route, is_untold, .. } = running;
            self.state.vcpu = vcpu;
            if is_untold {
                self.state.vcpu_mut().announced = None;
            }
            if let Some(panic) = self.state.panic.take() {
                resume_unwind(panic);
            }
            if is_step {
                self.state.with_memory(super::memory::Memory::finish_store)?;
                if let Some(cause) = setback.take().filter(|_| halt == Halt::Stepped) {
                    // An address that is in the window can be a sum whose parts are not.
                    let is_odd = cause == Halt::Guard && self.fuel().is_none_or(|fuel| fuel >= AMPLE_FUEL);
                    let route = route.max((if is_odd { Route::Table } else { Route::Window }, false));
                    // SAFETY: the translator lives until the run is over.
                    let mut locked = unsafe { &*translator }.lock();
                    if locked.memory().routes.note(pc.0, route.0, route.1) {
                        locked.invalidate(pc..pc + 1);
                    }
                }
            }
            let has_advanced = match halt {
                Halt::Observed => is_step && self.state.vcpu().announced.is_none() && !is_untold,
                Halt::Guard | Halt::Fault if !is_step => {
                    (setback, self.state.vcpu_mut().announced) = (Some(halt), Some(self.state.cpu().pc));
                    false
                }
                // Cached code stops after one instruction only if it has set the trap flag meanwhile.
                _ => self.conclude(halt, traps || !is_step)?,
            };
            if is_single && has_advanced && Approach::of(self.state.cpu()) != Approach::Repeat {
                self.state.end(Ok(Stop::Stepped));
            }
            if self.state.ending.is_some() {
                return Ok(());
            }
        }
    }

    fn stop_before_step(&mut self) -> Option<Stop> {
        let (pc, vcpu) = (self.pc(), self.state.vcpu());
        if self.state.goal == Some(pc) && vcpu.announced.is_none() && Approach::of(&vcpu.cpu) != Approach::Repeat {
            return Some(Stop::Reached);
        }
        (self.fuel() == Some(0) && pc != self.state.return_address).then_some(Stop::OutOfFuel)
    }

    /// Deals with a halt that is not the observer's, and says whether an instruction has completed.
    #[inline(never)]
    fn conclude(&mut self, halt: Halt, traps: bool) -> Result<bool, Error> {
        let pc = self.pc();
        let fault = |kind| Stop::Fault(Fault { kind, address: pc, pc });
        let is_x86 = self.isa() != Isa::Aarch64;
        if matches!(halt, Halt::Stepped | Halt::Trap(_)) {
            self.state.reported = None;
        }
        let stop = match halt {
            Halt::Trap(Trap::SystemCall) if self.isa() != Isa::I386 => return self.system_call(),
            Halt::Trap(Trap::LegacySystemCall) if self.isa() == Isa::I386 => return self.system_call(),
            Halt::Stepped if !traps => return Ok(true),
            // Every store to code is noticed, so the guest need not say.
            Halt::Trap(Trap::CodeChanged) => {
                self.state.cpu_mut().ints[APPROACH] = 0;
                return Ok(true);
            }
            Halt::Stepped | Halt::Trap(Trap::Breakpoint) if is_x86 => {
                self.state.end(Ok(Stop::Breakpoint));
                return Ok(true);
            }
            Halt::Interrupted => {
                self.state.vcpu().interrupt_flag().store(0, Ordering::Relaxed);
                self.state.end(Ok(Stop::Interrupted));
                return Ok(false);
            }
            Halt::Fetch(address) => {
                lock(&self.state.memory).check_health()?;
                let stop = match () {
                    () if self.state.goal == Some(pc) => Stop::Reached,
                    () if self.fuel() == Some(0) => Stop::OutOfFuel,
                    () => self.state.refused(address.0, AccessKind::Execute),
                };
                self.state.end(Ok(stop));
                return Ok(false);
            }
            Halt::Trap(Trap::SystemCall | Trap::LegacySystemCall) => {
                self.rewind_system_call();
                Stop::IllegalInstruction
            }
            Halt::Trap(Trap::Breakpoint) => Stop::Breakpoint,
            Halt::Trap(Trap::Protection) => fault(FaultKind::General),
            Halt::Trap(Trap::Misaligned) => fault(FaultKind::Misaligned),
            Halt::Trap(Trap::Divide) => fault(FaultKind::Divide),
            Halt::Trap(Trap::Float | Trap::X87) => fault(FaultKind::Float),
            Halt::Fault => {
                const INTEGER_CODES: std::ops::RangeInclusive<i32> = 1..=2;
                lock(&self.state.memory).check_health()?;
                match catch::caught() {
                    (libc::SIGFPE, code) if INTEGER_CODES.contains(&code) => fault(FaultKind::Divide),
                    (libc::SIGFPE, _) => fault(FaultKind::Float),
                    (libc::SIGILL, _) => Stop::IllegalInstruction,
                    _ => fault(if is_x86 { FaultKind::General } else { FaultKind::Misaligned }),
                }
            }
            // Only a hook that takes the fuel away can fail the guard of a step.
            Halt::Guard => Stop::OutOfFuel,
            _ => Stop::IllegalInstruction,
        };
        self.state.vcpu_mut().announced = Some(GuestAddress(self.pc()));
        self.state.end(Ok(if self.fuel() == Some(0) { Stop::OutOfFuel } else { stop }));
        Ok(false)
    }
}
