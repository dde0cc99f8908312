//! `execve`, which starts a new weft on the new program.
//!
//! Everything that the kernel would refuse is found here, while an error can still be returned. The new weft then
//! inherits the program as an open file, so it runs the very file that was checked. If the guest has left
//! too few descriptors for that, another thread does the checking, and the new weft gets the file's path.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, O_NOCTTY, O_NONBLOCK};

use super::Call;
use crate::host::{Errno, Outcome, Sysno, address_of, errno, files, system_call, user_id};
use crate::linux::descriptors::set_close_on_exec;
use crate::linux::process::Process;
use crate::linux::procfs::{self, open_at};
use crate::linux::program::{Executable, Program, Refusal};
use crate::linux::reports::Ending;
use crate::linux::{Role, Thread, user};

/// The flag that asks only whether the file could be executed.
const AT_EXECVE_CHECK: i32 = 0x10000;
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
    open_at(AT_FDCWD as u64, &text(format!("/proc/thread-self/fd/{}", directory as i32)), READING).or_else(|_| {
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
    let question = [program.main.executable.file.as_raw_fd() as u64, address_of(c"security.capability"), 0, 0];
    // SAFETY: so does this one.
    let has_capabilities = unsafe { system_call(Sysno::fgetxattr, question) }.is_ok();
    (has_capabilities && user_id() != 0
        || has(libc::S_ISUID) && metadata.uid() != user_id()
        || has(libc::S_ISGID | libc::S_IXGRP) && u64::from(metadata.gid()) != ask(Sysno::getegid, 0))
        && ask(Sysno::prctl, libc::PR_GET_NO_NEW_PRIVS as u64) == 0
}

/// A file that weft can run.
struct Checked {
    handle: Handle,
    changes_credentials: bool,
}

/// How the new weft gets the file.
enum Handle {
    Open(File),
    Path(CString),
}

pub(super) fn execute(thread: &mut Thread, call: &mut Call) -> Outcome {
    let index = call.path_index();
    let (directory, flags) = (call.directory_of(index), if index == 0 { 0 } else { call.arguments[4] as i32 });
    if flags & AT_EXECVE_CHECK != 0 {
        return call.pass(thread);
    } else if flags & !(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) != 0 {
        return Err(Errno::EINVAL);
    }
    let checked = {
        let (process, path) = (thread.process, user::read_path(call.arguments[index])?);
        match check(process, directory, &path, flags) {
            Err(Errno::EMFILE) => check_elsewhere(thread, directory, || check(process, directory, &path, flags)),
            other => other,
        }?
    };
    thread.exec_arguments.strings = call.paths.iter_mut().filter_map(Option::take).collect();
    let leave_to_kernel = || {
        thread.finish_reports(Ending::ExecElsewhere);
        thread.with_true_signal_state(|| call.pass(thread))
    };
    let Some(Checked { handle, changes_credentials }) = checked else { return leave_to_kernel() };
    // A program that the kernel cannot run goes without its privileges, as it would on a `nosuid` mount.
    if changes_credentials
        && let outcome @ Err(errno) = leave_to_kernel()
        && errno != Errno::ENOEXEC
    {
        return outcome;
    }
    let name = program_name(directory, &user::read_path(call.original[index])?);
    let (file, path) = match handle {
        Handle::Open(file) => (Some(file), None),
        Handle::Path(path) => (None, Some(path)),
    };
    let program = file.as_ref().map(File::as_raw_fd);
    list_arguments(thread, program, path.into_iter().chain([name]), call.arguments[index + 1])?;

    let inherited = || {
        [Role::Report, Role::Weft].into_iter().chain(thread.lasting_roles()).filter_map(|role| thread.hidden.get(role))
    };
    thread.finish_reports(Ending::Exec);
    thread.save_translations();
    inherited().chain(program).for_each(|descriptor| set_close_on_exec(descriptor, false));
    let result = thread.with_true_signal_state(|| start_weft(thread, call.arguments[index + 2]));
    inherited().for_each(|descriptor| set_close_on_exec(descriptor, true));
    result
}

/// Returns the file if weft can run it, and `None` if only the kernel may be able to.
fn check(process: &Process, directory: u64, path: &CStr, flags: i32) -> Outcome<Option<Checked>> {
    if process.settings.options.is_empty() {
        return Ok(None);
    }
    let checked = open(directory, path, flags).map_err(Executable::refusal).and_then(|file| {
        let executable = Executable::check(file.try_clone().map_err(|error| Refusal::Open(errno(error)))?)?;
        refuse_if_busy(&file)?;
        let program = Program::resolve(executable, process.settings.root.as_ref())?;
        if !program.script_arguments.is_empty() {
            refuse_if_busy(&program.main.executable.file)?;
        }
        Program::interpreter_of(&program.main.image, program.root.as_ref())?;
        Ok((file, program))
    });
    let (file, program) = match checked {
        Ok(checked) => checked,
        Err(refusal) => return refusal.errno().map_or(Ok(None), Err),
    };
    // A script's interpreter opens it by a name under /dev/fd, which would be gone.
    // SAFETY: the call only asks.
    let closes = || unsafe { system_call(Sysno::fcntl, [directory, libc::F_GETFD as u64]) } == Ok(1);
    if !program.script_arguments.is_empty() && is_relative_to_descriptor(directory, path) && closes() {
        return Err(Errno::ENOENT);
    }
    Ok(Some(Checked { handle: Handle::Open(file), changes_credentials: changes_credentials(&program) }))
}

/// Only `execve` can tell whether a file is open for writing. Since Linux 6.8 it does so before it reads its arguments.
fn refuse_if_busy(file: &File) -> Result<(), Refusal> {
    const UNREADABLE: u64 = u64::MAX;
    let request = [file.as_raw_fd() as u64, address_of(c""), UNREADABLE, UNREADABLE, AT_EMPTY_PATH as u64];
    // SAFETY: the call cannot succeed.
    match unsafe { system_call(Sysno::execveat, request) } {
        Err(Errno::ETXTBSY) => Err(Refusal::Open(Errno::ETXTBSY)),
        _ => Ok(()),
    }
}

/// Runs `check` where it has descriptors to spare.
fn check_elsewhere(
    thread: &mut Thread,
    directory: u64,
    check: impl FnOnce() -> Outcome<Option<Checked>>,
) -> Outcome<Option<Checked>> {
    let by_path = |Checked { handle, changes_credentials }| {
        let Handle::Open(file) = handle else { return Err(Errno::EMFILE) };
        let path = procfs::path_of(&file).filter(|path| path.is_file()).ok_or(Errno::EMFILE)?;
        Ok(Checked { handle: Handle::Path(text(path.into_os_string().into_vec())), changes_credentials })
    };
    let mask = thread.pause_signals()?;
    Thread::block_every_signal();
    // SAFETY: checking reads no guest memory, and the file is closed again.
    let checked = unsafe { files::with_own_descriptors(directory, || check()?.map(by_path).transpose()) };
    thread.set_mask(mask);
    checked.unwrap_or(Err(Errno::EMFILE))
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

fn list_arguments(
    thread: &mut Thread,
    program: Option<RawFd>,
    names: impl Iterator<Item = CString>,
    guest_list: u64,
) -> Outcome<()> {
    let [program, report, weft] =
        [program, thread.hidden.get(Role::Report), thread.hidden.get(Role::Weft)].map(|it| it.unwrap_or(-1));
    let folder = thread.process.disk_cache().map_or(&[][..], |folder| folder.0.as_os_str().as_bytes());
    let inherited = [format!("--inherit={program},{report},{weft},").as_bytes(), folder].concat();
    let options = thread.report_options().into_iter().chain([text(inherited)]);
    let ExecArguments { strings, pointers } = &mut thread.exec_arguments;
    *strings = options.chain([c"--".into()]).chain(names).collect();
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
    let mut outcomes =
        weft_paths(thread).map(|path| thread.call(Sysno::execve, [address_of(path), arguments, environment]));
    outcomes.find(|&outcome| outcome != Err(Errno::ENOENT)).unwrap_or(Err(Errno::ENOENT))
}

/// Where weft may be. The first is the quickest, and is gone once the first thread has exited.
fn weft_paths(thread: &Thread) -> impl Iterator<Item = &CStr> {
    let started_as = thread.process.settings.options.first().into_iter();
    started_as.flat_map(|path| [c"/proc/self/exe", c"/proc/thread-self/exe", path])
}

/// Keeps weft's own file within reach before the guest moves to where neither it nor /proc may be.
pub(super) fn change_root(thread: &mut Thread, call: &mut Call) -> Outcome {
    if thread.hidden.get(Role::Weft).is_none()
        && let Some(weft) = weft_paths(thread).find_map(|path| open_at(AT_FDCWD as u64, path, libc::O_PATH).ok())
    {
        thread.hidden.keep(Role::Weft, &weft);
        thread.process.review_direct_calls(&thread.hidden);
    }
    call.pass(thread)
}
