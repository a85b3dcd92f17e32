//! Finds the number of the app's port in an object whose schema is not known.

use std::ops::RangeInclusive;

use serde_json::{Map, Value};

use super::keys::{MONITORING, all_members, has_any, is_egress};
use crate::tools::inject::chart::Chart;
use crate::tools::yaml::text;

/// A search, and what it knows of the place that it has reached in the object.
#[derive(Clone, Copy)]
pub struct PortSearch<'s> {
    chart: &'s Chart,
    /// A number is a port if a key above it has one of these words.
    words: &'s [&'s str],
    skips_service_ports: bool,
    /// The search has passed such a key.
    is_in_ports: bool,
    /// The nearest list around this place has sordino's port too.
    is_beside_the_proxy: bool,
}

impl<'s> PortSearch<'s> {
    pub fn under(words: &'s [&'s str], chart: &'s Chart) -> Self {
        Self {
            chart,
            words,
            skips_service_ports: false,
            is_in_ports: false,
            is_beside_the_proxy: false,
        }
    }

    /// It takes every number for a port.
    pub fn anywhere(chart: &'s Chart) -> Self {
        Self { is_in_ports: true, ..Self::under(&[], chart) }
    }

    /// A `port` beside a `name` is a port of the Service with that name, and not of a pod.
    pub fn without_service_ports(self) -> Self {
        Self { skips_service_ports: true, ..self }
    }

    /// Whether `value` has the app's port without sordino's beside it. Egress rules are left out.
    pub fn finds_the_app_alone(self, value: &Value) -> bool {
        if self.is_in_ports && has_port(value, self.chart.app_port) {
            return !has_port(value, self.chart.ports.proxy) && !self.is_beside_the_proxy;
        }
        match value {
            Value::Array(items) => self.in_list(items),
            Value::Object(members) => self.in_map(members),
            _ => false,
        }
    }

    fn in_list(mut self, items: &[Value]) -> bool {
        let has_the_proxy = |item| {
            let members = all_members(item, &|_| false);
            members.iter().any(|(_, value)| has_port(value, self.chart.ports.proxy))
        };
        // Only a list of ports counts. In a list of rules, each rule has its own callers.
        self.is_beside_the_proxy = self.is_in_ports && items.iter().any(has_the_proxy);
        items.iter().any(|item| self.finds_the_app_alone(item))
    }

    fn in_map(mut self, members: &Map<String, Value>) -> bool {
        // As in Istio's `{key: destination.port, values: ["8000"]}`.
        if let Some(key) = members.get("key").and_then(text) {
            self.is_in_ports |= has_any(key, self.words);
        }
        let names_a_service = self.skips_service_ports
            && ["name", "host", "serviceName"].iter().any(|key| members.contains_key(*key));
        for (key, value) in members {
            let is_a_service_port = names_a_service && (key == "port" || key == "servicePort");
            if is_a_service_port || is_egress(key) || has_any(key, &MONITORING) {
                continue;
            }
            let is_in_ports = self.is_in_ports || has_any(key, self.words);
            if (Self { is_in_ports, ..self }).finds_the_app_alone(value) {
                return true;
            }
        }
        false
    }
}

fn has_port(value: &Value, port: u16) -> bool {
    ranges(value).iter().any(|range| range.contains(&port.into()))
}

/// The ports that a value itself stands for. It may be a number, a text, a map with the two ends of
/// a range, or a map whose keys are ports.
fn ranges(value: &Value) -> Vec<RangeInclusive<u64>> {
    let mut ranges = Vec::new();
    match value {
        Value::String(text) => ranges.extend(ranges_in(text)),
        Value::Object(members) => {
            for (first, last) in [("port", "endPort"), ("start", "end")] {
                if let (Some(first), Some(last)) = (number(&value[first]), number(&value[last])) {
                    ranges.push(first..=last);
                }
            }
            ranges.extend(members.keys().flat_map(|key| ranges_in(key)));
        }
        _ => ranges.extend(number(value).map(|port| port..=port)),
    }
    ranges
}

/// It reads the form `80,8000-8010/TCP`.
fn ranges_in(text: &str) -> impl Iterator<Item = RangeInclusive<u64>> {
    text.split(',').filter_map(|part| {
        let part = part.trim_matches(|c: char| c == ' ' || c.is_control());
        let numbers = part.split('/').next()?;
        let (first, last) = numbers.split_once(['-', ':']).unwrap_or((numbers, numbers));
        Some(first.parse().ok()?..=last.parse().ok()?)
    })
}

fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| text(value)?.parse().ok())
}
