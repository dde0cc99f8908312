//! Turns a block into cells.

use super::Dispatch;
use super::cell::{Cell, Slot};
use super::frame::{Frame, Recipe};
use super::handlers::Packed;
use super::kinds::{self, Shape};
use super::schedule::{Node, Schedule};
use super::slots::{Slots, TooManyValues, class_of, slot_of};
use crate::GuestAddress;
use crate::bytecode::meaning::Meaning;
use crate::bytecode::{Block, Class, Condition, Int, Op, Opcode, Type, Value};
use crate::cpu::FLAGS;
use crate::instrument::insert::Unspent;

type Compiled<T = ()> = Result<T, TooManyValues>;

/// The buffers for compiling blocks, and the last block's cells.
#[derive(Default)]
pub(super) struct Compiler {
    pub dispatch: Dispatch,
    pub cells: Vec<Cell>,
    /// The cells whose links are still to be set, and their targets.
    pub exits: Vec<(usize, GuestAddress)>,
    /// For each guest instruction, the index of its first cell with the fuel to give back above it, and then its distance
    /// from the block's start.
    pub map: Vec<u32>,
    schedule: Schedule,
    slots: Slots,
    now: u32,
    pc: u64,
    unspent: Unspent,
}

const UNSPENT_SHIFT: u32 = 24;

/// The guest instruction that a cell belongs to and the fuel to give back there, given its block's start and
/// [`Compiler::map`].
pub(super) fn instruction_at(start: GuestAddress, map: &[u32], cell: usize) -> (GuestAddress, u64) {
    let entry = map.as_chunks().0.iter().rfind(|[first, _]| (first % (1 << UNSPENT_SHIFT)) as usize <= cell);
    let [first, distance] = entry.copied().unwrap_or_default();
    (start + distance as i32 as u64, (first >> UNSPENT_SHIFT).into())
}

fn comparison(exit: &Op) -> Op {
    Op { opcode: Opcode::Compare, ..*exit }
}

/// Whether one cell can both make the comparison of a conditional exit and leave.
pub(super) fn can_branch(exit: &Op) -> bool {
    kinds::find(Shape::Branch, &comparison(exit)).is_some()
}

/// A constant as 32 bits that an op of type `ty` cannot tell from it once they are sign-extended.
fn short(block: &Block, ty: Type, value: Value) -> Option<u64> {
    let bits = i32::try_from(ty.signed(block.int_constant(value)?)).ok()?;
    Some((bits as u32).into())
}

impl Compiler {
    pub fn new(dispatch: Dispatch) -> Self {
        Self { dispatch, ..Self::default() }
    }

    pub fn compile(&mut self, block: &Block) -> Compiled {
        self.cells.clear();
        self.exits.clear();
        self.map.clear();
        self.unspent = Unspent::default();
        self.schedule.plan(block);
        self.slots.reset(block.ops.len());
        for time in 0..self.schedule.order.len() {
            self.now = time as u32;
            self.compile_op(block, self.schedule.order[time] as usize)?;
        }
        self.dispatch.thread(&mut self.cells);
        Ok(())
    }

    fn compile_op(&mut self, block: &Block, index: usize) -> Compiled {
        let Node { op, recipe, last_use, .. } = self.schedule.nodes[index];
        let [a, ..] = op.operands;
        self.unspent.step(&op);
        let mut cell = match (op.opcode, op.register()) {
            (Opcode::Instruction, _) => {
                self.mark(block, op.immediate);
                return Ok(());
            }
            (Opcode::Get, Some(FLAGS)) => Cell::of(Shape::GetFlags),
            (Opcode::Set, Some(FLAGS)) => self.set_flags(block, &op, recipe)?,
            (Opcode::Get | Opcode::GetVector, Some(register)) => {
                self.slots.settle(index, register, last_use);
                return Ok(());
            }
            (_, Some(register)) => return self.set(block, register, a),
            (Opcode::ExitIfCompare, _) => self.branch(block, &op, recipe)?,
            (Opcode::Jump | Opcode::Call, _) => Cell::of(Shape::Jump),
            (Opcode::JumpIndirect | Opcode::CallIndirect | Opcode::Return, _) => {
                let cell = self.with_operands(block, Cell::of(Shape::JumpIndirect), &[a])?;
                self.with_weight(cell)
            }
            (Opcode::Leave, _) => Cell { immediate: op.immediate, ..Cell::of(Shape::Leave) },
            (Opcode::Trap, _) => {
                self.unspent = Unspent::default();
                self.mark(block, op.immediate);
                Cell { operands: [op.modifier.into(); 3], immediate: op.immediate, ..Cell::of(Shape::Trap) }
            }
            (Opcode::Guard, _) => self.guard(block, &op)?,
            (Opcode::CallOut | Opcode::HostFunction, _) => {
                self.cells.push(Cell::sum(Frame::PC, Frame::ZERO, self.pc));
                self.compute(block, &op)?
            }
            _ if op.has_address() && op.opcode != Opcode::Prefetch => self.access(block, &op)?,
            _ => self.compute(block, &op)?,
        };
        if op.opcode.row().result.is_some() {
            cell.result = self.place_result(index)?;
        }
        if let Some(target) = op.target() {
            cell = self.with_weight(cell);
            self.exits.push((self.cells.len(), target));
        }
        self.cells.push(cell);
        Ok(())
    }

