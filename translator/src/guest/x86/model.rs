//! The x86 processors that a guest can be given: their features, and what `cpuid` says about them.
//!
//! One table gives both the bits that `cpuid` reports and the instructions that run. A model's answers are the same on
//! every host. Its vendor is a real one, since glibc and the Java runtime read features and caches only for those.

use iced_x86::CpuidFeature::{self, *};
use iced_x86::{DecoderOptions, Instruction, Mnemonic};

/// The state components that lifted `xsave` knows: x87, SSE and AVX.
pub const XSAVE_COMPONENTS: u64 = 0b111;
/// The size of an `xsave` area that holds them all, compacted or not.
pub const XSAVE_SIZE: u32 = 832;
/// The state components of AVX-512.
const AVX512_COMPONENTS: u64 = 0xe0;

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
/// Features whose instructions do nothing on a processor without them.
const HINTS: &[CpuidFeature] = &[CET_IBT, CLDEMOTE, PREFETCHW, PREFETCHITI];

/// A register of a leaf and subleaf, and the bit that each feature has in it.
type FeatureWord = (u32, u32, usize, &'static [(CpuidFeature, u32)]);

#[rustfmt::skip]
const FEATURES: &[FeatureWord] = &[
    (1, 0, EDX, &[
        (FPU, 0), (TSC, 4), (MSR, 5), (CX8, 8), (CMOV, 15), (CLFSH, 19), (MMX, 23), (FXSR, 24), (SSE, 25), (SSE2, 26),
    ]),
    (1, 0, ECX, &[
        (SSE3, 0), (PCLMULQDQ, 1), (SSSE3, 9), (FMA, 12), (CMPXCHG16B, 13), (SSE4_1, 19), (SSE4_2, 20), (MOVBE, 22),
        (POPCNT, 23), (AES, 25), (XSAVE, 26), (AVX, 28), (F16C, 29), (RDRAND, 30),
    ]),
    (7, 0, EBX, &[
        (FSGSBASE, 0), (BMI1, 3), (AVX2, 5), (BMI2, 8), (AVX512F, 16), (AVX512DQ, 17), (RDSEED, 18), (ADX, 19),
        (CLFLUSHOPT, 23), (CLWB, 24), (AVX512CD, 28), (SHA, 29), (AVX512BW, 30), (AVX512VL, 31),
    ]),
    (7, 0, ECX, &[
        (AVX512_VBMI, 1), (AVX512_VBMI2, 6), (GFNI, 8), (VAES, 9), (VPCLMULQDQ, 10), (AVX512_VNNI, 11),
        (AVX512_BITALG, 12), (AVX512_VPOPCNTDQ, 14), (RDPID, 22),
    ]),
    (0xd, 1, EAX, &[(XSAVEOPT, 0), (XSAVEC, 1)]),
    (EXTENDED + 1, 0, ECX, &[(LZCNT, 5), (SSE4A, 6), (PREFETCHW, 8)]),
    (EXTENDED + 1, 0, EDX, &[(SYSCALL, 11), (RDTSCP, 27), (X64, 29)]),
];

/// A set of features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Features([u64; 4]);

impl Features {
    pub const NONE: Self = Self([0; 4]);

    pub const fn with(mut self, mut features: &[CpuidFeature]) -> Self {
        while let [feature, rest @ ..] = features {
            self.0[*feature as usize / 64] |= 1 << (*feature as usize % 64);
            features = rest;
        }
        self
    }

    fn has(self, feature: CpuidFeature) -> bool {
        self.0[feature as usize / 64] >> (feature as usize % 64) & 1 != 0
    }
}

/// A processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Model {
    /// What `-cpu` calls it.
    pub name: &'static str,
    pub(super) is_amd: bool,
    /// Family, model and stepping, as leaf 1 packs them.
    pub(super) signature: u32,
    pub(super) features: Features,
    /// The features without which it cannot stand in for its name.
    pub(super) essential: Features,
    /// Whether `lahf` and `sahf` work in 64-bit mode.
    pub(super) has_lahf: bool,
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

/// A feature that a model needs and that is not on offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?}")]
pub struct Missing(CpuidFeature);

const LINE_SIZE: u32 = 64;

/// A subleaf of leaf 4. `kind` is 1 for data, 2 for instructions and 3 for both.
const fn cache(level: u32, kind: u32, kibibytes: u32, ways: u32) -> [u32; 4] {
    const SELF_INITIALIZING: u32 = 1 << 8;
    let sets = kibibytes * 1024 / ways / LINE_SIZE;
    [kind | level << 5 | SELF_INITIALIZING, (ways - 1) << 22 | (LINE_SIZE - 1), sets - 1, 0]
}

/// Sixteen bytes of `text`, from `start` on.
fn words(text: &str, start: usize) -> [u32; 4] {
    bytemuck::cast::<[u8; 16], _>(std::array::from_fn(|at| text.as_bytes().get(start + at).copied().unwrap_or(0)))
}

impl Model {
    /// Whether `cpuid` promises the instructions of `feature`.
    pub fn has(&self, feature: CpuidFeature) -> bool {
        self.features.has(feature) || BASELINE.contains(&feature)
    }

    /// Whether a program may read and write the bases of `fs` and `gs` itself.
    pub fn has_segment_bases(&self) -> bool {
        self.has(FSGSBASE)
    }

    /// This model without the features that `cpuid` does not show, unless one of those is essential.
    pub fn within(mut self, cpuid: impl Fn(u32, u32) -> [u32; 4]) -> Result<Self, Missing> {
        let mut kept = Features::NONE;
        for &(leaf, subleaf, register, bits) in FEATURES {
            let offered = cpuid(leaf, subleaf)[register];
            for &(feature, bit) in bits.iter().filter(|known| self.features.has(known.0)) {
                match offered >> bit & 1 {
                    0 if self.essential.has(feature) => return Err(Missing(feature)),
                    0 => {}
                    _ => kept = kept.with(&[feature]),
                }
            }
        }
        self.features = kept;
        Ok(self)
    }

    /// The state components that `xgetbv` reports.
    pub(crate) fn components(&self) -> u64 {
        XSAVE_COMPONENTS | if self.has(AVX512F) { AVX512_COMPONENTS } else { 0 }
    }

    /// How to decode its code. Compilers write `tzcnt` for any processor, since an older one runs it as `bsf`.
    pub(crate) fn decoder_options(&self) -> u32 {
        if self.has(BMI1) { DecoderOptions::NONE } else { DecoderOptions::NO_MPFX_0FBC }
    }

    /// The name of a feature that `instruction` needs and this model lacks.
    pub(crate) fn lacks(&self, instruction: &Instruction) -> Option<String> {
        match instruction.mnemonic() {
            _ if instruction.is_privileged() => None,
            Mnemonic::INVALID | Mnemonic::Rdsspd | Mnemonic::Rdsspq => None,
            Mnemonic::Lahf | Mnemonic::Sahf
                if !self.has_lahf && instruction.code_size() == iced_x86::CodeSize::Code64 =>
            {
                Some("LAHF".into())
            }
            _ => {
                let mut needed = instruction.cpuid_features().iter().filter(|feature| !HINTS.contains(feature));
                needed.rfind(|&&feature| !self.has(feature)).map(|feature| format!("{feature:?}"))
            }
        }
    }

    /// Every answer of `cpuid` that is not all zeros.
    pub fn leaves(&self) -> impl Iterator<Item = Leaf> {
        const OS_XSAVE: u32 = 1 << 27;
        // Libraries then hand long copies to `rep movsb`, which runs at the host's own speed.
        const FAST_STRINGS: u32 = 1 << 9;
        // `sgdt` and its kin are privileged.
        const UMIP: u32 = 1 << 2;
        const NO_EXECUTE: u32 = 1 << 20;
        const CACHES_ARE_IN_LEAF_4: u32 = 0xff01;
        const INVARIANT_TSC: u32 = 1 << 8;
        const FIRST_LEVEL: u32 = 32 << 24 | 8 << 16 | 1 << 8 | LINE_SIZE;
        const THIRD_LEVEL: u32 = 64 << 18 | 8 << 12 | LINE_SIZE;
        let [vendor_b, vendor_d, vendor_c, _] = words(if self.is_amd { "AuthenticAMD" } else { "GenuineIntel" }, 0);
        let brand = format!("weft {}", if self.name == Self::LIFTED.name { "x86-64-v3" } else { self.name });
        let given = |feature, bits| if self.has(feature) { bits } else { 0 };
        let [saves, for_amd] =
            [self.has(XSAVE), self.is_amd].map(|has| move |words: [u32; 4]| words.map(|word| word * u32::from(has)));
        let answers = [
            (0, 0, [0xd, vendor_b, vendor_c, vendor_d]),
            (1, 0, [self.signature, 1 << 16 | (LINE_SIZE / 8) << 8, given(XSAVE, OS_XSAVE), 0]),
            (2, 0, [CACHES_ARE_IN_LEAF_4, 0, 0, 0]),
            (4, 0, cache(1, 1, 32, 8)),
            (4, 1, cache(1, 2, 32, 8)),
            (4, 2, cache(2, 3, 1024, 16)),
            (4, 3, cache(3, 3, 32 * 1024, 16)),
            (7, 0, [0, given(F16C, FAST_STRINGS), UMIP, 0]),
            (0xd, 0, saves([self.components() as u32, XSAVE_SIZE, XSAVE_SIZE, 0])),
            (0xd, 1, saves([0, XSAVE_SIZE, 0, 0])),
            (0xd, 2, saves([256, XSAVE_SIZE - 256, 0, 0])),
            (EXTENDED, 0, [EXTENDED + 8, 0, 0, 0]),
            (EXTENDED + 1, 0, [0, 0, self.has_lahf.into(), NO_EXECUTE]),
            (EXTENDED + 2, 0, words(&brand, 0)),
            (EXTENDED + 3, 0, words(&brand, 16)),
            (EXTENDED + 5, 0, for_amd([0, 0, FIRST_LEVEL, FIRST_LEVEL])),
            (EXTENDED + 6, 0, [0, 0, 1024 << 16 | 8 << 12 | LINE_SIZE, u32::from(self.is_amd) * THIRD_LEVEL]),
            (EXTENDED + 7, 0, [0, 0, 0, INVARIANT_TSC]),
            (EXTENDED + 8, 0, [48 << 8 | 46, 0, 0, 0]),
        ];
        let with_features = answers.into_iter().map(|(leaf, subleaf, mut registers)| {
            for (.., register, bits) in FEATURES.iter().filter(|word| (word.0, word.1) == (leaf, subleaf)) {
                let present = bits.iter().filter(|known| self.features.has(known.0));
                registers[*register] |= present.fold(0, |word, (_, bit)| word | 1 << bit);
            }
            Leaf { leaf, subleaf, registers }
        });
        with_features.filter(|answer| answer.registers != [0; 4])
    }

    /// What `cpuid` gives in `eax`, `ebx`, `ecx` and `edx`.
    pub fn cpuid(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let subleaf = if LEAVES_WITH_SUBLEAVES.contains(&leaf) { subleaf } else { 0 };
        self.leaves()
            .find(|known| (known.leaf, known.subleaf) == (leaf, subleaf))
            .map_or([0; 4], |known| known.registers)
    }
}

/// Whether the lifter has the instructions of `feature`.
pub fn advertises(feature: CpuidFeature) -> bool {
    Model::LIFTED.has(feature)
}
