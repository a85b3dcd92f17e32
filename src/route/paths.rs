//! Finds the route of a request's path.

use std::borrow::Cow;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

/// The paths of decision requests. They are compared percent-decoded, without a trailing slash.
#[derive(Debug, Default)]
pub struct Paths(Vec<(Vec<u8>, Arc<str>)>);

impl Paths {
    pub fn insert(&mut self, path: &str) {
        let decoded: Vec<u8> = percent_decode_str(path).collect();
        self.0.push((without_trailing_slash(&decoded).to_vec(), path.into()));
    }

    /// The configured path that `path` means.
    pub fn find(&self, path: &str) -> Option<&Arc<str>> {
        let decoded = Cow::from(percent_decode_str(path));
        let path = without_trailing_slash(&decoded);
        self.0.iter().find(|(known, _)| known == path).map(|(_, configured)| configured)
    }
}

fn without_trailing_slash(path: &[u8]) -> &[u8] {
    path.strip_suffix(b"/").unwrap_or(path)
}
