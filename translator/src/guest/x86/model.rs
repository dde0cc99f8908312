//! The processor that lifted code sees: x86-64-v3 with AES, PCLMUL and SHA, whatever the host is.
//!
//! One table gives both the bits that `cpuid` reports and the instructions that must have a lifter. The vendor and
//! model are a Haswell's, since glibc and the Java runtime read features and caches only for vendors that they know.

use iced_x86::CpuidFeature::{self, *};

/// The state components that `xsave` knows: x87, SSE and AVX.
pub const XSAVE_COMPONENTS: u64 = 0b111;
/// The size of an `xsave` area that holds them all, compacted or not.
pub const XSAVE_SIZE: u32 = 832;

/// The leaves whose answer depends on `ecx`.
pub(super) const LEAVES_WITH_SUBLEAVES: [u32; 3] = [4, 7, 0xd];

const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;
const EXTENDED: u32 = 0x8000_0000;

/// What every x86 processor of the last thirty years has, with no bit to say so.
const BASELINE: &[CpuidFeature] =
    &[INTEL8086, INTEL186, INTEL286, INTEL386, INTEL486, FPU287, FPU387, CPUID, MULTIBYTENOP, PAUSE, RDPMC];

/// A register of a leaf and subleaf, and the bit that each feature has in it.
type FeatureWord = (u32, u32, usize, &'static [(CpuidFeature, u32)]);

#[rustfmt::skip]
const FEATURES: &[FeatureWord] = &[
    (1, 0, EDX, &[
        (FPU, 0), (TSC, 4), (MSR, 5), (CX8, 8), (CMOV, 15), (CLFSH, 19), (MMX, 23), (FXSR, 24), (SSE, 25), (SSE2, 26),
    ]),
    (1, 0, ECX, &[
        (SSE3, 0), (PCLMULQDQ, 1), (SSSE3, 9), (FMA, 12), (CMPXCHG16B, 13), (SSE4_1, 19), (SSE4_2, 20), (MOVBE, 22),
        (POPCNT, 23), (AES, 25), (XSAVE, 26), (AVX, 28), (F16C, 29),
    ]),
    (7, 0, EBX, &[(FSGSBASE, 0), (BMI1, 3), (AVX2, 5), (BMI2, 8), (SHA, 29)]),
    (7, 0, ECX, &[(RDPID, 22)]),
    (0xd, 1, EAX, &[(XSAVEOPT, 0), (XSAVEC, 1)]),
    (EXTENDED + 1, 0, ECX, &[(LZCNT, 5), (PREFETCHW, 8)]),
    (EXTENDED + 1, 0, EDX, &[(SYSCALL, 11), (RDTSCP, 27), (X64, 29)]),
];

/// Whether `cpuid` promises the instructions of `feature`.
pub fn advertises(feature: CpuidFeature) -> bool {
    BASELINE.contains(&feature) || FEATURES.iter().any(|(.., bits)| bits.iter().any(|&(known, _)| known == feature))
}

/// One answer of `cpuid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leaf {
    /// The question in `eax`.
    pub leaf: u32,
    /// The question in `ecx`, or zero if this leaf ignores it.
    pub subleaf: u32,
    /// `eax`, `ebx`, `ecx` and `edx`.
    pub registers: [u32; 4],
}

/// An answer, with the bits of [`FEATURES`] that belong in it.
const fn leaf(leaf: u32, subleaf: u32, mut registers: [u32; 4]) -> Leaf {
    let mut words = FEATURES;
    while let [(word_leaf, word_subleaf, register, bits), rest @ ..] = words {
        let mut bits = if *word_leaf == leaf && *word_subleaf == subleaf { *bits } else { &[] };
        while let [(_, bit), rest @ ..] = bits {
            registers[*register] |= 1 << *bit;
            bits = rest;
        }
        words = rest;
    }
    Leaf { leaf, subleaf, registers }
}

const fn text(bytes: &[u8; 16]) -> [u32; 4] {
    let all = u128::from_le_bytes(*bytes);
    [all as u32, (all >> 32) as u32, (all >> 64) as u32, (all >> 96) as u32]
}

const LINE_SIZE: u32 = 64;

/// A subleaf of leaf 4. `kind` is 1 for data, 2 for instructions and 3 for both.
const fn cache(subleaf: u32, level: u32, kind: u32, kibibytes: u32, ways: u32) -> Leaf {
    const SELF_INITIALIZING: u32 = 1 << 8;
    let sets = kibibytes * 1024 / ways / LINE_SIZE;
    leaf(4, subleaf, [kind | level << 5 | SELF_INITIALIZING, (ways - 1) << 22 | (LINE_SIZE - 1), sets - 1, 0])
}

/// Every answer of `cpuid` that is not all zeros.
pub const LEAVES: &[Leaf] = {
    const OS_XSAVE: u32 = 1 << 27;
    // Libraries then hand long copies to `rep movsb`, which runs at the host's own speed.
    const FAST_STRINGS: u32 = 1 << 9;
    // `sgdt` and its kin are privileged.
    const UMIP: u32 = 1 << 2;
    const LAHF: u32 = 1;
    const NO_EXECUTE: u32 = 1 << 20;
    const CACHES_ARE_IN_LEAF_4: u32 = 0xff01;
    const INVARIANT_TSC: u32 = 1 << 8;
    let [vendor_b, vendor_d, vendor_c, _] = text(b"GenuineIntel\0\0\0\0");
    &[
        leaf(0, 0, [0xd, vendor_b, vendor_c, vendor_d]),
        leaf(1, 0, [0x306c3, 1 << 16 | (LINE_SIZE / 8) << 8, OS_XSAVE, 0]),
        leaf(2, 0, [CACHES_ARE_IN_LEAF_4, 0, 0, 0]),
        cache(0, 1, 1, 32, 8),
        cache(1, 1, 2, 32, 8),
        cache(2, 2, 3, 1024, 16),
        cache(3, 3, 3, 32 * 1024, 16),
        leaf(7, 0, [0, FAST_STRINGS, UMIP, 0]),
        leaf(0xd, 0, [XSAVE_COMPONENTS as u32, XSAVE_SIZE, XSAVE_SIZE, 0]),
        leaf(0xd, 1, [0, XSAVE_SIZE, 0, 0]),
        leaf(0xd, 2, [256, XSAVE_SIZE - 256, 0, 0]),
        leaf(EXTENDED, 0, [EXTENDED + 8, 0, 0, 0]),
        leaf(EXTENDED + 1, 0, [0, 0, LAHF, NO_EXECUTE]),
        leaf(EXTENDED + 2, 0, text(b"weft x86-64-v3\0\0")),
        leaf(EXTENDED + 6, 0, [0, 0, 1024 << 16 | 8 << 12 | LINE_SIZE, 0]),
        leaf(EXTENDED + 7, 0, [0, 0, 0, INVARIANT_TSC]),
        leaf(EXTENDED + 8, 0, [48 << 8 | 46, 0, 0, 0]),
    ]
};

/// What `cpuid` gives in `eax`, `ebx`, `ecx` and `edx`.
pub fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    let subleaf = if LEAVES_WITH_SUBLEAVES.contains(&leaf) { subleaf } else { 0 };
    LEAVES.iter().find(|known| (known.leaf, known.subleaf) == (leaf, subleaf)).map_or([0; 4], |known| known.registers)
}
