//! Generated programs under fuel: random bytes, and valid instructions whose registers point at the edges of mappings,
//! of the window, and at the host's own memory.
//!
//! One in four also runs on the other engine, and on a machine whose hooks see every instruction and access. That takes
//! none of the fast paths, so agreement shows that those reach nothing else. `WEFT_GENERATED_PROGRAMS` and
//! `WEFT_GENERATED_SEED` make a longer run.

use std::ops::Range;
use std::sync::Mutex;

use fastrand::Rng;
use weft::{Access, Config, Engine, Isa, Machine, Program, Protection, Register, Snapshot, Stop, aarch64, x86};
use weft_translator::GuestAddress;
use weft_translator::bytecode::{Block, Effects, Opcode};
use weft_translator::guest::aarch64::Aarch64;
use weft_translator::guest::x86::X86;
use weft_translator::guest::{Guest, Limits, lift_block};

use crate::support::{FAR, PAGE};

const CODE: u64 = 0x4_0000;
const WINDOW: u64 = 1 << 32;
const FUEL: u64 = 400;
/// How often a program goes on after a fault.
const RESUMPTIONS: usize = 6;

fn mappings(isa: Isa) -> Vec<(Range<u64>, Protection)> {
    let low = [
        (0..PAGE, Protection::READ_WRITE),
        (CODE..CODE + PAGE, Protection::ALL),
        (CODE + PAGE..CODE + 2 * PAGE, Protection::READ),
    ];
    let high = match isa {
        Isa::I386 => vec![WINDOW - 2 * PAGE..WINDOW - PAGE, 1 << 31..(1 << 31) + PAGE],
        _ => vec![WINDOW - PAGE..WINDOW + PAGE, FAR..FAR + 2 * PAGE],
    };
    low.into_iter().chain(high.into_iter().map(|range| (range, Protection::READ_WRITE))).collect()
}

fn registers(isa: Isa) -> Vec<Register> {
    use x86::*;
    let all = [RFLAGS, RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15, FS_BASE, GS_BASE];
    match isa {
        Isa::Aarch64 => [aarch64::NZCV, aarch64::SP].into_iter().chain((0..31).map(aarch64::x)).collect(),
        _ => all[..if isa == Isa::I386 { 9 } else { all.len() }].to_vec(),
    }
}

fn edge_value(random: &mut Rng, edges: &[u64], host: u64) -> u64 {
    let near = random.i64(-24..24) as u64 & if random.bool() { !15 } else { !0 };
    match random.u8(..16) {
        0..=7 => random.choice(edges).unwrap().wrapping_add(near),
        8..=10 => random.u64(..80),
        11 => host.wrapping_add(near),
        // The processor's own state lies just below the window.
        12 => random.u64(..1 << 19).wrapping_neg(),
        13 => random.choice(edges).unwrap().wrapping_add(1 << random.u32(18..64)),
        14 => WINDOW + random.u64(..1 << 19),
        _ => random.u64(..),
    }
}

/// Instructions that weft runs and that do not branch. Two in three access memory.
fn instructions(isa: Isa, random: &mut Rng, count: usize) -> Vec<Vec<u8>> {
    const STARTS: [&[u8]; 12] = [
        &[],
        &[],
        &[0x48],
        &[0x0f],
        &[0x66, 0x0f],
        &[0xf3],
        &[0xf0],
        &[0xc5],
        &[0xc4, 0xe2],
        &[0x64],
        &[0x67],
        &[0x66, 0x0f, 0x38],
    ];
    let guest: &dyn Guest = match isa {
        Isa::X86_64 => &X86::Long,
        Isa::I386 => &X86::Protected,
        _ => &Aarch64::UNTAGGED,
    };
    let (mut block, mut found) = (Block::default(), Vec::new());
    while found.len() < count {
        let mut bytes = if isa == Isa::Aarch64 { Vec::new() } else { random.choice(STARTS).unwrap().to_vec() };
        // Zeros keep displacements small.
        bytes.extend(
            (0..15).map(|index| if index > 2 && isa != Isa::Aarch64 && random.u8(..4) > 0 { 0 } else { random.u8(..) }),
        );
        lift_block(guest, &bytes, GuestAddress(CODE), Limits::ONE_INSTRUCTION, &mut block).unwrap();
        let length = block.end.0 - CODE;
        let goes_on = block.ops.last().is_some_and(|op| op.opcode == Opcode::Jump && op.immediate == CODE + length);
        if goes_on && (found.len() % 3 == 0 || block.ops.iter().any(|op| op.effects().any(Effects::FAULTS))) {
            found.push(bytes[..length as usize].to_vec());
        }
    }
    found
}

