//! What each name in a text stands for.

use std::collections::HashMap;

use super::lexer::Token;
use super::{Conventions, Result};
use crate::bytecode::{Class, Opcode};
use crate::cpu::{INT_REGISTERS, VECTOR_REGISTERS};

#[derive(Clone, Copy, Debug)]
pub(super) enum Meaning {
    Number(u64),
    Register(Class, usize),
}

pub(super) struct Names<'a> {
    /// By the function that they belong to, which is empty for the rest.
    defined: HashMap<(&'a str, &'a str), Meaning>,
    /// The sizes of the data objects.
    pub sizes: HashMap<&'a str, u64>,
    registers: HashMap<String, Meaning>,
    opcodes: HashMap<&'static str, Opcode>,
    /// The function that is being read.
    pub scope: &'a str,
    /// Whether the names further down are known too.
    pub is_complete: bool,
}

/// Looks up a word that the text may have in either case.
fn look_up<T>(word: &str, get: impl Fn(&str) -> Option<T>) -> Option<T> {
    get(word).or_else(|| get(&word.to_ascii_lowercase()))
}

impl<'a> Names<'a> {
    pub fn new(conventions: &Conventions) -> Self {
        let mut registers = HashMap::from([("sp".into(), Meaning::Register(Class::Int, conventions.stack_pointer))]);
        for (class, letter, count) in [(Class::Int, 'r', INT_REGISTERS), (Class::Vector, 'v', VECTOR_REGISTERS)] {
            for number in 0..count {
                let own = conventions.processor.register_name(class, number).map(String::from);
                let names = own.into_iter().chain([format!("{letter}{number}")]);
                registers.extend(names.map(|name| (name, Meaning::Register(class, number))));
            }
        }
        let opcodes = Opcode::ALL.iter().filter(|opcode| opcode.stable_number().is_some());
        let opcodes = opcodes.map(|&opcode| (opcode.row().name, opcode)).collect();
        Self { defined: HashMap::new(), sizes: HashMap::new(), registers, opcodes, scope: "", is_complete: false }
    }

    /// Gives a name its meaning in the current scope.
    pub fn define(&mut self, token: Token<'a>, meaning: Meaning) -> Result<()> {
        let name = token.text();
        token.require(!name.contains('.'), "a name cannot have a dot, which joins a function to its label")?;
        let is_register = self.registers.contains_key(name);
        token.require(!is_register, format_args!("`{name}` is a register; choose another name"))?;
        let is_new = self.defined.insert((self.scope, name), meaning).is_none();
        token.require(is_new, format_args!("`{name}` is defined twice; rename one"))
    }

    pub fn find(&self, word: &str) -> Option<Meaning> {
        let defined = |key| self.defined.get(&key).copied();
        (word.split_once('.').map_or_else(|| defined((self.scope, word)).or_else(|| defined(("", word))), defined))
            .or_else(|| look_up(word, |word| self.registers.get(word).copied()))
    }

    pub fn meaning(&self, token: Token<'_>) -> Result<Meaning> {
        let word = token.text();
        self.find(word).ok_or_else(|| {
            let similar = self.defined.keys().filter(|(_, name)| name.eq_ignore_ascii_case(word)).min();
            let cure = match similar {
                Some((scope, name)) if scope.is_empty() || *scope == self.scope => format!("did you mean `{name}`?"),
                Some((scope, name)) => format!("did you mean `{scope}.{name}`?"),
                None if self.is_complete => "define it, or correct the spelling".into(),
                None => "what is used here must be defined further up".into(),
            };
            token.error(format_args!("there is no label, constant or register `{word}`; {cure}"))
        })
    }

    /// The op that a word such as `add.i32` names.
    pub fn opcode(&self, word: &str) -> Option<Opcode> {
        look_up(word.split('.').next()?, |name| self.opcodes.get(name).copied())
    }
}
