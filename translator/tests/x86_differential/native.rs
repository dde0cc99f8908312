//! Runs a case on the real processor.
//!
//! `iretq` starts it, in either mode, and the signal that ends it delivers its registers.

use std::arch::naked_asm;
use std::mem::offset_of;

use libc::{c_int, siginfo_t, ucontext_t};
use weft_translator::GuestAddress;
use weft_translator::guest::x86::{X86, state};
use weft_translator::host::x64::extended::{ExtendedState, host_components};
use weft_translator::host::x64::thread::HostRegisters;

use crate::support::{Memory, State, signals};

/// What the assembly moves to and from the processor.
#[repr(C)]
struct Exchange {
    general: [u64; 16],
    /// `rip`, `cs`, `rflags`, `rsp` and `ss`.
    frame: [u64; 5],
    /// `es`, `ds`, `fs` and `gs`.
    selectors: [u64; 4],
    /// Of `fs` and `gs`.
    bases: [u64; 2],
    host_bases: [u64; 2],
    host_stack: u64,
    info: *const siginfo_t,
    context: *const ucontext_t,
}

/// It belongs to the holder of the [`Memory`].
static mut EXCHANGE: *mut Exchange = std::ptr::null_mut();

#[unsafe(naked)]
unsafe extern "sysv64" fn enter(exchange: *mut Exchange, extended: *const u8) {
    naked_asm!(
        ".irp register, rbx, rbp, r12, r13, r14, r15; push \\register; .endr",
        "mov [rip + {exchange}], rdi",
        "mov [rdi + {host_stack}], rsp",
        "rdfsbase rax; mov [rdi + {host_bases}], rax",
        "rdgsbase rax; mov [rdi + {host_bases} + 8], rax",
        "mov es, [rdi + {selectors}]; mov ds, [rdi + {selectors} + 8]",
        "mov fs, [rdi + {selectors} + 16]; mov gs, [rdi + {selectors} + 24]",
        "mov rax, [rdi + {bases}]; wrfsbase rax",
        "mov rax, [rdi + {bases} + 8]; wrgsbase rax",
        "mov eax, 7; xor edx, edx; xrstor64 [rsi]",
        "mov rsp, rdi",
        // The second `rbp` stands where `rsp` would.
        ".irp register, rax, rcx, rdx, rbx, rbp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15",
        "pop \\register",
        ".endr",
        "iretq",
        exchange = sym EXCHANGE,
        host_stack = const offset_of!(Exchange, host_stack),
        host_bases = const offset_of!(Exchange, host_bases),
        selectors = const offset_of!(Exchange, selectors),
        bases = const offset_of!(Exchange, bases),
    )
}

/// Returns from [`enter`]. The signal's frame stays readable on its own stack until the next signal.
#[unsafe(naked)]
unsafe extern "sysv64" fn leave(_: c_int, info: &siginfo_t, context: &mut ucontext_t) {
    naked_asm!(
        "push 0; popfq",
        "mov rdi, [rip + {exchange}]",
        "mov [rdi + {info}], rsi; mov [rdi + {context}], rdx",
        "rdfsbase rax; mov [rdi + {bases}], rax",
        "rdgsbase rax; mov [rdi + {bases} + 8], rax",
        "mov [rdi + {selectors}], es; mov [rdi + {selectors} + 8], ds",
        "mov [rdi + {selectors} + 16], fs; mov [rdi + {selectors} + 24], gs",
        "xor eax, eax; mov fs, eax; mov gs, eax",
        "mov rax, [rdi + {host_bases}]; wrfsbase rax",
        "mov rax, [rdi + {host_bases} + 8]; wrgsbase rax",
        "mov rsp, [rdi + {host_stack}]",
        ".irp register, r15, r14, r13, r12, rbp, rbx; pop \\register; .endr",
        "ret",
        exchange = sym EXCHANGE,
        info = const offset_of!(Exchange, info),
        context = const offset_of!(Exchange, context),
        host_stack = const offset_of!(Exchange, host_stack),
        host_bases = const offset_of!(Exchange, host_bases),
        selectors = const offset_of!(Exchange, selectors),
        bases = const offset_of!(Exchange, bases),
    )
}

/// The selector of the code segment for `mode`.
pub fn code_selector(mode: X86) -> u64 {
    if mode == X86::Long { state::CODE_SELECTOR_64 } else { state::CODE_SELECTOR_32 }
}

/// Runs the code in `memory` from `before` until it raises a signal.
pub fn run(mode: X86, memory: &mut Memory, before: &State) -> State {
    memory.data().copy_from_slice(&before.data);
    let mut cpu = before.cpu.clone();
    let mut exchange = Exchange {
        general: *cpu.ints.first_chunk().unwrap(),
        frame: [cpu.pc.0, code_selector(mode), state::rflags(&cpu), cpu.ints[state::RSP], state::DATA_SELECTOR],
        selectors: *cpu.ints[state::SELECTORS..].first_chunk().unwrap(),
        bases: [cpu.ints[state::FS_BASE], cpu.ints[state::GS_BASE]],
        host_bases: [0; 2],
        host_stack: 0,
        info: std::ptr::null(),
        context: std::ptr::null(),
    };
    let extended = ExtendedState::from_cpu(&cpu);
    // SAFETY: a case holds no pointer to anything but its own memory, makes no system call, and ends in a signal,
    // whose frame nothing overwrites before it is read here.
    let (info, registers, image) = signals::with_handler(leave, || unsafe {
        enter(&raw mut exchange, extended.bytes().as_ptr());
        let machine = &(*exchange.context).uc_mcontext;
        (&*exchange.info, &machine.gregs, std::slice::from_raw_parts(machine.fpregs.cast(), host_components().1))
    });

    let count = if mode == X86::Long { 16 } else { 8 };
    for (register, &slot) in HostRegisters::CONTEXT_SLOTS.iter().enumerate().take(count) {
        cpu.ints[register] = registers[slot as usize] as u64 & u64::MAX >> (64 - mode.bits());
    }
    cpu.pc = GuestAddress(registers[libc::REG_RIP as usize] as u64);
    state::set_rflags(&mut cpu, registers[libc::REG_EFL as usize] as u64);
    cpu.ints[state::SELECTORS..][..4].copy_from_slice(&exchange.selectors);
    [cpu.ints[state::FS_BASE], cpu.ints[state::GS_BASE]] = exchange.bases;
    ExtendedState::from_bytes(image).expect("the kernel writes a valid image").to_cpu(&mut cpu);
    State { cpu, data: memory.data().to_vec(), end: signals::end_of(info) }
}
