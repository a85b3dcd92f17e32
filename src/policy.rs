//! Scan, classify, repair: bytes in, a verdict and an edit out.
//!
//! This module has no I/O and no clock. The proxy, `explain`, `replay` and the fuzzer all call
//! [`Judge::inspect`], so they cannot disagree.

mod actions;
mod encoding;
mod fields;
mod header_list;
mod repair;
mod rules;
mod scan;
mod verdict;

use bytes::Bytes;
use http::{HeaderMap, HeaderName};

pub use actions::{Actions, MAX_ACTIONS, Name, Priors, Shape};
pub use fields::{Fields, Source, Sources};
pub use header_list::header_list;
pub use repair::{Edit, Pieces};
pub use rules::{Remedy, Rule, Rules};
pub use verdict::{Anomalies, Anomaly, Policy, State, Treatment, Uninspected, Verdict};

use encoding::Encoding;
use scan::{Given, Scan};

/// Headers that always mean that the body is signed.
pub const DIGEST_HEADERS: [&str; 4] = ["content-digest", "repr-digest", "digest", "content-md5"];

/// Everything needed to judge a decision request, already validated.
#[derive(Debug)]
pub struct Judge {
    pub fields: Fields,
    pub actions: Actions,
    pub rules: Rules,
    /// The name of a variant that is absent or `null`.
    pub default_variant: Option<String>,
    /// A body sent with one of these is never edited.
    pub signature_headers: Vec<HeaderName>,
    /// The largest body that is inspected, as sent and once inflated.
    pub max_body_bytes: usize,
}

impl Judge {
    /// Judges one body, or says why it has to be forwarded unjudged.
    pub fn inspect(&self, headers: &HeaderMap, body: &Bytes) -> Result<Verdict<'_>, Uninspected> {
        let encoding = self.admit(headers, body.len() as u64)?;
        let text = encoding.decode(body, self.max_body_bytes)?;
        let scan = Scan::of(&text, &self.fields, &self.actions)?;

        let variant = scan.name(&self.fields.variant, headers, self.default_variant.as_deref());
        let segment = scan.name(&self.fields.segment, headers, None);
        let request_id = scan.name(&self.fields.request_id, headers, None);
        let rule = self.rules.find(variant.as_deref());

        let given = scan.posteriors();
        let (state, missing, unknown_action) = match given {
            Given::Absent => (State::Absent, self.actions.all().into(), None),
            Given::Empty(_) => (State::Empty, self.actions.all().into(), None),
            Given::Malformed => (State::Malformed, "".into(), None),
            Given::Entries(entries) => {
                let missing = self.actions.missing(&entries.actions);
                let state = if missing.is_empty() { State::Complete } else { State::Partial };
                (state, missing.into(), entries.unknown.clone())
            }
        };

        let signed = self.is_signed(headers);
        let (treatment, splices) = match &rule.remedy {
            Remedy::Reject if state != State::Complete => (Treatment::Reject, None),
            _ if signed || state == State::Malformed => (Treatment::Annotate, None),
            Remedy::Fill(priors) if state != State::Complete => {
                (Treatment::Fill, Some(repair::fill(&scan, priors)))
            }
            Remedy::Strip
                if !scan.copies.is_empty()
                    && (rule.policy == Policy::Fixed || state == State::Empty) =>
            {
                (Treatment::Strip, Some(repair::strip(&scan)))
            }
            _ => (Treatment::Annotate, None),
        };
        let anomalies = Anomalies::of(rule.policy, state, unknown_action.is_some());
        drop(scan);

        Ok(Verdict {
            variant,
            segment,
            request_id,
            rule,
            state,
            missing,
            unknown_action,
            anomalies: anomalies.without(rule.ignore),
            signed,
            treatment,
            edit: splices.map(|splices| Edit::new(text, splices, encoding)),
        })
    }

    /// Says from the head alone whether a body of at least `length` bytes is worth reading.
    pub fn precheck(&self, headers: &HeaderMap, length: u64) -> Result<(), Uninspected> {
        self.admit(headers, length).map(drop)
    }

    fn admit(&self, headers: &HeaderMap, length: u64) -> Result<Encoding, Uninspected> {
        if is_grpc(headers) {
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
            if name != http::header::TRAILER {
                return self.signature_headers.contains(name);
            }
            header_list(headers, name).any(|announced| {
                self.signature_headers.iter().any(|s| announced.eq_ignore_ascii_case(s.as_ref()))
            })
        })
    }
}

/// Whether the request is gRPC proper. gRPC-Web is plain HTTP and is not.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    const GRPC: &[u8] = b"application/grpc";
    let split = headers
        .get(http::header::CONTENT_TYPE)
        .and_then(|value| value.as_bytes().split_at_checked(GRPC.len()));
    split.is_some_and(|(name, rest)| {
        name.eq_ignore_ascii_case(GRPC) && matches!(rest.first(), None | Some(b'+' | b';' | b' '))
    })
}
