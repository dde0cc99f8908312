//! Calls from the host into the guest, and from the guest to the host.

use std::convert::Infallible;
use std::marker::PhantomData;

use weft_translator::guest::aarch64::state::{X0, X30};
use weft_translator::guest::x86::state::{RAX, RDX, RSP};
use weft_translator::instrument::{APPROACH, FUEL};
use weft_translator::{Cpu, GuestAddress};

use super::memory::PAGE;
use super::registers::{stack_pointer, word_mask};
use super::values::{Arguments, Kind, Place, Places, Returns};
use super::{AccessKind, Error, Isa, Machine, Program, State};

/// The bytes under the stack pointer that x86-64 code may be using.
const RED_ZONE: u64 = 128;

/// A place in a guest: an address, or the name of a symbol.
pub trait Location {
    /// Its address in `program`.
    fn address(&self, program: &Program) -> Result<u64, Error>;
}

impl Location for u64 {
    fn address(&self, _: &Program) -> Result<u64, Error> {
        Ok(*self)
    }
}

impl Location for &str {
    fn address(&self, program: &Program) -> Result<u64, Error> {
        program.symbol(self)
    }
}

/// A guest function that takes `A` and returns `R`, by its instruction set's C calling convention. It serves every
/// machine of its program.
#[derive(Debug)]
pub struct Function<A, R> {
    address: u64,
    signature: PhantomData<fn(A) -> R>,
}

impl<A, R> Clone for Function<A, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, R> Copy for Function<A, R> {}

impl Program {
    /// The function at `place`. Nothing checks the types, but wrong ones can harm only the guest.
    pub fn function<A: Arguments, R: Returns>(&self, place: impl Location) -> Result<Function<A, R>, Error> {
        Ok(Function { address: place.address(self)?, signature: PhantomData })
    }
}

pub(super) struct HostFunction<T> {
    address: u64,
    /// Does the whole of the call, and gives the address of the stack that it could not read.
    body: Box<HostBody<T>>,
}

type HostBody<T> = dyn Fn(&mut Machine<T>) -> Result<(), Error> + Send;

/// What a call takes from the guest, and puts back when it returns.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pc: GuestAddress,
    stack: u64,
    link: u64,
}

#[inline(always)]
fn get_result(isa: Isa, cpu: &mut Cpu, kind: Kind) -> u64 {
    const _: () = assert!(RAX == X0);
    match (isa, kind) {
        (Isa::I386, Kind::Single) => (cpu.x87.pop() as f32).to_bits().into(),
        (Isa::I386, Kind::Double) => cpu.x87.pop().to_bits(),
        (Isa::I386, _) => cpu.ints[RAX] | cpu.ints[RDX] << 32,
        (_, Kind::Single | Kind::Double) => cpu.vectors[0] as u64,
        _ => cpu.ints[RAX],
    }
}

#[inline(always)]
fn put_result(isa: Isa, cpu: &mut Cpu, kind: Kind, bits: u64) {
    match (isa, kind) {
        (Isa::I386, Kind::Single) => cpu.x87.push(f32::from_bits(bits as u32).into()),
        (Isa::I386, Kind::Double) => cpu.x87.push(f64::from_bits(bits)),
        (Isa::I386, _) => (cpu.ints[RAX], cpu.ints[RDX]) = (bits & u64::from(u32::MAX), bits >> 32),
        (_, Kind::Single | Kind::Double) => cpu.vectors[0] = bits.into(),
        _ => cpu.ints[RAX] = bits,
    }
}

/// The size of the return address on the stack.
#[inline(always)]
fn link_size(isa: Isa) -> u64 {
    if isa == Isa::Aarch64 { 0 } else { isa.word_size() as u64 }
}

impl State {
    #[inline(always)]
    fn read_word(&self, address: u64, size: usize) -> Result<u64, Error> {
        let mut bytes = [0; 8];
        // Copies of a known length need no call.
        match size {
            4 => self.read(address, &mut bytes[..4], Some(AccessKind::Read)),
            _ => self.read(address, &mut bytes, Some(AccessKind::Read)),
        }?;
        Ok(u64::from_le_bytes(bytes))
    }

