//! Records a session as a series of whole profiles.

use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::Result;
use arcprof_collect::{Assembler, Windows};
use arcprof_profile::Profile;

use crate::Options;
use crate::recorder::{Message, Recording, run};

/// Takes the windows in order, on a thread that may be slow without holding up the sampler.
pub trait WindowStore: Send + 'static {
    fn store(&mut self, window: Profile);
}

/// As `record`, but `store` gets a profile for each stretch of `every`, and one for the rest.
pub fn record_windows<S: WindowStore>(
    options: &Options,
    every: Duration,
    store: S,
    say: &(dyn Fn(&str) + Sync),
) -> Result<Recording<S>> {
    run(options, Some(every), |batches, assembler| store_windows(batches, assembler, store), say)
}

fn store_windows<S: WindowStore>(
    batches: &Receiver<Message>,
    assembler: Assembler,
    mut store: S,
) -> Result<S> {
    let mut windows = Windows::new(assembler);
    let last = loop {
        let complete = match batches.recv()? {
            Message::Checkpoint(batch) => windows.add(batch, false),
            Message::WindowEnd(batch) => windows.add(batch, true),
            Message::Last(batch, _) => break batch,
        };
        complete.into_iter().for_each(|window| store.store(window));
    };
    windows.finish(last).into_iter().for_each(|window| store.store(window));
    Ok(store)
}
