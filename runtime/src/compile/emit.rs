//! Puts a program's data, symbols and lifted instructions in a module.

use weft_translator::GuestAddress;
use weft_translator::bytecode::Block;

use super::discover::Code;
use super::escape::Rewritten;
use super::program::{Kind, Program};
use crate::module::{Module, ModuleBuilder, ModuleError, Protection, Segment, Symbol, SymbolKind, property};

/// The module of `program`, in which the functions that have been `rewritten` replace their instructions in `code`.
pub fn module(program: &Program<'_>, code: &Code, rewritten: &[Rewritten]) -> Result<Module, ModuleError> {
    let image = &program.image;
    let mut builder = ModuleBuilder::new(program.abi.conventions.name, image.isa.guest().float_rules());
    builder.entry(GuestAddress(image.entry));
    builder.property(property::PROGRAM_HEADERS, image.headers);
    builder.property(property::PROGRAM_HEADER_COUNT, image.header_count);
    if image.has_executable_stack {
        builder.property(property::EXECUTABLE_STACK, 1);
    }
    add_memory(&mut builder, program, code, rewritten);
    for symbol in &program.symbols {
        let kind = match symbol.kind {
            Kind::Function => SymbolKind::Function,
            Kind::Label if program.section_at(symbol.address).is_some() => SymbolKind::Function,
            Kind::Label | Kind::Object => SymbolKind::Data,
            Kind::StartOfCode | Kind::StartOfData => continue,
        };
        let (name, address) = (symbol.name.as_bytes(), GuestAddress(symbol.address));
        builder.symbol(Symbol { name, address, size: symbol.size, kind });
    }
    let mut block = Block::default();
    for &address in &code.instructions {
        let next = rewritten.get(rewritten.partition_point(|function| function.code.end <= address));
        if !next.is_some_and(|function| function.code.contains(&address)) && program.lift(address, &mut block) {
            builder.block(&block)?;
        }
    }
    for block in rewritten.iter().flat_map(|function| &function.blocks) {
        builder.block(block)?;
    }
    builder.finish()
}

/// Adds the segments, with zeros in place of machine code.
fn add_memory(builder: &mut ModuleBuilder, program: &Program<'_>, code: &Code, rewritten: &[Rewritten]) {
    let mut file = program.file.to_vec();
    let mut write = |address, bytes: &mut dyn Iterator<Item = u8>| {
        file[program.file_range(address)].iter_mut().zip(bytes).for_each(|(old, new)| *old = new);
    };
    for gap in program.code.iter().flat_map(|section| code.data.gaps(section)) {
        write(gap.start, &mut gap.clone().map(|_| 0));
    }
    for (address, bytes) in rewritten.iter().filter_map(|function| function.patch.as_ref()) {
        write(*address, &mut bytes.iter().copied());
    }
    for segment in &program.image.segments {
        let [read, write, execute] =
            [libc::PROT_READ, libc::PROT_WRITE, libc::PROT_EXEC].map(|bit| segment.protection & bit != 0);
        let address = GuestAddress(segment.address);
        builder.segment(Segment {
            address,
            size: segment.memory_size,
            protection: Protection { read, write, execute },
        });
        builder.data(address, &file[program.file_range(segment.address)]);
    }
}
