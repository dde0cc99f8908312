//! The statements of code: ops, assignments, and the shorthands for branches, calls and the stack.

use std::collections::HashMap;

use super::expression::{Operand, Parser};
use super::lexer::{Cursor, Token, TokenKind};
use super::{Conventions, Result};
use crate::bytecode::Type::{I64, V128};
use crate::bytecode::{Address, Class, Condition, Int, Vector};
use crate::{GuestAddress, Trap};

/// The size of a return address on the stack.
const LINK_SIZE: i64 = 8;

const COMPARISONS: [(&str, Condition); 6] = [
    ("==", Condition::Equal),
    ("!=", Condition::NotEqual),
    ("<", Condition::Less),
    ("<=", Condition::LessOrEqual),
    (">", Condition::Greater),
    (">=", Condition::GreaterOrEqual),
];

/// Which part of a statement a step is. A call ends its instruction, so what follows it is another.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Whole,
    Call,
    SystemCallArguments,
    /// By itself, so that the call can be made again after a signal.
    SystemCall,
    TakeResult,
}

#[derive(Clone, Copy)]
pub(super) struct Step<'a, 'b> {
    pub tokens: &'b [Token<'a>],
    part: Part,
}

impl<'a, 'b> Step<'a, 'b> {
    /// The register or value that is assigned, and the rest of the statement.
    fn split(self) -> (Option<Token<'a>>, Cursor<'a, 'b>) {
        match self.tokens {
            [destination, equals, rest @ ..] if equals.is("=") => (Some(*destination), Cursor(rest)),
            all => (None, Cursor(all)),
        }
    }

    fn ends_instruction(self) -> bool {
        !matches!(self.part, Part::Whole | Part::TakeResult)
    }
}

/// The steps of some statements.
pub(super) fn steps<'a, 'b>(lines: &'b [Vec<Token<'a>>]) -> Vec<Step<'a, 'b>> {
    let mut steps = Vec::with_capacity(lines.len());
    for tokens in lines {
        let (destination, rest) = Step { tokens, part: Part::Whole }.split();
        let parts: &[Part] = match rest.peek(0) {
            word if word.is("syscall") => &[Part::SystemCallArguments, Part::SystemCall, Part::TakeResult],
            // The op of that name has a comma after its target.
            word if word.is("call") && !rest.peek(2).is(",") => &[Part::Call, Part::TakeResult],
            _ => &[Part::Whole],
        };
        let needed = parts.iter().filter(|&&part| part != Part::TakeResult || destination.is_some());
        steps.extend(needed.map(|&part| Step { tokens, part }));
    }
    steps
}

/// Groups steps into instructions, each as short as the uses of its named values allow.
pub(super) fn instructions<'a, 'b, 'c>(steps: &'c [Step<'a, 'b>]) -> Vec<&'c [Step<'a, 'b>]> {
    let (mut last_uses, mut definitions) = (Vec::from_iter(0..steps.len()), HashMap::new());
    for (index, step) in steps.iter().enumerate() {
        let (destination, rest) = step.split();
        if !matches!(step.part, Part::SystemCall | Part::TakeResult) {
            let used = rest.0.iter().filter_map(|token| definitions.get(token.bytes));
            used.for_each(|&definition: &usize| last_uses[definition] = index);
        }
        if step.ends_instruction() {
            definitions = HashMap::new();
        } else if let Some(value) = destination.filter(|token| token.kind == TokenKind::Value) {
            definitions.insert(value.bytes, index);
        }
    }
    let (mut index, mut reach) = (0, 0);
    let continues = |_: &Step<'_, '_>, _: &Step<'_, '_>| {
        (reach, index) = (last_uses[index].max(reach), index + 1);
        reach >= index
    };
    steps.chunk_by(continues).collect()
}

