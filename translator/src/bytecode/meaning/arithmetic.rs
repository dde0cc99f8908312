//! Floating-point operations on one lane, with the special cases of both rule sets.

use std::cmp::Ordering;

use super::lanes::clamp;
use super::softfloat::{Category, Exact, FloatUnit, Format, Number};
use crate::bytecode::environment::*;
use crate::bytecode::{Conversion, Negate, Rounding, option};

/// A term of a sum: a number that is not a NaN, or the product of two.
#[derive(Clone, Copy)]
struct Term {
    exact: Exact,
    is_infinite: bool,
}

impl Term {
    fn of(x: Number) -> Self {
        Self { exact: x.exact, is_infinite: x.is_infinite() }
    }

    /// The product, unless it is zero times infinity.
    fn product(a: Number, b: Number) -> Option<Self> {
        let is_infinite = a.is_infinite() || b.is_infinite();
        (!is_infinite || !a.is_zero() && !b.is_zero()).then(|| Self { exact: a.exact.times(b.exact), is_infinite })
    }

    fn negated_if(mut self, negate: bool) -> Self {
        self.exact.negative ^= negate;
        self
    }
}

/// Returns from the function if any of the operands is a NaN.
macro_rules! numbers {
    ($unit:ident, $format:ident: $($name:ident),+) => {
        $(let $name = $unit.unpack($format, $name);)+
        if let Some(nan) = $unit.propagate($format, &[$($name),+]) {
            return nan;
        }
    };
}
pub(super) use numbers;

impl FloatUnit {
    fn pack(&mut self, format: Format, term: Term) -> u64 {
        if term.is_infinite {
            return format.infinity(term.exact.negative);
        }
        self.round(format, term.exact, Rounding::Current)
    }

    /// The sum, unless it is that of opposite infinities.
    fn sum(&self, a: Term, b: Term) -> Option<Term> {
        let opposite = a.exact.negative != b.exact.negative;
        if a.is_infinite || b.is_infinite {
            return (!(a.is_infinite && b.is_infinite && opposite)).then_some(if a.is_infinite { a } else { b });
        }
        let mut exact = a.exact.plus(b.exact);
        if exact.significand == 0 && opposite {
            exact.negative = self.resolve(Rounding::Current) == Rounding::Down;
        }
        Some(Term { exact, is_infinite: false })
    }

    fn deliver(&mut self, format: Format, result: Option<Term>, operands: &[Number]) -> u64 {
        let Some(term) = result else { return self.invalid(format) };
        self.note_denormals(format, operands);
        self.pack(format, term)
    }

    /// This and the next two stay out of the interpreter's handlers, whose stack would otherwise keep them from a tail call.
    #[inline(never)]
    pub(super) fn add(&mut self, format: Format, a: u64, b: u64, subtract: bool) -> u64 {
        numbers!(self, format: a, b);
        self.deliver(format, self.sum(Term::of(a), Term::of(b).negated_if(subtract)), &[a, b])
    }

    #[inline(never)]
    pub(super) fn mul(&mut self, format: Format, a: u64, b: u64) -> u64 {
        numbers!(self, format: a, b);
        self.deliver(format, Term::product(a, b), &[a, b])
    }

    pub(super) fn mul_extended(&mut self, format: Format, a: u64, b: u64) -> u64 {
        numbers!(self, format: a, b);
        let two = Term { exact: Exact::positive(2, 0), is_infinite: false };
        self.pack(format, Term::product(a, b).unwrap_or(two.negated_if(a.is_negative() != b.is_negative())))
    }

    #[inline(never)]
    pub(super) fn div(&mut self, format: Format, a: u64, b: u64) -> u64 {
        numbers!(self, format: a, b);
        let negative = a.is_negative() != b.is_negative();
        let zero = Exact { negative, exponent: 0, significand: 0 };
        let quotient = match (a.category, b.category) {
            (Category::Zero, Category::Zero) | (Category::Infinite, Category::Infinite) => None,
            (Category::Finite, Category::Zero) => {
                self.raised |= DIVIDE_BY_ZERO;
                return format.infinity(negative);
            }
            (Category::Finite, Category::Finite) => Some(Term { exact: a.exact.over(b.exact), is_infinite: false }),
            _ => Some(Term { exact: zero, is_infinite: a.is_infinite() }),
        };
        self.deliver(format, quotient, &[a, b])
    }

