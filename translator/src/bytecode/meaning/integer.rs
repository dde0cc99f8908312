//! Integer arithmetic and flags.

use super::{Meaning, Parameters};
use crate::Trap;
use crate::bytecode::{AtomicOperation, Condition, Opcode, Type};
use crate::cpu::flag;

pub(super) const fn meaning(opcode: Opcode) -> Option<Meaning> {
    use Opcode::*;
    Some(Meaning::Int(match opcode {
        Add => |p, a, b, _| a.wrapping_add(b) & p.ty.mask(),
        Sub => |p, a, b, _| a.wrapping_sub(b) & p.ty.mask(),
        Mul => |p, a, b, _| a.wrapping_mul(b) & p.ty.mask(),
        MulHighUnsigned => |p, a, b, _| ((unsigned(p.ty, a) * unsigned(p.ty, b)) >> p.ty.bits()) as u64,
        MulHighSigned => |p, a, b, _| ((signed(p.ty, a) * signed(p.ty, b)) >> p.ty.bits()) as u64 & p.ty.mask(),
        MulOverflows => |p, a, b, _| u64::from(signed(p.ty, a) * signed(p.ty, b) != signed(p.ty, a.wrapping_mul(b))),
        DivUnsigned => |p, a, b, _| (a & p.ty.mask()).checked_div(b & p.ty.mask()).unwrap_or(0),
        DivSigned => |p, a, b, _| match p.ty.signed(b) {
            0 => 0,
            divisor => p.ty.signed(a).wrapping_div(divisor) as u64 & p.ty.mask(),
        },
        DivWideUnsigned => return Some(Meaning::Trapping(div_wide_unsigned)),
        DivWideSigned => return Some(Meaning::Trapping(div_wide_signed)),
        And => |p, a, b, _| a & b & p.ty.mask(),
        Or => |p, a, b, _| (a | b) & p.ty.mask(),
        Xor => |p, a, b, _| (a ^ b) & p.ty.mask(),
        AndNot => |p, a, b, _| a & !b & p.ty.mask(),
        ShiftLeft => |p, a, count, _| a << p.ty.shift_count(count) & p.ty.mask(),
        ShiftRight => |p, a, count, _| (a & p.ty.mask()) >> p.ty.shift_count(count),
        ShiftRightSigned => |p, a, count, _| (p.ty.signed(a) >> p.ty.shift_count(count)) as u64 & p.ty.mask(),
        RotateLeft => |p, a, count, _| rotate_left(p.ty, a, count as u32),
        RotateRight => |p, a, count, _| rotate_left(p.ty, a, (count as u32).wrapping_neg()),
        ZeroExtend => |p, a, _, _| a & p.ty.mask(),
        SignExtend => |p, a, _, _| Type::of_bytes(1 << p.modifier).signed(a) as u64 & p.ty.mask(),
        Deposit => |p, into, field, _| into & !(p.ty.mask() << p.modifier) | (field & p.ty.mask()) << p.modifier,
        LeadingZeros => |p, a, _, _| u64::from((a & p.ty.mask()).leading_zeros() - (64 - p.ty.bits())),
        TrailingZeros => |p, a, _, _| u64::from((a | !p.ty.mask()).trailing_zeros()),
        CountOnes => |p, a, _, _| u64::from((a & p.ty.mask()).count_ones()),
        ReverseBytes => |p, a, _, _| a.swap_bytes() >> (64 - p.ty.bits()),
        ReverseBits => |p, a, _, _| a.reverse_bits() >> (64 - p.ty.bits()),
        GatherBits => |p, a, mask, _| set_bits(mask & p.ty.mask()).map(|(nth, place)| (a >> place & 1) << nth).sum(),
        ScatterBits => |p, a, mask, _| set_bits(mask & p.ty.mask()).map(|(nth, place)| (a >> nth & 1) << place).sum(),
        Select => |p, condition, a, b| std::hint::select_unpredictable(condition != 0, a, b) & p.ty.mask(),
        Compare => compare_op,
        Condition => |p, flags, _, _| u64::from(holds(condition(p), flags)),
        FlagsAdd => |p, a, b, _| flags_add(p.ty, a, b, 0) ^ inverted_carry(p),
        FlagsSub => |p, a, b, _| flags_sub(p.ty, a, b, 0),
        FlagsAddCarry => |p, a, b, carry| flags_add(p.ty, a, b, carry & 1) ^ inverted_carry(p),
        FlagsSubBorrow => |p, a, b, borrow| flags_sub(p.ty, a, b, borrow & 1),
        CarryOut => |p, a, b, carry| {
            let flags =
                if p.modifier == 0 { flags_add(p.ty, a, b, carry & 1) } else { flags_sub(p.ty, a, b, carry & 1) };
            u64::from(flags & flag::CARRY != 0)
        },
        FlagsLogic => |p, result, _, _| flags_of(p.ty, result) ^ inverted_carry(p),
        FlagsWithCarry => |_, flags, bit, _| with(flags, flag::CARRY, bit),
        FlagsWithOverflow => |_, flags, bit, _| with(flags, flag::OVERFLOW, bit),
        FlagsWithZero => |_, flags, bit, _| with(flags, flag::ZERO, bit),
        _ => return None,
    }))
}

#[inline]
fn condition(parameters: Parameters) -> Condition {
    Condition::from_number(parameters.modifier)
}

#[inline]
fn unsigned(ty: Type, a: u64) -> u128 {
    (a & ty.mask()).into()
}

#[inline]
fn signed(ty: Type, a: u64) -> i128 {
    ty.signed(a).into()
}

