//! The lines of `-strace`. The system call table says what each argument is, in every ABI.

mod memory;
mod value;

use crate::elf::Isa;
use crate::host::{Errno, Outcome, Sysno, system_call};
use crate::kernel::table::{Argument, Names, Request, Structure};
use crate::linux::signal::Info;

/// A call's line. What the kernel reads is described before the call, and what it writes afterwards.
pub struct Line {
    request: Request,
    arguments: [Option<String>; 6],
}

fn thread_id() -> u64 {
    // SAFETY: the call only asks.
    unsafe { system_call(Sysno::gettid, []) }.unwrap_or_default()
}

impl Line {
    pub fn new(request: &Request) -> Self {
        let mut arguments = [const { None }; 6];
        for (index, argument) in shown_arguments(request).filter(|(_, it)| !matches!(it, Argument::Output(_))) {
            arguments[index] = Some(describe(request, index, argument, None));
        }
        Self { request: *request, arguments }
    }

    /// The text, for a call that has ended or, with no outcome, for one that may never return.
    pub fn finish(&self, outcome: Option<Outcome>) -> String {
        let Self { request, arguments } = self;
        let result = outcome.and_then(Result::ok);
        let arguments: Vec<String> = shown_arguments(request)
            .map(|(index, argument)| {
                arguments[index].clone().unwrap_or_else(|| describe(request, index, argument, result))
            })
            .collect();
        let ending = match outcome {
            None => "?".into(),
            Some(Ok(result)) => {
                value::describe(request.isa, request.row.map_or(Argument::Long, |row| row.result), result)
            }
            Some(Err(Errno::ERESTARTSYS)) => "? (restarted after a signal)".into(),
            Some(Err(errno)) => match errno.name_and_description() {
                Some((name, description)) => format!("-1 {name} ({description})"),
                None => format!("-1 (error {})", errno.into_raw()),
            },
        };
        let name = if request.name.is_empty() { &format!("syscall_{}", request.number) } else { request.name };
        format!("{} {name}({}) = {ending}\n", thread_id(), arguments.join(", "))
    }
}

/// The arguments that mean something in this call. For an unknown call, that may be any.
fn shown_arguments(request: &Request) -> impl Iterator<Item = (usize, Argument)> + use<> {
    let mut kinds = request.row.map_or([Argument::Address; 6], |row| row.arguments);
    // A mode follows the flags, and counts only for a new file.
    let flags = kinds.iter().position(|&kind| kind == Argument::Named(Names::Open));
    if let Some(flags) = flags.filter(|&flags| kinds.get(flags + 1) == Some(&Argument::Named(Names::FileMode)))
        && request.arguments[flags] as i32 & (libc::O_CREAT | libc::O_TMPFILE & !libc::O_DIRECTORY) == 0
    {
        kinds[flags + 1] = Argument::Unused;
    }
    let kinds = kinds.into_iter().take_while(|&kind| kind != Argument::Unused);
    kinds.enumerate().filter(|&(_, kind)| kind != Argument::UpperHalf)
}

/// `result` is the call's, once it has succeeded.
fn describe(request: &Request, index: usize, argument: Argument, result: Option<u64>) -> String {
    let text = memory::describe(request, index, argument, result)
        .unwrap_or_else(|| value::describe(request.isa, argument, request.arguments[index]));
    // A pipe's flags have no access mode.
    if request.name == "pipe2" { text.replace("O_RDONLY|", "").replace("O_RDONLY", "0") } else { text }
}

/// The line for a signal that goes to a handler or ends the process.
pub fn describe_signal(info: &Info) -> String {
    let name = value::describe(Isa::X86_64, Argument::Named(Names::Signal), info.number as u64);
    format!(
        "{} --- {name} {} ---\n",
        thread_id(),
        memory::structure(Isa::X86_64, Structure::Info, bytemuck::bytes_of(info))
    )
}
