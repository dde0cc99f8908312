//! What a call's pointers lead to, as text. Anything that cannot be read is left as an address.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::value;
use crate::elf::Isa;
use crate::host::Sysno;
use crate::kernel::table::{Argument, Field, Kind, Names, Request, Size, Structure};
use crate::linux::{read_path, read_some};
use crate::tools::Escaped;

/// How much is shown of a buffer, and of an array. Paths and other strings are shown whole.
const SHOWN_BYTES: u64 = 32;
const SHOWN_ELEMENTS: u64 = 8;
const SHOWN_STRINGS: u64 = 32;
/// A structure with more fields is shown by the most telling ones.
const SHOWN_FIELDS: usize = 8;
const TELLING_FIELDS: [&str; 10] =
    ["st_mode", "st_size", "f_type", "f_bsize", "key", "mode", "ru_maxrss", "modes", "uptime", "totalram"];

fn read(address: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    (address != 0 && read_some(address, &mut bytes) == bytes.len()).then_some(bytes)
}

fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", Escaped(bytes).to_string().replace('"', "\\\""))
}

fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

fn string(address: u64) -> Option<String> {
    read_path(address).ok().map(|string| quoted(string.as_bytes()))
}

fn buffer(address: u64, length: u64) -> Option<String> {
    Some(quoted(&read(address, length.min(SHOWN_BYTES))?) + if length > SHOWN_BYTES { "..." } else { "" })
}

fn list(elements: impl Iterator<Item = Option<String>>, is_cut: bool) -> Option<String> {
    let elements: Option<Vec<_>> = elements.chain(is_cut.then(|| Some("...".into()))).collect();
    Some(format!("[{}]", elements?.join(", ")))
}

fn field(isa: Isa, field: &Field, bytes: &[u8]) -> String {
    let kind = match field.kind {
        Kind::Text(_) => return quoted(until_zero(bytes)),
        _ if let Some(names) = field.names => Argument::Named(names),
        Kind::Pointer => Argument::Address,
        kind if kind.is_signed() => Argument::Long,
        _ => Argument::Length,
    };
    match field.kind.read(bytes) {
        u64::MAX if field.name.as_str().starts_with("rlim_") => "RLIM_INFINITY".into(),
        value => value::describe(isa, kind, value),
    }
}

/// A structure in an ABI's layout.
pub fn structure(isa: Isa, structure: Structure, bytes: &[u8]) -> String {
    let view = structure.holding(bytes).view(isa);
    let text = |it: &Field| field(isa, it, &bytes[view.place(it)]);
    match view.fields() {
        [set] if set.names == Some(Names::SignalSet) => text(set),
        fields if fields.len() == 1 || structure == Structure::DescriptorPair => {
            format!("[{}]", fields.iter().map(text).collect::<Vec<_>>().join(", "))
        }
        fields => {
            let is_shown = |it: &&Field| match it.kind {
                Kind::Bytes(_) => false,
                _ => fields.len() <= SHOWN_FIELDS || TELLING_FIELDS.contains(&it.name.as_str()),
            };
            let mut parts: Vec<_> =
                fields.iter().filter(is_shown).map(|it| format!("{}={}", it.name.as_str(), text(it))).collect();
            parts.extend((parts.len() < fields.len()).then(|| "...".into()));
            format!("{{{}}}", parts.join(", "))
        }
    }
}

/// The first elements of an array, each as its bytes.
fn elements(isa: Isa, structure: Structure, address: u64, count: u64) -> impl Iterator<Item = Option<Vec<u8>>> {
    let size = structure.view(isa).size() as u64;
    (0..count.min(SHOWN_ELEMENTS)).map(move |index| read(address.wrapping_add(index * size), size))
}

/// The numbers in a structure's fields.
fn numbers<const COUNT: usize>(isa: Isa, structure: Structure, bytes: &[u8]) -> [u64; COUNT] {
    let view = structure.view(isa);
    std::array::from_fn(|index| view.fields()[index].kind.read(&bytes[view.place(&view.fields()[index])]))
}

/// Buffers, of which only the first `filled` bytes in all mean anything.
fn vectors(isa: Isa, address: u64, count: u64, mut filled: u64) -> Option<String> {
    let pieces = elements(isa, Structure::Vector, address, count).map(|bytes| {
        let [start, length] = numbers(isa, Structure::Vector, &bytes?);
        let used = length.min(filled);
        filled -= used;
        let contents = buffer(start, used).unwrap_or_else(|| value::describe(isa, Argument::Address, start));
        Some(format!("{{iov_base={contents}, iov_len={length}}}"))
    });
    list(pieces, count > SHOWN_ELEMENTS)
}

