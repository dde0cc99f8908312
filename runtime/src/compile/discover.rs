//! Finds a program's instructions, and the data that lies among them.
//!
//! A module can be entered at any of its instructions, and one that is never run does no harm. So decoding starts at
//! every place that a symbol, an unwind table, a relocation or another instruction names, and runs on from there past
//! jumps and calls. That finds return sites and the cases of a switch too.

use std::ops::Range;

use rangemap::RangeSet;
use weft_translator::bytecode::{Block, Opcode};

use super::program::{Kind, Program, Reference, Use, within};
use super::unwind::Tables;
use crate::elf::Isa;

/// What is in the sections of code.
#[derive(Default)]
pub struct Code {
    /// The address of each instruction, in order.
    pub instructions: Vec<u64>,
    /// In order.
    references: Vec<Reference>,
    /// What the program may read as data.
    pub data: RangeSet<u64>,
    /// What instructions load from fixed addresses there.
    literals: Vec<Range<u64>>,
    /// Whether it jumps or calls through pointers.
    pub uses_pointers: bool,
}

impl Code {
    pub fn discover(program: &Program<'_>, tables: &Tables<'_>) -> Self {
        let mut code = Self { references: program.references.clone(), ..Self::default() };
        code.mark_declared_data(program);
        let symbols = program.symbols.iter().map(|symbol| symbol.address);
        let sites = tables.entries.iter().flat_map(|entry| entry.call_sites.iter().flatten());
        let mut pending: Vec<u64> = (program.code.iter().map(|section| section.start))
            .chain([program.image.entry])
            .chain(symbols)
            .chain(tables.entries.iter().map(|entry| entry.code.start))
            .chain(sites.filter_map(|site| site.landing_pad))
            .chain(code.references.iter().map(|reference| reference.to))
            .collect();
        let (mut is_seen, mut block) = (vec![false; program.file.len() + 1], Block::default());
        while let Some(mut address) = pending.pop() {
            // Assemblers mark the words of `.word` as data, though they may be instructions that the code falls into.
            let mut is_reached = address == program.image.entry;
            while program.section_at(address).is_some()
                && (is_reached || !code.data.contains(&address))
                && !std::mem::replace(&mut is_seen[program.file_range(address).start], true)
                && program.lift(address, &mut block)
            {
                let known = code.references.len();
                code.add(program, &block);
                pending.extend(code.references[known..].iter().map(|reference| reference.to));
                address = block.end.0;
                is_reached = block.ops.last().is_some_and(|op| op.target() == Some(block.end));
            }
        }
        code.instructions.sort_unstable();
        code.references.sort_unstable();
        code.mark_named_data(program, tables);
        code.data.extend(std::mem::take(&mut code.literals));
        code
    }

    /// The references to `range`.
    pub fn references_to(&self, range: Range<u64>) -> &[Reference] {
        within(&self.references, range, |reference| reference.to)
    }

    /// Adds the one instruction of `block`.
    fn add(&mut self, program: &Program<'_>, block: &Block) {
        let from = block.start.0;
        self.instructions.push(from);
        let last = block.ops.last().map(|op| op.opcode);
        self.uses_pointers |= matches!(last, Some(Opcode::JumpIndirect | Opcode::CallIndirect));
        let link = matches!(last, Some(Opcode::Call | Opcode::CallIndirect)).then_some(block.end.0);
        // `adrp` names only a page. The relocation of the instruction that completes it has the address.
        let is_page =
            program.image.isa == Isa::Aarch64 && program.bytes(from).get(3).is_some_and(|top| top & 0x9f == 0x90);
        for op in &block.ops {
            if matches!(op.opcode, Opcode::Load | Opcode::LoadVector) && program.section_at(op.immediate).is_some() {
                self.literals.push(op.immediate..op.immediate + u64::from(op.ty.bytes()));
            }
            let branch = op.target().filter(|&target| target != block.end).map(|target| (target.0, Use::Branch));
            let constants = op.operands.iter().filter_map(|&operand| block.int_constant(operand));
            let constants = constants.chain(op.has_address().then_some(op.immediate));
            let named = constants.filter(|&to| Some(to) != link && !is_page).map(|to| (to, Use::InCode));
            let found = named.chain(branch).filter(|&(to, _)| program.section_at(to).is_some());
            self.references.extend(found.map(|(to, how)| Reference { to, from, how }));
        }
    }

    /// Marks what symbols say is data.
    fn mark_declared_data(&mut self, program: &Program<'_>) {
        for section in &program.code {
            let mut next_code = section.end;
            for symbol in program.symbols_in(section.clone()).iter().rev() {
                let end = match symbol.kind {
                    Kind::Object if symbol.size != 0 => section.end.min(symbol.address + symbol.size),
                    Kind::Object | Kind::StartOfData => next_code,
                    Kind::Function | Kind::StartOfCode => {
                        next_code = symbol.address;
                        continue;
                    }
                    Kind::Label => continue,
                };
                if symbol.address < end {
                    self.data.insert(symbol.address..end);
                }
            }
        }
    }

    /// Marks what may be data that assembly code has not declared: anything between functions that is named, and the
    /// rest of a function from an address that an instruction works out.
    fn mark_named_data(&mut self, program: &Program<'_>, tables: &Tables<'_>) {
        // AArch64's assemblers declare all of it.
        if program.symbols.iter().any(|symbol| symbol.kind == Kind::StartOfCode) {
            return;
        }
        let functions = program.symbols.iter().filter(|symbol| symbol.kind == Kind::Function);
        let mut extents: Vec<_> = functions.map(|symbol| symbol.address..symbol.address + symbol.size).collect();
        extents.extend(tables.entries.iter().map(|entry| entry.code.clone()));
        extents.sort_by_key(|extent| (extent.start, extent.end));
        for &Reference { to, how, .. } in self.references.iter().filter(|reference| reference.how != Use::Branch) {
            let Some(section) = program.section_at(to) else { continue };
            let (before, after) = extents.split_at(extents.partition_point(|extent| extent.start <= to));
            let next = after.first().map_or(section.end, |next| next.start.min(section.end));
            match before.last() {
                Some(function) if function.start == to => {}
                Some(function) if function.contains(&to) && how == Use::InData => {}
                Some(function) if function.contains(&to) => self.data.insert(to..next),
                previous => self.data.insert(previous.map_or(0, |it| it.end).max(section.start)..next),
            }
        }
    }
}
