//! The Linux ABI of i386 programs, as a 64-bit kernel gives it.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};
use weft_translator::guest::x86::state::*;
use weft_translator::host::x64::extended::ExtendedState;
use weft_translator::{Cpu, GuestAddress, Trap};

use super::Abi;
use super::vdso::Library;
use super::x86_64::{self, X86_64};
use crate::elf::Isa;
use crate::host::{Errno, Outcome};
use crate::kernel::table::{I386Number, Structure};
use crate::kernel::thread_area::ThreadArea;
use crate::linux::memory::Memory;
use crate::linux::signal::{AlternateStack, Delivery, Fault, Restored, SA_RESTORER};
use crate::linux::syscall::Entered;
use crate::linux::{Thread, user};

/// The general registers in the order of a signal context.
const CONTEXT_ORDER: [usize; 8] = [RDI, RSI, RBP, RSP, RBX, RDX, RCX, RAX];

/// `struct sigcontext`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Context {
    /// `gs`, `fs`, `es` and `ds`.
    selectors: [u32; 4],
    general: [u32; 8],
    vector: u32,
    error_code: u32,
    eip: u32,
    code_selector: u32,
    eflags: u32,
    stack_pointer: u32,
    stack_selector: u32,
    float_state: u32,
    low_mask: u32,
    fault_address: u32,
}

const SELECTOR_ORDER: [usize; 4] = [SELECTORS + 3, SELECTORS + 2, SELECTORS, SELECTORS + 1];

/// The frame of a handler without `SA_SIGINFO`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PlainFrame {
    return_address: u32,
    signal: u32,
    context: Context,
    unused: [u32; 156],
    high_mask: u32,
    /// Nothing runs this, but debuggers know a frame by it.
    return_code: [u8; 8],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct InfoFrame {
    return_address: u32,
    /// The signal, and the addresses of `info` and `flags`, where a `ucontext_t` starts.
    arguments: [u32; 3],
    info: [u8; 128],
    flags: u32,
    link: u32,
    alternate_stack: [u8; 12],
    context: Context,
    mask: [u32; 2],
    return_code: [u8; 8],
}

/// The x87 unit as `fsave` lays it out. It comes before the `xsave` area, and overrides that on return.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct X87Header {
    control: u32,
    status: u32,
    tags: u32,
    pointers: [u32; 4],
    registers: [[u8; 10]; 8],
    /// The status again, and a zero to say that more follows.
    closing: [u16; 2],
}

/// Where an `fxsave` area has the x87 registers, each in 16 bytes.
const X87_REGISTERS: usize = 32;

impl X87Header {
    fn of(cpu: &Cpu) -> Self {
        const EMPTY: u32 = 3;
        const RESERVED: u32 = 0xffff_0000;
        let image = &cpu.x87.0;
        let [control, status, in_use] = [0, 2, 4].map(|at| u32::from(u16::from_le_bytes([image[at], image[at + 1]])));
        let registers: [[u8; 10]; 8] =
            std::array::from_fn(|at| std::array::from_fn(|byte| image[X87_REGISTERS + at * 16 + byte]));
        let tag = |physical: u32| {
            let [mantissa @ .., low, high] = registers[(physical.wrapping_sub(status >> 11) & 7) as usize];
            match (u16::from_le_bytes([low, high & 0x7f]), u64::from_le_bytes(mantissa)) {
                _ if in_use >> physical & 1 == 0 => EMPTY,
                (0, 0) => 1,
                (1..0x7fff, 0x8000_0000_0000_0000..) => 0,
                _ => 2,
            }
        };
        Self {
            control: control | RESERVED,
            status: status | RESERVED,
            tags: (0..8).fold(RESERVED, |tags, physical| tags | tag(physical) << (2 * physical)),
            pointers: [0, CODE_SELECTOR_32 as u32, 0, DATA_SELECTOR as u32 | RESERVED],
            registers,
            closing: [status as u16, 0],
        }
    }

    fn restore(&self, cpu: &mut Cpu) {
        let in_use = (0..8).fold(0, |set, physical| set | u16::from(self.tags >> (2 * physical) & 3 != 3) << physical);
        cpu.x87.0[..6].copy_from_slice(bytemuck::bytes_of(&[self.control as u16, self.status as u16, in_use]));
        for (slot, register) in cpu.x87.0[X87_REGISTERS..].chunks_exact_mut(16).zip(self.registers) {
            slot[..10].copy_from_slice(&register);
        }
    }
}

