//! The calls and commands that a translator cannot honour. docs/compatibility.md gives the reasons.

use super::Request;
use super::names::Name;
use crate::elf::Isa;
use crate::kernel::{Errno, Sysno};

/// Whom a refusal is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Guests {
    All,
    /// Those on `jit` and `interp`.
    Lifted,
    /// Those whose ABI is not the host's.
    Foreign,
    I386,
}

struct Refusal {
    guests: Guests,
    number: Sysno,
    /// Empty, if the whole call is refused.
    command: Name<34>,
    errno: Errno,
}

macro_rules! refusals {
    ($($guests:ident $errno:ident: $($call:ident $(($command:ident))?),*;)*) => {
        &[$($(Refusal {
            guests: Guests::$guests,
            number: Sysno::$call,
            command: Name::new(concat!("" $(, stringify!($command))?)),
            errno: Errno::$errno,
        }),*),*]
    };
}

const REFUSALS: &[Refusal] = refusals! {
    All ENOSYS: rseq, map_shadow_stack, uprobe, uretprobe;
    All EINVAL: prctl(PR_SET_SYSCALL_USER_DISPATCH), arch_prctl(ARCH_ENABLE_TAGGED_ADDR), arch_prctl(ARCH_SHSTK_ENABLE);
    All EOPNOTSUPP: arch_prctl(ARCH_REQ_XCOMP_PERM);
    All ENODEV: arch_prctl(ARCH_SET_CPUID);
    Lifted ENOSPC: pkey_alloc;
    Lifted ENOSYS: modify_ldt, iopl, ioperm;
    Foreign EINVAL: seccomp(SECCOMP_SET_MODE_STRICT), seccomp(SECCOMP_SET_MODE_FILTER), prctl(PR_SET_SECCOMP);
    Foreign EIO: ptrace(PTRACE_PEEKUSER), ptrace(PTRACE_POKEUSER), ptrace(PTRACE_GETREGS), ptrace(PTRACE_SETREGS),
        ptrace(PTRACE_GETFPREGS), ptrace(PTRACE_SETFPREGS), ptrace(PTRACE_GETREGSET), ptrace(PTRACE_SETREGSET);
    I386 ENOSYS: io_uring_setup, io_uring_enter, io_uring_register;
};

/// Whether some use of a call is refused.
pub fn is_ever_refused(number: Sysno) -> bool {
    static NUMBERS: [bool; super::NUMBERS] = {
        let (mut numbers, mut index) = ([false; _], 0);
        while index < REFUSALS.len() {
            numbers[REFUSALS[index].number.id() as usize] = true;
            index += 1;
        }
        numbers
    };
    NUMBERS[number.id() as usize]
}

/// The answer to a request that is refused. `is_lifted` says whether the guest's code runs as bytecode.
pub fn refusal(request: &Request, is_lifted: bool) -> Option<Errno> {
    let number = request.row.ok().map(|row| row.number).filter(|&number| is_ever_refused(number))?;
    let command = request.command().map(|(_, entry)| entry.name);
    let applies = |refusal: &&Refusal| {
        let is_for_guest = match refusal.guests {
            Guests::All => true,
            Guests::Lifted => is_lifted,
            Guests::Foreign => request.isa != Isa::X86_64,
            Guests::I386 => request.isa == Isa::I386,
        };
        is_for_guest
            && refusal.number == number
            && (refusal.command.as_str().is_empty() || command == Some(refusal.command))
    };
    REFUSALS.iter().find(applies).map(|refusal| refusal.errno)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::kernel::table::{Argument, Row};

    #[test]
    fn the_docs_list_exactly_what_is_refused() {
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/compatibility.md")).unwrap();
        let mut listed = BTreeSet::new();
        let table = page.lines().skip_while(|line| !line.starts_with("| Refused | ")).skip(2);
        for line in table.take_while(|line| line.starts_with('|')) {
            let [_, calls, guests, errno, reason, _] = line.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
                panic!("{line} does not have four columns");
            };
            assert!(!reason.is_empty(), "{calls} has no reason");
            // A call's commands are listed together, as `call(FIRST, SECOND)`.
            for call in calls.split('`').skip(1).step_by(2) {
                let (name, commands) = call.trim_end_matches(')').split_once('(').unwrap_or((call, ""));
                listed.extend(commands.split(", ").map(|command| [name, command, guests, errno.trim_matches('`')]));
            }
        }
        let refused = REFUSALS.iter().map(|refusal| {
            let guests = match refusal.guests {
                Guests::All => "All",
                Guests::Lifted => "`jit`, `interp`",
                Guests::Foreign => "AArch64, i386",
                Guests::I386 => "i386",
            };
            [refusal.number.name(), refusal.command.as_str(), guests, refusal.errno.name().unwrap()]
        });
        assert_eq!(listed, refused.collect());
    }

    #[test]
    fn each_refused_command_is_one_that_its_call_has() {
        for refusal in REFUSALS.iter().filter(|refusal| !refusal.command.as_str().is_empty()) {
            let Argument::Named(names) = Row::numbered(refusal.number.id() as usize).unwrap().arguments[0] else {
                panic!("{} takes no command", refusal.number);
            };
            assert!(names.vocabulary().choices.iter().any(|entry| entry.name == refusal.command));
        }
    }
}
