//! The runtime.

pub fn for_preloading() -> anyhow::Result<Option<std::path::PathBuf>> {
    Ok(None)
}
