//! The classes of values, and the types that say how an op reads them.

/// The two kinds of storage that a value can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// 64 bits.
    Int,
    /// 128 bits. A scalar float is lane 0.
    Vector,
}

macro_rules! types {
    ($($name:ident $text:literal $lane:ident $lane_bits:literal $lanes:literal,)*) => {
        /// How an op reads its operands. Lane 0 is the least significant.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Type {
            $(#[doc = concat!($lanes, " × ", $lane_bits, " bits.")] $name,)*
        }

        impl Type {
            /// Every type, in the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The name in printed bytecode.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$name => $text,)* }
            }

            /// The scalar type of one lane.
            #[inline]
            pub const fn lane(self) -> Self {
                (const { &[$(Self::$lane),*] })[self as usize]
            }

            /// The width of one lane.
            #[inline]
            pub const fn lane_bits(self) -> u32 {
                (const { &[$($lane_bits as u8),*] })[self as usize] as u32
            }

            /// The number of lanes, which is 1 for a scalar.
            #[inline]
            pub const fn lanes(self) -> u32 {
                (const { &[$($lanes as u8),*] })[self as usize] as u32
            }
        }
    };
}

types! {
    I8 "i8" I8 8 1,
    I16 "i16" I16 16 1,
    I32 "i32" I32 32 1,
    I64 "i64" I64 64 1,
    V128 "v128" V128 128 1,
    I8x16 "i8x16" I8 8 16,
    I16x8 "i16x8" I16 16 8,
    I32x4 "i32x4" I32 32 4,
    I64x2 "i64x2" I64 64 2,
    F16 "f16" F16 16 1,
    F32 "f32" F32 32 1,
    F64 "f64" F64 64 1,
    F16x4 "f16x4" F16 16 4,
    F32x2 "f32x2" F32 32 2,
    F16x8 "f16x8" F16 16 8,
    F32x4 "f32x4" F32 32 4,
    F64x2 "f64x2" F64 64 2,
}

impl Type {
    /// The width of all lanes together.
    #[inline]
    pub const fn bits(self) -> u32 {
        self.lane_bits() * self.lanes()
    }

    /// The size of all lanes together.
    #[inline]
    pub const fn bytes(self) -> u32 {
        self.bits() / 8
    }

    /// All ones in the low [`lane_bits`](Self::lane_bits), or in all 64.
    #[inline]
    pub const fn mask(self) -> u64 {
        u64::MAX >> 64_u32.saturating_sub(self.lane_bits())
    }

    /// The low lane of `value`, read as signed.
    #[inline]
    pub const fn signed(self, value: u64) -> i64 {
        let spare = 64_u32.saturating_sub(self.lane_bits());
        (value << spare) as i64 >> spare
    }

    /// How far an integer shift of this type goes for `count`.
    #[inline]
    pub const fn shift_count(self, count: u64) -> u32 {
        count as u32 & if self.bits() == 64 { 63 } else { 31 }
    }

    /// The integer type of 1, 2, 4 or 8 bytes, or `V128` for any other size.
    pub const fn of_bytes(bytes: usize) -> Self {
        match bytes {
            1 => Self::I8,
            2 => Self::I16,
            4 => Self::I32,
            8 => Self::I64,
            _ => Self::V128,
        }
    }

    /// The 128-bit integer vector whose lanes are as wide as this type's.
    pub const fn int_lanes(self) -> Self {
        match self.lane_bits() {
            8 => Self::I8x16,
            16 => Self::I16x8,
            32 => Self::I32x4,
            _ => Self::I64x2,
        }
    }
}

/// The types that an op allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeSet(u32);

impl TypeSet {
    pub(super) const fn of(mut types: &[Type]) -> Self {
        let mut set = 0;
        while let [first, rest @ ..] = types {
            set |= 1 << *first as u32;
            types = rest;
        }
        Self(set)
    }

    /// Whether `ty` is allowed.
    pub const fn contains(self, ty: Type) -> bool {
        self.0 >> ty as u32 & 1 != 0
    }

    /// Whether the op takes no type. Its `ty` field is then `I64`.
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The allowed types.
    pub fn iter(self) -> impl Iterator<Item = Type> {
        Type::ALL.iter().copied().filter(move |&ty| self.contains(ty))
    }
}
