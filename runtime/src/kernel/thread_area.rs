//! The segments in which an i386 thread keeps its own data.

use bytemuck::{Pod, Zeroable};
use weft_translator::Cpu;
use weft_translator::guest::x86::state::{self, FIRST_THREAD_AREA, THREAD_AREA_BASES, THREAD_AREA_DETAILS};

use super::{Errno, Outcome};

/// `struct user_desc`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadArea {
    pub number: i32,
    base: u32,
    limit: u32,
    flags: u32,
}

const AREAS: usize = 3;
const IS_32_BIT: u32 = 1;
const IS_CODE: u32 = 4;
const NOT_PRESENT: u32 = 0x20;
/// The flags of an area that is not in use: read-only, and not present.
const UNUSED: u32 = 0x28;

impl ThreadArea {
    /// Which of the thread's areas it is.
    fn position(&self) -> Outcome<usize> {
        Some((self.number as usize).wrapping_sub(FIRST_THREAD_AREA as usize))
            .filter(|&it| it < AREAS)
            .ok_or(Errno::EINVAL)
    }

    /// What [`THREAD_AREA_DETAILS`] holds for it, which is zero for an area that is not in use.
    fn details(&self) -> Outcome {
        match self.flags & 0x7f {
            0 | UNUSED if (self.base, self.limit) == (0, 0) => Ok(0),
            flags if flags & (IS_32_BIT | IS_CODE | NOT_PRESENT) != IS_32_BIT => Err(Errno::EINVAL),
            flags => Ok(u64::from(flags) << 32 | u64::from(self.limit & 0xf_ffff)),
        }
    }

    /// Defines the segment as `set_thread_area` does, which picks a free one if the number is -1.
    pub fn set(&mut self, cpu: &mut Cpu) -> Outcome<()> {
        self.details()?;
        if self.number == -1 {
            let free = cpu.ints[THREAD_AREA_DETAILS..][..AREAS].iter().position(|&details| details == 0);
            self.number = FIRST_THREAD_AREA as i32 + free.ok_or(Errno::ESRCH)? as i32;
        }
        self.install(cpu)
    }

    /// The segment that has this number.
    pub fn get(cpu: &Cpu, number: i32) -> Outcome<Self> {
        let position = Self { number, ..Self::zeroed() }.position()?;
        let (base, details) = (cpu.ints[THREAD_AREA_BASES + position] as u32, cpu.ints[THREAD_AREA_DETAILS + position]);
        Ok(Self {
            number,
            base,
            limit: details as u32,
            flags: if details == 0 { UNUSED } else { (details >> 32) as u32 },
        })
    }

    /// Defines the segment, also for a segment register that already selects it.
    pub fn install(&self, cpu: &mut Cpu) -> Outcome<()> {
        let (details, position) = (self.details()?, self.position()?);
        cpu.ints[THREAD_AREA_DETAILS + position] = details;
        cpu.ints[THREAD_AREA_BASES + position] = self.base.into();
        state::reload_thread_segments(cpu);
        Ok(())
    }
}
