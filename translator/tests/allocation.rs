//! Translating a typical block allocates nothing. The heap is used only when a table outgrows its room.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicU8;

use weft_translator::guest::x86::X86;
use weft_translator::guest::x86::state::{RAX, RDI, RSP};
use weft_translator::interp::Dispatch;
use weft_translator::opt::Passes;
use weft_translator::{
    Config, DirectCalls, EngineKind, Fetched, GuestAddress, GuestCode, Stop, Tiering, Translator, Trap,
};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every request goes to the system's allocator unchanged. Growing a buffer comes through `alloc` too.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static HEAP: Counting = Counting;

/// A loop, a call, a conditional branch and an indirect jump to the next copy. It adds `[rdi]` to `rax` four times.
#[rustfmt::skip]
const PIECE: &[u8] = &[
    0xb9, 3, 0, 0, 0,                   // mov ecx, 3
    0x48, 0x03, 0x07,                   // loop: add rax, [rdi]
    0xff, 0xc9,                         // dec ecx
    0x75, 0xf9,                         // jnz loop
    0xe8, 16, 0, 0, 0,                  // call function
    0x48, 0x85, 0xc0,                   // test rax, rax
    0x74, 9,                            // jz never
    0x48, 0x8d, 0x15, 16, 0, 0, 0,      // lea rdx, [next]
    0xff, 0xe2,                         // jmp rdx
    0x0f, 0x0b,                         // never: ud2
    0x53,                               // function: push rbx
    0x48, 0x8b, 0x1f,                   // mov rbx, [rdi]
    0x48, 0x01, 0xd8,                   // add rax, rbx
    0x5b,                               // pop rbx
    0x04, 0,                            // add al, 0
    0x90,                               // nop
    0xc3,                               // ret
];
const PIECES: u64 = 2000;
const SYSTEM_CALL: [u8; 2] = [0x0f, 0x05];

struct Code(Vec<u8>);

impl GuestCode for Code {
    fn fetch(&mut self, address: GuestAddress, buffer: &mut [u8]) -> Fetched {
        let rest = &self.0[(address.0 - self.0.as_ptr() as u64) as usize..];
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        Fetched { length, volatile: false }
    }

    fn stabilize(&mut self, _: GuestAddress) -> bool {
        false
    }
}

fn check(engine: EngineKind) {
    static NO_DIRECT_CALLS: DirectCalls = [const { AtomicU8::new(0) }; _];
    let half = [&PIECE.repeat(PIECES as usize)[..], &SYSTEM_CALL].concat();
    let code = Code(half.repeat(2));
    let start = GuestAddress(code.0.as_ptr() as u64);
    let config = Config {
        engine,
        guest: &X86::Long,
        passes: Passes::ALL,
        cache_size: 32 << 20,
        report_blocks: false,
        time_translation: false,
        direct_calls: &NO_DIRECT_CALLS,
    };
    let translator = Translator::new(config, code).unwrap();
    let (mut stack, addend) = ([0_u64; 64], 7_u64);
    let mut vcpu = Box::new(translator.new_vcpu());
    // SAFETY: the processor is boxed, and nothing runs after it is dropped.
    unsafe { translator.lock().attach(&vcpu) };
    vcpu.bind();
    vcpu.cpu.pc = start;
    vcpu.cpu.ints[RSP] = stack.as_mut_ptr_range().end as u64;
    vcpu.cpu.ints[RDI] = &raw const addend as u64;

    // The first half warms up the buffers that are reused. The second is new code, and doubles each table.
    let [_, (allocations, blocks)] = [(); 2].map(|()| {
        let (allocations, blocks) = (ALLOCATIONS.get(), translator.lock().stats().blocks);
        // SAFETY: the guest touches only `stack` and `addend`, and does not fault.
        assert_eq!(unsafe { translator.run(&mut vcpu) }, Stop::Trap(Trap::SystemCall));
        (ALLOCATIONS.get() - allocations, translator.lock().stats().blocks - blocks)
    });
    assert_eq!(vcpu.cpu.ints[RAX], 2 * PIECES * 4 * addend);
    assert!(blocks >= 2 * PIECES, "only {blocks} blocks were translated");
    assert!(allocations <= 32, "{blocks} blocks took {allocations} allocations");
}

#[test]
fn mirror_translates_without_allocating() {
    check(EngineKind::Mirror);
}

#[test]
fn interp_translates_without_allocating() {
    check(EngineKind::Interp(Dispatch::Direct));
}

#[test]
fn jit_translates_blocks_without_allocating() {
    check(EngineKind::Jit(Tiering::default()));
}

#[test]
fn jit_translates_regions_without_allocating() {
    check(EngineKind::Jit(Tiering { threshold: 1 }));
}
