//! Puts every table in an order that depends only on its contents.

use crate::*;

/// The profile must have no timeline.
pub(super) fn sorted(mut profile: Profile) -> Profile {
    let modules = sort(&mut profile.modules, |_| {}, module_key);
    let files = sort(&mut profile.files, |_| {}, String::clone);
    let renumber_source = |source: &mut SourceLine| source.file = source.file.map(|id| files[id]);
    let functions = sort(
        &mut profile.functions,
        |function| {
            function.module = function.module.map(|id| modules[id]);
            renumber_source(&mut function.declared);
        },
        |function| {
            let Function { module, name, mangled, start, size, declared, kind } = function.clone();
            (module, start, name, mangled, size, declared.file, declared.line, kind as u8)
        },
    );
    let locations = sort(
        &mut profile.locations,
        |location| {
            for frame in std::iter::once(&mut location.frame).chain(&mut location.inlined) {
                frame.function = functions[frame.function];
                renumber_source(&mut frame.source);
            }
        },
        |location| {
            let key = |frame: &Frame| (frame.function, frame.source.file, frame.source.line);
            let frames: Vec<_> = location.frames().map(key).collect();
            (location.frame.function, location.address, frames)
        },
    );
    let stacks = sort_stacks(&mut profile.stacks, &locations);
    let threads = sort(
        &mut profile.threads,
        |_| {},
        |thread| (thread.pid, thread.tid, thread.process_name.clone(), thread.name.clone()),
    );
    sort(
        &mut profile.samples,
        |sample| (sample.thread, sample.stack) = (threads[sample.thread], stacks[sample.stack]),
        |sample| (sample.metric, sample.thread, sample.stack),
    );
    for arc in &mut profile.arcs {
        (arc.site, arc.callee) = (arc.site.map(|id| locations[id]), locations[arc.callee]);
    }
    profile.arcs.sort_unstable_by_key(|arc| (arc.site, arc.callee));
    profile
}

/// Programs come first.
pub(super) fn module_key(module: &Module) -> impl Ord + use<> {
    let Module { path, build_id, file_size, modified_unix_ns, text, kind, symbols } =
        module.clone();
    let is_library = kind != ModuleKind::Executable;
    let details = (file_size, modified_unix_ns, text.start, text.end, kind as u8, symbols);
    (is_library, path, build_id, details)
}

/// Renumbers what each row refers to, sorts the rows, and returns the new id of each.
fn sort<I: Id, T: Clone, K: Ord>(
    table: &mut Table<I, T>,
    renumber: impl Fn(&mut T),
    key: impl Fn(&T) -> K,
) -> Table<I, I> {
    let mut rows: Vec<(I, T)> = table.iter().map(|(id, row)| (id, row.clone())).collect();
    rows.iter_mut().for_each(|(_, row)| renumber(row));
    rows.sort_by_cached_key(|(_, row)| key(row));
    let mut new_ids = table.map(|_| I::from_index(0));
    *table = Table::default();
    for (old, row) in rows {
        new_ids[old] = table.push(row);
    }
    new_ids
}

/// Depth first, which also keeps each stack near its callers and so compresses well.
fn sort_stacks(
    stacks: &mut Table<StackId, Stack>,
    locations: &Table<LocationId, LocationId>,
) -> Table<StackId, StackId> {
    let mut by_callers: Vec<_> =
        stacks.iter().map(|(id, stack)| (stack.callers, locations[stack.location], id)).collect();
    by_callers.sort_unstable();
    let callees_of = |callers: Option<StackId>| {
        let rest = &by_callers[by_callers.partition_point(|entry| entry.0 < callers)..];
        rest.iter().take_while(move |entry| entry.0 == callers)
    };
    let mut new_ids = stacks.map(|_| StackId::from_index(0));
    *stacks = Table::default();
    let mut pending: Vec<_> = callees_of(None).collect();
    while let Some(&(callers, location, old)) = pending.pop() {
        new_ids[old] = stacks.push(Stack { callers: callers.map(|id| new_ids[id]), location });
        pending.extend(callees_of(Some(old)));
    }
    new_ids
}
