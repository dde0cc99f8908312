//! Calls from the host into the guest.

use std::marker::PhantomData;

use weft_translator::GuestAddress;
use weft_translator::guest::aarch64::state::X30;
use weft_translator::guest::x86::state::RAX;
use weft_translator::instrument::{APPROACH, FUEL};

use super::convention::{Place, Places, get_result, link_size};
use super::processor::{stack_pointer, word_mask};
use super::{Arguments, Error, Isa, Machine, Program, Returns, State};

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

/// What a call takes from the guest, and puts back when it returns.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pc: GuestAddress,
    stack: u64,
    link: u64,
}

impl State {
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
}
