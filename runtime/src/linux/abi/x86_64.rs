//! The Linux ABI of x86-64 programs.

use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};
use libc::{SIGBUS, SIGFPE, SIGILL, SIGTRAP};
use weft_translator::guest::x86::state::*;
use weft_translator::host::x64::extended::{self, ExtendedState, LEGACY_SIZE};
use weft_translator::{Cpu, GuestAddress, Trap};

use super::Abi;
use crate::elf::Isa;
use crate::host::{Errno, Outcome, Sysno};
use crate::linux::memory::{Memory, pages};
use crate::linux::signal::{AlternateStack, Delivery, Fault, Info, Restored, SA_RESTORER};
use crate::linux::syscall::Entered;
use crate::linux::{self, Thread, user};

/// The general registers in the order of a signal context.
pub const CONTEXT_ORDER: [usize; 16] = [R8, R9, R10, R11, R12, R13, R14, R15, RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP];

/// `ucontext_t`, as the kernel has it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Context {
    flags: u64,
    link: u64,
    alternate_stack: AlternateStack,
    general: [u64; 16],
    rip: u64,
    rflags: u64,
    /// `cs`, `gs`, `fs` and `ss`.
    selectors: [u16; 4],
    error_code: u64,
    vector: u64,
    old_mask: u64,
    fault_address: u64,
    extended_state: u64,
    /// In the reserved words.
    spare_registers: u64,
    reserved: [u64; 7],
    mask: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    return_address: u64,
    context: Context,
    info: Info,
}

/// What the kernel puts in the unused end of the `fxsave` area, to say that an `xsave` area follows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ExtendedHeader {
    magic: u32,
    /// With the closing magic number.
    full_size: u32,
    components: u64,
    size: u32,
    padding: [u32; 7],
}

const HEADER_OFFSET: usize = LEGACY_SIZE - size_of::<ExtendedHeader>();
const OPENING_MAGIC: u32 = 0x4650_5853;
const CLOSING_MAGIC: u32 = 0x4650_5845;
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;
const RESUME_FLAG: u64 = 1 << 16;

pub struct X86_64;

impl Abi for X86_64 {
    fn isa(&self) -> Isa {
        Isa::X86_64
    }

    /// The host's vDSO is translated like any other code, so clocks are read without a system call.
    fn describe_machine(&self, auxiliary: &mut Vec<[u64; 2]>, memory: &mut Memory) -> Outcome<()> {
        if let Some(&[_, start]) = auxiliary.iter().find(|pair| pair[0] == libc::AT_SYSINFO_EHDR) {
            // SAFETY: the vDSO is a whole ELF file, and its first segment holds all of its code.
            let size = unsafe {
                let header = &*(start as *const libc::Elf64_Ehdr);
                (*((start + header.e_phoff) as *const libc::Elf64_Phdr)).p_memsz
            };
            memory.set_protection(pages(start, size), libc::PROT_EXEC);
            memory.add_image(pages(start, size), false);
        }
        Ok(())
    }

    fn cpu_information(&self, _: usize) -> Option<String> {
        None
    }

    fn stack_pointer(&self) -> usize {
        RSP
    }

    fn set_thread_pointer(&self, cpu: &mut Cpu, value: u64) {
        cpu.ints[FS_BASE] = value;
    }

    fn result_register(&self) -> usize {
        RAX
    }

    fn enter_system_call(&self, cpu: &mut Cpu, trap: Trap) -> Entered {
        if trap == Trap::LegacySystemCall {
            return super::i386::read_system_call(cpu);
        }
        (cpu.ints[RCX], cpu.ints[R11]) = (cpu.pc.0, rflags(cpu));
        let registers = [RDI, RSI, RDX, R10, R8, R9].map(|register| cpu.ints[register]);
        Entered { isa: Isa::X86_64, number: cpu.ints[RAX], registers }
    }

    fn system_call_length(&self) -> u64 {
        2
    }

