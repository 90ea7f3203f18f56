//! Gives a process the private memory of its agent.

use std::mem::offset_of;

use anyhow::{Context, Result};
use arcprof_agent::hook::{HeapMode, Watched};
use arcprof_agent::memory::{Process, Settings};
use arcprof_instrument::Setting;
use arcprof_instrument::arena::{Header, Private, RegionHeader};
use arcprof_linux::procfs::Memory;

use crate::clock::TickClock;
use crate::regions::Syscalls;

/// A sample takes a fiftieth of this.
const SAMPLE_NS: u64 = 16_000;
/// A free that is dropped would look like a leak, so this is long.
const PATIENCE_NS: u64 = 5_000_000_000;

const _: () = assert!(offset_of!(Process, settings) == size_of::<RegionHeader>());

/// Those that are the same for all processes.
pub fn settings(watched: Watched, clock: &TickClock) -> Settings {
    let is_exact = watched.heap == Some(HeapMode::Exact);
    Settings {
        sample_ticks: if is_exact { 0 } else { clock.ticks_in(SAMPLE_NS).max(1) },
        patience_ticks: clock.ticks_in(PATIENCE_NS),
        ..Settings::default()
    }
}

/// Gives its address. The process lists it as a region without patches, so it goes as those do.
pub fn add(
    (thread, memory): (&mut dyn Syscalls, &Memory),
    Setting { arena, private, .. }: Setting,
    Settings { room_distance, sample_ticks, patience_ticks, .. }: Settings,
) -> Result<u64> {
    let size = size_of::<Process>() as u64;
    let start = thread
        .map(0, size, libc::PROT_READ | libc::PROT_WRITE)?
        .context("it has no memory left")?;
    let first_link = private + offset_of!(Private, regions) as u64;
    memory.write(start + offset_of!(RegionHeader, size) as u64, &size.to_le_bytes())?;
    for (field, value) in [
        (offset_of!(Settings, arena), arena),
        (offset_of!(Settings, owner), arena + offset_of!(Header, owner) as u64),
        (offset_of!(Settings, doorbell), arena + offset_of!(Header, doorbell) as u64),
        (offset_of!(Settings, lost), arena + offset_of!(Header, lost_by_agent) as u64),
        (offset_of!(Settings, layout), private + offset_of!(Private, layout) as u64),
        (offset_of!(Settings, room_distance), room_distance),
        (offset_of!(Settings, sample_ticks), sample_ticks),
        (offset_of!(Settings, patience_ticks), patience_ticks),
    ] {
        memory
            .write(start + (offset_of!(Process, settings) + field) as u64, &value.to_le_bytes())?;
    }
    memory.write(first_link, &start.to_le_bytes())?;
    Ok(start)
}

/// A module has replaced another, so the agent must not trust what it knows of addresses.
pub fn forget_code(memory: &Memory, agent: u64) {
    let epoch = agent + offset_of!(Process, epoch) as u64;
    _ = memory.word(epoch).and_then(|old| memory.write(epoch, &old.wrapping_add(1).to_le_bytes()));
}
