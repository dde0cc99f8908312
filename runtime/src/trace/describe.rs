//! Looks up the names in an event, and leaves out what was not asked for.

use weft_translator::bytecode::Opcode;
use weft_translator::host::x64::disassemble;
use weft_translator::{GuestAddress, Trap};

use super::record::{Hex, Item, Listing, Location, Record, Way};
use super::{Cause, Entrance, Event, Names, Part, Printer, Route, Translation, cost};

impl Location {
    pub fn of(address: GuestAddress, names: &mut dyn Names) -> Self {
        Self { address: Hex(address.0), place: names.place(address) }
    }
}

fn way(route: Route, names: &mut dyn Names) -> Way {
    match route {
        Route::Direct { target, destination: Some(host) } => {
            Way::Linked { to: Location::of(target, names), host_address: Hex(host.0) }
        }
        Route::Direct { target, .. } => Way::Unlinked { to: Location::of(target, names) },
        Route::Indirect => Way::Indirect,
        Route::Return => Way::Return,
        Route::Trap(Trap::SystemCall | Trap::LegacySystemCall) => Way::Trap { trap: "system call" },
        Route::Trap(Trap::CodeChanged) => Way::Trap { trap: "change of code" },
        Route::Trap(Trap::Breakpoint) => Way::Trap { trap: "breakpoint" },
        Route::Trap(_) => Way::Trap { trap: "fault" },
        Route::Recheck => Way::Recheck,
        _ => Way::Dispatcher,
    }
}

impl Printer {
    pub(crate) fn describe(&mut self, event: Event<'_>, names: &mut dyn Names) -> Option<Record> {
        match event {
            _ if !self.options.show.any() => None,
            Event::Translated(translation) => {
                let listing = self.listing(translation, names)?;
                self.shown.insert(translation.address, listing.start.clone());
                Some(if translation.is_region { Record::Region(listing) } else { Record::Block(listing) })
            }
            Event::Linked(link) => {
                let (from, to) = (Location::of(*self.sites.get(&link.site)?, names), Location::of(link.target, names));
                Some(Record::Link { from, to, host_address: Hex(link.destination.0) })
            }
            Event::Invalidated { address, cause, .. } => {
                let cause = match cause {
                    Cause::CodeChanged => "code changed",
                    Cause::Stabilized => "page now write-protected",
                    Cause::Replaced => "replaced",
                    Cause::CacheFull => "cache full",
                    _ => "settings changed",
                };
                Some(Record::Invalidate { start: self.shown.remove(&address)?, host_address: Hex(address.0), cause })
            }
            Event::Flushed => {
                self.sites.clear();
                Some(Record::Flush)
            }
            _ => None,
        }
    }

    fn listing(&mut self, translation: &Translation<'_>, names: &mut dyn Names) -> Option<Listing> {
        let is_filtered = !self.options.only.is_empty();
        let mut selects = |address| !is_filtered || self.options.selects(&Location::of(address, names));
        let has_entry = selects(translation.pc);
        let parts: Vec<_> = (translation.parts.iter())
            .filter(|part| if part.bytes.is_empty() { has_entry } else { selects(part.address) })
            .collect();
        if parts.is_empty() {
            return None;
        }
        let mut items: Vec<_> = parts.iter().map(|part| self.item(part, translation, names)).collect();
        let cost = self.options.show.cost.then(|| {
            let (costs, total) = cost::estimate(translation.guest, parts.iter().filter(|part| !part.bytes.is_empty()));
            let instructions = items.iter_mut().filter(|item| item.address.is_some());
            instructions.zip(costs).for_each(|(item, cost)| item.cost = Some(cost));
            total
        });
        items.retain(|item| item.address.is_some() || !item.host.is_empty() || !item.exits.is_empty());
        Some(Listing {
            start: Location::of(translation.pc, names),
            entered_by: match translation.entrance {
                Entrance::Call => "call",
                Entrance::Return => "return",
                Entrance::Indirect => "indirect branch",
                Entrance::Step => "single step",
                _ => "jump",
            },
            instruction_count: translation.parts.iter().filter(|part| !part.bytes.is_empty()).count(),
            guest_bytes: translation.parts.iter().map(|part| part.bytes.len()).sum(),
            host_address: Hex(translation.address.0),
            host_bytes: translation.host.len(),
            instructions: items,
            cost,
        })
    }

    fn item(&mut self, part: &Part, translation: &Translation<'_>, names: &mut dyn Names) -> Item {
        let (show, guest, mut item) = (self.options.show, translation.guest, Item::default());
        if !part.bytes.is_empty() {
            item.address = Some(Hex(part.address.0));
            item.guest = show.guest.then(|| guest.disassemble(&part.bytes, part.address));
            let is_encoded = show.guest && self.options.format == super::Format::Json;
            item.bytes = is_encoded.then(|| part.bytes.iter().map(|byte| format!("{byte:02x}")).collect());
            item.source = show.source.then(|| names.source(part.address)).flatten();
        }
        if let Some(block) = translation.bytecode.get(part.ops.0).filter(|_| show.bytecode) {
            let ops = part.ops.1.clone().filter(|&index| block.ops[index].opcode != Opcode::Nop);
            item.bytecode = ops.map(|index| block.display_op(index, Some(guest)).to_string()).collect();
        }
        if let Some(host) = translation.host.get(part.host.clone()).filter(|_| show.host) {
            // The prefix pads a branch so that it can be patched atomically, and hints at nothing.
            let address = translation.address.0 + part.host.start as u64;
            item.host_address = (!host.is_empty()).then_some(Hex(address));
            item.host = disassemble(host, address).map(|text| text.replace("hint-not-taken ", "")).collect();
        }
        for exit in &part.exits {
            self.sites.extend(exit.site.map(|site| (site, part.address)));
            item.exits.push(way(exit.route, names));
        }
        item
    }
}
