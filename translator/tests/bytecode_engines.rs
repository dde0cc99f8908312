//! Runs x86-64 code on the interpreter and the JIT, through the shared cache and dispatch loop.

use std::sync::Once;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynasmApi, DynasmLabelApi, VecAssembler, dynasm};
use memmap2::{MmapMut, MmapRaw};
use weft_translator::guest::x86::X86;
use weft_translator::guest::x86::state::{self, RAX, RBX, RCX, RDI, RSI, RSP};
use weft_translator::host::x64::thread::{self, HostRegisters};
use weft_translator::interp::Dispatch;
use weft_translator::opt::Passes;
use weft_translator::{
    Config, DirectCalls, EngineKind, Fetched, GuestAddress, GuestCode, Stop, Tiering, Translator, Trap, Vcpu,
};

const PAGE: u64 = 4096;
const SYSTEM_CALL: Stop = Stop::Trap(Trap::SystemCall);
static NO_DIRECT_CALLS: DirectCalls = [const { AtomicU8::new(0) }; _];

macro_rules! assemble {
    ($($code:tt)*) => {{
        let mut ops = VecAssembler::<X64Relocation>::new(0);
        dynasm!(ops; .arch x64; $($code)*);
        ops.finalize().unwrap()
    }};
}

struct Code {
    volatile: bool,
}

impl GuestCode for Code {
    fn fetch(&mut self, address: GuestAddress, buffer: &mut [u8]) -> Fetched {
        // SAFETY: a machine's code is followed by its stack.
        buffer.copy_from_slice(unsafe { std::slice::from_raw_parts(address.0 as *const u8, buffer.len()) });
        Fetched { length: buffer.len(), volatile: self.volatile }
    }

    fn stabilize(&mut self, _: GuestAddress) -> bool {
        false
    }
}

/// A guest with pages for code, stack and data, and then one that it cannot access.
struct Machine {
    translator: Translator<Code>,
    vcpu: Box<Vcpu>,
    pages: MmapRaw,
}

impl Machine {
    fn new(engine: EngineKind, volatile: bool, code: &[u8]) -> Self {
        let config = Config {
            engine,
            guest: &X86::Long,
            passes: Passes::ALL,
            cache_size: *Config::CACHE_SIZES.start(),
            report_blocks: false,
            time_translation: false,
            direct_calls: &NO_DIRECT_CALLS,
        };
        let translator = Translator::new(config, Code { volatile }).unwrap();
        let mut pages = MmapMut::map_anon(4 * PAGE as usize).unwrap();
        pages[..code.len()].copy_from_slice(code);
        let mut machine = Self { vcpu: Box::new(translator.new_vcpu()), translator, pages: pages.into() };
        (machine.vcpu.cpu.pc, machine.vcpu.cpu.ints[RSP]) = (GuestAddress(machine.page(0)), machine.page(2));
        // SAFETY: the page is the machine's own, and the processor is boxed.
        unsafe {
            assert_eq!(libc::mprotect(machine.page(3) as *mut _, PAGE as usize, libc::PROT_NONE), 0);
            machine.translator.lock().attach(&machine.vcpu);
        }
        machine
    }

    fn page(&self, number: u64) -> u64 {
        self.pages.as_mut_ptr() as u64 + number * PAGE
    }

    fn run(&mut self) -> Stop {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            // SAFETY: the action is zeroed but for a handler of the kind that its flags name.
            unsafe {
                let action = libc::sigaction {
                    sa_sigaction: on_fault as *const () as usize,
                    sa_flags: libc::SA_SIGINFO,
                    ..std::mem::zeroed()
                };
                for signal in [libc::SIGSEGV, libc::SIGFPE] {
                    libc::sigaction(signal, &action, std::ptr::null_mut());
                }
            }
        });
        self.vcpu.bind();
        // SAFETY: the tests' code keeps to the machine's pages, and faults are handled.
        unsafe { self.translator.run(&mut self.vcpu) }
    }
}

