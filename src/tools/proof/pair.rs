//! One recorded request, as it was and as treated.

use bytes::Bytes;
use http::{HeaderMap, Method, Uri};
use prost_reflect::MessageDescriptor;

#[derive(Clone)]
pub struct Message {
    pub target: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct Pair {
    pub line: u64,
    pub method: Method,
    /// The row of each item's variant.
    pub items: Vec<Option<usize>>,
    /// The rows of the items that were edited.
    pub edited: Vec<usize>,
    /// An item lacks some posteriors, so the service may take those from its memory.
    pub lacks_posteriors: bool,
    pub original: Message,
    /// Absent if sordino would reject the request.
    pub treated: Option<Message>,
    /// The type of the answer, if the route has a schema.
    pub answer: Option<MessageDescriptor>,
    /// `--compare-field`, or else the route's `fields.decision`.
    pub compare_field: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Original,
    Treated,
}

impl Pair {
    pub(super) fn rows(&self) -> Vec<usize> {
        let mut rows: Vec<_> = self.items.iter().flatten().copied().collect();
        rows.sort_unstable();
        rows.dedup();
        rows
    }

    pub fn is_edited(&self) -> bool {
        !self.edited.is_empty()
    }

    pub(super) fn form(&self, form: Form) -> Option<&Message> {
        if form == Form::Original { Some(&self.original) } else { self.treated.as_ref() }
    }
}
