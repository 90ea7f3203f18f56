//! The few parts of 64-bit ELF that the runtime reads.

pub const MAGIC: [u8; 4] = *b"\x7fELF";
pub const THIS_MACHINE: u16 = if cfg!(target_arch = "aarch64") { 183 } else { 62 };

pub const PT_LOAD: u32 = 1;
pub const PT_DYNAMIC: u32 = 2;
pub const PT_INTERP: u32 = 3;
pub const PT_NOTE: u32 = 4;

pub const DT_NEEDED: usize = 1;
pub const DT_PLTRELSZ: usize = 2;
pub const DT_STRTAB: usize = 5;
pub const DT_SYMTAB: usize = 6;
pub const DT_RELA: usize = 7;
pub const DT_RELASZ: usize = 8;
pub const DT_STRSZ: usize = 10;
pub const DT_SONAME: usize = 14;
pub const DT_DEBUG: usize = 21;
pub const DT_JMPREL: usize = 23;
pub const DT_GNU_HASH: usize = 0x6fff_fef5;
pub const DT_RELACOUNT: usize = 0x6fff_fff9;

/// The owner of the runtime's notes. The two kinds below mean the same in every release.
pub const NOTE_OWNER: &[u8] = b"arcprof\0";
/// The runtime is linked into this module.
pub const LINKED_NOTE: u32 = 1;
/// This is the shared runtime. The note leads to a function that gives the recording's folder.
pub const SHARED_NOTE: u32 = 2;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct FileHeader {
    pub magic: [u8; 4],
    pub class: u8,
    pub rest_of_identity: [u8; 11],
    pub kind: u16,
    pub machine: u16,
    pub version: u32,
    pub entry: usize,
    pub segments_offset: usize,
    pub sections_offset: usize,
    pub flags: u32,
    pub size: u16,
    pub segment_size: u16,
    pub segment_count: u16,
    pub sections: [u16; 3],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: usize,
    pub address: usize,
    pub physical_address: usize,
    pub file_size: usize,
    pub size: usize,
    pub alignment: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Dynamic {
    pub tag: usize,
    pub value: usize,
}

pub fn find_note<'a>(
    mut notes: &'a [u8],
    alignment: usize,
    owner: &[u8],
    kind: u32,
) -> Option<&'a [u8]> {
    let aligned = |offset: usize| offset.next_multiple_of(if alignment == 8 { 8 } else { 4 });
    loop {
        let word = |index: usize| {
            Some(u32::from_ne_bytes(*notes.get(index * 4..)?.first_chunk()?) as usize)
        };
        let name_end = 12 + word(0)?;
        let content = aligned(name_end)..aligned(name_end) + word(1)?;
        if word(2)? == kind as usize && notes.get(12..name_end)? == owner {
            return notes.get(content);
        }
        notes = notes.get(aligned(content.end)..)?;
    }
}
