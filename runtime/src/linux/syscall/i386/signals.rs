//! The calls from when there were 32 signals.

use super::{Call, Number};
use crate::host::{Outcome, Sysno, address_of, address_of_mut};
use crate::linux::signal::{Action, SET_SIZE};
use crate::linux::{Thread, user};

pub(super) fn set_handler(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [signal, handler, ..] = call.arguments;
    let new = Action { handler, flags: u64::from((libc::SA_RESETHAND | libc::SA_NODEFER) as u32), ..Action::default() };
    let mut old = Action::default();
    call.forward(thread, Sysno::rt_sigaction, [signal, address_of(&new), address_of_mut(&mut old), SET_SIZE])?;
    Ok(old.handler)
}

/// The newer call has the size of a set after the same arguments.
pub(super) fn add_set_size(thread: &mut Thread, call: &mut Call) -> Outcome {
    call.arguments[call.row.arguments().count()] = SET_SIZE;
    Call::handle(thread, call)
}

/// Setting the mask leaves the later signals as they are.
pub(super) fn change_mask(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [how, new, ..] = call.arguments;
    if how == libc::SIG_SETMASK as u64 && new != 0 {
        let later = thread.change_mask(libc::SIG_BLOCK, 0)? >> 32 << 32;
        thread.write(new, &(user::read::<u64>(new)? | later))?;
    }
    add_set_size(thread, call)
}

pub(super) fn exchange_mask(thread: &mut Thread, call: &mut Call) -> Outcome {
    let how = if call.is(Number::ssetmask) { libc::SIG_SETMASK } else { libc::SIG_BLOCK };
    thread.change_mask(how, call.arguments[0] as i32 as u64)
}

pub(super) fn suspend(thread: &mut Thread, call: &mut Call) -> Outcome {
    let mask = call.arguments[2];
    call.forward(thread, Sysno::rt_sigsuspend, [address_of(&mask), SET_SIZE])
}
