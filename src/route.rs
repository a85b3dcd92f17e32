//! A route joins paths to a protocol, a codec and rules.
//!
//! The proxy, `explain`, `replay` and the fuzzers all call [`Route::inspect`], so they cannot
//! disagree.

mod answer;
mod changes;
mod edit;
mod inspection;
mod judgement;
#[cfg(any(test, feature = "fuzzing"))]
pub mod oracle;
mod paths;
mod verdicts;

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use compact_str::CompactString;
use http::header::TRAILER;
use http::{HeaderMap, HeaderName};
use prost_reflect::MethodDescriptor;

pub use answer::{DecisionField, MAX_ANSWER_BYTES};
pub use changes::{Changes, EditedKeys};
pub use edit::Edit;
pub use inspection::Inspection;
pub use judgement::Judgement;
pub use paths::{Match, Paths, Unfit};

use crate::codec::{Codec, Shape};
use crate::policy::{Rules, Uninspected};
use crate::protocol::{Framing, header_list};
use verdicts::Verdicts;

/// Headers that always mean that the body is signed.
pub const DIGEST_HEADERS: [&str; 4] = ["content-digest", "repr-digest", "digest", "content-md5"];

/// Where the JSON ends and binary tensors begin, which an edit would make untrue.
const BINARY_TENSORS: &str = "inference-header-content-length";

/// Everything that is needed to judge decision requests, already validated.
#[derive(Debug, Default)]
pub struct Judge {
    pub paths: Paths,
    /// In config order. With none, sordino only forwards.
    pub routes: Vec<Route>,
}

impl Judge {
    /// The route of this name. The route of `decision` has none.
    pub fn route(&self, name: Option<&str>) -> Option<&Route> {
        self.routes.iter().find(|route| route.name.as_deref() == name)
    }
}

#[derive(Debug)]
pub struct Route {
    pub name: Option<Arc<str>>,
    /// As the config has them.
    pub paths: Vec<String>,
    /// The RPC whose request is the body, if the route has a schema.
    pub method: Option<MethodDescriptor>,
    /// The keys that lead to a batch's items. There are none if the body is itself the array.
    pub each: Vec<String>,
    /// The dotted paths of the fields that it reads in the body, from an item or from the root.
    pub body_fields: Vec<String>,
    /// The dotted paths of the fields that it has defaults for, by their indices.
    pub defaults: Vec<Arc<str>>,
    pub edited_keys: EditedKeys,
    pub decision: Option<DecisionField>,
    pub rules: Rules,
    pub codec: Codec,
    /// Where the fields outside the body are, in the order of their indices in the codec.
    pub envelope: Vec<Outside>,
    /// A body sent with one of these is never edited.
    pub signature_headers: Vec<HeaderName>,
    /// The largest body that is inspected, as sent and once inflated.
    pub max_body_bytes: usize,
}

/// A place for a field outside the body.
#[derive(Debug)]
pub enum Outside {
    Header(HeaderName),
    /// A name in the path's template.
    Path(String),
    Query(String),
}

/// What a request has besides its body.
pub struct Head<'h> {
    pub headers: &'h HeaderMap,
    pub found: &'h Match,
    pub query: Option<&'h str>,
}

impl Head<'_> {
    /// Of several values, the first counts.
    fn value(&self, place: &Outside) -> Option<CompactString> {
        match place {
            Outside::Header(name) => {
                Some(CompactString::from_utf8_lossy(self.headers.get(name)?.as_bytes()))
            }
            Outside::Path(name) => self
                .found
                .values
                .iter()
                .find(|(key, _)| key == name)
                .map(|(_, value)| value.clone()),
            Outside::Query(name) => {
                let mut pairs = form_urlencoded::parse(self.query?.as_bytes());
                pairs.find(|(key, _)| key == name).map(|(_, value)| value.into())
            }
        }
    }
}

/// Why a body is judged.
#[derive(Debug, Clone, Copy)]
pub enum Occasion<'w> {
    /// To show what enforcing every rule would do.
    Preview,
    /// The same for a recorded request, whose entries have aged since.
    Replay,
    Serving {
        enforces: bool,
        /// Its span will name the caller.
        is_traced: bool,
        /// By the index of an item, whether its edit is held back. It may be empty.
        withheld: &'w [bool],
    },
}

impl Route {
    /// Says what enforcing would do to one body, or why it has to be forwarded uninspected.
    pub fn inspect(&self, head: &Head<'_>, body: &Bytes) -> Result<Inspection<'_>, Uninspected> {
        self.inspect_for(Occasion::Preview, head, body)
    }

    pub fn inspect_for(
        &self,
        occasion: Occasion<'_>,
        head: &Head<'_>,
        body: &Bytes,
    ) -> Result<Inspection<'_>, Uninspected> {
        self.inspect_admitted(self.admit(head.headers, body.len() as u64)?, occasion, head, body)
    }

    /// For a caller that has asked [`Route::admit`] before it had the body.
    pub fn inspect_admitted(
        &self,
        mut framing: Framing,
        occasion: Occasion<'_>,
        head: &Head<'_>,
        body: &Bytes,
    ) -> Result<Inspection<'_>, Uninspected> {
        if body.len() > self.max_body_bytes {
            return Err(Uninspected::TooLarge);
        }
        let message = framing.unwrap(head.headers, body, self.max_body_bytes)?;
        let signed = self.is_signed(head.headers);
        let envelope = |index: usize| head.value(&self.envelope[index]);
        let checks_ages = self.rules.checks.has_ages() && !matches!(occasion, Occasion::Replay);
        let now = checks_ages.then(SystemTime::now);
        let mut verdicts = Verdicts::new(&self.rules, occasion, signed, now);
        let splices =
            self.codec.read(framing.format, &message, &envelope, &self.rules, &mut verdicts)?;
        let edit = (!splices.is_empty()).then_some(Edit { message, splices, framing });
        Ok(Inspection { route: self, items: verdicts.into_items(), edit })
    }

    /// What its bodies are, for people.
    pub fn reads(&self) -> String {
        let body =
            self.method.as_ref().map_or("JSON".into(), |it| it.input().full_name().to_owned());
        let shape = match self.codec.form.shape {
            Shape::Map | Shape::List => "",
            Shape::Inline(_) => ", with state in each item",
            Shape::Columns(_) => ", with columns",
            Shape::Tensors(..) => ", with tensors",
            Shape::None => ", only for its defaults",
        };
        let batches = if self.codec.is_batch() { "batches in " } else { "" };
        let candidates =
            self.codec.form.candidates.as_ref().map_or("", |_| ", with its own candidates");
        format!("{batches}{body}{shape}{candidates}")
    }

    /// Says from the head alone whether a body of at least `length` bytes is worth reading.
    pub fn admit(&self, headers: &HeaderMap, length: u64) -> Result<Framing, Uninspected> {
        match Framing::of(headers, self.method.is_some()) {
            Ok(_) | Err(Uninspected::Encoding) if length > self.max_body_bytes as u64 => {
                Err(Uninspected::TooLarge)
            }
            _ if matches!(self.codec.form.shape, Shape::Tensors(..))
                && headers.contains_key(BINARY_TENSORS) =>
            {
                Err(Uninspected::BinaryTensors)
            }
            framing => framing,
        }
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
