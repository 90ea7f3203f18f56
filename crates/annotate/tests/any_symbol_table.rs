//! Whatever the symbols and the code, no sample is lost or counted twice.

use std::sync::Arc;

use arcprof_annotate::{Annotator, Layout, Options, RowKind, View};
use arcprof_profile::analysis::{Flat, Grouping};
use arcprof_profile::*;
use arcprof_symbols::{Binary, DebugSearch, Locator, ModuleSymbols};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

const TEXT: u64 = 0x1000;
const CODE_SIZE: u64 = 96;
const NAMES: &[u8] = b"\0.text\0.symtab\0.strtab\0f\0g\0f.cold\0_h\0";

/// A name's offset in `NAMES`, `st_info`, an address and a size.
type RawSymbol = (u32, u8, u64, u64);

/// Functions, labels and ifuncs that overlap, share names and addresses, or lie outside the code.
fn symbols() -> impl Strategy<Value = Vec<RawSymbol>> {
    let (name, info) = (select(&[23, 25, 27, 34][..]), select(&[0x00, 0x02, 0x12, 0x22, 0x1a][..]));
    let size = prop_oneof![4 => Just(0), 4 => 1..60u64, 1 => Just(u64::MAX)];
    vec((name, info, TEXT - 4..TEXT + CODE_SIZE + 4, size), 0..12)
}

/// Little-endian fields, each with its size in bytes.
fn fields(values: &[(u64, usize)]) -> Vec<u8> {
    values.iter().flat_map(|&(value, size)| value.to_le_bytes().into_iter().take(size)).collect()
}

/// An x86-64 program with `code` at `TEXT`.
fn elf(code: &[u8], symbols: &[RawSymbol]) -> Vec<u8> {
    let mut table = vec![0; 24];
    for &(name, info, address, size) in symbols {
        table.extend(fields(&[
            (name.into(), 4),
            (info.into(), 2),
            (1, 2),
            (address, 8),
            (size, 8),
        ]));
    }
    let (headers_at, table_at) = (64 + 56, 64 + 56 + 4 * 64);
    let code_at = table_at + table.len() as u64;
    let section = |name, kind, flags, address, offset, size, link| {
        let place = [(flags, 8), (address, 8), (offset, 8), (size, 8)];
        [fields(&[(name, 4), (kind, 4)]), fields(&place), fields(&[(link, 8), (1, 8), (24, 8)])]
            .concat()
    };
    [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
        fields(&[(2, 2), (62, 2), (1, 4), (0, 8), (64, 8), (headers_at, 8), (0, 4)]),
        fields(&[(64, 2), (56, 2), (1, 2), (64, 2), (4, 2), (3, 2)]),
        fields(&[
            (1, 4),
            (5, 4),
            (code_at, 8),
            (TEXT, 8),
            (TEXT, 8),
            (CODE_SIZE, 8),
            (CODE_SIZE, 8),
            (1, 8),
        ]),
        vec![0; 64],
        section(1, 1, 6, TEXT, code_at, CODE_SIZE, 0),
        section(7, 2, 0, 0, table_at, table.len() as u64, 3),
        section(15, 3, 0, 0, code_at + CODE_SIZE, NAMES.len() as u64, 0),
        table,
        code.to_vec(),
        NAMES.to_vec(),
    ]
    .concat()
}

/// One sample at each address in and around the code, each called from the address before it.
fn sample_everywhere(binary: Arc<Binary>) -> (Profile, MetricId) {
    let mut builder = ProfileBuilder::default();
    let metric = builder.metric(Metric::new("any", Unit::Events));
    let thread = builder.thread(Thread::default());
    let mut locator =
        Locator::new(ModuleSymbols::load(binary, &DebugSearch::default()), &mut builder);
    let mut callers = None;
    for address in TEXT - 4..TEXT + CODE_SIZE + 4 {
        let location = locator.locate(&mut builder, ModuleAddress(address));
        let stack = *callers.insert(builder.stack(callers, location));
        builder.add_sample(Sample {
            metric,
            thread,
            stack,
            labels: None,
            amount: Amount::new(1, address),
        });
    }
    (builder.finish(), metric)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_sample_is_in_one_row_and_on_one_of_its_instructions(
        code in vec(prop_oneof![any::<u8>(), Just(0x90), Just(0xc3)], CODE_SIZE as usize),
        symbols in symbols(),
    ) {
        let binary = Arc::new(Binary::from_bytes("prog".as_ref(), elf(&code, &symbols)).unwrap());
        let (profile, metric) = sample_everywhere(binary.clone());
        let flat = Flat::new(&profile, metric, Grouping::Function);
        prop_assert_eq!(flat.rows.rows().iter().map(|row| row.own.samples).sum::<u64>(), CODE_SIZE + 8);

        let mut annotator = Annotator::new(Options { binaries: vec![binary], ..Options::default() });
        for (id, row) in flat.rows.iter() {
            let function = flat.group(id).function().unwrap();
            let annotation = annotator.annotate(&profile, metric, function);
            let instructions = &annotation.instructions;
            prop_assert_eq!((annotation.own, annotation.total), (row.own, row.total));
            prop_assert_eq!(instructions.iter().map(|it| it.cost.own).sum::<Amount>(), row.own);
            if profile.functions[function].kind == FunctionKind::Code {
                // Every byte had one sample, so each instruction has as many as it has bytes.
                prop_assert!(instructions.iter().all(|it| it.cost.own.samples == u64::from(it.size)));
                prop_assert_eq!(instructions[0].offset, 0);
            }
            let rows = annotation.rows(Layout { view: View::Assembly, whole: true });
            let shown = rows.iter().filter(|row| row.kind == RowKind::Instruction).map(|row| row.own);
            prop_assert_eq!(shown.sum::<Amount>(), row.own);
        }
    }
}
