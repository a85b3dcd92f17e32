//! Reads the service's own count of its guard's warnings, from its Prometheus page.

use std::io;
use std::ops::AddAssign;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method};
use serde::Serialize;

use crate::config::{closest, settings};
use crate::traffic::Sender;

/// How long the counter has to stand still before the first call.
const REST: Duration = Duration::from_millis(300);

/// How far the counter moved for the bodies as they were, and as treated.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Moved {
    pub originals: f64,
    pub treated: f64,
}

impl AddAssign for Moved {
    fn add_assign(&mut self, other: Self) {
        self.originals += other.originals;
        self.treated += other.treated;
    }
}

pub(super) struct Counter {
    pub(super) name: String,
    sender: Sender,
    /// The page's address, for errors.
    url: String,
    path: String,
    page: Bytes,
    value: f64,
}

impl Counter {
    pub(super) fn new(name: String, settings: settings::Upstream, path: String) -> Self {
        let url = format!("{}{path}", settings.target.authority);
        Self {
            name,
            sender: Sender::new(settings.into()),
            url,
            path,
            page: Bytes::new(),
            value: 0.0,
        }
    }

    pub(super) async fn check_that_it_rests(&mut self) -> io::Result<()> {
        self.advance().await?;
        tokio::time::sleep(REST).await;
        if self.advance().await? > 0.0 {
            return Err(self.error("moves by itself; use an instance that has no other callers"));
        }
        Ok(())
    }

    /// Reads it again, and gives how far it has moved.
    pub(super) async fn advance(&mut self) -> io::Result<f64> {
        let answer =
            self.sender.call(Method::GET, &self.path, HeaderMap::new(), Bytes::new()).await;
        let page = answer.and_then(|answer| match answer.status.is_success() {
            true => Ok(answer.body),
            false => Err(io::Error::other(answer.status.to_string())),
        });
        self.page = page.map_err(|error| {
            self.error(&format!("cannot be read: {error}; --metrics-url names the page"))
        })?;
        // A counter with labels has no series until it first moves.
        let value = total(&String::from_utf8_lossy(&self.page), &self.name).unwrap_or(0.0);
        match value - std::mem::replace(&mut self.value, value) {
            moved @ 0.0.. => Ok(moved),
            _ => {
                Err(self.error("went down; it must be a counter, and of all the service's workers"))
            }
        }
    }

    /// Why a counter may not have moved, if the page shows it.
    pub(super) fn absence(&self) -> Option<String> {
        let page = String::from_utf8_lossy(&self.page);
        total(&page, &self.name).is_none().then(|| {
            let near = closest(&self.name, samples(&page).map(|(name, _)| name));
            let advice = near.map(|name| format!("; did you mean `{name}`?"));
            format!("{} has no such series{}", self.url, advice.unwrap_or_default())
        })
    }

    fn error(&self, problem: &str) -> io::Error {
        io::Error::other(format!("`{}` at {} {problem}", self.name, self.url))
    }
}

/// The sum of a metric's series, if it has any. The name may lack its `_total`.
pub(in crate::traffic) fn total(page: &str, wanted: &str) -> Option<f64> {
    let is_wanted = |name: &str| name == wanted || name.strip_suffix("_total") == Some(wanted);
    samples(page).filter(|(name, _)| is_wanted(name)).map(|(_, value)| value).reduce(|a, b| a + b)
}

/// Each series' name and value, from Prometheus's text format.
fn samples(page: &str) -> impl Iterator<Item = (&str, f64)> {
    page.lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(|line| {
        let (name, rest) = line.split_at(line.find(['{', ' ', '\t'])?);
        // The labels end at the first brace that is not inside a quoted value.
        let (mut is_quoted, mut is_escaped) = (false, false);
        let ends_labels = |c: char| {
            is_quoted ^= c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            c == '}' && !is_quoted
        };
        let has_labels = rest.trim_start().starts_with('{');
        let rest = if has_labels { rest.split_once(ends_labels)?.1 } else { rest };
        Some((name, rest.split_whitespace().next()?.parse().ok()?))
    })
}

#[test]
fn a_total_is_of_one_metrics_series_whatever_their_labels_hold() {
    let page = "# TYPE a_total counter\na_total{x=\"} 9 \\\"}\",y=\"\\\\\"} 2.0 1700000000\r\n\
                a_total{x=\"b\"} 1e1 # {trace_id=\"7\"} 1\na_created{x=\"b\"} 1.7e9\nab_total 5\n";
    let totals = ["a_total", "a", "ab_total", "b"].map(|name| total(page, name));
    assert_eq!(totals, [Some(12.0), Some(12.0), Some(5.0), None]);
}
