//! Runs random x86 instructions, and random blocks of them, on the real processor and on every bytecode engine,
//! and compares registers, flags and memory.
//!
//! These environment variables make a longer or a narrower run. Pass `--nocapture` to see the counts.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `WEFT_DIFFERENTIAL_CASES` | Cases for each form |
//! | `WEFT_DIFFERENTIAL_BLOCKS` | Blocks for each mode |
//! | `WEFT_DIFFERENTIAL_SEED` | The seed |
//! | `WEFT_DIFFERENTIAL_ENGINE` | Only these engines, such as `interp,jit-cold,jit-hot` |
//! | `WEFT_DIFFERENTIAL_ONLY` | Only the forms whose iced-x86 name contains this |

mod directed;
mod forms;
mod generate;
mod native;
mod operands;
mod prepare;
#[path = "../support/mod.rs"]
mod support;
mod unspecified;
mod values;

use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::MutexGuard;

use fastrand::Rng;
use forms::Family;
use generate::{Case, Generator, START};
use iced_x86::Code;
use support::{CODE, End, Engine, Memory, setting};
use weft_translator::bytecode::{Block, Opcode};
use weft_translator::guest::x86::X86;
use weft_translator::guest::{Guest, Limits, lift_block};
use weft_translator::{GuestAddress, Trap};

/// The most failures that are printed in full.
const MOST_REPORTS: usize = 100;

struct Tester {
    mode: X86,
    memory: MutexGuard<'static, Memory>,
    engines: Vec<Engine>,
    cases: u64,
    /// How many cases ended in a fault or a trap, rather than at their end.
    stopped: u64,
    failures: Vec<String>,
}

fn guest(mode: X86) -> &'static dyn Guest {
    if mode == X86::Long { &X86::Long } else { &X86::Protected }
}

/// The generator for one stream of cases, which does not depend on which other streams run.
fn stream(number: u64) -> Rng {
    Rng::with_seed(Rng::with_seed(setting("SEED", 1)).u64(..) ^ Rng::with_seed(number).u64(..))
}

impl Tester {
    fn new(mode: X86) -> Self {
        let memory = Memory::take();
        Self { mode, memory, engines: Engine::all(guest(mode)), cases: 0, stopped: 0, failures: Vec::new() }
    }

    /// Returns whether every engine agrees with the processor.
    fn check(&mut self, name: impl std::fmt::Debug, case: &Case) -> bool {
        self.memory.code().copy_from_slice(&case.code);
        let native = native::run(self.mode, &mut self.memory, &case.before);
        // Only AMD's processors accept a bit above the sixteenth of MXCSR.
        if unspecified::is_optional_fault(case, &native) || native.cpu.float_environment > 0xffff {
            return true;
        }
        self.cases += 1;
        self.stopped += u64::from(native.end != End::Trap(Trap::Breakpoint));
        // Every other run of cases lets the flags be stale at a fault, as they are for a guest with no handler.
        let precise = self.cases & 4 == 0;
        for engine in &mut self.engines {
            engine.set_precise_faults(precise);
            let run = AssertUnwindSafe(|| engine.run(&mut self.memory, &case.before));
            let mut found =
                catch_unwind(run).unwrap_or_else(|_| panic!("in {name:?}:\n{}", describe(case, native.end)));
            unspecified::excuse(case, &native, &mut found, precise);
            let differences = found.differences(&native, &case.before, &self.mode);
            if !differences.is_empty() {
                self.failures.push(format!(
                    "{name:?} differs on {}:\n{}{differences}",
                    engine.name,
                    describe(case, native.end)
                ));
                return false;
            }
        }
        true
    }

    fn finish(self, what: &str) {
        let engines: Vec<_> = self.engines.iter().map(|engine| engine.name).collect();
        println!(
            "{:?} mode: {} cases of {what} on {engines:?}; {} ended in a fault or trap",
            self.mode, self.cases, self.stopped
        );
        assert!(self.cases > 0, "no case was run");
        let reports = &self.failures[..self.failures.len().min(MOST_REPORTS)];
        assert!(reports.is_empty(), "{} failures:\n{}", self.failures.len(), reports.join("\n"));
    }
}

