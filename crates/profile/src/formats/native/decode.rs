//! Turns chunks back into a profile, checking every reference.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use super::wire;
use crate::*;

type Result<T> = std::result::Result<T, &'static str>;

#[derive(Default)]
pub struct Decoder {
    /// Every table but the measurements, whose rows must keep their indices.
    tables: Profile,
    /// Adds up the samples and calls that recur in several chunks.
    measurements: ProfileBuilder,
    provisional: Vec<Sample>,
}

impl Decoder {
    pub fn add(&mut self, chunk: wire::Chunk) -> Result<()> {
        self.tables.run = run(chunk.run)?;
        for wire::Metric { name, unit, frequency, has_stacks, is_exact, merging } in chunk.metrics {
            let usual = Metric::new(name, value(wire::UNITS, unit)?);
            let (is_exact, merging) =
                (is_exact.unwrap_or(usual.is_exact), value(wire::MERGINGS, merging)?);
            self.tables.metrics.push(Metric { frequency, has_stacks, is_exact, merging, ..usual });
        }
        let lines: Vec<Arc<str>> = chunk.command_lines.into_iter().map(Arc::from).collect();
        for wire::Thread { pid, tid, name, process_name, command_line } in chunk.threads {
            let command_line = command_line.map_or(Ok(Arc::default()), |at| value(&lines, at))?;
            self.tables.threads.push(Thread { pid, tid, name, process_name, command_line });
        }
        for wire::Labels { labels } in chunk.labels {
            self.tables.labels.push(labels.into_iter().map(label).collect());
        }
        for path in chunk.files {
            self.tables.files.push(path);
        }
        chunk.modules.into_iter().try_for_each(|module| self.add_module(module))?;
        chunk.functions.into_iter().try_for_each(|function| self.add_function(function))?;
        self.add_locations(&chunk.locations)?;
        self.add_stacks(&chunk.stacks)?;
        self.add_samples(&chunk.samples, &chunk.timeline)?;
        if let Some(columns) = &chunk.provisional {
            let rows = (0..columns.counts.len() as u32).map(|row| self.sample(columns, row));
            self.provisional = rows.collect::<Result<_>>()?;
        }
        chunk.timed_calls.into_iter().try_for_each(|calls| self.add_timed_calls(calls))?;
        chunk.slow_calls.into_iter().try_for_each(|call| self.add_slow_call(call))?;
        self.add_arcs(&chunk.arcs)
    }

    pub fn finish(mut self) -> Profile {
        self.provisional.iter().for_each(|&sample| _ = self.measurements.add_sample(sample));
        self.measurements.finish_with(self.tables)
    }

    fn add_module(&mut self, module: wire::Module) -> Result<()> {
        self.tables.modules.push(Module {
            path: OsString::from_vec(module.path).into(),
            build_id: module.build_id,
            file_size: module.file_size,
            modified_unix_ns: module.modified_unix_ns,
            text: ModuleAddress(module.text_start)..ModuleAddress(module.text_end),
            kind: value(wire::MODULE_KINDS, module.kind)?,
            symbols: value(wire::SYMBOL_QUALITIES, module.symbols)?,
        });
        Ok(())
    }

    fn add_function(&mut self, function: wire::Function) -> Result<()> {
        self.tables.functions.push(Function {
            module: optional(&self.tables.modules, function.module)?,
            name: function.name,
            mangled: function.mangled,
            start: ModuleAddress(function.start),
            size: function.size,
            declared: SourceLine {
                file: optional(&self.tables.files, function.file)?,
                line: function.line,
            },
            kind: value(wire::FUNCTION_KINDS, function.kind)?,
        });
        Ok(())
    }

    fn add_locations(&mut self, columns: &wire::Locations) -> Result<()> {
        let Profile { functions, files, locations, .. } = &mut self.tables;
        let frame = |index| {
            let file = optional(files, value(&columns.files, index)?)?;
            let source = SourceLine { file, line: value(&columns.lines, index)? };
            Ok(Frame { function: reference(functions, value(&columns.functions, index)?)?, source })
        };
        let mut frames = (0..).map(frame);
        for (address, row) in sums(&columns.address_steps).zip(0..) {
            let frame = frames.next().ok_or("too many frames")??;
            if functions[frame.function].kind == FunctionKind::Inlined {
                return Err("a function that is inlined into nothing");
            }
            let depth = value(&columns.inline_depths, row)? as usize;
            let inlined = frames.by_ref().take(depth).collect::<Result<_>>()?;
            locations.push(Location { address: ModuleAddress(address), frame, inlined });
        }
        Ok(())
    }

    fn add_stacks(&mut self, columns: &wire::Stacks) -> Result<()> {
        let Profile { stacks, locations, .. } = &mut self.tables;
        for (&distance, row) in columns.caller_distances.iter().zip(0..) {
            let index =
                stacks.len().checked_sub(distance as usize).ok_or("a stack without its callers")?;
            let callers = (distance > 0).then(|| StackId::from_index(index));
            stacks.push(Stack {
                callers,
                location: reference(locations, value(&columns.locations, row)?)?,
            });
        }
        Ok(())
    }

