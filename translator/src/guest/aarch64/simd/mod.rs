//! The Advanced SIMD instructions. A class's scalar and vector forms share a lifter, which computes on 128 bits and
//! keeps as many as the form has.

pub(super) mod across;
pub(super) mod copy;
pub(super) mod crypto;
pub(super) mod different;
pub(super) mod element;
pub(super) mod miscellaneous;
pub(super) mod permute;
pub(super) mod same;
pub(super) mod shift;

use super::lifter::{Lifted, Lifter, ones, require, sized};
use super::state::SATURATED;
use crate::bytecode::Type::{self, *};
use crate::bytecode::Vector;

impl Lifter<'_, '_> {
    /// Whether a vector has 128 bits, or a long or narrow operation uses the upper half.
    fn q(&self) -> bool {
        self.bit(30) && !self.is_scalar()
    }

    fn u(&self) -> bool {
        self.bit(29)
    }

    fn is_scalar(&self) -> bool {
        self.bit(28)
    }

    fn size(&self) -> u32 {
        self.field(23, 22)
    }

    /// The floating-point type of an operand whose lanes have `1 << size` bytes.
    fn float_type(&self, size: u32) -> Option<Type> {
        let types = match (self.is_scalar(), self.q()) {
            (true, _) => &[F16, F32, F64][..],
            (false, true) => &[F16x8, F32x4, F64x2],
            (false, false) => &[F16x4, F32x2],
        };
        types.get(size.checked_sub(1)? as usize).copied()
    }

    /// Writes the result of a float op to Rd. One on a 64-bit vector has cleared the upper half already.
    fn set_float(&self, ty: Type, result: Vector) -> Lifted {
        self.set_vd(if ty.lanes() == 1 { ty } else { V128 }, result)
    }

    /// The upper 64 bits of `value`, in both halves.
    fn upper_half(&self, value: Vector) -> Vector {
        self.zip_high(I64x2, value, value)
    }

    /// The bits of `ones` where `mask` is set, and of `zeros` elsewhere.
    fn select_bits(&self, mask: Vector, ones: Vector, zeros: Vector) -> Vector {
        self.vector_xor(self.vector_and(self.vector_xor(ones, zeros), mask), zeros)
    }

    /// Writes the low half of `narrow` to the lower or upper half of Rd, as Q says, or only its first `lane` for a
    /// scalar form.
    fn set_narrow(&self, lane: Type, narrow: Vector) -> Lifted {
        if self.q() {
            return self.set_vd(V128, self.zip_low(I64x2, self.v(self.rd()), narrow));
        }
        self.set_vd(if self.is_scalar() { lane } else { I64 }, narrow)
    }
}

/// The integer lanes of an operand, and the operations whose op depends on their sign.
#[derive(Clone, Copy)]
struct Lanes<'a, 'block> {
    b: &'a Lifter<'a, 'block>,
    /// The logarithm of a lane's bytes.
    size: u32,
    ty: Type,
    signed: bool,
    /// How much of the register counts.
    extent: Type,
}

impl<'a, 'block> Lanes<'a, 'block> {
    /// The lanes that Q and U give. There is no vector of one lane.
    fn new(b: &'a Lifter<'a, 'block>, size: u32) -> Option<Self> {
        require(size < 3 || size == 3 && b.bit(30))?;
        let extent = sized(if b.is_scalar() { size } else { 3 + u32::from(b.q()) });
        Some(Self { b, size, ty: sized(size).int_lanes(), signed: !b.u(), extent })
    }

    fn with_sign(self, signed: bool) -> Self {
        Self { signed, ..self }
    }

    /// Lanes twice as wide, as the long side of a long or narrow operation has them.
    fn wide(self) -> Option<Self> {
        let size = self.size + 1;
        let extent = if self.b.is_scalar() { sized(size) } else { V128 };
        (size <= 3).then_some(Self { size, ty: sized(size).int_lanes(), extent, ..self })
    }

    fn bits(self) -> u32 {
        self.ty.lane_bits()
    }

    /// Writes `value` to Rd.
    fn set(self, value: Vector) -> Lifted {
        self.b.set_vd(self.extent, value)
    }

    /// The top bit of every lane.
    fn sign_bits(self) -> Vector {
        self.b.repeated(self.ty, 1 << (self.bits() - 1))
    }

    /// All ones in the lanes that are negative if signed.
    fn negative(self, x: Vector) -> Vector {
        self.b.greater_signed(self.ty, 0, x)
    }

    fn shift_right(self, x: Vector, count: u32) -> Vector {
        if self.signed {
            self.b.vector_shift_right_signed(self.ty, x, count)
        } else {
            self.b.vector_shift_right(self.ty, x, count)
        }
    }

    fn max(self, x: Vector, y: Vector) -> Vector {
        if self.signed { self.b.max_signed(self.ty, x, y) } else { self.b.max_unsigned(self.ty, x, y) }
    }

