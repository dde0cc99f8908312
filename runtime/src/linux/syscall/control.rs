//! Calls that change how a process or its processor behaves.

use weft_translator::guest::x86::state::{FS_BASE, GS_BASE};
use weft_translator::host::x64::extended;

use super::Call;
use crate::host::{Errno, Outcome};
use crate::linux::Thread;

pub(super) fn architecture(thread: &mut Thread, call: &mut Call) -> Outcome {
    const SET_GS: u32 = 0x1001;
    const SET_FS: u32 = 0x1002;
    const GET_FS: u32 = 0x1003;
    const GET_GS: u32 = 0x1004;
    const GET_CPUID: u32 = 0x1011;
    const GET_SUPPORTED_STATE: u32 = 0x1021;
    const GET_PERMITTED_STATE: u32 = 0x1022;
    const REQUEST_STATE: u32 = 0x1023;
    const ADDRESS_LIMIT: u64 = (1 << 47) - 4096;
    let (request, value) = (call.arguments[0] as u32, call.arguments[1]);
    let register = if matches!(request, SET_FS | GET_FS) { FS_BASE } else { GS_BASE };
    match request {
        SET_FS | SET_GS if value >= ADDRESS_LIMIT => return Err(Errno::EPERM),
        SET_FS | SET_GS => thread.vcpu.cpu.ints[register] = value,
        GET_FS | GET_GS => thread.write(value, &thread.vcpu.cpu.ints[register])?,
        GET_SUPPORTED_STATE | GET_PERMITTED_STATE => thread.write(value, &extended::host_components().0)?,
        GET_CPUID => return Ok(1),
        // `cpuid` shows no AMX, shadow stack or address masking, and weft itself runs `cpuid`.
        REQUEST_STATE => return Err(Errno::EOPNOTSUPP),
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

/// V8 takes a key as proof that it may run `rdpkru`, so answer as a kernel does on a processor that has none.
pub(super) fn allocate_key(thread: &mut Thread, call: &mut Call) -> Outcome {
    if thread.process.is_mirrored && thread.process.guest.x86_processor().is_none() {
        call.pass(thread)
    } else {
        Err(Errno::ENOSPC)
    }
}

pub(super) fn process(thread: &mut Thread, call: &mut Call) -> Outcome {
    const SET_SYSCALL_USER_DISPATCH: i32 = 59;
    const SET_TAGGED_ADDRESSES: i32 = 55;
    const GET_TAGGED_ADDRESSES: i32 = 56;
    const GET_AUXV: i32 = 0x4155_5856;
    match call.arguments[0] as i32 {
        // The kernel would judge each call by where weft makes it from.
        SET_SYSCALL_USER_DISPATCH => Err(Errno::EINVAL),
        request @ (SET_TAGGED_ADDRESSES | GET_TAGGED_ADDRESSES)
            if thread.process.abi.guest_for_wild_addresses().is_some() =>
        {
            match (request, &call.arguments[1..5]) {
                (GET_TAGGED_ADDRESSES, [0, 0, 0, 0]) => Ok(thread.process.accepts_tags().into()),
                (SET_TAGGED_ADDRESSES, &[enable @ (0 | 1), 0, 0, 0]) => {
                    thread.process.set_accepts_tags(enable == 1);
                    Ok(0)
                }
                _ => Err(Errno::EINVAL),
            }
        }
        GET_AUXV if !thread.process.layout_is_published => Err(Errno::EINVAL),
        _ => call.pass(thread),
    }
}
