//! What a route makes of one request, and what the service would get.

use bytes::Bytes;
use http::Uri;
use prost_reflect::DynamicMessage;

use crate::cli::arguments::Routed;
use crate::decision::codec::Format;
use crate::decision::policy::{Flaw, Uninspected, Verdict};
use crate::decision::route::{Inspection, Outside};

pub struct Explanation<'e> {
    pub routed: &'e Routed<'e>,
    pub inspected: Result<Inspection<'e>, Uninspected>,
    /// The body as the caller sends it.
    pub sent: Bytes,
    /// The body as the service gets it. It is absent if the request is rejected.
    pub forwarded: Option<Bytes>,
}

/// What the service gets of a head that the route may edit.
pub struct ForwardedHead {
    pub target: Uri,
    /// The headers that the route's rules name.
    pub headers: Vec<(String, String)>,
}

impl<'e> Explanation<'e> {
    pub fn of(routed: &'e Routed<'e>, sent: Bytes) -> Self {
        let mut inspected = routed.route.inspect(&routed.head(), &sent);
        let mut forwarded = Some(sent.clone());
        if let Ok(inspection) = &mut inspected {
            if inspection.rejection().is_some() {
                forwarded = None;
            } else if let Some(edit) = inspection.edit.take() {
                forwarded = Some(edit.into_bytes());
            }
        }
        Self { routed, inspected, sent, forwarded }
    }

    pub fn is_binary(&self) -> bool {
        let framing = self.routed.route.admit(self.routed.head().headers, 0);
        framing.is_ok_and(|framing| framing.format == Format::Protobuf)
    }

    /// The message in a binary body, if it parses.
    pub fn decoded(&self, body: &Bytes) -> Option<DynamicMessage> {
        if !self.is_binary() {
            return None;
        }
        let route = self.routed.route;
        let framing = route.admit(self.routed.head().headers, 0).ok()?;
        // An edit may have made the message larger than the route's limit.
        let message = framing.open(body, 4 * route.max_body_bytes.max(1 << 20)).ok()?.bytes;
        DynamicMessage::decode(route.method.as_ref()?.input(), message).ok()
    }

    /// Gives nothing for a route that names no header and no query parameter.
    pub fn forwarded_head(&self) -> Option<ForwardedHead> {
        let inspection = self.inspected.as_ref().ok()?;
        let fields = &self.routed.route.head_fields;
        if fields.indices().is_empty() {
            return None;
        }
        let mut target = self.routed.target.as_deref().unwrap_or("/").parse().ok()?;
        let mut all = self.routed.head().headers.clone();
        fields.apply(inspection.head_edit, &mut all, &mut target);
        let mut headers = Vec::new();
        for (name, value) in &all {
            if fields.places().any(|place| *place == Outside::Header(name.clone())) {
                headers.push((name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
            }
        }
        Some(ForwardedHead { target, headers })
    }
}

pub fn reported_flaws<'j>(verdict: &Verdict<'j>) -> impl Iterator<Item = Flaw<'j>> {
    verdict.anomalies.iter().filter_map(|kind| verdict.flaw(kind))
}
