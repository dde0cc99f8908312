//! Reads expressions, and appends the ops that they stand for.

use std::collections::HashMap;

use super::lexer::{Cursor, Token, TokenKind};
use super::names::{Meaning, Names};
use super::{Result, data};
use crate::bytecode::meaning::evaluate;
use crate::bytecode::{Builder, Class, FloatRules, Int, Op, Opcode, Type, Value, Vector};
use crate::module::rules::{MAX_OPS, TOO_MANY_OPS};

/// The deepest that expressions nest.
const MAX_DEPTH: usize = 64;

pub(super) const PRODUCTS: &[(&str, Opcode)] = &[("*", Opcode::Mul), ("/", Opcode::DivSigned)];
/// From the loosest to the tightest, as in Rust.
const OPERATORS: [&[(&str, Opcode)]; 6] = [
    &[("|", Opcode::Or)],
    &[("^", Opcode::Xor)],
    &[("&", Opcode::And)],
    &[("<<", Opcode::ShiftLeft), (">>", Opcode::ShiftRight)],
    &[("+", Opcode::Add), ("-", Opcode::Sub)],
    PRODUCTS,
];

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Number(u64),
    Value(Class, Value),
}

/// The instruction that is being assembled.
pub(super) struct Scope<'a, 'b> {
    pub builder: &'b Builder<'b>,
    pub values: HashMap<&'a str, Operand>,
    /// The index of an op, and the token that it and those after it came from.
    pub origins: Vec<(usize, Token<'a>)>,
}

pub(super) struct Parser<'a, 'b, 'c> {
    pub tokens: Cursor<'a, 'c>,
    pub names: &'c Names<'a>,
    /// `None` where only constants will do.
    pub scope: Option<&'c mut Scope<'a, 'b>>,
    depth: usize,
}

impl<'a, 'b, 'c> Parser<'a, 'b, 'c> {
    pub fn new(tokens: Cursor<'a, 'c>, names: &'c Names<'a>, scope: Option<&'c mut Scope<'a, 'b>>) -> Self {
        Self { tokens, names, scope, depth: 0 }
    }

    /// The builder, for ops that stand for `token`.
    pub fn builder(&mut self, token: Token<'a>) -> Result<&'b Builder<'b>> {
        let scope = self.scope.as_mut().ok_or_else(|| token.error("expected a constant"))?;
        token.require(scope.builder.op_count() <= MAX_OPS, format_args!("this {TOO_MANY_OPS}"))?;
        scope.origins.push((scope.builder.op_count(), token));
        Ok(scope.builder)
    }

    pub fn constant(&mut self) -> Result<u64> {
        let first = self.tokens.peek(0);
        match self.expression()? {
            Operand::Number(number) => Ok(number),
            Operand::Value(..) => Err(first.error("expected a constant or a label")),
        }
    }

    /// A constant that fits in `ty`, as a signed or an unsigned number.
    pub fn sized_constant(&mut self, ty: Type) -> Result<u64> {
        let (first, number) = (self.tokens.peek(0), self.constant()?);
        let fits = number & ty.mask() == number || ty.signed(number) as u64 == number;
        first.require(fits, format_args!("{} does not fit in {} bits", number as i64, ty.bits())).map(|()| number)
    }

    /// `operand`, which started at `token`, as a value of `class`.
    pub fn value_of(&mut self, operand: Operand, class: Class, token: Token<'a>) -> Result<Value> {
        match (operand, class) {
            (Operand::Number(number), Class::Int) => Ok(self.builder(token)?.int(number).0),
            (Operand::Value(found, value), _) if found == class => Ok(value),
            (_, Class::Int) => Err(token.error("expected an integer, not a vector; `extract_lane` gives one")),
            (_, Class::Vector) => Err(token.error("expected a vector, such as v0, {0} or {f64 1.5}")),
        }
    }

    pub fn value(&mut self, class: Class) -> Result<Value> {
        let (first, operand) = (self.tokens.peek(0), self.expression()?);
        self.value_of(operand, class, first)
    }

    pub fn int(&mut self) -> Result<Int> {
        self.value(Class::Int).map(Int)
    }

    pub fn register(&mut self) -> Result<(Class, usize)> {
        let token = self.tokens.take(TokenKind::Word, "a register")?;
        match self.names.meaning(token)? {
            Meaning::Register(class, number) => Ok((class, number)),
            Meaning::Number(_) => Err(token.error("expected a register; `store` writes to memory")),
        }
    }

    pub fn expression(&mut self) -> Result<Operand> {
        self.binary(0)
    }

    fn binary(&mut self, level: usize) -> Result<Operand> {
        let Some(operators) = OPERATORS.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        while let Some(&(_, opcode)) = operators.iter().find(|(mark, _)| self.tokens.peek(0).is(mark)) {
            let (mark, right) = (self.tokens.next(), self.binary(level + 1)?);
            left = self.combine(opcode, left, right, mark)?;
        }
        Ok(left)
    }

