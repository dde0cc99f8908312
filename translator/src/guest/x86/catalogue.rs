//! The processors that have names: the levels of the x86-64 psABI, and the models that QEMU's users know.

use iced_x86::CpuidFeature::*;

use super::model::{Features, Model};

const V1: Features = Features::NONE.with(&[FPU, TSC, MSR, CX8, CMOV, CLFSH, MMX, FXSR, SSE, SSE2, SYSCALL, X64]);
const V2: Features = V1.with(&[SSE3, SSSE3, SSE4_1, SSE4_2, CMPXCHG16B, POPCNT]);
const V3: Features = V2.with(&[XSAVE, AVX, AVX2, BMI1, BMI2, F16C, FMA, LZCNT, MOVBE]);
const AVX512: &[iced_x86::CpuidFeature] = &[AVX512F, AVX512BW, AVX512CD, AVX512DQ, AVX512VL];
const V4: Features = V3.with(AVX512);

const CONROE: Features = V1.with(&[SSE3, SSSE3]);
const WESTMERE: Features = V2.with(&[AES, PCLMULQDQ]);
const SANDY_BRIDGE: Features = WESTMERE.with(&[XSAVE, XSAVEOPT, AVX, RDTSCP]);
const IVY_BRIDGE: Features = SANDY_BRIDGE.with(&[F16C, RDRAND, FSGSBASE]);
const HASWELL: Features = IVY_BRIDGE.with(&[AVX2, BMI1, BMI2, FMA, LZCNT, MOVBE]);
const BROADWELL: Features = HASWELL.with(&[ADX, RDSEED, PREFETCHW]);
const SKYLAKE: Features = BROADWELL.with(&[XSAVEC]);
const SKYLAKE_SERVER: Features = SKYLAKE.with(AVX512).with(&[CLWB, CLFLUSHOPT]);
const CASCADE_LAKE: Features = SKYLAKE_SERVER.with(&[AVX512_VNNI]);
const ICE_LAKE: Features =
    CASCADE_LAKE.with(&[AVX512_VBMI, AVX512_VBMI2, AVX512_BITALG, AVX512_VPOPCNTDQ, GFNI, VAES, VPCLMULQDQ]);
const ZEN: Features = SKYLAKE.with(&[SHA, SSE4A, CLFLUSHOPT]);
const ZEN_2: Features = ZEN.with(&[CLWB, RDPID]);
const LIFTED: Features = V3.with(&[AES, PCLMULQDQ, SHA, FSGSBASE, XSAVEOPT, XSAVEC, RDTSCP, RDPID, PREFETCHW]);

const fn intel(name: &'static str, signature: u32, essential: Features, features: Features) -> Model {
    Model { name, is_amd: false, signature, features, essential, has_lahf: true }
}

const fn amd(name: &'static str, signature: u32, essential: Features, features: Features) -> Model {
    Model { is_amd: true, ..intel(name, signature, essential, features) }
}

impl Model {
    /// All that the lifter has: x86-64-v3 with AES, PCLMUL and SHA.
    pub const LIFTED: Self = intel("weft", 0x306c3, LIFTED, LIFTED);

    /// Every model.
    pub const ALL: &[Self] = &[
        Self { has_lahf: false, ..intel("x86-64", 0xf41, V1, V1) },
        intel("x86-64-v2", 0x106a3, V2, V2),
        intel("x86-64-v3", 0x306c3, V3, V3),
        intel("x86-64-v4", 0x50654, V4, V4),
        Self::LIFTED,
        amd("qemu64", 0x60fb1, V1, V1.with(&[SSE3, CMPXCHG16B])),
        Self { has_lahf: false, ..intel("kvm64", 0xf61, V1, V1.with(&[SSE3, CMPXCHG16B])) },
        intel("core2duo", 0x6fb, V1, CONROE.with(&[CMPXCHG16B])),
        intel("Conroe", 0x6f3, V1, CONROE),
        intel("Penryn", 0x10673, V1, CONROE.with(&[CMPXCHG16B, SSE4_1])),
        intel("Nehalem", 0x106a3, V2, V2),
        intel("Westmere", 0x206c1, V2, WESTMERE),
        intel("SandyBridge", 0x206a1, V2, SANDY_BRIDGE),
        intel("IvyBridge", 0x306a9, V2, IVY_BRIDGE),
        intel("Haswell", 0x306c4, V3, HASWELL),
        intel("Broadwell", 0x306d2, V3, BROADWELL),
        intel("Skylake-Client", 0x506e3, V3, SKYLAKE),
        intel("Skylake-Server", 0x50654, V4, SKYLAKE_SERVER),
        intel("Cascadelake-Server", 0x50656, V4, CASCADE_LAKE),
        intel("Icelake-Server", 0x80660, V4, ICE_LAKE),
        amd("EPYC", 0x800f12, V3, ZEN),
        amd("EPYC-Rome", 0x830f10, V3, ZEN_2),
        amd("EPYC-Milan", 0xa00f11, V3, ZEN_2),
    ];

    /// The model with this name, in any letter case. QEMU's variants of a model differ only in what a program in user
    /// mode cannot use here, so their suffixes are ignored.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase().replace('_', "-");
        let is_variant = |model: &Self, suffix: &str| match suffix.as_bytes() {
            b"notsx" | b"ibrs" | b"ibpb" | b"v1" => true,
            [b'v', b'2'..=b'9'] => !model.name.starts_with("x86-64"),
            _ => false,
        };
        Self::ALL.iter().copied().find(|model| match name.strip_prefix(&model.name.to_ascii_lowercase()) {
            Some(rest) => {
                rest.is_empty()
                    || rest.strip_prefix('-').is_some_and(|rest| rest.split('-').all(|it| is_variant(model, it)))
            }
            None => false,
        })
    }
}
