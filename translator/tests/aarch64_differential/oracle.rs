//! Runs cases under `qemu-aarch64`, by way of the guest program in `oracle.c`.

use std::io::{BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use weft_translator::address::PAGE_SIZE;
use weft_translator::guest::aarch64::state::{self, TPIDR_EL0};
use weft_translator::{Cpu, GuestAddress, Trap};

use crate::generate::{Case, START, WORDS};
use crate::support::{CODE, DATA, DATA_SIZE, End, State};

/// A running oracle.
pub struct Oracle {
    process: Child,
    replies: BufReader<ChildStdout>,
    program: String,
}

impl Oracle {
    /// Builds and starts the guest program.
    pub fn start() -> Self {
        let program = format!("{}/aarch64-oracle-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
        let layout = [
            ("CODE", CODE),
            ("START", START),
            ("WORDS", WORDS as u64),
            ("DATA", DATA),
            ("DATA_SIZE", DATA_SIZE as u64),
        ];
        let built = Command::new("aarch64-linux-gnu-gcc")
            .args(["-O2", "-static-pie", "-o", &program])
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/aarch64_differential/oracle.c"))
            .args(layout.map(|(name, value)| format!("-D{name}={value}")))
            .status();
        assert!(built.expect("this test needs gcc-aarch64-linux-gnu").success());
        let mut process = Command::new("qemu-aarch64")
            .args(["-cpu", "neoverse-n1", &program])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("this test needs qemu-user");
        let replies = BufReader::with_capacity(1 << 16, process.stdout.take().unwrap());
        Self { process, replies, program }
    }

    /// Hands over a batch. Every ending of the previous one must have been read.
    pub fn submit(&mut self, data: &[u8], cases: &[Case]) {
        let mut message = [&(cases.len() as u64).to_le_bytes(), data].concat();
        for Case { cpu, code, .. } in cases {
            message.extend(cpu.vectors.iter().flat_map(|vector| vector.to_le_bytes()));
            let special = [state::nzcv(cpu), state::fpcr(cpu).into(), state::fpsr(cpu).into()];
            message.extend(cpu.ints[..=TPIDR_EL0].iter().chain(&special).flat_map(|word| word.to_le_bytes()));
            message.extend(code.iter().flat_map(|word| word.to_le_bytes()));
        }
        self.process.stdin.as_ref().unwrap().write_all(&message).expect("the oracle has died");
    }

    fn read<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.replies.read_exact(&mut bytes).expect("the oracle has died");
        bytes
    }

    /// How the next case of the batch ended, and the address that its signal named.
    pub fn ending(&mut self, data: &[u8]) -> (State, u64) {
        let mut cpu = Cpu { vectors: std::array::from_fn(|_| u128::from_le_bytes(self.read())), ..Cpu::default() };
        cpu.ints[..=TPIDR_EL0].fill_with(|| u64::from_le_bytes(self.read()));
        let [nzcv, fpcr, fpsr, pc, signal, address, changed] = std::array::from_fn(|_| u64::from_le_bytes(self.read()));
        state::set_nzcv(&mut cpu, nzcv);
        state::set_fpcr(&mut cpu, fpcr as u32);
        state::set_fpsr(&mut cpu, fpsr as u32);
        cpu.pc = GuestAddress(pc);
        let end = match signal as i32 {
            libc::SIGILL => End::Trap(Trap::Undefined),
            libc::SIGTRAP => End::Trap(Trap::Breakpoint),
            libc::SIGBUS => End::Trap(Trap::Misaligned),
            _ => End::Fault(address & !(PAGE_SIZE - 1)),
        };
        let data = if changed == 0 { data.to_vec() } else { self.read::<DATA_SIZE>().to_vec() };
        (State { cpu, data, end }, address)
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        // Either can fail only if there is nothing left to clean up.
        let _ = self.process.kill().and_then(|()| self.process.wait());
        let _ = std::fs::remove_file(&self.program);
    }
}