    #[inline(always)]
    fn write_word(&mut self, address: u64, size: usize, bits: u64) -> Result<(), Error> {
        match size {
            4 => self.write(address, &bits.to_le_bytes()[..4], Some(AccessKind::Write)),
            _ => self.write(address, &bits.to_le_bytes(), Some(AccessKind::Write)),
        }
    }

    /// Sets the guest up as if `caller` had just called `target`.
    #[inline(always)]
    fn enter<A: Arguments>(&mut self, caller: Caller, target: u64, arguments: A) -> Result<(), Error> {
        let (isa, mut places) = (self.isa, Places::new(self.isa));
        A::KINDS.iter().for_each(|&kind| _ = places.next(kind));
        let first = caller.stack.wrapping_sub(RED_ZONE + places.stack) & !15 & word_mask(isa);
        let top = first.wrapping_sub(link_size(isa));
        match isa {
            Isa::Aarch64 => self.cpu_mut().ints[X30] = self.return_address,
            _ => self.write_word(top, isa.word_size(), self.return_address)?,
        }
        if isa == Isa::X86_64 {
            self.cpu_mut().ints[RAX] = places.vectors();
        }
        let mut places = Places::new(isa);
        arguments.put(|kind, bits| {
            match places.next(kind) {
                Place::Int(register) => self.cpu_mut().ints[register] = bits,
                Place::Vector(register) => self.cpu_mut().vectors[register] = bits.into(),
                Place::Stack(offset, size) => self.write_word(first.wrapping_add(offset), size, bits)?,
            }
            Ok(())
        })?;
        let cpu = self.cpu_mut();
        (cpu.pc, cpu.ints[stack_pointer(isa)], cpu.ints[APPROACH]) = (GuestAddress(target & word_mask(isa)), top, 0);
        self.forget_instruction();
        self.vcpu_mut().forget_returns();
        Ok(())
    }

    #[inline(always)]
    fn caller(&self) -> Caller {
        let cpu = self.cpu();
        Caller { pc: cpu.pc, stack: cpu.ints[stack_pointer(self.isa)], link: cpu.ints[X30] }
    }
}

impl<T> Machine<T> {
    /// Calls a guest function, on the guest's stack.
    ///
    /// If the guest stops first, this gives [`Error::Stopped`] and leaves it there. [`Self::finish`] then resumes the
    /// call, and a new call abandons it. A call from a hook or a host function instead leaves every register as it was.
    #[inline]
    pub fn call<A: Arguments, R: Returns>(&mut self, function: Function<A, R>, arguments: A) -> Result<R, Error> {
        if self.state.depth > 0 {
            return self.call_within(function, arguments);
        }
        let caller = self.state.unfinished.unwrap_or_else(|| self.state.caller());
        self.state.enter(caller, function.address, arguments)?;
        self.state.unfinished = Some(caller);
        self.finish()
    }

    #[cold]
    fn call_within<A: Arguments, R: Returns>(&mut self, function: Function<A, R>, arguments: A) -> Result<R, Error> {
        let (caller, state) = (self.state.caller(), &mut self.state);
        let (mut cpu, announced, outer) =
            (state.cpu().clone(), state.vcpu().announced, (state.unfinished.replace(caller), state.reported));
        let result = state.enter(caller, function.address, arguments).and_then(|()| self.finish());
        let state = &mut self.state;
        cpu.ints[FUEL] = state.cpu().ints[FUEL];
        (*state.cpu_mut(), state.vcpu_mut().announced, (state.unfinished, state.reported)) = (cpu, announced, outer);
        result
    }

    /// Runs the call that a stop has left unfinished until it returns, and gives its result.
    #[inline]
    pub fn finish<R: Returns>(&mut self) -> Result<R, Error> {
        if self.state.unfinished.is_none() {
            return Err(Error::NoCall);
        }
        if let Some(outcome) = self.execute_call(None, false) {
            return Err(outcome.map_or_else(|error| error, Error::Stopped));
        }
        let (isa, Some(caller)) = (self.isa(), self.state.unfinished.take()) else { return Err(Error::NoCall) };
        let cpu = self.state.cpu_mut();
        (cpu.pc, cpu.ints[stack_pointer(isa)], cpu.ints[X30]) = (caller.pc, caller.stack, caller.link);
        R::get(|kind| Ok(get_result(isa, cpu, kind)))
    }

