//! arcprof's own file: a header, then compressed chunks that each add rows to the profile.
//!
//! `docs/formats.md` has the layout. A recorder appends a chunk and then rewrites the header, so
//! the file is readable whenever the recorder dies, and one that was cut later is known by its size.

mod decode;
mod encode;
mod wire;

use std::io::{self, Read};

use prost::Message;

pub use encode::Encoder;

use super::budget::{Budget, OverBudget};
use crate::{Caveat, Ending, Profile};

const MAGIC: &[u8; 8] = b"ARCPROF\0";
/// Version 1 has a subset of the fields.
const VERSION: u32 = 2;
pub const HEADER_SIZE: usize = 24;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has format version {0}, and this arcprof reads up to {VERSION}; upgrade arcprof")]
    Newer(u32),
    #[error("it is cut short, at {found} of {expected} bytes; copy or record it again")]
    Cut { found: usize, expected: u64 },
    #[error("it is damaged at byte {offset} ({cause}); copy or record it again")]
    Damaged { offset: usize, cause: String },
}

pub fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// The header of a file that is valid up to `length`.
pub fn header(length: u64, finished: bool) -> Vec<u8> {
    let state = if finished { b"done" } else { b"open" };
    [MAGIC.as_slice(), &VERSION.to_le_bytes(), state, &length.to_le_bytes()].concat()
}

pub fn write(profile: &Profile) -> io::Result<Vec<u8>> {
    let chunk = Encoder::default().chunk(profile)?;
    Ok([header((HEADER_SIZE + chunk.len()) as u64, true), chunk].concat())
}

pub fn read(bytes: &[u8]) -> Result<Profile, Error> {
    let damaged = |offset, cause: &str| Error::Damaged { offset, cause: cause.to_owned() };
    let cut = |expected| Error::Cut { found: bytes.len(), expected };
    let header: &[u8; HEADER_SIZE] = bytes.first_chunk().ok_or(cut(HEADER_SIZE as u64))?;
    match u32::from_le_bytes(std::array::from_fn(|i| header[8 + i])) {
        1..=VERSION if recognises(header) => {}
        newer if newer > VERSION => return Err(Error::Newer(newer)),
        _ => return Err(damaged(0, "a wrong header")),
    }
    let length = u64::from_le_bytes(std::array::from_fn(|i| header[16 + i]));
    let finished = match &header[12..16] {
        b"done" if length < bytes.len() as u64 => {
            return Err(damaged(length as usize, "data after its end"));
        }
        b"done" => true,
        b"open" => false,
        _ => return Err(damaged(12, "a wrong header")),
    };
    let valid =
        usize::try_from(length).ok().and_then(|length| bytes.get(..length)).ok_or(cut(length))?;

    let mut decoder = decode::Decoder::default();
    let (mut offset, budget) = (HEADER_SIZE, Budget::for_file(valid.len()));
    while offset < valid.len() {
        let (chunk, size) = read_chunk(&valid[offset..], &budget)
            .map_err(|cause| damaged(offset, &cause.to_string()))?;
        decoder.add(chunk).map_err(|cause| damaged(offset, cause))?;
        offset += size;
    }
    let mut profile = decoder.finish();
    if profile.metrics.is_empty() {
        return Err(damaged(HEADER_SIZE, "no profile in it"));
    }
    if !finished {
        profile.run.set_ending(Ending::Unfinished);
        profile.run.warn(Caveat::Unfinished);
    }
    Ok(profile)
}

