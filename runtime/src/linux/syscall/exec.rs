//! `execve`, which starts a new weft on the new program.
//!
//! Everything that the kernel would refuse is found here, while an error can still be returned. The new weft then
//! inherits the program as an open file, so it runs the very file that was checked.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, O_NOCTTY, O_NONBLOCK};

use super::Call;
use crate::host::{Errno, Outcome, Sysno, address_of, errno, system_call};
use crate::linux::descriptors::set_close_on_exec;
use crate::linux::process::Process;
use crate::linux::procfs::open_at;
use crate::linux::program::{Executable, Program, Refusal};
use crate::linux::{Role, Thread, user};

/// More pointers than this cannot fit the kernel's limit on arguments.
const MAX_ARGUMENTS: usize = (6 << 20) / 8;

/// The argument list for the new weft.
#[derive(Default)]
pub struct ExecArguments {
    strings: Vec<CString>,
    pointers: Vec<u64>,
}

fn text(bytes: impl Into<Vec<u8>>) -> CString {
    CString::new(bytes).expect("paths and numbers hold no zero byte")
}

/// Opens the file that an `execveat` names.
fn open(directory: u64, path: &CStr, flags: i32) -> Outcome<File> {
    const READING: i32 = O_NONBLOCK | O_NOCTTY;
    if !path.is_empty() || flags & AT_EMPTY_PATH == 0 {
        return open_at(directory, path, READING | if flags & AT_SYMLINK_NOFOLLOW == 0 { 0 } else { libc::O_NOFOLLOW });
    }
    // SAFETY: the call only asks.
    unsafe { system_call(Sysno::fcntl, [directory, libc::F_GETFD as u64]) }?;
    // The descriptor may be one that cannot be read, so opening it afresh comes first.
    open_at(AT_FDCWD as u64, &text(format!("/proc/self/fd/{}", directory as i32)), READING).or_else(|_| {
        // SAFETY: the descriptor was just found to be open.
        unsafe { BorrowedFd::borrow_raw(directory as i32) }.try_clone_to_owned().map(File::from).map_err(errno)
    })
}

/// Whether the kernel would give the program other credentials, which it cannot do for one that weft loads.
fn changes_credentials(program: &Program) -> bool {
    let metadata = &program.main.executable.metadata;
    // SAFETY: the calls only ask.
    let ask = |number, argument| unsafe { system_call(number, [argument, 0, 0, 0, 0]) }.unwrap_or_default();
    let has = |bits| metadata.mode() & bits == bits;
    (has(libc::S_ISUID) && u64::from(metadata.uid()) != ask(Sysno::geteuid, 0)
        || has(libc::S_ISGID | libc::S_IXGRP) && u64::from(metadata.gid()) != ask(Sysno::getegid, 0))
        && ask(Sysno::prctl, libc::PR_GET_NO_NEW_PRIVS as u64) == 0
}

pub(super) fn execute(thread: &mut Thread, call: &mut Call) -> Outcome {
    let index = call.path_index();
    let (directory, flags) = (call.directory_of(index), if index == 0 { 0 } else { call.arguments[4] as i32 });
    if flags & !(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) != 0 {
        return Err(Errno::EINVAL);
    }
    let file = match check(thread.process, directory, call.arguments[index], flags)? {
        Some(file) => file,
        None => {
            thread.exec_arguments.strings.extend(call.paths.iter_mut().filter_map(Option::take));
            return thread.with_true_signal_state(|| call.pass(thread));
        }
    };
    let name = program_name(directory, &user::read_path(call.original[index])?);
    call.paths = [None, None];
    list_arguments(thread, &file, name, call.arguments[index + 1])?;

    let inherited = || [Role::Report, Role::Weft].into_iter().filter_map(|role| thread.hidden.get(role));
    thread.finish_reports();
    inherited().chain([file.as_raw_fd()]).for_each(|descriptor| set_close_on_exec(descriptor, false));
    let result = thread.with_true_signal_state(|| start_weft(thread, call.arguments[index + 2]));
    inherited().for_each(|descriptor| set_close_on_exec(descriptor, true));
    result
}

