//! Messages, control messages and socket options with 32-bit words.

use bytemuck::{Pod, Zeroable};
use libc::{MSG_CTRUNC, SOL_SOCKET};

use super::Call;
use crate::elf::Isa;
use crate::host::{Errno, Outcome, Sysno, address_of, address_of_mut, system_call};
use crate::kernel::table::{Size, Structure};
use crate::linux::syscall::convert::Staged;
use crate::linux::{Thread, user};

/// The host's `mmsghdr`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    name: u64,
    name_length: [u32; 2],
    vectors: u64,
    vector_count: u64,
    control: u64,
    control_length: u64,
    flags: [u32; 2],
    length: [u32; 2],
}

const MAX_VECTORS: u64 = 1024;
/// The kernel allows a socket far less than this for control messages.
const MAX_CONTROL: u64 = 1 << 20;
/// The sizes of a `cmsghdr`.
const CONTROL_HEADER: usize = 12;
const HOST_CONTROL_HEADER: usize = 16;

/// One message as the guest describes it, and what the host is given in place of its parts.
struct Message {
    guest: Header,
    vectors: Staged,
    control: Vec<u8>,
}

impl Message {
    fn read(structure: Structure, address: u64, receives: bool) -> Outcome<Self> {
        let mut guest = Header::zeroed();
        let mut bytes = vec![0; structure.view(Isa::I386).size()];
        user::read_bytes(address, &mut bytes)?;
        structure.to_host(Isa::I386, &bytes, bytemuck::bytes_of_mut(&mut guest));
        if guest.vector_count > MAX_VECTORS {
            return Err(Errno::EMSGSIZE);
        }
        let control = match guest.control_length {
            0 => Vec::new(),
            // The host's form of any control message is less than twice as long.
            length if receives => vec![0; 2 * length.min(MAX_CONTROL) as usize + HOST_CONTROL_HEADER],
            MAX_CONTROL.. => return Err(Errno::ENOBUFS),
            length => widen_control(guest.control, length as usize)?,
        };
        let vectors = Staged::read(Isa::I386, Structure::Vector, guest.vectors, guest.vector_count as usize)?;
        Ok(Self { guest, vectors, control })
    }

    fn for_host(&mut self) -> Header {
        let (control, control_length) = (self.control.as_mut_ptr() as u64, self.control.len() as u64);
        let control = if control_length == 0 { 0 } else { control };
        Header { vectors: self.vectors.host_address(), control, control_length, ..self.guest }
    }

    /// The guest's header after a message has been received, with its control messages written.
    fn received(&self, thread: &Thread, host: &Header) -> Outcome<Header> {
        let room = if self.guest.control == 0 { 0 } else { self.guest.control_length as usize };
        let (control, is_cut) = narrow_control(&self.control[..host.control_length as usize], room);
        thread.write_bytes(self.guest.control, &control)?;
        let flags = [host.flags[0] | if is_cut { MSG_CTRUNC as u32 } else { 0 }, 0];
        Ok(Header { name_length: host.name_length, control_length: control.len() as u64, flags, ..self.guest })
    }
}