extern "C" fn on_fault(_: i32, _: *mut libc::siginfo_t, context: &mut libc::ucontext_t) {
    // SAFETY: `gs` points at the processor that is bound to this thread.
    let vcpu = unsafe { &mut *(thread::gs_base() as *mut Vcpu) };
    if !HostRegisters::edit(&mut context.uc_mcontext.gregs, |registers| vcpu.fault(registers)) {
        std::process::abort();
    }
}

fn each_engine(volatile: bool, code: &[u8], test: impl Fn(Machine)) {
    let interpreters = [Dispatch::Direct, Dispatch::Indirect, Dispatch::Switch].map(EngineKind::Interp);
    for engine in interpreters.into_iter().chain([0, 3, 1000].map(|threshold| EngineKind::Jit(Tiering { threshold }))) {
        eprintln!("{engine:?}");
        test(Machine::new(engine, volatile, code));
    }
}

#[test]
fn hot_calls_and_returns_stay_out_of_the_dispatcher() {
    let code = assemble! {
        mov edi, 24; call >fibonacci; syscall
        ; fibonacci:; mov eax, edi; cmp edi, 2; jb >done
        ; push rbx; push rdi; dec edi; call <fibonacci; mov ebx, eax
        ; pop rdi; sub edi, 2; call <fibonacci; add eax, ebx; pop rbx
        ; done:; ret
    };
    each_engine(false, &code, |mut machine| {
        assert_eq!((machine.run(), machine.vcpu.cpu.ints[RAX]), (SYSTEM_CALL, 46368));
        assert!(machine.translator.lock().stats().exits < 30);
    });
}

#[test]
fn a_fault_in_the_middle_of_a_block_leaves_exact_state() {
    let code = assemble!(mov eax, 1; sub eax, 2; mov ecx, [rbx]; xor eax, eax; syscall);
    let load = assemble!(mov eax, 1; sub eax, 2).len() as u64;
    each_engine(false, &code, |mut machine| {
        (machine.vcpu.cpu.ints[RBX], machine.vcpu.cpu.ints[RCX]) = (machine.page(3), 7);
        assert_eq!(machine.run(), Stop::Fault);
        let cpu = &machine.vcpu.cpu;
        assert_eq!((cpu.pc.0, cpu.ints[RAX], cpu.ints[RCX]), (machine.page(0) + load, 0xffff_ffff, 7));
        assert_eq!(state::rflags(cpu), 0x297, "sign, half carry, parity and carry");
    });
}

#[test]
fn a_string_copy_that_faults_half_way_has_done_the_first_half() {
    each_engine(false, &assemble!(rep movsd; syscall), |mut machine| {
        let (from, to) = (machine.page(1), machine.page(3) - 42);
        [machine.vcpu.cpu.ints[RSI], machine.vcpu.cpu.ints[RDI], machine.vcpu.cpu.ints[RCX]] = [from, to, 30];
        // SAFETY: both ranges are in the machine's accessible pages.
        let copied = unsafe {
            (from as *mut u8).write_bytes(0xab, 120);
            assert_eq!(machine.run(), Stop::Fault);
            *(to as *const [u8; 42])
        };
        let ints = machine.vcpu.cpu.ints;
        assert_eq!([ints[RSI], ints[RDI], ints[RCX]], [from + 40, to + 40, 20]);
        assert_eq!((&copied[..40], &copied[40..]), (&[0xab; 40][..], &[0; 2][..]));
    });
}

#[test]
fn a_trap_stops_at_its_instruction() {
    each_engine(false, &assemble!(nop; div rcx; syscall), |mut machine| {
        // The JIT lets the host's own division raise the signal.
        assert!(matches!(machine.run(), Stop::Trap(Trap::Divide) | Stop::Fault));
        assert_eq!(machine.vcpu.cpu.pc.0, machine.page(0) + 1);
    });
}

