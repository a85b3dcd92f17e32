//! A route joins paths to a protocol, a codec and rules.
//!
//! The proxy, `explain`, `replay` and the fuzzers all call [`Route::inspect`], so they cannot
//! disagree.

mod edit;
mod paths;

use bytes::Bytes;
use compact_str::CompactString;
use http::header::TRAILER;
use http::{HeaderMap, HeaderName};

pub use edit::Edit;
pub use paths::Paths;

use crate::codec::json::Json;
use crate::policy::{Rules, Uninspected, Verdict};
use crate::protocol::{Encoding, Protocol, header_list};

/// Headers that always mean that the body is signed.
pub const DIGEST_HEADERS: [&str; 4] = ["content-digest", "repr-digest", "digest", "content-md5"];

/// Everything that is needed to judge decision requests, already validated.
#[derive(Debug)]
pub struct Judge {
    pub paths: Paths,
    pub route: Route,
}

impl Judge {
    /// Judges one body, whatever its path.
    pub fn inspect(
        &self,
        headers: &HeaderMap,
        body: &Bytes,
    ) -> Result<Inspection<'_>, Uninspected> {
        self.route.inspect(headers, body)
    }
}

#[derive(Debug)]
pub struct Route {
    pub rules: Rules,
    pub json: Json,
    /// The headers that fields are read from, in the order of their indices in the codec.
    pub envelope: Vec<HeaderName>,
    /// A body sent with one of these is never edited.
    pub signature_headers: Vec<HeaderName>,
    /// The largest body that is inspected, as sent and once inflated.
    pub max_body_bytes: usize,
}

/// What sordino makes of one request.
#[derive(Debug)]
pub struct Inspection<'r> {
    pub verdict: Verdict<'r>,
    /// Present when the treatment changes the body.
    pub edit: Option<Edit>,
}

impl<'r> std::ops::Deref for Inspection<'r> {
    type Target = Verdict<'r>;

    fn deref(&self) -> &Verdict<'r> {
        &self.verdict
    }
}

/// The `sordino-*` headers of a request. No value comes from the caller.
pub type Annotations = smallvec::SmallVec<[(&'static str, CompactString); 4]>;

impl Inspection<'_> {
    pub fn annotations(&self) -> Annotations {
        let Verdict { rule, state, missing, treatment, .. } = &self.verdict;
        let word = CompactString::const_new;
        let mut headers = Annotations::new();
        headers.push(("sordino-policy", word(rule.policy.into())));
        headers.push(("sordino-posteriors", word(state.into())));
        if !missing.is_empty() {
            headers.push(("sordino-missing", missing.as_ref().into()));
        }
        headers.push(("sordino-treatment", word(treatment.into())));
        headers
    }
}

impl Route {
    /// Judges one body, or says why it has to be forwarded uninspected.
    pub fn inspect(
        &self,
        headers: &HeaderMap,
        body: &Bytes,
    ) -> Result<Inspection<'_>, Uninspected> {
        let encoding = self.admit(headers, body.len() as u64)?;
        let message = encoding.decode(body, self.max_body_bytes)?;
        let signed = self.is_signed(headers);
        let envelope = |index: usize| {
            let value = headers.get(&self.envelope[index])?;
            Some(CompactString::from_utf8_lossy(value.as_bytes()))
        };
        let mut verdict = None;
        let splices = self.json.read(&message, &envelope, &self.rules.actions, |facts| {
            let (judged, plan) = self.rules.judge(facts, signed);
            verdict = Some(judged);
            plan
        })?;
        Ok(Inspection {
            verdict: verdict.expect("a codec that succeeds has reported its facts"),
            edit: (!splices.is_empty()).then_some(Edit { message, splices, encoding }),
        })
    }

    /// Says from the head alone whether a body of at least `length` bytes is worth reading.
    pub fn admit(&self, headers: &HeaderMap, length: u64) -> Result<Encoding, Uninspected> {
        if Protocol::of(headers) == Protocol::Grpc {
            return Err(Uninspected::Grpc);
        }
        if length > self.max_body_bytes as u64 {
            return Err(Uninspected::TooLarge);
        }
        Encoding::of(headers)
    }

    /// A signature announced as a trailer covers the body just as one in the head does.
    fn is_signed(&self, headers: &HeaderMap) -> bool {
        headers.keys().any(|name| {
            if name != TRAILER {
                return self.signature_headers.contains(name);
            }
            header_list(headers, name).any(|announced| {
                self.signature_headers.iter().any(|s| announced.eq_ignore_ascii_case(s.as_ref()))
            })
        })
    }
}
