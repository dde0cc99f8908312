//! Where the lifting loop ends a block.

use super::x86::X86;
use super::*;

/// The number of instructions and of bytes in the block at the start of `bytes`.
fn extent(bytes: &[u8], limits: Limits) -> Result<(usize, u64), Truncated> {
    let mut block = Block::default();
    lift_block(&X86::Long, bytes, GuestAddress(0x1000), limits, &mut block)?;
    Ok((block.instructions().count(), block.end - block.start))
}

#[test]
fn each_limit_ends_a_block() {
    // nop; push rax; jz +0; nop; ret; nop
    let code = [0x90, 0x50, 0x74, 0, 0x90, 0xc3, 0x90];
    assert_eq!(extent(&code, Limits::ONE_INSTRUCTION), Ok((1, 1)));
    assert_eq!(extent(&code, Limits { end_at_store: true, ..Limits::EXTENDED }), Ok((2, 2)));
    assert_eq!(extent(&code, Limits::BASIC), Ok((3, 4)));
    assert_eq!(extent(&code, Limits::EXTENDED), Ok((5, 6)));
}

#[test]
fn an_instruction_that_is_cut_short_fails_only_a_block_that_starts_with_it() {
    // nop; the first two bytes of mov eax, 1
    let code = [0x90, 0xb8, 1];
    assert_eq!(extent(&code, Limits::EXTENDED), Ok((1, 1)));
    assert_eq!(extent(&code[1..], Limits::EXTENDED), Err(Truncated));
}
