//! Rewrites every access of an optimized block so that it stays in the sandbox. Engines run the result as they would
//! any block, so this is the only place where guest addresses become the host's.

use std::mem::offset_of;

use smallvec::SmallVec;

use super::{Entry, GUARD_SIZE, Head, TABLE_ENTRIES, WINDOW, WINDOW_SIZE};
use crate::GuestAddress;
use crate::address::PAGE_SIZE;
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Address, Block, Builder, Condition, Effects, Int, Op, Opcode, Value, Vector};
use crate::instrument::call_out::Reason;
use crate::instrument::{Probes, Purpose};

/// How far from a checked address an access may start.
const REACH: u64 = GUARD_SIZE - 2 * PAGE_SIZE;

/// A value as another plus a constant.
#[derive(Clone, Copy)]
struct Sum {
    root: Value,
    offset: i64,
}

/// The buffers of the rewriting.
#[derive(Default)]
pub(crate) struct Confiner {
    input: Block,
    renamed: Vec<Value>,
    facts: Facts,
}

/// What is known of the values of the new block.
#[derive(Default)]
struct Facts {
    /// By op.
    sums: Vec<Option<Sum>>,
    /// By op, a constant that gives an address in the window when it is added to the result.
    checked: Vec<Option<i64>>,
    /// The latest addresses that were added up.
    totals: SmallVec<[(Address, Int); 8]>,
}

impl Confiner {
    /// Rewrites `block`, whose instructions have these `probes`.
    pub fn apply(&mut self, block: &mut Block, probes: &dyn Fn(GuestAddress) -> Probes) {
        std::mem::swap(block, &mut self.input);
        let Self { input, renamed, facts } = self;
        facts.sums.clear();
        facts.checked.clear();
        facts.totals.clear();
        let (mut current, mut ordinal) = (Probes::NONE, 0);
        Builder::new(block, input.start, input.float_rules).append(input, renamed, |b, op| {
            if op.opcode == Opcode::Instruction {
                (current, ordinal) = (probes(GuestAddress(op.immediate)), 0);
            }
            Some(Lowering { b, facts, probes: current, ordinal: &mut ordinal }.op(*op))
        });
        block.unread_flags = input.unread_flags;
        debug_assert_eq!(block.verify(), Ok(()), "after confining to\n{block}");
    }
}

fn put<T>(table: &mut Vec<Option<T>>, value: Value, fact: T) {
    if let Some(index) = value.op_index() {
        table.resize_with(table.len().max(index + 1), || None);
        table[index] = Some(fact);
    }
}

impl Facts {
    fn sum(&self, value: Value) -> Sum {
        value.op_index().and_then(|index| *self.sums.get(index)?).unwrap_or(Sum { root: value, offset: 0 })
    }

    fn is_near_window(&self, value: Value, displacement: i64) -> bool {
        let Sum { root, offset } = self.sum(value);
        let checked = root.op_index().and_then(|index| *self.checked.get(index)?);
        checked.is_some_and(|checked| offset.wrapping_add(displacement).wrapping_sub(checked).unsigned_abs() < REACH)
    }

    fn learn(&mut self, b: &Builder<'_>, op: &Op, result: Value) {
        use Opcode::*;
        let constant = b.constant(Int(op.operands[1]));
        let addend = match (op.opcode, op.ty) {
            (Add, I64) => constant,
            (Sub, I64) => constant.map(u64::wrapping_neg),
            (AddressOf, _) if constant == Some(0) && !op.address().wrap32 => Some(op.immediate),
            _ => None,
        };
        let is_narrow = match op.opcode {
            And if constant.is_some_and(|mask| mask < WINDOW_SIZE) => true,
            Load | Add | Sub | And | Or | Xor | Mul | ShiftLeft | ShiftRight | ZeroExtend => op.ty != I64,
            AddressOf => op.address().wrap32,
            _ => false,
        };
        if is_narrow {
            put(&mut self.checked, result, 0);
        } else if let Some(addend) = addend.filter(|_| !op.operands[0].is_constant()) {
            let Sum { root, offset } = self.sum(op.operands[0]);
            put(&mut self.sums, result, Sum { root, offset: offset.wrapping_add(addend as i64) });
        }
    }
}

