//! A route joins paths to a protocol, a codec and rules.
//!
//! The proxy, `explain`, `replay` and the fuzzers all go through [`Route::inspect_message`], so they
//! cannot disagree.

mod answer;
mod changes;
mod edit;
mod head;
mod inspection;
mod judgement;
mod paths;
mod template;
mod verdicts;

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::header::TRAILER;
use http::{HeaderMap, HeaderName, Method};
use prost_reflect::MethodDescriptor;

pub use answer::{AnswerCopy, DecisionField};
pub use changes::{Changes, EditedKeys};
pub use edit::Edit;
pub use head::{Head, HeadField, HeadFields, Outside};
pub use inspection::Inspection;
pub use judgement::Judgement;
pub use paths::{Match, Paths, Unfit};
pub use template::{is_long_id, template_of};
pub use verdicts::Purpose;

use crate::decision::codec::{Codec, Shape, Splices};
use crate::decision::policy::{Rules, Uninspected};
use crate::decision::protocol::{Framing, Message, header_list};
use verdicts::{Context, Verdicts};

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
    /// The route that takes requests with this method and path.
    pub fn find(&self, method: &Method, path: &str) -> Option<Match> {
        // This spares a route-less GET the search.
        if !self.routes.iter().any(|route| route.methods.contains(method)) {
            return None;
        }
        let (found, _) = self.paths.find(path)?;
        if self.routes[found.route].methods.contains(method) { Some(found) } else { None }
    }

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
    pub methods: Vec<Method>,
    /// The RPC whose request is the body, if the route has a schema.
    pub method: Option<MethodDescriptor>,
    /// The keys that lead to a batch's items. There are none if the body is itself the array.
    pub each: Vec<String>,
    /// The dotted paths of the fields that it reads in the body, from an item or from the root.
    pub body_fields: Vec<String>,
    pub head_fields: HeadFields,
    /// A rule depends on the body, or edits it.
    pub needs_body: bool,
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

impl Route {
    /// Says what enforcing would do to one body, or why it has to be forwarded uninspected.
    pub fn inspect(&self, head: &Head<'_>, body: &Bytes) -> Result<Inspection<'_>, Uninspected> {
        self.inspect_for(Purpose::Preview, head, body)
    }

    pub fn inspect_for(
        &self,
        purpose: Purpose<'_>,
        head: &Head<'_>,
        body: &Bytes,
    ) -> Result<Inspection<'_>, Uninspected> {
        let framing = self.admit(head.headers, body.len() as u64)?;
        self.inspect_message(&self.open(framing, body, self.max_body_bytes)?, purpose, head)
    }

    /// Takes the message out of a body that [`Route::admit`] has given this framing. It inflates no
    /// more than `limit` bytes, and no more than the route allows.
    pub fn open(
        &self,
        framing: Framing,
        body: &Bytes,
        limit: usize,
    ) -> Result<Message, Uninspected> {
        if body.len() > self.max_body_bytes {
            return Err(Uninspected::TooLarge);
        }
        framing.open(body, limit.min(self.max_body_bytes))
    }

    pub fn inspect_message(
        &self,
        Message { bytes: message, framing }: &Message,
        purpose: Purpose<'_>,
        head: &Head<'_>,
    ) -> Result<Inspection<'_>, Uninspected> {
        let envelope = |index: usize| head.value(&self.envelope[index]);
        let checks_ages = self.rules.checks.has_ages() && !matches!(purpose, Purpose::Replay);
        let context = Context {
            purpose,
            is_signed: self.is_signed(head.headers),
            now: if checks_ages { Some(SystemTime::now()) } else { None },
            head_fields: self.head_fields.indices(),
            head_facts: self.head_fields.facts(head),
        };
        let mut verdicts = Verdicts::new(&self.rules, context);
        let splices =
            match self.codec.read(framing.format, message, &envelope, &self.rules, &mut verdicts) {
                Ok(splices) => splices,
                Err(reason) if self.is_judged_by_its_head(reason) => {
                    self.codec.read_without_body(&envelope, &mut verdicts);
                    Splices::new()
                }
                Err(reason) => return Err(reason),
            };
        let edit = if splices.is_empty() {
            None
        } else {
            Some(Edit { message: message.clone(), splices, framing: *framing })
        };
        let head_edit = verdicts.agree_on_the_head();
        Ok(Inspection { route: self, items: verdicts.into_items(), edit, head_edit })
    }

    /// Whether a request is still judged, although its body could not be read for this reason.
    fn is_judged_by_its_head(&self, reason: Uninspected) -> bool {
        use Uninspected::{EmptyBody, InvalidJson, NotAnObject, NotUtf8, TooDeep};
        let edits_the_head = !self.head_fields.indices().is_empty();
        match reason {
            EmptyBody => edits_the_head || self.methods != [Method::POST],
            InvalidJson | NotAnObject | NotUtf8 | TooDeep => !self.needs_body,
            _ => false,
        }
    }

    /// What its bodies are, for people.
    pub fn reads(&self) -> String {
        let body = match &self.method {
            Some(method) => method.input().full_name().to_owned(),
            None => "JSON".into(),
        };
        let shape = match self.codec.form().shape {
            Shape::Map | Shape::List => "",
            Shape::Inline(_) => ", with state in each item",
            Shape::Columns(_) => ", with columns",
            Shape::Tensors(..) => ", with tensors",
            Shape::None => ", only for the fields that it names",
        };
        let batches = if self.codec.is_batch() { "batches in " } else { "" };
        let has_candidates = self.codec.form().candidates.is_some();
        let candidates = if has_candidates { ", with its own candidates" } else { "" };
        format!("{batches}{body}{shape}{candidates}")
    }

    /// Says from the head alone whether a body of at least `length` bytes is worth reading.
    pub fn admit(&self, headers: &HeaderMap, length: u64) -> Result<Framing, Uninspected> {
        let framing = Framing::of(headers, self.method.is_some());
        if length > self.max_body_bytes as u64
            && matches!(framing, Ok(_) | Err(Uninspected::Encoding))
        {
            return Err(Uninspected::TooLarge);
        }
        let has_tensors = matches!(self.codec.form().shape, Shape::Tensors(..));
        if has_tensors && headers.contains_key(BINARY_TENSORS) {
            return Err(Uninspected::BinaryTensors);
        }
        framing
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
