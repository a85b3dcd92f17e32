//! One recording: which of the copied requests become records.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::HeaderName;
use prost_reflect::DescriptorPool;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::decision::protocol::method_at;
use crate::decision::route::{Head, Outside, Paths, template_of};
use crate::proxy::Shared;
use crate::record::redact::{Notes, Place, Redacted, Redactor};
use crate::record::{CommonPaths, Order, Record, Sample, Summary, Tap};

/// Further variants, and those with longer names, share one quota.
const MAX_GROUPS: usize = 1024;
const MAX_GROUP_BYTES: usize = 256;
const OTHER_GROUP: &str = "_other";

pub struct Recording {
    pub tap: Arc<Tap>,
    samples: UnboundedReceiver<Sample>,
    shared: Arc<Shared>,
    order: Order,
    /// The paths that the order names with `--path`.
    named_paths: Paths,
    common_paths: CommonPaths,
    kept_headers: Vec<HeaderName>,
    redactor: Redactor,
    notes: Notes,
    schema: Option<DescriptorPool>,
    summary: Summary,
}

impl Recording {
    pub fn start(mut order: Order, shared: Arc<Shared>) -> Result<Self, String> {
        let kept_headers = order.keep_headers.iter().map(HeaderName::try_from);
        let kept_headers: Vec<_> =
            kept_headers.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
        let mut named_paths = Paths::default();
        for path in BTreeSet::from_iter(&order.paths) {
            if named_paths.insert(path, 0).is_err() {
                return Err(format!(
                    "--path: `{path}` is not a valid template, or overlaps another"
                ));
            }
        }
        let places = order.redact.iter().map(|name| Place::new(name)).collect::<Result<_, _>>()?;
        let redactor =
            Redactor::new(places, order.keep_query.clone(), &std::mem::take(&mut order.key));
        let mut schema = None;
        if let Some(text) = order.schema.take() {
            let bytes = BASE64_STANDARD.decode(text).map_err(|error| error.to_string())?;
            schema = Some(DescriptorPool::decode(&bytes[..]).map_err(|error| error.to_string())?);
        }

        // A header that a route reads is copied to find the variant, and is not written.
        let config = shared.config.load_full();
        let outside = config
            .judge
            .routes
            .iter()
            .flat_map(|route| route.envelope.iter().chain(route.head_fields.places()));
        let read = outside.filter_map(|place| match place {
            Outside::Header(name) => Some(name),
            _ => None,
        });
        let opened = shared.recorder.open(read.chain(&kept_headers).cloned().collect());
        let (tap, samples) = opened.ok_or("another recording is running")?;
        Ok(Self {
            tap,
            samples,
            shared,
            order,
            named_paths,
            common_paths: CommonPaths::default(),
            kept_headers,
            redactor,
            notes: Notes::default(),
            schema,
            summary: Summary::default(),
        })
    }

    pub fn duration(&self) -> Duration {
        self.order.duration
    }

    /// Gives nothing once the count is reached, or the tap is closed and its queue is empty.
    pub async fn next(&mut self) -> Option<Record> {
        while Some(self.summary.taken) != self.order.count {
            let sample = self.next_sample().await?;
            if let Some(record) = self.take(sample) {
                return Some(record);
            }
        }
        None
    }

    /// The next request to a path that is to be recorded.
    async fn next_sample(&mut self) -> Option<Sample> {
        loop {
            if let Some(sample) = self.common_paths.pop() {
                return Some(sample);
            }
            let Some(sample) = self.samples.recv().await else {
                self.common_paths.settle();
                return self.common_paths.pop();
            };
            if self.is_named(&sample.path) {
                return Some(sample);
            }
            if self.order.paths.is_empty() {
                self.common_paths.add(sample);
            } else {
                self.summary.other_paths += 1;
            }
        }
    }

    /// Whether the order names this path, or if it names none, a route does.
    fn is_named(&self, path: &str) -> bool {
        if self.order.paths.is_empty() {
            return self.shared.config.load().judge.paths.find(path).is_some();
        }
        self.named_paths.find(path).is_some()
    }