/// `pop eax; mov eax, 119; int 0x80`, and `mov eax, 173; int 0x80`.
const PLAIN_RETURN: [u8; 8] = [0x58, 0xb8, 119, 0, 0, 0, 0xcd, 0x80];
const INFO_RETURN: [u8; 8] = [0xb8, 173, 0, 0, 0, 0xcd, 0x80, 0];

/// It has no clocks: the C library then makes the system call, which weft answers without the kernel.
const VDSO: Library<'static> = Library {
    isa: Isa::I386,
    machine: goblin::elf::header::EM_386,
    name: "linux-gate.so.1",
    version: "LINUX_2.5",
    functions: &[
        // `int 0x80; ret`.
        ("__kernel_vsyscall", &[0xcd, 0x80, 0xc3]),
        ("__kernel_sigreturn", &PLAIN_RETURN),
        ("__kernel_rt_sigreturn", &INFO_RETURN),
    ],
    leaves: 1,
    // The caller's frame is at `esp + 4`, with the return address, which is column 8, just under it.
    entry_rules: (&[1, 0x7c, 8], &[0x0c, 4, 4, 0x88, 1]),
};
static VDSO_START: AtomicU64 = AtomicU64::new(0);

pub struct I386;

/// Reads the system call that `int 0x80` makes.
pub(super) fn read_system_call(cpu: &Cpu) -> Entered {
    let registers = [RBX, RCX, RDX, RSI, RDI, RBP].map(|register| u64::from(cpu.ints[register] as u32));
    Entered { isa: Isa::I386, number: cpu.ints[RAX], registers }
}

impl Abi for I386 {
    fn isa(&self) -> Isa {
        Isa::I386
    }

    fn describe_machine(&self, auxiliary: &mut Vec<[u64; 2]>, memory: &mut Memory) -> Outcome<()> {
        const AT_SYSINFO: u64 = 32;
        let start = VDSO.map(memory)?;
        VDSO_START.store(start, Ordering::Relaxed);
        auxiliary.retain(|pair| pair[0] != libc::AT_SYSINFO_EHDR);
        auxiliary.splice(..0, [[AT_SYSINFO, start + VDSO.offset(0)], [libc::AT_SYSINFO_EHDR, start]]);
        let header_size = auxiliary.iter_mut().filter(|pair| pair[0] == libc::AT_PHENT);
        header_size.for_each(|pair| pair[1] = size_of::<libc::Elf32_Phdr>() as u64);
        Ok(())
    }

    fn cpu_information(&self, _: usize) -> Option<String> {
        None
    }

    fn start(&self, cpu: &mut Cpu, entry: GuestAddress, stack_pointer: u64) {
        (cpu.pc, cpu.ints[RSP]) = (entry, stack_pointer);
        cpu.ints[SELECTORS..][..2].fill(DATA_SELECTOR);
    }

    fn stack_pointer(&self) -> usize {
        RSP
    }

    /// The parent has checked the segment.
    fn set_thread_pointer(&self, cpu: &mut Cpu, value: u64) {
        let _ = user::read::<ThreadArea>(value).and_then(|area| area.install(cpu));
    }

    fn result_register(&self) -> usize {
        RAX
    }

    fn enter_system_call(&self, cpu: &mut Cpu, _: Trap) -> Entered {
        read_system_call(cpu)
    }

    fn system_call_length(&self) -> u64 {
        2
    }

    fn trap_fault(&self, trap: Trap, cpu: &Cpu) -> Fault {
        X86_64.trap_fault(trap, cpu)
    }

    fn red_zone(&self) -> u64 {
        0
    }

    fn least_signal_stack(&self) -> u64 {
        2048
    }

