//! One entry of a trace, with every name looked up. Its JSON form follows from these types.

use std::fmt;

use serde::{Serialize, Serializer};

use super::cost::{Cost, Total};
use super::{Place, SourceLine};

/// An address or a register. JSON has it as a string, since many readers keep only 53 bits of a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hex(pub u64);

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:#x}", self.0))
    }
}

impl fmt::Display for Hex {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::LowerHex::fmt(&self.0, out)
    }
}

/// A guest address, and where it is.
#[derive(Clone, Debug, Serialize)]
pub struct Location {
    pub address: Hex,
    #[serde(flatten, serialize_with = "place_fields")]
    pub place: Place,
}

fn place_fields<S: Serializer>(place: &Place, serializer: S) -> Result<S::Ok, S::Error> {
    use serde::ser::SerializeMap;
    let mut map = serializer.serialize_map(None)?;
    for (known, [name_key, offset_key]) in
        [(&place.file, ["file", "file_offset"]), (&place.function, ["symbol", "symbol_offset"])]
    {
        if let Some((name, offset)) = known {
            map.serialize_entry(name_key, name)?;
            map.serialize_entry(offset_key, offset)?;
        }
    }
    map.end()
}

/// The thread that an entry comes from. Both are numbered in the order of their creation, so that runs agree.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Origin<'a> {
    /// `1`, or the parent's with a dot and a number after it.
    pub process: &'a str,
    pub thread: u32,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Record {
    Program {
        file: String,
        isa: &'static str,
        engine: &'static str,
    },
    Map(Mapping),
    Protect(Mapping),
    Unmap(Mapping),
    Block(Listing),
    Region(Listing),
    Link {
        from: Location,
        to: Location,
        host_address: Hex,
    },
    Invalidate {
        #[serde(flatten)]
        start: Location,
        host_address: Hex,
        cause: &'static str,
    },
    Flush,
    Exec {
        #[serde(flatten)]
        start: Location,
        #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_map")]
        registers: Vec<(String, Hex)>,
    },
    Note {
        text: &'static str,
    },
}

fn as_map<S: Serializer>(pairs: &[(String, Hex)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

/// A range of the guest's memory.
#[derive(Serialize)]
pub struct Mapping {
    pub start: Hex,
    pub end: Hex,
    /// Such as `r-x`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permissions: Option<String>,
    /// A path, or a name in brackets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_offset: Option<u64>,
}

/// A translation.
#[derive(Serialize)]
pub struct Listing {
    #[serde(flatten)]
    pub start: Location,
    pub entered_by: &'static str,
    pub instruction_count: usize,
    pub guest_bytes: usize,
    pub host_address: Hex,
    pub host_bytes: usize,
    pub instructions: Vec<Item>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Total>,
}

/// A guest instruction, or host code that stands for none.
#[derive(Default, Serialize)]
pub struct Item {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceLine>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bytecode: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_address: Option<Hex>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exits: Vec<Way>,
}

/// An exit, and how it is chained.
#[derive(Serialize)]
#[serde(tag = "chain", rename_all = "snake_case")]
pub enum Way {
    Linked { to: Location, host_address: Hex },
    Unlinked { to: Location },
    Indirect,
    Return,
    Trap { trap: &'static str },
    Recheck,
    Dispatcher,
}

impl Record {
    pub(super) fn write_json(&self, origin: Option<Origin<'_>>, out: &mut String) {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            record: &'a Record,
            #[serde(flatten)]
            origin: Option<Origin<'a>>,
        }
        *out += &serde_json::to_string(&Line { record: self, origin }).expect("every key is a string");
        out.push('\n');
    }
}
