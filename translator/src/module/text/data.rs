//! Reads the lists of numbers and strings that data and vector constants are made of.

use super::Result;
use super::expression::Parser;
use super::lexer::{Cursor, Token, TokenKind};
use crate::bytecode::Type::{self, *};

/// The type that `token` names, if a list can have it.
pub(super) fn item_type(token: Token<'_>) -> Option<Type> {
    [I8, I16, I32, I64, F32, F64].into_iter().find(|ty| token.is(ty.name()))
}

/// The bytes of a list with commas between its items. A string is its bytes.
pub(super) fn items(parser: &mut Parser<'_, '_, '_>, ty: Type) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        let first = parser.tokens.peek(0);
        let not_float = |_| first.error("expected a float, such as 1.5, -2e-3, inf or nan");
        match ty {
            _ if first.kind == TokenKind::String => {
                first.require(ty == I8, "only a list of `i8` can hold a string")?;
                bytes.extend(parser.tokens.next().unquoted()?);
            }
            F32 => bytes.extend(parser.tokens.joined().parse::<f32>().map_err(not_float)?.to_le_bytes()),
            F64 => bytes.extend(parser.tokens.joined().parse::<f64>().map_err(not_float)?.to_le_bytes()),
            _ => bytes.extend(&parser.sized_constant(ty)?.to_le_bytes()[..ty.bytes() as usize]),
        }
        if !parser.tokens.accept(",") {
            return Ok(bytes);
        }
    }
}

/// The size of the list that is the rest of a line, before its labels have values.
pub(super) fn size(tokens: Cursor<'_, '_>, ty: Type) -> Result<u64> {
    let sizes = tokens.0.split(|token| token.is(",")).map(|item| match item.first() {
        Some(string) if string.kind == TokenKind::String => Ok(string.unquoted()?.len() as u64),
        _ => Ok(ty.bytes().into()),
    });
    sizes.sum()
}