    fn push_signal_frame(&self, thread: &mut Thread, delivery: &Delivery) -> Outcome<()> {
        let Delivery { info, details, action, saved, stack_top, stack_limit } = *delivery;
        let has_info = action.has(libc::SA_SIGINFO);
        let extended_state = x86_64::place_extended_state(stack_top);
        let float_state = extended_state.wrapping_sub(size_of::<X87Header>() as u64);
        let size = if has_info { size_of::<InfoFrame>() } else { size_of::<PlainFrame>() };
        let address = (float_state.wrapping_sub(size as u64 - 4) & !15).wrapping_sub(4);
        if address <= stack_limit || address > stack_top || stack_top >> 32 != 0 {
            return Err(Errno::EFAULT);
        }

        let cpu = &thread.vcpu.cpu;
        let context = Context {
            selectors: SELECTOR_ORDER.map(|register| cpu.ints[register] as u32),
            general: CONTEXT_ORDER.map(|register| cpu.ints[register] as u32),
            vector: details.vector as u32,
            error_code: details.error_code as u32,
            eip: cpu.pc.0 as u32,
            code_selector: CODE_SELECTOR_32 as u32,
            eflags: x86_64::saved_flags(cpu, &info) as u32,
            stack_pointer: cpu.ints[RSP] as u32,
            stack_selector: DATA_SELECTOR as u32,
            float_state: float_state as u32,
            low_mask: saved.mask as u32,
            fault_address: details.address as u32,
        };
        let return_address = match action.flags & SA_RESTORER {
            0 => VDSO_START.load(Ordering::Relaxed) + VDSO.offset(1 + usize::from(has_info)),
            _ => action.restorer,
        } as u32;
        let (signal, high_mask) = (info.number as u32, (saved.mask >> 32) as u32);
        let mut arguments = [signal, 0, 0];
        x86_64::write_extended_state(thread, extended_state, size_of::<X87Header>())?;
        thread.write(float_state, &X87Header::of(cpu))?;
        if has_info {
            arguments[1] = (address + offset_of!(InfoFrame, info) as u64) as u32;
            arguments[2] = (address + offset_of!(InfoFrame, flags) as u64) as u32;
            let (mask, return_code) = ([context.low_mask, high_mask], INFO_RETURN);
            // The flag is `UC_FP_XSTATE`.
            let mut frame =
                InfoFrame { return_address, arguments, flags: 1, context, mask, return_code, ..Zeroable::zeroed() };
            Structure::Info.to_guest(Isa::I386, bytemuck::bytes_of(&info), &mut frame.info)?;
            let stack = bytemuck::bytes_of(&saved.alternate_stack);
            Structure::Stack.to_guest(Isa::I386, stack, &mut frame.alternate_stack)?;
            thread.write(address, &frame)?;
        } else {
            let (unused, return_code) = ([0; _], PLAIN_RETURN);
            thread.write(address, &PlainFrame { return_address, signal, context, unused, high_mask, return_code })?;
        }

        x86_64::enter_handler(thread, action.handler, address);
        let ints = &mut thread.vcpu.cpu.ints;
        // A handler may have been compiled to take its arguments in registers.
        [ints[RAX], ints[RDX], ints[RCX]] = arguments.map(u64::from);
        ints[SELECTORS..][..2].fill(DATA_SELECTOR);
        Ok(())
    }

    fn pop_signal_frame(&self, thread: &mut Thread) -> Outcome<Restored> {
        let (ints, mut alternate_stack) = (&thread.vcpu.cpu.ints, AlternateStack::zeroed());
        // The return has taken one word off the stack, and the code for a plain frame another.
        let (context, [low_mask, high_mask]) = if ints[RAX] == I386Number::sigreturn.id() as u64 {
            let frame: PlainFrame = user::read(ints[RSP].wrapping_sub(8))?;
            alternate_stack = thread.signals.alternate_stack;
            (frame.context, [frame.context.low_mask, frame.high_mask])
        } else {
            let frame: InfoFrame = user::read(ints[RSP].wrapping_sub(4))?;
            Structure::Stack.to_host(Isa::I386, &frame.alternate_stack, bytemuck::bytes_of_mut(&mut alternate_stack));
            (frame.context, frame.mask)
        };
        let header: Option<X87Header> = user::read_optional(context.float_state.into())?;
        thread.vcpu.set_extended_state(match header {
            Some(_) => x86_64::read_extended_state(u64::from(context.float_state) + size_of::<X87Header>() as u64)?,
            None => ExtendedState::default(),
        });
        let cpu = &mut thread.vcpu.cpu;
        header.inspect(|header| header.restore(cpu));
        for (register, value) in CONTEXT_ORDER.into_iter().zip(context.general) {
            cpu.ints[register] = value.into();
        }
        for (register, selector) in SELECTOR_ORDER.into_iter().zip(context.selectors) {
            cpu.ints[register] = u64::from(selector as u16);
        }
        reload_thread_segments(cpu);
        cpu.pc = GuestAddress(context.eip.into());
        set_rflags(cpu, context.eflags.into());
        Ok(Restored { mask: u64::from(high_mask) << 32 | u64::from(low_mask), alternate_stack, spare_registers: 0 })
    }

    fn registers(&self, cpu: &Cpu) -> Vec<(String, u64)> {
        let names = GENERAL_NAMES[..8].iter().map(|name| name.to_lowercase().replacen('r', "e", 1));
        names.zip(cpu.ints).chain([("eip".into(), cpu.pc.0), ("eflags".into(), rflags(cpu))]).collect()
    }
}
