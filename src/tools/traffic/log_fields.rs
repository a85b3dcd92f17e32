//! Makes requests of log records, by the fields that hold their bodies and their paths.

use std::collections::HashMap;

use http::{Method, Uri};

use super::Recorded;
use super::body_field::{self, Found};
use super::feedback::looks_like_feedback;
use crate::decision::route::template_of;

/// What access logs and HAR files call a request's path, its URL or its first line.
const USUAL_PATH_KEYS: [&str; 8] =
    ["path", "url", "uri", "request_uri", "request_path", "request", "http.path", "url.path"];

/// Dotted paths in a record.
#[derive(Clone)]
pub struct LogFields {
    pub body: String,
    pub path: Option<String>,
}

impl LogFields {
    /// A record is one request, unless the body's field leads through an array in it.
    pub fn requests(&self, line: u64, record: &[u8]) -> Vec<Result<Recorded, String>> {
        let request_lines =
            self.path.as_ref().map(|field| (field, RequestLines::find(record, field)));
        let request = |body: Result<Found, String>| {
            let Found { items, value } = body?;
            let mut request = Recorded::bare(line, value.into());
            if let Some((field, request_lines)) = &request_lines {
                let start = request_lines.beside(&items);
                let start = start.ok_or_else(|| format!("the record has no path at `{field}`"))?;
                request.method = start.method.clone();
                request.target = Some(start.target.clone());
            }
            Ok(request)
        };
        body_field::extract(record, &self.body).into_iter().map(request).collect()
    }
}

/// The method and the target of a logged request.
struct RequestLine {
    method: Method,
    target: Uri,
}

impl RequestLine {
    /// Reads a path, a URL or a request line. The host of a URL is dropped.
    fn parse(json: &[u8]) -> Option<Self> {
        let text: String = serde_json::from_slice(json).ok()?;
        let (method, target) = match Vec::from_iter(text.split(' '))[..] {
            [target] => (Method::POST, target),
            [method, target] | [method, target, _] => (method.parse().ok()?, target),
            _ => return None,
        };
        let target = target.parse::<Uri>().ok()?.into_parts().path_and_query?;
        if !target.path().starts_with('/') {
            return None;
        }
        Some(Self { method, target: target.into() })
    }
}

/// The request lines in one record. The key of each is its index in each array around it.
struct RequestLines(HashMap<Vec<usize>, RequestLine>);

impl RequestLines {
    fn find(record: &[u8], field: &str) -> Self {
        let mut request_lines = HashMap::new();
        for Found { items, value } in body_field::find(record, field).unwrap_or_default() {
            if let Some(start) = RequestLine::parse(&value) {
                request_lines.insert(items, start);
            }
        }
        Self(request_lines)
    }

    /// The request line that is in the same item as a body, or in an item around that.
    fn beside(&self, items: &[usize]) -> Option<&RequestLine> {
        (0..=items.len()).rev().find_map(|length| self.0.get(&items[..length]))
    }
}

/// Notices when records that are read with no field for their paths are not all to one path.
#[derive(Default)]
pub struct PathWatch {
    /// The first record with a body has been searched for `field`.
    has_searched: bool,
    /// The field that seems to hold the paths.
    field: Option<String>,
    first_path: Option<String>,
}

impl PathWatch {
    /// The error asks for `--path-field`.
    pub fn check(&mut self, record: &[u8], body_path: &str) -> Result<(), String> {
        if self.has_searched && self.field.is_none() {
            return Ok(());
        }
        let bodies = body_field::find(record, body_path).unwrap_or_default();
        if bodies.is_empty() {
            return Ok(());
        }
        if !self.has_searched {
            self.has_searched = true;
            self.field = usual_path_field(record, body_path);
        }
        let Some(field) = &self.field else { return Ok(()) };
        let request_lines = RequestLines::find(record, field);
        // An access log has an empty body, or a dash, for each GET.
        let with_json = bodies.iter().filter(|body| body.value.contains(&b'{'));
        for start in with_json.filter_map(|body| request_lines.beside(&body.items)) {
            let Some(path) = template_of(start.target.path()) else { continue };
            let first = self.first_path.get_or_insert_with(|| path.clone());
            if *first != path || looks_like_feedback(&path) {
                return Err(format!(
                    "these may not all be decision requests, since one is to {path}; give each \
                     its own path with --path-field {field:?}"
                ));
            }
        }
        Ok(())
    }
}

/// Looks beside the body first, and then in each object around it.
fn usual_path_field(record: &[u8], body_path: &str) -> Option<String> {
    let parents = body_path.rmatch_indices('.').map(|(at, _)| &body_path[..=at]).chain([""]);
    let mut fields = parents.flat_map(|parent| USUAL_PATH_KEYS.map(|key| format!("{parent}{key}")));
    fields.find(|field| !RequestLines::find(record, field).0.is_empty())
}
