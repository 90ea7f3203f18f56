//! Writes one module's counts as a GNU gmon file, with link-time addresses.

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use arcprof_abi::live::SAMPLE_SITE;
use arcprof_abi::text;

use crate::config::SAMPLES_PER_SECOND;
use crate::files;
use crate::memory::with_scratch;
use crate::modules::Module;
use crate::process::State;
use crate::sys::{File, Result};
use crate::threads::Key;

const BYTES_PER_BUCKET: usize = 2;
const HISTOGRAM: u8 = 0;
const ARC: u8 = 1;
/// An arc from here plus a key, with a count of 0, carries a note. gprof drops it as unresolved.
const NOTES: usize = usize::MAX - 0xff;

/// Leaves the file's name in `scratch[0]`.
pub fn write(state: &mut State, module: &Module) -> Result<()> {
    let mut counts = 0;
    each_count(state, module, &mut |_, _, _| counts += 1);
    // The shared runtime watches all -pg code, also that which is never called.
    let has_asked = module.instance.get().is_some() || module.range().is_some();
    if counts == 0 && (state.is_forked || !has_asked) {
        return Ok(());
    }
    state.config.gmon_path(&mut state.scratch[0], module);
    state.config.temporary_path(&mut state.scratch[1]);
    let [path, temporary] = &state.scratch;
    files::remove(temporary);
    let file = files::create(temporary, 0o644)?;
    // Other threads go on counting meanwhile; a sample for which there is no room came too late.
    let written = with_scratch(state.process.directory.records().count(), |buckets| {
        with_scratch(1 << 16, |buffer| {
            write_records(
                state,
                module,
                buckets,
                &mut Output { file, buffer, used: 0, offset: 0, result: Ok(()) },
            )
        })
    });
    // Renaming replaces a planted link instead of following it.
    written.and_then(|()| files::rename(temporary, path)).inspect_err(|_| files::remove(temporary))
}

/// Visits (site, target, count) over all the times that the module was loaded. The site is 0 for
/// a caller outside it, and `SAMPLE_SITE` for samples.
fn each_count(state: &State, module: &Module, visit: &mut dyn FnMut(usize, usize, u64)) {
    for load in state.process.modules.all().filter(|load| load.shares_file_with(module)) {
        for record in state.process.directory.records() {
            let (count, key) = (record.count.load(Acquire), Key::of(record));
            let site = match key.site {
                SAMPLE_SITE => SAMPLE_SITE,
                site if key.site_module == load.number => site.wrapping_sub(load.bias),
                _ => 0,
            };
            if key.target_module == load.number && count > 0 {
                visit(site, key.target.wrapping_sub(load.bias), count);
            }
        }
    }
}

fn write_records(
    state: &State,
    module: &Module,
    buckets: &mut [(usize, u64)],
    out: &mut Output,
) -> Result<()> {
    let build_hash = if module.build_id.is_empty() { 0 } else { text::hash(module.build_id) };
    out.put(b"gmon").put(&1u32.to_ne_bytes()).put(b"arcp").put(&build_hash.to_le_bytes());

    let range = module.sampled_range();
    let (low, high) = (range.start & !3, range.end.next_multiple_of(4));
    let mut used = 0;
    each_count(state, module, &mut |site, address, count| {
        if let (SAMPLE_SITE, true, Some(bucket)) =
            (site, range.contains(&address), buckets.get_mut(used))
        {
            *bucket = ((address - low) / BYTES_PER_BUCKET, count);
            used += 1;
        }
    });
    let buckets = buckets.get_mut(..used).unwrap_or_default();
    sort(buckets);
    while write_histogram(out, low, high, buckets) {}

    each_count(state, module, &mut |site, target, mut calls| {
        while site != SAMPLE_SITE && calls > 0 {
            let part = calls.min(u32::MAX.into());
            write_arc(out, site, target, part as u32);
            calls -= part;
        }
    });
    let process = state.process;
    let notes = [
        state.config.token,
        state.sampler.cpu_ns,
        process.all_samples.load(Relaxed),
        process.lost_calls.load(Relaxed),
        process.runtime_samples.load(Relaxed),
    ];
    notes
        .into_iter()
        .zip(1..)
        .for_each(|(value, key)| write_arc(out, NOTES + key, value as usize, 0));
    out.flush();
    out.result.and_then(|()| files::set_length(&out.file, out.offset))
}

