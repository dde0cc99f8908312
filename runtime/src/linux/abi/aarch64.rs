//! The Linux ABI of AArch64 programs.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable, cast_slice};
use libc::{AT_HWCAP, AT_HWCAP2, SIGBUS, SIGILL, SIGSEGV, SIGTRAP};
use syscalls::aarch64::Sysno::{clock_getres, clock_gettime, gettimeofday, rt_sigreturn};
use weft_translator::guest::Guest;
use weft_translator::guest::aarch64::state::{self, SP, TPIDR_EL0, X0, X8, X29, X30};
use weft_translator::guest::aarch64::{Aarch64, features};
use weft_translator::{Cpu, GuestAddress, Trap};

use super::Abi;
use super::vdso::Library;
use crate::elf::Isa;
use crate::host::{Errno, FaultDetails, Outcome};
use crate::linux::memory::Memory;
use crate::linux::signal::{self, AlternateStack, Delivery, Fault, Info, Restored, SA_RESTORER};
use crate::linux::syscall::Entered;
use crate::linux::{Thread, user};

/// A signal frame up to its list of records.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    info: Info,
    flags: u64,
    link: u64,
    alternate_stack: AlternateStack,
    mask: u64,
    padding: [u64; 16],
    fault_address: u64,
    /// `x0` to `x30`, and the stack pointer.
    general: [u64; 32],
    pc: u64,
    pstate: u64,
    /// In the padding.
    spare_registers: u64,
}

/// The record of the floating-point registers, after its header.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FloatRecord {
    status: u32,
    control: u32,
    vectors: [[u8; 16]; 32],
}

/// Each record starts with a magic number and its size.
type RecordHeader = [u32; 2];
const FLOAT_HEADER: RecordHeader = [0x4650_8001, 528];
const SYNDROME_HEADER: RecordHeader = [0x4553_5201, 16];
const RECORD_SPACE: u64 = 4096;
const AT_MINSIGSTKSZ: u64 = 51;
const AT_HWCAP3: u64 = 29;
const AT_HWCAP4: u64 = 30;

const SVC: u32 = 0xd400_0001;
const RET: u32 = 0xd65f_03c0;

/// `mov x8, #number`.
const fn choose_call(number: syscalls::aarch64::Sysno) -> u32 {
    0xd280_0008 | (number.id() as u32) << 5
}

/// The counter is the monotonic clock in nanoseconds, so that clock is read without leaving translated code.
const READ_CLOCK: [u32; 13] = [
    0x7100_041f, // cmp w0, #CLOCK_MONOTONIC
    0x5400_0121, // b.ne to the system call
    0xd53b_e042, // mrs x2, cntvct_el0
    0xd299_4003, // mov x3, #1_000_000_000, in two halves
    0xf2a7_7343,
    0x9ac3_0844, // udiv x4, x2, x3
    0x9b03_8882, // msub x2, x4, x3, x2
    0xa900_0824, // stp x4, x2, [x1]
    0xd280_0000, // mov x0, #0
    RET,
    choose_call(clock_gettime),
    SVC,
    RET,
];
const _: () = assert!(features::COUNTER_FREQUENCY == 1_000_000_000);

/// Maps the vDSO, and returns where it is and where its code for returning from a handler is.
fn map_vdso(memory: &mut Memory) -> Outcome<(u64, u64)> {
    let library = Library {
        isa: Isa::Aarch64,
        machine: goblin::elf::header::EM_AARCH64,
        name: "linux-vdso.so.1",
        version: "LINUX_2.6.39",
        functions: &[
            ("__kernel_clock_gettime", cast_slice(&READ_CLOCK)),
            ("__kernel_gettimeofday", cast_slice(&const { [choose_call(gettimeofday), SVC, RET] })),
            ("__kernel_clock_getres", cast_slice(&const { [choose_call(clock_getres), SVC, RET] })),
            ("__kernel_rt_sigreturn", cast_slice(&const { [choose_call(rt_sigreturn), SVC] })),
        ],
        leaves: 3,
        // The caller's frame is at `sp`, and the return address in `x30`.
        entry_rules: (&[4, 0x78, 30], &[0x0c, 31, 0]),
    };
    library.map(memory).map(|start| (start, start + library.offset(library.leaves)))
}

/// Where handlers return to.
static RETURN_ADDRESS: AtomicU64 = AtomicU64::new(0);

pub struct Arm64;

