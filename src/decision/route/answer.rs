//! Where a route's answers have their decision, as `fields.decision` says.

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, HeaderName};
use smallvec::smallvec;

use crate::decision::codec::{AnswerPath, Decision, Decisions};
use crate::decision::protocol::Framing;

/// A larger answer, as it is sent or once it is inflated, is not read.
const MAX_ANSWER_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub enum DecisionField {
    Header(HeaderName),
    Body(AnswerPath),
}

/// As much of an answer as the field needs. It is taken as the answer passes.
pub enum AnswerCopy {
    Header(Decisions),
    Body(Framing, Bytes),
}

impl DecisionField {
    /// As a config writes it.
    pub fn name(&self) -> String {
        match self {
            Self::Header(name) => format!("header:{name}"),
            Self::Body(path) => path.dotted(),
        }
    }

    /// Gives nothing if the answer's headers show that it cannot be read.
    pub fn begin(&self, headers: &HeaderMap) -> Option<AnswerCopy> {
        match self {
            Self::Header(name) => {
                let values = headers.get_all(name).iter();
                let names = values.map(|value| String::from_utf8_lossy(value.as_bytes()));
                Some(AnswerCopy::Header(names.map(|name| Decision::name(&name)).collect()))
            }
            Self::Body(path) => {
                let has_schema = matches!(path, AnswerPath::Schema { .. });
                Some(AnswerCopy::Body(Framing::of(headers, has_schema).ok()?, Bytes::new()))
            }
        }
    }

    /// Gives one decision for each of the request's `items`, or none if the answer cannot be read.
    /// Where the answer to a single request has several, as a ranking has, the first counts.
    pub fn finish(&self, answer: AnswerCopy, items: usize) -> Decisions {
        let Some(mut decisions) = self.all_decisions(answer) else { return Decisions::new() };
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

    fn all_decisions(&self, answer: AnswerCopy) -> Option<Decisions> {
        match (self, answer) {
            (_, AnswerCopy::Header(decisions)) => Some(decisions),
            (Self::Body(path), AnswerCopy::Body(framing, body)) => {
                let message = framing.open(&body, MAX_ANSWER_BYTES).ok()?;
                path.read(framing.format, &message.bytes)
            }
            (Self::Header(_), AnswerCopy::Body(..)) => None,
        }
    }
}

impl AnswerCopy {
    pub fn needs_body(&self) -> bool {
        matches!(self, Self::Body(..))
    }

    /// Returns false once the answer is too large to be read.
    pub fn add(&mut self, data: &Bytes) -> bool {
        let Self::Body(_, body) = self else { return true };
        if body.len() + data.len() > MAX_ANSWER_BYTES {
            return false;
        }
        if body.is_empty() {
            *body = data.clone();
        } else {
            let mut joined = BytesMut::from(std::mem::take(body));
            joined.extend_from_slice(data);
            *body = joined.freeze();
        }
        true
    }
}
