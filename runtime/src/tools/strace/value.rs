//! Numbers, flags and constants as text.

use crate::elf::Isa;
use crate::kernel::table::{Argument, Names, swap_open_flags};

/// An argument or a result, without whatever it points to.
pub fn describe(isa: Isa, argument: Argument, value: u64) -> String {
    match argument {
        Argument::Directory if value as i32 == libc::AT_FDCWD => "AT_FDCWD".into(),
        Argument::Number | Argument::Id | Argument::Descriptor | Argument::Directory | Argument::NewDescriptor => {
            (value as i32).to_string()
        }
        Argument::ShortId if value as u16 == u16::MAX => "-1".into(),
        Argument::Length | Argument::ShortId => value.to_string(),
        Argument::Long | Argument::Wide => (value as i64).to_string(),
        Argument::Named(names) => named(isa, names, value),
        _ if value == 0 => "NULL".into(),
        _ => format!("{value:#x}"),
    }
}

fn named(isa: Isa, names: Names, value: u64) -> String {
    let value = match names {
        Names::SignalSet => return signal_set(value),
        Names::WaitStatus => return wait_status(value as i32),
        Names::Handler if value > libc::SIG_IGN as u64 => return format!("{value:#x}"),
        Names::Open => swap_open_flags(isa, value),
        _ => value,
    };
    let vocabulary = names.vocabulary();
    let (mut parts, mut rest) = (Vec::new(), value as u32);
    if let Some(choice) = vocabulary.choice(value, isa.word_size() == 4) {
        parts.push(choice.name.as_str().to_owned());
        rest &= !vocabulary.mask;
    }
    for flag in vocabulary.flags {
        if rest & flag.value == flag.value {
            parts.push(flag.name.as_str().to_owned());
            rest &= !flag.value;
        }
    }
    match names {
        Names::FileMode | Names::SharedObject => parts.push(format!("0{rest:02o}")),
        _ if rest == 0 && !parts.is_empty() => {}
        _ if rest == 0 || vocabulary.flags.is_empty() && rest < 0x100 || names == Names::Clock => {
            parts.push((rest as i32).to_string());
        }
        _ => parts.push(format!("{rest:#x}")),
    }
    parts.join("|")
}

/// A set that has most signals is shown by those that it lacks.
fn signal_set(set: u64) -> String {
    let (sign, listed) = if set.count_ones() > 32 { ("~", !set) } else { ("", set) };
    let signals = (1..=64).filter(|signal| listed >> (signal - 1) & 1 != 0);
    let names: Vec<_> =
        signals.map(|signal| named(Isa::X86_64, Names::Signal, signal).replacen("SIG", "", 1)).collect();
    format!("{sign}[{}]", names.join(" "))
}

fn wait_status(status: i32) -> String {
    let signal = |number| named(Isa::X86_64, Names::Signal, number as u64);
    match status {
        _ if libc::WIFEXITED(status) => format!("exited with {}", libc::WEXITSTATUS(status)),
        _ if libc::WIFCONTINUED(status) => "continued".into(),
        _ if libc::WIFSTOPPED(status) => format!("stopped by {}", signal(libc::WSTOPSIG(status))),
        _ => format!("killed by {}", signal(libc::WTERMSIG(status))),
    }
}
