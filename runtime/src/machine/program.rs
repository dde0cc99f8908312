//! A loaded program, and what its machines share: memory that none has changed, translations, and spare sandboxes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use goblin::elf::Elf;
use goblin::elf::sym::{STB_LOCAL, STT_FUNC, STT_NOTYPE, STT_OBJECT};
use weft_translator::guest::Guest;
use weft_translator::module::{Module, ModuleGuest};
use weft_translator::sandbox::WINDOW_SIZE;
use weft_translator::{Cpu, GuestAddress};

use super::memory::{Contents, Memory, PAGE, Pages, Protection, Regions};
use super::translations::Shelf;
use super::{Config, Error, Isa, lock, processor};
use crate::elf::Image;

/// The largest file that can be loaded.
const MAX_FILE_SIZE: u64 = 1 << 30;
/// Where a relocatable program goes.
const BASE: u64 = 0x40_0000;
const STACK_TOP: u64 = 0xffff_0000;
const STACK_SIZE: u64 = 8 << 20;
/// The most sandboxes that wait for a new machine.
const SPARES: usize = 16;

/// A static ELF program or a bytecode module, ready for any number of [`Machine`](super::Machine)s on any threads.
/// Cloning it is cheap.
#[derive(Clone)]
pub struct Program {
    pub(super) loaded: Arc<Loaded>,
    pub(super) common: Arc<Common>,
}

/// The part of a program that never changes.
pub(super) struct Loaded {
    pub config: Config,
    pub isa: Isa,
    module: Option<ModuleGuest>,
    pub contents: Contents,
    /// The pages in the window, at their addresses, for machines to map.
    file: File,
    pub cpu: Cpu,
    pub layout: Layout,
    symbols: HashMap<Box<[u8]>, u64>,
}

/// Where a program's parts are.
#[derive(Clone, Copy, Default)]
pub(super) struct Layout {
    pub entry: u64,
    /// The address of the ELF program headers, and their number.
    pub headers: u64,
    pub header_count: u64,
    /// The page after its last.
    pub end: u64,
    pub stack_top: u64,
    pub stack_size: u64,
}

#[derive(Default)]
pub(super) struct Common {
    pub shelf: Shelf,
    spares: Mutex<Vec<Arc<Mutex<Memory>>>>,
}

