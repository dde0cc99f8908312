//! Builds small guests, and machines for them on each engine.

use std::collections::HashMap;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use weft::{Config, Engine, Isa, Machine, Program};

pub const ISAS: [Isa; 3] = [Isa::X86_64, Isa::Aarch64, Isa::I386];
pub const PAGE: u64 = 4096;
/// An address that only the table of pages reaches.
pub const FAR: u64 = 0x7fff_1234_0000;

/// Both tiers of the JIT, and the interpreter.
pub fn configs() -> [Config; 3] {
    [Config::new(), Config::new().hot_after(1), Config::new().engine(Engine::Interpreter)]
}

/// Builds a program with no C library, once.
fn build(isa: Isa, language: &str, text: &str) -> Vec<u8> {
    type Built = HashMap<(Isa, String), Vec<u8>>;
    static BUILT: LazyLock<Mutex<Built>> = LazyLock::new(Mutex::default);
    let make = || {
        let folder = tempfile::tempdir().unwrap();
        let (source, output) = (folder.path().join("source"), folder.path().join("program"));
        std::fs::write(&source, text).unwrap();
        let prefix = match isa {
            Isa::X86_64 => "x86_64",
            Isa::I386 => "i686",
            _ => "aarch64",
        };
        let mut compiler = Command::new(format!("{prefix}-linux-gnu-gcc"));
        compiler.args(["-O2", "-nostdlib", "-static", "-fno-pie", "-fno-stack-protector", "-ffreestanding"]);
        let result = compiler
            .args(["-Wl,-e,start,-z,noexecstack", "-x", language])
            .arg(source)
            .arg("-o")
            .arg(&output)
            .output()
            .unwrap();
        assert!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
        std::fs::read(output).unwrap()
    };
    BUILT.lock().unwrap_or_else(|poison| poison.into_inner()).entry((isa, text.into())).or_insert_with(make).clone()
}

/// `text`, whose statements are separated by semicolons and start at `start`.
pub fn assembled_for(config: Config, isa: Isa, text: &str) -> Program {
    let syntax = if isa == Isa::Aarch64 { ".arch armv8.2-a" } else { ".intel_syntax noprefix" };
    Program::from_bytes(config, &build(isa, "assembler", &format!("{syntax}\n.globl start\nstart: {text}\n"))).unwrap()
}

/// A machine on each engine for [`assembled_for`], with default data.
pub fn machines<T: Default>(isa: Isa, text: &str) -> impl Iterator<Item = Machine<T>> {
    configs()
        .into_iter()
        .map(move |config| Machine::with_data(&assembled_for(config, isa, text), T::default()).unwrap())
}

/// `library.c`, for each instruction set and engine.
pub fn libraries() -> impl Iterator<Item = Program> {
    ISAS.into_iter().flat_map(|isa| {
        configs().map(|config| Program::from_bytes(config, &build(isa, "c", include_str!("library.c"))).unwrap())
    })
}

pub fn symbol<T>(machine: &Machine<T>, name: &str) -> u64 {
    machine.program().symbol(name).unwrap()
}

pub fn word<T>(machine: &Machine<T>, address: u64) -> u64 {
    u64::from_le_bytes(machine.read_array(address).unwrap())
}
