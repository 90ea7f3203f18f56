//! `--format gmon`, which takes a file for each module.

use std::path::Path;

use anyhow::{Context, Result};
use arcprof_profile::analysis::Trust;
use arcprof_profile::text::percent;
use arcprof_profile::*;

use crate::input::Input;
use crate::kinds;
use crate::output::{self, Output};

/// The chosen module goes to `path`, and each other one with counted calls to `path.NAME`.
pub fn write(
    profile: &Profile,
    metric: MetricId,
    name: Option<&str>,
    (path, first): (&Path, Output),
    input: &Input,
) -> Result<()> {
    let mut weights = profile.modules.map(|_| Amount::default());
    for sample in profile.samples_of(metric) {
        let function = profile.function_at(profile.stacks[sample.stack].location);
        function.module.inspect(|&module| weights[module] += sample.amount);
    }
    let trust = Trust::new(profile, metric);
    let chosen =
        choose(profile, name, |id| (trust.counted_modules.contains(&id), weights[id].weight))?;
    let mut files = vec![(chosen, path.to_owned())];
    let mut outputs = vec![first];
    // A pipe or a device has no place beside it.
    if path != Path::new("-") && (path.is_file() || !path.exists()) {
        for &id in trust.counted_modules.iter().filter(|&&id| id != chosen) {
            let mut beside = path.as_os_str().to_owned();
            beside.push(format!(".{}", profile.modules[id].name().replace('/', "_")));
            if files.iter().any(|(_, taken)| *taken == beside) {
                beside.push(format!(".{}", files.len()));
            }
            output::refuse_to_replace(beside.as_ref(), input.paths())?;
            outputs.push(Output::claim(beside.as_ref(), kinds::gmon())?);
            files.push((id, beside.into()));
        }
    }
    let contents = files.iter().map(|&(id, _)| arcprof_gmon::export(profile, metric, id));
    for (((id, path), mut file), bytes) in
        files.iter().zip(outputs).zip(contents.collect::<Result<Vec<_>>>()?)
    {
        file.write(|out| Ok(out.write_all(&bytes)?))?;
        let (module, share) = (
            profile.modules[*id].path.display(),
            percent(weights[*id].weight, trust.whole().weight),
        );
        output::say(format_args!(
            "wrote {}, for {module}, with {share} of the profile",
            path.display()
        ));
    }
    Ok(())
}

/// Without a name, the program; of several, as a script starts them, the one with the best `rank`.
fn choose<K: Ord>(
    profile: &Profile,
    name: Option<&str>,
    rank: impl Fn(ModuleId) -> K,
) -> Result<ModuleId> {
    let is_named = |module: &Module| {
        name.is_none_or(|name| module.name() == name || module.path == Path::new(name))
    };
    let named = profile.modules.iter().filter(|(_, module)| is_named(module));
    let best = named.max_by_key(|&(id, module)| (module.kind == ModuleKind::Executable, rank(id)));
    best.map(|(id, _)| id).with_context(|| {
        let names: Vec<_> = profile.modules.rows().iter().map(Module::name).collect();
        match name.filter(|_| !names.is_empty()) {
            Some(name) => {
                format!("the profile has no module {name}; choose among: {}", names.join(", "))
            }
            None => "the profile has no addresses, which a gmon file needs; choose another format"
                .into(),
        }
    })
}
