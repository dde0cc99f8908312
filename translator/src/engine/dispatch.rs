//! The dispatch loop: takes a thread into the cache, and from each way out of it to the next block or to its owner.

use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use super::arrival::{Arrival, NoBlock};
use super::vcpu::exit;
use super::{GuestCode, Stop, Translator, Vcpu};
use crate::cache::{EntryKind, lookup};
use crate::instrument::call_out::announce;
use crate::instrument::{APPROACH, Observer, Probes};
use crate::{HostAddress, Trap};

impl<M: GuestCode> Translator<M> {
    /// Runs the guest on the calling thread until it needs its host.
    ///
    /// # Safety
    /// `vcpu` must be attached to this translator and bound to this thread. The guest runs in this address space and
    /// can change any of it, and the caller must pass the signals that its faults raise to [`Vcpu::fault`].
    pub unsafe fn run(&self, vcpu: &mut Vcpu) -> Stop {
        // SAFETY: the caller's promises are the same.
        unsafe { self.run_observed(vcpu, &mut ()) }
    }

    /// As [`Self::run`], for a guest whose probes call `observer`.
    ///
    /// # Safety
    /// As for `run`. If the translator is confined, `vcpu` need not be bound and must be a sandbox's, and the guest
    /// reaches only what that sandbox and `observer` allow.
    #[inline]
    pub unsafe fn run_observed(&self, vcpu: &mut Vcpu, observer: &mut dyn Observer) -> Stop {
        // SAFETY: the caller's promises are the same.
        watch(vcpu, observer, |vcpu| unsafe { self.resume(vcpu) })
    }

    /// As [`Self::run_observed`], for one instruction or one part of a repeated one.
    ///
    /// # Safety
    /// As for `run_observed`.
    pub unsafe fn step(&self, vcpu: &mut Vcpu, observer: &mut dyn Observer) -> Stop {
        // SAFETY: the caller's promises are the same.
        watch(vcpu, observer, |vcpu| unsafe { self.dispatch(vcpu, true, false) })
    }

    /// Enters code that is there already without the lock, which threads that stop often would fight over.
    #[inline]
    unsafe fn resume(&self, vcpu: &mut Vcpu) -> Stop {
        let is_plain = vcpu.announced.is_none()
            && vcpu.interrupt_flag().load(Ordering::Relaxed) == 0
            && !vcpu.traps_each_instruction();
        // SAFETY: the thread is inside when it searches.
        let entry = (is_plain && vcpu.go_inside())
            .then(|| unsafe { lookup::search(self.layout.lookup_root, vcpu.cpu.pc, EntryKind::Jump) });
        let has_entered = match entry.flatten() {
            // SAFETY: this is a block's body, and the thread is inside.
            Some(entry) => match unsafe { enter(vcpu, self.layout.base + entry.body().into(), false) } {
                Some(stop) => return stop,
                None => true,
            },
            None => false,
        };
        // SAFETY: the caller's promises are those of `run`.
        unsafe { self.dispatch(vcpu, false, has_entered) }
    }

