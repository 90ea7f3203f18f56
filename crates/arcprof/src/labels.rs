//! The value of `--label`, shared by `record` and `export`.

use arcprof_formats::pprof::RESERVED_LABELS;
use arcprof_profile::{LabelValue, Labels, Profile, ProfileBuilder, Remap};

pub fn parse(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, _)) if RESERVED_LABELS.contains(&key) => {
            Err(format!("arcprof sets `{key}` itself; choose another key"))
        }
        Some((key, value)) if !key.is_empty() && !value.is_empty() => {
            Ok((key.into(), value.into()))
        }
        _ => Err("write it as KEY=VALUE, such as service=api".into()),
    }
}

/// The profile with these labels on every sample and call.
pub fn put_on(profile: Profile, given: &[(String, String)]) -> Profile {
    if given.is_empty() {
        return profile;
    }
    let mut builder = ProfileBuilder::default();
    *builder.run() = profile.run.clone();
    let mut remap = Remap::new(&profile, &mut builder);
    profile.modules.ids().for_each(|id| _ = remap.module(id));
    remap.copy_all();
    builder.give_labels(&as_set(given));
    builder.finish()
}

pub fn as_set(given: &[(String, String)]) -> Labels {
    given.iter().map(|(key, text)| (key.clone(), LabelValue::Text(text.clone()))).collect()
}
