//! What DWARF says of each function's local variables.

#![allow(non_upper_case_globals, reason = "gimli spells its constants as DWARF does")]

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use gimli::constants::*;
use gimli::{AttributeValue, DebuggingInformationEntry, Operation, UnitRef};

use super::program::Program;
use crate::elf::dwarf::{Reader, Sections};
use crate::elf::lines::source_path;

type Unit<'a> = UnitRef<'a, Reader<'a>>;
type Entry<'a> = DebuggingInformationEntry<Reader<'a>>;

/// Longer chains of types or origins than this are taken for loops.
const MAX_DEPTH: usize = 32;

/// What the analysis needs of a type.
#[derive(Clone, Copy)]
pub struct Shape {
    pub size: u32,
    /// Whether it is a number or a pointer.
    pub is_scalar: bool,
    pub is_volatile: bool,
}

/// A local variable or a parameter.
pub struct Variable {
    /// Its name, file and line, if they were asked for and it has them.
    pub declaration: Option<(String, PathBuf, u64)>,
    /// Its offsets in the frame. They are empty if it has no one place there.
    pub place: Range<i64>,
    pub shape: Shape,
}

/// One function.
#[derive(Default)]
pub struct Description {
    pub variables: Vec<Variable>,
    /// Whether the code reaches a variable only from that variable's own address. GCC's unoptimized code does, but an
    /// optimizer may step from any address in the frame to any other.
    pub keeps_bounds: bool,
    /// Whether its result is known to take no more than one register.
    pub has_small_result: bool,
}

/// Describes the functions, by their addresses. It leaves out whatever is not sound.
pub fn read(program: &Program<'_>, with_declarations: bool) -> BTreeMap<u64, Description> {
    let sections = Sections::read(&program.elf, program.file);
    let (dwarf, mut functions) = (sections.dwarf(), BTreeMap::new());
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        let described = dwarf.unit(header).and_then(|unit| read_unit(unit.unit_ref(&dwarf), with_declarations));
        functions.extend(described.into_iter().flatten().map(|(start, it)| (start.wrapping_add(program.bias), it)));
    }
    functions
}

/// Whether a unit's `producer`, which lists GCC's options, says that it is not optimized.
fn is_unoptimized(producer: &[u8]) -> bool {
    let options = || producer.split(|&byte| byte == b' ').filter(|word| word.starts_with(b"-"));
    let level = options().rfind(|option| option.starts_with(b"-O"));
    producer.starts_with(b"GNU C") && options().next().is_some() && level.is_none_or(|level| level == b"-O0")
}

/// A subprogram whose entries are being read.
#[derive(Clone, Copy)]
struct Enclosing {
    depth: isize,
    /// Its place among the unit's functions, if it has code.
    index: Option<usize>,
    /// Whether its variables' offsets count from the canonical frame address.
    has_usual_base: bool,
}

fn read_unit(unit: Unit<'_>, with_declarations: bool) -> gimli::Result<Vec<(u64, Description)>> {
    let (mut functions, mut entries) = (Vec::<(u64, Description)>::new(), unit.entries());
    let (mut open, mut is_plain) = (Vec::<Enclosing>::new(), false);
    while let Some(entry) = entries.next_dfs()? {
        open.truncate(open.partition_point(|function| function.depth < entry.depth()));
        match (entry.tag(), open.last().copied()) {
            (DW_TAG_compile_unit, _) => {
                is_plain = text(unit, entry.attr_value(DW_AT_producer)).is_some_and(is_unoptimized);
            }
            (DW_TAG_subprogram, _) => {
                // A nested function reaches many of its parent's variables from one address. A member of a local class
                // is deeper, and does not.
                let is_nested = entry.has_attr(DW_AT_static_link);
                for parent in open.iter().filter_map(|function| function.index).filter(|_| is_nested) {
                    functions[parent].1.keeps_bounds = false;
                }
                let start = unit.die_ranges(entry)?.next()?.map(|code| code.begin);
                let base = operations(unit, entry.attr_value(DW_AT_frame_base));
                let has_usual_base = matches!(base[..], [Operation::CallFrameCFA]);
                open.push(Enclosing { depth: entry.depth(), index: start.map(|_| functions.len()), has_usual_base });
                let keeps_bounds = is_plain && has_usual_base;
                functions.extend(start.map(|start| {
                    let has_small_result = keeps_bounds && has_small_result(unit, entry);
                    (start, Description { variables: Vec::new(), keeps_bounds, has_small_result })
                }));
            }
            (DW_TAG_variable | DW_TAG_formal_parameter, Some(Enclosing { index: Some(index), has_usual_base, .. })) => {
                let (function, location) = (&mut functions[index].1, entry.attr_value(DW_AT_location));
                let offset = match operations(unit, location)[..] {
                    [Operation::FrameOffset { offset }] if has_usual_base => i32::try_from(offset).ok(),
                    // The frame holds only a pointer to it, or it is static.
                    [Operation::FrameOffset { .. }, Operation::Deref { .. }]
                    | [Operation::Address { .. } | Operation::AddressIndex { .. }]
                    | [.., Operation::TLS] => continue,
                    _ if location.is_none() && (is_plain || entry.has_attr(DW_AT_declaration)) => continue,
                    _ => None,
                };
                function.keeps_bounds &= offset.is_some();
                let Some(shape) = shape(unit, inherited(unit, entry, DW_AT_type), MAX_DEPTH) else { continue };
                let place = offset.map_or(0..0, |offset| offset.into()..i64::from(offset) + i64::from(shape.size));
                let declaration = with_declarations.then(|| declaration(unit, entry)).flatten();
                function.variables.push(Variable { declaration, place, shape });
            }
            _ => {}
        }
    }
    Ok(functions)
}

