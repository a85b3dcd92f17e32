//! Notices when the config file, or a file that it names, has changed.
//!
//! It compares the config file's contents, and not its time or inode. An editor's rename and the
//! kubelet's swap of a symlink then look alike, on any file system.

use super::{Config, Invalid, Source, Stamp};

#[derive(Debug, PartialEq)]
struct Contents {
    /// The config file's bytes, or why it could not be read.
    config: Result<Vec<u8>, String>,
    named: Vec<Stamp>,
}

#[derive(Debug)]
pub struct Watch {
    source: Source,
    /// What was last acted on, so that a bad file is reported once.
    handled: Contents,
    /// What the previous call of `poll` found, if that was new.
    candidate: Option<Contents>,
}

impl Watch {
    /// Loads the config, and remembers the very bytes that it came from.
    pub fn open(source: Source) -> Result<(Self, Config), Invalid> {
        let handled = Contents { config: Ok(Vec::new()), named: Vec::new() };
        let mut watch = Self { source, handled, candidate: None };
        let config = watch.load()?;
        Ok((watch, config))
    }

    /// Loads the file if it has changed, and is the same as at the previous call. It waits that long
    /// because half of a file that is being written can be a valid config.
    pub fn poll(&mut self) -> Option<Result<Config, Invalid>> {
        // A pipe, as in `--config <(...)`, can be read only once.
        if self.source.path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return None;
        }
        let read = self.source.read();
        let named = self.handled.named.iter().map(|stamp| Stamp::of(&stamp.path)).collect();
        let contents = Contents { config: bytes(&read), named };
        let previous = self.candidate.take();
        if contents == self.handled {
            return None;
        }
        if previous.as_ref() != Some(&contents) {
            self.candidate = Some(contents);
            return None;
        }
        Some(self.handle(read))
    }

    /// Loads the file now, changed or not.
    pub fn load(&mut self) -> Result<Config, Invalid> {
        self.handle(self.source.read())
    }

    fn handle(&mut self, read: Result<Vec<u8>, Invalid>) -> Result<Config, Invalid> {
        let config = bytes(&read);
        let loaded = read.and_then(|text| self.source.parse(&text));
        let named = match &loaded {
            Ok(config) => config.other_files.clone(),
            Err(invalid) => invalid.other_files().to_vec(),
        };
        self.handled = Contents { config, named };
        loaded
    }
}

fn bytes(read: &Result<Vec<u8>, Invalid>) -> Result<Vec<u8>, String> {
    read.as_ref().cloned().map_err(Invalid::to_string)
}
