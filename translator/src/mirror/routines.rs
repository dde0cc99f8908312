//! The code that all mirrored blocks share: entering and leaving the cache, look-up after a probe that missed, and
//! direct system calls. None of it uses the guest's stack.

use std::ops::Range;

use smallvec::smallvec;

use crate::HostAddress;
use crate::cache::{Cache, EntryKind, Gates, Layout};
use crate::cpu::{DEFAULT_FLOAT_ENVIRONMENT, FLAGS};
use crate::engine::vcpu::{exit, offsets};
use crate::engine::{DirectCalls, Landmarks, Vcpu, Window};
use crate::guest::x86::state::{
    self, CONTROL_FLAG_BITS, CONTROL_FLAGS, FS_BASE, RAX, RBX, RCX, RDI, RDX, RSI, TRAP_FLAG,
};
use crate::host::x64::{Assembler, Branch, emit, extended};

/// The registers that the look-up routine uses, beyond the two that probes save.
const SEARCH_REGISTERS: [usize; 4] = [RDX, RBX, RSI, RDI];

pub(super) struct Routines {
    pub layout: Layout,
    pub gates: Gates,
    /// Makes a system call, given the address after it in the guest's PC.
    pub system_call: HostAddress,
    /// Whether `loop` is one fast operation, as it is on AMD's processors and not on Intel's.
    fast_loop: bool,
}

impl Routines {
    pub fn install(cache: &mut Cache, direct_calls: &'static DirectCalls, fast_loop: bool) -> (Self, Landmarks) {
        let layout = cache.layout();
        let mut code = Assembler::default();
        code.begin(layout.routines);
        let (leave, leave_after_signal, not_entered) = leave(&mut code);
        let (enter_routine, enter_window) = enter(&mut code, not_entered);
        let (search, search_window) = search(&mut code, &layout, leave);
        let gates = Gates { leave, misses: EntryKind::PROBED.map(|kind| miss(&mut code, kind, search)) };
        let (system_call, call_window) = system_call(&mut code, direct_calls, leave, search);
        cache.install_routines(code.finish(), gates);
        let landmarks = Landmarks {
            enter: call_enter,
            enter_routine,
            is_stepping: |cpu| cpu.ints[CONTROL_FLAGS] & TRAP_FLAG != 0,
            blocks: cache.block_area(),
            subroutines: Range::default(),
            windows: smallvec![enter_window, search_window, call_window],
            leave_after_signal,
            polls: false,
            owns_extended_state: true,
        };
        (Self { layout, gates, system_call, fast_loop }, landmarks)
    }

    /// What `rcx` holds when a guard passes.
    pub fn guard_bias(&self) -> u64 {
        self.fast_loop.into()
    }

    /// A guard up to its 32-bit displacement. The only conditional branches that ignore the flags test `rcx`, and reach
    /// 127 bytes, so each comes with a long jump.
    pub fn guard_code(&self) -> &'static [u8] {
        // With `loop`, the jump hides in the operand of a `nop`, and a guard that passes takes no branch.
        if self.fast_loop { &[0xe2, 3, 0x0f, 0x1f, 0x84, 0xe9] } else { &[0xe3, 5, 0xe9] }
    }

    /// The first bytes of a guard that never passes. They differ in one byte, so any alignment is atomic.
    pub fn disarmed_guard(&self) -> &'static [u8] {
        if self.fast_loop { &[0xeb] } else { &[0xe3, 0] }
    }
}

unsafe fn call_enter(vcpu: &mut Vcpu, code: HostAddress) {
    // The dispatcher does the guest's single-stepping, so the processor must not.
    let trap_flag = vcpu.cpu.ints[CONTROL_FLAGS] & TRAP_FLAG;
    vcpu.host.flags = state::rflags(&vcpu.cpu) & !TRAP_FLAG;
    // SAFETY: `enter` below has this signature, and the caller vouches for `code`.
    unsafe {
        let routine: extern "sysv64" fn(*mut Vcpu, HostAddress) = std::mem::transmute(vcpu.landmarks.enter_routine);
        routine(vcpu, code);
    }
    state::set_rflags(&mut vcpu.cpu, vcpu.host.flags | trap_flag);
}

fn enter(code: &mut Assembler, not_entered: HostAddress) -> (HostAddress, Window) {
    let start = code.here();
    emit!(code
        ; push rbx; push rbp; push r12; push r13; push r14; push r15
        ; gs mov [offsets::HOST_STACK], rsp
        ; gs mov [offsets::NEXT], rsi
    );
    let check = code.here();
    emit!(code; gs cmp DWORD [offsets::INTERRUPT], 0);
    code.branch(Branch::If(NOT_EQUAL), not_entered);
    emit!(code
        ; mov eax, extended::host_components().0 as i32
        ; xor edx, edx
        ; xrstor64 [rdi + offsets::EXTENDED]
        ; gs mov rax, [offsets::int(FS_BASE)]
        ; wrfsbase rax
        ; gs push QWORD [offsets::HOST_FLAGS]
        ; popfq
    );
    load(code, 0..16);
    emit!(code; gs jmp QWORD [offsets::NEXT]);
    (start, Window { code: check..code.here(), escape: not_entered })
}

const NOT_EQUAL: u8 = 5;

fn load(code: &mut Assembler, registers: impl IntoIterator<Item = usize>) {
    for register in registers {
        emit!(code; gs mov Rq(register as u8), [offsets::int(register)]);
    }
}

