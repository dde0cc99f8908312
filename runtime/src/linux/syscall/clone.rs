//! Starting and ending threads and processes. The host gets the guest's own flags, so ids, namespaces and exit behave
//! as they do natively; only the new stack and thread pointer are weft's.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use libc::{CLONE_FILES, CLONE_SETTLS, CLONE_SIGHAND, CLONE_THREAD, CLONE_VFORK, CLONE_VM};
use weft_translator::Cpu;

use super::Call;
use crate::host::stacks::{self, Stacks};
use crate::host::{self, Errno, Outcome, Sysno, ThreadStorage, address_of, heap, lock};
use crate::linux::abi::Abi;
use crate::linux::memory::pages;
use crate::linux::placement::Placed;
use crate::linux::reports::Ending;
use crate::linux::{Thread, signal, user};

const CLONE_CLEAR_SIGHAND: u64 = 1 << 32;

/// `struct clone_args`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CloneArguments {
    flags: u64,
    pidfd: u64,
    child_tid: u64,
    parent_tid: u64,
    exit_signal: u64,
    stack: u64,
    stack_size: u64,
    thread_pointer: u64,
    set_tid: u64,
    set_tid_size: u64,
    cgroup: u64,
}

/// What the guest asked for, and whether it was through `clone3`.
#[derive(Clone, Copy)]
struct Request {
    arguments: CloneArguments,
    is_new_style: bool,
}

impl Request {
    fn has(&self, flag: i32) -> bool {
        self.arguments.flags & flag as u64 != 0
    }

    /// Gives the child's registers the guest's stack and thread pointer.
    fn set_up(&self, cpu: &mut Cpu, abi: &dyn Abi) {
        cpu.ints[abi.result_register()] = 0;
        if self.arguments.stack != 0 {
            cpu.ints[abi.stack_pointer()] = self.arguments.stack.wrapping_add(self.arguments.stack_size);
        }
        if self.has(CLONE_SETTLS) {
            abi.set_thread_pointer(cpu, self.arguments.thread_pointer);
        }
    }

    /// The host's arguments, for a child that runs weft's code on `child`'s stack or else on a copy of this one.
    fn for_host(&self, child: Option<&Thread>) -> CloneArguments {
        let stack = child.map_or(0..0, |child| child.stacks.main());
        let storage = child.and_then(|child| child.storage.as_ref());
        let flags = self.arguments.flags & !(CLONE_SETTLS as u64 | CLONE_CLEAR_SIGHAND);
        CloneArguments {
            flags: flags | storage.map_or(0, |_| CLONE_SETTLS as u64),
            stack: stack.start,
            stack_size: stack.end - stack.start,
            thread_pointer: storage.map_or(0, ThreadStorage::pointer),
            ..self.arguments
        }
    }

    fn host_call(&self, host: &CloneArguments) -> (Sysno, [u64; 5]) {
        match self.is_new_style {
            true => (Sysno::clone3, [address_of(host), size_of_val(host) as u64, 0, 0, 0]),
            false => (
                Sysno::clone,
                [host.flags, host.stack + host.stack_size, host.parent_tid, host.child_tid, host.thread_pointer],
            ),
        }
    }

    /// What the child must do before it runs the guest.
    fn finish_in_child(&self, child: &mut Thread, mask: u64) {
        if self.arguments.flags & CLONE_CLEAR_SIGHAND != 0 {
            lock(&child.signals.actions).clear_handlers();
        }
        if self.has(CLONE_VM) && !self.has(CLONE_SIGHAND) {
            lock(&child.signals.actions).take_over_usual_endings();
        }
        child.set_mask(mask);
    }
}

pub(super) fn clone(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [flags, stack, parent_tid, child_tid, thread_pointer, _] = call.arguments;
    let flags = u64::from(flags as u32);
    let arguments = CloneArguments { flags, stack, parent_tid, child_tid, thread_pointer, ..Zeroable::zeroed() };
    start(thread, Request { arguments, is_new_style: false })
}

pub(super) fn fork(thread: &mut Thread, call: &mut Call) -> Outcome {
    let sharing = if call.row.number == Sysno::vfork { CLONE_VM | CLONE_VFORK } else { 0 };
    call.arguments = [(sharing | libc::SIGCHLD) as u64, 0, 0, 0, 0, 0];
    clone(thread, call)
}

pub(super) fn clone3(thread: &mut Thread, call: &mut Call) -> Outcome {
    const FIRST_SIZE: u64 = 64;
    let [address, size, ..] = call.arguments;
    let mut bytes = [0; 4096];
    user::read_bytes(address, bytes.get_mut(..size as usize).ok_or(Errno::E2BIG)?)?;
    let (known, unknown) = bytes.split_at(size_of::<CloneArguments>());
    let arguments: CloneArguments = bytemuck::pod_read_unaligned(known);
    let clears_shared_handlers = !arguments.flags & (CLONE_CLEAR_SIGHAND | CLONE_SIGHAND as u64) == 0;
    if size < FIRST_SIZE || (arguments.stack == 0) != (arguments.stack_size == 0) || clears_shared_handlers {
        return Err(Errno::EINVAL);
    }
    if unknown.iter().any(|&byte| byte != 0) {
        return Err(Errno::E2BIG);
    }
    for output in [arguments.pidfd, arguments.child_tid, arguments.parent_tid] {
        thread.process.prepare_write(pages(output, 4));
    }
    start(thread, Request { arguments, is_new_style: true })
}

fn start(thread: &mut Thread, request: Request) -> Outcome {
    // The child must have its own state before a signal reaches it.
    let mask = thread.pause_signals()?;
    let result =
        if request.has(CLONE_VM) { start_in_this_memory(thread, request, mask) } else { copy_process(thread, request) };
    match result {
        Ok(0) => request.finish_in_child(thread, mask),
        _ => thread.set_mask(mask),
    }
    result
}

