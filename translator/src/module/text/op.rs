//! Reads an op and its parameters, as its row in the op table lists them.

use super::expression::{Operand, PRODUCTS, Parser};
use super::lexer::{Token, TokenKind};
use super::{Result, data};
use crate::bytecode::{Address, Class, Conversion, Int, Kind, Op, Opcode, Rounding, Type};

impl<'a> Parser<'a, '_, '_> {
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
            while let Some(&(_, opcode)) = PRODUCTS.iter().find(|(mark, _)| self.tokens.peek(0).is(mark)) {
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