    /// Has the host run `function` whenever the guest calls `place`, instead of any code there. The guest's own function
    /// must not have been inlined. `function` has the freedoms of a hook.
    pub fn define<A: Arguments, R: Returns>(
        &mut self,
        place: impl Location,
        function: impl Fn(&mut Self, A) -> R + Send + 'static,
    ) -> Result<(), Error> {
        let address = place.address(self.program())?;
        let body = Box::new(move |machine: &mut Self| {
            let (state, isa) = (&machine.state, machine.isa());
            let (top, mut places) = (state.cpu().ints[stack_pointer(isa)], Places::new(isa));
            let (first, pc) = (top.wrapping_add(link_size(isa)) & word_mask(isa), machine.pc());
            let link =
                if isa == Isa::Aarch64 { state.cpu().ints[X30] } else { state.read_word(top, isa.word_size())? };
            let arguments = A::get(|kind| match places.next(kind) {
                Place::Int(register) => Ok(state.cpu().ints[register]),
                Place::Vector(register) => Ok(state.cpu().vectors[register] as u64),
                Place::Stack(offset, size) => state.read_word(first.wrapping_add(offset), size),
            })?;
            let has_fuel = state.has_fuel;
            machine.state.cpu_mut().ints[FUEL] -= u64::from(has_fuel);
            let result = machine.lend(|machine| function(machine, arguments));
            let cpu = machine.state.cpu_mut();
            // A function that has sent the guest elsewhere does not return.
            if cpu.pc.0 == pc {
                let Ok(()) = result.put::<Infallible>(|kind, bits| {
                    put_result(isa, cpu, kind, bits);
                    Ok(())
                });
                (cpu.pc, cpu.ints[APPROACH]) = (GuestAddress(link), 0);
                if isa != Isa::Aarch64 {
                    cpu.ints[RSP] = first;
                }
            }
            Ok(())
        });
        match self.functions.binary_search_by_key(&address, |known| known.address) {
            Ok(index) => {
                self.hooks
                    .removed
                    .functions
                    .push(std::mem::replace(&mut self.functions[index], HostFunction { address, body }));
                self.hooks.removed.is_used = true;
                self.tidy();
            }
            Err(index) => {
                self.functions.insert(index, HostFunction { address, body });
                self.state.reshape(address..=address, |shape| _ = shape.functions.insert(address));
            }
        }
        Ok(())
    }

    /// As [`Self::define`], at a new address, which the guest can be given as a pointer to a function.
    pub fn function_pointer<A: Arguments, R: Returns>(
        &mut self,
        function: impl Fn(&mut Self, A) -> R + Send + 'static,
    ) -> Result<u64, Error> {
        const SPACING: u64 = 4;
        let base = self.state.return_address;
        let address = self.functions.last().map_or(base, |last| last.address.max(base)).wrapping_add(SPACING);
        if address.wrapping_sub(base) >= PAGE - SPACING {
            return Err(Error::TooManyFunctions((PAGE / SPACING - 2) as usize));
        }
        self.define(address, function).map(|()| address)
    }

    /// Runs the host function at `pc`, and says whether it could.
    #[inline]
    pub(super) fn run_host_function(&mut self, pc: u64) -> bool {
        let Ok(index) = self.functions.binary_search_by_key(&pc, |known| known.address) else { return false };
        let body = &raw const *self.functions[index].body;
        // SAFETY: a function that is replaced is kept until the run is over.
        (unsafe { &*body })(self).map_err(|error| self.fail_host_function(error)).is_ok()
    }

    #[cold]
    #[inline(never)]
    fn fail_host_function(&mut self, error: Error) {
        let outcome = if let Error::Inaccessible(address) = error {
            Ok(self.state.refused(address, AccessKind::Read))
        } else {
            Err(error)
        };
        self.state.end(outcome);
    }
}
