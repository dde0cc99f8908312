//! Estimates what instructions cost on a recent out-of-order processor, and finds their longest chain of dependencies.
//!
//! Each instruction is lifted by itself, so its ops give its class and what it reads and writes, whatever the ISA and
//! the engine.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use weft_translator::bytecode::{Block, Class as ValueClass, Effects, Op, Opcode, REGISTERS, Value};
use weft_translator::guest::{Guest, Limits, lift_block};
use weft_translator::opt::{Optimizer, Passes};

use super::Part;
use super::text::counted;

/// A kind of instruction. One that does several things has the class with the longest latency.
#[derive(Clone, Copy, PartialEq)]
struct Class {
    name: &'static str,
    /// Cycles until its result is ready.
    latency: u32,
    /// Cycles between independent ones.
    throughput: f64,
}

const fn class(name: &'static str, latency: u32, throughput: f64) -> Class {
    Class { name, latency, throughput }
}

const MOVE: Class = class("move", 1, 0.25);
const INTEGER: Class = class("integer", 1, 0.25);
const BRANCH: Class = class("branch", 1, 0.5);
const VECTOR: Class = class("vector", 1, 0.5);
const MULTIPLY: Class = class("multiply", 3, 1.0);
const FLOAT: Class = class("float", 4, 0.5);
const CRYPTO: Class = class("crypto", 4, 1.0);
const DIVIDE: Class = class("divide", 14, 6.0);
const ATOMIC: Class = class("atomic", 20, 20.0);
const STRING: Class = class("string", 30, 30.0);
const SYSTEM: Class = class("system", 100, 100.0);
const UNKNOWN: Class = class("unknown", 1, 1.0);
const LOAD: Class = class("load", 5, 0.5);
const STORE: Class = class("store", 1, 1.0);

fn is_load(op: &Op) -> bool {
    matches!(op.opcode, Opcode::Load | Opcode::LoadVector | Opcode::LoadMasked)
}

fn is_store(op: &Op) -> bool {
    matches!(op.opcode, Opcode::Store | Opcode::StoreVector | Opcode::StoreMasked)
}

/// The class that an op gives its instruction, unless it only moves data.
fn class_of(op: &Op) -> Option<Class> {
    use Opcode::*;
    let row = op.opcode.row();
    let is_named = |starts: &[&str]| starts.iter().any(|start| row.name.starts_with(start));
    Some(match op.opcode {
        _ if is_load(op) || is_store(op) || op.register().is_some() => return None,
        Nop | Instruction | ZeroExtend | SignExtend | Deposit | KeepLow | TrapIf | ProbeStore => return None,
        Opcode::Trap if op.modifier == weft_translator::Trap::Unsupported as u8 => UNKNOWN,
        Opcode::Trap => SYSTEM,
        AtomicUpdate | CompareSwap | CompareSwapVector | Fence => ATOMIC,
        Copy | Fill => STRING,
        FloatDiv | FloatSqrt => DIVIDE,
        VectorMul | VectorMulHighSigned | VectorMulHighUnsigned | DotProduct => MULTIPLY,
        _ if is_named(&["div"]) => DIVIDE,
        _ if is_named(&["mul"]) => MULTIPLY,
        _ if is_named(&["aes", "sha", "crc", "carryless"]) => CRYPTO,
        _ if op.effects().any(Effects::FLOAT) || is_named(&["x87", "float"]) => FLOAT,
        _ if op.effects().any(Effects::EXITS) => BRANCH,
        _ if row.result == Some(ValueClass::Vector) => VECTOR,
        _ => INTEGER,
    })
}

/// The estimate for one instruction.
#[derive(Serialize)]
pub struct Cost {
    class: String,
    latency: u32,
    throughput: f64,
    /// Whether it is part of the longest chain.
    on_chain: bool,
}

impl fmt::Display for Cost {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.on_chain { '*' } else { ' ' };
        write!(out, "{mark}{:>3} {:>5.2} {}", self.latency, self.throughput, self.class)
    }
}

/// The estimate for a translation.
#[derive(Serialize)]
pub struct Total {
    chain_cycles: u32,
    chain_instructions: usize,
}

impl fmt::Display for Total {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (instructions, cycles) =
            (counted(self.chain_instructions, "instruction"), counted(self.chain_cycles as usize, "cycle"));
        write!(out, "longest dependency chain (*): {instructions}, about {cycles}")
    }
}