/// The rewriting of one op.
struct Lowering<'a, 'b> {
    b: &'a Builder<'b>,
    facts: &'a mut Facts,
    probes: Probes,
    ordinal: &'a mut u16,
}

/// The bytes that an access touches.
#[derive(Clone, Copy)]
struct Extent {
    /// The most that it can.
    most: u64,
    /// Its distance from the address and its size, where those are known only when it runs.
    exact: Option<(Int, Int)>,
}

impl From<u64> for Extent {
    fn from(most: u64) -> Self {
        Self { most, exact: None }
    }
}

impl Lowering<'_, '_> {
    fn op(&mut self, mut op: Op) -> Value {
        use Opcode::*;
        let (b, [first, second, third]) = (self.b, op.operands);
        let (size, asks, nothing) = (u64::from(op.ty.bytes()), self.probes.any(Probes::ASK), || b.vector(0));
        match op.opcode {
            Nop => return Value::ZERO,
            // Any part of the window will do for a wild address, as a hint has no effect.
            Prefetch => self.in_window(Address { wrap32: true, ..op.address() }).store_in(&mut op),
            Load | LoadVector | Store | StoreVector => {
                let (purpose, value) = match op.opcode {
                    Store if asks => (Purpose::Write, b.vector_from_int(I64, Int(third))),
                    Store => (Purpose::Write, nothing()),
                    StoreVector => (Purpose::Write, Vector(third)),
                    _ => (Purpose::Read, nothing()),
                };
                let Address { aligned, ordered, .. } = op.address();
                if aligned && asks {
                    // A processor checks the alignment before the page, so that fault comes first, from a page that is there.
                    let skew = b.and(I32, self.total(Address { aligned: false, ordered: false, ..op.address() }), 15);
                    b.load_vector(V128, Address { aligned, ..Address::local(skew, 0) });
                }
                Address { aligned, ordered, ..self.place(op.address(), size.into(), purpose, value) }.store_in(&mut op);
            }
            LoadMasked | StoreMasked => {
                let extent = Extent { most: 16, exact: asks.then(|| selected_bytes(b, op.ty, Vector(second))) };
                let purpose = if op.opcode == LoadMasked { Purpose::Read } else { Purpose::Overwrite };
                op.operands[0] = self.pointer(first, extent, purpose, nothing());
            }
            Copy | Fill => {
                let mut extent = Extent::from(size);
                if asks {
                    // One element at a time, so that the observer sees each.
                    let sign = b.shift_right_signed(I64, Int(third), 63);
                    op.operands[2] = b.select(I64, Int(third), b.or(I64, sign, 1), 0).0;
                    extent.exact = Some((Int::ZERO, b.select(I64, Int(third), size, 0)));
                }
                op.operands[0] = if op.opcode == Copy {
                    op.operands[1] = self.pointer(second, extent, Purpose::Read, nothing());
                    self.pointer(first, extent, Purpose::Overwrite, nothing())
                } else {
                    let value = if asks { b.vector_from_int(I64, Int(second)) } else { nothing() };
                    self.pointer(first, extent, Purpose::Write, value)
                };
            }
            ProbeStore => op.operands[0] = self.pointer(first, op.immediate.into(), Purpose::Check, nothing()),
            AtomicUpdate | CompareSwap => op.operands[0] = self.pointer(first, size.into(), Purpose::Update, nothing()),
            CompareSwapVector => op.operands[0] = self.pointer(first, 16.into(), Purpose::Update, nothing()),
            X87Access => {
                let (bytes, stores) = crate::bytecode::x87_operand(op.immediate as u16).unwrap_or((10, true));
                let purpose = if stores { Purpose::Overwrite } else { Purpose::Read };
                op.operands[0] = self.pointer(first, u64::from(bytes).into(), purpose, nothing());
            }
            Fence | LightFence | CallOut => {}
            _ => assert!(!op.effects().any(Effects::STORES), "{:?} is not confined", op.opcode),
        }
        let result = b.push(op);
        self.facts.learn(b, &op, result);
        result
    }

    /// As [`Self::place`], for an op whose address is a plain operand.
    fn pointer(&mut self, address: Value, extent: Extent, purpose: Purpose, value: Vector) -> Value {
        let place = self.place(Address::at(Int(address)), extent, purpose, value);
        if place == Address::at(place.base) { place.base.0 } else { self.b.address_of(place).0 }
    }

