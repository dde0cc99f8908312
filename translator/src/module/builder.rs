//! Collects a module's parts in any order, and writes them in the one order that makes equal modules equal files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::code::LENGTH_BITS;
use super::error::{ModuleError, Result, place};
use super::form::Encoder;
use super::load::SYMBOL_KINDS;
use super::numbers::FLOAT_RULES;
use super::wire::Writer;
use super::{HEADER_SIZE, MAGIC, MAX_LENGTH, Module, Segment, Symbol, SymbolKind, VERSION, rules};
use crate::GuestAddress;
use crate::bytecode::{Block, Builder, Class, FloatRules, Op, Opcode, Value, VerifyError};

/// This many zeros in a row end a piece of data.
const LONG_GAP: u64 = 16;

struct Instruction {
    length: usize,
    form: usize,
    arguments: Range<usize>,
}

/// Makes a [`Module`]. Each instruction is checked as it is added, and the layout by [`finish`](Self::finish).
#[derive(Default)]
pub struct ModuleBuilder {
    abi: String,
    float_rules: FloatRules,
    entry: GuestAddress,
    properties: BTreeMap<String, u64>,
    segments: Vec<Segment>,
    data: Vec<(GuestAddress, Vec<u8>)>,
    symbols: BTreeSet<(GuestAddress, Vec<u8>, u64, SymbolKind)>,
    instructions: BTreeMap<GuestAddress, Instruction>,
    /// Each form, and a number for it.
    forms: HashMap<Vec<u8>, usize>,
    arguments: Vec<u8>,
    /// Buffers for one instruction.
    block: Block,
    form: Vec<u8>,
}

impl ModuleBuilder {
    /// An empty module for the ABI of this name.
    pub fn new(abi: &str, float_rules: FloatRules) -> Self {
        Self { abi: abi.into(), float_rules, ..Self::default() }
    }

    /// Names the first instruction to run.
    pub fn entry(&mut self, address: GuestAddress) -> &mut Self {
        self.entry = address;
        self
    }

    /// Sets a number that the ABI needs in order to start the program.
    pub fn property(&mut self, name: &str, value: u64) -> &mut Self {
        self.properties.insert(name.into(), value);
        self
    }

    /// Adds a segment, filled with zeros.
    pub fn segment(&mut self, segment: Segment) -> &mut Self {
        self.segments.push(segment);
        self
    }

    /// Gives some bytes of a segment their initial values. Long runs of zeros take no room in the file.
    pub fn data(&mut self, address: GuestAddress, bytes: &[u8]) -> &mut Self {
        self.data.push((address, bytes.into()));
        self
    }

    /// Adds a symbol.
    pub fn symbol(&mut self, symbol: Symbol<'_>) -> &mut Self {
        self.symbols.insert((symbol.address, symbol.name.into(), symbol.size, symbol.kind));
        self
    }

