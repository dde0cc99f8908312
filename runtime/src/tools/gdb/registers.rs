//! Each ISA's registers as GDB wants them: a target description, and their bytes in its order.

use std::fmt::Write;

use weft_translator::guest::aarch64::state as arm;
use weft_translator::guest::x86::state as x86;
use weft_translator::host::x64::extended::ExtendedState;
use weft_translator::{Cpu, GuestAddress, Vcpu};

use crate::elf::Isa;

/// Where a register is in a [`Cpu`].
#[derive(Clone, Copy)]
enum Place {
    Int(usize),
    Vector(usize),
    /// This many bytes at this offset of the `fxsave` image.
    X87(usize, usize),
    Computed(fn(&Cpu) -> u64, fn(&mut Cpu, u64)),
    Fixed(u64),
}

const PC: Place = Place::Computed(|cpu| cpu.pc.0, |cpu, value| cpu.pc = GuestAddress(value));
/// Where `fxsave` keeps one bit for each x87 register that is in use.
const X87_TAGS: usize = 4;

struct Register {
    feature: &'static str,
    name: String,
    bytes: usize,
    kind: &'static str,
    place: Place,
}

pub struct Registers {
    architecture: &'static str,
    is_x86: bool,
    all: Vec<Register>,
}

/// The types that the registers name, besides GDB's own.
fn types(feature: &str) -> String {
    let union = |name: &str, fields: &[(&str, &str, usize)]| {
        let vectors =
            fields.iter().map(|(field, ty, count)| format!(r#"<vector id="{field}" type="{ty}" count="{count}"/>"#));
        let members = fields.iter().map(|(field, ..)| format!(r#"<field name="{field}" type="{field}"/>"#));
        let (vectors, members): (String, String) = (vectors.collect(), members.collect());
        format!(r#"{vectors}<union id="{name}">{members}<field name="uint128" type="uint128"/></union>"#)
    };
    let flags = |name: &str, bits: &[(&str, u32)]| {
        let fields: String =
            bits.iter().map(|(flag, bit)| format!(r#"<field name="{flag}" start="{bit}" end="{bit}"/>"#)).collect();
        format!(r#"<flags id="{name}" size="4">{fields}</flags>"#)
    };
    #[rustfmt::skip]
    const LANES: [(&str, &str, usize); 6] = [
        ("v4_float", "ieee_single", 4), ("v2_double", "ieee_double", 2),
        ("v16_int8", "int8", 16), ("v8_int16", "int16", 8), ("v4_int32", "int32", 4), ("v2_int64", "int64", 2),
    ];
    #[rustfmt::skip]
    const RFLAGS: [(&str, u32); 9] =
        [("CF", 0), ("PF", 2), ("AF", 4), ("ZF", 6), ("SF", 7), ("TF", 8), ("IF", 9), ("DF", 10), ("OF", 11)];
    match feature {
        "i386.core" => flags("flags", &RFLAGS),
        "aarch64.core" => flags("flags", &[("V", 28), ("C", 29), ("Z", 30), ("N", 31)]),
        "i386.sse" | "aarch64.fpu" => union("lanes", &LANES),
        _ => String::new(),
    }
}

impl Registers {
    pub fn of(isa: Isa) -> Self {
        let (architecture, is_x86) = match isa {
            Isa::X86_64 => ("i386:x86-64", true),
            Isa::I386 => ("i386", true),
            Isa::Aarch64 => ("aarch64", false),
        };
        let mut registers = Self { architecture, is_x86, all: Vec::new() };
        if is_x86 {
            registers.add_x86(isa == Isa::X86_64)
        } else {
            registers.add_aarch64()
        }
        registers
    }

    fn add(&mut self, feature: &'static str, name: impl Into<String>, bytes: usize, kind: &'static str, place: Place) {
        self.all.push(Register { feature, name: name.into(), bytes, kind, place });
    }

    fn add_x86(&mut self, is_long: bool) {
        use x86::*;
        let (core, word, prefix) = ("i386.core", if is_long { 8 } else { 4 }, if is_long { "r" } else { "e" });
        let order: &[usize] = match is_long {
            true => &[RAX, RBX, RCX, RDX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15],
            false => &[RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI],
        };
        for &number in order {
            let kind = if matches!(number, RSP | RBP) { "data_ptr" } else { "int" };
            self.add(
                core,
                format!("{prefix}{}", GENERAL_NAMES[number][1..].to_lowercase()),
                word,
                kind,
                Place::Int(number),
            );
        }
        self.add(core, format!("{prefix}ip"), word, "code_ptr", PC);
        self.add(core, "eflags", 4, "flags", Place::Computed(rflags, set_rflags));
        self.add(core, "cs", 4, "int", Place::Fixed(if is_long { CODE_SELECTOR_64 } else { CODE_SELECTOR_32 }));
        self.add(core, "ss", 4, "int", Place::Fixed(DATA_SELECTOR));
        for (name, index) in [("ds", 1), ("es", 0), ("fs", 2), ("gs", 3)] {
            self.add(core, name, 4, "int", Place::Int(SELECTORS + index));
        }
        (0..8)
            .for_each(|number| self.add(core, format!("st{number}"), 10, "i387_ext", Place::X87(32 + number * 16, 10)));
        // Both bits of a register's tag are set if it is empty.
        let tags = Place::Computed(
            |cpu| (0..8).map(|number| u64::from(!cpu.x87.0[X87_TAGS] >> number & 1) * (3 << (number * 2))).sum(),
            |cpu, tags| {
                cpu.x87.0[X87_TAGS] = (0..8).map(|number| u8::from(tags >> (number * 2) & 3 != 3) << number).sum()
            },
        );
        for (name, place) in [("fctrl", Place::X87(0, 2)), ("fstat", Place::X87(2, 2)), ("ftag", tags)] {
            self.add(core, name, 4, "int", place);
        }
        ["fiseg", "fioff", "foseg", "fooff", "fop"]
            .into_iter()
            .for_each(|name| self.add(core, name, 4, "int", Place::Fixed(0)));
        let vectors = 0..order.len();
        vectors
            .clone()
            .for_each(|number| self.add("i386.sse", format!("xmm{number}"), 16, "lanes", Place::Vector(number)));
        let control = Place::Computed(
            |cpu| cpu.float_environment.into(),
            |cpu, value| cpu.float_environment = value as u16 as u32,
        );
        self.add("i386.sse", "mxcsr", 4, "int", control);
        // GDB treats the target as Linux only if it has this, and no system call is ever half done.
        self.add("i386.linux", format!("orig_{prefix}ax"), word, "int", Place::Fixed(u64::MAX));
        for (name, number) in [("fs_base", FS_BASE), ("gs_base", GS_BASE)].into_iter().filter(|_| is_long) {
            self.add("i386.segments", name, word, "int", Place::Int(number));
        }
        vectors.for_each(|number| {
            self.add("i386.avx", format!("ymm{number}h"), 16, "uint128", Place::Vector(UPPER_HALVES + number))
        });
    }

    fn add_aarch64(&mut self) {
        let (core, float) = ("aarch64.core", "aarch64.fpu");
        (0..31).for_each(|number| self.add(core, format!("x{number}"), 8, "int", Place::Int(arm::X0 + number)));
        self.add(core, "sp", 8, "data_ptr", Place::Int(arm::SP));
        self.add(core, "pc", 8, "code_ptr", PC);
        self.add(core, "cpsr", 4, "flags", Place::Computed(arm::nzcv, arm::set_nzcv));
        (0..32).for_each(|number| self.add(float, format!("v{number}"), 16, "lanes", Place::Vector(number)));
        let status = Place::Computed(|cpu| arm::fpsr(cpu).into(), |cpu, value| arm::set_fpsr(cpu, value as u32));
        let control = Place::Computed(|cpu| arm::fpcr(cpu).into(), |cpu, value| arm::set_fpcr(cpu, value as u32));
        self.add(float, "fpsr", 4, "int", status);
        self.add(float, "fpcr", 4, "int", control);
        self.add("aarch64.tls", "tpidr", 8, "data_ptr", Place::Int(arm::TPIDR_EL0));
    }

    pub fn description(&self) -> String {
        let mut xml = format!(
            r#"<target version="1.0"><architecture>{}</architecture><osabi>GNU/Linux</osabi>"#,
            self.architecture
        );
        for feature in self.all.chunk_by(|one, next| one.feature == next.feature) {
            let _ = write!(xml, r#"<feature name="org.gnu.gdb.{}">{}"#, feature[0].feature, types(feature[0].feature));
            for Register { name, bytes, kind, .. } in feature {
                let _ = write!(xml, r#"<reg name="{name}" bitsize="{}" type="{kind}"/>"#, bytes * 8);
            }
            xml += "</feature>";
        }
        xml + "</target>"
    }

    /// All of the guest's registers, wherever its engine keeps them.
    fn gather(&self, vcpu: &Vcpu) -> Cpu {
        let mut cpu = vcpu.cpu.clone();
        if self.is_x86 {
            vcpu.extended_state().to_cpu(&mut cpu);
        }
        cpu
    }

    pub fn read(&self, vcpu: &Vcpu) -> Vec<u8> {
        let cpu = self.gather(vcpu);
        let bytes = |register: &Register| {
            let value = match register.place {
                Place::Int(number) => cpu.ints[number].into(),
                Place::Vector(number) => cpu.vectors[number],
                Place::X87(at, size) => {
                    cpu.x87.0[at..at + size].iter().rfold(0, |value, &byte| value << 8 | u128::from(byte))
                }
                Place::Computed(get, _) => get(&cpu).into(),
                Place::Fixed(value) => value.into(),
            };
            value.to_le_bytes().into_iter().take(register.bytes)
        };
        self.all.iter().flat_map(bytes).collect()
    }

    /// Sets the registers from what [`Self::read`] gives, unless `bytes` are too few.
    pub fn write(&self, vcpu: &mut Vcpu, mut bytes: &[u8]) -> Option<()> {
        let old = self.gather(vcpu);
        let mut cpu = old.clone();
        for register in &self.all {
            let own = bytes.split_off(..register.bytes)?;
            let value = own.iter().rfold(0, |value, &byte| value << 8 | u128::from(byte));
            match register.place {
                Place::Int(number) => cpu.ints[number] = value as u64,
                Place::Vector(number) => cpu.vectors[number] = value,
                Place::X87(at, size) => cpu.x87.0[at..at + size].copy_from_slice(&own[..size]),
                Place::Computed(_, set) => set(&mut cpu, value as u64),
                Place::Fixed(_) => {}
            }
        }
        // This loses AVX-512's registers, so it is done only if need be.
        if self.is_x86
            && (&cpu.vectors, &cpu.x87, cpu.float_environment) != (&old.vectors, &old.x87, old.float_environment)
        {
            vcpu.set_extended_state(ExtendedState::from_cpu(&cpu));
        }
        vcpu.cpu = cpu;
        Some(())
    }
}
