//! Moves between vector registers, general registers and memory, whole or by lanes.

use iced_x86::Mnemonic::*;

use super::{Lifted, Lifter, Packed};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Int, Vector};
use crate::guest::x86::X86;
use crate::guest::x86::state::{RDI, UPPER_HALVES};

impl Lifter<'_, '_> {
    pub(super) fn vector_transfer(&self) -> Lifted {
        match self.mnemonic {
            Movaps | Vmovaps | Movapd | Vmovapd | Movups | Vmovups | Movupd | Vmovupd | Movdqa | Vmovdqa | Movdqu
            | Vmovdqu | Movntps | Vmovntps | Movntpd | Vmovntpd | Movntdq | Vmovntdq | Movntdqa | Vmovntdqa | Lddqu
            | Vlddqu | Movq2dq | Movdq2q => self.write_packed(self.packed(1)),
            Movd | Vmovd => self.move_low(I32),
            Movq | Vmovq | Movntq => self.move_low(I64),
            Movss | Vmovss | Movsd | Vmovsd if self.is_memory(0) || self.is_memory(1) => self.write_packed(self.low(1)),
            Movss | Vmovss => self.binary(&|a, b| self.merge_scalar(F32, a, b)),
            Movsd | Vmovsd => self.binary(&|a, b| self.merge_scalar(F64, a, b)),
            Movlps | Vmovlps | Movlpd | Vmovlpd if self.is_memory(0) => self.write_packed(self.low(1)),
            Movlps | Vmovlps | Movlpd | Vmovlpd => self.binary(&|a, b| self.merge_scalar(F64, a, b)),
            Movhps | Vmovhps | Movhpd | Vmovhpd if self.is_memory(0) => self.unary(&|a| self.zip_high(I64x2, a, a)),
            Movhps | Vmovhps | Movhpd | Vmovhpd | Movlhps | Vmovlhps => self.binary(&|a, b| self.zip_low(I64x2, a, b)),
            Movhlps | Vmovhlps => self.binary(&|a, b| self.zip_high(I64x2, b, a)),

            Pmovmskb | Vpmovmskb => self.move_signs(I8x16),
            Movmskps | Vmovmskps => self.move_signs(I32x4),
            Movmskpd | Vmovmskpd => self.move_signs(I64x2),
            Pextrb | Vpextrb => self.extract_to_general(I8x16),
            Pextrw | Vpextrw => self.extract_to_general(I16x8),
            Pextrd | Vpextrd | Extractps | Vextractps => self.extract_to_general(I32x4),
            Pextrq | Vpextrq => self.extract_to_general(I64x2),
            Pinsrb | Vpinsrb => self.insert_from_general(I8x16),
            Pinsrw | Vpinsrw => self.insert_from_general(I16x8),
            Pinsrd | Vpinsrd => self.insert_from_general(I32x4),
            Pinsrq | Vpinsrq => self.insert_from_general(I64x2),

            Vpbroadcastb => self.broadcast(I8x16),
            Vpbroadcastw => self.broadcast(I16x8),
            Vpbroadcastd | Vbroadcastss => self.broadcast(I32x4),
            Vpbroadcastq | Vbroadcastsd => self.broadcast(I64x2),
            Vbroadcastf128 | Vbroadcasti128 => self.unary(&|a| a),
            Vextractf128 | Vextracti128 => self.write_packed(self.packed(1).half(self.imm8() & 1)),
            Vinsertf128 | Vinserti128 => self.binary_by_half(&|a, b, half| if half == self.imm8() & 1 { b } else { a }),
            Vzeroupper => self.clear_registers(UPPER_HALVES),
            Vzeroall => [0, UPPER_HALVES].into_iter().for_each(|first| self.clear_registers(first)),
            Emms => self.mmx_empty(),

            Vmaskmovps | Vpmaskmovd => self.move_masked(I32x4),
            Vmaskmovpd | Vpmaskmovq => self.move_masked(I64x2),
            Maskmovq | Maskmovdqu | Vmaskmovdqu => {
                self.store_masked(I8x16, self.address_of(self.implicit_address(RDI)), self.low(2), self.low(1));
            }
            Vpgatherdd | Vgatherdps => self.gather(I32x4, I32x4),
            Vpgatherdq | Vgatherdpd => self.gather(I64x2, I32x4),
            Vpgatherqd | Vgatherqps => self.gather(I32x4, I64x2),
            Vpgatherqq | Vgatherqpd => self.gather(I64x2, I64x2),
            _ => return None,
        }
        Some(())
    }