/// The code of a case, with the starting values of the registers that it names.
fn describe(case: &Case, end: End) -> String {
    let (mut text, cpu) = (String::new(), &case.before.cpu);
    for step in &case.steps {
        let (instruction, address) = (&step.instruction, GuestAddress(step.instruction.ip()));
        let bytes = &case.code[(address.0 - CODE) as usize..][..instruction.len()];
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        write!(text, "    {address}  {hex:24} {}", case.mode.disassemble(bytes, address)).unwrap();
        for register in (0..instruction.op_count()).map(|operand| instruction.op_register(operand)) {
            let number = register.full_register().number();
            if register.is_gpr() {
                write!(text, "  {register:?}={:#x}", cpu.ints[number]).unwrap();
            } else if register.is_vector_register() {
                write!(text, "  {register:?}={:#034x}", cpu.vectors[number]).unwrap();
            }
        }
        text.push('\n');
    }
    text + &format!("    MXCSR={:#x}, ending in {end:x?}\n", cpu.float_environment)
}

/// The forms that can be compared with the processor.
fn comparable(mode: X86) -> Vec<Code> {
    let only = std::env::var("WEFT_DIFFERENTIAL_ONLY").unwrap_or_default();
    let mut forms = forms::advertised(mode);
    forms.retain(|&code| forms::why_not_native(code).is_none() && format!("{code:?}").contains(&only));
    forms
}

fn check_forms(mode: X86) {
    let (mut tester, forms) = (Tester::new(mode), comparable(mode));
    for &code in &forms {
        let mut rng = stream(code as u64);
        let goal = tester.cases + setting("CASES", 6);
        while tester.cases < goal && tester.check(code, &Generator::single(mode, rng.fork(), code)) {}
    }
    for code in forms::advertised(mode) {
        forms::why_not_native(code).inspect(|reason| println!("{code:?} is not compared: {reason}"));
    }
    tester.finish(&format!("{} forms", forms.len()));
}

fn check_blocks(mode: X86) {
    let (mut tester, mut forms) = (Tester::new(mode), comparable(mode));
    forms.retain(|&code| forms::fits_in_block(code));
    let those = |wanted: &dyn Fn(Code) -> bool| forms.iter().copied().filter(|&code| wanted(code)).collect::<Vec<_>>();
    let [general, vector, x87] =
        [Family::General, Family::Vector, Family::X87].map(|family| those(&|code| Family::of(code) == family));
    let common = those(&forms::is_common);
    let mixes: [&[&[Code]]; 5] =
        [&[&common], &[&common, &general], &[&common, &vector], &[&vector], &[&common, &vector, &x87]];
    let mut rng = stream(u64::MAX);
    for number in 0..setting("BLOCKS", 1500) {
        let mix = mixes[number as usize % mixes.len()];
        let case = Generator::block(mode, rng.fork(), mix);
        if !tester.check(format_args!("block {number}"), &case) && tester.failures.len() >= MOST_REPORTS {
            break;
        }
    }
    tester.finish("blocks");
}

#[test]
fn forms_match_the_processor_in_64_bit_mode() {
    check_forms(X86::Long);
}

#[test]
fn forms_match_the_processor_in_32_bit_mode() {
    check_forms(X86::Protected);
}

#[test]
fn blocks_match_the_processor_in_64_bit_mode() {
    check_blocks(X86::Long);
}

#[test]
fn blocks_match_the_processor_in_32_bit_mode() {
    check_blocks(X86::Protected);
}

#[test]
fn every_advertised_form_has_a_lifter() {
    let mut block = Block::default();
    for mode in [X86::Long, X86::Protected] {
        let mut missing = forms::advertised(mode);
        missing.retain(|&code| {
            let case = Generator::single(mode, stream(code as u64), code);
            let bytes = &case.code[(START - CODE) as usize..];
            lift_block(&mode, bytes, GuestAddress(START), Limits::ONE_INSTRUCTION, &mut block).unwrap();
            block.ops.iter().any(|op| op.opcode == Opcode::Trap && op.modifier == Trap::Unsupported as u8)
        });
        assert_eq!(missing, [], "in {mode:?} mode");
    }
}
