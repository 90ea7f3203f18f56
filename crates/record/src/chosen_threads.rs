//! Keeps the samples of some threads. Their whole processes are sampled, since any thread may map
//! the code that they run.

use arcprof_collect::Collector;

pub(crate) struct ChosenThreads {
    tids: Vec<u32>,
    cpu_ns: u64,
}

impl ChosenThreads {
    pub fn new(tids: &[u32]) -> Self {
        Self { tids: tids.to_vec(), cpu_ns: 0 }
    }

    /// Call it when a batch is complete. The CPU time becomes what their rows weigh, if the rows
    /// of all threads add up to the kernel's figure.
    pub fn keep(&mut self, collector: &mut Collector) {
        let Collector { batch, run, unsampled, .. } = collector;
        batch.samples.retain(|it| self.tids.contains(&batch.threads[it.thread as usize].tid));
        let clock = unsampled.as_ref().map(|it| it.metric);
        let running = batch.samples.iter().filter(|it| Some(it.metric) == clock);
        self.cpu_ns += running.map(|it| it.amount.weight).sum::<u64>();
        run.cpu_ns = clock.map(|_| self.cpu_ns);
    }
}
