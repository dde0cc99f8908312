//! Runs random AArch64 instructions, and random blocks of them, under `qemu-aarch64 -cpu neoverse-n1` and on every
//! bytecode engine, and compares registers, flags and memory. It needs `qemu-user` and `gcc-aarch64-linux-gnu`.
//!
//! These environment variables make a longer or a narrower run. Pass `--nocapture` to see the counts.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `WEFT_DIFFERENTIAL_CASES` | Cases for each form that weft lifts |
//! | `WEFT_DIFFERENTIAL_WORDS` | Random words |
//! | `WEFT_DIFFERENTIAL_BLOCKS` | Blocks |
//! | `WEFT_DIFFERENTIAL_SEED` | The seed |
//! | `WEFT_DIFFERENTIAL_ONLY` | Only the forms whose lifter's name contains this |

mod excuse;
mod generate;
mod oracle;
#[path = "../support/mod.rs"]
#[allow(dead_code, reason = "the x86 tester uses the rest")]
mod support;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::MutexGuard;

use fastrand::Rng;
use generate::{BRK, Blocks, Case, Form, START, class_name, runs};
use oracle::Oracle;
use support::{CODE, CODE_SIZE, End, Engine, Memory, State, setting};
use weft_translator::cpu::FLAGS;
use weft_translator::guest::Guest;
use weft_translator::guest::aarch64::state::{self, ADDRESS_MASK};
use weft_translator::guest::aarch64::{Aarch64, ENCODINGS};
use weft_translator::{GuestAddress, Trap};

const BATCH: usize = 256;

struct Tester {
    memory: MutexGuard<'static, Memory>,
    oracle: Oracle,
    /// Each engine, for code that leaves tags alone and for code that clears them.
    engines: Vec<(Engine, Engine)>,
    /// Whether the flags are exact at a fault, as they are in every other batch.
    precise: bool,
    rng: Rng,
    data: Vec<u8>,
    batch: Vec<Case>,
    /// How many cases had each ending or excuse.
    counts: BTreeMap<&'static str, u64>,
    /// The number of failures and the first of them, by engine and mnemonic.
    failures: BTreeMap<String, (u64, String)>,
}

/// Runs a case as a process would: the first tagged address switches it to the translation that clears tags.
fn run((untagged, tagged): &mut (Engine, Engine), memory: &mut Memory, before: &State) -> State {
    let (mut state, mut clears_tags) = (untagged.run(memory, before), false);
    loop {
        let pc = GuestAddress(state.cpu.pc.0 & ADDRESS_MASK);
        match state.end {
            End::Trap(Trap::CodeChanged) => {}
            End::Trap(Trap::Protection) if !clears_tags => clears_tags = true,
            _ if pc != state.cpu.pc => state.cpu.pc = pc,
            _ => return state,
        }
        state = if clears_tags { &mut *tagged } else { &mut *untagged }.run(memory, &state);
    }
}

/// The code of a case, with the starting values of the registers that its fields might name.
fn describe(case: &Case) -> String {
    let (mut text, cpu, mut named) = (String::new(), &case.cpu, 0_u32);
    for (index, &word) in case.code.iter().enumerate().take_while(|&(index, &word)| index == 0 || word != BRK) {
        let address = GuestAddress(START + 4 * index as u64);
        writeln!(text, "    {address}  {word:08x}  {}", Aarch64::UNTAGGED.disassemble(&word.to_le_bytes(), address))
            .unwrap();
        for (letter, low) in [(b'd', 0), (b'n', 5), (b'a', 10), (b'm', 16)] {
            let fields = ENCODINGS.iter().filter(|class| class.contains(word)).map(|class| class.bits_of(letter));
            named |= fields.filter(|&field| field != 0).map(|field| 1 << ((word & field) >> low & 31)).sum::<u32>();
        }
    }
    for register in (0..32).filter(|register| named >> register & 1 != 0) {
        writeln!(text, "    {register:2}: x={:#018x} v={:#034x}", cpu.ints[register], cpu.vectors[register]).unwrap();
    }
    text + &format!("    nzcv={:#x} fpcr={:#x} fpsr={:#x}\n", state::nzcv(cpu), state::fpcr(cpu), state::fpsr(cpu))
}

impl Tester {
    fn new() -> Self {
        let mut memory = Memory::take();
        memory.code().copy_from_slice(&BRK.to_le_bytes().repeat(CODE_SIZE / 4));
        let mut rng = Rng::with_seed(setting("SEED", 1)).fork();
        Self {
            memory,
            oracle: Oracle::start(),
            engines: Engine::all(&Aarch64::UNTAGGED).into_iter().zip(Engine::all(&Aarch64::TAGGED)).collect(),
            data: generate::data(&mut rng),
            precise: false,
            rng,
            batch: Vec::new(),
            counts: BTreeMap::new(),
            failures: BTreeMap::new(),
        }
    }

    fn add(&mut self, case: Case) {
        self.batch.push(case);
        if self.batch.len() == BATCH {
            self.run_batch();
        }
    }

    fn add_single(&mut self, word: u32) {
        if excuse::qemu_misreads(word) {
            return assert!(!runs(word), "{word:#x} is unallocated");
        }
        let case = generate::single(&mut self.rng, word, &self.data);
        self.add(case);
    }

