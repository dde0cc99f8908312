//! Saves a guest, and puts it back.

use std::sync::Arc;

use weft_translator::instrument::FUEL;
use weft_translator::{Cpu, GuestAddress};

use super::call::Caller;
use super::linux::Kernel;
use super::memory::Contents;
use super::{Error, Machine, Program};

/// A guest at one moment: its registers, memory, mappings, protections, and the state of its Linux. It leaves out what is
/// the host's: hooks, host functions, data, fuel and coverage. It serves any machine of its program, on any thread.
#[derive(Clone)]
pub struct Snapshot {
    program: Program,
    cpu: Cpu,
    announced: Option<GuestAddress>,
    reported: Option<(u64, u16)>,
    told_of_call: Option<u64>,
    unfinished: Option<Caller>,
    contents: Contents,
    kernel: Option<Arc<Kernel>>,
}

impl Snapshot {
    /// The program that it is of.
    pub fn program(&self) -> &Program {
        &self.program
    }
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Snapshot").field("pc", &self.cpu.pc).finish_non_exhaustive()
    }
}

impl<T> Machine<T> {
    /// Saves the guest. This copies only the pages that have changed since it was last saved or restored.
    pub fn snapshot(&mut self) -> Result<Snapshot, Error> {
        let state = &mut self.state;
        // An address that an instruction was given for a store is now protected.
        state.must_leave = true;
        Ok(Snapshot {
            contents: state.with_memory(|memory| memory.save())?,
            program: state.program.clone(),
            cpu: state.cpu().clone(),
            announced: state.vcpu().announced,
            reported: state.reported,
            told_of_call: state.told_of_call,
            unfinished: state.unfinished,
            kernel: state.kernel.clone(),
        })
    }

    /// Makes the guest as it was in `snapshot`. This copies only the pages that differ, and keeps the translations of
    /// code that does not.
    pub fn restore(&mut self, snapshot: &Snapshot) -> Result<(), Error> {
        let state = &mut self.state;
        if !Arc::ptr_eq(&state.program.loaded, &snapshot.program.loaded) {
            return Err(Error::ForeignSnapshot);
        }
        state.must_leave = true;
        state.with_memory(|memory| memory.restore(&snapshot.contents))?;
        let (fuel, cpu) = (state.cpu().ints[FUEL], state.cpu_mut());
        cpu.clone_from(&snapshot.cpu);
        cpu.ints[FUEL] = fuel;
        state.vcpu_mut().announced = snapshot.announced;
        (state.reported, state.told_of_call, state.unfinished) =
            (snapshot.reported, snapshot.told_of_call, snapshot.unfinished);
        state.kernel.clone_from(&snapshot.kernel);
        Ok(())
    }
}
