//! `-g PORT`: stops and starts the guest's threads for GDB. A thread of weft's own speaks the protocol.
//!
//! When one thread stops, all do. One that is in a system call counts as stopped, and waits when the call returns, so no
//! signal is needed and the guest sees no call fail.

mod connection;
mod registers;
mod server;
mod target;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

pub use connection::accept;
use weft_translator::{GuestAddress, Stop};

use crate::host::{Outcome, Sysno, lock, system_call};
use crate::linux::{Hidden, Role, Thread};

/// What GDB wants of a thread.
#[derive(Clone, Copy, Default, PartialEq)]
enum Order {
    #[default]
    Stay,
    Continue,
    Step,
}

/// Why the guest has stopped.
#[derive(Clone, Copy, PartialEq)]
enum Event {
    Breakpoint,
    Stepped,
    Signal(i32),
    Exited(i32),
    Killed(i32),
}

struct Member {
    thread: *mut Thread,
    id: usize,
    order: Order,
    /// Whether it may be running guest code.
    is_running: bool,
    /// What it has yet to report, once it has dealt with its last stop.
    pending: Option<Event>,
    /// The signal that GDB has told it to go on with.
    signal: Option<i32>,
    /// A signal of GDB's that is on its way to it, and is not to be reported.
    expected: Option<i32>,
}

// SAFETY: a thread leaves the list before it is freed, and the server uses its registers only while it runs no guest code.
unsafe impl Send for Member {}

#[derive(Default)]
struct State {
    members: Vec<Member>,
    /// The order for a thread that GDB does not know yet.
    order: Order,
    /// The stop that the server is to report, and its thread's id.
    event: Option<(usize, Event)>,
}

impl State {
    fn member(&mut self, thread: &Thread) -> &mut Member {
        let known = self.members.iter().position(|member| std::ptr::eq(member.thread, thread));
        let index = known.unwrap_or_else(|| {
            // SAFETY: the call only asks.
            let id = unsafe { system_call(Sysno::gettid, []) }.unwrap_or(1) as usize;
            let (thread, order) = (std::ptr::from_ref(thread).cast_mut(), self.order);
            self.members.push(Member {
                thread,
                id,
                order,
                is_running: false,
                pending: None,
                signal: None,
                expected: None,
            });
            self.members.len() - 1
        });
        &mut self.members[index]
    }

    fn order_all(&mut self, order: Order) {
        self.order = order;
        self.members.iter_mut().for_each(|member| member.order = order);
    }
}

#[derive(Default)]
pub struct Debugger {
    state: Mutex<State>,
    changed: Condvar,
    /// Translation reads these, so no other lock is taken under this one.
    breakpoints: Mutex<BTreeSet<GuestAddress>>,
}

static DEBUGGER: OnceLock<Debugger> = OnceLock::new();
static IS_ATTACHED: AtomicBool = AtomicBool::new(false);

/// The debugger, while GDB is connected to this process.
#[inline]
pub fn attached() -> Option<&'static Debugger> {
    if IS_ATTACHED.load(Ordering::Relaxed) { DEBUGGER.get() } else { None }
}

/// Starts the server on the connection that the first `thread` holds. If `follows_exec`, GDB has been waiting there.
pub fn start(thread: &mut Thread, follows_exec: bool) -> Outcome<()> {
    let debugger = DEBUGGER.get_or_init(Debugger::default);
    lock(&debugger.state).member(thread);
    IS_ATTACHED.store(true, Ordering::Relaxed);
    thread.start_assistant(Box::new(move |own| server::serve(debugger, own, follows_exec)))
}

/// Lets the child of a fork run free. It has no server, and may have copied the debugger's locks while they were held.
pub fn forget(hidden: &Hidden) {
    if IS_ATTACHED.swap(false, Ordering::Relaxed) {
        hidden.adopt(Role::Debugger, -1);
    }
}

impl Debugger {
    pub fn has_breakpoint(&self, address: GuestAddress) -> bool {
        lock(&self.breakpoints).contains(&address)
    }

    fn wait_while<'a>(
        &self,
        state: MutexGuard<'a, State>,
        condition: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'a, State> {
        self.changed.wait_while(state, condition).unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_for_order(&self, thread: &Thread) -> MutexGuard<'_, State> {
        self.wait_while(lock(&self.state), |state| state.member(thread).order == Order::Stay)
    }

    /// Stops every thread for `event`, unless it has lost its point while another thread's was being looked at.
    fn report(&self, thread: &Thread, event: Event) {
        let pc = thread.vcpu.cpu.pc;
        let mut state = self.wait_for_order(thread);
        let Member { id, order, .. } = *state.member(thread);
        let is_current = match event {
            Event::Breakpoint => thread.vcpu.cpu.pc == pc && self.has_breakpoint(pc),
            Event::Stepped => order == Order::Step,
            _ => attached().is_some(),
        };
        if is_current {
            state.order_all(Order::Stay);
            state.event = Some((id, event));
            self.changed.notify_all();
        }
    }

    /// Waits until `thread` may run guest code, and says whether that is to be one instruction.
    pub fn before_run(&self, thread: &mut Thread) -> bool {
        let pending = lock(&self.state).member(thread).pending.take();
        pending.into_iter().for_each(|event| self.report(thread, event));
        let mut state = self.wait_for_order(thread);
        let member = state.member(thread);
        if let Some(signal) = member.signal.take() {
            member.expected = Some(signal);
            // SAFETY: the call sends this thread a signal.
            let _ = unsafe { system_call(Sysno::tkill, [member.id as u64, signal as u64]) };
        }
        member.is_running = true;
        member.order == Order::Step
    }

    pub fn after_run(&self, thread: &Thread, stop: Stop, was_step: bool) {
        let mut state = lock(&self.state);
        let member = state.member(thread);
        member.is_running = false;
        member.pending = match stop {
            Stop::Observed => self.has_breakpoint(thread.vcpu.cpu.pc).then_some(Event::Breakpoint),
            Stop::Interrupted => None,
            _ => was_step.then_some(Event::Stepped),
        };
        self.changed.notify_all();
    }

    /// Shows GDB a signal that `thread` is about to take. Says whether it is still to take it.
    pub fn lets_through(&self, thread: &Thread, signal: i32) -> bool {
        if lock(&self.state).member(thread).expected.take_if(|expected| *expected == signal).is_some() {
            return true;
        }
        self.report(thread, Event::Signal(signal));
        let mut state = self.wait_for_order(thread);
        let member = state.member(thread);
        member.pending = None;
        member.signal.take_if(|wanted| *wanted == signal).is_some() || attached().is_none()
    }

    /// Forgets a thread that is about to end.
    pub fn leave(&self, thread: &Thread) {
        let mut state = self.wait_for_order(thread);
        state.members.retain(|member| !std::ptr::eq(member.thread, thread));
        // GDB may have let only this one run, and would wait for ever.
        if state.members.iter().all(|member| member.order == Order::Stay) {
            state.order_all(Order::Continue);
            self.changed.notify_all();
        }
    }

    /// Tells GDB that the process is about to exit with a status, or else to die of a signal.
    pub fn end(&self, thread: &Thread, status: Result<i32, i32>) {
        self.report(thread, status.map_or_else(Event::Killed, Event::Exited));
        drop(self.wait_for_order(thread));
    }

    /// Waits until the guest is not stopped, as it must not be when its server is lost to `execve`.
    pub fn wait_until_running(&self, thread: &Thread) {
        drop(self.wait_for_order(thread));
    }
}
