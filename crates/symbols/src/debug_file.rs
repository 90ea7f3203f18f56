//! Finds the separate debug file of a stripped binary.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::Binary;

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

#[derive(Clone, Debug, Default)]
pub struct DebugSearch {
    /// Searched before the system's folder, and laid out like it or flat.
    pub folders: Vec<PathBuf>,
}

impl DebugSearch {
    /// A file from another build is passed over: its names would be plausible and wrong.
    pub fn find(&self, binary: &Binary) -> Option<Binary> {
        self.by_build_id(binary.build_id()).or_else(|| self.by_link(binary))
    }

    fn roots(&self) -> impl Iterator<Item = &Path> {
        self.folders.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_FOLDER)])
    }

    pub fn by_build_id(&self, build_id: &[u8]) -> Option<Binary> {
        let (first, rest) = build_id.split_first()?;
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        let paths =
            self.roots().map(|root| root.join(format!(".build-id/{first:02x}/{rest}.debug")));
        paths.filter_map(|path| Binary::open(&path).ok()).find(|found| found.build_id() == build_id)
    }

    fn by_link(&self, binary: &Binary) -> Option<Binary> {
        let (name, checksum) = binary.with_object(|object| {
            let (name, checksum) = object.gnu_debuglink().ok()??;
            Some((PathBuf::from(OsStr::from_bytes(name)), checksum))
        })?;
        let path = binary.path().canonicalize().unwrap_or_else(|_| binary.path().to_owned());
        let home = path.parent()?;
        let mirrored = home.strip_prefix("/").unwrap_or(home);
        let folders = [home.to_owned(), home.join(".debug")].into_iter();
        let folders =
            folders.chain(self.roots().flat_map(|root| [root.join(mirrored), root.to_owned()]));
        let candidates =
            folders.map(|folder| folder.join(&name)).filter(|candidate| *candidate != path);
        candidates.filter_map(|path| Binary::open(&path).ok()).find(|found| {
            match binary.build_id() {
                [] => crc32fast::hash(found.bytes()) == checksum,
                build_id => found.build_id() == build_id,
            }
        })
    }
}
