//! The part of a [`Vcpu`] that only JIT code uses, and the Rust side of entering that code and calling out of it.

use std::mem::offset_of;

use super::encode::{RBP, Rm};
use super::faults::Raised;
use crate::bytecode::meaning::{FloatUnit, Meaning, Parameters};
use crate::bytecode::{FloatRules, Opcode, REGISTERS, Type, environment};
use crate::cpu::{FLAGS, INT_REGISTERS, flag};
use crate::host::x64::{primitives, x87};
use crate::instrument::call_out::{self, Reason};
use crate::{HostAddress, Vcpu};

/// `rbp` points this far into the `Vcpu`, so that 32 guest registers are within reach of a one-byte displacement.
/// It is odd, so that `test` of `ebp` and a word in memory, which fuses with a branch, reads the word's low bit.
pub(super) const BIAS: i32 = 127;
/// The guest's registers, then the places for values that find no host register.
pub(super) const SLOTS: usize = REGISTERS + 64;
/// The calls that the return stack holds before it is reset.
const RETURN_DEPTH: usize = 4096;
/// The words below the return stack, for shared routines and for a signal handler that has no stack of its own.
const RETURN_SLACK: usize = 8192;
const MXCSR_BITS: u32 = 0xffff;

/// The operand for a field of the running thread's `Vcpu`.
macro_rules! field {
    ($($path:ident).+ $(, $extra:expr)?) => {
        $crate::host::x64::backend::state::vcpu_memory(std::mem::offset_of!($crate::Vcpu, $($path).+) $(+ $extra)?)
    };
}
pub(super) use field;

pub(super) const fn vcpu_memory(offset: usize) -> Rm {
    Rm::based(RBP, offset as i32 - BIAS)
}

pub(super) const FLAGS_MEMORY: Rm = slot_memory(FLAGS as u8);

#[inline]
pub(super) const fn slot_memory(slot: u8) -> Rm {
    match slot as usize {
        slot @ ..INT_REGISTERS => field!(cpu.ints, slot * 8),
        slot @ ..REGISTERS => field!(cpu.vectors, (slot - INT_REGISTERS) * 16),
        slot => field!(jit.spills, (slot - REGISTERS) * 16),
    }
}

/// An op that JIT code asks Rust to run.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Request {
    opcode: Opcode,
    ty: Type,
    modifier: u8,
    pub immediate: u32,
}

impl Request {
    /// The first four bytes.
    pub fn head(opcode: Opcode, ty: Type, modifier: u8) -> i32 {
        const _: () = assert!(offset_of!(Request, ty) == 2 && offset_of!(Request, modifier) == 3);
        opcode as i32 | (ty as i32) << 16 | i32::from(modifier) << 24
    }
}

#[repr(C)]
pub(crate) struct JitState {
    /// `rsp` while the thread is outside the cache.
    pub(super) return_pointer: u64,
    /// The operands that go with a description of the flags.
    pub(super) flag_operands: [u64; 2],
    /// MXCSR while Rust runs.
    pub(super) mxcsr: u32,
    /// Whether the guest's is in the host's register instead.
    pub(super) mxcsr_is_loaded: u32,
    /// The bits of the floating-point environment that live in MXCSR. It is zero while Arm's flush-to-zero mode, whose
    /// flags the host gets wrong, sends every floating-point op to its meaning.
    pub(super) mxcsr_bits: u32,
    /// Whether the guest's x87 state is in the host's unit.
    pub(super) x87_is_loaded: u32,
    /// A constant, for checks of addresses.
    pub(super) window_size: u64,
    pub(super) request: Request,
    pub(super) raised: Raised,
    /// The smallest normal `f32` and `f64` in every lane, or NaNs while `mxcsr_bits` is zero.
    pub(super) smallest_normal: [u128; 2],
    /// The operands of a request, whose result replaces the first, and scratch space within one op.
    pub(super) operands: [u128; 3],
    /// The host's vector registers, during a request and after a fault.
    pub(super) vectors: [u128; 16],
    pub(super) spills: [u128; SLOTS - REGISTERS],
    /// Only its capacity is used.
    return_stack: Vec<u64>,
}

impl Default for JitState {
    fn default() -> Self {
        Self {
            return_pointer: 0,
            flag_operands: [0; 2],
            mxcsr: 0,
            mxcsr_is_loaded: 0,
            mxcsr_bits: 0,
            x87_is_loaded: 0,
            window_size: crate::sandbox::WINDOW_SIZE,
            request: Request { opcode: Opcode::Nop, ty: Type::I64, modifier: 0, immediate: 0 },
            raised: Raised::default(),
            smallest_normal: [0; 2],
            operands: [0; 3],
            vectors: [0; 16],
            spills: [0; SLOTS - REGISTERS],
            return_stack: Vec::new(),
        }
    }
}

impl JitState {
    /// Empties the return stack, whose entries point into code that is gone.
    pub fn forget_returns(&mut self) {
        self.return_pointer = 0;
    }
}