    fn take(&mut self, sample: Sample) -> Option<Record> {
        let config = self.shared.config.load_full();
        let Sample { method, path, query, mut headers, body, .. } = sample;
        let body = Bytes::from(body);
        let found = config.judge.paths.find(&path).map(|(found, _)| found);
        let route = found.as_ref().map(|found| &config.judge.routes[found.route]);
        let inspection = match (route, &found) {
            (Some(route), Some(found)) => route
                .inspect(&Head { headers: &headers, found, query: query.as_deref() }, &body)
                .ok(),
            _ => None,
        };
        let verdicts = inspection.iter().flat_map(|inspection| inspection.verdicts());
        let mut groups: BTreeSet<_> =
            verdicts.filter_map(|(_, it)| Some(self.group(it.variant.as_deref()?))).collect();
        let mut notes = Notes::default();
        let written_path = self.redactor.path(&path, self.is_named(&path), &mut notes);
        if groups.is_empty() {
            let template = template_of(&written_path);
            groups.insert(self.group(template.as_deref().unwrap_or(OTHER_GROUP)));
        }
        let taken = |group| self.summary.groups.get(group).copied().unwrap_or(0);
        if self.order.per_variant.is_some_and(|most| groups.iter().all(|it| taken(it) >= most)) {
            self.summary.past_quota += 1;
            return None;
        }

        let given = self.schema.as_ref().and_then(|schema| method_at(schema, &path));
        let kind = given.or_else(|| route?.method.clone()).map(|method| method.input());
        let (limit, summary) = (config.proxy.max_body_bytes, &mut self.summary);
        let body = match self.redactor.body(route, kind, &headers, body, limit, &mut notes) {
            Redacted::Read(body) => body,
            Redacted::Unread(body) => {
                summary.unread += 1;
                body
            }
            Redacted::LeftOut => {
                summary.unredactable += 1;
                return None;
            }
            Redacted::OtherType => {
                summary.other_types += 1;
                return None;
            }
        };
        self.summary.taken += 1;
        for group in groups {
            *self.summary.groups.entry(group).or_default() += 1;
        }
        let query = query.map(|query| self.redactor.query(&query, route, &mut notes));
        let target = match query.filter(|query| !query.is_empty()) {
            Some(query) => format!("{written_path}?{query}"),
            None => written_path,
        };
        let mut kept = self.kept_headers.clone();
        // A replay has to know whether the headers that the rules name were there.
        for place in route.iter().flat_map(|route| route.head_fields.places()) {
            if let Outside::Header(name) = place
                && !kept.contains(name)
            {
                self.redactor.header(name, &mut headers, &mut notes);
                kept.push(name.clone());
            }
        }
        let mut record = Record::new(&method, target, &headers, &kept, &body);
        record.redacted.clone_from(&notes.redacted.first);
        self.notes.merge(notes);
        Some(record)
    }

    fn group(&self, name: &str) -> String {
        let groups = &self.summary.groups;
        let has_room = groups.len() < MAX_GROUPS && name.len() <= MAX_GROUP_BYTES;
        if has_room || groups.contains_key(name) { name.into() } else { OTHER_GROUP.into() }
    }

    pub fn finish(mut self) -> Summary {
        let Notes { found, redacted, namesakes, dropped_query } = std::mem::take(&mut self.notes);
        let unseen = self.redactor.places.iter().enumerate().filter(|(at, _)| !found.contains(at));
        Summary {
            lost: self.tap.lost.load(Relaxed),
            too_large: self.tap.too_large.load(Relaxed),
            other_paths: self.summary.other_paths + self.common_paths.left_out(),
            never_redacted: unseen.map(|(_, place)| place.0.clone()).collect(),
            redacted,
            namesakes,
            dropped_query,
            ..std::mem::take(&mut self.summary)
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.shared.recorder.close(&self.tap);
    }
}
