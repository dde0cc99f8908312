//! Picks the engine for a program, and the processor that the program sees.

use weft_translator::EngineKind;
use weft_translator::guest::Guest;
use weft_translator::guest::x86::model::Missing;
use weft_translator::guest::x86::{Processor, X86};

use super::Settings;
use super::abi::Abi;
use super::memory::Memory;
use crate::elf::Isa;

/// A model that cannot be had.
#[derive(Debug, thiserror::Error)]
#[error("-cpu {name} needs {feature}, which {lack}")]
pub struct Unavailable {
    name: &'static str,
    feature: Missing,
    lack: &'static str,
}

/// The mode that an x86 ISA runs in.
pub fn x86_mode(isa: Isa) -> Option<X86> {
    match isa {
        Isa::X86_64 => Some(X86::Long),
        Isa::I386 => Some(X86::Protected),
        _ => None,
    }
}

/// The fastest engine that the settings allow and that offers their model, and the guest as that model.
pub fn choose(
    settings: &Settings,
    abi: &dyn Abi,
    is_module: bool,
) -> Result<(EngineKind, &'static dyn Guest), Unavailable> {
    let jit = EngineKind::Jit(Default::default());
    let engine = match settings.engine {
        Some(EngineKind::Mirror) | None if abi.is_host() && !is_module => EngineKind::Mirror,
        Some(EngineKind::Mirror) | None => jit,
        Some(other) => other,
    };
    let (Some(wanted), Some(mode)) = (settings.model, x86_mode(abi.isa())) else {
        return Ok((engine, abi.isa().guest()));
    };
    let (engine, model) = match (engine.offer(wanted), jit.offer(wanted)) {
        (Ok(model), _) => (engine, model),
        (_, Ok(model)) if settings.engine.is_none() => (jit, model),
        (Err(feature), on_jit) => {
            let lack = match (engine, on_jit) {
                (EngineKind::Mirror, Ok(_)) => "this host lacks; pass `--engine jit`",
                (EngineKind::Mirror, Err(_)) => "this host lacks; choose an older model",
                _ => "only `--engine mirror` offers, to x86-64 programs; use that, or choose an older model",
            };
            return Err(Unavailable { name: wanted.name, feature, lack });
        }
    };
    Ok((engine, Box::leak(Box::new(Processor { mode, model }))))
}

/// Makes what the kernel gives a program agree with a chosen model.
pub fn describe_model(guest: &dyn Guest, auxiliary: &mut [[u64; 2]], memory: &mut Memory) {
    const HWCAP2_FSGSBASE: u64 = 2;
    let Some(Processor { mode, model }) = guest.x86_processor() else { return };
    for [key, value] in auxiliary {
        match *key {
            libc::AT_HWCAP2 if !model.has_segment_bases() => *value &= !HWCAP2_FSGSBASE,
            // The kernel has fitted the vDSO to the host, so it may use instructions that the model lacks.
            libc::AT_SYSINFO_EHDR => {
                memory.lift_code_as(*value, if *mode == X86::Long { &X86::Long } else { &X86::Protected })
            }
            _ => {}
        }
    }
}