    pub(super) fn mul_add(&mut self, format: Format, [a, b, addend]: [u64; 3], negate: Negate) -> u64 {
        let negations = [negate as u8 & 1 != 0, false, negate as u8 & 2 != 0];
        let mut operands = [a, b, addend];
        for (bits, negate) in operands.iter_mut().zip(negations) {
            let keeps_sign = !self.is_arm() && format.magnitude(*bits) > format.infinity(false);
            *bits ^= format.sign(negate && !keeps_sign);
        }
        let operands @ [a, b, addend] = operands.map(|bits| self.unpack(format, bits));
        let product = Term::product(a, b);
        if self.is_arm() && addend.category == Category::QuietNan && product.is_none() {
            return self.invalid(format);
        }
        let nan = self.propagate(format, &if self.is_arm() { [addend, a, b] } else { operands });
        nan.unwrap_or_else(|| {
            self.deliver(format, product.and_then(|term| self.sum(term, Term::of(addend))), &operands)
        })
    }

    /// `(constant - a * b) * 2^power`, in which zero times infinity counts as zero.
    pub(super) fn newton_step(&mut self, format: Format, a: u64, b: u64, constant: u128, power: i32) -> u64 {
        let a = a ^ format.sign(true);
        numbers!(self, format: a, b);
        let constant = Term { exact: Exact::positive(constant, 0), is_infinite: false };
        let sum = Term::product(a, b).and_then(|product| self.sum(product, constant)).unwrap_or(constant);
        self.pack(format, Term { exact: sum.exact.scaled(power), ..sum })
    }

    pub(super) fn sqrt(&mut self, format: Format, a: u64) -> u64 {
        numbers!(self, format: a);
        match a.category {
            Category::Zero => a.bits,
            _ if a.is_negative() => self.invalid(format),
            _ => self.deliver(format, Some(Term { exact: a.exact.square_root(), ..Term::of(a) }), &[a]),
        }
    }

    /// The order of two operands, in which the zeros are equal.
    fn order(&mut self, format: Format, a: Number, b: Number, signaling: bool) -> Option<Ordering> {
        if self.propagate(format, &[a, b]).is_some() {
            self.raise_if(signaling, INVALID);
            return None;
        }
        self.note_denormals(format, &[a, b]);
        let key = |x: Number| format.magnitude(x.bits) as i64 * if x.is_negative() { -1 } else { 1 };
        Some(key(a).cmp(&key(b)))
    }

    /// The one of `option`'s four relations in which `a` and `b` stand.
    pub(super) fn relation(&mut self, format: Format, a: u64, b: u64, options: u8) -> u8 {
        let [a, b] = [a, b].map(|bits| self.unpack(format, bits));
        relation_of(self.order(format, a, b, options & option::SIGNALING != 0))
    }

    /// The minimum if `wanted` is `Less`, or the maximum if it is `Greater`.
    pub(super) fn extreme(&mut self, format: Format, a: u64, b: u64, wanted: Ordering, prefer_number: bool) -> u64 {
        let [a, b] = [a, b].map(|bits| self.unpack(format, bits));
        match (a.category, b.category) {
            (Category::QuietNan, _) if prefer_number && !b.is_nan() => return b.bits,
            (_, Category::QuietNan) if prefer_number && !a.is_nan() => return a.bits,
            _ => {}
        }
        match self.order(format, a, b, !self.is_arm()) {
            Some(order) if order == wanted => a.bits,
            Some(Ordering::Equal) if self.is_arm() && a.is_negative() == (wanted == Ordering::Less) => a.bits,
            None if self.is_arm() => self.propagate(format, &[a, b]).unwrap_or(b.bits),
            _ => b.bits,
        }
    }

