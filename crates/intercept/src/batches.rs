//! Puts events into the collector's terms.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arcprof_collect::Collector;
use arcprof_collect::batch::{ImageAddress, RawFrame, RawIntercept};
use arcprof_collect::images::ImageId;
use arcprof_patcher::TickClock;
use arcprof_profile::Thread;
use rustc_hash::FxHashMap;

use crate::event::{Actor, Event};
use crate::ledgers::Ledgers;
use crate::stacks::Place;

/// For one batch, since the collector may number its stacks anew after that.
pub struct Translator<'a> {
    pub collector: &'a mut Collector,
    pub ledgers: &'a Ledgers,
    pub clock: &'a TickClock,
    /// By file.
    pub images: &'a mut FxHashMap<usize, ImageId>,
    pub stacks: FxHashMap<u32, u32>,
}

/// The collector forgets a thread that has ended, so this must be done in the first batch after it began.
pub fn describe(actor: &Actor, collector: &mut Collector) -> Arc<Thread> {
    let describe = || {
        let known = collector.describe(actor.task);
        if !known.name.is_empty() && !actor.is_replaced.load(Relaxed) {
            return known.into();
        }
        let (name, process_name) = (actor.program.to_string(), actor.program.to_string());
        Thread { name, process_name, command_line: "".into(), ..known }.into()
    };
    actor.described.get_or_init(describe).clone()
}

impl Translator<'_> {
    pub fn translate(
        &mut self,
        Event { kind, origin, lock, amount, ticks }: Event,
    ) -> RawIntercept {
        let time_ns =
            self.clock.time_ns(ticks).saturating_sub(self.collector.origin_ns.unwrap_or(0));
        let (thread, stack) = (describe(&origin.actor, self.collector), self.stack(origin.stack));
        RawIntercept { event: kind, thread, stack, lock, amount, time_ns }
    }

    fn stack(&mut self, own: u32) -> u32 {
        let Self { collector, ledgers: Ledgers { stacks, files, .. }, images, .. } = self;
        let outwards = std::iter::successors(Some(own), |&it| stacks.nodes[it as usize].callers);
        let new = Vec::from_iter(outwards.take_while(|it| !self.stacks.contains_key(it)));
        for number in new.into_iter().rev() {
            let node = stacks.nodes[number as usize];
            let in_image = |image| {
                let place = ImageAddress { image, address: node.address };
                if node.is_call { RawFrame::Calling(place) } else { RawFrame::Interrupted(place) }
            };
            let frame = match node.place {
                Place::File(file) => in_image(
                    *images
                        .entry(file)
                        .or_insert_with(|| collector.images.of_binary(&files.get(file).binary)),
                ),
                Place::Generated(pid) => in_image(collector.images.generated(pid)),
                Place::Unknown => RawFrame::Unmapped,
                Place::Cut => RawFrame::Cut,
            };
            let stack = collector.stack(node.callers.map(|callers| self.stacks[&callers]), frame);
            self.stacks.insert(number, stack);
        }
        self.stacks[&own]
    }
}
