//! How counts, names and times are written in the sentences of the status page.

use std::time::SystemTime;

use strum::VariantArray;

use super::detector::{Incident, SHORT_WINDOW, Share};
use crate::decision::policy::Uninspected;
use crate::numbers::{counted, grouped};
use crate::telemetry::UninspectedCounts;
use crate::telemetry::timestamp;

/// Marks text that a caller or a library has chosen.
pub fn code(text: &str) -> String {
    format!("`{}`", text.replace('`', "'"))
}

/// Follows a variant's name. The route of `decision` has none.
pub fn of_route(name: Option<&str>) -> String {
    match name {
        Some(name) => format!(" of route {name}"),
        None => String::new(),
    }
}

/// The time of day.
pub fn clock(time: SystemTime) -> String {
    clock_of(&timestamp(time))
}

/// The time of day in an RFC 3339 timestamp.
pub fn clock_of(timestamp: &str) -> String {
    format!("{} UTC", timestamp.get(11..19).unwrap_or(timestamp))
}

/// The words around a count of bad requests, as in "7 of 9 `noun`s `verb`".
#[derive(Debug, Clone, Copy)]
pub struct Phrase<'p> {
    pub noun: &'p str,
    /// It is in the past tense, and reads the same after one and after many.
    pub verb: &'p str,
}

impl Phrase<'_> {
    /// The figures of an incident that is going on.
    pub fn so_far(self, incident: &Incident) -> String {
        if incident.seconds_after >= SHORT_WINDOW / 2 || incident.total.bad == 1 {
            return format!("{} {}", self.in_all(incident.total), since_the_last(incident));
        }
        let percent = match 100.0 * incident.recent.fraction() {
            ..1.0 => "Under 1".into(),
            percent => format!("{percent:.0}"),
        };
        let seconds = incident.recent_seconds;
        let mut text =
            format!("{percent}% in the last {seconds} s: {}", self.in_all(incident.recent));
        if incident.total.bad > incident.recent.bad {
            text += &format!(" That makes {} so far.", grouped(incident.total.bad));
        }
        text
    }

    /// For a count that is no share of any requests.
    pub fn count_alone(self, incident: &Incident) -> String {
        let (count, time) = (counted(incident.total.bad, self.noun), clock(incident.last_bad));
        format!("{count} {}, the last by {time}.", self.verb)
    }

    pub fn in_all(self, share: Share) -> String {
        let Self { noun, verb } = self;
        if share.bad == 1 {
            return format!("1 {noun} {verb}.");
        }
        format!("{} of {} {verb}.", grouped(share.bad), counted(share.requests, noun))
    }
}

fn since_the_last(incident: &Incident) -> String {
    let time = clock(incident.last_bad);
    let when = match incident.total.bad {
        1 => format!("That was at {time}"),
        _ => format!("The last one was at {time}"),
    };
    match incident.after.requests - incident.after.bad {
        0 => format!("{when}, and no request has come since to show whether it is over."),
        good => format!("{when}, and {} went well since.", counted(good, "request")),
    }
}

/// The reason for which most bodies were not inspected.
pub fn commonest_reason(counts: &UninspectedCounts) -> Option<Uninspected> {
    let (_, reason) = counts.iter().zip(Uninspected::VARIANTS).max()?;
    Some(*reason)
}
