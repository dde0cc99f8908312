//! Runs the bytecode's x87 and MMX ops on the host's own x87 unit.
//!
//! Rust never touches that unit on x86-64, so the guest's stack can stay in it between [`load`] and [`unload`].
//! Every instruction that the ops can name is assembled ahead of time, so none of this needs executable memory.

use std::arch::{asm, global_asm};

use crate::Trap;
use crate::bytecode::Opcode;
use crate::bytecode::meaning::Parameters;
use crate::cpu::{DEFAULT_FLOAT_ENVIRONMENT, X87State};

// Stubs of four bytes. Each opcode byte has 72: the 64 register forms, then the 8 memory forms on `[rdi]`.
global_asm!(
    ".pushsection .text.weft_x87_stubs, \"ax\"",
    ".globl weft_x87_stubs, weft_mmx_stubs",
    ".hidden weft_x87_stubs, weft_mmx_stubs",
    "weft_x87_stubs:",
    ".irp opcode, 0xd8, 0xd9, 0xda, 0xdb, 0xdc, 0xdd, 0xde, 0xdf",
    ".irp reg, 0, 1, 2, 3, 4, 5, 6, 7",
    ".irp rm, 0, 1, 2, 3, 4, 5, 6, 7",
    ".byte \\opcode, 0xc0 + 8 * \\reg + \\rm, 0xc3, 0xcc",
    ".endr",
    ".endr",
    ".irp reg, 0, 1, 2, 3, 4, 5, 6, 7",
    ".byte \\opcode, 8 * \\reg + 7, 0xc3, 0xcc",
    ".endr",
    ".endr",
    // `movq mm, [rdi]` for each register, then `movq [rdi], mm`.
    "weft_mmx_stubs:",
    ".irp opcode, 0x6f, 0x7f",
    ".irp reg, 0, 1, 2, 3, 4, 5, 6, 7",
    ".byte 0x0f, \\opcode, 8 * \\reg + 7, 0xc3",
    ".endr",
    ".endr",
    ".popsection",
);

type Stub = [u8; 4];

unsafe extern "C" {
    safe static weft_x87_stubs: [[Stub; 72]; 8];
    safe static weft_mmx_stubs: [[Stub; 8]; 2];
}

/// The whole of an `fxsave` image.
#[repr(C, align(16))]
struct Image([u8; 512]);

const MXCSR_FIELD: std::ops::Range<usize> = 24..28;
/// The last opcode, the instruction and data pointers, and the MXCSR fields, which all describe the host.
const HOST_FIELDS: std::ops::Range<usize> = 6..32;

/// Puts the guest's state in the unit. It leaves MXCSR as Rust expects it and clobbers the vector registers.
pub(crate) fn load(state: &X87State) {
    let mut image = Image([0; 512]);
    image.0[..state.0.len()].copy_from_slice(&state.0);
    image.0[MXCSR_FIELD].copy_from_slice(&DEFAULT_FLOAT_ENVIRONMENT.to_le_bytes());
    // SAFETY: the image is aligned, its MXCSR is the default, and the vector registers are declared clobbered.
    unsafe { asm!("fxrstor64 [{}]", in(reg) &image, clobber_abi("C"), options(nostack, readonly)) };
}

/// Copies the guest's state out of the unit.
pub(crate) fn save(state: &mut X87State) {
    let mut image = Image([0; 512]);
    // SAFETY: the image is aligned and as large as the instruction needs.
    unsafe { asm!("fxsave64 [{}]", in(reg) &mut image, options(nostack, preserves_flags)) };
    image.0[HOST_FIELDS].fill(0);
    let length = state.0.len();
    state.0.copy_from_slice(&image.0[..length]);
}

/// As [`save`], and leaves the unit empty, as the C calling convention wants it.
pub(crate) fn unload(state: &mut X87State) {
    save(state);
    // SAFETY: this only resets the unit.
    unsafe { asm!("fninit", options(nostack, nomem, preserves_flags)) };
}

/// Whether the x87 instruction with this `encoding` first checks for a pending exception. `fnstcw`, `fnstsw`,
/// `fnclex`, `fninit` and the 8087's obsolete controls do not.
pub(crate) fn waits(encoding: u16) -> bool {
    let stores_word = matches!(encoding >> 8, 0xd9 | 0xdd) && encoding & 0xc0 != 0xc0 && encoding & 0x38 == 0x38;
    !stores_word && !(0xdbe0..=0xdbe4).contains(&encoding)
}

fn status() -> u16 {
    let status;
    // SAFETY: this only reads the status word.
    unsafe { asm!("fnstsw ax", out("ax") status, options(nostack, nomem, preserves_flags)) };
    status
}

/// Fails where a waiting instruction would raise the host's own SIGFPE.
fn wait() -> Result<(), Trap> {
    const ERROR_SUMMARY: u16 = 0x80;
    if status() & ERROR_SUMMARY == 0 { Ok(()) } else { Err(Trap::X87) }
}

