//! Random contents for what only x86 has, beside those that every ISA uses.

use fastrand::Rng;
use iced_x86::MemorySize;
use weft_translator::cpu::X87State;

pub use crate::support::values::*;

/// The flavor of a memory operand.
pub fn flavor_of(size: MemorySize) -> Option<Flavor> {
    Some(match size.element_type() {
        MemorySize::Float16 => HALF,
        MemorySize::Float32 => SINGLE,
        MemorySize::Float64 => DOUBLE,
        MemorySize::Float80 => Flavor::Extended,
        _ if matches!(size.element_size(), 1 | 2 | 4 | 8) => Flavor::Integer(8 * size.element_size() as u32),
        _ => return None,
    })
}

/// MXCSR, with any rounding mode, DAZ and FTZ, and now and then with exceptions unmasked.
pub fn mxcsr(rng: &mut Rng) -> u32 {
    let masks = if one_in(rng, 10) { rng.u32(..) & 0x1f80 } else { 0x1f80 };
    let sticky = if one_in(rng, 4) { rng.u32(..0x40) } else { 0 };
    masks | sticky | if one_in(rng, 3) { 0 } else { rng.u32(..) & 0xe040 }
}

/// The x87 unit, with a few values on its stack. MMX values are of `flavor`.
pub fn x87(rng: &mut Rng, flavor: Flavor) -> X87State {
    const RESERVED_CONTROL_BIT: u16 = 0x40;
    const PENDING: u16 = 0x8080;
    let masks = if one_in(rng, 10) { rng.u16(..0x40) } else { 0x3f };
    let control = masks | RESERVED_CONTROL_BIT | pick(rng, &[0, 2, 3, 3]) << 8 | rng.u16(..4) << 10;
    let (top, sticky) = (rng.u16(..8), if one_in(rng, 4) { rng.u16(..0x40) } else { 0 });
    let status = sticky | top << 11 | rng.u16(..) & 0x4700 | if sticky & !masks == 0 { 0 } else { PENDING };
    let in_use = if one_in(rng, 8) { rng.u8(..) } else { (0xff_u8 >> rng.u32(..6)).rotate_left(top.into()) };
    let mut image = [0; 160];
    image[..2].copy_from_slice(&control.to_le_bytes());
    image[2..4].copy_from_slice(&status.to_le_bytes());
    image[4] = in_use;
    for register in image[32..].as_chunks_mut::<16>().0 {
        register[..10].copy_from_slice(&flavor.vector(rng).to_le_bytes()[..10]);
    }
    X87State(image)
}