/// When a value is ready, and the index of the [`Step`] that it waits for last.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Ready {
    cycle: u32,
    step: Option<usize>,
}

/// A result of an instruction, and the step before it in its chain.
struct Step {
    instruction: usize,
    before: Option<usize>,
}

/// An address that is a constant distance from one value of a register, as a stack slot is.
type Slot = (usize, Option<usize>, i64);

struct Schedule {
    registers: [Ready; REGISTERS],
    slots: BTreeMap<Slot, Ready>,
    steps: Vec<Step>,
    end: Ready,
}

impl Schedule {
    fn slot(block: &Block, op: &Op, registers: &[Ready; REGISTERS]) -> Option<Slot> {
        let address = op.has_address().then(|| op.address()).filter(|address| address.index.0 == Value::ZERO)?;
        let base = block.definition(address.base.0)?.register()?;
        Some((base, registers[base].step, address.offset))
    }

    /// Adds the instruction that `block` holds, whose work besides loading takes `latency`.
    fn add(&mut self, instruction: usize, block: &Block, ops: &[Op], latency: u32) {
        let (before, mut values) = (self.registers, Vec::<Ready>::new());
        for op in ops {
            let operands = op.operands.iter().filter_map(|value| values.get(value.op_index()?));
            let mut ready = operands.copied().max().unwrap_or_default();
            let slot = Self::slot(block, op, &before);
            if is_load(op) {
                ready = ready.max(slot.and_then(|slot| self.slots.get(&slot).copied()).unwrap_or_default());
                ready.cycle += LOAD.latency;
            } else if op.is_set() || is_store(op) || op.effects().any(Effects::EXITS) {
                self.steps.push(Step { instruction, before: ready.step });
                ready = Ready { cycle: ready.cycle + latency, step: Some(self.steps.len() - 1) };
                self.end = self.end.max(ready);
                self.slots.extend(slot.map(|slot| (slot, ready)));
                op.register().into_iter().for_each(|register| self.registers[register] = ready);
            } else if let Some(register) = op.register() {
                ready = before[register];
            }
            values.push(ready);
        }
    }
}

/// The cost of each instruction, and of them all as a straight line.
pub fn estimate<'a>(guest: &dyn Guest, instructions: impl Iterator<Item = &'a &'a Part>) -> (Vec<Cost>, Total) {
    let (mut block, mut optimizer) = (Block::default(), Optimizer::new(Passes::ALL.without(Passes::DIVIDE), false));
    let mut schedule =
        Schedule { registers: [Ready::default(); _], slots: BTreeMap::new(), steps: Vec::new(), end: Ready::default() };
    let mut costs = Vec::new();
    for part in instructions {
        let is_lifted = lift_block(guest, &part.bytes, part.address, Limits::ONE_INSTRUCTION, &mut block).is_ok();
        let falls_through =
            |op: &Op| op.opcode == Opcode::Jump && op.target() == Some(part.address + part.bytes.len() as u64);
        let mut ops = &[][..];
        if is_lifted {
            optimizer.optimize(&mut block);
            ops = &block.ops[..block.ops.len() - usize::from(block.ops.last().is_some_and(falls_through))];
        }
        let work = ops.iter().filter_map(class_of).max_by_key(|class| (class.latency, *class != INTEGER));
        let [load, store] = [(LOAD, is_load as fn(&Op) -> bool), (STORE, is_store)]
            .map(|(class, is)| ops.iter().any(is).then_some(class));
        let mut classes: Vec<_> = [load, work, store].into_iter().flatten().collect();
        if classes.is_empty() {
            classes.push(if is_lifted { MOVE } else { UNKNOWN });
        }
        let latency = classes.iter().map(|class| class.latency).sum();
        schedule.add(costs.len(), &block, ops, latency - load.map_or(0, |load| load.latency));
        costs.push(Cost {
            class: classes.iter().map(|class| class.name).collect::<Vec<_>>().join("+"),
            latency,
            throughput: classes.iter().map(|class| class.throughput).fold(0.0, f64::max),
            on_chain: false,
        });
    }
    let chain = std::iter::successors(schedule.end.step, |&step| schedule.steps[step].before);
    let chain_instructions = chain.map(|step| costs[schedule.steps[step].instruction].on_chain = true).count();
    (costs, Total { chain_cycles: schedule.end.cycle, chain_instructions })
}
