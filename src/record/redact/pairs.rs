//! Finds the objects of JSON that are a secret's name and its value.
//!
//! The name may come after the value, so this is a pass of its own.

use std::collections::BTreeSet;

use jiter::{Jiter, Peek};

use super::secrets;

/// JSON that is nested deeper is not read.
pub const MAX_DEPTH: usize = 200;

/// Where each such object starts. Gives nothing if the text cannot be read.
pub fn find(text: &[u8]) -> Option<BTreeSet<usize>> {
    let mut finder =
        Finder { json: Jiter::new(text).with_allow_inf_nan(), starts: BTreeSet::new() };
    let peek = finder.json.peek().ok()?;
    finder.value(peek, 0)?;
    Some(finder.starts)
}

struct Finder<'t> {
    json: Jiter<'t>,
    starts: BTreeSet<usize>,
}

impl Finder<'_> {
    fn value(&mut self, peek: Peek, depth: usize) -> Option<()> {
        match peek {
            _ if depth > MAX_DEPTH => None,
            Peek::Array => self.items(depth),
            Peek::Object => self.members(depth),
            _ => self.json.known_skip(peek).ok(),
        }
    }

    fn items(&mut self, depth: usize) -> Option<()> {
        let mut item = self.json.known_array().ok()?;
        while let Some(peek) = item {
            self.value(peek, depth + 1)?;
            item = self.json.array_step().ok()?;
        }
        Some(())
    }

    fn members(&mut self, depth: usize) -> Option<()> {
        let start = self.json.current_index();
        let mut next = self.json.known_object().ok()?.map(secrets::is_name_of_pair);
        while let Some(is_name) = next {
            let peek = self.json.peek().ok()?;
            if !is_name || peek != Peek::String {
                self.value(peek, depth + 1)?;
            } else if secrets::is_named_by(self.json.known_str().ok()?) {
                self.starts.insert(start);
            }
            next = self.json.next_key().ok()?.map(secrets::is_name_of_pair);
        }
        Some(())
    }
}
