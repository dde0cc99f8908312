//! Checks that whatever the lifters give is fit for a module, and comes back from one unchanged.

use iced_x86::{Decoder, DecoderOptions};

use super::*;
use crate::bytecode::random::Random;
use crate::bytecode::{Op, Opcode, Value};
use crate::guest::aarch64::{Aarch64, ENCODINGS};
use crate::guest::x86::X86;
use crate::guest::{Guest, Limits, lift_block};

const START: GuestAddress = GuestAddress(0x40_0000);

fn builder(rules: FloatRules) -> ModuleBuilder {
    let mut module = ModuleBuilder::new("test", rules);
    module.segment(Segment { address: START, size: 1 << 30, protection: Protection::CODE }).entry(START);
    module
}

/// The text of `block`, with each address mode in its simplest form.
fn listing(block: &Block) -> String {
    let mut block = block.clone();
    for index in 0..block.ops.len() {
        if block.ops[index].has_address() {
            form::simplest(&block, block.ops[index].address()).store_in(&mut block.ops[index]);
        }
    }
    block.to_string()
}

fn survives_a_file(guest: &'static dyn Guest, encodings: impl Iterator<Item = Vec<u8>>) {
    let (mut module, mut block, mut listings) = (builder(guest.float_rules()), Block::default(), Vec::new());
    let addresses = || (START.0..).step_by(16).map(GuestAddress);
    let mut refused = std::collections::BTreeMap::new();
    for (address, bytes) in addresses().zip(encodings) {
        lift_block(guest, &bytes, address, Limits::ONE_INSTRUCTION, &mut block).unwrap();
        if let Err(error) = module.block(&block) {
            let text = guest.disassemble(&bytes, address);
            refused.insert(text.split(' ').next().map(String::from), format!("{text}: {error}"));
        }
        listings.push(listing(&block));
    }
    assert!(refused.is_empty(), "{:#?}", refused.values());
    let module = ModuleGuest::new(module.finish().unwrap(), guest, Vec::new());
    for (address, expected) in addresses().zip(listings) {
        lift_block(&module, &[0; 16], address, Limits::ONE_INSTRUCTION, &mut block).unwrap();
        assert_eq!(block.to_string(), expected);
    }
}

#[test]
fn every_x86_instruction_survives_a_file() {
    let mut random = Random(1);
    let maps: [&[u8]; 4] = [&[], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]];
    let encodings = std::iter::repeat_with(|| {
        let tail = random.vector() ^ u128::from(random.next());
        let head = match random.below(3) {
            0 => vec![
                0xc4,
                random.next() as u8 & 0xe0 | random.pick(&[1, 2, 3]),
                random.next() as u8 | random.pick(&[0, 0x78]),
            ],
            _ => [
                random.pick(&[&[][..], &[], &[0x66], &[0xf2], &[0xf3]]),
                random.pick(&[&[][..], &[0x48]]),
                random.pick(&maps),
            ]
            .concat(),
        };
        [&head[..], &tail.to_le_bytes()].concat()
    });
    let is_valid = |bytes: &Vec<u8>| !Decoder::new(64, bytes, DecoderOptions::NONE).decode().is_invalid();
    survives_a_file(&X86::Long, encodings.filter(is_valid).take(60_000));
}

#[test]
fn every_aarch64_instruction_survives_a_file() {
    let mut random = Random(2);
    let words = ENCODINGS.iter().cycle().map(|encoding| {
        let places = encoding.pattern.bytes().filter(|&place| place != b' ');
        places.fold(0, |word, place| word << 1 | u32::from(place == b'1' || place != b'0' && random.below(2) == 1))
    });
    survives_a_file(&Aarch64::UNTAGGED, words.map(|word| word.to_le_bytes().into()).take(40_000));
}

#[test]
fn an_x87_op_may_have_just_the_encodings_that_the_lifter_gives_it() {
    let mut block = Block::default();
    let is_x87 = |op: &&Op| matches!(op.opcode, Opcode::X87 | Opcode::X87Flags | Opcode::X87Access);
    let registers = (0xc0..=0xff).chain((0..8).map(|field| field << 3));
    for encoding in (0xd8..=0xdf).flat_map(|opcode| registers.clone().map(move |modrm| [opcode, modrm])) {
        lift_block(&X86::Long, &[encoding[0], encoding[1], 0, 0], START, Limits::ONE_INSTRUCTION, &mut block).unwrap();
        let immediate = u16::from_be_bytes(encoding).into();
        let lifted = block.ops.iter().filter(is_x87).find(|op| op.immediate == immediate);
        let accesses = (0..=255).map(|size| (Opcode::X87Access, size));
        for (opcode, modifier) in accesses.chain([(Opcode::X87, 0), (Opcode::X87Flags, 0)]) {
            let op = Op { modifier, immediate, operands: [Value::ZERO; 3], ..Op::new(opcode) };
            let is_allowed = builder(FloatRules::Sse).instruction(START, 2, |b| _ = b.push(op)).is_ok();
            assert_eq!(is_allowed, lifted.is_some_and(|it| (it.opcode, it.modifier) == (opcode, modifier)), "{op:x?}");
        }
    }
}

#[test]
fn a_block_stops_at_its_limits_at_a_gap_and_at_changed_bytes() {
    let mut module = builder(FloatRules::Sse);
    for (offset, length) in [(0, 3), (1, 2), (3, 200), (203, 1)] {
        module.instruction(START + offset, length, |b| b.set(0, offset)).unwrap();
    }
    let guest = ModuleGuest::new(module.finish().unwrap(), &X86::Long, Vec::new());
    let lift = |offset, bytes: &[u8], limits| {
        let mut block = Block::default();
        lift_block(&guest, bytes, START + offset, limits, &mut block).unwrap();
        let starts: Vec<_> = block.instructions().map(|(address, _)| address - START).collect();
        (starts, block.display_op(block.ops.len() - 1, None).to_string())
    };
    assert_eq!(lift(0, &[0; 999], Limits::BASIC), (vec![0, 3, 203, 204], "trap no_code, 0x4000cc".into()));
    assert_eq!(lift(1, &[0; 999], Limits::ONE_INSTRUCTION), (vec![1], "jump 0x400003".into()));
    assert_eq!(lift(1, &[0; 15], Limits::BASIC), (vec![1, 3], "jump 0x4000cb".into()));
    assert_eq!(lift(0, &[0, 0, 0, 0x90], Limits::BASIC), (vec![0, 3], "trap no_code, 0x400003".into()));
}
