//! Estimates of reciprocals and reciprocal square roots. Arm defines its own to the bit. x86 leaves them to each
//! processor, so there the host's are the ones that agree with a native run.

use super::arithmetic::numbers;
use super::softfloat::{Category, Exact, FloatUnit, Format};
use crate::bytecode::Rounding;
use crate::bytecode::environment::{DIVIDE_BY_ZERO, FLUSH_RESULTS, UNDERFLOW};
use crate::host::x64::estimate as host;

/// Nine bits of `1 / x`, for `x` from 256 to 511 in units of 1/512.
pub(super) fn reciprocal(x: u64) -> u64 {
    ((1 << 19) / (2 * x + 1)).div_ceil(2)
}

/// Nine bits of `1 / sqrt(x)`, for `x` from 128 to 511 in units of 1/512.
pub(super) fn root(x: u64) -> u64 {
    let middle = if x < 256 { 2 * x + 1 } else { 2 * (x | 1) };
    (((1 << 28) - 1) / middle).isqrt().div_ceil(2)
}

/// The leading nine bits of a number.
fn leading_bits(x: Exact) -> u64 {
    x.in_units(x.top() - 8, Rounding::Zero).0 as u64
}

impl FloatUnit {
    fn pole(&mut self, format: Format, negative: bool) -> u64 {
        self.raised |= DIVIDE_BY_ZERO;
        format.infinity(negative)
    }

    pub(super) fn reciprocal_estimate(&mut self, format: Format, a: u64) -> u64 {
        if !self.is_arm() {
            return host::reciprocal(a as u32).into();
        }
        numbers!(self, format: a);
        let (negative, top) = (a.is_negative(), a.exact.top());
        match a.category {
            Category::Zero => self.pole(format, negative),
            Category::Infinite => format.sign(negative),
            _ if top < -1 - format.bias() => self.overflow(format, negative, Rounding::Current),
            _ if top >= format.bias() - 1 && self.flushes(format, FLUSH_RESULTS) => {
                self.raised |= UNDERFLOW;
                format.sign(negative)
            }
            _ => {
                let estimate = Exact::positive(reciprocal(leading_bits(a.exact)).into(), -top - 9);
                self.round(format, Exact { negative, ..estimate }, Rounding::Zero)
            }
        }
    }

    pub(super) fn root_estimate(&mut self, format: Format, a: u64) -> u64 {
        if !self.is_arm() {
            return host::reciprocal_root(a as u32).into();
        }
        numbers!(self, format: a);
        match a.category {
            Category::Zero => self.pole(format, a.is_negative()),
            _ if a.is_negative() => self.invalid(format),
            Category::Infinite => 0,
            _ => {
                let top = a.exact.top();
                let estimate = root(leading_bits(a.exact) >> (!top & 1));
                self.round(format, Exact::positive(estimate.into(), -(top >> 1) - 9), Rounding::Zero)
            }
        }
    }

    pub(super) fn reciprocal_exponent(&mut self, format: Format, a: u64) -> u64 {
        numbers!(self, format: a);
        let field = format.infinity(false);
        format.sign(a.is_negative()) | (!a.bits & field).min(field - format.smallest_normal())
    }
}
