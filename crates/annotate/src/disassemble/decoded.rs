//! An instruction of any architecture.

/// How x86 instructions are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Att,
    Intel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Call,
    Jump,
    /// What assemblers put between functions.
    Padding,
    Other,
}

#[derive(Debug)]
pub struct Decoded {
    pub address: u64,
    pub size: u8,
    /// For a direct branch, it stops where the target would be written.
    pub text: String,
    pub role: Role,
    pub target: Option<u64>,
    /// The fixed address of the data that it refers to.
    pub data: Option<u64>,
}

impl Decoded {
    /// Bytes that are no instruction.
    pub(super) fn raw(address: u64, bytes: &[u8]) -> Self {
        let listed: Vec<_> = bytes.iter().map(|byte| format!("{byte:#04x}")).collect();
        let role = if bytes.iter().all(|&byte| byte == 0) { Role::Padding } else { Role::Other };
        let text = format!(".byte   {}", listed.join(","));
        Self { address, size: bytes.len() as u8, text, role, target: None, data: None }
    }
}
