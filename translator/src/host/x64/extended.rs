//! The x87, SSE, AVX and AVX-512 registers as an `xsave` image in the standard format.

use std::ops::Range;
use std::sync::OnceLock;

use crate::cpu::{Cpu, DEFAULT_FLOAT_ENVIRONMENT};
use crate::guest::x86::state::UPPER_HALVES;

const X87: u64 = 1;
const SSE: u64 = 2;
const AVX: u64 = 4;
const AVX512: u64 = 0xe0;

const MXCSR: Range<usize> = 24..28;
const MXCSR_MASK: Range<usize> = 28..32;
const XMM: Range<usize> = 160..416;
/// The size of the part that `fxsave` writes.
pub const LEGACY_SIZE: usize = 512;
/// The header starts with the set of components that are not in their initial state.
const HEADER: Range<usize> = 512..576;
const YMM_UPPER: Range<usize> = 576..832;
const CAPACITY: usize = 2688;

/// The components of the extended state that a guest can use here, and the size of their image.
pub fn host_components() -> (u64, usize) {
    static COMPONENTS: OnceLock<u64> = OnceLock::new();
    // SAFETY: every x86-64-v3 processor has `xgetbv`, and Linux enables it.
    let components = *COMPONENTS.get_or_init(|| unsafe { std::arch::x86_64::_xgetbv(0) } & (X87 | SSE | AVX | AVX512));
    (components, if components & AVX512 == 0 { YMM_UPPER.end } else { CAPACITY })
}

/// An image that `xrstor` accepts.
#[derive(Clone)]
#[repr(C, align(64))]
pub struct ExtendedState([u8; CAPACITY]);

impl Default for ExtendedState {
    fn default() -> Self {
        let mut state = Self([0; CAPACITY]);
        state.0[..XMM.start].copy_from_slice(&crate::cpu::X87State::default().0);
        state.set_word(MXCSR, DEFAULT_FLOAT_ENVIRONMENT);
        state.set_word(MXCSR_MASK, Self::mxcsr_mask());
        state
    }
}

impl ExtendedState {
    /// The bits of MXCSR that this processor lets a program set.
    fn mxcsr_mask() -> u32 {
        static MASK: OnceLock<u32> = OnceLock::new();
        *MASK.get_or_init(|| {
            let mut probe = Self([0; CAPACITY]);
            // SAFETY: the buffer is large and aligned enough for `fxsave`.
            unsafe { std::arch::x86_64::_fxsave64(probe.0.as_mut_ptr()) };
            probe.word(MXCSR_MASK)
        })
    }

    fn word(&self, at: Range<usize>) -> u32 {
        u32::from_le_bytes(self.0[at].try_into().expect("a field of four bytes"))
    }

    fn set_word(&mut self, at: Range<usize>, value: u32) {
        self.0[at].copy_from_slice(&value.to_le_bytes());
    }

    fn in_use(&self) -> u64 {
        self.0[HEADER.start].into()
    }

    /// The image, as long as this host makes it.
    pub fn bytes(&self) -> &[u8] {
        &self.0[..host_components().1]
    }

    /// Reads an image that a guest may have changed: a whole one, or the legacy part alone.
    /// Returns `None` where the processor would fault.
    pub fn from_bytes(image: &[u8]) -> Option<Self> {
        let mut state = Self([0; CAPACITY]);
        state.0.get_mut(..image.len())?.copy_from_slice(image);
        let in_use = if image.len() > LEGACY_SIZE { state.in_use() & host_components().0 } else { X87 | SSE };
        let reserved = &state.0[HEADER.start + 8..HEADER.start + 24];
        if reserved.iter().any(|&byte| byte != 0) || state.word(MXCSR) & !Self::mxcsr_mask() != 0 {
            return None;
        }
        state.0[HEADER].fill(0);
        state.0[HEADER.start] = in_use as u8;
        Some(state)
    }

    /// Marks the x87 and SSE registers as in use, so that a guest's edits to them in a signal frame take effect.
    pub fn expose_legacy_registers(&mut self) {
        self.0[HEADER.start] |= (X87 | SSE) as u8;
    }

    /// The image of the registers in `cpu`.
    pub fn from_cpu(cpu: &Cpu) -> Self {
        let mut state = Self::default();
        state.0[..MXCSR.start].copy_from_slice(&cpu.x87.0[..MXCSR.start]);
        state.0[MXCSR_MASK.end..XMM.start].copy_from_slice(&cpu.x87.0[MXCSR_MASK.end..]);
        state.set_word(MXCSR, cpu.float_environment);
        for (area, registers) in [(XMM, &cpu.vectors[..]), (YMM_UPPER, &cpu.vectors[UPPER_HALVES..])] {
            for (bytes, register) in state.0[area].chunks_exact_mut(16).zip(registers) {
                bytes.copy_from_slice(&register.to_le_bytes());
            }
        }
        state.0[HEADER.start] = (X87 | SSE | AVX) as u8;
        state
    }

    /// Sets the registers in `cpu` from the image.
    pub fn to_cpu(&self, cpu: &mut Cpu) {
        cpu.x87 = crate::cpu::X87State::default();
        if self.in_use() & X87 != 0 {
            cpu.x87.0.copy_from_slice(&self.0[..XMM.start]);
        }
        cpu.float_environment = self.word(MXCSR);
        for (component, area, first) in [(SSE, XMM, 0), (AVX, YMM_UPPER, UPPER_HALVES)] {
            for (bytes, register) in self.0[area].as_chunks().0.iter().zip(&mut cpu.vectors[first..]) {
                *register = if self.in_use() & component == 0 { 0 } else { u128::from_le_bytes(*bytes) };
            }
        }
    }
}