fn socket_address(isa: Isa, address: u64, length: u64) -> Option<String> {
    let bytes = read(address, u64::from(length as u32).min(size_of::<libc::sockaddr_storage>() as u64))?;
    let (&family, rest) = bytes.split_first_chunk()?;
    let family = u16::from_le_bytes(family);
    let port = || rest.first_chunk().copied().map(u16::from_be_bytes);
    let details = match family.into() {
        libc::AF_UNIX if let [0, name @ ..] = rest => format!(", @{}", quoted(name)),
        libc::AF_UNIX => format!(", {}", quoted(until_zero(rest))),
        libc::AF_INET => format!(", {}:{}", Ipv4Addr::from(*rest.get(2..)?.first_chunk::<4>()?), port()?),
        libc::AF_INET6 => format!(", [{}]:{}", Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?), port()?),
        _ => String::new(),
    };
    Some(format!("{{{}{details}}}", value::describe(isa, Argument::Named(Names::Family), family.into())))
}

fn message(isa: Isa, address: u64, filled: u64) -> Option<String> {
    let header = read(address, Structure::Message.view(isa).size() as u64)?;
    let [name, name_length, pieces, count, _, control_length, flags] = numbers(isa, Structure::Message, &header);
    let plain = |address| value::describe(isa, Argument::Address, address);
    Some(format!(
        "{{msg_name={}, msg_iov={}, msg_controllen={control_length}, msg_flags={}}}",
        socket_address(isa, name, name_length).unwrap_or_else(|| plain(name)),
        vectors(isa, pieces, count, filled).unwrap_or_else(|| plain(pieces)),
        value::describe(isa, Argument::Named(Names::Message), flags),
    ))
}

fn strings(isa: Isa, address: u64) -> Option<String> {
    let size = isa.word_size() as u64;
    let pointer = |index| read(address.wrapping_add(index * size), size).map(|bytes| Kind::Pointer.read(&bytes));
    let count = (0..=SHOWN_STRINGS).take_while(|&index| pointer(index) != Some(0)).count() as u64;
    let element = |index| pointer(index).map(|at| string(at).unwrap_or_else(|| format!("{at:#x}")));
    list((0..count.min(SHOWN_STRINGS)).map(element), count > SHOWN_STRINGS)
}

/// What argument `index` points to. What the kernel writes is shown only with the `result` of a call that succeeded.
pub fn describe(request: &Request, index: usize, argument: Argument, result: Option<u64>) -> Option<String> {
    let (isa, address) = (request.isa, Some(request.arguments[index]).filter(|&address| address != 0)?);
    let number = request.row.ok()?.number;
    let other = |position: u8| request.arguments[usize::from(position)];
    let (size, filled) = match argument {
        Argument::Path(_) | Argument::Text => return string(address),
        // The environment comes second. It is long, and may hold secrets.
        Argument::Texts if request.row.ok()?.arguments[index - 1] != argument => return strings(isa, address),
        Argument::Update(Size::Counted { .. }) => return None,
        Argument::Input(size) | Argument::Update(size) => (size, u64::MAX),
        // These write nothing if they succeed, or if they find no child.
        Argument::Output(_) if matches!(number, Sysno::nanosleep | Sysno::clock_nanosleep | Sysno::clone) => {
            return None;
        }
        Argument::Output(_) if number == Sysno::wait4 && result == Some(0) => return None,
        Argument::Output(size) => (size, result?),
        _ => return None,
    };
    let array = |of: Structure, count: u64| {
        list(elements(isa, of, address, count).map(|bytes| Some(structure(isa, of, &bytes?))), count > SHOWN_ELEMENTS)
    };
    match size {
        Size::Counted { .. } if number == Sysno::getcwd => string(address),
        Size::Counted { argument, each: 1 } => buffer(address, other(argument).min(filled)),
        Size::One(of) => Some(structure(isa, of, &elements(isa, of, address, 1).next()??)),
        Size::Many(of, count) => array(of, (other(count) as u32).into()),
        Size::Results(of, count) => array(of, other(count).min(filled)),
        // These are addresses in another process.
        Size::Vectors(count @ 4) if number == Sysno::process_vm_writev => array(Structure::Vector, other(count)),
        Size::Vectors(count) => vectors(isa, address, other(count), filled),
        Size::Message => message(isa, address, filled),
        Size::SocketAddress if result.is_none() => socket_address(isa, address, request.arguments[index + 1]),
        Size::SocketAddress => socket_address(isa, address, Kind::U32.read(&read(request.arguments[index + 1], 4)?)),
        Size::Bits(count @ 0) => {
            let count = u64::from(other(count) as u32).min(libc::FD_SETSIZE as u64);
            let set = read(address, count.div_ceil(8))?;
            let members = (0..count as usize).filter(|member| set[member / 8] >> (member % 8) & 1 != 0);
            list(members.map(|member| Some(member.to_string())), false)
        }
        _ => None,
    }
}
