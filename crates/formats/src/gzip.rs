//! Expands a gzipped profile, within bounds.

use std::io::Read;

use anyhow::{Result, anyhow, ensure};
use arcprof_profile::formats::budget::{Budget, OverBudget};
use flate2::read::MultiGzDecoder;

use crate::INPUT_LIMIT;

pub fn recognises(head: &[u8]) -> bool {
    head.starts_with(b"\x1f\x8b\x08")
}

/// The first bytes of the contents, as far as the file's own first bytes tell them.
pub fn head(head: &[u8]) -> Vec<u8> {
    let mut contents = Vec::new();
    _ = MultiGzDecoder::new(head).take(4096).read_to_end(&mut contents);
    contents
}

pub fn expand(bytes: &[u8], budget: &Budget) -> Result<Vec<u8>> {
    // The trailer tells the size of most files, which spares expanding a very large one.
    let stated = bytes.last_chunk().map_or(0, |size| u32::from_le_bytes(*size));
    let too_large = "it is cut short, or expands beyond the limit of 1 GiB; copy it again, or export a shorter run";
    ensure!(u64::from(stated) <= INPUT_LIMIT, too_large);
    let (mut expanded, longest) = (Vec::new(), budget.longest_message().min(INPUT_LIMIT));
    let expanding = MultiGzDecoder::new(bytes).take(longest + 1).read_to_end(&mut expanded);
    expanding.map_err(|cause| {
        anyhow!("its gzip stream is damaged or cut short ({cause}); copy or export it again")
    })?;
    ensure!(expanded.len() as u64 <= INPUT_LIMIT, too_large);
    ensure!(expanded.len() as u64 <= longest, over_budget(OverBudget));
    Ok(expanded)
}

pub fn over_budget(cause: OverBudget) -> anyhow::Error {
    anyhow!("{cause}; if it is gzipped and you trust it, unpack it with gunzip")
}