#[test]
fn invalidation_closes_direct_and_indirect_ways_in() {
    let code = assemble! {
        start:; jmp >value; value:; mov al, 1; syscall
        ; test ebx, ebx; jz <start; lea rdx, [<value]; jmp rdx
    };
    let operand = code.windows(2).position(|bytes| bytes == [0xb0, 1]).unwrap() as u64 + 1;
    each_engine(false, &code, |mut machine| {
        for value in 1..9 {
            machine.vcpu.cpu.ints[RBX] = value / 5;
            for _ in 0..3 {
                assert_eq!((machine.run(), machine.vcpu.cpu.ints[RAX]), (SYSTEM_CALL, value));
            }
            let place = GuestAddress(machine.page(0) + operand);
            // SAFETY: the byte is in the machine's code.
            unsafe { *(place.0 as *mut u8) += 1 };
            machine.translator.lock().invalidate(place..place + 1);
        }
    });
}

#[test]
fn volatile_code_sees_a_store_to_its_next_instruction_through_many_flushes() {
    let code = assemble! {
        mov ecx, 2000; lea rdx, [>patched]
        ; again:; mov [rdx + 1], ecx; patched:; .u8 0xbb; .i32 0; add rax, rbx; dec ecx; jnz <again
        ; syscall
    };
    each_engine(true, &code, |mut machine| {
        assert_eq!((machine.run(), machine.vcpu.cpu.ints[RAX]), (SYSTEM_CALL, 2000 * 2001 / 2));
        assert!(machine.translator.lock().stats().flushes > 0);
    });
}

#[test]
fn an_interrupt_stops_a_spinning_guest_between_instructions() {
    each_engine(false, &assemble!(spin:; inc rax; mov [rbx], rax; jmp <spin), |mut machine| {
        let (counter, flag) = (machine.page(2), machine.vcpu.interrupt_flag().as_ptr() as usize);
        machine.vcpu.cpu.ints[RBX] = counter;
        // SAFETY: both words outlive the thread, and are aligned.
        let (counter, flag) =
            unsafe { (AtomicU64::from_ptr(counter as _), std::sync::atomic::AtomicU32::from_ptr(flag as _)) };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while counter.load(Ordering::Relaxed) < 1000 {
                    std::thread::yield_now();
                }
                flag.store(1, Ordering::Relaxed);
            });
            assert_eq!(machine.run(), Stop::Interrupted);
        });
        let cpu = &machine.vcpu.cpu;
        assert_eq!((cpu.pc.0, cpu.ints[RAX]), (machine.page(0), counter.load(Ordering::Relaxed)));
    });
}

#[test]
fn the_trap_flag_steps_through_direct_and_indirect_exits() {
    each_engine(false, &assemble!(nop; jmp rbx; nop; nop), |mut machine| {
        machine.vcpu.cpu.ints[RBX] = machine.page(0);
        state::set_rflags(&mut machine.vcpu.cpu, state::TRAP_FLAG);
        for offset in [1, 0, 1, 0] {
            assert_eq!((machine.run(), machine.vcpu.cpu.pc.0), (Stop::Stepped, machine.page(0) + offset));
        }
    });
}

#[test]
fn recursion_can_be_deeper_than_the_return_stack() {
    // The guest keeps no return addresses of its own but one, so that it needs no stack to speak of.
    let code = assemble! {
        mov ecx, 20_000; call >down; syscall
        ; down:; dec ecx; jz >up; pop rdx; call <down
        ; inc eax; cmp eax, 19_999; je >out; push rdx; up:; mov rdx, [rsp]; ret
        ; out:; syscall
    };
    each_engine(false, &code, |mut machine| {
        assert_eq!((machine.run(), machine.vcpu.cpu.ints[RAX]), (SYSTEM_CALL, 19_999));
    });
}

