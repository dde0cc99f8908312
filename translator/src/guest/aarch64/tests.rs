//! What the differential tester cannot see: traps, the feature lists, and how few ops common idioms come to.

use super::state;
use super::{Aarch64, features};
use crate::bytecode::{Block, Opcode};
use crate::guest::{Limits, Truncated, lift_block};
use crate::interp::{Interpreter, Outcome};
use crate::opt::{Optimizer, Passes};
use crate::{Cpu, GuestAddress, Trap};

const START: GuestAddress = GuestAddress(0x1000);

fn lift(words: &[u32]) -> Block {
    let (bytes, mut block) = (words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(), Block::default());
    lift_block(&Aarch64::UNTAGGED, &bytes, START, Limits::EXTENDED, &mut block).unwrap();
    block
}

fn run(words: &[u32], cpu: &mut Cpu) -> Outcome {
    // SAFETY: these tests run nothing that touches memory.
    unsafe { Interpreter::default().run_block(&lift(words), cpu) }
}

/// The ops that compute, once `words` are optimized for exits that need no flags.
fn work(words: &[u32]) -> String {
    use Opcode::*;
    let mut block = lift(words);
    let mut optimizer = Optimizer::new(Passes::ALL, false);
    optimizer.simplify(&mut block);
    optimizer.prune(&mut block, &|_| 0);
    let moves = [Nop, Instruction, Get, Set, GetVector, SetVector, Jump];
    let kept = block.ops.iter().filter(|op| !moves.contains(&op.opcode));
    kept.map(|op| op.opcode.row().name).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_system_call_stops_after_itself_and_a_breakpoint_at_itself() {
    const SVC: u32 = 0xd400_0001;
    const BRK: u32 = 0xd420_7d00;
    let mut cpu = Cpu::default();
    assert_eq!((run(&[SVC], &mut cpu), cpu.pc), (Outcome::Trap(Trap::SystemCall), START + 4));
    assert_eq!((run(&[BRK], &mut cpu), cpu.pc), (Outcome::Trap(Trap::Breakpoint), START));
}

#[test]
fn invalidating_the_instruction_cache_names_the_line() {
    const IC_IVAU_X3: u32 = 0xd50b_7523;
    let mut cpu = Cpu::default();
    cpu.ints[3] = 0x5a00_0000_1234_5678;
    assert_eq!((run(&[IC_IVAU_X3], &mut cpu), cpu.pc), (Outcome::Trap(Trap::CodeChanged), START + 4));
    assert_eq!(state::changed_code(&cpu), GuestAddress(0x1234_5640)..GuestAddress(0x1234_5680));
}

#[test]
fn a_partial_word_is_not_an_instruction() {
    let lifted = lift_block(&Aarch64::UNTAGGED, &[0x1f, 0x20, 0x03], START, Limits::BASIC, &mut Block::default());
    assert_eq!(lifted, Err(Truncated));
}

#[test]
fn the_counter_follows_the_clock() {
    const MRS_X0_CNTVCT: u32 = 0xd53b_e040;
    let read = || {
        let mut cpu = Cpu::default();
        run(&[MRS_X0_CNTVCT], &mut cpu);
        cpu.ints[0]
    };
    let before = read();
    std::thread::sleep(std::time::Duration::from_millis(2));
    assert!(read() - before >= features::COUNTER_FREQUENCY / 500);
}

/// Linux derives each name from a field of an ID register: its CRm, op2, position and least value.
#[test]
fn the_id_registers_imply_exactly_the_named_features() {
    let field = |crm, op2, position: u32| features::id_register(crm, op2).unwrap() >> position & 15;
    let fields = [
        ("fp", 4, 0, 16, 0),
        ("asimd", 4, 0, 20, 0),
        ("aes", 6, 0, 4, 1),
        ("pmull", 6, 0, 4, 2),
        ("sha1", 6, 0, 8, 1),
        ("sha2", 6, 0, 12, 1),
        ("crc32", 6, 0, 16, 1),
        ("atomics", 6, 0, 20, 2),
        ("fphp", 4, 0, 16, 1),
        ("asimdhp", 4, 0, 20, 1),
        ("cpuid", 0, 0, 16, 15),
        ("asimdrdm", 6, 0, 28, 1),
        ("jscvt", 6, 1, 12, 1),
        ("fcma", 6, 1, 16, 1),
        ("lrcpc", 6, 1, 20, 1),
        ("dcpop", 6, 1, 0, 1),
        ("sha3", 6, 0, 32, 1),
        ("asimddp", 6, 0, 44, 1),
        ("sha512", 6, 0, 12, 2),
        ("sve", 4, 0, 32, 1),
        ("ssbs", 4, 1, 4, 2),
    ];
    let implied = fields.iter().filter(|&&(_, crm, op2, position, least)| field(crm, op2, position) >= least);
    assert!(implied.map(|field| field.0).eq(features::FEATURES.iter().map(|feature| feature.0)));
    assert_eq!(features::HWCAP.count_ones() as usize, features::FEATURES.len());
}

#[test]
fn common_idioms_come_to_few_ops() {
    // cmp w0, #5; b.hi .+64
    assert_eq!(work(&[0x7100_141f, 0x5400_0208]), "exit_if_compare");
    // adrp x0, .; add x0, x0, #16; ldr x0, [x0, #8]
    assert_eq!(work(&[0x9000_0000, 0x9100_4000, 0xf940_0400]), "load");
    // mov x0, #1; movk x0, #2, lsl #16; movk x0, #3, lsl #48
    assert_eq!(work(&[0xd280_0020, 0xf2a0_0040, 0xf2e0_0060]), "");
    // ldr w0, [x1, w2, sxtw #2]
    assert_eq!(work(&[0xb862_d820]), "sign_extend load");
    // add x0, x1, x2, lsl #3
    assert_eq!(work(&[0x8b02_0c20]), "address_of");
    // cmp x0, x1; cset w0, lo
    assert_eq!(work(&[0xeb01_001f, 0x1a9f_27e0]), "compare");
    // rbit x0, x0; clz x0, x0
    assert_eq!(work(&[0xdac0_0000, 0xdac0_1000]), "trailing_zeros");
    // adcs x0, x0, x1; adc x2, xzr, xzr
    assert_eq!(work(&[0xba01_0000, 0x9a1f_03e2]), "condition add add carry_out");
    // ldr d0, [x0]; fadd d0, d0, d1
    assert_eq!(work(&[0xfd40_0000, 0x1e61_2800]), "load_vector float_add");
    // aese v0.16b, v1.16b; aesmc v0.16b, v0.16b; aese v0.16b, v2.16b
    assert_eq!(work(&[0x4e28_4820, 0x4e28_6800, 0x4e28_4840]), "vector_xor aes_encrypt aes_encrypt_last");
    // Twice, with v4 and then v5: mov v2.16b, v0.16b; sha256h q0, q1, v4.4s; sha256h2 q1, q2, v4.4s
    let rounds = work(&[0x4ea0_1c02, 0x5e04_4020, 0x5e04_5041, 0x4ea0_1c02, 0x5e05_4020, 0x5e05_5041]);
    assert_eq!((rounds.matches("sha256_rounds").count(), rounds.matches("shuffle").count()), (4, 5));
}
