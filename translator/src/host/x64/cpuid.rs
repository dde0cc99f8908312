//! The host's `cpuid`, less the features that mirrored code cannot use.

use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, CpuidResult};
use std::cell::Cell;

use super::extended;
use crate::guest::x86::model::{Model, XSAVE_COMPONENTS};

const fn bits<const COUNT: usize>(positions: [u32; COUNT]) -> u32 {
    let (mut mask, mut index) = (0, 0);
    while index < COUNT {
        mask |= 1 << positions[index];
        index += 1;
    }
    mask
}

/// Whether the processor is AMD's, or Hygon's of the same design.
pub(crate) fn is_amd() -> bool {
    matches!(&ask_host(0, 0).ebx.to_le_bytes(), b"Auth" | b"Hygo")
}

/// All of the host that translations depend on: its maker, its model, and the features that are not taken for granted.
pub(crate) fn identity() -> [u32; 5] {
    use std::arch::is_x86_feature_detected as has;
    [is_amd().into(), ask_host(1, 0).eax, has!("aes").into(), has!("pclmulqdq").into(), has!("sha").into()]
}

/// The number of the processor that runs this thread, which Linux keeps as a segment's limit.
fn processor() -> u32 {
    const SELECTOR: u32 = 0x7b;
    let mut number = 0;
    // SAFETY: the instruction only reads a descriptor.
    unsafe { asm!("lsl {:e}, {:e}", inout(reg) number, in(reg) SELECTOR, options(nomem, nostack)) };
    number
}

/// Under a hypervisor each `cpuid` takes microseconds, and the C library's start-up asks the same few questions dozens of
/// times. Answers can differ between processors.
fn ask_host(leaf: u32, subleaf: u32) -> CpuidResult {
    type Remembered = Cell<Option<([u32; 3], CpuidResult)>>;
    thread_local!(static RECENT: [Remembered; 8] = const { [const { Cell::new(None) }; _] });
    // Where a leaf takes no subleaf, programs leave what they like in its place.
    let has_subleaves = !matches!(leaf, 0..=2 | 0x8000_0000..=0x8000_0008);
    let question = [leaf, if has_subleaves { subleaf } else { 0 }, processor()];
    RECENT.with(|recent| {
        let slot = &recent[leaf.wrapping_add(question[1]) as usize % recent.len()];
        if let Some((_, answer)) = slot.get().filter(|(asked, _)| *asked == question) {
            return answer;
        }
        let answer = __cpuid_count(leaf, subleaf);
        slot.set((processor() == question[2]).then_some((question, answer)));
        answer
    })
}

/// What `cpuid` gives a mirrored guest, as `eax`, `ebx`, `ecx` and `edx`.
///
/// Hidden are features that branch by themselves (transactions, enclaves, shadow stacks, user interrupts), state that
/// is not saved (MPX, AMX), and encodings that the decoder may not know (APX, AVX10 and whatever comes later).
pub(crate) fn mirrored(leaf: u32, subleaf: u32) -> [u32; 4] {
    let host = ask_host(leaf, subleaf);
    let [eax, ebx, ecx, edx] = [host.eax, host.ebx, host.ecx, host.edx];
    match (leaf, subleaf) {
        // SGX, HLE, RTM and MPX; shadow stacks; user interrupts, indirect branch tracking and AMX.
        (7, 0) => [eax, ebx & !bits([2, 4, 11, 14]), ecx & !bits([7]), edx & !bits([5, 20, 22, 24, 25])],
        // Kept: AVX-VNNI, AVX512-BF16, CMPccXADD, fast string hints, AVX-IFMA; AVX-VNNI-INT8 and AVX-NE-CONVERT.
        (7, 1) => [eax & bits([4, 5, 7, 10, 11, 12, 23]), 0, 0, edx & bits([4, 5])],
        // The sizes stay the host's, since `xsave` itself runs unchanged.
        (0xd, 0) => [eax & (extended::host_components().0 as u32 | bits([9])), ebx, ecx, 0],
        _ => [eax, ebx, ecx, edx],
    }
}

/// As [`mirrored`], without AVX-512 if the kernel has not switched it on.
pub(crate) fn usable(leaf: u32, subleaf: u32) -> [u32; 4] {
    let mut answer = mirrored(leaf, subleaf);
    if (leaf, subleaf) == (7, 0) && extended::host_components().0 & u64::from(bits([5, 6, 7])) == 0 {
        answer[1] &= !bits([16]);
    }
    answer
}

/// What `cpuid` gives a mirrored guest that is to see `model`. Only the host knows where it saves AVX-512's registers.
pub(crate) fn modelled(model: &Model, leaf: u32, subleaf: u32) -> [u32; 4] {
    let own = model.cpuid(leaf, subleaf);
    match (leaf, subleaf) {
        _ if model.components() == XSAVE_COMPONENTS => own,
        (0xd, 0 | 1) => {
            let [_, size, greatest_size, _] = mirrored(leaf, subleaf);
            [own[0], size, if subleaf == 0 { greatest_size } else { 0 }, 0]
        }
        (0xd, 5..=7) => mirrored(leaf, subleaf),
        _ => own,
    }
}