struct Case {
    code: Vec<u8>,
    /// Where to go on after a fault.
    starts: Vec<u64>,
    values: Vec<u64>,
}

fn case(isa: Isa, random: &mut Rng, pool: &[Vec<u8>], edges: &[u64], host: u64) -> Case {
    let (mut code, mut starts) = (Vec::new(), Vec::new());
    if random.bool() {
        code.extend((0..64).map(|_| random.u8(..)));
        starts.extend((CODE..CODE + 64).step_by(if isa == Isa::Aarch64 { 4 } else { 3 }));
    } else {
        for _ in 0..random.usize(1..8) {
            starts.push(CODE + code.len() as u64);
            code.extend(random.choice(pool).unwrap());
        }
        let back = (code.len() as u32).wrapping_neg();
        match isa {
            Isa::Aarch64 => code.extend((0x1400_0000 | back >> 2 & 0x3ff_ffff).to_le_bytes()),
            _ => code.extend([0xeb, (back as u8).wrapping_sub(2)]),
        }
    }
    // Zeros are an instruction on x86.
    code.resize(160, 0xf4);
    Case { code, starts, values: (0..33).map(|_| edge_value(random, edges, host)).collect() }
}

#[derive(Default)]
struct Seen {
    instructions: u64,
    reads_clock: bool,
}

struct Subject {
    machine: Machine<Seen>,
    clean: Snapshot,
}

#[derive(Debug, PartialEq)]
struct Outcome {
    stops: Vec<(Stop, u64)>,
    registers: Vec<u64>,
    fuel: u64,
}

impl Subject {
    fn new(isa: Isa, config: Config, random: &mut Rng) -> Self {
        let mut machine = Machine::with_data(&Program::empty(config, isa).unwrap(), Seen::default()).unwrap();
        for (range, protection) in mappings(isa) {
            machine.map(range.start, range.end - range.start, protection).unwrap();
            machine.write(range.start, &range.map(|_| random.u8(..) & random.u8(..)).collect::<Vec<_>>()).unwrap();
        }
        Self { clean: machine.snapshot().unwrap(), machine }
    }

    fn watched(mut self) -> Self {
        let mapped = mappings(self.machine.isa());
        let check = move |_: &mut Machine<Seen>, access: Access| {
            let allows =
                |byte| mapped.iter().any(|(range, protection)| range.contains(&byte) && protection.allows(access.kind));
            assert!(allows(access.address) && allows(access.address + access.size - 1), "{access:x?}");
        };
        self.machine.on_read(.., check.clone()).unwrap();
        self.machine.on_write(.., check).unwrap();
        self.machine.on_instruction(.., |machine| {
            let bytes: Vec<u8> =
                (0..15).map_while(|offset| Some(machine.read_array::<1>(machine.pc() + offset).ok()?[0])).collect();
            machine.data_mut().reads_clock |= match machine.isa() {
                Isa::Aarch64 => matches!(bytes[..], [_, 0xe0, 0x3b, 0xd5, ..]),
                _ => bytes.windows(2).any(|pair| matches!(pair, [0x0f, 0x31 | 0x01 | 0xc7])),
            };
            machine.data_mut().instructions += 1;
        });
        self
    }

