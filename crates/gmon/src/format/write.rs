//! Writes gmon files. A count too large for its field goes into repeated records, which add up.

use anyhow::{Result, bail, ensure};

use super::*;

/// Counts are stored in unary across records, so a damaged one could otherwise fill the disk.
const SIZE_LIMIT: u64 = 1 << 30;
const BUCKET_LIMIT: u64 = u16::MAX as u64;
const ARC_LIMIT: u64 = u32::MAX as u64;

struct Writer {
    bytes: Vec<u8>,
    shape: Shape,
}

/// The parts of `count` in successive records that each hold up to `limit`; at least one.
fn parts(count: u64, limit: u64) -> impl Iterator<Item = u64> {
    (0..count.div_ceil(limit).max(1)).map(move |part| (count - part * limit).min(limit))
}

impl Histogram {
    /// How many records its fullest bucket takes.
    pub(crate) fn records(&self) -> u64 {
        self.hits.iter().map(|hit| hit.count.div_ceil(BUCKET_LIMIT)).max().unwrap_or(0).max(1)
    }
}

impl Writer {
    fn number(&mut self, value: u64, size: usize) {
        if self.shape.is_big_endian {
            self.bytes.extend(&value.to_be_bytes()[8 - size..]);
        } else {
            self.bytes.extend(&value.to_le_bytes()[..size]);
        }
    }

    fn address(&mut self, value: u64) {
        self.number(value, self.shape.address_size());
    }

    fn padded(&mut self, bytes: &[u8], size: usize) {
        self.bytes.extend(bytes.iter().chain(std::iter::repeat(&0)).take(size));
    }

    fn buckets(&mut self, histogram: &Histogram, record: u64) {
        let start = self.bytes.len();
        for hit in &histogram.hits {
            self.bytes.resize(start + 2 * hit.bucket as usize, 0);
            self.number(hit.count.saturating_sub(record * BUCKET_LIMIT).min(BUCKET_LIMIT), 2);
        }
        self.bytes.resize(start + 2 * histogram.buckets as usize, 0);
    }

    fn gnu_histogram(&mut self, histogram: &Histogram) {
        for record in 0..histogram.records() {
            self.bytes.push(gnu::HISTOGRAM_TAG);
            self.address(histogram.range.start);
            self.address(histogram.range.end);
            self.number(histogram.buckets.into(), 4);
            self.number(histogram.rate.into(), 4);
            self.padded(histogram.unit.as_bytes(), gnu::UNIT_SIZE);
            self.padded(histogram.unit.as_bytes(), 1);
            self.buckets(histogram, record);
        }
    }

    fn arcs(&mut self, arcs: &[RawArc], tag: &[u8], count_size: usize) {
        for arc in arcs {
            for count in parts(arc.count, ARC_LIMIT) {
                self.bytes.extend(tag);
                self.address(arc.caller);
                self.address(arc.callee);
                self.number(count, count_size);
            }
        }
    }

    fn gnu_blocks(&mut self, blocks: &[Block]) {
        let limit = self.shape.largest_address();
        let split = |block: &Block| {
            let address = block.address;
            parts(block.count, limit).map(move |count| Block { address, count })
        };
        self.bytes.push(gnu::BLOCKS_TAG);
        self.number(blocks.iter().flat_map(split).count() as u64, 4);
        for block in blocks.iter().flat_map(split) {
            self.address(block.address);
            self.address(block.count);
        }
    }
}

impl GmonFile {
    fn writer(&self) -> Result<Writer> {
        let histograms = self.histograms.iter().map(|histogram| {
            histogram.records().saturating_mul(2 * u64::from(histogram.buckets) + 41)
        });
        let arcs = self.arcs.iter().map(|arc| (arc.count / ARC_LIMIT + 1) * 24);
        let size = histograms.chain(arcs).fold(0, u64::saturating_add);
        ensure!(
            size <= SIZE_LIMIT,
            "counts this large would make a gmon file of over 1 GB; use arcprof's own format"
        );
        Ok(Writer { bytes: Vec::with_capacity(size as usize), shape: self.shape })
    }

    pub fn to_gnu(&self) -> Result<Vec<u8>> {
        let mut out = self.writer()?;
        out.bytes.extend(gnu::MAGIC);
        out.number(gnu::VERSION.into(), 4);
        if let Some(hash) = self.build_hash {
            out.bytes.extend(notes::STAMP.iter().chain(&hash.to_le_bytes()));
        }
        out.bytes.resize(gnu::HEADER_SIZE, 0);
        self.histograms.iter().for_each(|histogram| out.gnu_histogram(histogram));
        out.arcs(&self.arcs, &[gnu::ARC_TAG], 4);
        if self.shape.is_64 && self.build_hash.is_some() {
            out.arcs(&self.notes.as_arcs(), &[gnu::ARC_TAG], 4);
        }
        if !self.blocks.is_empty() {
            out.gnu_blocks(&self.blocks);
        }
        Ok(out.bytes)
    }

    /// With 4.4BSD's header, unless the old one is asked for and its implied rate is right.
    pub fn to_bsd(&self, prefer_old_header: bool) -> Result<Vec<u8>> {
        const REMEDY: &str = "leave out -O to write GNU's format";
        let [histogram] = &self.histograms[..] else {
            bail!("a BSD file holds one histogram, not {}; {REMEDY}", self.histograms.len());
        };
        ensure!(histogram.records() == 1, "a BSD file's buckets hold at most 65,535; {REMEDY}");
        ensure!(self.blocks.is_empty(), "a BSD file holds no basic-block counts; {REMEDY}");
        let rate = match histogram.unit.as_str() {
            Histogram::SECONDS => histogram.rate,
            _ if self.dialect == Dialect::Ssp && !prefer_old_header => bsd::OLD_RATE,
            unit => bail!("a BSD file counts seconds, not {unit}; {REMEDY}"),
        };
        let is_old = prefer_old_header && rate == bsd::OLD_RATE;
        let header = 2 * self.shape.address_size() + if is_old { 4 } else { 12 + bsd::SPARE_SIZE };

        let mut out = self.writer()?;
        out.address(histogram.range.start);
        out.address(histogram.range.end);
        out.number(header as u64 + 2 * u64::from(histogram.buckets), 4);
        if !is_old {
            out.number(bsd::VERSION.into(), 4);
            out.number(rate.into(), 4);
        }
        out.bytes.resize(header, 0);
        out.buckets(histogram, 0);
        out.arcs(&self.arcs, &[], self.shape.address_size());
        Ok(out.bytes)
    }
}
