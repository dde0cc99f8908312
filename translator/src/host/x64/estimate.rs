//! The host's own SSE estimates, which differ between processors and raise no exception.

use std::arch::x86_64::{_mm_cvtss_f32, _mm_rcp_ss, _mm_rsqrt_ss, _mm_set_ss};

/// `rcpss` of the bits of an `f32`.
pub(crate) fn reciprocal(bits: u32) -> u32 {
    // SAFETY: every x86-64 processor has SSE.
    unsafe { _mm_cvtss_f32(_mm_rcp_ss(_mm_set_ss(f32::from_bits(bits)))) }.to_bits()
}

/// `rsqrtss` of the bits of an `f32`.
pub(crate) fn reciprocal_root(bits: u32) -> u32 {
    // SAFETY: every x86-64 processor has SSE.
    unsafe { _mm_cvtss_f32(_mm_rsqrt_ss(_mm_set_ss(f32::from_bits(bits)))) }.to_bits()
}
