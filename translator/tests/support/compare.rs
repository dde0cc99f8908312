//! The state of a case before or after it runs, and the differences between two states.

use std::fmt::Write;

use weft_translator::bytecode::Class;
use weft_translator::cpu::{FLAGS, flag};
use weft_translator::guest::Guest;
use weft_translator::{Cpu, Trap};

use super::DATA;

/// Why a case stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It has not run.
    NotStarted,
    /// An instruction trapped. A case that runs to its end finds a breakpoint there.
    Trap(Trap),
    /// An access or a fetch faulted on this page.
    Fault(u64),
}

/// Everything that a case can change.
#[derive(Clone, PartialEq, Eq)]
pub struct State {
    pub cpu: Cpu,
    pub data: Vec<u8>,
    pub end: End,
}

impl State {
    /// A line for each thing in which `self` differs from `expected`. It is empty if they agree.
    pub fn differences(&self, expected: &Self, before: &Self, guest: &dyn Guest) -> String {
        let mut text = String::new();
        if self == expected {
            return text;
        }
        let mut compare = |name: &str, field: &dyn Fn(&Self) -> u128| {
            let [before, expected, found] = [before, expected, self].map(field);
            if found != expected {
                writeln!(text, "  {name}: was {before:#x}, expected {expected:#x}, found {found:#x}").unwrap();
            }
        };
        let name = |class, register| guest.register_name(class, register).unwrap_or("an unused register");
        let row = |bytes: &[u8], index: usize| u128::from_le_bytes(bytes.as_chunks().0[index]);
        compare("pc", &|state| state.cpu.pc.0.into());
        for register in 0..self.cpu.ints.len() {
            let mask = if register == FLAGS { flag::ALL } else { u64::MAX };
            compare(name(Class::Int, register), &|state| (state.cpu.ints[register] & mask).into());
        }
        for register in 0..self.cpu.vectors.len() {
            compare(name(Class::Vector, register), &|state| state.cpu.vectors[register]);
        }
        compare("the float environment", &|state| state.cpu.float_environment.into());
        for part in 0..self.cpu.x87.0.len() / 16 {
            compare(&format!("x87 part {part}"), &|state| row(&state.cpu.x87.0, part));
        }
        for index in
            (0..self.data.len() / 16).filter(|&index| row(&self.data, index) != row(&expected.data, index)).take(8)
        {
            compare(&format!("memory at {:#x}", DATA + 16 * index as u64), &|state| row(&state.data, index));
        }
        if self.end != expected.end {
            writeln!(text, "  the end: expected {:x?}, found {:x?}", expected.end, self.end).unwrap();
        }
        text
    }
}