    /// Where the host has the guest's `address`.
    fn place(&mut self, address: Address, extent: Extent, purpose: Purpose, value: Vector) -> Address {
        let (b, address) = (self.b, Address { aligned: false, ordered: false, ..address });
        if self.probes.any(Probes::ASK) {
            let (skipped, size) = extent.exact.unwrap_or((Int::ZERO, b.int(extent.most)));
            let reason = Reason::access(purpose, self.probes.any(Probes::FUEL), *self.ordinal);
            *self.ordinal += 1;
            let start = self.total(address);
            if skipped == Int::ZERO {
                return Address::at(b.call_out(reason.0, start, size, value));
            }
            Address::at(b.sub(I64, b.call_out(reason.0, b.add(I64, start, skipped), size, value), skipped))
        } else if self.probes.any(Probes::TABLE) {
            Address::at(look_up(b, self.total(address), extent.most, purpose != Purpose::Read))
        } else {
            self.in_window(address)
        }
    }

    fn total(&mut self, address: Address) -> Int {
        if address == Address::at(address.base) {
            return address.base;
        }
        if let Some(&(_, total)) = self.facts.totals.iter().find(|known| known.0 == address) {
            return total;
        }
        let mut op = Op::new(Opcode::AddressOf);
        address.store_in(&mut op);
        let total = Int(self.op(op));
        // An old sum would cost a host register for as long as it is kept.
        if self.facts.totals.len() == 2 {
            self.facts.totals.remove(0);
        }
        self.facts.totals.push((address, total));
        total
    }

    fn in_window(&mut self, address: Address) -> Address {
        let is_low = self.probes.any(Probes::LOW);
        let window = |index, offset: i64| if is_low { address } else { Address::local(index, WINDOW as i64 + offset) };
        if address == Address::absolute(address.offset as u64) && (address.offset as u64) < WINDOW_SIZE {
            return window(Int::ZERO, address.offset);
        }
        if is_low && address.wrap32 {
            return address;
        }
        // A small displacement stays out of the check, so that neighbours share one.
        let offset = if address.offset.unsigned_abs() < REACH / 2 && !address.wrap32 { address.offset } else { 0 };
        let start = self.total(address.plus(-offset));
        if !self.facts.is_near_window(start.0, offset) {
            self.b.guard(I64, Condition::AboveOrEqual, start, WINDOW_SIZE, 0);
            let Sum { root, offset } = self.facts.sum(start.0);
            put(&mut self.facts.checked, root, offset);
        }
        window(start, offset)
    }
}

/// The host's address of `size` bytes at `address`, by the table.
fn look_up(b: &Builder<'_>, address: Int, size: u64, writes: bool) -> Int {
    const ENTRY_BITS: u32 = size_of::<Entry>().ilog2();
    let table = (offset_of!(Head, tables) + usize::from(writes) * size_of::<[Entry; TABLE_ENTRIES]>()) as i64;
    let entry =
        b.and(I32, b.shift_right(I32, address, PAGE_SIZE.ilog2() - ENTRY_BITS), (TABLE_ENTRIES - 1) << ENTRY_BITS);
    let field = |offset: usize| b.load(I64, Address::local(entry, table + offset as i64));
    // Bytes that end on another page never match, as that page has another entry.
    let last = b.or(I64, b.add(I64, address, size - 1), PAGE_SIZE - 1);
    b.guard(I64, Condition::NotEqual, last, field(offset_of!(Entry, last)), 0);
    b.add(I64, address, field(offset_of!(Entry, addend)))
}

/// The distance to the first lane that `mask` selects, and the size from there to the end of the last.
fn selected_bytes(b: &Builder<'_>, ty: Type, mask: Vector) -> (Int, Int) {
    let (lanes, shift) = (b.sign_mask(ty, mask), (ty.lane_bits() / 8).ilog2());
    let first = b.select(I64, lanes, b.trailing_zeros(I32, lanes), 0);
    let end = b.sub(I32, 32, b.leading_zeros(I32, lanes));
    (b.shift_left(I32, first, shift), b.shift_left(I32, b.sub(I32, end, first), shift))
}
