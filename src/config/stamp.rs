//! Tells one state of a file from another, without reading it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// It is for schemas and certificates, which may be too large to read every second.
#[derive(Debug, Clone, PartialEq)]
pub struct Stamp {
    pub path: PathBuf,
    /// Its inode, its size and the time of its last change. Absent while there is no such file.
    state: Option<(u64, u64, i64, i64)>,
}

impl Stamp {
    /// Take it before the file is read.
    pub fn of(path: &Path) -> Self {
        let state =
            path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
        Self { path: path.to_owned(), state }
    }
}