    pub fn combine(&mut self, opcode: Opcode, left: Operand, right: Operand, mark: Token<'a>) -> Result<Operand> {
        let is_shift = matches!(opcode, Opcode::ShiftLeft | Opcode::ShiftRight);
        mark.require(!is_shift || !matches!(right, Operand::Number(64..)), "a shift goes from 0 to 63 bits")?;
        mark.require(opcode != Opcode::DivSigned || !matches!(right, Operand::Number(0)), "this divides by zero")?;
        if let (Operand::Number(a), Operand::Number(b)) = (left, right) {
            let result = evaluate(&Op::new(opcode), [a.into(), b.into(), 0], FloatRules::Sse, &mut 0);
            return Ok(Operand::Number(result.unwrap_or(0) as u64));
        }
        let operands = [self.value_of(left, Class::Int, mark)?, self.value_of(right, Class::Int, mark)?, Value::ZERO];
        Ok(Operand::Value(Class::Int, self.builder(mark)?.push(Op { operands, ..Op::new(opcode) })))
    }

    pub fn unary(&mut self) -> Result<Operand> {
        let token = self.tokens.next();
        token.require(self.depth < MAX_DEPTH, "the expression nests more than 64 deep; name some of its parts")?;
        self.depth += 1;
        let operand = match token.kind {
            TokenKind::Number => u64::try_from(token.number()?)
                .map(Operand::Number)
                .map_err(|_| token.error("this does not fit in 64 bits")),
            TokenKind::Character => match token.unquoted()?[..] {
                [byte] => Ok(Operand::Number(byte.into())),
                _ => Err(token.error("single quotes hold one byte; a string has double quotes")),
            },
            TokenKind::Value => {
                let known = self.scope.as_ref().and_then(|scope| scope.values.get(token.text()).copied());
                let cure = "a value lasts only until the next label, call or instruction, so use a register";
                known.ok_or_else(|| token.error(format_args!("{} is not defined here; {cure}", token.text())))
            }
            TokenKind::Word => self.word(token),
            _ if token.is("-") => self.unary().and_then(|it| self.combine(Opcode::Sub, Operand::Number(0), it, token)),
            _ if token.is("~") => self.unary().and_then(|it| self.combine(Opcode::Xor, it, Operand::Number(!0), token)),
            _ if token.is("(") => self.expression().and_then(|inner| self.tokens.expect(")").map(|()| inner)),
            _ if token.is("{") => self.vector(token),
            TokenKind::String => Err(token.error("a string is not a value; put it in a `constant`, and use its name")),
            _ => Err(token.error("expected a number, a name or a value")),
        };
        self.depth -= 1;
        operand
    }

    /// Whether `mark` follows `token` with no space between.
    pub fn is_attached(&self, token: Token<'_>, mark: &str) -> bool {
        self.tokens.peek(0).is(mark) && self.tokens.peek(0).start == token.end()
    }

    fn word(&mut self, token: Token<'a>) -> Result<Operand> {
        if token.is("size") && self.tokens.accept("(") {
            let name = self.tokens.take(TokenKind::Word, "the name of a `data` or `constant` object")?;
            self.names.meaning(name)?;
            let size = self.names.sizes.get(name.text()).ok_or_else(|| name.error("only a data object has a size"))?;
            return self.tokens.expect(")").map(|()| Operand::Number(*size));
        }
        if self.is_attached(token, "(") || self.is_attached(token, "[") {
            return self.op(token)?.ok_or_else(|| token.error("this op gives no value"));
        }
        self.name(token)
    }

    /// The value of a label, a constant or a register.
    pub fn name(&mut self, token: Token<'a>) -> Result<Operand> {
        Ok(match self.names.meaning(token)? {
            Meaning::Number(number) => Operand::Number(number),
            Meaning::Register(Class::Int, number) => Operand::Value(Class::Int, self.builder(token)?.get(number).0),
            Meaning::Register(class, number) => Operand::Value(class, self.builder(token)?.get_vector(number).0),
        })
    }

    /// `{0x2a}`, or `{i32 1, 2, 3}` with zeros in the lanes that are left.
    fn vector(&mut self, brace: Token<'a>) -> Result<Operand> {
        let bits = match data::item_type(self.tokens.peek(0)) {
            Some(ty) => {
                self.tokens.next();
                let mut bytes = data::items(self, ty)?;
                brace.require(bytes.len() <= 16, "a vector holds 16 bytes")?;
                bytes.resize(16, 0);
                bytemuck::pod_read_unaligned(&bytes)
            }
            None => self.tokens.take(TokenKind::Number, "a number, or a type and lanes")?.number()?,
        };
        self.tokens.expect("}")?;
        let Vector(value) = self.builder(brace)?.vector(bits);
        Ok(Operand::Value(Class::Vector, value))
    }
}