fn text<'a>(unit: Unit<'a>, value: Option<AttributeValue<Reader<'a>>>) -> Option<&'a [u8]> {
    unit.attr_string(value?).ok().map(|text| text.slice())
}

/// The operations of an expression. A list of locations has none.
fn operations<'a>(unit: Unit<'a>, value: Option<AttributeValue<Reader<'a>>>) -> Vec<Operation<Reader<'a>>> {
    let Some(expression) = value.and_then(|value| value.exprloc_value()) else { return Vec::new() };
    let mut operations = expression.operations(unit.encoding());
    std::iter::from_fn(|| operations.next().transpose()).collect::<Result<_, _>>().unwrap_or_default()
}

fn referent<'a>(unit: Unit<'a>, value: Option<AttributeValue<Reader<'a>>>) -> Option<Entry<'a>> {
    let AttributeValue::UnitRef(offset) = value? else { return None };
    unit.entry(offset).ok()
}

/// An attribute of `entry`, or of what it is a copy or the definition of.
fn inherited<'a>(unit: Unit<'a>, entry: &Entry<'a>, name: DwAt) -> Option<AttributeValue<Reader<'a>>> {
    let origin = |entry: &Entry<'a>| {
        referent(unit, entry.attr_value(DW_AT_abstract_origin).or_else(|| entry.attr_value(DW_AT_specification)))
    };
    let mut origins = std::iter::successors(origin(entry), origin).take(MAX_DEPTH);
    entry.attr_value(name).or_else(|| origins.find_map(|origin| origin.attr_value(name)))
}

fn has_small_result<'a>(unit: Unit<'a>, function: &Entry<'a>) -> bool {
    match inherited(unit, function, DW_AT_type) {
        // Without a name, its declaration has not been found.
        None => inherited(unit, function, DW_AT_name).is_some(),
        ty => shape(unit, ty, MAX_DEPTH).is_some_and(|shape| shape.is_scalar),
    }
}

fn declaration<'a>(unit: Unit<'a>, entry: &Entry<'a>) -> Option<(String, PathBuf, u64)> {
    let name = String::from_utf8_lossy(text(unit, inherited(unit, entry, DW_AT_name))?).into();
    let AttributeValue::FileIndex(file) = inherited(unit, entry, DW_AT_decl_file)? else { return None };
    let path = source_path(unit.dwarf, unit.unit, unit.line_program.as_ref()?.header(), file)?;
    Some((name, path, inherited(unit, entry, DW_AT_decl_line)?.udata_value()?))
}

fn shape<'a>(unit: Unit<'a>, ty: Option<AttributeValue<Reader<'a>>>, depth: usize) -> Option<Shape> {
    let ty = referent(unit, ty)?;
    let inner = || shape(unit, ty.attr_value(DW_AT_type), depth.checked_sub(1)?);
    let size = ty.attr_value(DW_AT_byte_size).and_then(|size| u32::try_from(size.udata_value()?).ok());
    match ty.tag() {
        DW_TAG_typedef | DW_TAG_const_type | DW_TAG_restrict_type => inner(),
        DW_TAG_volatile_type | DW_TAG_atomic_type => Some(Shape { is_volatile: true, ..inner()? }),
        DW_TAG_pointer_type | DW_TAG_reference_type | DW_TAG_rvalue_reference_type => {
            Some(Shape { size: size.unwrap_or(8), is_scalar: true, is_volatile: false })
        }
        DW_TAG_array_type => {
            let mut whole = Shape { is_scalar: false, ..inner()? };
            let mut tree = unit.entries_tree(Some(ty.offset())).ok()?;
            let mut dimensions = tree.root().ok()?.children();
            while let Some(dimension) = dimensions.next().ok()? {
                let number = |name| dimension.entry().attr_value(name)?.udata_value();
                let count = number(DW_AT_count).or_else(|| number(DW_AT_upper_bound)?.checked_add(1))?;
                whole.size = whole.size.checked_mul(count.try_into().ok()?)?;
            }
            Some(whole)
        }
        tag => {
            let is_scalar = matches!(tag, DW_TAG_base_type | DW_TAG_enumeration_type) && size? <= 8;
            Some(Shape { size: size?, is_scalar, is_volatile: false })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::is_unoptimized;

    #[test]
    fn only_recorded_options_without_optimization_keep_bounds() {
        assert!(is_unoptimized(b"GNU C17 12.2.0 -mtune=generic -g"));
        assert!(is_unoptimized(b"GNU C++17 12.2.0 -g -O2 -O0 -fPIE"));
        assert!(!is_unoptimized(b"GNU C17 12.2.0 -g -O0 -Og"));
        assert!(!is_unoptimized(b"GNU C17 12.2.0"));
        assert!(!is_unoptimized(b"Debian clang version 14.0.6 -g"));
    }
}