    /// Adds the instruction whose ops `build` appends, in place of any other at `address`. Without a final exit it
    /// goes on to the one `length` addresses further, where `length` is from 1 to [`MAX_LENGTH`].
    pub fn instruction(
        &mut self,
        address: GuestAddress,
        length: usize,
        build: impl FnOnce(&Builder<'_>),
    ) -> Result<&mut Self> {
        place((1..=MAX_LENGTH).contains(&length), "the instruction", address, "needs a length from 1 to 255")?;
        let (builder, next) = (Builder::new(&mut self.block, address, self.float_rules), address + length as u64);
        builder.instruction(address, length);
        build(&builder);
        if !builder.is_finished() {
            builder.jump(next);
        }
        rules::check(&self.block).map_err(|error| ModuleError::Instruction { address, error })?;
        let goes_on = self.block.ops.last().is_some_and(|op| op.opcode == Opcode::Jump && op.target() == Some(next));
        let (count, first_argument) = (self.block.ops.len() - 1 - usize::from(goes_on), self.arguments.len());
        self.form.clear();
        Encoder { block: &self.block, form: &mut self.form, arguments: &mut self.arguments }.encode(count);
        let form = self.forms.get(&self.form).copied().unwrap_or_else(|| {
            self.forms.insert(self.form.clone(), self.forms.len());
            self.forms.len() - 1
        });
        self.instructions
            .insert(address, Instruction { length, form, arguments: first_argument..self.arguments.len() });
        Ok(self)
    }

    /// Adds each instruction of `block`, without its `nop`s. No value may pass from one instruction to another.
    pub fn block(&mut self, block: &Block) -> Result<&mut Self> {
        let mut first = 0;
        for ops in block.ops.chunk_by(|_, next| next.opcode != Opcode::Instruction) {
            let (address, length) = (GuestAddress(ops[0].immediate), ops[0].modifier.into());
            place(ops[0].opcode == Opcode::Instruction, "the block", block.start, "must start with `instruction`")?;
            let is_foreign = |value: &Value| value.op_index().is_some_and(|index| index < first);
            if let Some(index) = ops.iter().position(|op| op.operands.iter().any(is_foreign)) {
                let problem = "uses a value of another instruction; pass it in a register";
                let error = VerifyError { index, name: ops[index].opcode.row().name, problem };
                return Err(ModuleError::Instruction { address, error });
            }
            self.instruction(address, length, |builder| copy(block, first, ops, builder))?;
            first += ops.len();
        }
        Ok(self)
    }

    /// Writes the file, and verifies it.
    pub fn finish(mut self) -> Result<Module> {
        let mut file = vec![0; HEADER_SIZE];
        file.counted(self.abi.as_bytes());
        file.extend(FLOAT_RULES.iter().position(|&rules| rules == self.float_rules).map(|number| number as u8));
        file.number(self.entry.0);
        file.number(self.properties.len() as u64);
        for (name, value) in &self.properties {
            file.counted(name.as_bytes());
            file.number(*value);
        }
        self.segments.sort_by_key(|segment| segment.address);
        file.number(self.segments.len() as u64);
        for &Segment { address, size, protection } in &self.segments {
            file.number(address.0);
            file.number(size);
            file.push(protection.bits());
        }
        self.write_data(&mut file)?;
        file.number(self.symbols.len() as u64);
        for (address, name, size, kind) in &self.symbols {
            file.counted(name);
            file.number(address.0);
            file.number(*size);
            file.extend(SYMBOL_KINDS.iter().position(|listed| listed == kind).map(|number| number as u8));
        }
        self.write_code(&mut file);
        let (checksum, size) = (crc32fast::hash(&file[HEADER_SIZE..]), file.len() as u64);
        let header = [&MAGIC[..], &VERSION.to_le_bytes(), &checksum.to_le_bytes(), &size.to_le_bytes()].concat();
        file[..HEADER_SIZE].copy_from_slice(&header);
        Module::load(file)
    }

    /// How many of the sorted segments start at or before `address`.
    fn segment_number(&self, address: GuestAddress) -> usize {
        self.segments.partition_point(|segment| segment.address <= address)
    }

    fn write_data(&mut self, file: &mut Vec<u8>) -> Result<()> {
        self.data.sort_by_key(|piece| piece.0);
        let (mut pieces, mut free) = (Vec::<(GuestAddress, Vec<u8>)>::new(), GuestAddress(0));
        for (start, bytes) in self.data.iter().filter(|piece| !piece.1.is_empty()) {
            let segment = self.segments[..self.segment_number(*start)].last();
            let segment = segment.filter(|segment| segment.holds(*start, bytes.len() as u64));
            place(segment.is_some(), "the data", *start, "is not within one segment; add or extend one")?;
            place(*start >= free, "the data", *start, "overlaps other data; move it")?;
            free = *start + bytes.len() as u64;
            let floor = segment.map_or(*start, |segment| segment.address);
            for (offset, &byte) in (0..).zip(bytes).filter(|(_, byte)| **byte != 0) {
                let address = *start + offset;
                match pieces.last_mut() {
                    Some((first, piece)) if *first >= floor && address - *first < piece.len() as u64 + LONG_GAP => {
                        piece.resize((address - *first) as usize, 0);
                        piece.push(byte);
                    }
                    _ => pieces.push((address, vec![byte])),
                }
            }
        }
        file.number(pieces.len() as u64);
        pieces.iter().fold(GuestAddress(0), |free, (address, bytes)| {
            file.number(*address - free);
            file.counted(bytes);
            *address + bytes.len() as u64
        });
        Ok(())
    }

    fn write_code(&self, file: &mut Vec<u8>) {
        let mut encodings = vec![&[][..]; self.forms.len()];
        self.forms.iter().for_each(|(encoding, &form)| encodings[form] = encoding);
        // Forms are numbered in the order of their first use.
        let (mut numbers, mut used) = (vec![None; self.forms.len()], Vec::new());
        let (mut heads, mut arguments) = (Vec::new(), Vec::new());
        // The distance from the least address that a run could have, and the number of instructions.
        let mut runs = Vec::<[u64; 2]>::new();
        let (mut least, mut next) = (GuestAddress(0), None);
        for (&address, instruction) in &self.instructions {
            let number = *numbers[instruction.form].get_or_insert_with(|| {
                used.push(encodings[instruction.form]);
                used.len() - 1
            });
            heads.push(number << LENGTH_BITS | instruction.length);
            arguments.extend(&self.arguments[instruction.arguments.clone()]);
            let segment = self.segment_number(address);
            match runs.last_mut() {
                Some([_, count]) if next == Some((address, segment)) => *count += 1,
                _ => runs.push([address - least, 1]),
            }
            (least, next) = (address + 1, Some((address + instruction.length as u64, segment)));
        }
        file.number(used.len() as u64);
        file.extend(used.concat());
        let head_size = (1..4).find(|size| used.len() << LENGTH_BITS <= 1 << (8 * size)).unwrap_or(4);
        file.push(head_size as u8);
        file.number((heads.len() * head_size) as u64);
        heads.iter().for_each(|head| file.extend(&head.to_le_bytes()[..head_size]));
        file.counted(&arguments);
        file.number(runs.len() as u64);
        runs.as_flattened().iter().for_each(|&number| file.number(number));
    }
}

/// Appends the ops after the marker in `ops`, which start at `first` in `block`.
fn copy(block: &Block, first: usize, ops: &[Op], builder: &Builder<'_>) {
    // A value that is not defined becomes the marker, which the rules refuse as an operand.
    let undefined = Value::of_op(0);
    let mut renamed = vec![undefined];
    for op in &ops[1..] {
        let operands = op.operands.map(|value| match (value.op_index(), block.constant(value), block.class(value)) {
            (Some(index), ..) => renamed.get(index - first).copied().unwrap_or(undefined),
            (_, Some(bits), Some(Class::Vector)) => builder.vector(bits).0,
            (_, bits, _) => bits.map_or(undefined, |bits| builder.int(bits as u64).0),
        });
        renamed.push(if op.opcode == Opcode::Nop { undefined } else { builder.push(Op { operands, ..*op }) });
    }
}
