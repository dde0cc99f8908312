//! Reads the table behind a switch's indirect jump.

use std::ops::Range;

use weft_translator::bytecode::meaning::evaluate;
use weft_translator::bytecode::{Block, Builder, Effects, Op, Opcode, Value};
use weft_translator::opt::{Optimizer, Passes};

use super::flow::{Node, position};
use super::{Function, is_cold_part};

/// The most instructions from the table's address to the jump.
const LONGEST_SEQUENCE: usize = 10;

pub struct Table {
    /// The instructions that work out the target, which end with the jump.
    pub nodes: Range<usize>,
    /// The addresses of its entries.
    pub entries: Range<u64>,
    /// Every target, and perhaps some more.
    pub targets: Vec<u64>,
}

/// The table of the indirect jump at `nodes[jump]`, if the instructions just before it take its target from one.
pub fn read(function: &Function<'_>, nodes: &[Node], jump: usize) -> Option<Table> {
    let mut optimizer = Optimizer::new(Passes::ALL, true);
    let firsts = (0..=jump).rev().take_while(|&first| first == jump || nodes[first].falls_through());
    firsts.take(LONGEST_SEQUENCE).find_map(|first| {
        let mut block = Block::default();
        let builder = Builder::new(&mut block, nodes[first].block.start, nodes[first].block.float_rules);
        for node in &nodes[first..=jump] {
            builder.append(&node.block, &mut Vec::new(), |_, op| (op.opcode == Opcode::Jump).then_some(Value::ZERO));
        }
        optimizer.simplify(&mut block);
        let (entries, targets) = targets(function, nodes, &block)?;
        Some(Table { nodes: first..jump + 1, entries, targets })
    })
}

/// Tries one entry after another, until one leads out of the function. The bound that the code checks is not needed.
fn targets(function: &Function<'_>, nodes: &[Node], block: &Block) -> Option<(Range<u64>, Vec<u64>)> {
    let (program, target) = (function.program, block.ops.last()?.operands[0]);
    let load = first_load(block, target)?;
    let (start, size) = (load.immediate, load.ty.bytes() as usize);
    program.segment_at(start).filter(|segment| segment.protection & libc::PROT_WRITE == 0)?;
    let (mut targets, mut end) = (Vec::new(), start);
    for entry in program.bytes(start).chunks_exact(size) {
        let entry = entry.iter().rev().fold(0, |number, &byte| number << 8 | u128::from(byte));
        let address = value_of(block, target, load, entry)? as u64;
        match position(nodes, address) {
            Some(_) => targets.push(address),
            // A case that cannot happen may be given the end of the function.
            None if address == function.entry.code.end => {}
            None if function.tables.entry_at(address).is_some_and(|part| is_cold_part(program, part)) => return None,
            None => break,
        }
        end += size as u64;
    }
    targets.sort_unstable();
    targets.dedup();
    (!targets.is_empty()).then_some((start..end, targets))
}

fn first_load(block: &Block, value: Value) -> Option<&Op> {
    let op = block.definition(value)?;
    if op.opcode == Opcode::Load { Some(op) } else { op.operands.iter().find_map(|&it| first_load(block, it)) }
}

/// What `value` is if `load` gives `entry`, unless it depends on more than that.
fn value_of(block: &Block, value: Value, load: &Op, entry: u128) -> Option<u128> {
    let Some(op) = block.definition(value) else { return block.constant(value) };
    if std::ptr::eq(op, load) {
        return Some(entry);
    }
    let [a, b, c] = op.operands.map(|it| value_of(block, it, load, entry).filter(|_| op.effects() == Effects::PURE));
    evaluate(op, [a?, b?, c?], block.float_rules, &mut 0).ok()
}
