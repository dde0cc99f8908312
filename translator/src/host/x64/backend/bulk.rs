//! The shared routines behind `copy` and `fill`.
//!
//! Each takes the destination in `rax`, the source or value in `rdx` and the count in `rcx`, and returns the number of
//! elements done in `rax`. It stops at the end of a page, so only its first access to each side can fault, and it keeps
//! nothing on the stack then. Whole vectors go through one unrolled run, entered by a computed jump (Duff's device).

use super::encode::{Alu, Code, Label, RAX, RCX, RDX, Reg, Rm, Shift, UNUSED, VMOVD_IN, XMM0, extension};
use super::state::field;
use crate::HostAddress;
use crate::address::PAGE_SIZE;
use crate::bytecode::Condition;
use crate::bytecode::Type::{self, I8, I32, I64};

/// The bytes that one pass through a run moves.
const RUN_BYTES: i32 = 256;
const VECTOR_BYTES: i32 = 16;
const DONE: Rm = field!(jit.operands);
const LEFT: Rm = field!(jit.operands, 8);
const SAVED: Rm = field!(jit.operands, 16);

/// The routines, by element type.
#[derive(Clone, Copy, Default)]
pub(super) struct Bulk {
    pub copy: [HostAddress; 4],
    pub fill: [HostAddress; 4],
}

impl Bulk {
    pub fn emit(code: &mut Code) -> Self {
        let [copy, fill] = [true, false].map(|copies| {
            let run = run(code, copies);
            std::array::from_fn(|ty| front(code, Type::ALL[ty], copies, run))
        });
        Self { copy, fill }
    }
}

fn finish(code: &mut Code) {
    code.copy(RAX, DONE);
    code.byte(0xc3);
}

/// Moves `rcx` bytes, at least one vector, between places that do not overlap.
fn run(code: &mut Code, copies: bool) -> Label {
    let (start, pass, end) = (code.label(), code.label(), code.label());
    let last = |base| {
        Rm::Memory(super::encode::Memory {
            base: Some(base),
            index: Some(RCX),
            displacement: -VECTOR_BYTES,
            ..super::encode::Memory::ZERO
        })
    };
    let advance = |code: &mut Code, bytes: super::encode::Source| {
        code.alu(Alu::Add, I64, RAX, bytes);
        code.alu(Alu::Add, I64, RDX, bytes);
    };
    code.bind(start);
    // The first vector goes first, so that a fault has the right address. The last covers what whole ones leave.
    for (from, to) in [(Rm::based(RDX, 0), Rm::based(RAX, 0)), (last(RDX), last(RAX))] {
        if copies {
            code.copy(XMM0, from);
        }
        code.save(to, XMM0);
    }
    code.store(I32, LEFT, RCX.into());
    code.alu_with(Alu::And, I32, RCX, RUN_BYTES - VECTOR_BYTES);
    advance(code, RCX.into());
    // A step of the run takes sixteen bytes of code when it copies, and eight when it fills.
    if !copies {
        code.shift(Shift::Shr, I32, RCX, 1);
    }
    code.save(SAVED, RAX);
    code.lea(I64, RAX, Rm::At(end.into()));
    code.alu(Alu::Sub, I64, RAX, RCX);
    code.copy(RCX, RAX);
    code.copy(RAX, SAVED);
    code.plain(I32, 0xff, extension(4), RCX);
    code.bind(pass);
    advance(code, super::encode::Source::Immediate(RUN_BYTES));
    for offset in (-RUN_BYTES..0).step_by(VECTOR_BYTES as usize) {
        // `vmovdqu xmm0, [rdx + offset]` and `vmovdqu [rax + offset], xmm0`, with long displacements throughout.
        for step in &[[0xc5, 0xfa, 0x6f, 0x82], [0xc5, 0xfa, 0x7f, 0x80]][usize::from(!copies)..] {
            code.bytes(step);
            code.bytes(&offset.to_le_bytes());
        }
    }
    code.bind(end);
    code.alu_with(Alu::Sub, I32, LEFT, RUN_BYTES);
    code.jump_if(Condition::AboveOrEqual, pass);
    finish(code);
    start
}

/// Lowers the count in `rcx` to the elements between `pointer` and the end of its page.
fn limit_to_page(code: &mut Code, ty: Type, pointer: Reg) {
    code.save(SAVED, pointer);
    code.alu_with(Alu::Or, I64, pointer, -(PAGE_SIZE as i32));
    code.op(I64, 0xf7, extension(3), pointer); // neg
    code.shift(Shift::Shr, I32, pointer, ty as u32);
    code.alu(Alu::Cmp, I64, pointer, RCX);
    code.cmov(Condition::Below, I32, RCX, pointer);
    code.copy(pointer, SAVED);
}

fn front(code: &mut Code, ty: Type, copies: bool, run: Label) -> HostAddress {
    let (start, one, done) = (code.out.here(), code.label(), code.label());
    code.save(DONE, RCX);
    code.test(I64, RCX, RCX.into());
    code.jump_if(Condition::Equal, done);
    code.jump_if(Condition::Less, one);
    limit_to_page(code, ty, RAX);
    if copies {
        limit_to_page(code, ty, RDX);
    } else {
        code.vex(VMOVD_IN.wide(true), XMM0, UNUSED, RDX);
        code.vex(super::vector::broadcast(ty), XMM0, UNUSED, XMM0);
    }
    let short = code.label();
    if copies {
        // No more bytes go at once than lie between the two places.
        let ordered = code.label();
        code.save(SAVED, RDX);
        code.alu(Alu::Sub, I64, RDX, RAX);
        code.jump_if(Condition::AboveOrEqual, ordered);
        code.op(I64, 0xf7, extension(3), RDX);
        code.bind(ordered);
        code.shift(Shift::Shr, I64, RDX, ty as u32);
        code.alu(Alu::Cmp, I64, RDX, RCX);
        code.cmov(Condition::Below, I32, RCX, RDX);
        code.copy(RDX, SAVED);
    }
    code.alu_with(Alu::Cmp, I32, RCX, VECTOR_BYTES >> ty as u32);
    code.jump_if(Condition::Below, short);
    code.save(DONE, RCX);
    code.shift(Shift::Shl, I32, RCX, ty as u32);
    code.jump(run);

    // Single elements: one that goes down, straddles a page or overlaps itself, or the few before a vector's worth.
    code.bind(short);
    code.alu_with(Alu::Cmp, I32, RCX, 1);
    code.alu_with(Alu::Adc, I32, RCX, 0);
    code.save(DONE, RCX);
    let next = code.label();
    code.jump(next);
    code.bind(one);
    code.store(I64, DONE, super::encode::Source::Immediate(-1));
    code.constant(RCX, 1);
    code.bind(next);
    code.store(I8, LEFT, RCX.into());
    let again = code.label();
    code.bind(again);
    if copies {
        code.zero_extend(ty, RCX, Rm::based(RDX, 0));
        code.alu_with(Alu::Add, I64, RDX, ty.bytes() as i32);
    }
    code.store(ty, Rm::based(RAX, 0), if copies { RCX } else { RDX }.into());
    code.alu_with(Alu::Add, I64, RAX, ty.bytes() as i32);
    code.alu_with(Alu::Sub, I8, LEFT, 1);
    code.jump_if(Condition::NotEqual, again);
    code.bind(done);
    finish(code);
    start
}
