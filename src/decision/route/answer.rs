//! Where a route's answers have their decision, as `fields.decision` says.

use bytes::Bytes;
use http::{HeaderMap, HeaderName};
use smallvec::smallvec;

use crate::decision::codec::{AnswerPath, Decision, Decisions};
use crate::decision::protocol::Framing;

/// A larger answer, as it is sent or once it is inflated, is not read.
pub const MAX_ANSWER_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub enum DecisionField {
    Header(HeaderName),
    Body(AnswerPath),
}

impl DecisionField {
    /// Gives one decision for each of the request's `items`, or none if the answer cannot be read.
    /// Where the answer to a single request has several, as a ranking has, the first counts.
    pub fn read(&self, headers: &HeaderMap, body: &Bytes, items: usize) -> Decisions {
        let Some(mut decisions) = self.all_decisions(headers, body) else {
            return Decisions::new();
        };
        if decisions.iter().all(|decision| *decision == Decision::Missing) {
            return smallvec![Decision::Missing; items];
        }
        if items == 1 {
            decisions.truncate(1);
        } else if decisions.len() != items {
            decisions.clear();
        }
        decisions
    }

    /// As a config writes it.
    pub fn name(&self) -> String {
        match self {
            Self::Header(name) => format!("header:{name}"),
            Self::Body(path) => path.dotted(),
        }
    }

    fn all_decisions(&self, headers: &HeaderMap, body: &Bytes) -> Option<Decisions> {
        match self {
            Self::Header(name) => {
                let values = headers.get_all(name).iter();
                Some(
                    values
                        .map(|it| Decision::name(&String::from_utf8_lossy(it.as_bytes())))
                        .collect(),
                )
            }
            Self::Body(path) => {
                let has_schema = matches!(path, AnswerPath::Schema { .. });
                let mut framing = Framing::of(headers, has_schema).ok()?;
                let message = framing.unwrap(headers, body, MAX_ANSWER_BYTES).ok()?;
                path.read(framing.format, &message)
            }
        }
    }
}
