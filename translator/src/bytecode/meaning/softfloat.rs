//! Floating-point numbers taken apart, exact arithmetic on them, and the one rounding that packs a result.
//!
//! General soft-float libraries fix the choices in which SSE and Arm differ (when a result is tiny, what is flushed,
//! which NaN wins), and lack rounding to odd and the alternative half format. So this is written out.

use crate::Trap;
use crate::bytecode::environment::*;
use crate::bytecode::{FloatRules, Rounding, Type};

/// The layout of a binary floating-point type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Format {
    pub fraction_bits: u32,
    exponent_bits: u32,
}

impl Format {
    pub const HALF: Self = Self { fraction_bits: 10, exponent_bits: 5 };

    #[inline]
    pub fn of(ty: Type) -> Self {
        match ty.lane_bits() {
            16 => Self::HALF,
            32 => Self { fraction_bits: 23, exponent_bits: 8 },
            _ => Self { fraction_bits: 52, exponent_bits: 11 },
        }
    }

    #[inline]
    pub fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    /// The bits of a zero, which are also the sign of any other number.
    #[inline]
    pub fn sign(self, negative: bool) -> u64 {
        u64::from(negative) << (self.exponent_bits + self.fraction_bits)
    }

    #[inline]
    pub fn infinity(self, negative: bool) -> u64 {
        self.sign(negative) | (self.sign(true) - self.smallest_normal())
    }

    #[inline]
    pub fn smallest_normal(self) -> u64 {
        1 << self.fraction_bits
    }

    #[inline]
    pub fn magnitude(self, bits: u64) -> u64 {
        bits & (self.sign(true) - 1)
    }