    fn sample(&self, columns: &wire::Samples, row: u32) -> Result<Sample> {
        Ok(Sample {
            metric: reference(&self.tables.metrics, value(&columns.metrics, row)?)?,
            thread: reference(&self.tables.threads, value(&columns.threads, row)?)?,
            stack: reference(&self.tables.stacks, value(&columns.stacks, row)?)?,
            labels: optional(&self.tables.labels, value(&columns.labels, row).unwrap_or(0))?,
            amount: Amount {
                samples: value(&columns.counts, row)?,
                weight: value(&columns.weights, row)?,
                variance: value(&columns.variances, row).unwrap_or(0),
            },
        })
    }

    fn add_samples(&mut self, columns: &wire::Samples, timeline: &wire::Timeline) -> Result<()> {
        let mut rows = Vec::new();
        for row in 0..columns.counts.len() as u32 {
            let sample = self.sample(columns, row)?;
            rows.push((self.measurements.add_sample(sample), sample.amount));
        }
        let mut weights = sums(&timeline.weight_steps);
        for (microseconds, row) in sums(&timeline.microsecond_steps).zip(0..) {
            let row = rows.get_mut(value(&timeline.samples, row)? as usize);
            let (sample, left) = row.ok_or("a moment without its sample")?;
            let weight = weights.next().unwrap_or_else(|| left.weight / left.samples.max(1));
            let weight = left.take_one(weight).weight;
            self.measurements.add_moment(Moment { microseconds, sample: *sample, weight });
        }
        Ok(())
    }

    fn add_arcs(&mut self, columns: &wire::Arcs) -> Result<()> {
        for (&calls, row) in columns.calls.iter().zip(0..) {
            let site = optional(&self.tables.locations, value(&columns.sites, row)?)?;
            let callee = reference(&self.tables.locations, value(&columns.callees, row)?)?;
            let labels = optional(&self.tables.labels, value(&columns.labels, row).unwrap_or(0))?;
            self.measurements.add_arc(CallArc { site, callee, labels, calls });
        }
        Ok(())
    }

    fn add_timed_calls(&mut self, calls: wire::TimedCalls) -> Result<()> {
        let wire::TimedCalls { probe, thread, site, labels, buckets, total_ns, longest_ns, .. } =
            calls;
        let wire::TimedCalls { overhead_ns, untimed, unfinished, lost, .. } = calls;
        let durations = Durations { buckets, total_ns, longest_ns };
        self.measurements.add_timed_calls(TimedCalls {
            probe,
            thread: reference(&self.tables.threads, thread)?,
            site: optional(&self.tables.locations, site)?,
            labels: optional(&self.tables.labels, labels)?,
            figures: CallFigures { durations, overhead_ns, untimed, unfinished, lost },
        });
        Ok(())
    }

    fn add_slow_call(&mut self, call: wire::SlowCall) -> Result<()> {
        self.measurements.add_slow_call(SlowCall {
            probe: call.probe,
            thread: reference(&self.tables.threads, call.thread)?,
            site: optional(&self.tables.locations, call.site)?,
            labels: optional(&self.tables.labels, call.labels)?,
            start_ns: call.start_ns,
            duration_ns: call.duration_ns,
        });
        Ok(())
    }
}

fn label(wire::Label { key, text, number }: wire::Label) -> (String, LabelValue) {
    match number {
        Some(number) => (key, LabelValue::Number(number, text)),
        None => (key, LabelValue::Text(text)),
    }
}

fn run(run: wire::Run) -> Result<Run> {
    Ok(Run {
        command: run.command,
        host: run.host,
        started_unix_ns: run.started_unix_ns,
        cpu_ns: run.cpu_ns,
        wall_ns: run.wall_ns,
        idle: (run.idle_ns.zip(run.available_ns))
            .map(|(idle_ns, available_ns)| Idle { idle_ns, available_ns }),
        lost_samples: run.lost_samples,
        lost_calls: run.lost_calls,
        caveats: run.caveats.iter().map(|text| Caveat::from_stored(text)).collect(),
        uncounted: value(wire::UNCOUNTED, run.uncounted)?,
        endings: from_json(&run.endings)?,
        failed_children: from_json(&run.failed_children)?,
        scopes: from_json(&run.scopes)?,
        unmeasured: run.unmeasured.into_iter().collect(),
        cpu_ns_by_run: run.cpu_ns_by_run,
        heap: run
            .heap
            .map(|it| serde_json::from_str(&it).or(Err("an unreadable heap")))
            .transpose()?,
    })
}

fn from_json<T: serde::de::DeserializeOwned, C: FromIterator<T>>(items: &[String]) -> Result<C> {
    items.iter().map(|it| serde_json::from_str(it).or(Err("an unknown ending or scope"))).collect()
}

fn sums(steps: &[i64]) -> impl Iterator<Item = u64> {
    steps.iter().scan(0u64, |sum, &step| {
        *sum = sum.wrapping_add_signed(step);
        Some(*sum)
    })
}

fn value<T: Clone>(values: &[T], index: u32) -> Result<T> {
    values.get(index as usize).cloned().ok_or("a value is missing or unknown")
}

fn reference<I: Id, T>(table: &Table<I, T>, index: u32) -> Result<I> {
    let index = index as usize;
    (index < table.len()).then(|| I::from_index(index)).ok_or("a reference to a missing row")
}

fn optional<I: Id, T>(table: &Table<I, T>, stored: u32) -> Result<Option<I>> {
    stored.checked_sub(1).map(|index| reference(table, index)).transpose()
}