#[test]
fn a_return_goes_where_the_guest_says_and_not_where_it_was_called_from() {
    let code = assemble! {
        mov ecx, 3000
        ; again:; call >outer; add eax, 1; dec ecx; jnz <again; syscall
        ; outer:; call >inner; add eax, 0x10000; ret
        ; inner:; test cl, 1; jz >plain; pop rdx; plain:; ret
    };
    each_engine(false, &code, |mut machine| {
        assert_eq!((machine.run(), machine.vcpu.cpu.ints[RAX]), (SYSTEM_CALL, 1500 << 16 | 3000));
    });
}

#[test]
fn a_return_finds_code_that_changed_during_the_call() {
    let code = assemble! {
        again:; call >callee; mov bl, 1; add rsi, rbx; jmp <again
        ; callee:; dec ecx; jnz >back; syscall; back:; ret
    };
    each_engine(false, &code, |mut machine| {
        for value in 1..4 {
            [machine.vcpu.cpu.ints[RCX], machine.vcpu.cpu.ints[RSI]] = [3000 + u64::from(value == 1), 0];
            assert_eq!((machine.run(), machine.vcpu.cpu.ints[RSI]), (SYSTEM_CALL, 3000 * value));
            let place = GuestAddress(machine.page(0) + 6);
            // SAFETY: the byte is the operand of the `mov`.
            unsafe { *(place.0 as *mut u8) += 1 };
            machine.translator.lock().invalidate(place..place + 1);
        }
    });
}

#[test]
fn a_loop_sees_code_that_another_thread_changes() {
    let code = assemble!(spin:; mov al, 1; inc QWORD [rbx]; test al, al; jnz <spin; syscall);
    each_engine(false, &code, |mut machine| {
        let (place, counter) = (GuestAddress(machine.page(0) + 1), machine.page(2));
        machine.vcpu.cpu.ints[RBX] = counter;
        let Machine { translator, vcpu, .. } = &mut machine;
        vcpu.bind();
        // SAFETY: the counter is aligned, the byte is the operand of the `mov`, and the guest does not fault.
        std::thread::scope(|scope| unsafe {
            scope.spawn(|| {
                while AtomicU64::from_ptr(counter as _).load(Ordering::Relaxed) < 5000 {
                    std::thread::yield_now();
                }
                let mut locked = translator.lock();
                *(place.0 as *mut u8) = 0;
                locked.invalidate(place..place + 1);
            });
            assert_eq!(translator.run(vcpu), SYSTEM_CALL);
        });
    });
}

#[test]
fn string_copies_and_fills_of_every_size_and_overlap_go_element_by_element() {
    let code = assemble!(again:; rep movsw; syscall; rep stosw; syscall; jmp <again);
    each_engine(false, &code, |mut machine| {
        let (base, original) = (machine.page(1), Vec::from_iter((0..2 * PAGE).map(|at| (at % 251) as u8)));
        for (count, distance) in
            (0..700_usize).step_by(7).flat_map(|count| [-300, -9, -1, 0, 1, 2, 17, 64, 1500].map(|to| (count, to)))
        {
            let (from, mut expected) = (3500 + count % 5, original.clone());
            let to = from.wrapping_add_signed(distance);
            // SAFETY: these are the machine's two pages of data, and the guest is not running.
            let memory = || unsafe { std::slice::from_raw_parts_mut(base as *mut u8, original.len()) };
            memory().copy_from_slice(&original);
            for fills in [false, true] {
                let ints = &mut machine.vcpu.cpu.ints;
                [ints[RSI], ints[RDI], ints[RCX], ints[RAX]] =
                    [base + from as u64, base + to as u64, count as u64, 0x1234];
                assert_eq!(machine.run(), SYSTEM_CALL);
                for at in (0..2 * count).step_by(2) {
                    let element = if fills { [0x34, 0x12] } else { [expected[from + at], expected[from + at + 1]] };
                    expected[to + at..][..2].copy_from_slice(&element);
                }
                assert!(memory() == expected, "{count} elements, {distance} bytes on, filling: {fills}");
            }
        }
    });
}
