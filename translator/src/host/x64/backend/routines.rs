//! The code that all translations share: entering and leaving the cache, look-up after a probe that missed, and calls
//! to Rust.

use super::bulk::Bulk;
use super::encode::{Alu, Code, RAX, RBP, RBX, RDX, RSI, RSP, Reg, Rm, Source, UNUSED, XMM0, extension, vex};
use super::homes::Homes;
use super::state::{self, BIAS, field, slot_memory, vcpu_memory};
use super::{call_out, exits, faults, flags};
use crate::HostAddress;
use crate::bytecode::Type::{I8, I32, I64};
use crate::bytecode::{Condition, FloatRules};
use crate::cache::{Cache, EntryKind, Gates, Layout, Medium};
use crate::cpu::DEFAULT_FLOAT_ENVIRONMENT;
use crate::engine::Landmarks;
use crate::engine::vcpu::{exit, offsets};
use crate::guest::Guest;
use crate::host::x64::{self, emit};

pub(super) const RDI: Reg = Reg(7);
pub(super) const HOST_STACK: Rm = vcpu_memory(offsets::HOST_STACK as usize);

/// Host code whose exit stubs reach the processor through `rbp`, so that a thread needs nothing in `gs`.
pub(crate) const MEDIUM: Medium = Medium {
    executable: true,
    stub_size: 15,
    write_stub: |code, exit, leave| {
        emit!(code; mov DWORD [DWORD rbp + offsets::EXIT - BIAS], exit as i32);
        code.branch(x64::Branch::Jump, leave);
    },
};

#[derive(Clone, Copy, Default)]
pub(super) struct Routines {
    /// The probe table.
    pub probes: HostAddress,
    /// Goes to the dispatcher with the guest's PC in `rax`.
    pub pause: HostAddress,
    /// The same, for a system call.
    pub system_call: HostAddress,
    /// Leaves as if the code had faulted.
    pub raise: HostAddress,
    /// These call the observer, in the middle of a block and in place of a function.
    pub call_out: HostAddress,
    pub function: HostAddress,
    /// Goes to the guest address in `rax` after a probe of the table went wrong.
    pub miss: HostAddress,
    /// Goes to the guest address in `rax` after a return went to another call's landing.
    pub redirect: HostAddress,
    /// Runs a request, and one that depends on the floating-point environment.
    pub requests: [HostAddress; 2],
    pub resolver: HostAddress,
    pub bulk: Bulk,
    /// Whether it is left to each block that needs the guest's MXCSR to see that it is loaded.
    pub defers_mxcsr: bool,
}

impl Routines {
    pub fn install(
        cache: &mut Cache,
        guest: &dyn Guest,
        pinned: &Homes,
        defers_mxcsr: bool,
        code: &mut Code,
    ) -> (Self, Landmarks) {
        let (layout, is_arm) = (cache.layout(), guest.float_rules() == FloatRules::Arm);
        code.begin(layout.routines, 0);
        let mut this = Self { resolver: flags::resolver(code), defers_mxcsr, ..Self::default() };
        this.probes = EntryKind::Indirect.table().map_or(layout.base, |table| layout.probes[table]);

        this.pause = code.out.here();
        code.save(field!(cpu.pc), RAX);
        code.store(I32, field!(exit), Source::Immediate(exit::PAUSED as i32));
        let [leave, abandon, leave_after_signal] = leave(code, pinned, this.resolver);
        this.system_call = code.out.here();
        code.save(field!(cpu.pc), RAX);
        code.store(I32, field!(exit), Source::Immediate(exit::SYSTEM_CALL as i32));
        code.jump(leave);
        this.raise = faults::raise_routine(code, leave_after_signal);
        let observe = if is_arm { state::observe::<true> } else { state::observe::<false> } as usize as u64;
        this.call_out = call_out::routine(code, pinned, observe, Some(this.resolver), abandon, defers_mxcsr);
        this.function = call_out::routine(code, pinned, observe, None, abandon, defers_mxcsr);

        let enter_routine = enter(code, pinned, defers_mxcsr);
        // The bottom of the return stack leads here, and is put back for the next return that finds no call.
        code.alu_with(Alu::Sub, I64, RSP, 8);
        this.redirect = code.out.here();
        exits::probe(code, this.probes, false);
        this.miss = miss(code, &layout, this.probes, leave);

        let serve = if is_arm { state::serve::<true> } else { state::serve::<false> };
        this.requests = [false, true].map(|is_float| request(code, serve as usize as u64, is_float));
        let first_subroutine = code.out.here();
        this.bulk = Bulk::emit(code);
        let subroutines = first_subroutine..code.out.here();
        code.finish();
        cache.install_routines(
            code.out.finish(),
            Gates {
                leave,
                misses: EntryKind::PROBED
                    .map(|kind| if kind == EntryKind::Indirect { this.miss } else { HostAddress(0) }),
            },
        );
        let landmarks = Landmarks {
            enter: if is_arm { state::enter::<true> } else { state::enter::<false> },
            enter_routine,
            is_stepping: guest.single_step_test(),
            blocks: cache.block_area(),
            subroutines,
            windows: Default::default(),
            leave_after_signal,
            polls: true,
            owns_extended_state: false,
        };
        (this, landmarks)
    }
}

fn load_mxcsr(code: &mut Code, from: Rm) {
    code.vex(vex(0, 0x0fae), extension(2), UNUSED, from);
}