impl<'a> Parser<'a, '_, '_> {
    /// Appends the ops of `step`. `next` is the address of the instruction after this one.
    pub fn step(&mut self, step: Step<'a, '_>, abi: &Conventions, next: GuestAddress) -> Result<()> {
        let (destination, whole) = (step.split().0, self.tokens);
        self.tokens = Cursor(&whole.0[2 * usize::from(destination.is_some())..]);
        let first = self.tokens.peek(0);
        let b = self.builder(first)?;
        first.require(!b.is_finished(), "this follows its instruction's final exit; put a label before it")?;
        let result = match step.part {
            Part::Call => return self.call(abi, next),
            Part::SystemCallArguments => return self.system_call_arguments(abi),
            Part::SystemCall => {
                b.trap(Trap::SystemCall, next);
                return Ok(());
            }
            Part::TakeResult => Some(Operand::Value(Class::Int, b.get(abi.result).0)),
            Part::Whole => {
                let result = if destination.is_some() { self.source() } else { self.action(abi).map(|()| None) }?;
                self.tokens.finish().map(|()| result)?
            }
        };
        let Some(destination) = destination else { return Ok(()) };
        let result = result.ok_or_else(|| first.error("this op gives no value"))?;
        if let (TokenKind::Value, Some(scope)) = (destination.kind, &mut self.scope) {
            scope.values.insert(destination.text(), result);
            return Ok(());
        }
        self.tokens = whole;
        let register = self.register()?;
        self.assign(register, result, first, destination)
    }

    fn assign(
        &mut self,
        (class, number): (Class, usize),
        value: Operand,
        from: Token<'a>,
        to: Token<'a>,
    ) -> Result<()> {
        let (value, b) = (self.value_of(value, class, from)?, self.builder(to)?);
        if class == Class::Int {
            b.set(number, Int(value))
        } else {
            b.set_vector(number, Vector(value))
        }
        Ok(())
    }

    /// The right side of an assignment: an expression, or an op without parentheses.
    fn source(&mut self) -> Result<Option<Operand>> {
        let (first, second) = (self.tokens.peek(0), self.tokens.peek(1));
        let is_bare = first.kind == TokenKind::Word && (second.start > first.end() || second.kind == TokenKind::End);
        let starts_operand = second.kind != TokenKind::End && (second.kind != TokenKind::Mark || second.is("["));
        let (is_op, is_name) = (self.names.opcode(first.text()).is_some(), self.names.find(first.text()).is_some());
        // A misspelled op is reported as one.
        if is_bare && (is_op && !is_name || starts_operand && (is_op || !is_name)) {
            self.tokens.next();
            return self.op(first);
        }
        self.expression().map(Some)
    }

    /// A statement that assigns nothing.
    fn action(&mut self, abi: &Conventions) -> Result<()> {
        let word = self.tokens.take(TokenKind::Word, "a label, an op, an assignment or a directive")?;
        let b = self.builder(word)?;
        if word.is("if") {
            let left = self.int()?;
            let comparison = COMPARISONS.iter().find(|(mark, _)| self.tokens.accept(mark));
            let right = if comparison.is_some() { self.int()? } else { Int::ZERO };
            self.tokens.expect("goto")?;
            let (condition, target) = (comparison.map_or(Condition::NotEqual, |it| it.1), self.constant()?);
            b.exit_if_compare(I64, condition, left, right, GuestAddress(target));
        } else if word.is("goto") {
            let target = self.int()?;
            match b.constant(target) {
                Some(address) => b.jump(GuestAddress(address)),
                None => b.jump_indirect(target),
            }
        } else if word.is("return") {
            let result = if self.tokens.is_at_end() { None } else { Some(self.int()?) };
            let top = self.builder(word)?.get(abi.stack_pointer);
            let link = b.load(I64, top);
            result.into_iter().for_each(|result| b.set(abi.result, result));
            b.set(abi.stack_pointer, b.add(I64, top, LINK_SIZE));
            b.ret(link);
        } else if word.is("push") || word.is("pop") {
            self.push_or_pop(word, abi.stack_pointer)?;
        } else {
            self.op(word)?;
        }
        Ok(())
    }