    /// `movd` and `movq`.
    fn move_low(&self, ty: Type) {
        let (to, from) = (self.instruction.op0_register(), self.instruction.op1_register());
        if to.is_gpr() {
            self.write(0, self.extract_lane(ty.int_lanes(), self.low(1), 0));
        } else if from.is_gpr() {
            self.write_packed(self.vector_from_int(ty, self.read(1)));
        } else if to.is_xmm() && from.is_xmm() {
            self.write_packed(self.keep_low(ty, self.low(1)));
        } else {
            if self.is_memory(0) && from.is_mm() {
                self.probe_store(self.address_of(self.address()), ty.bytes());
            }
            self.write_packed(self.low(1));
        }
    }

    fn move_signs(&self, ty: Type) {
        let Packed { low, high } = self.packed(1);
        let signs = self.sign_mask(ty, low);
        let with_high = |high| self.or(I32, signs, self.shift_left(I32, self.sign_mask(ty, high), ty.lanes()));
        self.write(0, high.map_or(signs, with_high));
    }

    /// The lane of a register operand that the immediate names.
    fn chosen_lane(&self, ty: Type, operand: u32) -> usize {
        usize::from(self.imm8()) % (self.operand_bytes(operand) / ty.lane().bytes() as usize)
    }

    fn extract_to_general(&self, ty: Type) {
        self.write(0, self.extract_lane(ty, self.low(1), self.chosen_lane(ty, 1)));
    }

    fn insert_from_general(&self, ty: Type) {
        let value = self.read(self.first_source() + 1);
        self.write_packed(self.insert_lane(ty, self.low(self.first_source()), value, self.chosen_lane(ty, 0)));
    }

    fn broadcast(&self, ty: Type) {
        let value = self.splat_lane(ty, self.low(1), 0);
        self.each_half(&|_| value);
    }

    fn clear_registers(&self, first: usize) {
        let count = if self.mode == X86::Long { 16 } else { 8 };
        (first..first + count).for_each(|register| self.set_vector(register, 0_u128));
    }

    fn move_masked(&self, ty: Type) {
        let (address, mask) = (self.address(), self.packed(1));
        let half_address = |half: u8| self.address_of(address.plus(16 * i64::from(half)));
        if self.is_register(0) {
            return self.each_half(&|half| self.load_masked(ty, half_address(half), mask.half(half)));
        }
        let value = self.packed(2);
        for half in 0..=u8::from(value.high.is_some()) {
            self.store_masked(ty, half_address(half), mask.half(half), value.half(half));
        }
    }

    /// A gather. Each element updates the destination and the mask, so that a fault resumes where it left off.
    fn gather(&self, ty: Type, index_type: Type) {
        let number = |operand| self.instruction.op_register(operand).number();
        let (destination, mask, indices) = (number(0), number(2), self.instruction.memory_index());
        let count =
            (self.operand_bytes(0) as u32 / ty.lane().bytes()).min(indices.size() as u32 / index_type.lane().bytes());
        let locate = |ty: Type, element: u32| ((element / ty.lanes()) as usize * UPPER_HALVES, element % ty.lanes());
        for element in 0..count {
            let (half, lane) = locate(index_type, element);
            let index = self.extract_lane(index_type, self.get_vector(indices.number() + half), lane);
            let index = if index_type == I32x4 { self.sign_extend(I64, I32, index) } else { index };
            let address: Int = self.address_of(self.in_segment(self.offset_with_index(index)));

            let (half, lane) = locate(ty, element);
            let only = u128::from(ty.mask()) << (lane * ty.lane_bits());
            let (pending, old): (Vector, Vector) = (self.get_vector(mask + half), self.get_vector(destination + half));
            let chosen = self.vector_and(pending, only);
            let loaded = self.load_masked(ty, self.sub(I64, address, lane * ty.lane().bytes()), chosen);
            self.set_vector(destination + half, self.blend_by_sign(ty, old, loaded, chosen));
            self.set_vector(mask + half, self.vector_and(pending, !only));
        }
        let bytes = count * ty.lane().bytes();
        let low = self.get_vector(destination);
        let high = (bytes == 32).then(|| self.get_vector(destination + UPPER_HALVES));
        self.write_packed(Packed { low: if bytes == 8 { self.keep_low(I64, low) } else { low }, high });
        self.write_vector_register(mask, self.vector(0).into());
    }
}