    /// The dispatch loop, for a thread that `has_left` the cache just now or is yet to enter it.
    #[inline(never)]
    unsafe fn dispatch(&self, vcpu: &mut Vcpu, is_single: bool, mut has_left: bool) -> Stop {
        let (mut arrival, mut stepping, mut is_step) = (Arrival::by(EntryKind::Jump), false, false);
        loop {
            let mut shared = self.lock().0;
            vcpu.inside.store(0, Ordering::Relaxed);
            if std::mem::take(&mut has_left) {
                arrival = match shared.depart(vcpu, is_step) {
                    Ok(arrival) => arrival,
                    Err(Stop::Stepped) if !stepping => Arrival::by(EntryKind::Jump),
                    Err(stop) => return stop,
                };
            }
            if vcpu.interrupt_flag().load(Ordering::Relaxed) != 0 {
                return Stop::Interrupted;
            }
            let (pc, is_announced) = (vcpu.cpu.pc, vcpu.announced == Some(vcpu.cpu.pc));
            stepping = is_single || vcpu.traps_each_instruction();
            // Mirrored code never calls the observer itself.
            let is_mirrored = shared.config.engine == super::EngineKind::Mirror;
            is_step = stepping || is_announced || is_mirrored && shared.memory.probes(pc).any(Probes::CALLS);
            if is_step {
                arrival = Arrival::by(EntryKind::Step);
                let probes = shared.memory.probes(pc);
                if probes.any(Probes::FUNCTION) || probes.any(Probes::CALLS) && !is_announced {
                    drop(shared);
                    match call_for_step(vcpu, probes) {
                        Some(Stop::Stepped) if !stepping => arrival = Arrival::by(EntryKind::Jump),
                        Some(stop) => return stop,
                        None => {}
                    }
                    continue;
                }
                vcpu.cpu.ints[APPROACH] = 0;
            }
            let code = match shared.arrive(pc, arrival) {
                Ok(code) => code,
                Err(NoBlock::Fetch(address)) => return Stop::Fetch(address),
                Err(NoBlock::Flushing) => {
                    arrival = Arrival::by(arrival.kind);
                    if !shared.finish_flush() {
                        drop(shared);
                        std::thread::yield_now();
                    }
                    continue;
                }
            };
            shared.report_changes();
            if std::mem::replace(&mut vcpu.generation, shared.epoch.load(Ordering::Relaxed)) != vcpu.generation {
                vcpu.jit.forget_returns();
            }
            vcpu.announced = None;
            vcpu.inside.store(1, Ordering::Relaxed);
            drop(shared);
            // SAFETY: `code` is a block's body, and `inside` keeps it from being freed.
            if let Some(stop) = unsafe { enter(vcpu, code, is_step) } {
                return stop;
            }
            has_left = true;
        }
    }
}

/// Makes `observer` the one that `vcpu` calls during `run`.
#[inline(always)]
fn watch(vcpu: &mut Vcpu, observer: &mut dyn Observer, run: impl FnOnce(&mut Vcpu) -> Stop) -> Stop {
    // SAFETY: this changes only the lifetime, and the pointer is gone before the borrow ends.
    let observer = unsafe { std::mem::transmute::<NonNull<dyn Observer + '_>, NonNull<dyn Observer>>(observer.into()) };
    let outer = (vcpu.watcher.0.replace(observer), vcpu.host_stack, vcpu.is_in_step);
    let stop = run(vcpu);
    (vcpu.watcher.0, vcpu.host_stack, vcpu.is_in_step) = outer;
    stop
}

/// Calls the observer for a single step, whose code does not. It gives `None` if the instruction is now to run.
fn call_for_step(vcpu: &mut Vcpu, probes: Probes) -> Option<Stop> {
    // SAFETY: `watch` has set the observer, and nothing else is using it.
    let observer = unsafe { vcpu.watcher.0?.as_mut() };
    if probes.any(Probes::FUNCTION) {
        vcpu.announced = None;
        return Some(if observer.function(vcpu) { Stop::Stepped } else { Stop::Observed });
    }
    if !announce(vcpu, observer) {
        return Some(Stop::Observed);
    }
    vcpu.announced = Some(vcpu.cpu.pc);
    None
}

/// Runs cached code, and gives the stop if that needs nothing of the cache.
///
/// # Safety
/// `code` must be a block's body, and the thread must be inside.
#[inline(always)]
unsafe fn enter(vcpu: &mut Vcpu, code: HostAddress, is_step: bool) -> Option<Stop> {
    vcpu.is_in_step = is_step;
    // SAFETY: the caller vouches for `code`.
    unsafe { (vcpu.landmarks.enter)(vcpu, code) };
    let stop = match vcpu.exit {
        exit::SYSTEM_CALL => Stop::Trap(Trap::SystemCall),
        exit::OBSERVED => Stop::Observed,
        _ => return None,
    };
    vcpu.inside.store(0, Ordering::Release);
    Some(stop)
}