fn copy_process(thread: &mut Thread, request: Request) -> Outcome {
    let process = thread.process;
    // Each would see the descriptors that the other opens on it.
    if request.has(CLONE_FILES) {
        process.leave_disk_cache();
    }
    let host_arguments = request.for_host(None);
    let (number, arguments) = request.host_call(&host_arguments);
    let identity = thread.identity.next(false);
    // The child has no other thread to finish with these, so none may be half changed.
    let mut translator = process.translator.lock();
    let others = (lock(&thread.signals.actions), lock(&process.exited_threads), lock(&stacks::SPARE));
    // SAFETY: the child gets a copy of everything, and goes on from here.
    let child = heap::while_idle(|| unsafe { host::system_call(number, arguments) })?;
    drop(others);
    if child == 0 {
        translator.after_fork(&thread.vcpu);
        translator.memory().tools.begin_process(&thread.hidden);
        super::memory::after_fork(thread, &mut translator);
        drop(translator);
        process.running_threads.store(1, Ordering::Relaxed);
        process.lodgers.forget();
        (thread.is_counted, thread.identity) = (true, identity);
        while thread.take_held_signal(u64::MAX).is_some() {}
        request.set_up(&mut thread.vcpu.cpu, process.abi);
    }
    Ok(child)
}

/// What a new thread starts from.
struct Birth {
    thread: *mut Thread,
    request: Request,
    mask: u64,
}

unsafe extern "C" fn run_child(birth: u64) -> ! {
    // SAFETY: the parent has given this thread the box, and the `Thread` lives until this thread is gone.
    let Birth { thread, request, mask } = *unsafe { Box::from_raw(birth as *mut Birth) };
    // SAFETY: as above.
    let thread = unsafe { &mut *thread };
    thread.bind();
    request.finish_in_child(thread, mask);
    thread.run()
}

fn start_in_this_memory(parent: &mut Thread, request: Request, mask: u64) -> Outcome {
    let process = parent.process;
    lock(&process.exited_threads).retain(|thread| thread.gone.load(Ordering::Acquire) == 0);
    let actions = match request.has(CLONE_SIGHAND) {
        true => parent.signals.actions.clone(),
        false => Arc::new(Mutex::new(lock(&parent.signals.actions).clone())),
    };
    let mut signals = signal::State::new(actions);
    if request.has(CLONE_VFORK) {
        signals.alternate_stack = parent.signals.alternate_stack;
    }
    let hidden = if request.has(CLONE_FILES) { parent.hidden.clone() } else { Arc::new((*parent.hidden).clone()) };
    let mut child = Thread::placed(process, parent.vcpu.duplicate(), Stacks::new()?, signals, hidden)?;
    child.storage = Some(ThreadStorage::new());
    child.is_counted = request.has(CLONE_THREAD) && parent.is_counted;
    child.identity = parent.identity.next(request.has(CLONE_THREAD));
    child.is_freed_by_parent = request.has(CLONE_VFORK);
    request.set_up(&mut child.vcpu.cpu, process.abi);
    let counted = usize::from(child.is_counted);
    process.running_threads.fetch_add(counted, Ordering::Relaxed);

    let host_arguments = request.for_host(Some(&child));
    let (number, arguments) = request.host_call(&host_arguments);
    let child = std::ptr::from_mut(child.leak());
    let birth = Box::into_raw(Box::new(Birth { thread: child, request, mask }));
    Thread::block_every_signal();
    // SAFETY: the child has its own stack and storage.
    let clone = || unsafe { host::clone_onto(number, arguments, run_child, birth as u64) };
    let result = if request.has(CLONE_VFORK) && parent.is_counted { process.lodgers.host(clone) } else { clone() };
    if result.is_err() {
        // SAFETY: there is no child to take the box.
        drop(unsafe { Box::from_raw(birth) });
        process.running_threads.fetch_sub(counted, Ordering::Relaxed);
    }
    if result.is_err() || request.has(CLONE_VFORK) {
        // SAFETY: the child has left this address space, or never was in it.
        let child = unsafe { Placed::reclaim(child) };
        process.translator.lock().detach(&child.vcpu);
    }
    result
}

pub(super) fn unshare(thread: &mut Thread, call: &mut Call) -> Outcome {
    call.pass(thread)?;
    if call.arguments[0] & CLONE_FILES as u64 != 0 {
        thread.hidden = Arc::new((*thread.hidden).clone());
    }
    Ok(0)
}

pub(super) fn exit_thread(thread: &mut Thread, call: &mut Call) -> Outcome {
    // A signal that this thread has taken from the process's queue must not die with it.
    thread.pause_signals()?;
    Thread::block_every_signal();
    let process = thread.process;
    if thread.is_counted && process.running_threads.fetch_sub(1, Ordering::Relaxed) == 1 {
        thread.finish_reports(Ending::Exit(call.arguments[0] as i32));
    } else if let Some(debugger) = thread.debugger() {
        debugger.leave(thread);
    }
    process.translator.lock().detach(&thread.vcpu);
    if !thread.is_freed_by_parent {
        // SAFETY: every thread is leaked, and this one is not freed until `gone` is set.
        lock(&process.exited_threads).push(unsafe { Placed::reclaim(thread) });
    }
    // SAFETY: signals are blocked.
    unsafe { host::exit_thread(&thread.gone, call.arguments[0]) }
}

pub(super) fn exit_process(thread: &mut Thread, call: &mut Call) -> Outcome {
    thread.finish_reports(Ending::Exit(call.arguments[0] as i32));
    thread.save_translations();
    thread.ending(|| host::exit(call.arguments[0] as i32))
}
