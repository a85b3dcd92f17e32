//! A condition that holds, with its facts. It is an item of `problems` in `/status.json`.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::conditions::{Condition, Severity};
use super::words::{code, of_route};
use crate::telemetry::{Counted, Suspects, timestamp};

/// In its texts, backticks mark a name or a command.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Problem {
    pub condition: String,
    pub severity: Severity,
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
    /// The variants, if it is about several.
    pub variants: Vec<Counted>,
    pub advice: String,
    pub alerts: Vec<String>,
}

impl Problem {
    pub fn new(condition: Condition, detail: String) -> Self {
        let definition = condition.definition();
        Self {
            condition: condition.name().into(),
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
            alerts: definition.alerts.iter().map(|&alert| alert.into()).collect(),
        }
    }

    pub fn since(self, began: SystemTime) -> Self {
        Self { began: Some(timestamp(began)), ..self }
    }

    pub fn of_route(self, route: Option<&str>) -> Self {
        Self { route: route.map(Into::into), ..self }
    }

    pub fn of_variant(self, route: Option<&str>, variant: &str) -> Self {
        Self {
            headline: format!("{} {}{}", self.headline, code(variant), of_route(route)),
            variant: Some(variant.into()),
            ..self.of_route(route)
        }
    }

    pub fn blaming(self, suspects: Suspects) -> Self {
        let Suspects { callers, actions, fields, variants, .. } = suspects;
        Self { callers, actions, fields, variants, ..self }
    }

    pub fn is(&self, condition: Condition) -> bool {
        self.condition == condition.name()
    }

    /// Gives nothing for a condition from another release's document.
    pub fn known_condition(&self) -> Option<Condition> {
        Condition::named(&self.condition)
    }

    pub fn is_explained_by(&self, cause: Condition) -> bool {
        self.known_condition().is_some_and(|condition| cause.explains(condition))
    }

    /// Two problems with the same key are one, in another pod or at another time.
    pub fn key(&self) -> (&str, Option<&str>, Option<&str>) {
        (&self.condition, self.route.as_deref(), self.variant.as_deref())
    }

    /// Sorts the worst first. A condition from another release's document comes last.
    pub fn rank(&self) -> (Severity, usize) {
        match self.known_condition() {
            Some(condition) => (self.severity, condition as usize),
            None => (self.severity, usize::MAX),
        }
    }
}
