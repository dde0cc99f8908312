//! Takes a guest's system call to the hooks, and then to the sandbox's Linux.

use weft_translator::GuestAddress;
use weft_translator::guest::aarch64::state::{X0, X8};
use weft_translator::guest::x86::state::{self as x86, R8, R9, R10, R11, RAX, RBP, RBX, RCX, RDI, RDX, RSI};
use weft_translator::instrument::FUEL;

use super::linux::Reply;
use super::processor::word_mask;
use super::{Error, Isa, Machine, Stop, SystemCall};

/// How a guest makes a system call.
struct Convention {
    /// The registers of the call's number, its arguments and its result.
    number: usize,
    arguments: [usize; 6],
    result: usize,
    /// The length of its instruction.
    length: u64,
}

fn convention(isa: Isa) -> Convention {
    match isa {
        Isa::X86_64 => Convention { number: RAX, arguments: [RDI, RSI, RDX, R10, R8, R9], result: RAX, length: 2 },
        Isa::I386 => Convention { number: RAX, arguments: [RBX, RCX, RDX, RSI, RDI, RBP], result: RAX, length: 2 },
        Isa::Aarch64 => Convention { number: X8, arguments: std::array::from_fn(|at| X0 + at), result: X0, length: 4 },
    }
}

impl<T> Machine<T> {
    /// Goes back to the instruction that has just made a system call, as if it had not run.
    pub(super) fn rewind_system_call(&mut self) {
        let (length, has_fuel, vcpu) = (convention(self.isa()).length, self.state.has_fuel, self.state.vcpu_mut());
        vcpu.cpu.pc = GuestAddress(vcpu.cpu.pc.0.wrapping_sub(length));
        vcpu.cpu.ints[FUEL] += u64::from(has_fuel);
        vcpu.announced = Some(vcpu.cpu.pc);
    }

    /// Makes the call whose instruction has just run, and says whether that is over.
    pub(super) fn system_call(&mut self) -> Result<bool, Error> {
        let (isa, next, cpu) = (self.isa(), self.pc(), self.state.cpu());
        let Convention { number, arguments, result, length } = convention(isa);
        let call = SystemCall {
            number: cpu.ints[number],
            arguments: arguments.map(|register| cpu.ints[register]),
            address: next.wrapping_sub(length),
        };
        let mut answer = None;
        if self.state.told_of_call.take() != Some(call.address) {
            self.each_hook(
                |hooks| &hooks.system_calls,
                call.address,
                call.address,
                |machine, hook| {
                    answer = hook(machine, call);
                    answer.is_none() && machine.pc() == next
                },
            );
        }
        let reply = match answer {
            Some(value) => Reply::Value(value),
            None if self.pc() != next => return Ok(true),
            None if self.state.ending.is_some() => {
                self.rewind_system_call();
                self.state.told_of_call = Some(call.address);
                return Ok(false);
            }
            None => {
                let cpu = self.state.cpu();
                self.state.linux_call(SystemCall {
                    number: cpu.ints[number],
                    arguments: arguments.map(|register| cpu.ints[register]),
                    ..call
                })?
            }
        };
        let (has_fuel, cpu) = (self.state.has_fuel, self.state.cpu_mut());
        match reply {
            Reply::Value(value) => {
                cpu.ints[result] = value as u64 & word_mask(isa);
                if isa == Isa::X86_64 {
                    (cpu.ints[RCX], cpu.ints[R11]) = (next, x86::rflags(cpu));
                }
            }
            Reply::Stop(stop) => {
                // The instruction has run, and runs again if the guest does.
                self.rewind_system_call();
                self.state.end(Ok(stop));
                if stop == Stop::Interrupted {
                    self.state.told_of_call = Some(call.address);
                    return Ok(false);
                }
                self.state.cpu_mut().ints[FUEL] -= u64::from(has_fuel);
            }
        }
        Ok(true)
    }
}
