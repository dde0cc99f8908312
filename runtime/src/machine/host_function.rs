//! Calls from the guest to the host.

use std::convert::Infallible;

use weft_translator::GuestAddress;
use weft_translator::guest::aarch64::state::X30;
use weft_translator::guest::x86::state::RSP;
use weft_translator::instrument::{APPROACH, FUEL};

use super::convention::{Place, Places, link_size, put_result};
use super::memory::PAGE;
use super::processor::{stack_pointer, word_mask};
use super::{AccessKind, Arguments, Error, Isa, Location, Machine, Returns};

pub(super) struct HostFunction<T> {
    address: u64,
    /// Does the whole of the call. It fails if it cannot read the guest's stack.
    body: Box<HostBody<T>>,
}

type HostBody<T> = dyn Fn(&mut Machine<T>) -> Result<(), Error> + Send;

impl<T> Machine<T> {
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
                let old = std::mem::replace(&mut self.functions[index], HostFunction { address, body });
                self.hooks.removed.functions.push(old);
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