/// The PC if that is misaligned, or else the base register of the access there, which has no offset.
fn misaligned_address(cpu: &Cpu) -> u64 {
    match user::read::<u32>(cpu.pc.0) {
        Ok(instruction) if cpu.pc.0.is_multiple_of(4) => cpu.ints[instruction as usize >> 5 & 31],
        _ => cpu.pc.0,
    }
}

impl Abi for Arm64 {
    fn isa(&self) -> Isa {
        Isa::Aarch64
    }

    fn describe_machine(&self, auxiliary: &mut Vec<[u64; 2]>, memory: &mut Memory) -> Outcome<()> {
        auxiliary.retain(|pair| ![libc::AT_SYSINFO_EHDR, AT_HWCAP3, AT_HWCAP4].contains(&pair[0]));
        let (vdso, return_address) = map_vdso(memory)?;
        RETURN_ADDRESS.store(return_address, Ordering::Relaxed);
        auxiliary.insert(0, [libc::AT_SYSINFO_EHDR, vdso]);
        for [key, value] in auxiliary {
            match *key {
                AT_HWCAP => *value = features::HWCAP,
                AT_HWCAP2 => *value = features::HWCAP2,
                AT_MINSIGSTKSZ => *value = size_of::<Frame>() as u64 + RECORD_SPACE + 32,
                _ => {}
            }
        }
        Ok(())
    }

    fn cpu_information(&self, processors: usize) -> Option<String> {
        let names: Vec<_> = features::FEATURES.iter().map(|feature| feature.0).collect();
        let field = |shift: u32, bits: u32| features::MIDR >> shift & ((1 << bits) - 1);
        let mut text = String::new();
        for processor in 0..processors {
            let bogomips = features::COUNTER_FREQUENCY / 500_000;
            let _ =
                writeln!(text, "processor\t: {processor}\nBogoMIPS\t: {bogomips}.00\nFeatures\t: {}", names.join(" "));
            let _ = writeln!(text, "CPU implementer\t: {:#04x}\nCPU architecture: 8", field(24, 8));
            let _ = writeln!(text, "CPU variant\t: {:#x}\nCPU part\t: {:#05x}", field(20, 4), field(4, 12));
            let _ = writeln!(text, "CPU revision\t: {}\n", field(0, 4));
        }
        Some(text)
    }

    fn start(&self, cpu: &mut Cpu, entry: GuestAddress, stack_pointer: u64) {
        (cpu.pc, cpu.ints[SP]) = (entry, stack_pointer);
        state::set_nzcv(cpu, 0);
    }

    fn stack_pointer(&self) -> usize {
        SP
    }

    fn set_thread_pointer(&self, cpu: &mut Cpu, value: u64) {
        cpu.ints[TPIDR_EL0] = value;
    }

    fn result_register(&self) -> usize {
        X0
    }

    fn enter_system_call(&self, cpu: &mut Cpu, _: Trap) -> Entered {
        state::clear_exclusive(cpu);
        Entered {
            isa: Isa::Aarch64,
            number: cpu.ints[X8],
            registers: std::array::from_fn(|index| cpu.ints[X0 + index]),
        }
    }

    fn system_call_length(&self) -> u64 {
        4
    }

    fn trap_fault(&self, trap: Trap, cpu: &Cpu) -> Fault {
        const ILL_ILLOPC: i32 = 1;
        match trap {
            Trap::Breakpoint => Fault::new(SIGTRAP, libc::TRAP_BRKPT, cpu.pc.0, 0),
            Trap::Misaligned => Fault::new(SIGBUS, libc::BUS_ADRALN, misaligned_address(cpu), 0),
            _ => Fault::new(SIGILL, ILL_ILLOPC, cpu.pc.0, 0),
        }
    }