    pub(super) fn round_to_whole(&mut self, format: Format, a: u64, rounding: Rounding, signal: bool) -> u64 {
        numbers!(self, format: a);
        if a.category != Category::Finite || a.exact.exponent >= 0 {
            return a.bits;
        }
        let (significand, inexact) = a.exact.in_units(0, self.resolve(rounding));
        self.raise_if(inexact && signal, INEXACT);
        self.round(format, Exact { significand, exponent: 0, ..a.exact }, rounding)
    }

    pub(super) fn convert_to_int(&mut self, format: Format, a: u64, conversion: Conversion) -> u64 {
        let Conversion { other: ty, signed, rounding, fraction_bits } = conversion;
        let a = self.unpack(format, a);
        let exact = a.exact.scaled(fraction_bits.into());
        let is_huge = a.category != Category::Zero && (a.category != Category::Finite || exact.top() > 64);
        let (magnitude, inexact) = if is_huge { (1 << 65, false) } else { exact.in_units(0, self.resolve(rounding)) };
        let whole = if a.is_negative() { -(magnitude as i128) } else { magnitude as i128 };
        let clamped = clamp(ty, signed, whole);
        self.raise_if(clamped != whole || inexact, if clamped == whole { INEXACT } else { INVALID });
        match (clamped == whole, self.is_arm()) {
            (false, false) => 1 << (ty.bits() - 1),
            (false, true) if a.is_nan() => 0,
            _ => clamped as u64 & ty.mask(),
        }
    }

    pub(super) fn convert_from_int(&mut self, format: Format, a: u64, conversion: Conversion) -> u64 {
        let Conversion { other: ty, signed, rounding, fraction_bits } = conversion;
        let negative = signed && ty.signed(a) < 0;
        let significand = (if negative { a.wrapping_neg() } else { a } & ty.mask()).into();
        self.round(format, Exact { negative, exponent: -i32::from(fraction_bits), significand }, rounding)
    }

    pub(super) fn convert(&mut self, to: Format, a: u64, conversion: Conversion) -> u64 {
        let from = Format::of(conversion.other);
        // Conversions between floats never flush half precision.
        self.environment &= !FLUSH_HALF;
        let mut a = self.unpack(from, a);
        let alternative = self.has(ALTERNATIVE_HALF);
        if alternative && from == Format::HALF && !a.is_zero() {
            a.category = Category::Finite;
        }
        let sign = to.sign(a.is_negative());
        if alternative && to == Format::HALF {
            return sign | self.alternative_half(a, conversion.rounding);
        }
        if let Some(nan) = self.propagate(from, &[a]) {
            let payload = (u128::from(nan & (from.smallest_normal() - 1)) << to.fraction_bits) >> from.fraction_bits;
            return to.infinity(nan & from.sign(true) != 0) | payload as u64;
        }
        self.note_denormals(from, &[a]);
        if a.is_infinite() { to.infinity(a.is_negative()) } else { self.round(to, a.exact, conversion.rounding) }
    }

    /// The magnitude of `a` in the format that has neither infinity nor NaN, and calls going beyond it invalid.
    fn alternative_half(&mut self, a: Number, rounding: Rounding) -> u64 {
        const LARGEST: u128 = 0x7fff;
        let before = self.raised;
        let magnitude = self.round_unbounded(Format::HALF, a.exact, rounding);
        if magnitude > LARGEST {
            self.raised = before | INVALID;
        }
        if a.is_nan() { 0 } else { magnitude.min(LARGEST) as u64 }
    }
}

/// An order as one of `option`'s four relations.
#[inline]
pub(super) fn relation_of(order: Option<Ordering>) -> u8 {
    match order {
        Some(Ordering::Less) => option::LESS,
        Some(Ordering::Equal) => option::EQUAL,
        Some(Ordering::Greater) => option::GREATER,
        None => option::UNORDERED,
    }
}
