//! One recorded request, as it was and as treated.

use std::collections::BTreeSet;

use bytes::Bytes;
use http::{HeaderMap, Method, Uri};
use prost_reflect::MessageDescriptor;

use super::fields::Fields;
use crate::tools::traffic::decode;

#[derive(Clone)]
pub struct Call {
    pub target: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Clone)]
pub struct Pair {
    pub line: u64,
    pub method: Method,
    /// For each item, the row of the report that its variant has.
    pub items: Vec<Option<usize>>,
    /// The rows of the items that were edited.
    pub edited: BTreeSet<usize>,
    /// An item lacks some posteriors, so the service may take those from its memory.
    pub lacks_posteriors: bool,
    /// The actions that any item lacks, joined by commas.
    pub missing: String,
    /// An item's policy is not a fixed one.
    pub is_learned: bool,
    /// Its original is a recorded request with posteriors taken out.
    pub is_made_up: bool,
    /// Where `record` has replaced a value.
    pub stand_ins: BTreeSet<String>,
    pub original: Call,
    /// Absent if sordino would reject the request.
    pub treated: Option<Call>,
    /// The types of the request and of the answer, if the route has a schema.
    pub request: Option<MessageDescriptor>,
    pub answer: Option<MessageDescriptor>,
    /// `--compare-field`, or else the route's `fields.decision`.
    pub decision_field: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Original,
    Treated,
}

impl Pair {
    pub fn rows(&self) -> Vec<usize> {
        let mut rows: Vec<_> = self.items.iter().flatten().copied().collect();
        rows.sort_unstable();
        rows.dedup();
        rows
    }

    /// Which of its items are of that row.
    pub fn items_of(&self, row: usize) -> Vec<bool> {
        self.items.iter().map(|item| *item == Some(row)).collect()
    }

    /// Every part of the request that the service could use as the key of a cache.
    pub fn request_fields(&self) -> Fields {
        let Call { target, headers, body } = &self.original;
        let mut fields = Fields::default();
        fields.add("path", target);
        for (name, value) in headers {
            fields.add(&format!("header:{name}"), value);
        }
        if let Ok(text) = decode::as_json(headers, body, self.request.clone())
            && let Ok(json) = serde_json::from_slice(&text)
        {
            fields.add_json(&json);
        }
        fields
    }

    pub fn is_edited(&self) -> bool {
        !self.edited.is_empty()
    }

    pub fn form(&self, form: Form) -> Option<&Call> {
        if form == Form::Original { Some(&self.original) } else { self.treated.as_ref() }
    }
}