    fn trap_fault(&self, trap: Trap, cpu: &Cpu) -> Fault {
        const ILL_ILLOPN: i32 = 2;
        const FPE_INTDIV: i32 = 1;
        match trap {
            Trap::Breakpoint => Fault::new(SIGTRAP, libc::SI_KERNEL, 0, 3),
            Trap::Divide => Fault::new(SIGFPE, FPE_INTDIV, cpu.pc.0, 0),
            Trap::Float => {
                Fault::new(SIGFPE, float_code(cpu.float_environment, cpu.float_environment >> 7), cpu.pc.0, 19)
            }
            Trap::X87 => {
                let [masks, _, raised, ..] = cpu.x87.0;
                Fault::new(SIGFPE, float_code(raised.into(), masks.into()), cpu.pc.0, 16)
            }
            Trap::Misaligned => Fault::new(SIGBUS, libc::BUS_ADRALN, 0, 17),
            Trap::Protection => Fault::protection(),
            _ => Fault::new(SIGILL, ILL_ILLOPN, cpu.pc.0, 6),
        }
    }

    /// Old static programs read the clock through the vsyscall page, which a kernel may leave out.
    fn run_kernel_function(&self, thread: &mut Thread) -> Option<Outcome<()>> {
        const PAGE: u64 = 0xffff_ffff_ff60_0000;
        static EXISTS: LazyLock<bool> = LazyLock::new(|| linux::mappings().iter().any(|it| it.range.start == PAGE));
        let mut calls = [Sysno::gettimeofday, Sysno::time, Sysno::getcpu].into_iter().zip((PAGE..).step_by(0x400));
        let (call, _) = calls.find(|&(_, address)| address == thread.vcpu.cpu.pc.0 && *EXISTS)?;
        let ints = thread.vcpu.cpu.ints;
        Some(user::read(ints[RSP]).and_then(|return_address| {
            [ints[RDI], ints[RSI]].into_iter().for_each(|output| thread.process.prepare_write(pages(output, 16)));
            let result = thread.call(call, [ints[RDI], ints[RSI]])?;
            let cpu = &mut thread.vcpu.cpu;
            (cpu.pc, cpu.ints[RSP], cpu.ints[RAX]) = (GuestAddress(return_address), ints[RSP] + 8, result);
            Ok(())
        }))
    }

    fn red_zone(&self) -> u64 {
        128
    }

    fn least_signal_stack(&self) -> u64 {
        2048
    }

