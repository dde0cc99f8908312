//! After a thread has left the cache: makes its registers exact, and does what its exit asks for.

use super::arrival::Arrival;
use super::event::Cause;
use super::vcpu::{CHECK_BUDGET, exit};
use super::{GuestCode, Recovered, Shared, Stop, Vcpu};
use crate::HostAddress;
use crate::cache::{Action, EntryKind, ExitId};
use crate::instrument::tally::{self, Progress, RUN};

impl<M: GuestCode> Shared<M> {
    /// Makes the guest's registers exact after its thread left the cache, and decides what comes next.
    pub(super) fn depart(&mut self, vcpu: &mut Vcpu, stepping: bool) -> Result<Arrival, Stop> {
        self.cache.stats.exits += 1;
        match vcpu.exit {
            exit::NOT_ENTERED => Err(Stop::Interrupted),
            exit::SIGNAL | exit::FAULT => self.depart_by_signal(vcpu, stepping),
            exit::LOOKUP.. if stepping => Err(Stop::Stepped),
            exit::PAUSED => {
                self.promote(vcpu.cpu.pc);
                Ok(Arrival::by(EntryKind::Jump))
            }
            exit::LOOKUP.. => {
                let probed = EntryKind::PROBED.into_iter().find(|&kind| exit::LOOKUP + kind as u32 == vcpu.exit);
                Ok(Arrival::by(probed.unwrap_or(EntryKind::Jump)))
            }
            id => self.depart_by_exit(ExitId(id), vcpu, stepping),
        }
    }

    /// Tells the owner of a run that has a tally, if a thread has stopped in one.
    fn settle_run(&mut self, vcpu: &mut Vcpu) {
        if let Some(Progress { slot, is_counted }) = Progress::unpack(std::mem::take(&mut vcpu.cpu.ints[RUN])) {
            self.memory.cut_short(slot, vcpu.cpu.pc, is_counted);
        }
    }

    fn depart_by_signal(&mut self, vcpu: &mut Vcpu, stepping: bool) -> Result<Arrival, Stop> {
        let stopped_at = HostAddress(vcpu.host.pc);
        let Some((id, offset)) = self.cache.block_at(stopped_at) else {
            // An exit stub changes no register, so the thread has as good as taken that exit.
            self.engine.adopt_registers(vcpu);
            return self.depart_by_exit(self.cache.exit_of_stub(stopped_at), vcpu, stepping);
        };
        let recovered = self.engine.recover(self.cache.block(id).pc, self.cache.map(id), offset, vcpu);
        self.settle_run(vcpu);
        match (vcpu.exit, recovered) {
            (exit::SIGNAL, Recovered::Finished) | (_, Recovered::TrapFlag) if stepping => Err(Stop::Stepped),
            (_, Recovered::Raised(stop)) => Err(stop),
            (exit::SIGNAL, _) => Err(Stop::Interrupted),
            (_, Recovered::Step | Recovered::TrapFlag) => Ok(Arrival::by(EntryKind::Step)),
            _ => Err(Stop::Fault),
        }
    }

    fn depart_by_exit(&mut self, id: ExitId, vcpu: &mut Vcpu, stepping: bool) -> Result<Arrival, Stop> {
        let exit = self.cache.exit(id);
        match exit.action {
            Action::Assist(_) => {}
            Action::Bind(offset) => vcpu.cpu.pc = self.cache.block(exit.owner).pc + offset.into(),
            _ => vcpu.cpu.pc = exit.target,
        }
        if matches!(exit.action, Action::Trap(_) | Action::Stale | Action::Bind(_)) {
            let placed = self.engine.progress_at(self.cache.site(id));
            // Bytecode finds that it is stale before it begins a run.
            if placed.is_some() || exit.action == Action::Stale {
                vcpu.cpu.ints[RUN] = placed.map_or(0, Progress::pack);
            }
            self.settle_run(vcpu);
        }
        match exit.action {
            Action::Link(kind) => {
                self.engine.cancel_transfer(kind, vcpu);
                return Ok(Arrival { exit: Some(id), ..Arrival::by(kind) });
            }
            Action::Trap(trap) => return Err(Stop::Trap(trap)),
            Action::LogFull => return Err(Stop::Observed),
            Action::Mark => {
                if let Some(Progress { slot, .. }) = self.engine.progress_at(self.cache.site(id)) {
                    let place = std::ptr::from_mut(vcpu).expose_provenance() + tally::offset(slot) as usize;
                    // SAFETY: an owner that gives out tallies keeps them behind each processor.
                    unsafe { *std::ptr::with_exposed_provenance_mut::<u8>(place) = 1 };
                }
                return Ok(Arrival { resume: Some(self.cache.erase(id)), ..Arrival::by(EntryKind::Jump) });
            }
            Action::Stale => {
                self.cache.invalidate_block(exit.owner, Cause::CodeChanged);
                self.cache.invalidate(exit.target..exit.target + 1, Cause::CodeChanged);
            }
            Action::Bind(_) => match self.memory.constant_pointer(exit.target) {
                Some(target) if self.cache.is_live(exit.owner) => {
                    return Ok(Arrival { resume: Some(self.cache.bind(id, target)), ..Arrival::by(EntryKind::Jump) });
                }
                _ => self.cache.invalidate_block(exit.owner, Cause::CodeChanged),
            },
            Action::Hot => {
                vcpu.check_budget = CHECK_BUDGET;
                if self.memory.stabilize(exit.target.page()) {
                    self.cache.invalidate(exit.target..exit.target + 1, Cause::Stabilized);
                }
            }
            Action::Assist(what) => {
                self.engine.assist(what, exit.target, vcpu);
                if stepping {
                    return Err(Stop::Stepped);
                }
            }
        }
        Ok(Arrival::by(EntryKind::Jump))
    }
}