/// Runs a stub on a flags word, and gives the new one.
///
/// # Safety
/// If the stub has a memory operand, `memory` must be valid for it, or a fault there must be handled.
unsafe fn call(stub: &Stub, memory: *mut u64, flags: u64) -> u64 {
    let mut word = flags & crate::cpu::flag::ALL;
    // SAFETY: a stub touches only the x87 unit, the arithmetic flags, `ax` and its operand.
    unsafe {
        asm!(
            "add al, 0x7f",
            "sahf",
            "call {}",
            "lahf",
            "seto al",
            in(reg) stub,
            in("rdi") memory,
            inout("rax") word,
        );
    }
    word
}

/// Runs the instruction on registers that has this `encoding`.
fn instruction(encoding: u16, flags: u64) -> Result<u64, Trap> {
    if waits(encoding) {
        wait()?;
    }
    let [opcode, modrm] = encoding.to_be_bytes().map(usize::from);
    // SAFETY: the first 64 forms have no memory operand.
    Ok(unsafe { call(&weft_x87_stubs[opcode & 7][modrm & 63], std::ptr::null_mut(), flags) })
}

/// Runs [`Opcode::X87Access`], between [`load`] and [`unload`].
///
/// # Safety
/// The bytes at `address` must be the guest's, and a fault must be handled.
pub(crate) unsafe fn access(encoding: u16, address: u64) -> Result<(), Trap> {
    if waits(encoding) {
        wait()?;
    }
    let [opcode, modrm] = encoding.to_be_bytes().map(usize::from);
    // SAFETY: the caller vouches for the address.
    unsafe {
        call(
            &weft_x87_stubs[opcode & 7][64 + (modrm >> 3 & 7)],
            std::ptr::with_exposed_provenance_mut(address as usize),
            0,
        )
    };
    Ok(())
}

/// Moves an MMX register from `value`, or to it if `reads`.
fn move_mmx(reads: bool, register: usize, mut value: u64) -> Result<u128, Trap> {
    wait()?;
    // SAFETY: the operand has eight bytes.
    unsafe { call(&weft_mmx_stubs[usize::from(reads)][register], &raw mut value, 0) };
    Ok(value.into())
}

fn tags() -> u16 {
    let mut environment = [0_u16; 14];
    // SAFETY: the buffer holds the 28 bytes. `fnstenv` masks every exception, which `fldenv` undoes.
    unsafe { asm!("fnstenv [{0}]", "fldenv [{0}]", in(reg) &mut environment, options(nostack, preserves_flags)) };
    environment[4]
}

/// Runs an op of the x87 family on its one operand, between [`load`] and [`unload`]. `image` is `Cpu::x87`.
pub(crate) fn run(opcode: Opcode, parameters: Parameters, operand: u128, image: &mut X87State) -> Result<u128, Trap> {
    let (encoding, number) = (parameters.immediate as u16, usize::from(parameters.modifier));
    match opcode {
        Opcode::X87 | Opcode::X87Flags => return Ok(instruction(encoding, operand as u64)?.into()),
        Opcode::X87Status => return Ok(status().into()),
        Opcode::X87Tags => return Ok(tags().into()),
        Opcode::X87GetImage => return Ok(u128::from_le_bytes(image.0.as_chunks().0[number])),
        Opcode::MmxGet | Opcode::MmxSet => return move_mmx(opcode == Opcode::MmxGet, number, operand as u64),
        Opcode::X87SetImage => image.0.as_chunks_mut().0[number] = operand.to_le_bytes(),
        Opcode::X87Wait => wait()?,
        Opcode::X87Save => save(image),
        Opcode::X87Restore => load(image),
        Opcode::MmxEmpty => {
            wait()?;
            // SAFETY: this only changes the unit's tags.
            unsafe { asm!("emms", options(nostack, nomem, preserves_flags)) };
        }
        _ => return Err(Trap::Unsupported),
    }
    Ok(0)
}

impl X87State {
    /// Runs a memory form on a double, with every exception masked.
    fn transfer(&mut self, encoding: u16, mut value: f64) -> f64 {
        const CONTROL: usize = 0;
        const MASKS: u8 = 0x3f;
        let control = self.0[CONTROL];
        self.0[CONTROL] |= MASKS;
        load(self);
        // SAFETY: both forms access just the eight bytes of `value`.
        let _ = unsafe { access(encoding, (&raw mut value).expose_provenance() as u64) };
        unload(self);
        self.0[CONTROL] = control;
        value
    }

    /// Pushes `value` on the register stack.
    pub fn push(&mut self, value: f64) {
        self.transfer(0xdd00, value);
    }

    /// Pops the top of the register stack.
    pub fn pop(&mut self) -> f64 {
        self.transfer(0xdd18, 0.0)
    }
}
