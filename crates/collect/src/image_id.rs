//! The index of an image among those of a recording.

pub type ImageId = u32;
