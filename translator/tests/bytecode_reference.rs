//! Keeps the list of ops in docs/bytecode.md in step with the op table.

use weft_translator::bytecode::{Class, Effects, Kind, Opcode, Type};
use weft_translator::module::STABLE_TYPES;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/bytecode.md");
const HEADING: &str = "| Number | Op | Types | Effects | Meaning |\n";
const CHOICES: &str = "| Choice | Its values, from number 0 |\n|---|---|\n";
const EFFECTS: [(Effects, &str); 7] = [
    (Effects::READS, "reads"),
    (Effects::WRITES, "writes"),
    (Effects::FAULTS, "faults"),
    (Effects::STORES, "stores"),
    (Effects::FLOAT, "float"),
    (Effects::EXITS, "exits"),
    (Effects::ENDS, "ends"),
];

fn line(opcode: Opcode) -> String {
    let row = opcode.row();
    let parameters = row.parameters.iter().map(|(name, kind)| match kind {
        Kind::Operand(class) => format!("{name}: {class:?}"),
        Kind::Small => format!("{name}: u8"),
        _ => name.to_string(),
    });
    let parameters = parameters.collect::<Vec<_>>().join(", ");
    let result = row.result.map_or(String::new(), |class: Class| format!(" -> {class:?}"));
    let types = row.types.iter().map(Type::name).collect::<Vec<_>>().join(" ");
    let effects = EFFECTS.iter().filter(|(effect, _)| row.effects.any(*effect)).map(|(_, name)| *name);
    let effects = effects.collect::<Vec<_>>().join(", ");
    let meaning = row.description.trim().replace('|', "\\|");
    let number = opcode.stable_number().map_or(String::new(), |number| number.to_string());
    format!("| {number} | `{}({parameters}){result}` | {types} | {effects} | {meaning} |\n", row.name)
}

/// A row for the types, and one for each list of choices with the first op that takes it.
fn choices() -> String {
    let mut lists = vec![("A type".to_owned(), STABLE_TYPES.iter().copied().map(Type::name).collect::<Vec<_>>())];
    for opcode in Opcode::ALL.iter().filter(|opcode| opcode.stable_number().is_some()) {
        for (parameter, kind) in opcode.row().parameters {
            let Kind::Choice(names) = kind else { continue };
            let values = opcode.stable_choices().iter().map(|&choice| names[usize::from(choice)]).collect();
            if lists.iter().all(|list| list.1 != values) {
                lists.push((format!("`{parameter}`, as of `{}`", opcode.row().name), values));
            }
        }
    }
    lists.iter().map(|(name, values)| format!("| {name} | `{}` |\n", values.join(" "))).collect()
}

#[test]
fn the_reference_lists_every_op_as_the_table_has_it() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(HEADING).expect("the page ends with the table of ops");
    let rows: String = Opcode::ALL.iter().copied().map(line).collect();
    let (before, after) = (prose.split_once(CHOICES).unwrap().0, prose.split_once("\n## Ops").unwrap().1);
    let expected = format!("{before}{CHOICES}{}\n## Ops{after}{HEADING}|---|---|---|---|---|\n{rows}", choices());
    if std::env::var_os("WEFT_BLESS").is_some() {
        std::fs::write(PAGE, &expected).unwrap();
    } else {
        assert!(page == expected, "docs/bytecode.md is out of date: run this test with WEFT_BLESS=1");
    }
}

#[test]
fn the_opening_example_is_what_the_optimizer_gives() {
    use weft_translator::guest::{Limits, lift_block, x86::X86};
    use weft_translator::opt::{Optimizer, Passes};

    let (code, mut block) = ([0x03, 0x44, 0x8b, 0x08, 0x83, 0xf8, 0x64, 0x7c, 0xf7], Default::default());
    lift_block(&X86::Long, &code, weft_translator::GuestAddress(0x1000), Limits::BASIC, &mut block).unwrap();
    Optimizer::new(Passes::ALL, false).optimize(&mut block);
    let listing = block.display(Some(&X86::Long)).to_string();
    assert!(std::fs::read_to_string(PAGE).unwrap().contains(&listing), "the page should show\n{listing}");
}