fn div_wide_unsigned(Parameters { ty, .. }: Parameters, high: u64, low: u64, divisor: u64) -> Result<u64, Trap> {
    let (high, divisor) = (unsigned(ty, high), unsigned(ty, divisor));
    if high >= divisor {
        return Err(Trap::Divide);
    }
    Ok(((high << ty.bits() | unsigned(ty, low)) / divisor) as u64)
}

fn div_wide_signed(Parameters { ty, .. }: Parameters, high: u64, low: u64, divisor: u64) -> Result<u64, Trap> {
    let dividend = signed(ty, high) << ty.bits() | unsigned(ty, low) as i128;
    let quotient = dividend.checked_div(signed(ty, divisor)).filter(|&whole| signed(ty, whole as u64) == whole);
    quotient.map(|whole| whole as u64 & ty.mask()).ok_or(Trap::Divide)
}

#[inline]
fn rotate_left(ty: Type, a: u64, count: u32) -> u64 {
    match ty {
        Type::I8 => (a as u8).rotate_left(count).into(),
        Type::I16 => (a as u16).rotate_left(count).into(),
        Type::I32 => (a as u32).rotate_left(count).into(),
        _ => a.rotate_left(count),
    }
}

/// Numbers the set bits of `mask` from the lowest, and gives each one's place.
pub(super) fn set_bits(mut mask: u64) -> impl Iterator<Item = (usize, u32)> {
    let places = std::iter::from_fn(move || {
        let place = (mask != 0).then(|| mask.trailing_zeros());
        mask &= mask.wrapping_sub(1);
        place
    });
    places.enumerate()
}

/// Whether `condition` holds for a flags word.
#[inline(always)]
fn holds(condition: Condition, flags: u64) -> bool {
    let less = (flags & flag::NEGATIVE != 0) != (flags & flag::OVERFLOW != 0);
    let positive = match Condition::from_number(condition as u8 & !1) {
        Condition::Less => less,
        Condition::LessOrEqual => less | (flags & flag::ZERO != 0),
        simple => flags & simple.flags() != 0,
    };
    positive != (condition as u8 & 1 != 0)
}

// Closures this large are not inlined into the interpreter's handlers, where most of them folds away.
#[inline(always)]
fn compare_op(parameters: Parameters, a: u64, b: u64, _: u64) -> u64 {
    compare(parameters.ty, condition(parameters), a, b).into()
}

#[inline(always)]
fn compare(ty: Type, condition: Condition, a: u64, b: u64) -> bool {
    let (unsigned_a, unsigned_b) = (a & ty.mask(), b & ty.mask());
    let positive = match Condition::from_number(condition as u8 & !1) {
        Condition::Equal => unsigned_a == unsigned_b,
        Condition::Below => unsigned_a < unsigned_b,
        Condition::BelowOrEqual => unsigned_a <= unsigned_b,
        Condition::Less => ty.signed(a) < ty.signed(b),
        Condition::LessOrEqual => ty.signed(a) <= ty.signed(b),
        Condition::Negative => ty.signed(a.wrapping_sub(b)) < 0,
        rare => holds(rare, flags_sub(ty, a, b, 0)),
    };
    positive != (condition as u8 & 1 != 0)
}

#[inline]
fn with(flags: u64, flag: u64, bit: u64) -> u64 {
    flags & !flag | ((bit & 1) * flag)
}

#[inline]
fn inverted_carry(parameters: Parameters) -> u64 {
    u64::from(parameters.modifier) * flag::CARRY
}

#[inline]
fn flags_of(ty: Type, result: u64) -> u64 {
    let parity = u64::from(!(result as u8).count_ones() & 1) * flag::PARITY;
    (u64::from(result & ty.mask() == 0) * flag::ZERO) | (u64::from(ty.signed(result) < 0) * flag::NEGATIVE) | parity
}

/// The flags of a result, given the carry or borrow out of each of its bits.
#[inline]
fn flags_with_carries(ty: Type, result: u64, carries: u64) -> u64 {
    let out_of = |bit: u32| carries >> bit & 1;
    let (top, next) = (out_of(ty.bits() - 1), out_of(ty.bits() - 2));
    flags_of(ty, result) | (top * flag::CARRY) | ((top ^ next) * flag::OVERFLOW) | (out_of(3) * flag::HALF_CARRY)
}

#[inline]
fn flags_add(ty: Type, a: u64, b: u64, carry: u64) -> u64 {
    let sum = a.wrapping_add(b).wrapping_add(carry);
    flags_with_carries(ty, sum, a & b | (a | b) & !sum)
}

#[inline]
fn flags_sub(ty: Type, a: u64, b: u64, borrow: u64) -> u64 {
    let difference = a.wrapping_sub(b).wrapping_sub(borrow);
    flags_with_carries(ty, difference, !a & b | (!a | b) & difference)
}

/// What an atomic update stores over `old`.
pub(crate) fn atomic_update(operation: AtomicOperation, ty: Type, old: u64, value: u64) -> u64 {
    let keep_if = |condition| if compare(ty, condition, old, value) { old } else { value };
    match operation {
        AtomicOperation::Swap => value,
        AtomicOperation::Add => old.wrapping_add(value),
        AtomicOperation::And => old & value,
        AtomicOperation::Or => old | value,
        AtomicOperation::Xor => old ^ value,
        AtomicOperation::SubtractFrom => value.wrapping_sub(old),
        AtomicOperation::MinSigned => keep_if(Condition::Less),
        AtomicOperation::MaxSigned => keep_if(Condition::Greater),
        AtomicOperation::MinUnsigned => keep_if(Condition::Below),
        AtomicOperation::MaxUnsigned => keep_if(Condition::Above),
    }
}
