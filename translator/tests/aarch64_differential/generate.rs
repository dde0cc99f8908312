//! Makes random cases: an instance of one form, any word at all, or a block with branches and a loop.

use fastrand::Rng;
use weft_translator::bytecode::{Block, Opcode};
use weft_translator::guest::aarch64::state::{self, SP, TPIDR_EL0};
use weft_translator::guest::aarch64::{Aarch64, ENCODINGS, Encoding};
use weft_translator::guest::{Limits, lift_block};
use weft_translator::{Cpu, GuestAddress};

use crate::support::values::{self, Flavor, one_in, pick};
use crate::support::{CODE, DATA, DATA_SIZE, READ_ONLY};

/// Where a case starts. The rest of the page is breakpoints.
pub const START: u64 = CODE + 0x440;
/// The words of a case: its instructions, breakpoints, and then literals.
pub const WORDS: usize = 32;
const LITERALS: usize = 28;
pub const BRK: u32 = 0xd420_0000;

/// In a block, the registers that hold pointers and the count of the loop. Only write-back and the loop change them.
const POINTERS: [u32; 3] = [25, 26, SP as u32];
pub const COUNTER: u32 = 27;
/// In a block, the register that holds the address of a breakpoint.
const TARGET: u32 = 28;

/// Code, and the registers that it starts with.
pub struct Case {
    pub code: [u32; WORDS],
    pub cpu: Cpu,
}

/// One choice of the bits that select an operation in a class of encodings.
#[derive(Clone, Copy)]
pub struct Form {
    pub class: &'static Encoding,
    pub bits: u32,
}

/// The class of `word` as the name of its lifter, or nothing.
pub fn class_name(word: u32) -> &'static str {
    ENCODINGS.iter().find(|class| class.contains(word)).map_or("", |class| class.name)
}

/// Whether weft lifts `word` to anything but a trap.
pub fn runs(word: u32) -> bool {
    let mut block = Block::default();
    lift_block(&Aarch64::UNTAGGED, &word.to_le_bytes(), GuestAddress(START), Limits::ONE_INSTRUCTION, &mut block)
        .unwrap();
    block.ops.iter().all(|op| op.opcode != Opcode::Trap)
}

impl Form {
    /// Every form, allocated or not, except the system call, which the oracle would make.
    pub fn all() -> impl Iterator<Item = Self> {
        ENCODINGS.iter().filter(|class| class.name != "system::supervisor_call").flat_map(|class| {
            let selectors = class.bits_of(b'o');
            let next = move |&bits: &u32| (bits != selectors).then(|| bits.wrapping_sub(selectors) & selectors);
            std::iter::successors(Some(0), next).map(move |bits| Self { class, bits: bits | class.bits_of(b'1') })
        })
    }

    /// An instance, with its registers drawn from `registers`.
    pub fn instance(self, rng: &mut Rng, registers: &[u32]) -> u32 {
        let immediate =
            pick(rng, &[0, u32::MAX, 0, 0, 0, 0]) ^ rng.u32(..) & pick(rng, &[0, u32::MAX, u32::MAX, u32::MAX]);
        let sparse = if one_in(rng, 3) { rng.u32(..) } else { u32::MAX };
        [(b'd', 0), (b'n', 5), (b'a', 10), (b'm', 16)]
            .into_iter()
            .fold(self.bits | immediate & sparse & self.class.bits_of(b'i'), |word, (letter, low)| {
                word | pick(rng, registers) << low & self.class.bits_of(letter)
            })
    }
}

fn with_field(word: u32, high: u32, low: u32, value: u32) -> u32 {
    let mask = u32::MAX >> (31 - high + low) << low;
    word & !mask | value << low & mask
}

/// The bits that hold the distance to a label, in words, if the class has one.
fn label_field(class: &str) -> Option<(u32, u32)> {
    match class {
        "branch::immediate" => Some((25, 0)),
        "branch::conditional" | "branch::compare" | "load_store::literal" => Some((23, 5)),
        "branch::test" => Some((18, 5)),
        _ => None,
    }
}

fn accesses_memory(class: &str) -> bool {
    ["load_store::", "atomic::", "structures::", "system::cache"].iter().any(|prefix| class.starts_with(prefix))
}

/// Contents for the data pages.
pub fn data(rng: &mut Rng) -> Vec<u8> {
    (0..DATA_SIZE / 16).flat_map(|_| Flavor::any(rng).vector(rng).to_le_bytes()).collect()
}