    /// Says that the cells from here on stop the guest at `pc`.
    fn mark(&mut self, block: &Block, pc: u64) {
        self.pc = pc;
        self.map.extend([
            self.cells.len() as u32 | u32::from(self.unspent.0) << UNSPENT_SHIFT,
            pc.wrapping_sub(block.start.0) as u32,
        ]);
    }

    fn guard(&mut self, block: &Block, op: &Op) -> Compiled<Cell> {
        if op.immediate != 0 {
            self.mark(block, self.pc);
        }
        let (test, constant) = (comparison(op), block.int_constant(op.operands[1]));
        let cell = constant
            .zip(Cell::specialised(Shape::GuardImmediate, &test))
            .map(|(immediate, cell)| Cell { immediate, ..cell });
        let operands = if cell.is_some() { 1 } else { 2 };
        let cell = cell.or(Cell::specialised(Shape::Guard, &test)).expect("every guard that is made has a handler");
        self.with_operands(block, cell, &op.operands[..operands])
    }

    fn with_weight(&self, mut exit: Cell) -> Cell {
        exit.operands[2] = u16::try_from(self.cells.len() + 1).unwrap_or(u16::MAX);
        exit
    }

    fn with_operands(&mut self, block: &Block, mut cell: Cell, values: &[Value]) -> Compiled<Cell> {
        for (slot, &value) in cell.operands.iter_mut().zip(values) {
            *slot = self.slot(block, value)?;
        }
        Ok(cell)
    }

    /// The slot that the next cell can read `value` from.
    fn slot(&mut self, block: &Block, value: Value) -> Compiled<Slot> {
        let Some(bits) = block.constant(value) else {
            return Ok(value.op_index().map_or(Frame::ZERO, |index| self.slots.of_value[index]));
        };
        let class = block.class(value).unwrap_or(Class::Int);
        if bits == 0 {
            return Ok(Frame::ZERO);
        } else if let Some(register) = self.slots.holder(class, value) {
            return Ok(slot_of(register));
        }
        let slot = self.slots.temporary(self.now, self.now)?;
        self.load_constant(class, slot, bits);
        Ok(slot)
    }

    fn load_constant(&mut self, class: Class, slot: Slot, bits: u128) {
        if class == Class::Vector && bits == 0 {
            let clear = Cell { result: slot, operands: [slot + 16; 3], ..Cell::of(Shape::ClearVectors) };
            return match self.cells.last_mut() {
                Some(last) if last.handler == clear.handler && last.operands[0] == slot => {
                    last.operands = clear.operands
                }
                _ => self.cells.push(clear),
            };
        }
        for half in 0..if class == Class::Int { 1 } else { 2 } {
            self.cells.push(Cell::sum(slot + 8 * half, Frame::ZERO, (bits >> (64 * half)) as u64));
        }
    }

    fn copy(&mut self, class: Class, result: Slot, from: Slot) {
        let cell = Cell::sum(result, from, 0);
        self.cells.push(if class == Class::Int {
            cell
        } else {
            Cell { handler: Cell::of(Shape::MoveVector).handler, ..cell }
        });
    }

    /// Moves the values that live in a register and are still needed after the next cell, which overwrites it.
    fn evict(&mut self, register: usize) -> Compiled {
        let until = std::mem::take(&mut self.slots.needed_until[register]);
        let (class, slot, mut refuge) = (class_of(register), slot_of(register), None);
        self.slots.contents[register] = None;
        if until <= self.now {
            return Ok(());
        }
        for index in 0..self.schedule.nodes.len() {
            let last_use = self.schedule.nodes[index].last_use;
            if self.slots.of_value[index] != slot || last_use <= self.now {
                continue;
            }
            match (self.slots.holder(class, Value::of_op(index)), refuge) {
                (Some(other), _) => self.slots.settle(index, other, last_use),
                (None, Some(refuge)) => self.slots.of_value[index] = refuge,
                (None, None) => {
                    let temporary = self.slots.temporary(self.now, until)?;
                    self.copy(class, temporary, slot);
                    (self.slots.of_value[index], refuge) = (temporary, Some(temporary));
                }
            }
        }
        Ok(())
    }

