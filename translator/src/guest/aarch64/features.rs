//! What the emulated processor says about itself: a Neoverse N1, less the features that only a kernel can use.

/// The main ID register: Arm's part 0xd0c, revision r4p1.
pub const MIDR: u64 = 0x414f_d0c1;
/// The size of a cache line, and of the block that `dc zva` clears.
pub const CACHE_LINE: u64 = 64;
/// The ticks of `cntvct_el0` in a second.
pub const COUNTER_FREQUENCY: u64 = 1_000_000_000;

/// Each feature's name in /proc/cpuinfo and its bit in `AT_HWCAP`, in Linux's order.
pub const FEATURES: &[(&str, u32)] = &[
    ("fp", 0),
    ("asimd", 1),
    ("aes", 3),
    ("pmull", 4),
    ("sha1", 5),
    ("sha2", 6),
    ("crc32", 7),
    ("atomics", 8),
    ("fphp", 9),
    ("asimdhp", 10),
    ("cpuid", 11),
    ("asimdrdm", 12),
    ("lrcpc", 15),
    ("dcpop", 16),
    ("asimddp", 20),
];

/// The value of `AT_HWCAP`.
pub const HWCAP: u64 = {
    let (mut bits, mut features) = (0, FEATURES);
    while let [(_, bit), rest @ ..] = features {
        (bits, features) = (bits | 1 << *bit, rest);
    }
    bits
};
/// The value of `AT_HWCAP2`.
pub const HWCAP2: u64 = 0;

/// The cache type register: 64-byte lines, and IDC but not DIC, so that a program which writes code skips cleaning
/// the data cache but does announce the code with `ic ivau`.
pub(super) const CTR_EL0: u64 = 0x9444_c004;
/// The size of the block that `dc zva` clears, as the logarithm of a number of words.
pub(super) const DCZID_EL0: u64 = CACHE_LINE.ilog2() as u64 - 2;

/// The ID register `s3_0_c0_c<crm>_<op2>` as Linux shows it to a program, which is with a fixed value in each field
/// that it hides. `None` if reading it is undefined.
pub fn id_register(crm: u32, op2: u32) -> Option<u64> {
    Some(match (crm, op2) {
        (0, 0) => MIDR,
        // MPIDR_EL1 and REVIDR_EL1.
        (0, 5) => 1 << 31,
        (0, 6) => 0,
        // ID_AA64PFR0_EL1: floating point and Advanced SIMD with half precision; AArch64 only.
        (4, 0) => 0x0011_0011,
        // ID_AA64DFR0_EL1: Armv8.0 debugging.
        (5, 0) => 6,
        // ID_AA64ISAR0_EL1: dot product, RDM, atomics, CRC32, SHA-256, SHA-1, and AES with PMULL.
        (6, 0) => 0x0000_1000_1021_1120,
        // ID_AA64ISAR1_EL1: RCpc and `dc cvap`.
        (6, 1) => 0x0010_0001,
        // ID_AA64MMFR0_EL1: the page sizes are hidden.
        (7, 0) => 0xff00_0000,
        (4..=7, _) => 0,
        _ => return None,
    })
}
