//! The places in a block's code that hold an address, and how to make them right for another process.

use bytemuck::{Contiguous, Pod, Zeroable};

/// What an address moves with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
#[repr(u8)]
pub(crate) enum Anchor {
    /// The block's guest code.
    Guest,
    /// The cache, with its routines and probe tables.
    Cache,
    /// The block's counters.
    Counters,
}

/// How code holds an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
#[repr(u8)]
pub(crate) enum Form {
    /// In 64 bits.
    Whole,
    /// Negated, in 64 bits.
    Negated,
    /// Divided by eight, in 64 bits.
    Eighth,
    /// In 32 bits, which the processor sign-extends.
    Signed,
    /// In 32 bits, which it zero-extends.
    Unsigned,
    /// As [`Self::Signed`], and negated.
    SignedNegated,
    /// The same, without its low sixteen bits.
    UpperNegated,
    /// Its low 32 bits.
    LowHalf,
    /// Its high 32 bits.
    HighHalf,
    /// As its distance from the end of these 32 bits.
    Relative,
    /// In the cache's pool of constants, at which the cache aims these 32 bits.
    Literal,
    /// Not at all: it is a page whose bytes the block depends on.
    Page,
}

/// An address in a draft's code.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DraftRelocation {
    pub site: u32,
    pub form: Form,
    pub anchor: Anchor,
    pub address: u64,
}

/// Where each [`Anchor`] of one block is, and where its code is.
#[derive(Clone, Copy)]
pub(super) struct Anchors {
    pub addresses: [u64; 3],
    pub code: u64,
}

/// A [`DraftRelocation`] that holds in any process.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Relocation {
    /// From the bottom: 4 bits of form, 2 of anchor and 26 of site.
    head: u32,
    from_anchor: i32,
}

impl Relocation {
    /// It fails if the address is too far from its anchor.
    pub fn new(&DraftRelocation { site, form, anchor, address }: &DraftRelocation, anchors: &Anchors) -> Option<Self> {
        let from_anchor = (address.wrapping_sub(anchors.addresses[anchor as usize]) as i64).try_into().ok()?;
        Some(Self { head: site << 6 | (anchor as u32) << 4 | form as u32, from_anchor })
    }

    pub fn site(self) -> u32 {
        self.head >> 6
    }

    pub fn form(self) -> Form {
        Form::from_integer(self.head as u8 & 15).expect("`new` wrote the word")
    }

    pub fn address(self, anchors: &Anchors) -> u64 {
        anchors.addresses[self.head as usize >> 4 & 3].wrapping_add_signed(self.from_anchor.into())
    }

    /// Writes the address into its block's `code`, unless it does not fit its form.
    #[inline]
    pub fn apply(self, anchors: &Anchors, code: &mut [u8]) -> Option<()> {
        let (address, place) = (self.address(anchors), &mut code[self.site() as usize..]);
        let signed = |value: u64| i32::try_from(value as i64).ok().map(|value| value as u32);
        let mut whole = |value: u64| place.first_chunk_mut().map(|place| *place = value.to_le_bytes());
        let word = match self.form() {
            Form::Whole => return whole(address),
            Form::Negated => return whole(address.wrapping_neg()),
            Form::Eighth => return whole(address / 8),
            Form::Signed => signed(address)?,
            Form::Unsigned => address.try_into().ok()?,
            Form::SignedNegated => signed(address.wrapping_neg())?,
            Form::UpperNegated => signed(((address as i64 >> 16) as u64).wrapping_neg())?,
            Form::LowHalf => address as u32,
            Form::HighHalf => (address >> 32) as u32,
            Form::Relative => signed(address.wrapping_sub(anchors.code + u64::from(self.site()) + 4))?,
            Form::Literal | Form::Page => return Some(()),
        };
        place[..4].copy_from_slice(&word.to_le_bytes());
        Some(())
    }
}
