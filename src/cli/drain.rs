//! `sordino drain`

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use clap::Args;

use super::Error;

/// Tell a running proxy's callers to reconnect elsewhere, while it keeps serving
///
/// Creates the file that `run --drain-file` watches. It is the preStop hook of a native sidecar,
/// which gets SIGTERM only after the service has gone, and whose image has no shell.
#[derive(Args)]
#[command(after_help = "Example:\n  sordino drain /run/sordino/drain")]
pub struct Drain {
    /// The proxy's --drain-file
    file: PathBuf,
}

impl Drain {
    pub fn run(self) -> Result<(), Error> {
        match std::fs::File::options().create(true).append(true).open(&self.file) {
            Ok(_) => Ok(()),
            Err(error) => {
                Err(Error::Failed(format!("cannot create {}: {error}", self.file.display())))
            }
        }
    }
}

/// Removes the file of an earlier drain: a restarted container finds its volumes as it left them.
pub fn clear(path: &Path) -> Result<(), Error> {
    let refuse = |why: &str| Err(Error::Usage(format!("--drain-file {}: {why}", path.display())));
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Ok(metadata) if metadata.len() > 0 || !metadata.is_file() => {
            refuse("something else is there, and sordino would have to remove it")
        }
        _ => std::fs::remove_file(path).or_else(|error| refuse(&error.to_string())),
    }
}
