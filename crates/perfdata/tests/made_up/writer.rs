//! Writes perf.data files, in either byte order, with one event.

use std::io::Write;

pub const USER: u16 = 2;
pub const KERNEL: u16 = 1;
pub const PID: u32 = 7;

const IP_TID_TIME_CHAIN_PERIOD: u64 = 0x127;
const BRANCH_STACK: u64 = 1 << 11;
const REGISTERS_AND_STACK: u64 = 0b11 << 12;
const AARCH64_REGISTERS: u64 = (1 << 33) - 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Stacks {
    Chain,
    Branches,
    Copies,
}

#[derive(Clone, Copy)]
pub struct Writer {
    pub is_big_endian: bool,
    pub stacks: Stacks,
}

impl Writer {
    fn number(self, value: u64, size: usize) -> Vec<u8> {
        let mut bytes = value.to_le_bytes()[..size].to_vec();
        if self.is_big_endian {
            bytes.reverse();
        }
        bytes
    }

    pub fn words(self, words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|&word| self.number(word, 8)).collect()
    }

    pub fn record(self, kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
        let size = self.number(body.len() as u64 + 8, 2);
        [self.number(kind.into(), 4), self.number(misc.into(), 2), size, body.into()].concat()
    }

    fn task(self) -> Vec<u8> {
        self.number(PID.into(), 4).repeat(2)
    }

    pub fn timed(self, kind: u32, misc: u16, body: &[u8], time: u64) -> Vec<u8> {
        self.record(kind, misc, &[body, &self.task(), &self.words(&[time])].concat())
    }

    pub fn mapping(
        self,
        mode: u16,
        time: u64,
        [start, length, offset]: [u64; 3],
        path: &str,
    ) -> Vec<u8> {
        let mut path = path.as_bytes().to_vec();
        path.resize((path.len() + 1).next_multiple_of(8), 0);
        self.timed(
            1,
            mode,
            &[self.task(), self.words(&[start, length, offset]), path].concat(),
            time,
        )
    }

    /// `stack` is innermost first.
    pub fn sample(self, mode: u16, time: u64, period: u64, stack: &[u64]) -> Vec<u8> {
        let marker = if mode == KERNEL { -128i64 } else { -512 } as u64;
        let mut words = vec![time, period];
        if self.stacks == Stacks::Branches {
            words.extend([0, stack.len() as u64 - 1]);
            words.extend(stack.windows(2).flat_map(|pair| [pair[1], pair[0], 0]));
        } else {
            words.extend([stack.len() as u64 + 1, marker].iter().chain(stack));
        }
        self.record(9, mode, &[self.words(&stack[..1]), self.task(), self.words(&words)].concat())
    }

    /// `registers` are x0 to x30, sp and pc.
    pub fn sample_with_copy(self, registers: [u64; 33], stack: &[u64]) -> Vec<u8> {
        let (time, period, chain, abi, size) = (1, 1, 0, 2, stack.len() as u64 * 8);
        let words = [&[time, period, chain, abi][..], &registers, &[size], stack, &[size]].concat();
        self.record(
            9,
            USER,
            &[self.words(&registers[32..]), self.task(), self.words(&words)].concat(),
        )
    }

    pub fn round(self) -> Vec<u8> {
        self.record(68, 0, &[])
    }

    /// One zstd stream, cut into records of `kind` every `piece` bytes.
    pub fn compressed(self, kind: u32, records: &[u8], piece: usize) -> Vec<u8> {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        for part in records.chunks(piece * 3) {
            encoder.write_all(part).and_then(|()| encoder.flush()).unwrap();
        }
        let record = |packed: &[u8]| {
            let mut padded = [&self.words(&[packed.len() as u64]), packed].concat();
            padded.resize(padded.len().next_multiple_of(8), 0xff);
            self.record(kind, 0, if kind == 81 { packed } else { &padded })
        };
        encoder.get_ref().chunks(piece).flat_map(record).collect()
    }

    /// `instructions:up`, whose other records carry times too.
    fn attributes(self) -> Vec<u8> {
        let flags = [5, 6, 18, 20].iter().fold(0u64, |flags, bit| flags | 1 << bit);
        let flags =
            if self.is_big_endian { flags.reverse_bits() | 1 << 47 } else { flags | 1 << 15 };
        let fields = IP_TID_TIME_CHAIN_PERIOD
            | match self.stacks {
                Stacks::Chain => 0,
                Stacks::Branches => BRANCH_STACK,
                Stacks::Copies => REGISTERS_AND_STACK,
            };
        let words = self.words(&[1, 1000, fields, 0, flags, 0, 0, 0, 1 << 11, AARCH64_REGISTERS]);
        [self.number(0, 4), self.number(88, 4), words].concat()
    }

    fn magic(self) -> Vec<u8> {
        self.words(&[u64::from_le_bytes(*b"PERFILE2")])
    }

    pub fn pipe(self, records: &[u8]) -> Vec<u8> {
        [self.magic(), self.words(&[16]), self.record(64, 0, &self.attributes()), records.into()]
            .concat()
    }

    pub fn file(self, records: &[u8]) -> Vec<u8> {
        let (size, host_name) = (records.len() as u64, 1 << 3);
        let header = self.words(&[104, 104, 104, 104, 208, size, 0, 0, host_name, 0, 0, 0]);
        let features = [self.words(&[224 + size, 8]), self.number(4, 4), b"far\0".into()].concat();
        [self.magic(), header, self.attributes(), self.words(&[0, 0]), records.into(), features]
            .concat()
    }
}
