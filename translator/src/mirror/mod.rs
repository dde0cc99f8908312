//! The engine for x86-64 guests on an x86-64 host. It copies instructions, and rewrites only control flow, system
//! calls, `cpuid`, uses of `gs` and RIP-relative operands. The guest's registers are the host's.

mod block;
mod check;
mod fallback;
mod marks;
mod operand;
mod probes;
mod routines;
mod scan;
mod transfer;

use std::ops::Range;

use bumpalo::Bump;
use bytemuck::Contiguous;
use iced_x86::{Decoder, DecoderOptions};

use self::block::Emitter;
pub use self::fallback::interpret_unmirrored;
use self::marks::marks;
use self::operand::Rewriter;
use self::probes::Placed;
use self::routines::Routines;
use self::scan::{Class, Decoded};
use crate::cache::{Action, Cache, Draft, EntryKind};
use crate::engine::{Config, Engine, Landmarks, Recovered, Source, Span, Truncated, Vcpu};
use crate::event::Route;
use crate::guest::x86::model::Model;
use crate::guest::x86::state::{CONTROL_FLAGS, RAX, RBX, RCX, RDX, RSP, TRAP_FLAG};
use crate::host::x64::cpuid;
use crate::instrument::tally::{Progress, RUN};
use crate::{GuestAddress, HostAddress, Trap};

/// The instructions that Rust finishes.
#[derive(Clone, Copy, Contiguous)]
#[repr(u8)]
enum Assist {
    Cpuid,
    /// `xgetbv` has given the host's state components, which are more than the model's.
    Components,
    /// A single step is over.
    Step,
    /// So is a single step that has stored the guest's PC itself.
    IndirectStep,
    /// A single step pushed the host's flags, which lack the trap flag.
    PushedFlags,
    /// A single step popped flags without the trap flag.
    PoppedFlags,
}

impl From<Assist> for Action {
    fn from(assist: Assist) -> Self {
        Self::Assist(assist as u8)
    }
}

pub(crate) struct Mirror {
    routines: Routines,
    rewriter: Rewriter,
    decoder_options: u32,
    /// The processor that the guest is to see, if not the host's.
    model: Option<Model>,
    /// The runs that have tallies, in the order of their code.
    runs: Vec<Placed>,
    /// The instructions of the last translation.
    last: Range<GuestAddress>,
}

impl Mirror {
    pub fn install(cache: &mut Cache, config: &Config) -> (Box<dyn Engine>, Landmarks) {
        let is_amd = cpuid::is_amd();
        let (routines, landmarks) = Routines::install(cache, config.direct_calls, is_amd);
        let model = config.guest.x86_processor().map(|processor| processor.model);
        let decoder_options = if is_amd { DecoderOptions::AMD } else { DecoderOptions::NONE };
        (
            Box::new(Self {
                routines,
                rewriter: Rewriter::default(),
                decoder_options,
                model,
                runs: Vec::new(),
                last: Range::default(),
            }),
            landmarks,
        )
    }
}

impl Engine for Mirror {
    fn translate(
        &mut self,
        source: Source<'_>,
        kind: EntryKind,
        cache: &Cache,
        arena: &Bump,
        draft: &mut Draft,
    ) -> Result<(), Truncated> {
        let scan = scan::scan(source, kind, self.decoder_options, cache, arena)?;
        self.last = source.pc..scan.instructions.last().map_or(source.pc, Decoded::next_pc);
        // The cache has been emptied if there are any from here on.
        self.runs.truncate(self.runs.partition_point(|run| run.code.start < cache.origin()));
        draft.replaces = scan.replaces;
        Emitter::new(draft, &self.routines, &mut self.rewriter, &mut self.runs, source, kind, arena).block(kind, &scan);
        Ok(())
    }

    fn entry_within(&self, map: &[u32], guest_offset: u32) -> Option<u32> {
        let mut candidates = marks(map).take_while(|mark| mark.guest <= guest_offset);
        candidates.find(|mark| mark.guest == guest_offset && mark.is_entry()).map(|mark| mark.host)
    }

