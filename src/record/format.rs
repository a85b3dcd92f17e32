//! What goes over the control socket, as lines of JSON: one [`Order`] in, and [`Message`]s out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::decision::protocol::Framing;

/// What to record. The recording also ends when the client closes its side.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub duration: Duration,
    pub count: Option<u64>,
    pub per_variant: Option<u64>,
    /// The templates of the only paths to take, if there are any.
    #[serde(default)]
    pub paths: Vec<String>,
    pub keep_headers: Vec<String>,
    #[serde(default)]
    pub keep_query: Vec<String>,
    pub redact: Vec<String>,
    /// A descriptor set in base64, for redacting protobuf that has no route.
    pub schema: Option<String>,
    /// For the stand-ins. The pods of one recording share it, and nobody keeps it.
    #[serde(default = "Order::new_key")]
    pub key: [u8; 32],
}

impl Order {
    pub fn new_key() -> [u8; 32] {
        let key = ring::rand::generate(&ring::rand::SystemRandom::new());
        key.expect("the kernel has random numbers").expose()
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Record(Record),
    End(Summary),
    Refused(String),
}

/// What became of the requests that a recording saw.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub taken: u64,
    /// The records of each variant, or of each path where no variant is known.
    pub groups: BTreeMap<String, u64>,
    pub past_quota: u64,
    /// The queue was full.
    pub lost: u64,
    pub too_large: u64,
    pub unredactable: u64,
    /// With no route, bodies that are neither JSON nor protobuf.
    pub other_types: u64,
    /// Requests to paths that the order does not name, or with no route, that are rare.
    #[serde(default)]
    pub other_paths: u64,
    /// Records whose bodies could not be read in full, and so not be searched for secrets.
    pub unread: u64,
    pub redacted: Names,
    /// Paths that end as a place to redact does, and were kept.
    pub namesakes: Names,
    pub dropped_query: Names,
    /// The places to redact at which no record had a value.
    pub never_redacted: Vec<String>,
}

impl Summary {
    /// Adds the summary of another pod to this one.
    pub fn merged(mut self, other: Self) -> Self {
        for (name, count) in other.groups {
            *self.groups.entry(name).or_default() += count;
        }
        self.redacted.merge(other.redacted);
        self.namesakes.merge(other.namesakes);
        self.dropped_query.merge(other.dropped_query);
        self.never_redacted.retain(|place| other.never_redacted.contains(place));
        Self {
            taken: self.taken + other.taken,
            past_quota: self.past_quota + other.past_quota,
            lost: self.lost + other.lost,
            too_large: self.too_large + other.too_large,
            unredactable: self.unredactable + other.unredactable,
            other_types: self.other_types + other.other_types,
            other_paths: self.other_paths + other.other_paths,
            unread: self.unread + other.unread,
            ..self
        }
    }
}

/// Names that callers choose, of which only the first few are kept.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Names {
    pub first: BTreeSet<String>,
    pub has_more: bool,
}

impl Names {
    const MAX_NAMES: usize = 20;
    const MAX_BYTES: usize = 128;

    pub fn add(&mut self, name: &str) {
        let name = &name[..name.floor_char_boundary(Self::MAX_BYTES)];
        if self.first.len() < Self::MAX_NAMES {
            self.first.insert(name.into());
        } else if !self.first.contains(name) {
            self.has_more = true;
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.has_more |= other.has_more;
        other.first.iter().for_each(|name| self.add(name));
    }
}

/// One request, as a line of a traffic file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    /// The path, including its query.
    path: String,
    /// Absent for a POST.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    method: Option<String>,
    #[serde(default)]
    content_type: Option<String>,
    /// `Content-Encoding`, or gRPC's `grpc-encoding`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    content_encoding: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    headers: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
    /// Where it has stand-ins, as `--redact` would name the places.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub redacted: BTreeSet<String>,
    /// Keys that another tool has added.
    #[serde(flatten, skip_serializing)]
    others: BTreeMap<String, IgnoredAny>,
}

impl Record {
    const KEYS: [&str; 8] = [
        "path",
        "method",
        "content_type",
        "content_encoding",
        "headers",
        "body",
        "body_base64",
        "redacted",
    ];

    /// Of `headers`, it has only those in `kept` and the two that say how to read the body.
    pub fn new(
        method: &Method,
        path: String,
        headers: &HeaderMap,
        kept: &[HeaderName],
        body: &[u8],
    ) -> Self {
        let text = |name: &HeaderName| {
            let values = headers.get_all(name).iter().map(HeaderValue::as_bytes);
            let values: Vec<_> = values.map(String::from_utf8_lossy).collect();
            if values.is_empty() { None } else { Some(values.join(", ")) }
        };
        let is_text = |text: &&str| !text.contains(|c: char| c < ' ' && !c.is_ascii_whitespace());
        let as_text = str::from_utf8(body).ok().filter(is_text);
        Self {
            path,
            method: if method == Method::POST { None } else { Some(method.to_string()) },
            content_type: text(&CONTENT_TYPE),
            content_encoding: text(&Framing::encoding_header(headers)),
            headers: kept.iter().filter_map(|name| Some((name.to_string(), text(name)?))).collect(),
            body: as_text.map(Into::into),
            body_base64: if as_text.is_none() { Some(BASE64_STANDARD.encode(body)) } else { None },
            redacted: BTreeSet::new(),
            others: BTreeMap::new(),
        }
    }

    /// Gives nothing for any other JSON, such as a bare body.
    pub fn parse(json: &[u8]) -> Option<Self> {
        // Most bare bodies are told by their first key, which spares them a second parse.
        let mut start = jiter::Jiter::new(json);
        start.next_object().ok()?.filter(|key| Self::KEYS.contains(key))?;
        let record: Self = serde_json::from_slice(json).ok()?;
        let has_one_body = record.body.is_some() != record.body_base64.is_some();
        // A bare body may well have a `path` and a `body` among its keys.
        let is_unmistakable = record.content_type.is_some()
            || (record.others.is_empty() && record.method.is_none())
            || record.is_bodiless();
        if has_one_body && is_unmistakable { Some(record) } else { None }
    }

    /// Such a request usually has no `Content-Type`.
    fn is_bodiless(&self) -> bool {
        self.others.is_empty() && self.body.as_deref() == Some("")
    }

    pub fn method(&self) -> Result<Method, String> {
        match &self.method {
            Some(method) => method.parse().map_err(|_| "its `method` is not valid".into()),
            None => Ok(Method::POST),
        }
    }

    /// The request's target, headers and body.
    pub fn into_request(self) -> Result<(Uri, HeaderMap, Vec<u8>), String> {
        let target = self.path.parse().map_err(|_| "its `path` is not a request's path")?;
        let value = |text: String| {
            HeaderValue::try_from(text).map_err(|_| "a header has a control character")
        };
        let mut headers = HeaderMap::new();
        for (name, text) in self.headers {
            let name = HeaderName::try_from(name).map_err(|_| "a header's name is not valid")?;
            headers.try_insert(name, value(text)?).map_err(|_| "it has too many headers")?;
        }
        if let Some(text) = self.content_type {
            headers.insert(CONTENT_TYPE, value(text)?);
        }
        if let Some(text) = self.content_encoding {
            headers.insert(Framing::encoding_header(&headers), value(text)?);
        }
        let body = match self.body_base64 {
            Some(text) => {
                BASE64_STANDARD.decode(text).map_err(|_| "`body_base64` is not base64")?
            }
            None => self.body.unwrap_or_default().into(),
        };
        Ok((target, headers, body))
    }
}
