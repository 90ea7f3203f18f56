//! What the kernel has mapped, and the frames of samples in it.

use std::ops::Range;
use std::sync::Arc;

use arcprof_linux::now_ns;
use arcprof_profile::{Module, ModuleAddress, ModuleKind};
use arcprof_symbols::RuntimeAddress;
use arcprof_symbols::table::kallsyms::Kallsyms;

use super::Collector;
use crate::batch::{ImageAddress, RawFrame};
use crate::images::{Images, Names};
use crate::kernel::{RunningKernelCode, add_function};
use crate::processes::Mapping;
use crate::stack::StackSample;

impl Collector {
    /// Reads the running kernel's symbols now, which otherwise holds up the first sample in it.
    pub fn prepare_kernel(&mut self) -> Arc<Kallsyms> {
        self.running_kernel
            .get_or_insert_with(|| RunningKernelCode::new(&mut self.images))
            .listing()
    }

    /// For a source that lists the parts of its kernel. `bias` was added to the module's addresses.
    pub fn add_kernel_part(
        &mut self,
        addresses: Range<u64>,
        bias: u64,
        module: Module,
        names: Names,
    ) {
        if !addresses.is_empty() {
            let image = self.images.add(Module { kind: ModuleKind::Kernel, ..module }, names);
            self.kernel_parts.insert(addresses.start, Mapping { end: addresses.end, image, bias });
        }
    }

    /// The kernel has made a BPF program or a trampoline.
    pub fn kernel_generated(&mut self, name: &str, addresses: Range<u64>, is_bpf: bool) {
        if !addresses.is_empty() {
            let mapping = add_function(name, addresses.clone(), is_bpf, &mut self.images);
            self.kernel_parts.insert(addresses.start, mapping);
        }
    }

    pub fn kernel_freed(&mut self, addresses: Range<u64>) {
        if self
            .kernel_parts
            .mapping_at(addresses.start)
            .is_some_and(|it| it.bias == addresses.start)
        {
            self.kernel_parts.remove_overlapping(&addresses);
        }
    }

    /// Where the code is that the running kernel has at this address now.
    pub fn place_in_kernel(&mut self, address: u64) -> Option<ImageAddress> {
        self.prepare_kernel();
        let Self { running_kernel, kernel_parts, images, .. } = self;
        running_kernel.as_mut()?.place(address, now_ns(), kernel_parts, images)
    }

    /// Outermost first.
    pub(super) fn kernel_frames(&mut self, sample: &StackSample) -> Vec<RawFrame> {
        if sample.kernel.is_empty() {
            return Vec::new();
        }
        if self.images.finder.has_running_kernel() {
            self.prepare_kernel();
        }
        let time_ns = self.origin_ns.map_or_else(now_ns, |it| it.saturating_add(sample.time_ns));
        let Self { running_kernel, kernel_parts: parts, images, .. } = self;
        let frames = sample.kernel.iter().enumerate().rev().map(|(depth, &address)| {
            let is_caller = depth > 0;
            let address = address.wrapping_sub(is_caller.into());
            let place = match running_kernel {
                Some(kernel) => (kernel.place(address, time_ns, parts, images))
                    .or_else(|| (!is_caller).then(|| kernel.unlisted(images))),
                None if parts.images().next().is_some() => parts.place(RuntimeAddress(address)),
                None => {
                    Some(ImageAddress { image: Images::KERNEL, address: ModuleAddress(address) })
                }
            };
            let frame = if is_caller { RawFrame::Calling } else { RawFrame::Interrupted };
            place.map_or(RawFrame::Unmapped, frame)
        });
        frames.collect()
    }
}
