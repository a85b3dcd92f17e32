//! One recorded request, as it was and as treated.

use bytes::Bytes;
use http::HeaderMap;
use prost_reflect::MessageDescriptor;

pub struct Pair {
    pub line: u64,
    pub target: String,
    /// The row of each item's variant.
    pub items: Vec<Option<usize>>,
    /// The rows of the items that were edited.
    pub edited: Vec<usize>,
    /// An item lacks some posteriors, so the service may take those from its memory.
    pub lacks_posteriors: bool,
    pub original: (HeaderMap, Bytes),
    /// Absent if sordino would reject the request.
    pub treated: Option<(HeaderMap, Bytes)>,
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

    pub(super) fn form(&self, form: Form) -> Option<&(HeaderMap, Bytes)> {
        if form == Form::Original { Some(&self.original) } else { self.treated.as_ref() }
    }
}