/// Returns the file if weft can run it, and `None` if only the kernel may be able to.
fn check(process: &Process, directory: u64, path: u64, flags: i32) -> Outcome<Option<File>> {
    if process.settings.options.is_empty() {
        return Ok(None);
    }
    let path = user::read_path(path)?;
    let checked = open(directory, &path, flags).map_err(Executable::refusal).and_then(|file| {
        let copy = file.try_clone().map_err(|error| Refusal::Open(errno(error)))?;
        Ok((file, Program::resolve(Executable::check(copy)?, process.settings.root.as_ref())?))
    });
    let (file, program) = match checked {
        Ok(checked) => checked,
        Err(refusal) => return refusal.errno().map_or(Ok(None), Err),
    };
    // A script's interpreter opens it by a name under /dev/fd, which would be gone.
    // SAFETY: the call only asks.
    let closes = || unsafe { system_call(Sysno::fcntl, [directory, libc::F_GETFD as u64]) } == Ok(1);
    if !program.script_arguments.is_empty() && is_relative_to_descriptor(directory, &path) && closes() {
        return Err(Errno::ENOENT);
    }
    Ok((!changes_credentials(&program)).then_some(file))
}

fn is_relative_to_descriptor(directory: u64, path: &CStr) -> bool {
    directory as i32 != AT_FDCWD && !path.to_bytes().starts_with(b"/")
}

/// The name that the kernel would give the new program in `AT_EXECFN`.
fn program_name(directory: u64, path: &CStr) -> CString {
    if !is_relative_to_descriptor(directory, path) {
        return path.into();
    }
    let slash = if path.is_empty() { "" } else { "/" };
    text([format!("/dev/fd/{}{slash}", directory as i32).as_bytes(), path.to_bytes()].concat())
}

fn list_arguments(thread: &mut Thread, file: &File, name: CString, guest_list: u64) -> Outcome<()> {
    let [report, weft] = [Role::Report, Role::Weft].map(|role| thread.hidden.get(role).unwrap_or(-1));
    let ExecArguments { strings, pointers } = &mut thread.exec_arguments;
    *strings = vec![text(format!("--inherit={},{report},{weft}", file.as_raw_fd())), c"--".into(), name];
    *pointers = thread.process.settings.options.iter().chain(&*strings).map(|it| address_of(it.as_c_str())).collect();
    let own = pointers.len();
    while guest_list != 0
        && let pointer @ 1.. = user::read(guest_list.wrapping_add((pointers.len() - own) as u64 * 8))?
    {
        if pointers.len() == MAX_ARGUMENTS {
            return Err(Errno::E2BIG);
        }
        pointers.push(pointer);
    }
    // The kernel gives a program with no arguments an empty one.
    if pointers.len() == own {
        pointers.push(address_of(c""));
    }
    pointers.push(0);
    Ok(())
}

fn start_weft(thread: &Thread, environment: u64) -> Outcome {
    let arguments = thread.exec_arguments.pointers.as_ptr() as u64;
    if let Some(weft) = thread.hidden.get(Role::Weft) {
        return thread
            .call(Sysno::execveat, [weft as u64, address_of(c""), arguments, environment, AT_EMPTY_PATH as u64]);
    }
    match thread.call(Sysno::execve, [address_of(c"/proc/self/exe"), arguments, environment]) {
        Err(Errno::ENOENT) => {
            thread.call(Sysno::execve, [address_of(thread.process.weft_path.as_c_str()), arguments, environment])
        }
        other => other,
    }
}

/// Keeps weft's own file within reach before the guest moves to where neither it nor /proc may be.
pub(super) fn change_root(thread: &mut Thread, call: &mut Call) -> Outcome {
    let open = |path| open_at(AT_FDCWD as u64, path, libc::O_PATH);
    if thread.hidden.get(Role::Weft).is_none()
        && let Ok(weft) = open(c"/proc/self/exe").or_else(|_| open(&thread.process.weft_path))
    {
        thread.hidden.keep(Role::Weft, &weft);
        thread.process.review_direct_calls(&thread.hidden);
    }
    call.pass(thread)
}
