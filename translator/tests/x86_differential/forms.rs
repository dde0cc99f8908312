//! Which instruction forms there are, from iced-x86's own tables, and how each can be tested.

use iced_x86::Mnemonic::*;
use iced_x86::{Code, CpuidFeature, FlowControl, OpCodeOperandKind};
use weft_translator::guest::x86::{X86, model};

/// Every form that the advertised processor has in `mode`.
pub fn advertised(mode: X86) -> Vec<Code> {
    let exists = |code: &Code| {
        let form = code.op_code();
        let decoded = if mode == X86::Long { form.intel_decoder64() } else { form.intel_decoder32() };
        // A form with `fwait` is two instructions.
        form.is_instruction() && decoded && form.decoder_option() == 0 && !form.fwait()
    };
    let promised = |code: &Code| code.cpuid_features().iter().all(|&feature| model::advertises(feature));
    Code::values()
        .filter(exists)
        .filter(|code| code.op_code().is_available_in_mode(mode.bits()))
        .filter(promised)
        .collect()
}

/// Why the real processor is no oracle for a form, if it is not.
pub fn why_not_native(code: Code) -> Option<&'static str> {
    let lacks = |feature: &CpuidFeature| match feature {
        CpuidFeature::SHA => !is_x86_feature_detected!("sha"),
        CpuidFeature::XSAVEC => !is_x86_feature_detected!("xsavec"),
        CpuidFeature::RDPID => std::arch::x86_64::__cpuid_count(7, 0).ecx >> 22 & 1 == 0,
        _ => false,
    };
    match code.mnemonic() {
        Syscall => Some("it would make a system call"),
        Sgdt | Sidt | Sldt | Smsw | Str | Rdpmc => Some("the kernel decides whether it is privileged"),
        Reservednop if code.op_code().op_code() == 0x0d => Some("only Intel's processors have it"),
        _ if !code.op_code().amd_decoder64() && code.op_code().mode64() => Some("only Intel's processors have it"),
        _ if code.cpuid_features().iter().any(lacks) => Some("this processor lacks it"),
        _ => None,
    }
}

/// Whether a form can stand anywhere in a block: its result is fully defined, and it is safe with any operands.
pub fn fits_in_block(code: Code) -> bool {
    use OpCodeOperandKind::{cl, ds, es, fs, gs, seg_reg, ss};
    let kinds = code.op_code().op_kinds();
    let unpredictable = match code.mnemonic() {
        Shld | Shrd => code.op_code().operand_size() == 16 && kinds.contains(&cl),
        Bswap => code.op_code().operand_size() == 16,
        Cpuid | Xgetbv | Rdtsc | Rdtscp | Rdpid | Lar | Lsl | Verr | Verw | Dpps | Vdpps | Dppd | Vdppd => true,
        Popf | Popfd | Popfq | Ldmxcsr | Vldmxcsr | Fnstenv | Fnsave | Lds | Les | Lfs | Lgs | Lss => true,
        _ => code.is_save_restore_instruction(),
    };
    let straight = matches!(code.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
        || code.is_jmp_short_or_near();
    let segments = kinds.iter().any(|kind| matches!(kind, seg_reg | es | ds | ss | fs | gs));
    straight && !unpredictable && !segments && !code.is_privileged() && !is_image(code)
}

/// Whether a form saves or restores an `fxsave` or `xsave` image.
pub fn is_image(code: Code) -> bool {
    use iced_x86::MemorySize::{Fxsave_512Byte, Fxsave64_512Byte, Xsave, Xsave64};
    matches!(code.op_code().memory_size(), Fxsave_512Byte | Fxsave64_512Byte | Xsave | Xsave64)
}

/// Whether a form is one of the x87 unit's own.
pub fn is_x87(code: Code) -> bool {
    matches!(code.cpuid_features()[0], CpuidFeature::FPU | CpuidFeature::FPU287 | CpuidFeature::FPU387)
}

/// Whether a form is a string comparison of SSE 4.2.
pub fn compares_text(code: Code) -> bool {
    Family::of(code) == Family::Vector
        && (0x60..=0x63).contains(&code.op_code().op_code())
        && code.op_code().table() == iced_x86::OpCodeTableKind::T0F3A
}

/// The groups that random blocks draw on, so that the instructions of one block feed each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    General,
    Vector,
    X87,
}

impl Family {
    pub fn of(code: Code) -> Self {
        use OpCodeOperandKind::*;
        let has = |wanted: &[OpCodeOperandKind]| code.op_code().op_kinds().iter().any(|kind| wanted.contains(kind));
        if has(&[mm_reg, mm_rm, mm_or_mem]) || is_x87(code) || code.mnemonic() == Emms {
            Self::X87
        } else if has(&[xmm_reg, xmm_rm, xmm_or_mem, ymm_reg, ymm_rm, ymm_or_mem])
            || code.cpuid_features() == [CpuidFeature::AVX]
        {
            Self::Vector
        } else {
            Self::General
        }
    }
}

/// Whether compilers use a form all the time, so that the optimizer and the back end have the most rules for it.
pub fn is_common(code: Code) -> bool {
    let conditional = code.condition_code() != iced_x86::ConditionCode::None;
    let plain = matches!(
        code.mnemonic(),
        Mov | Movzx
            | Movsx
            | Movsxd
            | Lea
            | Add
            | Sub
            | Cmp
            | Test
            | And
            | Or
            | Xor
            | Inc
            | Dec
            | Neg
            | Not
            | Adc
            | Sbb
            | Shl
            | Shr
            | Sar
            | Rol
            | Imul
            | Mul
            | Div
            | Idiv
            | Cdq
            | Cqo
            | Bt
            | Push
            | Pop
            | Jmp
    );
    conditional || plain
}