fn widen_control(address: u64, length: usize) -> Outcome<Vec<u8>> {
    let (mut guest, mut host) = (vec![0; length], Vec::new());
    user::read_bytes(address, &mut guest)?;
    let mut rest = &guest[..];
    while !rest.is_empty() {
        let size = u32::from_le_bytes(*rest.first_chunk().ok_or(Errno::EINVAL)?) as usize;
        let message = rest.get(..size).filter(|_| size >= CONTROL_HEADER).ok_or(Errno::EINVAL)?;
        host.extend(((size + HOST_CONTROL_HEADER - CONTROL_HEADER) as u64).to_le_bytes());
        host.extend(&message[4..]);
        host.resize(host.len().next_multiple_of(8), 0);
        rest = rest.get(size.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(host)
}

/// As many of the host's control messages as fit `room`, and whether any was cut short.
fn narrow_control(mut host: &[u8], room: usize) -> (Vec<u8>, bool) {
    let (mut guest, mut is_cut) = (Vec::new(), false);
    while let Some(header) = host.first_chunk::<HOST_CONTROL_HEADER>() {
        let [size, _, level, kind]: [i32; 4] = bytemuck::pod_read_unaligned(header);
        let mut data = host.get(HOST_CONTROL_HEADER..size as usize).unwrap_or_default().to_vec();
        host = host.get((size as usize).max(HOST_CONTROL_HEADER).next_multiple_of(8)..).unwrap_or_default();
        let holds_descriptors = (level, kind) == (SOL_SOCKET, libc::SCM_RIGHTS);
        if level == SOL_SOCKET && matches!(kind, libc::SCM_TIMESTAMP | libc::SCM_TIMESTAMPNS | libc::SCM_TIMESTAMPING) {
            data = data.chunks_exact(8).flat_map(|long| &long[..4]).copied().collect();
        }
        let space = (room - guest.len()).checked_sub(CONTROL_HEADER);
        let kept = data.len().min(space.unwrap_or(0) & if holds_descriptors { !3 } else { !0 });
        is_cut |= space.is_none() || kept < data.len();
        for &descriptor in data[kept..].as_chunks().0.iter().filter(|_| holds_descriptors) {
            // SAFETY: the guest never learns of this descriptor.
            let _ = unsafe { system_call(Sysno::close, [u32::from_le_bytes(descriptor).into()]) };
        }
        if space.is_some() && (kept != 0 || !holds_descriptors) {
            guest.extend(bytemuck::bytes_of(&[(CONTROL_HEADER + kept) as i32, level, kind]));
            guest.extend(&data[..kept]);
            guest.resize(guest.len().next_multiple_of(4).min(room), 0);
        }
    }
    (guest, is_cut)
}

/// Sends or receives one message, or several.
pub(super) fn transfer(thread: &mut Thread, call: &mut Call) -> Outcome {
    let receives = matches!(call.row.number, Sysno::recvmsg | Sysno::recvmmsg);
    let is_single = matches!(call.row.number, Sysno::sendmsg | Sysno::recvmsg);
    let (structure, count) = match is_single {
        true => (Structure::Message, 1),
        false => (Structure::CountedMessage, call.arguments[2].min(MAX_VECTORS)),
    };
    let size = structure.view(Isa::I386).size();
    let addresses = (call.arguments[1]..).step_by(size).take(count as usize);
    let mut messages = Vec::new();
    for address in addresses.clone() {
        match Message::read(structure, address, receives) {
            Ok(message) => messages.push(message),
            Err(errno) if messages.is_empty() => return Err(errno),
            Err(_) => break,
        }
    }
    let mut headers: Vec<Header> = messages.iter_mut().map(Message::for_host).collect();
    call.arguments[1] = address_of_mut(&mut headers[..]);
    if !is_single {
        call.arguments[2] = headers.len() as u64;
    }
    let result = Call::handle(thread, call)?;
    let done = if is_single { usize::from(receives) } else { result as usize };
    for ((message, host), address) in messages.iter().zip(&headers).zip(addresses).take(done) {
        let header =
            Header { length: host.length, ..if receives { message.received(thread, host)? } else { message.guest } };
        let mut bytes = vec![0; size];
        structure.to_guest(Isa::I386, bytemuck::bytes_of(&header), &mut bytes)?;
        thread.write_bytes(address, &bytes)?;
    }
    Ok(result)
}

impl Call {
    /// The structure that a socket option is, if it has been converted.
    fn option_structure(&self) -> Option<Structure> {
        match self.row.arguments[3].size() {
            Some(Size::One(structure)) => Some(structure),
            _ => None,
        }
    }

    /// Whether a socket option is an interface's number and then a `sockaddr_storage`, which is aligned as a word.
    fn is_group_option(&self) -> bool {
        let [_, level, option, ..] = self.arguments.map(|argument| argument as i32);
        matches!(level, libc::SOL_IP | libc::SOL_IPV6)
            && (libc::MCAST_JOIN_GROUP..=libc::MCAST_MSFILTER).contains(&option)
    }
}

fn widen_group(address: u64, length: u64) -> Outcome<Vec<u8>> {
    let length = Some(length).filter(|length| (4..MAX_CONTROL).contains(length)).ok_or(Errno::EINVAL)?;
    let mut option = vec![0; length as usize + 4];
    user::read_bytes(address, &mut option[4..])?;
    option.copy_within(4..8, 0);
    Ok(option)
}

pub(super) fn set_option(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [.., address, length, _] = call.arguments;
    let group = call.is_group_option().then(|| widen_group(address, length)).transpose()?;
    if let Some(group) = &group {
        (call.arguments[3], call.arguments[4]) = (address_of(&group[..]), group.len() as u64);
    } else if let Some(structure) = call.option_structure() {
        let excess = i64::from(length as i32) - structure.view(Isa::I386).size() as i64;
        call.arguments[4] = u64::try_from(excess).map_err(|_| Errno::EINVAL)? + structure.host_size() as u64;
    }
    call.pass(thread)
}

pub(super) fn get_option(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [.., address, length_address, _] = call.arguments;
    if !call.is_group_option() && call.option_structure().is_none() {
        return Call::handle(thread, call);
    }
    let mut length: u32 = user::read(length_address)?;
    call.arguments[4] = address_of_mut(&mut length);
    if let Some(structure) = call.option_structure() {
        let size = structure.view(Isa::I386).size() as u32;
        length = (length as i32 >= size as i32).then_some(structure.host_size() as u32).ok_or(Errno::EINVAL)?;
        call.arguments[4] = address_of_mut(&mut length);
        call.pass(thread)?;
        return thread.write(length_address, &size).map(|()| 0);
    }
    let mut group = widen_group(address, length.into())?;
    length = group.len() as u32;
    (call.arguments[3], call.arguments[4]) = (address_of_mut(&mut group[..]), address_of_mut(&mut length));
    call.pass(thread)?;
    let length = (length as usize).clamp(8, group.len());
    thread.write_bytes(address + 4, &group[8..length])?;
    thread.write(length_address, &(length as u32 - 4)).map(|()| 0)
}

/// `SIOCGIFCONF`, whose argument has been converted, and points to an array that has not.
pub(super) fn list_interfaces(thread: &mut Thread, call: &mut Call) -> Outcome {
    let (size, host_size) = (Structure::Interface.view(Isa::I386).size(), Structure::Interface.host_size());
    let request = call.arguments[2];
    let [room, address] = user::read::<[u64; 2]>(request)?;
    let mut list = vec![0_u8; (room as i32).clamp(0, MAX_CONTROL as i32) as usize / size * host_size];
    let mut host = [list.len() as u64, if address == 0 { 0 } else { address_of_mut(&mut list[..]) }];
    call.arguments[2] = address_of_mut(&mut host);
    call.pass(thread)?;
    let count = host[0] as usize / host_size;
    if address != 0 {
        let entries = list.chunks_exact(host_size).take(count).flat_map(|entry| &entry[..size]);
        thread.write_bytes(address, &entries.copied().collect::<Vec<_>>())?;
    }
    thread.write(request, &((count * size) as u64)).map(|()| 0)
}
