//! Tracks the path at which a reader is in a body, and says whether the values there get stand-ins.
//!
//! A *place* is a path that the user has named with `--redact`.

use std::collections::BTreeSet;

use super::forms::{self, Search};
use super::{Redactor, secrets};
use crate::decision::codec::INPUTS;
use crate::decision::policy::{below, fold};
use crate::decision::route::Route;
use crate::record::format::Names;

/// What was done to requests, for the summary.
#[derive(Debug, Default)]
pub struct Notes {
    /// The indices of the places that had a value.
    pub found: BTreeSet<usize>,
    pub redacted: Names,
    /// Paths that end as one of the places does, and were kept.
    pub namesakes: Names,
    pub dropped_query: Names,
}

impl Notes {
    pub fn merge(&mut self, other: Self) {
        self.found.extend(other.found);
        self.redacted.merge(other.redacted);
        self.namesakes.merge(other.namesakes);
        self.dropped_query.merge(other.dropped_query);
    }
}

/// What decides about the values below a key. A later reason in this list overrides an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    None,
    /// The key is named like a secret.
    Secret,
    /// The route reads it, so it stays whatever it is called.
    Read,
    /// The user has named it.
    Named,
}

/// An object such as `{"name": "Cookie", "value": "…"}`.
#[derive(Clone, Copy)]
pub struct SecretPair;

pub struct Walk<'r> {
    redactor: &'r Redactor,
    /// The folded paths of the places, each with its index, and of the fields that the route reads.
    places: Vec<(String, usize)>,
    read: Vec<String>,
    /// The present path, folded and as it is written. Each key has a dot before it.
    path: String,
    written: String,
    reason: Reason,
    pub notes: Notes,
    pub has_replaced: bool,
    /// A part could not be read.
    pub has_skipped: bool,
}

impl<'r> Walk<'r> {
    /// In a batch, a path holds in each item and at the root, as the fields of a config do.
    pub fn new(redactor: &'r Redactor, route: Option<&Route>) -> Self {
        let each = route.map(|route| route.each.join(".")).unwrap_or_default();
        let spellings = |path: &str| {
            let mut spellings = Vec::new();
            if !each.is_empty() {
                spellings.push(fold(&format!(".{each}.{path}")));
            }
            spellings.push(fold(&format!(".{path}")));
            spellings
        };
        let mut places = Vec::new();
        for (index, place) in redactor.places.iter().enumerate() {
            if place.parameter().is_none() {
                places.extend(spellings(&place.0).into_iter().map(|path| (path, index)));
            }
        }
        let mut read = Vec::new();
        if let Some(route) = route {
            // Of the tensors, a route reads only some, and none of those has a secret's name.
            for path in route.body_fields.iter().filter(|path| *path != INPUTS) {
                read.extend(spellings(path));
            }
        }
        Self {
            redactor,
            places,
            read,
            path: String::new(),
            written: String::new(),
            reason: Reason::None,
            notes: Notes::default(),
            has_replaced: false,
            has_skipped: false,
        }
    }

    /// Runs `visit` on the value of `key`.
    pub fn below<T>(&mut self, key: &str, visit: impl FnOnce(&mut Self) -> T) -> T {
        self.below_member(key, None, visit)
    }

