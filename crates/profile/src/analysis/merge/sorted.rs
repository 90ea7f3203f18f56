//! Puts every table in an order that depends only on its contents.

use crate::*;

/// The profile must have no timeline.
pub(super) fn sorted(profile: &Profile) -> Profile {
    let mut builder = ProfileBuilder::default();
    *builder.run() = profile.run.clone();
    let remap = &mut Remap::new(profile, &mut builder);
    in_order(&profile.modules, |_, row| module_key(row)).for_each(|id| _ = remap.module(id));
    in_order(&profile.files, |_, row| row).for_each(|id| _ = remap.file(id));
    in_order(&profile.labels, |_, row| row).for_each(|id| _ = remap.labels(Some(id)));
    in_order(&profile.threads, |_, it| {
        (it.pid, it.tid, &it.process_name, &it.name, &it.command_line)
    })
    .for_each(|id| _ = remap.thread(id));
    let functions = in_order(&profile.functions, |id, _| {
        let Function { module, name, mangled, start, size, declared, kind } =
            remap.function_row(id);
        (module, start, name, mangled, size, declared.file, declared.line, kind as u8)
    });
    functions.for_each(|id| _ = remap.function(id));
    let locations = in_order(&profile.locations, |_, location| {
        let frames = location.frames().map(|frame| remap.frame(frame));
        let frames: Vec<_> =
            frames.map(|it| (it.function, it.source.file, it.source.line)).collect();
        (frames[0].0, location.address, frames)
    });
    locations.for_each(|id| _ = remap.location(id));
    copy_stacks(remap);
    remap.copy_all_but_samples();

    let mut samples: Vec<_> = profile.samples.rows().iter().map(|it| remap.sample(it)).collect();
    samples.sort_unstable_by_key(|it| (it.metric, it.thread, it.stack, it.labels));
    let mut sorted = Profile { samples: samples.into_iter().collect(), ..builder.finish() };
    sorted.arcs.sort_unstable_by_key(|arc| (arc.site, arc.callee, arc.labels));
    sorted.timed_calls.sort_by_cached_key(|it| (it.probe.clone(), it.thread, it.site, it.labels));
    sorted
}

/// Programs come first.
pub(super) fn module_key(module: &Module) -> impl Ord + use<> {
    let Module { path, build_id, file_size, modified_unix_ns, text, kind, symbols } =
        module.clone();
    let is_library = kind != ModuleKind::Executable;
    let details = (file_size, modified_unix_ns, text.start, text.end, kind as u8, symbols);
    (is_library, path, build_id, details)
}

fn in_order<'a, I: Id, T, K: Ord>(
    table: &'a Table<I, T>,
    mut key: impl FnMut(I, &'a T) -> K,
) -> std::vec::IntoIter<I> {
    let mut ids: Vec<I> = table.ids().collect();
    ids.sort_by_cached_key(|&id| key(id, &table[id]));
    ids.into_iter()
}

/// Depth first, which also keeps each stack near its callers and so compresses well.
fn copy_stacks(remap: &mut Remap) {
    let stacks = remap.from.stacks.iter();
    let mut by_callers: Vec<_> =
        stacks.map(|(id, stack)| (stack.callers, remap.location(stack.location), id)).collect();
    by_callers.sort_unstable();
    let callees_of = |callers: Option<StackId>| {
        let rest = &by_callers[by_callers.partition_point(|entry| entry.0 < callers)..];
        rest.iter().take_while(move |entry| entry.0 == callers).map(|entry| entry.2)
    };
    let mut pending: Vec<_> = callees_of(None).collect();
    while let Some(id) = pending.pop() {
        remap.stack_after_callers(id);
        pending.extend(callees_of(Some(id)));
    }
}
