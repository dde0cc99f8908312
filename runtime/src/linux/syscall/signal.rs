//! Calls on signal actions, masks and stacks.

use super::{Call, JUST_RETURN};
use crate::host::{Errno, Outcome, Sysno, address_of_mut, lock};
use crate::linux::signal::{Action, AlternateStack, SET_SIZE, bit};
use crate::linux::{Thread, user};

fn check_set_size(size: u64) -> Outcome<()> {
    if size == SET_SIZE { Ok(()) } else { Err(Errno::EINVAL) }
}

pub(super) fn set_action(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [signal, new, old, size, ..] = call.arguments;
    check_set_size(size)?;
    let new: Option<Action> = user::read_optional(new)?;
    // A signal that has already arrived belongs to the old action.
    if thread.is_interrupted() {
        return Err(Errno::ERESTARTSYS);
    }
    let mut actions = lock(&thread.signals.actions);
    let previous = match new {
        Some(new) => actions.set(signal as i32, new)?,
        None => actions.get(signal as i32)?,
    };
    let handles_faults = actions.handles_faults();
    drop(actions);
    if new.is_some_and(|new| new.is_ignored()) {
        thread.take_held_signal(bit(signal as i32));
    }
    if handles_faults {
        thread.process.translator.lock().set_precise_faults(true);
    }
    thread.write_optional(old, &previous).map(|()| 0)
}

pub(super) fn set_mask(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [how, new, old, size, ..] = call.arguments;
    check_set_size(size)?;
    let (how, set) = user::read_optional(new)?.map_or((libc::SIG_BLOCK, 0), |set| (how as i32, set));
    let previous = thread.change_mask(how, set)?;
    thread.write_optional(old, &previous).map(|()| 0)
}

pub(super) fn finish_handler(thread: &mut Thread, _: &mut Call) -> Outcome {
    thread.return_from_handler();
    Err(JUST_RETURN)
}

pub(super) fn pending(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [address, size, ..] = call.arguments;
    let mut set = 0_u64;
    thread.call(Sysno::rt_sigpending, [address_of_mut(&mut set), size])?;
    thread.write_bytes(address, &(set | thread.held_signals()).to_le_bytes()[..size as usize]).map(|()| 0)
}

pub(super) fn accept(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [set, info, _, size, ..] = call.arguments;
    check_set_size(size)?;
    match thread.take_held_signal(user::read(set)?) {
        Some(held) => thread.write_optional(info, &held).map(|()| held.number as u64),
        None => call.pass(thread),
    }
}

pub(super) fn set_stack(thread: &mut Thread, call: &mut Call) -> Outcome {
    let abi = thread.process.abi;
    let stack_pointer = thread.vcpu.cpu.ints[abi.stack_pointer()];
    let previous = thread.signals.alternate_stack.status(stack_pointer);
    if let Some(new) = user::read_optional::<AlternateStack>(call.arguments[0])? {
        thread.signals.alternate_stack.set(new, stack_pointer, abi.least_signal_stack())?;
    }
    thread.write_optional(call.arguments[1], &previous).map(|()| 0)
}

/// Makes a call that waits with another mask in force. A handler that ends the wait starts from that mask.
pub(super) fn wait_with_mask(thread: &mut Thread, call: &mut Call) -> Outcome {
    const IORING_ENTER_EXT_ARG: u64 = 8;
    let arguments = call.arguments;
    let through = |pointer| user::read(pointer).unwrap_or(0);
    let address = match call.row.number {
        Sysno::rt_sigsuspend => arguments[0],
        Sysno::ppoll => arguments[3],
        Sysno::pselect6 | Sysno::io_pgetevents if arguments[5] != 0 => through(arguments[5]),
        Sysno::pselect6 | Sysno::io_pgetevents => 0,
        Sysno::io_uring_enter if arguments[3] & IORING_ENTER_EXT_ARG != 0 => through(arguments[4]),
        _ => arguments[4],
    };
    let mask = user::read_optional::<u64>(address).unwrap_or_default();
    let result = match mask {
        Some(mask) if thread.held_signals() & !mask != 0 && !thread.is_interrupted() => {
            thread.request_delivery();
            Err(Errno::EINTR)
        }
        _ => call.pass(thread),
    };
    if result == Err(Errno::EINTR) && thread.is_interrupted() {
        thread.signals.temporary_mask = mask;
    }
    result
}
