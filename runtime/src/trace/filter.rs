//! The choice of code that a trace shows.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use super::record::Location;

/// Some guest code. It parses from a function's name, or from `FROM..TO` in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    /// The functions with this name, whatever their parameters, and the parts that a compiler has split from them.
    Function(String),
    /// These addresses.
    Addresses(Range<u64>),
}

/// Text that is not a [`Filter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("give a function's name, or hexadecimal addresses with the lower first, such as 401000..401200")]
pub struct BadFilter;

impl FromStr for Filter {
    type Err = BadFilter;

    fn from_str(text: &str) -> Result<Self, BadFilter> {
        let number =
            |text: &str| u64::from_str_radix(text.trim().to_ascii_lowercase().trim_start_matches("0x"), 16).ok();
        // No name starts with a digit, and the dots of a variadic function come in threes.
        let range = text.split_once("..").filter(|_| !text.contains("..."));
        match range.map(|(from, to)| number(from).zip(number(to))) {
            Some(Some((from, to))) if from < to => Ok(Self::Addresses(from..to)),
            None if text.starts_with(|first: char| !first.is_ascii_digit()) => Ok(Self::Function(text.into())),
            _ => Err(BadFilter),
        }
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function(name) => out.write_str(name),
            Self::Addresses(range) => write!(out, "{:x}..{:x}", range.start, range.end),
        }
    }
}

impl Filter {
    pub(super) fn matches(&self, location: &Location) -> bool {
        match (self, &location.place.function) {
            (Self::Addresses(range), _) => range.contains(&location.address.0),
            (Self::Function(wanted), Some((name, _))) => {
                name.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with(['(', '.']))
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_ranges_are_told_apart() {
        assert_eq!("0X40A000..0x40a010".parse(), Ok(Filter::Addresses(0x40a000..0x40a010)));
        assert_eq!("add..bee".parse(), Ok(Filter::Addresses(0xadd..0xbee)));
        for name in ["add", "main.cold", "log(char const*, ...)"] {
            assert_eq!(name.parse(), Ok(Filter::Function(name.into())));
        }
        for bad in ["", "401000", "20..10", "10..", "main..exit"] {
            assert_eq!(bad.parse::<Filter>(), Err(BadFilter), "{bad}");
        }
    }
}
