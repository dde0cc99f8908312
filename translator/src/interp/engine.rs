//! The interpreter as an engine: its cells live in the shared cache, which links and invalidates them as it does host
//! code.
//!
//! A block is laid out as the guest bytes to compare, if it is volatile; a header; the cells that compare; its cells.

use bumpalo::Bump;

use super::cell::Cell;
use super::compile::{self, Compiler};
use super::directory::{Directory, Header};
use super::frame::{Halt, Surroundings};
use super::kinds::Shape;
use super::{Dispatch, dispatch};
use crate::bytecode::Block;
use crate::cache::{Action, Cache, Draft, DraftEntry, DraftExit, EntryKind, Gates, Medium};
use crate::engine::vcpu::exit;
use crate::engine::{Config, Engine, FrontEnd, Landmarks, Recovered, Source, Span, Stop, Truncated, Vcpu};
use crate::guest::Limits;
use crate::host::x64::Assembler;
use crate::instrument::FUEL;
use crate::opt::Passes;
use crate::{GuestAddress, HostAddress, Trap};

const CELL: u32 = size_of::<Cell>() as u32;

/// A cache of cells. The gate for leaving is the handler of a stub.
pub(crate) const MEDIUM: Medium = Medium {
    executable: false,
    stub_size: size_of::<Cell>(),
    write_stub: |code, exit, leave| {
        push(code, Cell { handler: leave.0 as usize, immediate: exit.into(), ..Cell::default() })
    },
};

fn push(code: &mut Assembler, cell: Cell) {
    code.bytes(&cell.to_bytes());
}

pub(crate) struct Interp {
    front: FrontEnd,
    block: Block,
    compiler: Compiler,
    /// Threads find this through [`Landmarks::enter_routine`].
    _surroundings: Box<Surroundings>,
}

impl Interp {
    pub fn install(
        cache: &mut Cache,
        config: &Config,
        dispatch: Dispatch,
        is_confined: bool,
    ) -> (Box<dyn Engine>, Landmarks) {
        // Empty slots of the probe table lead to a block that claims address zero, and leaves for it.
        let layout = cache.layout();
        let nowhere = [Header::cell(GuestAddress(0)), dispatch.cell(Shape::Leave)].map(Cell::to_bytes);
        let leave = HostAddress(dispatch.cell(Shape::Unlinked).handler as u64);
        cache.install_routines(
            nowhere.as_flattened(),
            Gates { leave, misses: [layout.routines, HostAddress(0), HostAddress(0)] },
        );

        let float_rules = config.guest.float_rules();
        let surroundings =
            Box::new(Surroundings { dispatch, float_rules, directory: Some(Directory::new(&layout)), vcpu: 0 });
        let landmarks = Landmarks {
            enter,
            enter_routine: HostAddress((&raw const *surroundings).expose_provenance() as u64),
            is_stepping: config.guest.single_step_test(),
            ..Landmarks::NONE
        };
        // One cell divides faster than five multiply and shift.
        let front = FrontEnd::new(&Config { passes: config.passes.without(Passes::DIVIDE), ..*config }, is_confined);
        let compiler = Compiler::new(dispatch);
        (Box::new(Self { front, block: Block::default(), compiler, _surroundings: surroundings }), landmarks)
    }

    fn compile(&mut self, source: Source<'_>, limits: Limits) -> Result<(), Truncated> {
        self.front.lift(source, limits, &mut self.block)?;
        self.front.optimizer.optimize(&mut self.block);
        self.front.finish(&mut self.block, source.memory, source.is_step);
        if self.compiler.compile(&self.block).is_err() {
            assert!(limits.instructions > 1, "no instruction has hundreds of values alive at once");
            return self.compile(source, Limits { instructions: limits.instructions / 2, ..limits });
        }
        Ok(())
    }
}

/// Makes the cell at `offset` an exit.
fn add_exit(draft: &mut Draft, offset: u32, target: GuestAddress, action: Action) {
    draft.exits.push(DraftExit { site: offset + Cell::LINK as u32, target, action });
}