fn memory_file() -> Result<File, Error> {
    // SAFETY: the name is a C string.
    match unsafe { libc::memfd_create(c"weft-program".as_ptr(), libc::MFD_CLOEXEC) } {
        ..0 => Err(Error::Host(io::Error::last_os_error())),
        // SAFETY: the descriptor is new.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}

fn bad(cause: impl ToString) -> Error {
    Error::BadProgram(cause.to_string())
}

impl Program {
    /// Loads a static ELF program for x86-64, i386 or AArch64, or a `.wbc` module, of at most 1 GiB.
    pub fn load(config: Config, path: impl AsRef<Path>) -> Result<Self, Error> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let unreadable = |source| Error::Unreadable { path: path.into(), source };
        let metadata = path.metadata().map_err(unreadable)?;
        if !metadata.is_file() || metadata.len() > MAX_FILE_SIZE {
            return Err(bad("it is not a regular file of at most 1 GiB; name a program"));
        }
        File::open(path).and_then(|file| file.take(MAX_FILE_SIZE).read_to_end(&mut bytes)).map_err(unreadable)?;
        Self::from_bytes(config, &bytes)
    }

    /// As [`Self::load`], from the file's contents.
    pub fn from_bytes(config: Config, bytes: &[u8]) -> Result<Self, Error> {
        if Module::is_module(bytes) {
            return Self::from_module(config, Module::load(bytes.to_vec()).map_err(bad)?);
        }
        if !bytes.starts_with(goblin::elf::header::ELFMAG) {
            return Err(bad("it is neither an ELF program nor a bytecode module; name one of those"));
        }
        let file = memory_file()?;
        file.write_all_at(bytes, 0).map_err(Error::Host)?;
        let image = Image::read(&file, bytes.len() as u64, bytes).map_err(bad)?;
        if image.interpreter.is_some() {
            return Err(bad("it is linked dynamically, and a sandbox loads no libraries; link it with -static"));
        }
        let bias = if image.is_relocatable { BASE.next_multiple_of(image.alignment.min(1 << 30)) } else { 0 };
        let filled = image.segments.iter().filter(|segment| segment.file_size > 0);
        let data = filled.map(|it| (it.address + bias, &bytes[it.offset as usize..][..it.file_size as usize]));
        let mut loaded = Loaded::new(config, &image, bias, data)?;
        loaded.symbols = Elf::parse(bytes).map(|elf| symbols(&elf, bias)).unwrap_or_default();
        Ok(loaded.into())
    }

    /// Loads a module that is in memory.
    pub fn from_module(config: Config, module: Module) -> Result<Self, Error> {
        let image = crate::module::image(&module).map_err(bad)?;
        let mut loaded = Loaded::new(config, &image, 0, module.data().map(|(address, bytes)| (address.0, bytes)))?;
        loaded.symbols = module.symbols().map(|symbol| (symbol.name.into(), symbol.address.0)).collect();
        loaded.module = Some(ModuleGuest::new(module, image.isa.guest(), Vec::new()));
        Ok(loaded.into())
    }

    /// A program with no memory at all, not even a stack, for machines that map their own.
    pub fn empty(config: Config, isa: Isa) -> Result<Self, Error> {
        Ok(Loaded::blank(config, isa)?.into())
    }

    /// Its instruction set, or the one whose registers a module uses.
    pub fn isa(&self) -> Isa {
        self.loaded.isa
    }

    /// The address at which it starts.
    pub fn entry(&self) -> u64 {
        self.loaded.layout.entry
    }

    /// The address of a function or variable, by the name that the linker knows.
    pub fn symbol(&self, name: &str) -> Result<u64, Error> {
        self.loaded.symbols.get(name.as_bytes()).copied().ok_or_else(|| Error::UnknownSymbol(name.into()))
    }

    /// Memory that holds the program as it was loaded.
    pub(super) fn memory(&self) -> Result<Arc<Mutex<Memory>>, Error> {
        let (spare, Loaded { contents, file, config, .. }) = (lock(&self.common.spares).pop(), &*self.loaded);
        spare.map_or_else(|| Ok(Arc::new(Mutex::new(Memory::new(contents, file, config)?))), Ok)
    }

    /// Keeps the memory of a machine that is gone, if making it as new is quicker than making another.
    pub(super) fn recycle(&self, shared: &Arc<Mutex<Memory>>) {
        const FEW_PAGES: u64 = 256;
        let mut memory = lock(shared);
        let is_fit = |memory: &Memory| {
            memory.code.is_shared && memory.changed_pages() <= FEW_PAGES && memory.check_health().is_ok()
        };
        if is_fit(&memory) && memory.restore(&self.loaded.contents).is_ok() && is_fit(&memory) {
            drop(memory);
            let mut spares = lock(&self.common.spares);
            if spares.len() < SPARES {
                spares.push(shared.clone());
            }
        }
    }
}

impl From<Loaded> for Program {
    fn from(loaded: Loaded) -> Self {
        Self { loaded: Arc::new(loaded), common: Arc::default() }
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Program")
            .field("isa", &self.isa())
            .field("entry", &GuestAddress(self.entry()))
            .finish_non_exhaustive()
    }
}

impl Loaded {
    fn blank(config: Config, isa: Isa) -> Result<Self, Error> {
        let (contents, layout, symbols) = Default::default();
        Ok(Self {
            config,
            isa,
            module: None,
            contents,
            file: memory_file()?,
            cpu: processor::initial_state(isa),
            layout,
            symbols,
        })
    }

    fn new<'a>(
        config: Config,
        image: &Image,
        bias: u64,
        data: impl Iterator<Item = (u64, &'a [u8])>,
    ) -> Result<Self, Error> {
        let (mut this, limit) = (Self::blank(config, image.isa)?, config.mapping_limit());
        let (mut regions, mut pages, mut end) = (Regions::default(), Pages::default(), 0);
        // Segments that overlap count twice, which bounds the copying.
        if image.segments.iter().map(|segment| u128::from(segment.memory_size)).sum::<u128>() > limit.into() {
            return Err(Error::MemoryLimit);
        }
        for segment in &image.segments {
            let start = segment.address + bias;
            let range = start - start % PAGE..(start + segment.memory_size).next_multiple_of(PAGE);
            processor::check_pages(image.isa, range.start, range.end - range.start)?;
            end = range.end.max(end);
            regions.set(range.clone(), Protection::READ, limit)?;
            regions.set(range, Protection::from_bits(segment.protection), limit)?;
        }
        data.for_each(|(address, bytes)| pages.write(address, bytes));
        let size = STACK_SIZE.min((limit / 8).next_multiple_of(PAGE).max(PAGE));
        let bottom = regions.find_free(0..STACK_TOP, size + PAGE).ok_or(Error::MemoryLimit)? + PAGE;
        let protection = if image.has_executable_stack { Protection::ALL } else { Protection::READ_WRITE };
        regions.set(bottom..bottom + size, protection, limit)?;
        for page in pages.resident(0..WINDOW_SIZE).into_iter().flat_map(|run| run.step_by(PAGE as usize)) {
            this.file.write_all_at(pages.get(page), page).map_err(Error::Host)?;
        }
        let (entry, headers) = (image.entry.wrapping_add(bias), image.headers.wrapping_add(bias));
        let stack_top = bottom + size;
        this.layout = Layout { entry, headers, header_count: image.header_count, end, stack_top, stack_size: size };
        (this.cpu.pc, this.cpu.ints[processor::stack_pointer(image.isa)]) = (GuestAddress(entry), stack_top);
        this.contents = Contents { regions: Arc::new(regions), pages: Arc::new(pages) };
        Ok(this)
    }

    pub fn guest(&self) -> &dyn Guest {
        self.module.as_ref().map_or(self.isa.guest(), |module| module)
    }
}

/// A global symbol hides a local one with the same name. An indirect function is left out, as its address is not its code's.
fn symbols(elf: &Elf<'_>, bias: u64) -> HashMap<Box<[u8]>, u64> {
    let tables = [(&elf.syms, &elf.strtab), (&elf.dynsyms, &elf.dynstrtab)];
    let all = tables
        .into_iter()
        .flat_map(|(table, names)| table.iter().filter_map(|it| Some((names.get_at(it.st_name)?, it))));
    let mut defined: Vec<_> =
        all.filter(|(_, it)| it.st_shndx != 0 && matches!(it.st_type(), STT_FUNC | STT_OBJECT | STT_NOTYPE)).collect();
    defined.sort_by_key(|(_, it)| it.st_bind() != STB_LOCAL);
    defined.into_iter().map(|(name, it)| (name.as_bytes().into(), it.st_value.wrapping_add(bias))).collect()
}