    fn push_signal_frame(&self, thread: &mut Thread, delivery: &Delivery) -> Outcome<()> {
        let Delivery { info, details, action, saved, stack_top, stack_limit } = *delivery;
        let extended_state = place_extended_state(stack_top);
        let address = (extended_state.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
        if action.flags & SA_RESTORER == 0 || address <= stack_limit {
            return Err(Errno::EFAULT);
        }

        let cpu = &thread.vcpu.cpu;
        let context = Context {
            flags: CONTEXT_FLAGS,
            alternate_stack: saved.alternate_stack,
            general: CONTEXT_ORDER.map(|register| cpu.ints[register]),
            rip: cpu.pc.0,
            rflags: saved_flags(cpu, &info),
            selectors: [0x33, 0, 0, 0x2b],
            error_code: details.error_code,
            vector: details.vector,
            old_mask: saved.mask,
            fault_address: details.address,
            extended_state,
            spare_registers: saved.spare_registers,
            mask: saved.mask,
            ..Context::zeroed()
        };
        write_extended_state(thread, extended_state, 0)?;
        thread.write(address, &Frame { return_address: action.restorer, context, info })?;

        enter_handler(thread, action.handler, address);
        let cpu = &mut thread.vcpu.cpu;
        cpu.ints[RAX] = 0;
        cpu.ints[RDI] = info.number as u64;
        cpu.ints[RSI] = address + std::mem::offset_of!(Frame, info) as u64;
        cpu.ints[RDX] = address + std::mem::offset_of!(Frame, context) as u64;
        Ok(())
    }

    fn pop_signal_frame(&self, thread: &mut Thread) -> Outcome<Restored> {
        // The handler's return has taken the frame's first word off the stack.
        let context: Context = user::read(thread.vcpu.cpu.ints[RSP])?;
        let state = match context.extended_state {
            0 => ExtendedState::default(),
            address => read_extended_state(address)?,
        };
        thread.vcpu.set_extended_state(state);
        let cpu = &mut thread.vcpu.cpu;
        for (register, value) in CONTEXT_ORDER.into_iter().zip(context.general) {
            cpu.ints[register] = value;
        }
        cpu.pc = GuestAddress(context.rip);
        set_rflags(cpu, context.rflags);
        Ok(Restored {
            mask: context.mask,
            alternate_stack: context.alternate_stack,
            spare_registers: context.spare_registers,
        })
    }

    fn registers(&self, cpu: &Cpu) -> Vec<(String, u64)> {
        let general = GENERAL_NAMES.iter().zip(cpu.ints).map(|(name, value)| (name.to_lowercase(), value));
        general.chain([("rip".into(), cpu.pc.0), ("rflags".into(), rflags(cpu))]).collect()
    }
}

/// The flags that a signal frame holds. The processor sets one for a fault, after which the instruction runs again.
pub(super) fn saved_flags(cpu: &Cpu, info: &Info) -> u64 {
    rflags(cpu) | if info.code > 0 && info.number != SIGTRAP && info.number <= libc::SIGSEGV { RESUME_FLAG } else { 0 }
}

/// Gives the registers the state that every handler starts with.
pub(super) fn enter_handler(thread: &mut Thread, handler: u64, frame: u64) {
    thread.vcpu.set_extended_state(ExtendedState::default());
    let cpu = &mut thread.vcpu.cpu;
    (cpu.pc, cpu.ints[RSP]) = (GuestAddress(handler), frame);
    set_rflags(cpu, rflags(cpu) & !(DIRECTION_FLAG | TRAP_FLAG));
}

/// Where the floating-point part goes in a frame that ends at `top`.
pub(super) fn place_extended_state(top: u64) -> u64 {
    top.wrapping_sub((extended::host_components().1 + size_of_val(&CLOSING_MAGIC)) as u64) & !63
}

/// Writes the floating-point part of a frame, which counts `preceding` bytes before `address` as its own.
pub(super) fn write_extended_state(thread: &Thread, address: u64, preceding: usize) -> Outcome<()> {
    let (components, size) = extended::host_components();
    let full_size = (preceding + size + size_of_val(&CLOSING_MAGIC)) as u32;
    let header = ExtendedHeader { magic: OPENING_MAGIC, full_size, components, size: size as u32, padding: [0; 7] };
    let mut state = thread.vcpu.extended_state();
    state.expose_legacy_registers();
    thread.write_bytes(address, state.bytes())?;
    thread.write(address + HEADER_OFFSET as u64, &header)?;
    thread.write(address + size as u64, &CLOSING_MAGIC)
}

/// Reads the floating-point part of a frame. Without both magic numbers, only the `fxsave` area counts.
pub(super) fn read_extended_state(address: u64) -> Outcome<ExtendedState> {
    let header: ExtendedHeader = user::read(address.wrapping_add(HEADER_OFFSET as u64))?;
    let size = header.size as usize;
    let is_extended = header.magic == OPENING_MAGIC
        && (LEGACY_SIZE + 64..=extended::host_components().1).contains(&size)
        && user::read::<u32>(address + size as u64)? == CLOSING_MAGIC;
    let mut image = [0; size_of::<ExtendedState>()];
    let image = &mut image[..if is_extended { size } else { LEGACY_SIZE }];
    user::read_bytes(address, image)?;
    ExtendedState::from_bytes(image).ok_or(Errno::EFAULT)
}

/// The `si_code` for the first exception that is raised and not masked. SSE and the x87 order them alike.
fn float_code(raised: u32, masks: u32) -> i32 {
    const CODES: [(u32, i32); 5] = [(0x01, 7), (0x04, 3), (0x08, 4), (0x12, 5), (0x20, 6)];
    CODES.into_iter().find(|(bits, _)| raised & !masks & bits != 0).map_or(0, |(_, code)| code)
}