    fn recover(&self, pc: GuestAddress, map: &[u32], offset: u32, vcpu: &mut Vcpu) -> Recovered {
        let mark = marks(map).take_while(|mark| mark.host <= offset).last().expect("all code that runs has a mark");
        // SAFETY: the signal handler saved these registers at `offset`.
        let recovered = unsafe { mark.recover(pc, &vcpu.host.general, &mut vcpu.cpu) };
        let progress = self.progress_at(HostAddress(vcpu.host.pc)).filter(|_| !mark.has_branched());
        vcpu.cpu.ints[RUN] = progress.map_or(0, Progress::pack);
        if vcpu.host.flags & TRAP_FLAG == 0 { recovered } else { Recovered::TrapFlag }
    }

    fn progress_at(&self, address: HostAddress) -> Option<Progress> {
        probes::progress(&self.runs, address)
    }

    fn adopt_registers(&self, vcpu: &mut Vcpu) {
        vcpu.cpu.ints[..16].copy_from_slice(&vcpu.host.general);
    }

    fn cancel_transfer(&self, kind: EntryKind, vcpu: &mut Vcpu) {
        if kind == EntryKind::Call {
            vcpu.cpu.ints[RSP] = vcpu.cpu.ints[RSP].wrapping_add(8);
        }
    }

    fn assist(&self, what: u8, next: GuestAddress, vcpu: &mut Vcpu) {
        let ints = &mut vcpu.cpu.ints;
        match Assist::from_integer(what).expect("this engine made the exit") {
            Assist::IndirectStep => return,
            Assist::Step => {}
            Assist::Cpuid => {
                let (leaf, subleaf) = (ints[RAX] as u32, ints[RCX] as u32);
                let result = match &self.model {
                    Some(model) => cpuid::modelled(model, leaf, subleaf),
                    None => cpuid::mirrored(leaf, subleaf),
                };
                [ints[RAX], ints[RBX], ints[RCX], ints[RDX]] = result.map(u64::from);
            }
            Assist::Components => (ints[RAX], ints[RDX]) = (ints[RAX] & self.model.map_or(0, |it| it.components()), 0),
            // SAFETY: the guest has just written the flags there.
            Assist::PushedFlags => unsafe { *(ints[RSP] as *mut u8).add(1) |= (ints[CONTROL_FLAGS] >> 8) as u8 & 1 },
            Assist::PoppedFlags => ints[CONTROL_FLAGS] &= !TRAP_FLAG,
        }
        vcpu.cpu.pc = next;
    }

    fn spans(&self, map: &[u32], code_size: u32) -> Vec<Span> {
        let block = &self.last;
        // The first mark at each guest offset starts a span, except that a landing belongs to the call before it.
        let mut starts: Vec<(u32, u32)> = Vec::new();
        for mark in marks(map) {
            match starts.last_mut() {
                Some(last) if last.0 == mark.guest && mark.is_entry() && mark.guest > 0 => last.1 = mark.host,
                Some(last) if last.0 == mark.guest => {}
                _ => starts.push((mark.guest, mark.host)),
            }
        }
        starts.push(((block.end - block.start) as u32, code_size));
        let guest = |offset: u32| block.start + offset.into();
        starts
            .windows(2)
            .map(|pair| Span { guest: guest(pair[0].0)..guest(pair[1].0), host: pair[0].1..pair[1].1 })
            .collect()
    }

    fn unlinked_route(&self, instruction: &[u8]) -> Option<Route> {
        let mut decoder = Decoder::new(64, instruction, self.decoder_options);
        match Decoded::empty().decode(&mut decoder, instruction)?.class {
            Class::IndirectJump | Class::IndirectCall => Some(Route::Indirect),
            Class::Return => Some(Route::Return),
            Class::SystemCall => Some(Route::Trap(Trap::SystemCall)),
            _ => None,
        }
    }
}
