//! The places where weft and QEMU may differ: what the manual leaves open, and what describes the processor.

use weft_translator::Trap;
use weft_translator::bytecode::environment::DENORMAL;
use weft_translator::cpu::{FLAGS, flag};
use weft_translator::guest::aarch64::state::{ADDRESS_MASK, CHANGED_CODE, EXCLUSIVE_ADDRESS};

use crate::generate::{COUNTER, Case, START, class_name};
use crate::support::{DATA, DATA_SIZE, End, READ_ONLY, State};

/// Whether `word` is an `mrs` of a register that describes the processor, or of the clock.
pub fn reads_own_value(word: u32) -> bool {
    matches!(word & 0xfff0_f000, 0xd530_0000 | 0xd530_e000)
}

/// Whether `word` is one that the manual leaves unallocated, but that QEMU 7.2 runs or fails an assertion on.
pub fn qemu_misreads(word: u32) -> bool {
    let half_precision = [
        // `frecpx` of a vector, and `fabs`, `fneg` and `fsqrt` of a scalar.
        (0xbfff_fc00, 0x0ef9_f800),
        (0xdfff_fc00, 0x5ef8_f800),
        (0xffff_fc00, 0x7ef9_f800),
        // Reductions with `sz` set.
        (0xaf7f_cc00, 0x0e70_c800),
        // `fmov` of a vector immediate with `op` set.
        (0xbff8_fc00, 0x2f00_fc00),
    ];
    half_precision.iter().any(|&(mask, bits)| word & mask == bits)
}

/// Whether `word` is a scalar `fcvtzs` from half precision to fixed point, whose result QEMU 7.2 extends to 32 bits.
pub fn qemu_extends(word: u32) -> bool {
    word & 0xfff0_fc00 == 0x5f10_fc00
}

/// Drops what no program can see.
pub fn normalize(state: &mut State) {
    let cpu = &mut state.cpu;
    cpu.ints[EXCLUSIVE_ADDRESS..=CHANGED_CODE].fill(0);
    cpu.ints[FLAGS] &= flag::NEGATIVE | flag::ZERO | flag::CARRY | flag::OVERFLOW;
    cpu.float_environment &= !DENORMAL;
    cpu.pc.0 &= ADDRESS_MASK;
    state.end = match state.end {
        End::Fault(_) if !cpu.pc.0.is_multiple_of(4) => End::Trap(Trap::Misaligned),
        End::Fault(page) if (DATA - 4096..=READ_ONLY + 4096).contains(&page) => End::Fault(page),
        // A host does not say which address it was if that is not canonical.
        End::Fault(_) | End::Trap(Trap::Protection) => End::Fault(0),
        end => end,
    };
}

/// Copies from `expected` the parts of `found` that may differ, and says why. `address` is where the oracle faulted.
pub fn excuse(case: &Case, expected: &State, address: u64, found: &mut State) -> Option<&'static str> {
    let word_at = |state: &State| case.code.get(state.cpu.pc.0.wrapping_sub(START) as usize / 4).copied().unwrap_or(0);
    let (first, stopped_at) = (case.code[0], word_at(found));
    if reads_own_value(first) && found.end == expected.end {
        let register = first as usize % 32;
        found.cpu.ints[register] = expected.cpu.ints[register];
        return Some("the value of an ID register or the clock");
    }
    if first & !0x1f == 0xd50b_7c20 || first & !0x20_001f == 0xd51b_42c0 || first & !0xf00 == 0xd503_403f {
        *found = expected.clone();
        return Some("only weft has dc cvap, and only QEMU has SSBS");
    }
    if qemu_extends(first) {
        found.cpu.vectors[first as usize % 32] |= expected.cpu.vectors[first as usize % 32] & 0xffff_0000;
        return Some("QEMU 7.2 extends a half-precision fcvtzs");
    }
    let is_store_exclusive = class_name(stopped_at) == "atomic::exclusive" && stopped_at >> 22 & 1 == 0;
    let stop = |state: &State| (state.end, state.cpu.pc, state.cpu.ints[COUNTER as usize]);
    if is_store_exclusive
        && matches!(found.end, End::Fault(_) | End::Trap(Trap::Misaligned))
        && stop(found) != stop(expected)
    {
        *found = expected.clone();
        return Some("a store-exclusive that must fail may still fault");
    }
    if class_name(stopped_at) == "atomic::load_acquire" && found.end == End::Trap(Trap::Misaligned) {
        *found = expected.clone();
        return Some("QEMU 7.2 does not check the alignment of ldapr");
    }
    let near_edge = [DATA, READ_ONLY, READ_ONLY + 4096].iter().any(|edge| edge.abs_diff(address & ADDRESS_MASK) <= 64);
    if matches!(expected.end, End::Fault(_)) && near_edge {
        found.data[DATA_SIZE - 64..].copy_from_slice(&expected.data[DATA_SIZE - 64..]);
        if matches!(class_name(stopped_at), "structures::multiple" | "structures::single" | "load_store::pair") {
            found.cpu.vectors = expected.cpu.vectors;
        }
        return Some("an access that faults half-way leaves its destinations unknown");
    }
    None
}
