//! Conversions between floating-point formats, and to and from integers.

use iced_x86::Mnemonic::*;

use super::{Lifted, Lifter};
use crate::bytecode::Rounding::{self, Current, Zero};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Conversion, Vector};

impl Lifter<'_, '_> {
    pub(super) fn convert(&self) -> Lifted {
        let from_float =
            |ty, from, a: Vector, rest: Vector| self.float_convert(ty, a, rest, Conversion::new(from, Current));
        let from_ints = |ty, a: Vector| self.lanes_to_float(ty, a, a, Conversion::new(I32, Current));
        let to_ints = |ty, rounding, a: Vector| {
            // The x87 unit turns to MMX even if the conversion then traps.
            if self.is_mmx() {
                self.mmx_get(0);
            }
            self.float_to_lanes(ty, a, Conversion::new(I32, rounding))
        };
        match self.mnemonic {
            Cvtsi2ss | Vcvtsi2ss => self.convert_from_general(F32),
            Cvtsi2sd | Vcvtsi2sd => self.convert_from_general(F64),
            Cvtss2si | Vcvtss2si => self.convert_to_general(F32, Current),
            Cvtsd2si | Vcvtsd2si => self.convert_to_general(F64, Current),
            Cvttss2si | Vcvttss2si => self.convert_to_general(F32, Zero),
            Cvttsd2si | Vcvttsd2si => self.convert_to_general(F64, Zero),

            Cvtss2sd | Vcvtss2sd => self.binary(&|rest, a| from_float(F64, F32, a, rest)),
            Cvtsd2ss | Vcvtsd2ss => self.binary(&|rest, a| from_float(F32, F64, a, rest)),
            Cvtps2pd | Vcvtps2pd => self.widening(&|a| from_float(F64x2, F32, a, a)),
            Cvtpd2ps | Vcvtpd2ps => self.narrowing(&|a| from_float(F32x2, F64, a, a)),
            Vcvtph2ps => self.widening(&|a| from_float(F32x4, F16, a, a)),
            Vcvtps2ph => {
                // The conversion sets flags in MXCSR, which a store that faults must not do.
                if self.is_memory(0) {
                    self.probe_store(self.address_of(self.address()), self.memory_bytes());
                }
                self.narrowing(&|a| self.float_convert(F16x4, a, a, Conversion::new(F32, self.immediate_rounding())));
            }

            Cvtdq2ps | Vcvtdq2ps => self.unary(&|a| from_ints(F32x4, a)),
            Cvtdq2pd | Vcvtdq2pd | Cvtpi2pd => self.widening(&|a| from_ints(F64x2, a)),
            Cvtpi2ps => self.binary(&|rest, a| self.merge_scalar(F64, rest, from_ints(F32x2, a))),
            Cvtps2dq | Vcvtps2dq => self.unary(&|a| to_ints(F32x4, Current, a)),
            Cvttps2dq | Vcvttps2dq => self.unary(&|a| to_ints(F32x4, Zero, a)),
            Cvtps2pi => self.unary(&|a| to_ints(F32x2, Current, a)),
            Cvttps2pi => self.unary(&|a| to_ints(F32x2, Zero, a)),
            Cvtpd2dq | Vcvtpd2dq | Cvtpd2pi => self.narrowing(&|a| to_ints(F64x2, Current, a)),
            Cvttpd2dq | Vcvttpd2dq | Cvttpd2pi => self.narrowing(&|a| to_ints(F64x2, Zero, a)),
            _ => return None,
        }
        Some(())
    }

    fn convert_from_general(&self, ty: Type) {
        let source = self.first_source() + 1;
        let conversion = Conversion::new(self.type_of(source), Current);
        self.write_packed(self.int_to_float(ty, self.read(source), self.low(self.first_source()), conversion));
    }

    fn convert_to_general(&self, ty: Type, rounding: Rounding) {
        self.write(0, self.float_to_int(ty, self.low(1), Conversion::new(self.type_of(0), rounding)));
    }

    /// A conversion that makes 128 bits of each 64.
    fn widening(&self, convert: &dyn Fn(Vector) -> Vector) {
        let a = self.low(1);
        self.each_half(&|half| convert(self.bytes_down(a, 8 * u32::from(half))));
    }

    /// A conversion that makes 64 bits of each 128.
    fn narrowing(&self, convert: &dyn Fn(Vector) -> Vector) {
        let a = self.packed(1);
        let low = convert(a.low);
        self.write_packed(a.high.map_or(low, |high| self.zip_low(I64x2, low, convert(high))));
    }
}
