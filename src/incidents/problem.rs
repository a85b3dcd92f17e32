//! A condition that holds, with its facts. It is an item of `problems` in `/status.json`.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::conditions::{Condition, Severity};
use crate::telemetry::{Counted, Named, timestamp};

/// In its texts, backticks mark a name or a command.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Problem {
    pub condition: String,
    pub severity: Severity,
    /// With the condition, these two say whether the problems of two pods are the same.
    pub route: Option<String>,
    pub variant: Option<String>,
    pub headline: String,
    pub began: Option<String>,
    /// A paragraph. Any further lines are quoted as they are.
    pub detail: String,
    pub callers: Vec<Counted>,
    pub actions: Vec<Counted>,
    /// The `required` fields that are missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Counted>,
    /// Where it is about several.
    pub variants: Vec<Counted>,
    pub advice: String,
    pub alerts: Vec<String>,
}

impl Problem {
    pub fn new(condition: Condition, detail: String) -> Self {
        let definition = condition.definition();
        Self {
            condition: <&str>::from(condition).into(),
            severity: definition.severity,
            route: None,
            variant: None,
            headline: definition.headline.into(),
            began: None,
            detail,
            callers: Vec::new(),
            actions: Vec::new(),
            fields: Vec::new(),
            variants: Vec::new(),
            advice: definition.advice.into(),
            alerts: definition.alerts.iter().map(|alert| alert.name.into()).collect(),
        }
    }

    pub(super) fn since(self, began: SystemTime) -> Self {
        Self { began: Some(timestamp(began)), ..self }
    }

    pub(super) fn of_variant(self, route: Option<&str>, variant: &str) -> Self {
        Self {
            headline: format!("{} {}{}", self.headline, code(variant), of_route(route)),
            route: route.map(Into::into),
            variant: Some(variant.into()),
            ..self
        }
    }

    pub(super) fn blaming(self, Named { callers, actions, fields, variants }: Named) -> Self {
        Self { callers, actions, fields, variants, ..self }
    }

    /// Sorts the worst first.
    pub fn rank(&self) -> (Severity, usize) {
        (self.severity, Condition::rank(&self.condition))
    }
}

/// Marks text that a caller or a library has chosen.
pub(super) fn code(text: &str) -> String {
    format!("`{}`", text.replace('`', "'"))
}

/// Follows a variant's name. The route of `decision` has none.
pub(super) fn of_route(name: Option<&str>) -> String {
    name.map(|name| format!(" of route {name}")).unwrap_or_default()
}

pub(super) fn grouped(count: u64) -> indicatif::HumanCount {
    indicatif::HumanCount(count)
}

/// The time of day in an RFC 3339 timestamp.
pub(super) fn clock(timestamp: &str) -> String {
    format!("{} UTC", timestamp.get(11..19).unwrap_or(timestamp))
}
