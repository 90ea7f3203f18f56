//! What the targets for the lists of JIT compilers share.

use arcprof_symbols::generated::{Format, Growth, Listing};

fn read<'a>(format: Format, pieces: impl Iterator<Item = &'a [u8]>, step_ns: u64) -> Listing {
    let mut listing = Listing::default();
    for (piece, number) in pieces.zip(0..) {
        let (path, bytes, since_ns) = ("list".into(), Some(piece.into()), 100 + number * step_ns);
        let written_ns = since_ns..since_ns + 10;
        listing.add(Growth { path, format, is_start: number == 0, bytes, written_ns }, true);
    }
    listing
}

/// The answers must not depend on the pieces in which a list came, and must hold as long as they say.
pub fn read_and_ask(format: Format, bytes: &[u8], addresses: impl Iterator<Item = u64>) {
    let whole = read(format, [bytes].into_iter().filter(|it| !it.is_empty()), 0);
    let (in_pieces, mut slow) =
        (read(format, bytes.chunks(7), 0), read(format, bytes.chunks(23), 20));
    slow.close(1 << 40);
    assert_eq!(whole.fault, in_pieces.fault);
    for address in addresses.take(12) {
        for time_ns in [0, 25, 105, 205, 1 << 40] {
            assert_eq!(whole.at(address, time_ns), in_pieces.at(address, time_ns));
            let (meaning, times) = slow.at(address, time_ns);
            assert!(times.contains(&time_ns));
            for edge in [times.start, times.end - 1] {
                assert_eq!(slow.at(address, edge).0, meaning);
            }
        }
    }
}
