//! The types that can pass between host and guest.

/// How a value is passed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Word,
    Long,
    Single,
    Double,
}

/// What the public traits are made of. It cannot be named outside, so they cannot be implemented there.
pub mod sealed {
    use super::Kind;

    pub trait Value: Copy {
        const KIND: Kind;
        fn to_bits(self) -> u64;
        fn from_bits(bits: u64) -> Self;
    }

    pub trait Values: Sized {
        const KINDS: &[Kind];
        fn put<E>(self, sink: impl FnMut(Kind, u64) -> Result<(), E>) -> Result<(), E>;
        fn get<E>(source: impl FnMut(Kind) -> Result<u64, E>) -> Result<Self, E>;
    }
}

/// An integer of up to 64 bits, `bool`, `f32` or `f64`. A pointer is a `u64`, or a `u32` on i386.
pub trait Value: sealed::Value {}
/// The arguments of a function: `()`, one [`Value`], or a tuple of up to twelve.
pub trait Arguments: sealed::Values {}
/// The result of a function: `()` or one [`Value`].
pub trait Returns: sealed::Values {}

macro_rules! values {
    ($($($type:ty),+: $kind:ident, |$value:ident| $to_bits:expr, |$bits:ident| $from_bits:expr;)*) => {$($(
        impl sealed::Value for $type {
            const KIND: Kind = Kind::$kind;

            #[inline]
            #[allow(clippy::unnecessary_cast, reason = "one row serves several types")]
            fn to_bits(self) -> u64 {
                let $value = self;
                $to_bits
            }

            #[inline]
            fn from_bits($bits: u64) -> Self {
                $from_bits
            }
        }
        impl Value for $type {}
    )+)*};
}

values! {
    i8, u8, i16, u16, i32, u32: Word, |value| (value as u32).into(), |bits| bits as _;
    i64, u64: Long, |value| value as u64, |bits| bits as _;
    bool: Word, |value| value.into(), |bits| bits as u8 != 0;
    f32: Single, |value| f32::to_bits(value).into(), |bits| f32::from_bits(bits as u32);
    f64: Double, |value| f64::to_bits(value), |bits| f64::from_bits(bits);
}

impl<V: Value> sealed::Values for V {
    const KINDS: &[Kind] = &[V::KIND];

    #[inline(always)]
    fn put<E>(self, mut sink: impl FnMut(Kind, u64) -> Result<(), E>) -> Result<(), E> {
        sink(V::KIND, self.to_bits())
    }

    #[inline(always)]
    fn get<E>(mut source: impl FnMut(Kind) -> Result<u64, E>) -> Result<Self, E> {
        source(V::KIND).map(V::from_bits)
    }
}

impl<V: Value> Arguments for V {}
impl<V: Value> Returns for V {}
impl Returns for () {}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => { tuples!(@one $first $($rest)*); tuples!($($rest)*); };
    (@one $($name:ident)*) => {
        #[allow(non_snake_case, unused_mut, unused_variables, reason = "the types name the fields, and may be none")]
        impl<$($name: Value),*> sealed::Values for ($($name,)*) {
            const KINDS: &[Kind] = &[$($name::KIND),*];

            #[inline(always)]
            fn put<E>(self, mut sink: impl FnMut(Kind, u64) -> Result<(), E>) -> Result<(), E> {
                let ($($name,)*) = self;
                $(sink($name::KIND, $name.to_bits())?;)*
                Ok(())
            }

            #[inline(always)]
            fn get<E>(mut source: impl FnMut(Kind) -> Result<u64, E>) -> Result<Self, E> {
                Ok(($($name::from_bits(source($name::KIND)?),)*))
            }
        }
        impl<$($name: Value),*> Arguments for ($($name,)*) {}
    };
}

tuples!(A B C D F G H I J K L M);
