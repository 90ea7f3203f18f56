//! The places at which a function goes on when an exception passes through it.

use arcprof_profile::ModuleAddress;
use gimli::{DW_EH_PE_omit, DwEhPe, EndianSlice, LittleEndian, Reader};

use super::table::UnwindTable;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Three encodings, an address and two lengths.
const LONGEST_HEADER: u64 = 32;

impl UnwindTable {
    pub fn landing_pads(&self) -> Vec<u64> {
        let mut pads = Vec::new();
        for (function, table) in self.exception_tables() {
            self.read_call_sites(function, table, &mut pads);
        }
        pads
    }

    fn read_call_sites(&self, function: u64, table: u64, pads: &mut Vec<u64>) -> Option<()> {
        let bytes = |address, length| self.binary().bytes_at(ModuleAddress(address), length);
        let whole = (1..=LONGEST_HEADER).rev().find_map(|length| bytes(table, length))?;
        let header = &mut Slice::new(whole, LittleEndian);
        let base = match DwEhPe(header.read_u8().ok()?) {
            encoding if encoding == DW_EH_PE_omit => function,
            encoding if encoding.application() == gimli::DW_EH_PE_pcrel => {
                (table + 1).wrapping_add(number(header, encoding)?)
            }
            encoding => number(header, encoding)?,
        };
        if DwEhPe(header.read_u8().ok()?) != DW_EH_PE_omit {
            header.read_uleb128().ok()?;
        }
        let (encoding, length) = (DwEhPe(header.read_u8().ok()?), header.read_uleb128().ok()?);
        let sites = bytes(table + (whole.len() - header.len()) as u64, length)?;
        let sites = &mut Slice::new(sites, LittleEndian);
        while !sites.is_empty() {
            let [_start, _length, pad] = [(); 3].map(|()| number(sites, encoding));
            pads.extend(Some(pad?).filter(|&pad| pad != 0).map(|pad| base.wrapping_add(pad)));
            sites.read_uleb128().ok()?;
        }
        Some(())
    }
}

fn number(reader: &mut Slice, encoding: DwEhPe) -> Option<u64> {
    match encoding.format() {
        gimli::DW_EH_PE_uleb128 => reader.read_uleb128().ok(),
        gimli::DW_EH_PE_udata4 => reader.read_u32().ok().map(u64::from),
        gimli::DW_EH_PE_sdata4 => reader.read_i32().ok().map(|number| number as u64),
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => {
            reader.read_u64().ok()
        }
        _ => None,
    }
}