/// Returns the top of the return stack if that must start again, because it is full or new, or else null.
fn prepare_returns(vcpu: &mut Vcpu) -> *mut u64 {
    vcpu.jit.return_stack.reserve_exact(RETURN_SLACK + RETURN_DEPTH);
    let limit = vcpu.jit.return_stack.as_mut_ptr().wrapping_add(RETURN_SLACK);
    vcpu.set_stack_limit(limit as u64);
    if vcpu.jit.return_pointer < limit as u64 { limit.wrapping_add(RETURN_DEPTH) } else { std::ptr::null_mut() }
}

/// Divides the floating-point environment between MXCSR and memory.
fn split_environment(vcpu: &mut Vcpu, rules: FloatRules) {
    const SMALLEST_NORMAL: [u128; 2] =
        [u128::MAX / u32::MAX as u128 * (1 << 23), u128::MAX / u64::MAX as u128 * (1 << 52)];
    let (whole, state) = (&mut vcpu.cpu.float_environment, &mut vcpu.jit);
    let flushes = rules == FloatRules::Arm && *whole & (environment::FLUSH_INPUTS | environment::FLUSH_RESULTS) != 0;
    state.mxcsr_bits = if flushes { 0 } else { MXCSR_BITS };
    if rules == FloatRules::Arm {
        state.smallest_normal = if flushes { [u128::MAX; 2] } else { SMALLEST_NORMAL };
    }
    state.mxcsr = *whole & MXCSR_BITS;
    *whole &= !state.mxcsr_bits;
}

fn join_environment(vcpu: &mut Vcpu) {
    vcpu.cpu.float_environment |= vcpu.jit.mxcsr & vcpu.jit.mxcsr_bits;
}

const fn rules(is_arm: bool) -> FloatRules {
    if is_arm { FloatRules::Arm } else { FloatRules::Sse }
}

/// Runs JIT code until it leaves the cache.
///
/// # Safety
/// `code` must be the body of a block in the cache that `vcpu` belongs to.
pub(super) unsafe fn enter<const ARM: bool>(vcpu: &mut Vcpu, code: HostAddress) {
    let new_stack = prepare_returns(vcpu);
    vcpu.cpu.ints[FLAGS] &= flag::ALL;
    split_environment(vcpu, rules(ARM));
    // SAFETY: the routine has this signature, and the caller vouches for `code`.
    unsafe {
        let routine: extern "sysv64" fn(*mut Vcpu, HostAddress, *mut u64) =
            std::mem::transmute(vcpu.landmarks.enter_routine);
        routine(vcpu, code, new_stack);
    }
    settle(vcpu);
}

/// Moves to the `Cpu` what JIT code keeps elsewhere, and says whether the x87 unit was among that.
#[inline]
fn settle(vcpu: &mut Vcpu) -> bool {
    join_environment(vcpu);
    // A second call must change nothing.
    vcpu.jit.mxcsr_bits = 0;
    vcpu.cpu.ints[FLAGS] &= flag::ALL;
    let had_x87 = std::mem::take(&mut vcpu.jit.x87_is_loaded) != 0;
    if had_x87 {
        x87::unload(&mut vcpu.cpu.x87);
    }
    had_x87
}

/// Calls the observer. Returns whether the code goes on.
///
/// # Safety
/// Only JIT code may call it.
pub(super) unsafe extern "sysv64" fn observe<const ARM: bool>(vcpu: &mut Vcpu, reason: Reason) -> bool {
    let had_x87 = settle(vcpu);
    // SAFETY: JIT code runs only in a run.
    let Some(result) = (unsafe { call_out::serve(vcpu, reason, |vcpu| vcpu.jit.operands) }) else { return false };
    if had_x87 {
        x87::load(&vcpu.cpu.x87);
        vcpu.jit.x87_is_loaded = 1;
    }
    vcpu.cpu.ints[FLAGS] &= flag::ALL;
    split_environment(vcpu, rules(ARM));
    vcpu.jit.operands[0] = result.into();
    true
}

/// Runs the op in [`JitState::request`]. Returns whether it trapped.
pub(super) extern "sysv64" fn serve<const ARM: bool>(vcpu: &mut Vcpu) -> bool {
    let Request { opcode, ty, modifier, immediate } = vcpu.jit.request;
    let (parameters, operands) = (Parameters { ty, modifier, immediate }, vcpu.jit.operands);
    join_environment(vcpu);
    let result = match (opcode, Meaning::look_up(opcode)) {
        (_, Some(meaning)) => {
            meaning.apply(parameters, operands, &mut FloatUnit::new(rules(ARM)), &mut vcpu.cpu.float_environment)
        }
        (Opcode::SetFloatEnvironment, _) => {
            vcpu.cpu.float_environment = operands[0] as u32;
            Ok(0)
        }
        (Opcode::Clock, _) => Ok(crate::interp::clock().into()),
        (Opcode::ProcessorNumber, _) => Ok(primitives::processor_number().into()),
        // This stands for the first x87 op since the thread entered the cache.
        (Opcode::Nop, _) => {
            x87::load(&vcpu.cpu.x87);
            vcpu.jit.x87_is_loaded = 1;
            Ok(0)
        }
        _ => x87::run(opcode, parameters, operands[0], &mut vcpu.cpu.x87),
    };
    split_environment(vcpu, rules(ARM));
    vcpu.jit.operands[0] = result.unwrap_or(0);
    result.is_err()
}
