//! The small Linux that a machine's guest sees.

use super::{Error, Isa, Machine, Stop, SystemCall};

/// The state of a guest's Linux. A snapshot shares it, so a change starts with `Arc::make_mut`.
#[derive(Clone)]
pub(super) struct Kernel;

/// What a system call comes to.
pub(super) enum Reply {
    /// Its result, or a negated error number.
    Value(i64),
    /// The guest stops at the call.
    Stop(Stop),
}

impl<T> Machine<T> {
    /// Makes a system call that no hook has answered.
    pub(super) fn linux_call(&mut self, call: SystemCall) -> Result<Reply, Error> {
        Ok(match (self.isa(), call.number) {
            (Isa::X86_64, 60 | 231) | (Isa::Aarch64, 93 | 94) | (Isa::I386, 1 | 252) => {
                Reply::Stop(Stop::Exit(call.arguments[0] as i32))
            }
            _ => Reply::Value((-libc::ENOSYS).into()),
        })
    }
}