    fn place_result(&mut self, index: usize) -> Compiled<Slot> {
        let Node { home, last_use, .. } = self.schedule.nodes[index];
        match home.map(|(register, set_at)| (usize::from(register), set_at)) {
            // If the old value dies between here and the `set`, one move then is no worse than one now.
            Some((register, set_at)) if !(self.now + 1..=set_at).contains(&self.slots.needed_until[register]) => {
                self.evict(register)?;
                self.slots.settle(index, register, last_use);
            }
            _ => self.slots.of_value[index] = self.slots.temporary(self.now, last_use)?,
        }
        Ok(self.slots.of_value[index])
    }

    fn set(&mut self, block: &Block, register: usize, value: Value) -> Compiled {
        let (class, slot) = (class_of(register), slot_of(register));
        let from = value.op_index().map(|index| self.slots.of_value[index]);
        if from != Some(slot) && self.slots.contents[register] != Some(value) {
            self.evict(register)?;
            match from {
                Some(from) => self.copy(class, slot, from),
                None => self.load_constant(class, slot, block.constant(value).unwrap_or(0)),
            }
        }
        self.slots.contents[register] = Some(value);
        Ok(())
    }

    fn set_flags(&mut self, block: &Block, op: &Op, recipe: Recipe) -> Compiled<Cell> {
        let (shape, operands, immediate) = match block.int_constant(op.operands[1]) {
            _ if recipe == Recipe::NONE => (Shape::SetFlags, 1, 0),
            Some(immediate) => (Shape::NoteFlagsImmediate, 1, immediate),
            None => (Shape::NoteFlags, 2, 0),
        };
        let cell = Cell { operands: [recipe.0.into(); 3], immediate, ..Cell::of(shape) };
        self.with_operands(block, cell, &op.operands[..operands])
    }

    fn branch(&mut self, block: &Block, exit: &Op, recipe: Recipe) -> Compiled<Cell> {
        let result = if recipe == Recipe::NONE { Frame::UNWANTED_FLAGS } else { Frame::FLAGS };
        let (op, immediate) = (comparison(exit), short(block, exit.ty, exit.operands[1]));
        let (shape, operands) = if immediate.is_some() { (Shape::BranchImmediate, 1) } else { (Shape::Branch, 2) };
        if let Some(cell) = Cell::specialised(shape, &op) {
            let cell = Cell { result, immediate: immediate.unwrap_or(0), ..cell };
            return self.with_operands(block, cell, &op.operands[..operands]);
        }
        let holds = Cell { result: self.slots.temporary(self.now, self.now)?, ..self.compute(block, &op)? };
        self.cells.push(holds);
        let mut cell = self.branch(block, &Op { modifier: Condition::NotEqual as u8, ..Op::NOP }, recipe)?;
        cell.operands[0] = holds.result;
        Ok(cell)
    }

    fn access(&mut self, block: &Block, op: &Op) -> Compiled<Cell> {
        let (address, stored) = (op.address(), op.operands[2]);
        let short_offset = i32::try_from(address.offset).ok().map(|offset| u64::from(offset as u32));
        let short_value = short(block, op.ty, stored).filter(|_| op.opcode == Opcode::Store);
        let (shape, immediate, mode) = match short_offset.zip(short_value) {
            _ if address.wrap32 || address.aligned => (Shape::Checked, op.immediate, op.modifier),
            _ if address.index != Int::ZERO => (Shape::Indexed, op.immediate, address.shift),
            Some((offset, value)) => (Shape::StoreImmediate, offset | value << 32, 0),
            None => (Shape::Based, op.immediate, 0),
        };
        let cell = Cell::specialised(shape, op).expect("every access has a handler for every mode");
        let result = if shape == Shape::StoreImmediate { Frame::ZERO } else { self.slot(block, stored)? };
        let mut cell = self.with_operands(
            block,
            Cell { result, operands: [mode.into(); 3], immediate, ..cell },
            &op.operands[..2],
        )?;
        if address.local {
            cell.operands[0] = Frame::VCPU;
        }
        Ok(cell)
    }

    fn compute(&mut self, block: &Block, op: &Op) -> Compiled<Cell> {
        let constant = block.int_constant(op.operands[1]);
        if let (Opcode::Sub, Type::I64, Some(subtrahend)) = (op.opcode, op.ty, constant) {
            return Ok(Cell::sum(Frame::ZERO, self.slot(block, op.operands[0])?, subtrahend.wrapping_neg()));
        }
        if let Some(immediate) = constant
            && let Some(cell) = Cell::specialised(Shape::ComputeImmediate, op)
        {
            return self.with_operands(block, Cell { immediate, ..cell }, &op.operands[..1]);
        }
        let cell = match Cell::specialised(Shape::Compute, op) {
            Some(cell) => Cell { immediate: op.modifier.into(), ..cell },
            None => {
                let is_plain = matches!(Meaning::look_up(op.opcode), Some(Meaning::Int(_)));
                let cell = Cell::of(if is_plain { Shape::GeneralInt } else { Shape::General });
                Cell { immediate: Packed::new(op).0, ..cell }
            }
        };
        self.with_operands(block, cell, &op.operands)
    }
}