    /// As `below`, in an object that may be a pair whose name is that of a secret.
    pub fn below_member<T>(
        &mut self,
        key: &str,
        pair: Option<SecretPair>,
        visit: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let (path_length, written_length) = (self.path.len(), self.written.len());
        let (reason_above, folded) = (self.reason, fold(key));
        self.path.extend([".", &folded]);
        // The paths are shown to the user, and a key may itself be an address.
        let is_data = !forms::find(key.as_bytes(), Search::All).is_empty();
        self.written.extend([".", if is_data { "*" } else { key }]);
        let place = self.places.iter().find(|(path, _)| *path == self.path);
        let reason = if let Some((_, index)) = place {
            self.notes.found.insert(*index);
            Reason::Named
        } else if self.read.contains(&self.path) {
            Reason::Read
        } else if secrets::is_named_by(key) || (pair.is_some() && secrets::is_value_of_pair(key)) {
            Reason::Secret
        } else {
            Reason::None
        };
        let was_replacing = self.replaces();
        self.reason = reason.max(self.reason);
        let last_key = |path: &'_ str| path.rsplit('.').next() == folded.rsplit('.').next();
        if self.replaces() && !was_replacing {
            self.notes.redacted.add(&self.written[1..]);
        } else if !self.replaces() && self.places.iter().any(|(path, _)| last_key(path)) {
            self.notes.namesakes.add(&self.written[1..]);
        }
        let visited = visit(self);
        self.path.truncate(path_length);
        self.written.truncate(written_length);
        self.reason = reason_above;
        visited
    }

    /// Whether the values here get stand-ins.
    pub fn replaces(&self) -> bool {
        matches!(self.reason, Reason::Secret | Reason::Named)
    }

    /// Whether the route reads the values here.
    pub fn is_read(&self) -> bool {
        self.reason == Reason::Read
    }

    /// Gives a stand-in for text that may hold a secret and cannot be parsed.
    pub fn stand_in_unparsed(&mut self, text: &str) -> String {
        self.note_replaced();
        self.stand_in(text)
    }

    /// Gives the text with stand-ins for the parts that have the form of a secret, if it has any.
    pub fn stand_in_forms(&mut self, text: &str) -> Option<String> {
        let search = if self.is_read() { Search::Credentials } else { Search::All };
        let redacted = self.redactor.replace_forms(text, search)?;
        self.note_replaced();
        Some(redacted)
    }

    /// Gives a stand-in for a number that has to go, by its key or by its form.
    pub fn stand_in_number(&mut self, number: &str) -> Option<String> {
        if !self.replaces() {
            if self.is_read() || !forms::is_card_number(number) {
                return None;
            }
            self.note_replaced();
        }
        Some(self.stand_in(number))
    }

    fn note_replaced(&mut self) {
        self.has_replaced = true;
        self.notes.redacted.add(self.written.get(1..).unwrap_or("$"));
    }

    /// What is left of the places that lie below here.
    fn rests(&self) -> impl Iterator<Item = &str> {
        self.places.iter().filter_map(|(path, _)| path.strip_prefix(&self.path)?.strip_prefix('.'))
    }

    /// Whether a place lies at or below `key`, or with no key, anywhere below here.
    pub fn leads_on(&self, key: Option<&str>) -> bool {
        self.rests().any(|rest| key.is_none_or(|key| below(rest, key).is_some()))
    }

    /// Whether a place lies below here, and below none of `keys`.
    pub fn leads_past(&self, keys: &[String]) -> bool {
        self.rests().any(|rest| keys.iter().all(|key| below(rest, key).is_none()))
    }

    /// Notes a part that cannot be read. It gives nothing if a place could be in there.
    pub fn skip(&mut self) -> Option<()> {
        self.has_skipped = true;
        if self.leads_on(None) { None } else { Some(()) }
    }

    pub fn stand_in(&mut self, text: &str) -> String {
        self.has_replaced = true;
        self.redactor.stand_ins.text(text)
    }

    pub fn stand_in_bytes(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.has_replaced = true;
        self.redactor.stand_ins.bytes(bytes)
    }

    /// Inside a value that goes, a key stays only if it looks like a field's name. Others, such as
    /// addresses and ids, are data. Anywhere else, a key goes by its form.
    pub fn stand_in_key(&mut self, key: &str) -> Option<String> {
        if !self.replaces() {
            return self.stand_in_forms(key);
        }
        let letters = key.strip_suffix(|last: char| last.is_ascii_digit()).unwrap_or(key);
        let is_a_name = !letters.is_empty()
            && letters.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
        if is_a_name { None } else { Some(self.stand_in(key)) }
    }
}