    pub fn quiet_bit(self) -> u64 {
        1 << (self.fraction_bits - 1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Category {
    Zero,
    Finite,
    Infinite,
    QuietNan,
    SignalingNan,
}

/// `significand * 2^exponent`, with a sign.
#[derive(Clone, Copy)]
pub(super) struct Exact {
    pub negative: bool,
    pub exponent: i32,
    pub significand: u128,
}

impl Exact {
    pub const fn positive(significand: u128, exponent: i32) -> Self {
        Self { negative: false, exponent, significand }
    }

    /// The exponent of the highest set bit.
    pub fn top(self) -> i32 {
        self.exponent + 127 - self.significand.leading_zeros() as i32
    }

    pub fn scaled(self, power: i32) -> Self {
        Self { exponent: self.exponent + power, ..self }
    }

    /// The same number with another exponent. Bits that fall off leave the lowest bit set, which is all that
    /// rounding needs to know of them.
    pub fn with_exponent(self, exponent: i32) -> Self {
        let significand = match u32::try_from(exponent - self.exponent) {
            Ok(right) => {
                let kept = self.significand.unbounded_shr(right);
                kept | u128::from(kept.unbounded_shl(right) != self.significand)
            }
            Err(_) => self.significand.unbounded_shl(exponent.abs_diff(self.exponent)),
        };
        Self { significand, exponent, ..self }
    }

    pub fn times(self, other: Self) -> Self {
        let (exponent, significand) = (self.exponent + other.exponent, self.significand * other.significand);
        Self { negative: self.negative != other.negative, exponent, significand }
    }

    /// The sum of numbers of up to 106 bits. Bits fall off only when too little cancels for that to show.
    pub fn plus(self, other: Self) -> Self {
        if self.significand == 0 || other.significand == 0 {
            return if self.significand == 0 { other } else { self };
        }
        let exponent = self.top().max(other.top()) - 125;
        let [a, b] = [self, other].map(|term| {
            let magnitude = term.with_exponent(exponent).significand as i128;
            if term.negative { -magnitude } else { magnitude }
        });
        Self { negative: a + b < 0, exponent, significand: (a + b).unsigned_abs() }
    }

    pub fn over(self, divisor: Self) -> Self {
        let Self { exponent, significand, .. } = self.with_exponent(self.top() - 126);
        let quotient = significand / divisor.significand;
        let significand = quotient | u128::from(quotient * divisor.significand != significand);
        Self { negative: self.negative != divisor.negative, exponent: exponent - divisor.exponent, significand }
    }

    pub fn square_root(self) -> Self {
        let Self { exponent, significand, .. } = self.with_exponent((self.top() - 124) & !1);
        let root = significand.isqrt();
        Self::positive(root | u128::from(root * root != significand), exponent / 2)
    }

    /// The magnitude as a whole number of `2^unit`, and whether that is inexact. It must be below `2^126` units.
    pub fn in_units(self, unit: i32, rounding: Rounding) -> (u128, bool) {
        let quarters = self.with_exponent(unit - 2).significand;
        let (whole, rest) = (quarters >> 2, quarters & 3);
        let up = match rounding {
            Rounding::Nearest | Rounding::Current => rest + (whole & 1) > 2,
            Rounding::Away => rest >= 2,
            Rounding::Down => rest != 0 && self.negative,
            Rounding::Up => rest != 0 && !self.negative,
            Rounding::Zero => false,
            Rounding::Odd => rest != 0 && whole & 1 == 0,
        };
        (whole + u128::from(up), rest != 0)
    }
}

/// An operand, after any flushing.
#[derive(Clone, Copy)]
pub(super) struct Number {
    pub category: Category,
    pub bits: u64,
    pub exact: Exact,
}

impl Number {
    pub fn is_nan(&self) -> bool {
        matches!(self.category, Category::QuietNan | Category::SignalingNan)
    }

    pub fn is_zero(&self) -> bool {
        self.category == Category::Zero
    }

    pub fn is_infinite(&self) -> bool {
        self.category == Category::Infinite
    }

    pub fn is_negative(&self) -> bool {
        self.exact.negative
    }
}

/// The modes that one op runs under, and the exceptions that its lanes raise.
pub(crate) struct FloatUnit {
    pub(super) rules: FloatRules,
    pub(super) environment: u32,
    pub(super) raised: u32,
}

impl FloatUnit {
    #[inline]
    pub(crate) fn new(rules: FloatRules) -> Self {
        Self { rules, environment: 0, raised: 0 }
    }

    /// Makes the exceptions sticky, and traps if one is unmasked.
    #[inline]
    pub(super) fn finish(&mut self, environment: &mut u32) -> Result<(), Trap> {
        // An unmasked exception in the operands of any lane stops SSE before it computes any result.
        const OF_OPERANDS: u32 = INVALID | DENORMAL | DIVIDE_BY_ZERO;
        if self.traps(self.raised & OF_OPERANDS) {
            self.raised &= OF_OPERANDS;
        }
        *environment |= self.raised;
        if self.traps(self.raised) { Err(Trap::Float) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn traps(&self, exceptions: u32) -> bool {
        exceptions & EXCEPTIONS & !(self.environment >> MASK_SHIFT) != 0 && !self.is_arm()
    }

    #[inline]
    pub(super) fn is_arm(&self) -> bool {
        self.rules == FloatRules::Arm
    }

    pub(super) fn has(&self, mode: u32) -> bool {
        self.environment & mode != 0
    }

    pub(super) fn raise_if(&mut self, condition: bool, exceptions: u32) {
        self.raised |= if condition { exceptions } else { 0 };
    }

    #[inline]
    pub(super) fn resolve(&self, rounding: Rounding) -> Rounding {
        match rounding {
            Rounding::Current => Rounding::from_number((self.environment >> ROUNDING_SHIFT & 3) as u8),
            fixed => fixed,
        }
    }

    /// Whether `mode`, or its counterpart for half precision, is on.
    pub(super) fn flushes(&self, format: Format, mode: u32) -> bool {
        self.has(if format == Format::HALF { FLUSH_HALF } else { mode })
    }

    pub(super) fn unpack(&mut self, format: Format, mut bits: u64) -> Number {
        let negative = bits & format.sign(true) != 0;
        let is_denormal = (1..format.smallest_normal()).contains(&format.magnitude(bits));
        if is_denormal && self.flushes(format, FLUSH_INPUTS) {
            self.raise_if(self.is_arm() && format != Format::HALF, INPUT_FLUSHED);
            bits = format.sign(negative);
        }
        let magnitude = format.magnitude(bits);
        let category = match magnitude.checked_sub(format.infinity(false)) {
            None if magnitude == 0 => Category::Zero,
            None => Category::Finite,
            Some(0) => Category::Infinite,
            Some(payload) if payload >= format.quiet_bit() => Category::QuietNan,
            Some(_) => Category::SignalingNan,
        };
        let steps = (magnitude >> format.fraction_bits).saturating_sub(1);
        let exponent = steps as i32 + 1 - format.bias() - format.fraction_bits as i32;
        let significand = (magnitude - (steps << format.fraction_bits)).into();
        Number { category, bits, exact: Exact { negative, exponent, significand } }
    }

    /// Raises SSE's denormal exception, which NaNs, invalid operations and division by zero all take precedence over.
    pub(super) fn note_denormals(&mut self, format: Format, operands: &[Number]) {
        let any = operands.iter().any(|x| (1..format.smallest_normal()).contains(&format.magnitude(x.bits)));
        self.raise_if(any && !self.is_arm() && format != Format::HALF, DENORMAL);
    }

    pub(super) fn default_nan(&self, format: Format) -> u64 {
        format.infinity(!self.is_arm()) | format.quiet_bit()
    }

    pub(super) fn invalid(&mut self, format: Format) -> u64 {
        self.raised |= INVALID;
        self.default_nan(format)
    }

    /// The result, if any operand is a NaN. They are listed in order of preference.
    pub(super) fn propagate(&mut self, format: Format, operands: &[Number]) -> Option<u64> {
        let first = operands.iter().find(|x| x.is_nan())?;
        let signaling = operands.iter().find(|x| x.category == Category::SignalingNan);
        self.raise_if(signaling.is_some(), INVALID);
        let chosen = signaling.filter(|_| self.is_arm()).unwrap_or(first);
        Some(if self.has(DEFAULT_NAN) { self.default_nan(format) } else { chosen.bits | format.quiet_bit() })
    }

    /// Infinity or the largest number, for a result that is too large.
    pub(super) fn overflow(&mut self, format: Format, negative: bool, rounding: Rounding) -> u64 {
        self.raised |= if self.traps(OVERFLOW) { OVERFLOW } else { OVERFLOW | INEXACT };
        let toward_zero = if negative { Rounding::Up } else { Rounding::Down };
        let is_finite = [Rounding::Zero, Rounding::Odd, toward_zero].contains(&self.resolve(rounding));
        format.infinity(negative) - u64::from(is_finite)
    }

    pub(super) fn round(&mut self, format: Format, value: Exact, rounding: Rounding) -> u64 {
        let magnitude = self.round_unbounded(format, value, rounding);
        if magnitude >= format.infinity(false).into() {
            return self.overflow(format, value.negative, rounding);
        }
        format.sign(value.negative) | magnitude as u64
    }

    /// The bits of the rounded magnitude, as if the exponent's field had no upper limit.
    pub(super) fn round_unbounded(&mut self, format: Format, value: Exact, rounding: Rounding) -> u128 {
        if value.significand == 0 {
            return 0;
        }
        let rounding = self.resolve(rounding);
        let (top, lowest, precision) = (value.top(), 1 - format.bias(), format.fraction_bits as i32);
        let (full, inexact) = value.in_units(top - precision, rounding);
        if top >= lowest {
            self.raise_if(inexact, INEXACT);
            return (((top - lowest) as u128) << precision) + full;
        }
        // Arm calls a result tiny before rounding it, and SSE after rounding it with no lower limit.
        let is_tiny = self.is_arm() || top + ((full >> (precision + 1)) as i32) < lowest;
        if is_tiny && self.traps(UNDERFLOW) {
            self.raised |= if inexact { UNDERFLOW | INEXACT } else { UNDERFLOW };
            return 0;
        }
        if is_tiny && self.flushes(format, FLUSH_RESULTS) {
            self.raised |= if self.is_arm() { UNDERFLOW } else { UNDERFLOW | INEXACT };
            return 0;
        }
        let (denormal, inexact) = value.in_units(lowest - precision, rounding);
        self.raise_if(inexact, if is_tiny { UNDERFLOW | INEXACT } else { INEXACT });
        denormal
    }
}
