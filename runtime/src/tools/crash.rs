//! Says where a guest crashed. A native program dies silently, so this speaks only to a terminal, unless the cause is
//! an instruction that weft lacks.

use std::fmt::Write as _;
use std::io::{IsTerminal, Write};

use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use weft_translator::guest::Guest;
use weft_translator::{Cpu, Trap};

use super::locate::Locator;
use super::message::write_error;
use crate::linux;
use crate::linux::abi::Abi;
use crate::linux::signal::Fault;
use crate::trace::Names;

fn signal_name(signal: i32) -> &'static str {
    match signal {
        SIGSEGV => "SIGSEGV",
        SIGBUS => "SIGBUS",
        SIGILL => "SIGILL",
        SIGFPE => "SIGFPE",
        _ => "SIGTRAP",
    }
}

pub fn report_crash(fault: &Fault, trap: Option<Trap>, cpu: &Cpu, abi: &dyn Abi, guest: &dyn Guest) {
    let (is_terminal, is_unsupported) = (std::io::stderr().is_terminal(), trap == Some(Trap::Unsupported));
    if !is_terminal && !is_unsupported {
        return;
    }
    let mut bytes = [0; 15];
    let length = linux::read_some(cpu.pc.0, &mut bytes);
    let bytes = &bytes[..abi.isa().instruction_length(&bytes[..length])];
    let hexadecimal: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let instruction = format!("{} ({})", abi.isa().guest().disassemble(bytes, cpu.pc), hexadecimal.join(" "));
    let place = format!("{:?}, {}", cpu.pc, Locator::default().place(cpu.pc));

    let info = &fault.info;
    let beyond = guest.x86_processor().and_then(|processor| Some((processor.lacks(bytes)?, processor.model.name)));
    let mut text = if let Some((feature, model)) = beyond.filter(|_| is_unsupported) {
        format!("weft: the instruction {instruction} needs {feature}, which -cpu {model} lacks here, at {place}\n")
    } else if is_unsupported {
        format!("weft: cannot run the instruction {instruction} at {place}\n")
    } else {
        let mut text = format!("weft: the guest died of {} at {place}\n", signal_name(info.number));
        if matches!(info.number, SIGSEGV | SIGBUS) && info.code != libc::SI_KERNEL {
            let _ = writeln!(text, "  address      {:#x}", info.address);
        }
        if !bytes.is_empty() {
            let _ = writeln!(text, "  instruction  {instruction}");
        }
        text
    };
    for row in abi.registers(cpu).chunks(3).filter(|_| is_terminal) {
        text.extend(row.iter().map(|(name, value)| format!("  {name:<6} {value:016x}")));
        text.push('\n');
    }
    write_error(text.as_bytes());
}

/// Says that a module's program went where the module has no instruction.
pub fn report_missing_code(pc: weft_translator::GuestAddress) {
    let place = Locator::default().place(pc);
    let text = format!(
        "weft: the module has no code at {pc:?}, {place}; a module cannot run machine code that its program makes or \
         loads, so run such a program's ELF file instead\n"
    );
    write_error(text.as_bytes());
}

/// Reports a fault in weft's own code, from the signal handler.
pub fn report_own_crash(signal: i32, pc: u64) {
    let mut text = std::io::Cursor::new([0; 128]);
    let _ = writeln!(text, "weft: internal error: {} at host address {pc:#x}; please report it", signal_name(signal));
    write_error(&text.get_ref()[..text.position() as usize]);
}
