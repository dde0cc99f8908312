//! A guest's clocks, and its waits.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use super::{Answer, Call, Failure, require};
use crate::kernel::Errno;

/// How often a sleeping guest looks for an interrupt.
const NAP: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub(super) struct Clocks {
    start: Instant,
    /// The sleep that has taken no time.
    skipped: Duration,
    /// How much of a wait had passed when it was interrupted. The call is made again.
    waited: Duration,
}

impl Default for Clocks {
    fn default() -> Self {
        Self { start: Instant::now(), skipped: Duration::ZERO, waited: Duration::ZERO }
    }
}

impl Call<'_> {
    /// Every clock but that of the day counts from the guest's start.
    pub(super) fn now(&mut self, clock: u64) -> Answer<Duration> {
        let clocks = &self.kernel().clocks;
        Ok(match clock as i32 {
            libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE | libc::CLOCK_TAI => {
                SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_add(clocks.skipped)
            }
            libc::CLOCK_PROCESS_CPUTIME_ID | libc::CLOCK_THREAD_CPUTIME_ID => clocks.start.elapsed(),
            ..=libc::CLOCK_BOOTTIME if clock as i32 > 0 => clocks.start.elapsed().saturating_add(clocks.skipped),
            _ => return Err(Errno::EINVAL.into()),
        })
    }

    /// The `timespec` of argument `index`, as a time from now if it is a deadline on a clock.
    pub(super) fn timeout(&mut self, index: usize, deadline_on: Option<u64>) -> Answer<Option<Duration>> {
        if self.request.arguments[index] == 0 {
            return Ok(None);
        }
        let [seconds, nanoseconds] = self.structure(index)?;
        require(seconds as i64 >= 0 && nanoseconds < 1_000_000_000, Errno::EINVAL)?;
        let time = Duration::new(seconds, nanoseconds as u32);
        let Some(clock) = deadline_on else { return Ok(Some(time)) };
        self.kernel().clocks.waited = Duration::ZERO;
        Ok(Some(time.saturating_sub(self.now(clock)?)))
    }

    /// Lets `time` pass. Under fuel only the guest's clocks move, so that fuel bounds a run. With no other thread or
    /// signal to end it, a wait that has no limit is a deadlock.
    pub(super) fn wait(&mut self, time: Option<Duration>) -> Answer {
        let (has_fuel, clocks) = (self.state.has_fuel, &mut self.kernel().clocks);
        let (time, before, start) = (time.ok_or(Errno::EDEADLK)?, std::mem::take(&mut clocks.waited), Instant::now());
        if has_fuel {
            clocks.skipped = clocks.skipped.saturating_add(time.saturating_sub(before));
            return Ok(0);
        }
        while let Some(left) = time.checked_sub(before + start.elapsed()).filter(|left| !left.is_zero()) {
            if self.state.vcpu().interrupt_flag().swap(0, Ordering::Relaxed) != 0 {
                self.kernel().clocks.waited = before + start.elapsed();
                return Err(Failure::Stop(crate::Stop::Interrupted));
            }
            std::thread::sleep(left.min(NAP));
        }
        Ok(0)
    }

    pub(super) fn futex(&mut self, address: u64, operation: u64, expected: u64) -> Answer {
        let is_real = operation as i32 & libc::FUTEX_CLOCK_REALTIME != 0;
        let deadline_on = match operation as i32 & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME) {
            libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET | libc::FUTEX_REQUEUE => return Ok(0),
            libc::FUTEX_WAIT => None,
            libc::FUTEX_WAIT_BITSET => Some(if is_real { libc::CLOCK_REALTIME } else { libc::CLOCK_MONOTONIC } as u64),
            _ => return Err(Errno::ENOSYS.into()),
        };
        require(self.get::<u32>(address)? == expected as u32, Errno::EAGAIN)?;
        let timeout = self.timeout(3, deadline_on)?;
        self.wait(timeout).and(Err(Errno::ETIMEDOUT.into()))
    }
}