    fn run(&mut self, case: &Case, names: &[Register]) -> Outcome {
        let machine = &mut self.machine;
        machine.restore(&self.clean).unwrap();
        machine.write(CODE, &case.code).unwrap();
        // The trap flag would stop every instruction.
        names.iter().zip(&case.values).for_each(|(&name, &value)| {
            machine.set_register(name, if name == x86::RFLAGS { value & !0x100 } else { value })
        });
        machine.set_pc(CODE);
        machine.set_fuel(Some(FUEL));
        *machine.data_mut() = Seen::default();
        let mut stops = Vec::new();
        while stops.len() < RESUMPTIONS && machine.fuel() != Some(0) {
            stops.push((machine.run().unwrap(), machine.pc()));
            let next = case.starts.iter().find(|&&start| start > machine.pc());
            machine.set_pc(*next.unwrap_or(&case.starts[stops.len() % case.starts.len()]));
        }
        Outcome {
            stops,
            registers: names.iter().map(|&name| machine.register(name)).collect(),
            fuel: machine.fuel().unwrap(),
        }
    }

    fn memory(&self) -> Vec<u8> {
        let mut all = Vec::new();
        for (range, _) in mappings(self.machine.isa()) {
            let start = all.len();
            all.resize(start + (range.end - range.start) as usize, 0);
            self.machine.read(range.start, &mut all[start..]).unwrap();
        }
        all
    }
}

fn check(isa: Isa) {
    let setting = |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let (programs, seed): (u64, u64) = (setting("WEFT_GENERATED_PROGRAMS", 4000), setting("WEFT_GENERATED_SEED", 1));
    let (mut random, names, canary) = (Rng::with_seed(seed), registers(isa), vec![0xa5_u8; 1 << 12]);
    static LOW_MEMORY: Mutex<()> = Mutex::new(());
    let (_turn, jit) = (LOW_MEMORY.lock(), Config::new().hot_after(4).memory_limit(64 << 20));
    let [subjects @ .., watched] = [jit, jit.prefer_low_memory(true), jit.engine(Engine::Interpreter), jit]
        .map(|config| Subject::new(isa, config, &mut random.clone()));
    assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains("\n00040000-"), "no machine is low");
    let (mut subjects, mut reference) = (subjects, watched.watched());
    let pool = instructions(isa, &mut random, (programs as usize / 8).clamp(2000, 100_000));
    let edges: Vec<_> =
        mappings(isa).into_iter().flat_map(|(range, _)| [range.start, range.start + PAGE, range.end]).collect();
    let (mut ran, mut compared) = (0, 0);
    for number in 0..programs {
        let case = case(isa, &mut random, &pool, &edges, canary[canary.len() / 2..].as_ptr() as u64);
        let outcome = subjects[(number as usize % 4).saturating_sub(1)].run(&case, &names);
        ran += FUEL - outcome.fuel;
        if number % 4 != 0 {
            continue;
        }
        let ([low, interpreted], expected) =
            ([1, 2].map(|subject| subjects[subject].run(&case, &names)), reference.run(&case, &names));
        if reference.machine.data().reads_clock {
            continue;
        }
        let context = format!("program {number}: {:02x?} with {:x?}", &case.code[..64], case.values);
        assert!(
            [&outcome, &low, &interpreted] == [&expected; 3],
            "{context}\n{outcome:x?}\n{low:x?}\n{interpreted:x?}\n{expected:x?}"
        );
        let right = reference.memory();
        for (engine, memory) in subjects.iter().map(Subject::memory).enumerate().filter(|(_, it)| *it != right) {
            let wrong: Vec<_> = (0..right.len()).filter(|&at| memory[at] != right[at]).take(16).collect();
            assert!(wrong.is_empty(), "{context}\n{expected:x?}\nengine {engine} differs at the offsets {wrong:x?}");
        }
        let (used, hooked) = (FUEL - expected.fuel, reference.machine.data().instructions);
        assert!(hooked.abs_diff(used) <= expected.stops.len() as u64, "{context}: {used} ran and {hooked} were hooked");
        compared += 1;
    }
    assert!(canary.iter().all(|&byte| byte == 0xa5) && compared > programs / 5);
    println!("{isa:?}: {programs} programs ran {ran} instructions, and {compared} were compared");
}

#[test]
fn x86_64() {
    check(Isa::X86_64);
}

#[test]
fn i386() {
    check(Isa::I386);
}

#[test]
fn aarch64() {
    check(Isa::Aarch64);
}
