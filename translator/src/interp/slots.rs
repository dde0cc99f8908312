//! Keeps track of which slot holds each value while a block is compiled.

use super::cell::Slot;
use super::frame::{Frame, TEMPORARIES};
use crate::bytecode::{Class, REGISTERS, Value};
use crate::cpu::INT_REGISTERS;

/// A block has more values alive at once than the frame has room for.
#[derive(Debug)]
pub(super) struct TooManyValues;

pub(super) struct Slots {
    /// By op.
    pub of_value: Vec<Slot>,
    /// What each guest register is known to hold.
    pub contents: [Option<Value>; REGISTERS],
    /// By guest register, the last use of any value that lives there.
    pub needed_until: [u32; REGISTERS],
    /// The same, by temporary.
    temporaries: Vec<u32>,
}

impl Default for Slots {
    fn default() -> Self {
        Self {
            of_value: Vec::new(),
            contents: [None; REGISTERS],
            needed_until: [0; REGISTERS],
            temporaries: Vec::new(),
        }
    }
}

pub(super) fn class_of(register: usize) -> Class {
    if register < INT_REGISTERS { Class::Int } else { Class::Vector }
}

pub(super) fn slot_of(register: usize) -> Slot {
    Frame::register(class_of(register), register % INT_REGISTERS)
}

impl Slots {
    pub fn reset(&mut self, values: usize) {
        self.of_value.clear();
        self.of_value.resize(values, Frame::ZERO);
        self.temporaries.clear();
        (self.contents, self.needed_until) = ([None; REGISTERS], [0; REGISTERS]);
    }

    /// Takes a temporary from `now` to `until`.
    pub fn temporary(&mut self, now: u32, until: u32) -> Result<Slot, TooManyValues> {
        let number = self.temporaries.iter().position(|&busy| busy < now).unwrap_or(self.temporaries.len());
        match self.temporaries.get_mut(number) {
            Some(busy) => *busy = until,
            None if number == TEMPORARIES => return Err(TooManyValues),
            None => self.temporaries.push(until),
        }
        Ok(Frame::temporary(number))
    }

    /// Says that the result of an op lives in a guest register.
    pub fn settle(&mut self, index: usize, register: usize, last_use: u32) {
        self.of_value[index] = slot_of(register);
        self.needed_until[register] = self.needed_until[register].max(last_use);
    }

    /// A guest register that holds `value`.
    pub fn holder(&self, class: Class, value: Value) -> Option<usize> {
        let mut registers = if class == Class::Int { 0..INT_REGISTERS } else { INT_REGISTERS..REGISTERS };
        registers.find(|&register| self.contents[register] == Some(value))
    }
}
