//! The calls about the guest's own process: its thread's data, signals, limits and names.

use libc::{SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGURG, SIGWINCH};
use weft_translator::guest::x86::state::{FS_BASE, GS_BASE};

use super::descriptors::MAX_DESCRIPTORS;
use super::{Answer, Call, Failure, require};
use crate::kernel::Errno;
use crate::kernel::thread_area::ThreadArea;
use crate::machine::{AccessKind, Isa, Stop, lock};

const SIGNALS: u64 = 64;

/// What a guest has asked for. It reads these back, and no handler is ever run.
#[derive(Clone, Default)]
pub(super) struct Signals {
    /// The host's `struct sigaction`, by number.
    actions: std::collections::BTreeMap<u64, [u64; 4]>,
    blocked: u64,
    stack: Option<[u64; 3]>,
}

impl Call<'_> {
    /// `arch_prctl`.
    pub(super) fn segment_base(&mut self, request: u64, value: u64) -> Answer {
        require(self.request.isa == Isa::X86_64, Errno::EINVAL)?;
        match request as u32 {
            0x1001 | 0x1002 if value >= 1 << 47 => return Err(Errno::EPERM.into()),
            0x1001 => self.state.cpu_mut().ints[GS_BASE] = value,
            0x1002 => self.state.cpu_mut().ints[FS_BASE] = value,
            0x1003 => return self.put(value, &self.state.cpu().ints[FS_BASE].to_le_bytes()),
            0x1004 => return self.put(value, &self.state.cpu().ints[GS_BASE].to_le_bytes()),
            _ => return Err(Errno::EINVAL.into()),
        }
        Ok(0)
    }

    pub(super) fn set_thread_area(&mut self, address: u64) -> Answer {
        require(self.request.isa == Isa::I386, Errno::ENOSYS)?;
        let mut area: ThreadArea = self.get(address)?;
        let is_picked = area.number == -1;
        area.set(self.state.cpu_mut())?;
        if is_picked { self.put(address, &area.number.to_le_bytes()) } else { Ok(0) }
    }

    /// Gives argument `index + 1` the `old` value of a setting, and returns the new one in argument `index`.
    fn exchange<const N: usize>(&mut self, index: usize, old: [u64; N]) -> Answer<Option<[u64; N]>> {
        let new = (self.request.arguments[index] != 0).then(|| self.structure(index)).transpose()?;
        self.fill_optional(index + 1, &old).map(|_| new)
    }

    pub(super) fn signal_action(&mut self, number: u64) -> Answer {
        let is_fixed = matches!(number as i32, SIGKILL | SIGSTOP) && self.request.arguments[1] != 0;
        require((1..=SIGNALS).contains(&number) && !is_fixed, Errno::EINVAL)?;
        let old = self.kernel().signals.actions.get(&number).copied().unwrap_or_default();
        let new = self.exchange(1, old)?;
        self.kernel().signals.actions.extend(new.map(|action| (number, action)));
        Ok(0)
    }

    pub(super) fn signal_mask(&mut self, how: u64) -> Answer {
        let old = self.kernel().signals.blocked;
        self.kernel().signals.blocked = match (self.exchange(1, [old])?, how as i32) {
            (None, _) => old,
            (Some([set]), libc::SIG_BLOCK) => old | set,
            (Some([set]), libc::SIG_UNBLOCK) => old & !set,
            (Some([set]), libc::SIG_SETMASK) => set,
            _ => return Err(Errno::EINVAL.into()),
        };
        Ok(0)
    }

    pub(super) fn signal_stack(&mut self) -> Answer {
        let old = self.kernel().signals.stack.unwrap_or([0, libc::SS_DISABLE as u64, 0]);
        self.kernel().signals.stack = self.exchange(0, old)?.or(Some(old));
        Ok(0)
    }

    /// Stops the guest, unless it ignores the signal.
    pub(super) fn raise(&mut self, number: u64) -> Answer {
        require(number <= SIGNALS, Errno::EINVAL)?;
        match (self.kernel().signals.actions.get(&number).map_or(0, |action| action[0] as usize), number as i32) {
            (libc::SIG_IGN, _) | (libc::SIG_DFL, 0 | SIGCHLD | SIGCONT | SIGURG | SIGWINCH) => Ok(0),
            (_, number) => Err(Failure::Stop(Stop::Signal(number))),
        }
    }

    /// Fills argument `index` with a resource's limits.
    pub(super) fn limits(&mut self, resource: u64, index: usize) -> Answer {
        let limit = match resource as u32 {
            libc::RLIMIT_STACK => self.state.program.loaded.layout.stack_size,
            libc::RLIMIT_NOFILE => MAX_DESCRIPTORS as u64,
            libc::RLIMIT_CORE => 0,
            _ => libc::RLIM_INFINITY,
        };
        self.fill_optional(index, &[limit; 2])
    }

    pub(super) fn system_name(&mut self, address: u64) -> Answer {
        let mut fields = [[0; 65]; 6];
        let texts = ["Linux", "weft", "6.1.0", "#1", self.request.isa.platform(), "(none)"];
        fields.iter_mut().zip(texts).for_each(|(field, text)| field[..text.len()].copy_from_slice(text.as_bytes()));
        self.put(address, fields.as_flattened())
    }

    /// `getrandom`, which may give less than was asked for.
    pub(super) fn randomize(&mut self, address: u64, length: u64) -> Answer {
        let length = length.min(1 << 25);
        require(
            length == 0 || lock(&self.state.memory).refusal(address, length, AccessKind::Write).is_none(),
            Errno::EFAULT,
        )?;
        let mut bytes = vec![0; length as usize];
        let length = rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty());
        let length = length.map_err(super::folders::from_host)?;
        self.put(address, &bytes[..length]).map(|_| length as u64)
    }
}