    fn min(self, x: Vector, y: Vector) -> Vector {
        if self.signed { self.b.min_signed(self.ty, x, y) } else { self.b.min_unsigned(self.ty, x, y) }
    }

    fn greater(self, x: Vector, y: Vector) -> Vector {
        if self.signed { self.b.greater_signed(self.ty, x, y) } else { self.b.greater_unsigned(self.ty, x, y) }
    }

    fn greater_or_equal(self, x: Vector, y: Vector) -> Vector {
        if self.signed || self.size == 3 {
            self.b.vector_not(self.greater(y, x))
        } else {
            self.b.vector_equal(self.ty, self.max(x, y), x)
        }
    }

    /// The absolute difference, which is unsigned.
    fn difference(self, x: Vector, y: Vector) -> Vector {
        self.b.vector_sub(self.ty, self.max(x, y), self.min(x, y))
    }

    fn add_or_subtract(self, subtract: bool, x: Vector, y: Vector) -> Vector {
        if subtract { self.b.vector_sub(self.ty, x, y) } else { self.b.vector_add(self.ty, x, y) }
    }

    /// Adds `x` to Rd, or subtracts it.
    fn accumulate(self, subtract: bool, x: Vector) -> Vector {
        self.add_or_subtract(subtract, self.b.v(self.b.rd()), x)
    }

    /// The clamped sum or difference. It sets QC if clamping changed a lane.
    fn saturating(self, subtract: bool, x: Vector, y: Vector) -> Vector {
        let Self { b, ty, .. } = self;
        let clamped = match (subtract, self.signed) {
            (false, true) => b.add_saturate_signed(ty, x, y),
            (false, false) => b.add_saturate_unsigned(ty, x, y),
            (true, true) => b.sub_saturate_signed(ty, x, y),
            (true, false) => b.sub_saturate_unsigned(ty, x, y),
        };
        self.note_saturation(b.vector_xor(clamped, self.add_or_subtract(subtract, x, y)));
        clamped
    }

    /// Sets QC if any lane of `changed` that counts is not zero.
    fn note_saturation(self, changed: Vector) {
        let b = self.b;
        let counted = if self.extent == V128 { changed } else { b.vector(self.extent.mask().into()) };
        b.set(SATURATED, b.or(I64, b.get(SATURATED), b.vector_test(changed, counted)));
    }

    /// The lanes of the lower half of `x`, extended to twice their width.
    fn widen_low(self, x: Vector) -> Vector {
        if self.signed { self.b.widen_signed(self.ty, x) } else { self.b.widen_unsigned(self.ty, x) }
    }

    /// The lanes of the half of `x` that Q selects, extended to twice their width.
    fn widen(self, x: Vector) -> Vector {
        match (self.b.q(), self.signed) {
            (false, _) => self.widen_low(x),
            (true, true) => self.widen_low(self.b.upper_half(x)),
            (true, false) => self.b.zip_high(self.ty, x, 0),
        }
    }

    /// The sum of each pair of neighbours, in a lane twice as wide.
    fn add_pairs_long(self, x: Vector) -> Option<Vector> {
        let (b, wide) = (self.b, self.wide()?);
        Some(match (self.size, self.signed) {
            (0, true) => b.mul_add_bytes(b.repeated(I8, 1), x),
            (0, false) => b.mul_add_bytes(x, b.repeated(I8, 1)),
            (1, true) => b.mul_add_pairs(x, b.repeated(I16, 1)),
            (_, true) => {
                let even = wide.shift_right(b.vector_shift_left(wide.ty, x, self.bits()), self.bits());
                b.vector_add(wide.ty, even, wide.shift_right(x, self.bits()))
            }
            (_, false) => {
                let even = b.vector_and(x, b.repeated(wide.ty, ones(self.bits())));
                b.vector_add(wide.ty, even, wide.shift_right(x, self.bits()))
            }
        })
    }

    /// Writes the lanes of `x`, which are twice as wide as these, to half of Rd without their upper bits.
    fn set_truncated(self, x: Vector) -> Lifted {
        self.b.set_narrow(self.ty.lane(), self.b.unzip_even(self.ty, x, 0))
    }

    /// As `set_truncated`, but clamps the lanes, which are signed if `from_signed`, and sets QC if that changes one.
    fn set_clamped(self, from_signed: bool, x: Vector) -> Lifted {
        let (b, wide) = (self.b, self.wide()?);
        let narrow = match (from_signed, self.signed) {
            (true, true) => b.narrow_signed(wide.ty, x, 0),
            (true, false) => b.narrow_signed_to_unsigned(wide.ty, x, 0),
            (false, _) => b.narrow_unsigned(wide.ty, x, 0),
        };
        wide.note_saturation(b.vector_xor(self.widen_low(narrow), x));
        b.set_narrow(self.ty.lane(), narrow)
    }
}