/// An address that is usually aligned and in the data, and sometimes tagged or at an edge.
fn pointer(rng: &mut Rng) -> u64 {
    let address = match rng.u8(..16) {
        0 => pick(rng, &[DATA, READ_ONLY, READ_ONLY + 4096]) + rng.u64(..128) - 64,
        _ => DATA + rng.u64(1024..DATA_SIZE as u64 - 1024),
    };
    let tag = if one_in(rng, 16) { rng.u64(..) << 56 } else { 0 };
    address & !pick(rng, &[0, 3, 15, 15, 15, 15, 15, 15]) | tag
}

/// Random registers. Only those in `used` are worth the time to fill well.
fn registers(rng: &mut Rng, used: &[u32]) -> Cpu {
    let mut cpu = Cpu { pc: GuestAddress(START), ..Cpu::default() };
    cpu.ints[..=TPIDR_EL0].fill_with(|| rng.u64(..));
    cpu.vectors.fill_with(|| rng.u128(..));
    let shared = Flavor::any(rng);
    for &register in used {
        let (register, flavor) = (register as usize, if one_in(rng, 5) { Flavor::any(rng) } else { shared });
        cpu.ints[register] = values::general(rng, 64);
        cpu.vectors[register] = flavor.vector(rng);
        if one_in(rng, 8) {
            let other = pick(rng, used) as usize;
            cpu.ints[register] = cpu.ints[other];
            cpu.vectors[register] = cpu.vectors[other] ^ u128::from(rng.bool()) << (16 * rng.u32(1..=8) - 1);
        }
    }
    state::set_nzcv(&mut cpu, rng.u64(..));
    state::set_fpcr(&mut cpu, if one_in(rng, 2) { 0 } else { rng.u32(..) });
    // Once the inexact flag is set, engines take short cuts.
    let flags = rng.u32(..);
    state::set_fpsr(&mut cpu, pick(rng, &[0, 0, 0, 0x10, flags]));
    cpu
}

fn finish(rng: &mut Rng, instructions: &[u32], cpu: Cpu) -> Case {
    let mut code = [BRK; WORDS];
    code[..instructions.len()].copy_from_slice(instructions);
    code[LITERALS..].fill_with(|| rng.u32(..));
    Case { code, cpu }
}

/// Points the label of the instruction at `index`, if it has one, at a literal or at a later instruction.
fn aim(rng: &mut Rng, word: u32, index: usize, last: usize) -> u32 {
    let class = class_name(word);
    let target = if accesses_memory(class) { rng.usize(LITERALS - 2..WORDS) } else { rng.usize(index + 1..=last) };
    label_field(class).map_or(word, |(high, low)| with_field(word, high, low, (target - index) as u32))
}

/// A case of one instruction, with registers that suit it.
pub fn single(rng: &mut Rng, mut word: u32, data: &[u8]) -> Case {
    let class = class_name(word);
    if let Some((high, low)) = label_field(class) {
        let distance = (word << (31 - high)) as i32 >> (31 - high + low);
        if (0..WORDS as i32).contains(&distance) || one_in(rng, 2) {
            word = aim(rng, word, 0, LITERALS - 1);
        }
    }
    let [d, n, a, m] = [0, 5, 10, 16].map(|low| word >> low & 31);
    let mut cpu = registers(rng, &[d, n, a, m, m % 16]);
    let base = if class == "system::cache" { d } else { n } as usize;
    if class == "branch::register" && !one_in(rng, 4) {
        cpu.ints[base] = CODE + 0x800 + rng.u64(..0x200) * pick(rng, &[1, 4, 4, 4]) + pick(rng, &[0, 0, 0, 0x5a << 56]);
    } else if accesses_memory(class) && !one_in(rng, 16) {
        let address = pointer(rng);
        let offset = match class {
            "load_store::unsigned_offset" => {
                u64::from(word >> 10 & 0xfff) << (word >> 30 | word >> 21 & word >> 24 & 4)
            }
            "load_store::register_offset" if m != 31 => {
                cpu.ints[m as usize] = rng.i64(-8..64) as u64 ^ if word >> 13 & 1 == 0 { rng.u64(..) << 32 } else { 0 };
                0
            }
            _ => 0,
        };
        if class.starts_with("atomic::compare_swap") && rng.bool() {
            let size = if class.ends_with("pair") { 4 << (word >> 30) } else { 8 };
            let held = data.get((address as u32 as usize).wrapping_sub(DATA as usize)..).unwrap_or_default();
            for (register, bytes) in cpu.ints[m as usize..SP].iter_mut().zip(held.windows(8).step_by(size)).take(2) {
                *register = u64::from_le_bytes(bytes.try_into().unwrap());
            }
        }
        cpu.ints[base] = address.wrapping_sub(offset);
    }
    finish(rng, &[word], cpu)
}