impl Engine for Interp {
    fn translate(
        &mut self,
        source: Source<'_>,
        kind: EntryKind,
        _: &Cache,
        _: &Bump,
        draft: &mut Draft,
    ) -> Result<(), Truncated> {
        let is_step = kind == EntryKind::Step;
        self.compile(source, if is_step { Limits::ONE_INSTRUCTION } else { Limits::EXTENDED })?;
        let (pc, length, compiler) = (source.pc, (self.block.end - source.pc) as usize, &self.compiler);
        draft.guest = pc..pc + length.max(1) as u64;
        if source.volatile {
            draft.code.bytes(&[0; 8][..length.wrapping_neg() % 8]);
            draft.code.bytes(&source.bytes[..length]);
        }
        let disarm = Some(Header::disarm(draft.code.offset(), pc));
        push(&mut draft.code, Header::cell(pc));
        let body = draft.code.offset();
        draft.entries.push(DraftEntry { pc, kind, prologue: body, body, disarm });
        if source.volatile {
            for (shape, action) in [(Shape::CheckBytes, Action::Stale), (Shape::CountCheck, Action::Hot)] {
                add_exit(draft, draft.code.offset(), pc, action);
                push(&mut draft.code, Cell { immediate: length as u64, ..compiler.dispatch.cell(shape) });
            }
        }
        let first = draft.code.offset();
        compiler.cells.iter().for_each(|&cell| push(&mut draft.code, cell));
        let action = if is_step { Action::Assist(0) } else { Action::Link(EntryKind::Jump) };
        for &(cell, target) in &compiler.exits {
            add_exit(draft, first + cell as u32 * CELL, target, action);
        }
        draft.map.push(first);
        draft.map.extend(&compiler.map);
        Ok(())
    }

    fn recover(&self, pc: GuestAddress, map: &[u32], offset: u32, vcpu: &mut Vcpu) -> Recovered {
        let unspent;
        (vcpu.cpu.pc, unspent) =
            compile::instruction_at(pc, &map[1..], (offset.saturating_sub(map[0]) / CELL) as usize);
        vcpu.cpu.ints[FUEL] = vcpu.cpu.ints[FUEL].wrapping_add(unspent);
        vcpu.raised.take().map_or(Recovered::Exact, Recovered::Raised)
    }

    fn adopt_registers(&self, _: &mut Vcpu) {}

    fn cancel_transfer(&self, _: EntryKind, _: &mut Vcpu) {}

    fn assist(&self, _: u8, next: GuestAddress, vcpu: &mut Vcpu) {
        vcpu.cpu.pc = next;
    }

    fn spans(&self, _: &[u32], _: u32) -> Vec<Span> {
        self.block
            .instructions()
            .map(|(address, length)| Span { guest: address..address + length as u64, host: 0..0 })
            .collect()
    }

    fn bytecode(&self) -> &[Block] {
        std::slice::from_ref(&self.block)
    }
}

/// # Safety
/// As for [`Translator::run`](crate::Translator::run), and `code` must be the body of a block.
unsafe fn enter(vcpu: &mut Vcpu, code: HostAddress) {
    let pointer = |address: HostAddress| std::ptr::with_exposed_provenance::<Cell>(address.0 as usize);
    // SAFETY: the engine owns the box, and outlives every run.
    let mut surroundings = unsafe { *pointer(vcpu.landmarks.enter_routine).cast::<Surroundings>() };
    if vcpu.is_in_step {
        surroundings.directory = None;
    }
    let whole = std::ptr::from_mut(vcpu);
    surroundings.vcpu = whole.expose_provenance() as u64;
    // SAFETY: the cache holds complete cells and links every exit, to a stub if need be.
    let halt = unsafe {
        dispatch::run(
            pointer(code),
            &raw mut (*whole).cpu,
            surroundings,
            &raw const (*whole).interrupt,
            &raw mut (*whole).check_budget,
        )
    };
    let mut stop_at = |cell: *const Cell, raised| {
        (vcpu.host.pc, vcpu.raised) = (cell.addr() as u64, raised);
        exit::FAULT
    };
    vcpu.exit = match halt {
        Halt::Leave | Halt::Miss => exit::LOOKUP + EntryKind::Jump as u32,
        Halt::Unlinked(exit) => exit,
        Halt::Interrupted => exit::NOT_ENTERED,
        Halt::Raise(_, Trap::SystemCall) => exit::SYSTEM_CALL,
        Halt::Raise(cell, trap) => stop_at(cell, Some(Stop::Trap(trap))),
        Halt::Guard(cell) => stop_at(cell, Some(Stop::Guard)),
        Halt::Observed => exit::OBSERVED,
        Halt::Fault(cell) => stop_at(cell, None),
    };
}
