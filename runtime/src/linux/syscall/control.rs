//! Calls that change how a process or its processor behaves.

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
use weft_translator::address::PAGE_SIZE;
use weft_translator::guest::x86::state::{FS_BASE, GS_BASE};
use weft_translator::host::x64::extended;

use super::Call;
use super::handlers::Handler;
use crate::elf::Isa;
use crate::host::{Errno, Outcome, Sysno};
use crate::linux::Thread;

pub(super) fn architecture(thread: &mut Thread, call: &mut Call) -> Outcome {
    const SET_GS: u32 = 0x1001;
    const SET_FS: u32 = 0x1002;
    const GET_FS: u32 = 0x1003;
    const GET_GS: u32 = 0x1004;
    const GET_CPUID: u32 = 0x1011;
    const GET_SUPPORTED_STATE: u32 = 0x1021;
    const GET_PERMITTED_STATE: u32 = 0x1022;
    const ADDRESS_LIMIT: u64 = (1 << 47) - 4096;
    let (request, value) = (call.arguments[0] as u32, call.arguments[1]);
    let register = if matches!(request, SET_FS | GET_FS) { FS_BASE } else { GS_BASE };
    match request {
        SET_GS..=GET_GS if call.isa == Isa::I386 => return Err(Errno::EINVAL),
        SET_FS | SET_GS if value >= ADDRESS_LIMIT => return Err(Errno::EPERM),
        SET_FS | SET_GS => thread.vcpu.cpu.ints[register] = value,
        GET_FS | GET_GS => thread.write(value, &thread.vcpu.cpu.ints[register])?,
        GET_SUPPORTED_STATE | GET_PERMITTED_STATE => thread.write(value, &extended::host_components().0)?,
        GET_CPUID => return Ok(1),
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

/// V8 takes a key as proof that it may run `rdpkru`, which no model that `-cpu` names has.
pub(super) fn allocate_key(thread: &mut Thread, call: &mut Call) -> Outcome {
    if thread.process.guest.x86_processor().is_none() { call.pass(thread) } else { Err(Errno::ENOSPC) }
}

/// The kernel would apply `READ_IMPLIES_EXEC` to weft's own memory, and weft would not learn what may run.
pub(super) fn personality(thread: &mut Thread, call: &mut Call) -> Outcome {
    const QUERY: u32 = u32::MAX;
    const FLAG: u32 = libc::READ_IMPLIES_EXEC as u32;
    let (new, had_flag) = (call.arguments[0] as u32, thread.process.reads_imply_execution());
    let old = thread.call(Sysno::personality, [if new == QUERY { new } else { new & !FLAG }.into()])?;
    if new != QUERY {
        thread.process.set_reads_imply_execution(new & FLAG != 0);
    }
    Ok(if had_flag { old | u64::from(FLAG) } else { old })
}

/// Has `handler` make a call for a guest whose readable memory is all executable.
pub(super) fn imply_execution(thread: &mut Thread, call: &mut Call, handler: Handler) -> Outcome {
    let asked = call.arguments;
    match call.row.number {
        Sysno::mmap | Sysno::mprotect | Sysno::pkey_mprotect if asked[2] & PROT_READ as u64 != 0 => {
            call.arguments[2] |= PROT_EXEC as u64;
        }
        Sysno::shmat => call.arguments[2] |= libc::SHM_EXEC as u64,
        Sysno::brk => {
            let end = thread.process.translator.lock().memory().heap.end.next_multiple_of(PAGE_SIZE);
            let result = handler(thread, call)?;
            thread.process.expect_writable_code(&thread.hidden);
            let added = end..result.next_multiple_of(PAGE_SIZE);
            thread.process.translator.lock().memory().set_protection(added, PROT_READ | PROT_WRITE | PROT_EXEC);
            return Ok(result);
        }
        _ => return handler(thread, call),
    }
    match handler(thread, call) {
        // A file on a `noexec` mount is mapped as the guest asked.
        Err(Errno::EPERM | Errno::EACCES) => {
            call.arguments = asked;
            handler(thread, call)
        }
        other => other,
    }
}

/// A filter could end the process for a call that weft makes on the disk cache.
pub(super) fn filter_calls(thread: &mut Thread, call: &mut Call) -> Outcome {
    thread.process.leave_disk_cache();
    call.pass(thread)
}

pub(super) fn process(thread: &mut Thread, call: &mut Call) -> Outcome {
    const SET_TAGGED_ADDRESSES: i32 = 55;
    const GET_TAGGED_ADDRESSES: i32 = 56;
    const GET_AUXV: i32 = 0x4155_5856;
    match call.arguments[0] as i32 {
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
        libc::PR_SET_SECCOMP => filter_calls(thread, call),
        GET_AUXV if !thread.process.layout_is_published => Err(Errno::EINVAL),
        _ => call.pass(thread),
    }
}