/// Makes blocks of the forms that weft lifts.
pub struct Blocks {
    /// The forms of each class, so that small classes come up as often as large ones.
    classes: Vec<Vec<Form>>,
}

impl Blocks {
    pub fn new(forms: &[Form]) -> Self {
        // What these read differs from the oracle's by design, so it must not spread.
        let fits = |form: &Form| {
            let portable = ["move_register", "barrier", "hint"].iter().any(|name| form.class.name.ends_with(name));
            !form.class.name.starts_with("system::") || portable && !crate::excuse::reads_own_value(form.bits)
        };
        let forms: Vec<_> = forms.iter().copied().filter(fits).collect();
        Self { classes: forms.chunk_by(|a, b| a.class.name == b.class.name).map(<[_]>::to_vec).collect() }
    }

    fn instruction(&self, rng: &mut Rng, families: &[&str], pool: &[u32]) -> u32 {
        loop {
            let forms = &self.classes[rng.usize(..self.classes.len())];
            let (class, wanted) = (forms[0].class.name, pick(rng, families));
            if !class.starts_with(wanted) || class == "branch::register" && !one_in(rng, 4) {
                continue;
            }
            let mut word = pick(rng, forms).instance(rng, pool);
            if class == "branch::register" {
                word = with_field(word, 9, 5, TARGET);
            } else if accesses_memory(class) && label_field(class).is_none() && !one_in(rng, 30) {
                word = with_field(word, 9, 5, pick(rng, &POINTERS));
                match class {
                    "load_store::unsigned_offset" => word = with_field(word, 21, 10, rng.u32(..8)),
                    "load_store::pair" => word = with_field(word, 21, 15, rng.i32(-4..4) as u32),
                    "load_store::signed_offset" => word = with_field(word, 20, 12, (rng.i32(-4..4) * 8) as u32),
                    "load_store::register_offset" => word = with_field(word, 20, 16, COUNTER),
                    _ => {}
                }
            }
            if runs(word) && !crate::excuse::qemu_extends(word) {
                return word;
            }
        }
    }

    /// A few instructions that feed one another, with forward branches and perhaps a loop around them.
    pub fn block(&self, rng: &mut Rng) -> Case {
        const MIXES: [&[&str]; 7] = [
            &["data_"],
            &["data_", "data_", "branch::", "load_store::"],
            &["data_", "branch::", "load_store::", "atomic::", "system::"],
            &["float::", "float::", "data_", "branch::", "load_store::"],
            &[
                "same::",
                "different::",
                "miscellaneous::",
                "across::",
                "element::",
                "shift::",
                "copy::",
                "permute::",
                "float::",
            ],
            &["crypto::", "crypto::", "crypto::", "permute::"],
            &[""],
        ];
        // A list of four registers that starts in the pool stays clear of the pointers.
        let pool: Vec<_> = (0..pick(rng, &[2, 4, 4, 8, 20]))
            .map(|_| if one_in(rng, 12) { 30 + rng.u32(..2) } else { rng.u32(..24) })
            .collect();
        let (families, length) = (pick(rng, &MIXES), rng.usize(2..=20));
        let mut code = Vec::new();
        while code.len() < length {
            let word = self.instruction(rng, families, &pool);
            if class_name(word) == "atomic::exclusive" {
                // The manual defines a store-exclusive only after a load of the same size and address.
                const LOAD: u32 = 1 << 22;
                let between = pick(rng, &[0xd503_201f, 0xd503_201f, 0xd503_3f5f]);
                code.extend([word & !0x1f | LOAD | pick(rng, &pool), between, word & !LOAD]);
            } else if class_name(word).ends_with("_carry") || class_name(word) == "data_register::one_source" {
                // Chains of carries, and `rbit` before `clz`, are what the optimizer looks for.
                let next = self.instruction(rng, &[class_name(word)], &pool);
                code.extend([word, with_field(next, 9, 5, word & 31)]);
            } else {
                code.push(word);
            }
        }
        let last = code.len();
        code.iter_mut().enumerate().for_each(|(index, word)| *word = aim(rng, *word, index, last));
        if rng.bool() {
            // `sub counter, counter, #1` and `cbnz counter, start`.
            code.push(0xd100_0400 | COUNTER << 5 | COUNTER);
            code.push(with_field(0xb500_0000 | COUNTER, 23, 5, (code.len() as u32).wrapping_neg()));
        }
        let mut cpu = registers(rng, &pool);
        POINTERS.into_iter().for_each(|register| cpu.ints[register as usize] = pointer(rng));
        cpu.ints[COUNTER as usize] = rng.u64(1..5);
        cpu.ints[TARGET as usize] = CODE + 0x800;
        finish(rng, &code, cpu)
    }
}