fn store(code: &mut Assembler, registers: impl IntoIterator<Item = usize>) {
    for register in registers {
        emit!(code; gs mov [offsets::int(register)], Rq(register as u8));
    }
}

/// Returns the ways back to Rust: with every register live, with the general ones saved, and with all saved.
fn leave(code: &mut Assembler) -> (HostAddress, HostAddress, HostAddress) {
    let not_entered = code.here();
    emit!(code; gs mov DWORD [offsets::EXIT], exit::NOT_ENTERED as i32; jmp >to_rust);
    let leave = code.here();
    store(code, 0..16);
    emit!(code; gs mov rsp, [offsets::HOST_STACK]; pushfq; gs pop QWORD [offsets::HOST_FLAGS]);
    let after_signal = code.here();
    emit!(code
        ; rdfsbase rax
        ; gs mov [offsets::int(FS_BASE)], rax
        ; mov eax, extended::host_components().0 as i32
        ; xor edx, edx
        ; gs xsave64 [offsets::EXTENDED]
        ; to_rust:
        ; gs mov rsp, [offsets::HOST_STACK]
        ; gs test DWORD [offsets::HOST_FLAGS], CONTROL_FLAG_BITS as i32
        ; jz >flags_are_plain
        ; push 2
        ; popfq
        ; flags_are_plain:
        ; gs mov rax, [offsets::HOST_FS]
        ; wrfsbase rax
        ; vzeroupper
        ; mov DWORD [rsp - 8], DEFAULT_FLOAT_ENVIRONMENT as i32
        ; ldmxcsr [rsp - 8]
        ; pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx
        ; ret
    );
    (leave, after_signal, not_entered)
}

/// Completes the transfer that a landing turned away, and goes on to [`search`].
fn miss(code: &mut Assembler, kind: EntryKind, search: HostAddress) -> HostAddress {
    let start = code.here();
    match kind {
        EntryKind::Return => {
            store(code, [RAX]);
            emit!(code; gs pop QWORD [offsets::int(RCX)]; pop rax);
        }
        EntryKind::Switch => store(code, [RAX]),
        _ => emit!(code; lea rsp, [rsp + 8]),
    }
    emit!(code; mov ecx, kind as i32);
    code.branch(Branch::Jump, search);
    start
}

/// Finds the entry of kind `ecx` for the guest address in `rax`, with both registers saved. It puts the entry in its
/// probe table, so that of two addresses that share a slot, the one in use has it.
fn search(code: &mut Assembler, layout: &Layout, leave: HostAddress) -> (HostAddress, Window) {
    let restore = |code: &mut Assembler| {
        emit!(code; gs mov rax, [offsets::int(FLAGS)]; add al, 127; sahf);
        load(code, SEARCH_REGISTERS.into_iter().chain([RAX, RCX]));
    };
    let escape = code.here();
    emit!(code; absent:);
    restore(code);
    code.branch(Branch::Jump, leave);

    code.align(32);
    let start = code.here();
    store(code, SEARCH_REGISTERS);
    emit!(code
        ; gs mov [offsets::PC], rax
        ; mov rdx, rax
        ; lahf
        ; seto al
        ; gs mov [offsets::int(FLAGS)], rax
        ; lea eax, [rcx + exit::LOOKUP as i32]
        ; gs mov [offsets::EXIT], eax
    );
    crate::host::x64::search(code, layout);
    emit!(code
        ; jz <absent
        ; gs mov [offsets::NEXT], rax
        ; sub ecx, EntryKind::PROBED[0] as i32
        ; jb >found
        ; sub rax, rbx
        ; shl ecx, 16
        ; mov cx, dx
        ; mov rsi, QWORD layout.probes[0].0 as i64
        ; mov [rsi + rcx * 8], rax
        ; found:
    );
    let check = code.here();
    emit!(code; gs cmp DWORD [offsets::INTERRUPT], 0; jne <absent);
    restore(code);
    emit!(code; gs jmp QWORD [offsets::NEXT]);
    (start, Window { code: check..code.here(), escape })
}

/// A system call overwrites `rcx` and `r11`, so both are free. The thread counts as outside the cache while it waits.
fn system_call(
    code: &mut Assembler,
    direct_calls: &'static DirectCalls,
    leave: HostAddress,
    search: HostAddress,
) -> (HostAddress, Window) {
    let escape = code.here();
    emit!(code; to_rust:; gs mov DWORD [offsets::EXIT], exit::SYSTEM_CALL as i32);
    code.branch(Branch::Jump, leave);
    let start = code.here();
    emit!(code
        ; movzx ecx, ax
        ; mov r11, QWORD direct_calls.as_ptr() as i64
        ; movzx ecx, BYTE [r11 + rcx]
        ; jrcxz <to_rust
        ; gs mov DWORD [offsets::INSIDE], 0
    );
    let check = code.here();
    emit!(code; gs mov ecx, [offsets::INTERRUPT]; jrcxz >make_call; jmp <to_rust; make_call:; syscall);
    // The kernel restarts a call by stepping back onto it, which is inside the window too.
    let window = Window { code: check..code.here(), escape };
    store(code, [RAX]);
    emit!(code
        ; mov ecx, 1
        ; gs xchg [offsets::INSIDE], ecx
        ; gs mov rax, [offsets::PC]
        ; gs mov [offsets::int(RCX)], rax
        ; mov ecx, EntryKind::Jump as i32
    );
    code.branch(Branch::Jump, search);
    (start, window)
}
