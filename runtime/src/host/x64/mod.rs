//! What the runtime needs of an x86-64 host that only assembly or its ABI can give.

mod context;
mod entry;
mod storage;

pub use context::{FaultDetails, SignalContext, signal_action};
pub use entry::{clone_onto, copy_checked, exit_thread, interruptible_call, switch_stack};
pub use storage::{ThreadStorage, is_single_threaded};

/// Says what this machine lacks, if weft cannot run on it.
pub fn missing_feature() -> Option<&'static str> {
    const HWCAP2_FSGSBASE: u64 = 2;
    // SAFETY: reads the auxiliary vector.
    if unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE == 0 {
        return Some("the kernel does not allow the FSGSBASE instructions; weft needs Linux 5.9 or later");
    }
    // Under a hypervisor each `cpuid` is slow, so two features of one leaf stand for the whole level.
    const AVX2_AND_BMI2: u32 = 1 << 5 | 1 << 8;
    (std::arch::x86_64::__cpuid_count(7, 0).ebx & AVX2_AND_BMI2 != AVX2_AND_BMI2)
        .then_some("the processor lacks AVX2 or BMI2; weft needs x86-64-v3")
}
