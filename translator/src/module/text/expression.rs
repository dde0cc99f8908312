//! Reads expressions and ops, and appends the ops that they stand for.

use std::collections::HashMap;

use super::lexer::{Cursor, Token, TokenKind};
use super::names::{Meaning, Names};
use super::{Result, data};
use crate::bytecode::meaning::evaluate;
use crate::bytecode::{
    Address, Builder, Class, Conversion, FloatRules, Int, Kind, Op, Opcode, Rounding, Type, Value, Vector,
};
use crate::module::rules::{MAX_OPS, TOO_MANY_OPS};

/// The deepest that expressions nest.
const MAX_DEPTH: usize = 64;

/// From the loosest to the tightest, as in Rust. The level of `*` is the last.
const OPERATORS: [&[(&str, Opcode)]; 6] = [
    &[("|", Opcode::Or)],
    &[("^", Opcode::Xor)],
    &[("&", Opcode::And)],
    &[("<<", Opcode::ShiftLeft), (">>", Opcode::ShiftRight)],
    &[("+", Opcode::Add), ("-", Opcode::Sub)],
    &[("*", Opcode::Mul), ("/", Opcode::DivSigned)],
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

    /// A constant that fits in `bits`, as a signed or an unsigned number.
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

    fn combine(&mut self, opcode: Opcode, left: Operand, right: Operand, mark: Token<'a>) -> Result<Operand> {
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

    fn unary(&mut self) -> Result<Operand> {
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
    fn is_attached(&self, token: Token<'_>, mark: &str) -> bool {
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

    /// Reads the parameters of the op that `name` names, which may be in parentheses. Gives its result.
    pub fn op(&mut self, name: Token<'a>) -> Result<Option<Operand>> {
        let cure = "docs/bytecode.md lists the ops, and a function is run by `call NAME()`";
        let unknown = || name.error(format_args!("there is no op `{}`; {cure}", name.text()));
        let mut op = Op::new(self.names.opcode(name.text()).ok_or_else(unknown)?);
        let row = op.opcode.row();
        op.ty = op_type(name, op.opcode)?;
        let (has_parentheses, mut used) = (self.is_attached(name, "(") && self.tokens.accept("("), 0);
        for (position, (parameter, kind)) in row.parameters.iter().enumerate() {
            let next = self.tokens.peek(0);
            if next.kind == TokenKind::End || position > 0 && !self.tokens.accept(",") {
                let all = row.parameters.iter().map(|parameter| parameter.0).collect::<Vec<_>>().join(", ");
                let comma = if position > 0 { "a comma and " } else { "" };
                return Err(next.error(format_args!("expected {comma}`{parameter}`; write `{} {all}`", row.name)));
            }
            match *kind {
                Kind::Operand(class) => (op.operands[used], used) = (self.value(class)?, used + 1),
                Kind::Address => {
                    self.address()?.store_in(&mut op);
                    used = 2;
                }
                Kind::Choice(names) => {
                    let choices = op.opcode.stable_choices();
                    let names: Vec<_> = choices.iter().map(|&choice| names[usize::from(choice)]).collect();
                    op.modifier = choices[self.tokens.choose(&names)?];
                }
                Kind::Small => op.modifier = self.sized_constant(Type::I8)? as u8,
                Kind::Immediate | Kind::Target => op.immediate = self.constant()?,
                Kind::Register(class) => {
                    let (token, (found, number)) = (self.tokens.peek(0), self.register()?);
                    token.require(found == class, format_args!("expected a register of class {class:?}"))?;
                    op.immediate = number as u64;
                }
                Kind::Conversion => op.immediate = self.conversion()?.to_bits(),
            }
        }
        if has_parentheses {
            self.tokens.expect(")")?;
        }
        let value = self.builder(name)?.push(op);
        Ok(row.result.map(|class| Operand::Value(class, value)))
    }

    /// `[unsigned] TYPE ROUNDING [fraction BITS]`.
    fn conversion(&mut self) -> Result<Conversion> {
        let signed = !self.tokens.accept("unsigned");
        let other = data::item_type(self.tokens.peek(0)).or(self.tokens.peek(0).is("f16").then_some(Type::F16));
        let token = self.tokens.next();
        let other = other.ok_or_else(|| token.error("expected the other side's type and a rounding, as `i64 zero`"))?;
        let rounding = Rounding::ALL[self.tokens.choose(Rounding::NAMES)?];
        let fraction_bits = if self.tokens.accept("fraction") { self.sized_constant(Type::I8)? as u8 } else { 0 };
        Ok(Conversion { other, signed, rounding, fraction_bits })
    }

    /// A sum in brackets. What does not fit an address mode is computed first.
    fn address(&mut self) -> Result<Address> {
        let bracket = self.tokens.peek(0);
        bracket.require(self.tokens.accept("["), "expected an address in brackets, such as [sp + 8]")?;
        let (mut address, mut sign) = (Address::at(Int::ZERO), bracket);
        loop {
            let (mut term, mut shift) = (self.unary()?, 0);
            while let Some(&(_, opcode)) = OPERATORS[5].iter().find(|(mark, _)| self.tokens.peek(0).is(mark)) {
                let (mark, factor) = (self.tokens.next(), self.unary()?);
                let is_last = !self.tokens.peek(0).is("*") && !self.tokens.peek(0).is("/");
                let is_free = opcode == Opcode::Mul && is_last && address.index == Int::ZERO && !sign.is("-");
                match (term, factor) {
                    (Operand::Value(..), Operand::Number(scale @ (2 | 4 | 8))) if is_free => {
                        shift = scale.ilog2() as u8
                    }
                    _ => term = self.combine(opcode, term, factor, mark)?,
                }
            }
            if sign.is("-") {
                term = self.combine(Opcode::Sub, Operand::Number(0), term, sign)?;
            }
            address = match term {
                Operand::Number(number) => address.plus(number as i64),
                _ => match Int(self.value_of(term, Class::Int, sign)?) {
                    base if shift == 0 && address.base == Int::ZERO => Address { base, ..address },
                    index if address.index == Int::ZERO => address.indexed(index, shift),
                    more => Address { base: self.builder(sign)?.add(Type::I64, address.base, more), ..address },
                },
            };
            sign = self.tokens.peek(0);
            if !self.tokens.accept("+") && !self.tokens.accept("-") {
                break;
            }
        }
        while self.tokens.peek(0).kind == TokenKind::Word {
            let marks = [&mut address.wrap32, &mut address.aligned, &mut address.ordered];
            *marks[self.tokens.choose(&["wrap32", "aligned", "ordered"])?] = true;
        }
        self.tokens.expect("]").map(|()| address)
    }
}

/// The type after the dot in an op's name. It is `i64` if there is none.
fn op_type(name: Token<'_>, opcode: Opcode) -> Result<Type> {
    let (row, suffix) = (opcode.row(), name.text().split_once('.').map(|(_, suffix)| suffix));
    if row.types.is_empty() {
        return name.require(suffix.is_none(), format_args!("`{}` takes no type", row.name)).map(|()| Type::I64);
    }
    row.types.iter().find(|ty| suffix.unwrap_or("i64").eq_ignore_ascii_case(ty.name())).ok_or_else(|| {
        let all = row.types.iter().map(|ty| format!(".{}", ty.name())).collect::<Vec<_>>().join(" ");
        name.error(format_args!("`{}` needs one of the types {all}", row.name))
    })
}