    fn guest_for_wild_addresses(&self) -> Option<&'static dyn Guest> {
        Some(&Aarch64::TAGGED)
    }

    /// There is no such function, but the PC may have a tag, which the branch here should have cleared.
    fn run_kernel_function(&self, thread: &mut Thread) -> Option<Outcome<()>> {
        let pc = &mut thread.vcpu.cpu.pc.0;
        (*pc > state::ADDRESS_MASK && *pc >> 55 & 1 == 0).then(|| {
            *pc &= state::ADDRESS_MASK;
            Ok(())
        })
    }

    fn red_zone(&self) -> u64 {
        0
    }

    fn least_signal_stack(&self) -> u64 {
        5120
    }

    fn push_signal_frame(&self, thread: &mut Thread, delivery: &Delivery) -> Outcome<()> {
        let Delivery { mut info, details, action, saved, stack_top, stack_limit: _ } = *delivery;
        let frame_record = stack_top.wrapping_sub(16) & !15;
        let records = frame_record.wrapping_sub(RECORD_SPACE);
        let address = records.wrapping_sub(size_of::<Frame>() as u64);
        // Arm has no fault of its own for an address that is far out of range.
        if (info.number, info.code, details.vector) == (SIGSEGV, libc::SI_KERNEL, FaultDetails::PROTECTION) {
            info.code = signal::SEGV_MAPERR;
        }

        let cpu = &thread.vcpu.cpu;
        let frame = Frame {
            info,
            alternate_stack: saved.alternate_stack,
            mask: saved.mask,
            fault_address: details.address,
            general: std::array::from_fn(|register| cpu.ints[X0 + register]),
            pc: cpu.pc.0,
            pstate: state::nzcv(cpu),
            spare_registers: saved.spare_registers,
            ..Frame::zeroed()
        };
        let float = FloatRecord {
            status: state::fpsr(cpu),
            control: state::fpcr(cpu),
            vectors: cpu.vectors.map(u128::to_le_bytes),
        };
        let mut bytes =
            [bytemuck::bytes_of(&frame), bytemuck::bytes_of(&FLOAT_HEADER), bytemuck::bytes_of(&float)].concat();
        if details.vector == FaultDetails::PAGE_FAULT {
            bytes.extend(bytemuck::bytes_of(&SYNDROME_HEADER));
            bytes.extend(syndrome(&info, details).to_le_bytes());
        }
        bytes.extend([0; size_of::<RecordHeader>()]);
        thread.write_bytes(address, &bytes)?;
        thread.write(frame_record, &[cpu.ints[X29], cpu.ints[X30]])?;

        let cpu = &mut thread.vcpu.cpu;
        cpu.pc = GuestAddress(action.handler);
        cpu.ints[X0] = info.number as u64;
        if action.has(libc::SA_SIGINFO) {
            (cpu.ints[X0 + 1], cpu.ints[X0 + 2]) = (address, address + size_of::<Info>() as u64);
        }
        (cpu.ints[SP], cpu.ints[X29]) = (address, frame_record);
        cpu.ints[X30] =
            if action.flags & SA_RESTORER == 0 { RETURN_ADDRESS.load(Ordering::Relaxed) } else { action.restorer };
        state::clear_exclusive(cpu);
        Ok(())
    }

    fn pop_signal_frame(&self, thread: &mut Thread) -> Outcome<Restored> {
        let cpu = &mut thread.vcpu.cpu;
        let address = Some(cpu.ints[SP]).filter(|address| address.is_multiple_of(16)).ok_or(Errno::EFAULT)?;
        let frame: Frame = user::read(address)?;
        let float = find_float_record(address + size_of::<Frame>() as u64)?;
        cpu.ints[X0..=SP].copy_from_slice(&frame.general);
        cpu.pc = GuestAddress(frame.pc);
        cpu.vectors = float.vectors.map(u128::from_le_bytes);
        state::set_nzcv(cpu, frame.pstate);
        state::set_fpcr(cpu, float.control);
        state::set_fpsr(cpu, float.status);
        Ok(Restored {
            mask: frame.mask,
            alternate_stack: frame.alternate_stack,
            spare_registers: frame.spare_registers,
        })
    }

    fn registers(&self, cpu: &Cpu) -> Vec<(String, u64)> {
        let general = (X0..=X30).map(|register| (format!("x{register}"), cpu.ints[register]));
        general
            .chain([("sp".into(), cpu.ints[SP]), ("pc".into(), cpu.pc.0), ("nzcv".into(), state::nzcv(cpu))])
            .collect()
    }
}

/// The exception syndrome of an abort from user mode at the last level of the page table.
fn syndrome(info: &Info, details: FaultDetails) -> u64 {
    const LONG_INSTRUCTION: u64 = 1 << 25;
    let class = if details.is_fetch() { 0x20 } else { 0x24 };
    let status = if (info.number, info.code) == (SIGSEGV, signal::SEGV_ACCERR) { 0x0f } else { 0x07 };
    class << 26 | LONG_INSTRUCTION | u64::from(details.is_write()) << 6 | status
}

fn find_float_record(records: u64) -> Outcome<FloatRecord> {
    let mut offset = 0;
    while offset < RECORD_SPACE {
        match user::read(records + offset)? {
            FLOAT_HEADER => return user::read(records + offset + size_of::<RecordHeader>() as u64),
            SYNDROME_HEADER => offset += u64::from(SYNDROME_HEADER[1]),
            _ => break,
        }
    }
    Err(Errno::EFAULT)
}
