//! Stored modules stay readable, and no damage to a module or its text harms the host. `WEFT_MUTATIONS` makes a longer run.

use std::ops::Range;

use fastrand::Rng;
use weft::module::{Module, assemble, disassemble};
use weft::{Capture, Config, Engine, Linux, Machine, Program, Stop};

const TEXT: &[u8] = include_bytes!("modules/version1.wbt");
const FILE: &[u8] = include_bytes!("modules/version1.wbc");
const CHECKSUM: Range<usize> = 12..16;
const HEADER_SIZE: usize = 24;

fn configs() -> [Config; 2] {
    [Config::new().hot_after(2), Config::new().engine(Engine::Interpreter)].map(|config| config.memory_limit(16 << 20))
}

fn mutations(default: usize) -> usize {
    std::env::var("WEFT_MUTATIONS").map_or(default, |count| count.parse().unwrap())
}

#[test]
fn a_file_of_version_1_runs_and_means_what_its_text_says() {
    let stored = Module::load(FILE.into()).unwrap();
    assert_eq!(disassemble(&stored).to_string(), disassemble(&assemble(TEXT).unwrap()).to_string());
    for config in configs() {
        let mut machine = Machine::new(&Program::from_bytes(config, FILE).unwrap()).unwrap();
        let output = Capture::new(99);
        machine.start(Linux::new().stdout(output.clone())).unwrap();
        assert_eq!((machine.run().unwrap(), output.take()), (Stop::Exit(1), b"version 1\n".into()));
    }
}

/// Runs the instructions that `module` has in place of those of `original`, with registers that point at the host.
fn run_changes(module: Module, original: &Module, random: &mut Rng) {
    let listing = |module: &Module, address| {
        let mut block = Default::default();
        module.instruction(address, &mut block).then(|| block.to_string())
    };
    let starts = module.instructions().map(|(address, _)| address);
    let starts: Vec<_> = starts.filter(|&at| listing(&module, at) != listing(original, at)).take(8).collect();
    let canary = vec![0xa5_u8; 512];
    let values =
        [0, 1, 0x2000_0000, 0x2000_0ff8, (1 << 32) - 4, u64::MAX, -4096_i64 as u64, canary[256..].as_ptr() as u64];
    let config = *random.choice(&configs()).unwrap();
    let Ok(program) = Program::from_module(config, module) else { return };
    let mut machine = Machine::new(&program).unwrap();
    for start in starts.iter().flat_map(|start| [start; 4]) {
        if machine.isa() == weft::Isa::Aarch64 {
            (0..4).for_each(|number| machine.set_register(weft::aarch64::x(number), *random.choice(&values).unwrap()));
        }
        machine.set_pc(start.0);
        machine.set_fuel(Some(3));
        machine.run().unwrap();
    }
    assert!(canary.iter().all(|&byte| byte == 0xa5));
}

#[test]
fn a_damaged_file_is_refused_or_stays_in_its_machine() {
    let (original, mut random, mut accepted) = (Module::load(FILE.into()).unwrap(), Rng::with_seed(1), 0);
    for _ in 0..mutations(3000) {
        let mut bytes = FILE.to_vec();
        for _ in 0..random.usize(1..3) {
            let byte = &mut bytes[random.usize(HEADER_SIZE..FILE.len())];
            *byte = if random.bool() { random.u8(..) } else { *byte ^ 1 << random.u8(..8) };
        }
        assert!(bytes == FILE || Module::load(bytes.clone()).is_err(), "the checksum missed it");
        let checksum = crc32fast::hash(&bytes[HEADER_SIZE..]);
        bytes[CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
        if let Ok(module) = Module::load(bytes) {
            let text = disassemble(&module).to_string();
            assert!(text.is_ascii());
            run_changes(module, &original, &mut random);
            accepted += 1;
        }
    }
    assert!(accepted > 100, "only {accepted} got past the verifier");
    assert!((0..FILE.len()).all(|length| Module::load(FILE[..length].into()).is_err()));
}

#[test]
fn a_damaged_text_is_refused_with_a_place_or_assembles() {
    let lines: Vec<_> = TEXT.split_inclusive(|&byte| byte == b'\n').collect();
    let words: Vec<_> = TEXT.split_inclusive(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_').collect();
    let (mut random, mut accepted) = (Rng::with_seed(2), 0);
    for _ in 0..mutations(20_000) {
        let middle = (0..4).map(|_| *random.choice(&lines).unwrap()).collect::<Vec<_>>().concat();
        let mut text = [&lines[..16].concat(), &middle, &b"    return\n"[..]].concat();
        let at = random.usize(..text.len());
        let end = text.len().min(at + random.usize(..4));
        let noise = [random.u8(..)];
        text.splice(at..end, if random.bool() { random.choice(&words).unwrap() } else { &noise[..] }.iter().copied());
        match assemble(&text) {
            Ok(module) => {
                assert_eq!(assemble(disassemble(&module).to_string()).unwrap().bytes(), module.bytes());
                accepted += 1;
            }
            Err(error) => assert!(error.message.is_ascii() && error.line(&text).1.end <= text.len()),
        }
    }
    assert!(accepted > 100, "only {accepted} assembled");
}