/// A chunk is one zstd frame, whose checksum covers it. Returns the frame's size too.
fn read_chunk(bytes: &[u8], budget: &Budget) -> io::Result<(wire::Chunk, usize)> {
    let size = zstd::zstd_safe::get_frame_content_size(bytes);
    let size = size.ok().flatten().ok_or(io::Error::other("no chunk begins here"))?;
    if size > wire::CHUNK_LIMIT {
        return Err(io::Error::other("a chunk above the limit of 512 MiB"));
    }
    if size > budget.longest_message() {
        return Err(io::Error::other(OverBudget));
    }
    let mut frame = zstd::Decoder::with_buffer(bytes)?.single_frame();
    let mut message = Vec::new();
    frame.by_ref().take(size + 1).read_to_end(&mut message)?;
    budget.spend(wire::CHUNK, &message).map_err(io::Error::other)?;
    Ok((wire::Chunk::decode(message.as_slice())?, bytes.len() - frame.finish().len()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::profile;
    use crate::*;

    fn example() -> Profile {
        let mut profile =
            profile(&[("main;f+g", 3), ("?;f", 2)], &[("main", "f", u64::MAX), ("", "main", 1)]);
        profile.run =
            Run { command: "prog é".into(), cpu_ns: Some(5), lost_samples: 2, ..Run::default() };
        let endings = [
            Ending::Unknown,
            Ending::Exited(3),
            Ending::Signaled(11),
            Ending::ProcessGone,
            Ending::DurationOver,
            Ending::Interrupted,
            Ending::Unfinished,
        ];
        profile.run.endings = endings.into_iter().zip(1..).collect();
        profile.run.failed_children.insert(("cc".into(), Ending::Signaled(6)));
        profile.run.scopes.insert(Scope {
            subject: Subject::Cgroup,
            functions: ["f".into()].into(),
            modules: ["libm".into()].into(),
            range: Some((0, 9)),
            delay_ns: 1,
            duration_ns: Some(2),
            filters: ["--focus f".into()].into(),
        });
        profile.run.unmeasured.insert("`g`".into());
        profile.run.add_gap(Gap::Restartable("libc".into()));
        profile.run.uncounted = Some(Uncounted::Attached);
        profile.run.cpu_ns_by_run = vec![2, 3];
        (profile.run.host, profile.run.started_unix_ns) = ("db-1".into(), Some(17));
        let moment = |(microseconds, sample, weight)| Moment {
            microseconds,
            sample: SampleId::from_index(sample),
            weight,
        };
        profile.timeline = [(10, 1, 700), (1010, 0, 90), (2011, 0, 5000)].map(moment).to_vec();
        profile.metrics.push(Metric {
            is_exact: true,
            merging: Merging::Peak,
            ..Metric::new("peak", Unit::Bytes)
        });
        let thread =
            profile.threads.push(Thread { command_line: "prog -é".into(), ..Thread::default() });
        let labels = [LabelValue::Text("web".into()), LabelValue::Number(-3, "bytes".into())];
        let labels = Some(profile.labels.push(labels.map(|value| ("key".into(), value)).into()));
        (profile.samples[SampleId::from_index(1)].labels, profile.arcs[0].labels) =
            (labels, labels);
        let (probe, site, mut durations) = ("f".into(), profile.arcs[0].site, Durations::default());
        [5, 70_000].into_iter().for_each(|time| durations.add(time));
        let figures = CallFigures { durations, overhead_ns: 1, untimed: 2, unfinished: 3, lost: 4 };
        profile.timed_calls.push(TimedCalls { probe, thread, site, labels, figures });
        let (probe, start_ns, duration_ns) = ("f".into(), 9, 70_000);
        profile.slow_calls.push(SlowCall { probe, thread, site, labels, start_ns, duration_ns });
        profile
    }

    #[test]
    fn a_profile_comes_back_unchanged() {
        assert_eq!(read(&write(&example()).unwrap()).unwrap(), example());
    }

    #[test]
    fn chunks_add_up_and_a_torn_last_one_is_left_out() {
        let part = profile(&[("main;f", 3)], &[("main", "f", 4)]);
        let mut encoder = Encoder::default();
        let chunks = [encoder.chunk(&part).unwrap(), encoder.chunk(&part).unwrap()].concat();
        let file =
            [header((HEADER_SIZE + chunks.len()) as u64, false), chunks, b"torn".to_vec()].concat();
        let mut found = read(&file).unwrap();
        assert_eq!(found.run.caveats.pop(), Some(Caveat::Unfinished));
        assert_eq!(std::mem::take(&mut found.run.endings), [(Ending::Unfinished, 1)].into());
        assert_eq!(found, profile(&[("main;f", 6)], &[("main", "f", 8)]));
    }

    #[test]
    fn no_cut_or_changed_byte_gives_another_profile() {
        let whole = write(&example()).unwrap();
        for at in 0..whole.len() {
            assert!(read(&whole[..at]).is_err(), "cut at {at}");
            let mut changed = whole.clone();
            changed[at] ^= 0x41;
            assert!(
                read(&changed).ok().is_none_or(|profile| profile == example()),
                "changed at {at}"
            );
        }
    }

    #[test]
    fn machine_code_cannot_belong_to_an_inlined_function() {
        let mut profile = example();
        let outermost = profile.locations.rows()[0].frame.function;
        profile.functions[outermost].kind = FunctionKind::Inlined;
        let error = read(&write(&profile).unwrap()).unwrap_err();
        assert!(error.to_string().contains("inlined into nothing"), "{error}");
    }

    #[test]
    fn a_newer_version_asks_for_an_upgrade() {
        let mut file = write(&example()).unwrap();
        file[8] = VERSION as u8 + 1;
        assert!(read(&file).unwrap_err().to_string().contains("upgrade"));
    }
}
