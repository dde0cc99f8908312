//! The JIT's hot code for common idioms is checked in, so that worse code shows as a diff and needs no timer. What the
//! code means is the differential testers' business. `WEFT_BLESS=1` rewrites the file.

use std::fmt::Write;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use dynasmrt::aarch64::Aarch64Relocation;
use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynasmApi, DynasmLabelApi, VecAssembler, dynasm};
use weft_translator::event::Event;
use weft_translator::guest::Guest;
use weft_translator::guest::aarch64::Aarch64;
use weft_translator::guest::x86::X86;
use weft_translator::host::x64::disassemble;
use weft_translator::opt::Passes;
use weft_translator::{Config, DirectCalls, EngineKind, Fetched, GuestAddress, GuestCode, Stop, Tiering, Translator};

const EXPECTED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/jit_idioms.txt");
const START: u64 = 0x1000;
/// Where host code is shown as being. No other number in a listing is near it.
const HOST: u64 = 0x7777_8000_0000;

/// A guest and its code, with the length of the part that is the idiom. The rest overwrites the flags and stops.
type Idiom = (&'static dyn Guest, Vec<u8>, usize);

macro_rules! idiom {
    ($guest:expr, $relocation:ty, $arch:ident, [$($end:tt)*], $($code:tt)*) => {{
        let mut ops = VecAssembler::<$relocation>::new(0);
        dynasm!(ops; .arch $arch; top:; $($code)*);
        let length = ops.offset().0;
        dynasm!(ops; .arch $arch; $($end)*; out:; $($end)*);
        ($guest as &dyn Guest, ops.finalize().unwrap(), length)
    }};
}

macro_rules! x86 {
    ($($code:tt)*) => { idiom!(&X86::Long, X64Relocation, x64, [cmp rsp, rsp; ud2], $($code)*) };
}

macro_rules! arm {
    ($($code:tt)*) => { idiom!(&Aarch64::UNTAGGED, Aarch64Relocation, aarch64, [cmp x0, x0; brk 0], $($code)*) };
}

fn idioms() -> Vec<(&'static str, Idiom)> {
    vec![
        ("arithmetic in place", x86!(add rax, 4; xor edx, esi; shl rdi, 3; neg rcx)),
        ("a register that lives in memory", x86!(add r10, 8; mov rax, [r11 + 16])),
        ("loads fold into operands", x86!(add eax, [rsi + rdx * 4 + 8]; imul rcx, [rdi]; movsx edx, WORD [rsi])),
        ("read, modify, write", x86!(add QWORD [rdi], 1; or [rsi + 4], eax)),
        ("compare and branch", x86!(cmp DWORD [rdi], 5; jl >out; test al, 8; jnz >out)),
        ("one comparison, two branches", x86!(cmp eax, edx; je >out; jb >out)),
        ("select and set", x86!(cmp rdi, rsi; cmovb rdi, rsi; setg al; movzx eax, al)),
        ("a counted loop", x86!(add rax, [rsi]; add rsi, 8; sub ecx, 1; jnz <top)),
        (
            "a loop that takes its own registers",
            x86!(add r9, r10; xor r10, r11; add r11, r9; add r9, r11; xor r10, r9; dec r11; jnz <top),
        ),
        ("a prologue", x86!(push rbp; mov rbp, rsp; push rbx; sub rsp, 24)),
        ("an epilogue", x86!(add rsp, 24; pop rbx; pop rbp; ret)),
        ("a call", x86!(mov edi, 1; call >out)),
        ("a jump through a table", x86!(movzx eax, BYTE [rsi]; jmp QWORD [rdi + rax * 8])),
        ("scalar floating point", x86!(mulsd xmm0, [rdi]; addsd xmm0, xmm1; ucomisd xmm0, xmm2; ja >out)),
        ("a search for a byte", x86!(movdqu xmm0, [rdi]; pcmpeqb xmm0, xmm1; pmovmskb eax, xmm0; tzcnt eax, eax)),
        ("atomics", x86!(lock add DWORD [rdi], 1; lock cmpxchg [rsi], rdx; jne >out)),
        ("three-operand arithmetic", arm!(add x0, x1, x2, lsl 3; sub w1, w1, 1; and x2, x3, 0xff)),
        ("loads with write-back", arm!(ldr x0, [x1], 8; str w2, [x3, 4]!)),
        ("a counted loop", arm!(ldr w3, [x1, x2, lsl 2]; add w0, w0, w3; subs x2, x2, 1; b.ne <top)),
        ("tests of zero and of a bit", arm!(cbz w0, >out; tbnz x1, 5, >out)),
        ("select and set", arm!(cmp w0, w1; csel w0, w0, w1, gt; cset w2, lo)),
        ("a conditional comparison", arm!(cmp w0, 1; ccmp w1, 2, 4, ne; b.eq >out)),
        ("a prologue", arm!(stp x29, x30, [sp, -32]!; mov x29, sp; str x19, [sp, 16])),
        ("an epilogue", arm!(ldr x19, [sp, 16]; ldp x29, x30, [sp], 32; ret)),
        ("scalar floating point", arm!(fadd d0, d1, d2; fmul d1, d0, d3; fcmp d1, d2; b.gt >out)),
        ("vectors", arm!(ldr q0, [x0]; add v0.s4, v0.s4, v1.s4; fmla v2.s4, v0.s4, v3.s4)),
    ]
}

struct Lister {
    idiom: Idiom,
    /// Stops the guest before it runs its first region.
    interrupt: Option<&'static AtomicU32>,
    blocks: usize,
    text: String,
}

impl GuestCode for Lister {
    fn fetch(&mut self, address: GuestAddress, buffer: &mut [u8]) -> Fetched {
        let rest = self.idiom.1.get((address.0 - START) as usize..).unwrap_or_default();
        buffer[..rest.len()].copy_from_slice(rest);
        Fetched { length: rest.len(), volatile: false }
    }

    fn stabilize(&mut self, _: GuestAddress) -> bool {
        true
    }

    fn observe(&mut self, event: Event<'_>) {
        let Event::Translated(block) = event else { return };
        self.blocks += 1;
        if self.blocks == 1 {
            return;
        }
        self.interrupt.unwrap().store(1, Ordering::Relaxed);
        let (guest, _, length) = &self.idiom;
        for part in block.parts.iter().filter(|part| !part.bytes.is_empty() && part.address.0 - START < *length as u64)
        {
            let mut left = guest.disassemble(&part.bytes, part.address);
            for host in disassemble(&block.host[part.host.clone()], HOST) {
                let shown =
                    host.find("0x7777").map_or(host.clone(), |at| format!("{}…{}", &host[..at], &host[at + 14..]));
                writeln!(self.text, "{:<40} | {shown}", std::mem::take(&mut left)).unwrap();
            }
            if !left.is_empty() {
                writeln!(self.text, "{left:<40} |").unwrap();
            }
        }
    }
}

fn listing(idiom: Idiom) -> String {
    static NO_DIRECT_CALLS: DirectCalls = [const { AtomicU8::new(0) }; _];
    let config = Config {
        engine: EngineKind::Jit(Tiering { threshold: 0 }),
        guest: idiom.0,
        passes: Passes::ALL,
        cache_size: 1 << 20,
        report_blocks: true,
        time_translation: false,
        direct_calls: &NO_DIRECT_CALLS,
    };
    let translator =
        Translator::new(config, Lister { idiom, interrupt: None, blocks: 0, text: String::new() }).unwrap();
    let mut vcpu = Box::new(translator.new_vcpu());
    vcpu.cpu.pc = GuestAddress(START);
    vcpu.bind();
    translator.lock().set_precise_faults(false);
    // SAFETY: the processor is boxed and is not used after it is dropped, and no guest instruction runs.
    unsafe {
        translator.lock().memory().interrupt = Some(AtomicU32::from_ptr(vcpu.interrupt_flag().as_ptr()));
        translator.lock().attach(&vcpu);
        assert_eq!(translator.run(&mut vcpu), Stop::Interrupted);
    }
    std::mem::take(&mut translator.lock().memory().text)
}

#[test]
fn common_idioms_compile_as_recorded() {
    let listings = idioms().into_iter().map(|(name, idiom)| format!("# {name}\n{}", listing(idiom)));
    let text = listings.collect::<Vec<_>>().join("\n");
    if std::env::var_os("WEFT_BLESS").is_some() {
        std::fs::write(EXPECTED, &text).unwrap();
    }
    let expected = std::fs::read_to_string(EXPECTED).unwrap();
    for (actual, expected) in text.split("\n\n").zip(expected.split("\n\n")) {
        assert!(actual == expected, "expected\n{expected}\nbut got\n{actual}\nIf that is better, set WEFT_BLESS=1.");
    }
    assert_eq!(text.len(), expected.len(), "the set of idioms has changed");
}