    /// The first register goes lowest, so the same list serves both.
    fn push_or_pop(&mut self, word: Token<'a>, stack_pointer: usize) -> Result<()> {
        let (mut registers, mut size) = (Vec::new(), 0);
        while registers.is_empty() || self.tokens.accept(",") {
            let (class, number) = self.register()?;
            registers.push((class, number, size));
            size += if class == Class::Int { 8 } else { 16 };
        }
        let (b, pops) = (self.builder(word)?, word.is("pop"));
        let (top, mut loaded) = (b.get(stack_pointer), Vec::new());
        for (class, number, offset) in registers {
            let slot = Address::at(top).plus(if pops { offset } else { offset - size });
            match class {
                Class::Int if pops => loaded.push((class, number, b.load(I64, slot).0)),
                Class::Vector if pops => loaded.push((class, number, b.load_vector(V128, slot).0)),
                Class::Int => b.store(I64, slot, b.get(number)),
                Class::Vector => b.store_vector(V128, slot, b.get_vector(number)),
            }
        }
        b.set(stack_pointer, b.add(I64, top, if pops { size } else { -size }));
        let mut loaded = loaded.into_iter();
        loaded.try_for_each(|(class, number, value)| {
            self.assign((class, number), Operand::Value(class, value), word, word)
        })
    }

    /// A list in parentheses, which may be left out if it is empty. Pairs each argument with its register.
    fn arguments(&mut self, registers: &[usize]) -> Result<Vec<(usize, Int)>> {
        let mut arguments = Vec::new();
        if !self.tokens.is_at_end() {
            self.tokens.expect("(")?;
            while !self.tokens.accept(")") {
                let next = self.tokens.peek(0);
                next.require(arguments.is_empty() || self.tokens.accept(","), "expected `,` or `)`")?;
                let too_many =
                    || next.error(format_args!("there are registers for only {} arguments", registers.len()));
                arguments.push((*registers.get(arguments.len()).ok_or_else(too_many)?, self.int()?));
            }
        }
        self.tokens.finish().map(|()| arguments)
    }

    fn call(&mut self, abi: &Conventions, next: GuestAddress) -> Result<()> {
        let (word, name) = (self.tokens.next(), self.tokens.peek(0));
        let callee = if name.kind == TokenKind::Word {
            self.tokens.next();
            self.name(name)?
        } else {
            self.expression()?
        };
        let (callee, arguments) = (Int(self.value_of(callee, Class::Int, name)?), self.arguments(abi.arguments)?);
        let b = self.builder(word)?;
        let top = b.sub(I64, b.get(abi.stack_pointer), LINK_SIZE);
        b.store(I64, top, next);
        b.set(abi.stack_pointer, top);
        arguments.into_iter().for_each(|(register, value)| b.set(register, value));
        match b.constant(callee) {
            Some(address) => b.call(GuestAddress(address), next),
            None => b.call_indirect(callee, next),
        }
        Ok(())
    }

    fn system_call_arguments(&mut self, abi: &Conventions) -> Result<()> {
        let (word, name) = (self.tokens.next(), self.tokens.peek(0));
        let number = if name.kind == TokenKind::Word {
            let known = (abi.system_call_number)(&self.tokens.next().text().to_ascii_lowercase());
            let unknown = || name.error(format_args!("{} has no system call `{}`", abi.name, name.text()));
            Operand::Number(known.ok_or_else(unknown)?)
        } else {
            self.expression()?
        };
        let number = Int(self.value_of(number, Class::Int, name)?);
        let (arguments, b) = (self.arguments(abi.system_call_arguments)?, self.builder(word)?);
        b.set(abi.system_call_register, number);
        arguments.into_iter().for_each(|(register, value)| b.set(register, value));
        Ok(())
    }
}