pub(super) fn load_guest_mxcsr(code: &mut Code) {
    load_mxcsr(code, field!(jit.mxcsr));
    code.store(I32, field!(jit.mxcsr_is_loaded), Source::Immediate(1));
}

/// Saves the guest's MXCSR if it is loaded, and loads the one that Rust expects if they differ. It changes the flags.
pub(super) fn restore_default_mxcsr(code: &mut Code) {
    let (default, done) = (code.literal(DEFAULT_FLOAT_ENVIRONMENT.into()), code.label());
    code.alu_with(Alu::Cmp, I32, field!(jit.mxcsr_is_loaded), 0);
    code.jump_if(Condition::Equal, done);
    code.store(I32, field!(jit.mxcsr_is_loaded), Source::Immediate(0));
    code.vex(vex(0, 0x0fae), extension(3), UNUSED, field!(jit.mxcsr));
    skip_if_default_modes(code, done);
    load_mxcsr(code, default);
    code.bind(done);
}

/// Loading MXCSR is slow, and Rust does not mind the sticky flags.
fn skip_if_default_modes(code: &mut Code, label: super::encode::Label) {
    code.zero_extend(I32, RAX, field!(jit.mxcsr));
    code.alu_with(Alu::And, I32, RAX, !crate::bytecode::environment::EXCEPTIONS as i32);
    code.alu_with(Alu::Cmp, I32, RAX, DEFAULT_FLOAT_ENVIRONMENT as i32);
    code.jump_if(Condition::Equal, label);
}

fn vector_registers() -> impl Iterator<Item = (Reg, Rm)> {
    (0..16).map(|number| (Reg(XMM0.0 + number), field!(jit.vectors, usize::from(number) * 16)))
}

/// Takes the `Vcpu`, the code to run, and the top of the return stack if that starts again. It then ends in a call, so
/// that the processor predicts the return of a function that the owner has called.
fn enter(code: &mut Code, pinned: &Homes, defers_mxcsr: bool) -> HostAddress {
    let start = code.out.here();
    emit!(code.out; push rbx; push rbp; push r12; push r13; push r14; push r15; push rax; lea rbp, [rdi + BIAS]);
    code.save(HOST_STACK, RSP);
    code.copy(RAX, RSI);
    if !defers_mxcsr {
        load_guest_mxcsr(code);
    }
    pinned.pairs().for_each(|(host, guest)| code.copy(host, slot_memory(guest)));
    emit!(code.out; test rdx, rdx; jnz >afresh);
    code.copy(RSP, field!(jit.return_pointer));
    emit!(code.out; jmp rax; afresh:; mov rsp, rdx; call rax);
    start
}

/// Returns the ways back to Rust: with the pinned registers in their homes, with all put away, and after a fault.
fn leave(code: &mut Code, pinned: &Homes, resolver: HostAddress) -> [HostAddress; 3] {
    let (leave, saved) = (code.out.here(), code.label());
    pinned.pairs().for_each(|(host, guest)| code.save(slot_memory(guest), host));
    code.bind(saved);
    flags::load_word(code, resolver);
    code.save(field!(jit.return_pointer), RSP);
    code.copy(RSP, HOST_STACK);
    restore_default_mxcsr(code);
    let abandon = code.out.here();
    emit!(code.out; pop rax; pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx; ret);
    let after_signal = code.out.here();
    vector_registers().for_each(|(register, place)| code.save(place, register));
    code.jump(saved);
    [leave, abandon, after_signal]
}

/// Searches the look-up table for `rax`, and gives the entry that it finds the slot in the probe table.
fn miss(code: &mut Code, layout: &Layout, probes: HostAddress, leave: HostAddress) -> HostAddress {
    let start = code.out.here();
    emit!(code.out; push rbx; push rsi; push rdi; mov rdx, rax; mov ecx, EntryKind::Indirect as i32);
    x64::search(&mut code.out, layout);
    emit!(code.out; jz >absent; mov rcx, rax; sub rcx, rbx; movzx edx, dx);
    code.lea(I64, RSI, Rm::At(probes.into()));
    emit!(code.out; mov [rsi + rdx * 8], rcx; pop rdi; pop rsi; pop rbx; jmp rax; absent:; pop rdi; pop rsi; pop rbx);
    code.save(field!(cpu.pc), RDX);
    code.store(I32, field!(exit), Source::Immediate((exit::LOOKUP + EntryKind::Indirect as u32) as i32));
    code.jump(leave);
    start
}

/// Calls `serve` on the host's stack. It keeps every register, and clears the zero flag if the op trapped.
fn request(code: &mut Code, serve: u64, is_float: bool) -> HostAddress {
    let start = code.out.here();
    emit!(code.out; push rax; push rcx; push rdx; push rbx; push rsi; push rdi; push r8; push r9; push r10; push r11);
    vector_registers().for_each(|(register, place)| code.save(place, register));
    if is_float {
        restore_default_mxcsr(code);
    }
    code.copy(RBX, RSP);
    code.copy(RSP, HOST_STACK);
    code.lea(I64, RDI, Rm::based(RBP, -BIAS));
    emit!(code.out; mov rax, QWORD serve as i64; call rax; mov rsp, rbx);
    code.test(I8, RAX, RAX.into());
    if is_float {
        load_guest_mxcsr(code);
    }
    vector_registers().for_each(|(register, place)| code.copy(register, place));
    emit!(code.out; pop r11; pop r10; pop r9; pop r8; pop rdi; pop rsi; pop rbx; pop rdx; pop rcx; pop rax; ret);
    start
}
