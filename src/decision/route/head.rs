//! What a request has besides its body, and the edits of its headers and its query.

use compact_str::CompactString;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::paths::Match;
use crate::decision::policy::{FieldEdits, FieldFacts, FieldSet};

/// A place for a field outside the body.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outside {
    Header(HeaderName),
    /// A name in the path's template.
    Path(String),
    Query(String),
}

pub struct Head<'h> {
    pub headers: &'h HeaderMap,
    pub found: &'h Match,
    pub query: Option<&'h str>,
}

impl Head<'_> {
    /// Of several values, the first counts.
    pub fn value(&self, place: &Outside) -> Option<CompactString> {
        match place {
            Outside::Header(name) => {
                Some(CompactString::from_utf8_lossy(self.headers.get(name)?.as_bytes()))
            }
            Outside::Path(name) => {
                let (_, value) = self.found.values.iter().find(|(key, _)| key == name)?;
                Some(value.clone())
            }
            Outside::Query(name) => {
                let (_, value) =
                    form_urlencoded::parse(self.query?.as_bytes()).find(|(key, _)| key == name)?;
                Some(value.into())
            }
        }
    }
}

/// A header or a query parameter that `defaults`, `drop` or `required` names.
#[derive(Debug)]
pub struct HeadField {
    /// Among the route's named fields.
    pub index: usize,
    pub place: Outside,
    /// Its default in each table of `defaults`. A query parameter's is not percent-encoded yet.
    pub defaults: Vec<Option<HeaderValue>>,
}

#[derive(Debug, Default)]
pub struct HeadFields {
    fields: Vec<HeadField>,
    indices: FieldSet,
}

impl HeadFields {
    pub fn new(fields: Vec<HeadField>) -> Self {
        Self { indices: fields.iter().map(|field| field.index).collect(), fields }
    }

    pub fn indices(&self) -> FieldSet {
        self.indices
    }

    pub fn places(&self) -> impl Iterator<Item = &Outside> {
        self.fields.iter().map(|field| &field.place)
    }

    /// One that is there with an empty value is present.
    pub fn facts(&self, head: &Head<'_>) -> FieldFacts {
        let mut facts = FieldFacts::default();
        for field in &self.fields {
            if head.value(&field.place).is_some() {
                facts.droppable.insert(field.index);
            } else {
                facts.absent.insert(field.index);
                facts.settable.insert(field.index);
            }
        }
        facts
    }

    /// Every other byte of the query stays as it is.
    pub fn apply(&self, edits: FieldEdits, headers: &mut HeaderMap, target: &mut Uri) {
        let mut dropped = Vec::new();
        let mut added = Vec::new();
        for field in &self.fields {
            let is_dropped = edits.dropped.contains(field.index);
            let default = if edits.set.contains(field.index) {
                field.defaults[edits.table].as_ref()
            } else {
                None
            };
            match (&field.place, default) {
                (Outside::Header(name), _) if is_dropped => drop(headers.remove(name)),
                // Only a head with tens of thousands of lines has no room.
                (Outside::Header(name), Some(value)) => {
                    drop(headers.try_insert(name, value.clone()))
                }
                (Outside::Query(name), _) if is_dropped => dropped.push(name.as_str()),
                (Outside::Query(name), Some(value)) => added.push(format!(
                    "{}={}",
                    encoded(name.as_bytes()),
                    encoded(value.as_bytes())
                )),
                _ => {}
            }
        }
        if dropped.is_empty() && added.is_empty() {
            return;
        }
        let query = edited_query(target.query().unwrap_or_default(), &dropped, &added);
        let separator = if query.is_empty() { "" } else { "?" };
        let mut parts = target.clone().into_parts();
        // A target that would grow past 64 KiB stays as it came.
        let Ok(edited) = PathAndQuery::try_from(format!("{}{separator}{query}", target.path()))
        else {
            return;
        };
        parts.path_and_query = Some(edited);
        if let Ok(edited) = Uri::from_parts(parts) {
            *target = edited;
        }
    }
}

fn encoded(text: &[u8]) -> String {
    form_urlencoded::byte_serialize(text).collect()
}

/// `added` are whole pairs, already encoded.
fn edited_query(query: &str, dropped: &[&str], added: &[String]) -> String {
    let is_dropped = |pair: &str| {
        form_urlencoded::parse(pair.as_bytes())
            .next()
            .is_some_and(|(name, _)| dropped.contains(&&*name))
    };
    let mut pairs = Vec::new();
    if !query.is_empty() {
        pairs.extend(query.split('&').filter(|pair| !is_dropped(pair)));
    }
    pairs.extend(added.iter().map(String::as_str));
    pairs.join("&")
}