/// Takes from the buckets what fits in 16 bits. Returns whether another record is needed.
fn write_histogram(
    out: &mut Output,
    low: usize,
    high: usize,
    buckets: &mut [(usize, u64)],
) -> bool {
    let bucket_count = (high - low) / BYTES_PER_BUCKET;
    out.put(&[HISTOGRAM])
        .put(&low.to_ne_bytes())
        .put(&high.to_ne_bytes())
        .put(&(bucket_count as u32).to_ne_bytes());
    out.put(&SAMPLES_PER_SECOND.to_ne_bytes()).put(b"seconds\0\0\0\0\0\0\0\0s");
    let mut next = 0;
    let mut rest = buckets.iter_mut().peekable();
    while let Some(&&mut (index, _)) = rest.peek() {
        let mut room = u64::from(u16::MAX);
        // Each thread has its own entry for a bucket.
        while let Some((_, count)) = rest.next_if(|(bucket, _)| *bucket == index) {
            let taken = room.min(*count);
            (room, *count) = (room - taken, *count - taken);
        }
        out.skip((index - next) * 2).put(&(u16::MAX - room as u16).to_ne_bytes());
        next = index + 1;
    }
    out.skip((bucket_count - next) * 2);
    buckets.iter().any(|(_, count)| *count > 0)
}

fn write_arc(out: &mut Output, site: usize, target: usize, calls: u32) {
    out.put(&[ARC]).put(&site.to_ne_bytes()).put(&target.to_ne_bytes()).put(&calls.to_ne_bytes());
}

/// Shell sort, because the library's sort needs more stack than a signal handler may have.
fn sort(buckets: &mut [(usize, u64)]) {
    let mut gap = buckets.len();
    while gap > 1 {
        gap = (gap * 5 / 11).max(1);
        for mut index in gap..buckets.len() {
            while let Ok([earlier, later]) =
                buckets.get_disjoint_mut([index.wrapping_sub(gap), index])
                && earlier.0 > later.0
            {
                core::mem::swap(earlier, later);
                index -= gap;
            }
        }
    }
}

/// Buffers writes, leaves holes for long runs of zeros, and remembers the first failure.
struct Output<'a> {
    file: File,
    buffer: &'a mut [u8],
    used: usize,
    offset: usize,
    result: Result<()>,
}

impl Output<'_> {
    #[inline(never)]
    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        for &byte in bytes {
            if self.used == self.buffer.len() {
                self.flush();
            }
            if let Some(slot) = self.buffer.get_mut(self.used) {
                *slot = byte;
                self.used += 1;
            }
        }
        self
    }

    fn skip(&mut self, zeros: usize) -> &mut Self {
        if zeros < 4096 {
            (0..zeros).for_each(|_| _ = self.put(&[0]));
        } else {
            self.flush();
            self.offset += zeros;
        }
        self
    }

    fn flush(&mut self) {
        let bytes = self.buffer.get(..self.used).unwrap_or_default();
        self.result = self.result.and_then(|()| files::write_at(&self.file, bytes, self.offset));
        self.offset += core::mem::take(&mut self.used);
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::IntoRawFd;

    use super::*;

    #[test]
    fn buckets_of_any_number_are_sorted() {
        for length in 0..200 {
            let mut buckets: Vec<_> = (0..length).map(|at| (at * 7919 % 101, at as u64)).collect();
            let mut expected = buckets.clone();
            sort(&mut buckets);
            assert!(buckets.is_sorted_by_key(|(index, _)| *index), "{length}");
            [&mut buckets, &mut expected].into_iter().for_each(|it| it.sort());
            assert_eq!(buckets, expected);
        }
    }

    #[test]
    fn a_count_past_16_bits_goes_on_in_another_histogram() {
        const HEAD: usize = 41;
        const BUCKETS: usize = 5000;
        let file = tempfile::NamedTempFile::new().unwrap();
        let (descriptor, buffer) = (file.reopen().unwrap().into_raw_fd() as usize, &mut [0; 100]);
        let mut out = Output { file: File(descriptor), buffer, used: 0, offset: 0, result: Ok(()) };
        let mut buckets = [(1, 40_000), (1, 30_000), (BUCKETS - 1, 9)];
        while write_histogram(&mut out, 0, BUCKETS * BYTES_PER_BUCKET, &mut buckets) {}
        out.flush();
        files::set_length(&out.file, out.offset).unwrap();

        let counts = |record: &[u8]| -> Vec<(usize, u16)> {
            let counts = record[HEAD..].as_chunks().0.iter().map(|it| u16::from_ne_bytes(*it));
            counts.enumerate().filter(|(_, count)| *count > 0).collect()
        };
        let bytes = std::fs::read(file.path()).unwrap();
        let records: Vec<_> = bytes.chunks(HEAD + 2 * BUCKETS).map(counts).collect();
        assert_eq!(records, [vec![(1, u16::MAX), (BUCKETS - 1, 9)], vec![(1, 4465)]]);
    }
}