    fn run_batch(&mut self) {
        self.oracle.submit(&self.data, &self.batch);
        self.precise = !self.precise;
        self.engines.iter_mut().flat_map(|(a, b)| [a, b]).for_each(|engine| engine.set_precise_faults(self.precise));
        std::mem::take(&mut self.batch).iter().for_each(|case| self.check(case));
        self.data = generate::data(&mut self.rng);
    }

    fn check(&mut self, case: &Case) {
        let (mut expected, address) = self.oracle.ending(&self.data);
        excuse::normalize(&mut expected);
        let before = State { cpu: case.cpu.clone(), data: self.data.clone(), end: End::NotStarted };
        let code = case.code.map(u32::to_le_bytes);
        self.memory.code()[(START - CODE) as usize..][..size_of_val(&code)].copy_from_slice(code.as_flattened());
        let mut kind = match expected.end {
            End::Trap(Trap::Breakpoint) => "ran to the end",
            End::Trap(Trap::Undefined) => "undefined",
            _ => "faulted",
        };
        for engines in &mut self.engines {
            let mut found = run(engines, &mut self.memory, &before);
            excuse::normalize(&mut found);
            if !self.precise && found.end != End::Trap(Trap::Breakpoint) {
                found.cpu.ints[FLAGS] = expected.cpu.ints[FLAGS];
            }
            if found != expected {
                kind = excuse::excuse(case, &expected, address, &mut found).unwrap_or(kind);
            }
            let differences = found.differences(&expected, &before, &Aarch64::UNTAGGED);
            if !differences.is_empty() {
                let text = Aarch64::UNTAGGED.disassemble(&code[0], before.cpu.pc);
                let name = format!("{} on {}", text.split(' ').next().unwrap(), engines.0.name);
                self.failures.entry(name).or_insert_with(|| (0, describe(case) + &differences)).0 += 1;
                kind = "mismatched";
                break;
            }
        }
        *self.counts.entry(kind).or_default() += 1;
    }

    fn finish(mut self, what: &str) {
        if !self.batch.is_empty() {
            self.run_batch();
        }
        let (cases, engines) = (self.counts.values().sum::<u64>(), self.engines.iter().map(|(engine, _)| engine.name));
        println!("{cases} cases of {what} on {:?}: {:?}", engines.collect::<Vec<_>>(), self.counts);
        assert!(cases > 0, "no case was run");
        let mut reports: Vec<_> = self.failures.iter().collect();
        reports.sort_by_key(|(_, (_, report))| report.len());
        let shortest =
            reports.iter().take(25).map(|(name, (count, report))| format!("{name}, {count} times:\n{report}"));
        assert!(reports.is_empty(), "{} kinds of failure:\n{}", reports.len(), shortest.collect::<String>());
    }
}

/// The forms that weft lifts for some operands, and the rest.
fn forms() -> (Vec<Form>, Vec<Form>) {
    let (only, mut rng) = (std::env::var("WEFT_DIFFERENTIAL_ONLY").unwrap_or_default(), Rng::with_seed(0));
    let wanted = Form::all().filter(|form| form.class.name.contains(&only));
    wanted.partition(|form| (0..20).any(|_| runs(form.instance(&mut rng, &[0, 1]))))
}

#[test]
fn forms_match_qemu() {
    let (mut tester, (lifted, others), cases) = (Tester::new(), forms(), setting("CASES", 8));
    let registers: Vec<_> = (0..32).collect();
    for (forms, cases) in [(&lifted, cases), (&others, cases.div_ceil(16))] {
        for form in forms.iter().flat_map(|form| std::iter::repeat_n(form, cases as usize)) {
            // Registers often coincide if there are few to choose from.
            let choices = &registers[if tester.rng.u8(..4) == 0 { 29 } else { 0 }..];
            let word = form.instance(&mut tester.rng, choices);
            tester.add_single(word);
        }
    }
    tester.finish(&format!("{} lifted forms and {} others", lifted.len(), others.len()));
}

/// This is what finds a class of encodings that has no lifter. Such a class may be small, so half of the words are
/// a bit or two away from a known class.
#[test]
fn random_words_match_qemu() {
    let mut tester = Tester::new();
    for _ in 0..setting("WORDS", 30_000) {
        let rng = &mut tester.rng;
        let class = &ENCODINGS[rng.usize(..ENCODINGS.len())];
        let nearby =
            (rng.u32(..) & !class.bits_of(b'0') | class.bits_of(b'1')) ^ (1 << rng.u32(..32) | 1 << rng.u32(..32));
        let word = if rng.bool() { nearby } else { rng.u32(..) };
        // The oracle would make a system call for these two. The second is `hlt #0xf000`, for semihosting.
        if class_name(word) != "system::supervisor_call" && word != 0xd45e_0000 {
            tester.add_single(word);
        }
    }
    tester.finish("random words");
}

#[test]
fn blocks_match_qemu() {
    let (mut tester, blocks) = (Tester::new(), Blocks::new(&forms().0));
    for _ in 0..setting("BLOCKS", 5000) {
        let case = blocks.block(&mut tester.rng);
        tester.add(case);
    }
    tester.finish("blocks");
}
