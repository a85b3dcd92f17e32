//! Everything that can be wrong, each defined once: its name, how grave it is, what to do about
//! it, and the chart's alerts that stand for it.
//!
//! The status page and `sordino status` show these words, and have none of their own.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::policy::Anomaly;
use crate::telemetry::SUSPENSION_ADVICE;

/// The worst comes first.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Severity {
    /// Callers fail, or decisions are made without their state.
    Critical,
    Warning,
}

/// In the order in which those of one severity are shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Condition {
    Stalled,
    ServiceDown,
    ServiceHangs,
    ServiceFailing,
    Overloaded,
    ServiceRefusing,
    JudgingNothing,
    MissingPosteriors,
    ResetPosteriors,
    MissingField,
    InvalidPosteriors,
    StalePosteriors,
    MalformedPosteriors,
    PartialPosteriors,
    UnknownAction,
    UnexpectedPosteriors,
    OutsidersRefused,
    EditsSuspended,
    EditsRefused,
    EditedRequestsFailing,
    UnlistedDecision,
    DecisionNotFound,
    ReloadFailed,
    UnknownVariant,
    UpstreamErrors,
    ServerErrors,
    Uninspected,
    ForwardingHeadersDropped,
    GuardFiring,
    GuardUnread,
    RestartRequired,
    Draining,
    NotScraped,
    SpansLost,
    ConfigWarning,
    NoRequests,
    // Only `sordino status` can see these.
    Bypassed,
    Unanswered,
    ConfigsDiffer,
}

pub struct Definition {
    pub severity: Severity,
    pub headline: &'static str,
    pub advice: &'static str,
    pub alerts: &'static [Alert],
}

/// One of `charts/sordino/files/alerts.yaml`. A test holds the two equal.
#[derive(Debug, Clone, Copy)]
pub struct Alert {
    pub name: &'static str,
    /// The share of five minutes' requests at which it holds, or 0 if it is not about a share.
    pub percent: u64,
    /// How long it has to hold before it fires.
    pub minutes: u64,
}

const fn alert(name: &'static str, percent: u64, minutes: u64) -> Alert {
    Alert { name, percent, minutes }
}

const ANOMALY_RATE: Alert = alert("SordinoAnomalyRate", 1, 15);
const OF_LOST_STATE: &[Alert] = &[alert("SordinoAlwaysFiring", 50, 2), ANOMALY_RATE];
const OF_A_MISSING_FIELD: &[Alert] =
    &[alert("SordinoRequiredFieldMissing", 1, 2), alert("SordinoAlwaysFiring", 50, 2)];
const OF_AN_ANOMALY: &[Alert] = &[alert("SordinoAlwaysFiring", 95, 2), ANOMALY_RATE];
const BYPASSED: &[Alert] = &[alert("SordinoBypassed", 0, 15)];
const BYPASS_ADVICE: &str = "If the app has traffic, callers go around sordino. Check that the \
    Service's targetPort leads to ports.proxy, and that no caller dials the app's port itself.";

impl Condition {
    pub fn definition(self) -> Definition {
        let of = |severity| {
            move |headline, advice, alerts| Definition { severity, headline, advice, alerts }
        };
        let (critical, warning) = (of(Severity::Critical), of(Severity::Warning));
        match self {
            Self::Stalled => critical(
                "A worker of sordino is stalled",
                "The liveness probe restarts it. Check whether the container is short of CPU.",
                &[],
            ),
            Self::ServiceDown => critical(
                "The service is down",
                "The service refuses connections, and so does sordino. Check that its container \
                 is running, and that it listens where upstream.url says.",
                const { &[alert("SordinoUpstreamDown", 0, 2)] },
            ),
            Self::ServiceHangs => critical(
                "The service is failing",
                "The service takes requests and answers none. Check whether it is out of CPU or \
                 workers, or waits for something that it depends on.",
                &[],
            ),
            Self::ServiceFailing => critical(
                "The service is failing",
                "Read its own log, and the upstream_error lines in sordino's. If edited requests \
                 fail more often than unedited ones, the safeguard suspends the edits.",
                &[],
            ),
            Self::Overloaded => critical(
                "sordino is overloaded, and answers 503",
                "If the service is slow, requests pile up here, so look at its latency first. \
                 Otherwise add pods, or raise the limit that is named, with the container's memory.",
                const { &[alert("SordinoOverloaded", 1, 2)] },
            ),
            Self::ServiceRefusing => critical(
                "The service refuses most requests",
                "Read its own log. For 404 or 405, a release has moved its paths, or upstream.url \
                 leads to another program. For 401 or 403, the callers' credentials have changed, \
                 or it admits only localhost; see upstream.source.",
                &[],
            ),
            Self::JudgingNothing => critical(
                "sordino is judging nothing",
                "No POST is judged, so the service's guard sees them all.",
                const { &[alert("SordinoJudgingNothing", 0, 5)] },
            ),
            Self::MissingPosteriors => critical(
                "Posteriors are missing in",
                "Likely an outage: this learned variant's callers have lost their state. Check \
                 the store that they read posteriors from.",
                OF_LOST_STATE,
            ),
            Self::ResetPosteriors => critical(
                "Posteriors are back at the prior in",
                "Likely an outage: the callers send the prior for every action, as they do when \
                 their store is lost. Check that store, unless the experiment has only just begun.",
                OF_LOST_STATE,
            ),
            Self::MissingField => critical(
                "A required field is missing in",
                "These callers no longer send a field that the config requires. If it has a default, the \
                 service stays quiet and decides by that. Look for a release of these callers.",
                OF_A_MISSING_FIELD,
            ),
            Self::InvalidPosteriors => warning(
                "Posteriors have invalid values in",
                "The callers send values that decision.entry does not allow. Look for a release of \
                 the callers, or of the job that computes the posteriors.",
                OF_AN_ANOMALY,
            ),
            Self::StalePosteriors => warning(
                "Posteriors are stale in",
                "The posteriors are older than max_age. Check the job that updates them, and any \
                 cache between it and the callers.",
                OF_AN_ANOMALY,
            ),
            Self::MalformedPosteriors => warning(
                "Posteriors are malformed in",
                "The callers send posteriors in another form than decision.shape and \
                 decision.fields.posteriors describe. Run one body through `sordino explain`.",
                OF_AN_ANOMALY,
            ),
            Self::PartialPosteriors => warning(
                "Posteriors lack an action in",
                "The callers and decision.actions disagree on the actions, as happens while one is \
                 added or retired. Compare them; list it under optional_actions during a rollout.",
                OF_AN_ANOMALY,
            ),
            Self::UnknownAction => warning(
                "Posteriors name an unknown action in",
                "The callers name an action that the config lacks: a new one, which belongs in \
                 optional_actions first, or a mistyped one.",
                OF_AN_ANOMALY,
            ),
            Self::UnexpectedPosteriors => warning(
                "Posteriors are sent to the fixed variant",
                "The variant is configured as fixed, yet its callers send posteriors. It may have \
                 become learned; if it has not, they send state that nothing reads.",
                OF_AN_ANOMALY,
            ),
            Self::UnknownVariant => warning(
                "No rule matches",
                "A variant was launched without a rule in decision.variants, or \
                 decision.fields.variant does not name the field that callers use.",
                OF_AN_ANOMALY,
            ),
            Self::OutsidersRefused => warning(
                "sordino refuses callers from outside the cluster with 403",
                "The service would see them come from the pod's own address, and might give them \
                 its rights. If they are your load balancer, name its network in \
                 forwarded.trusted. If the service does not go by addresses, set outsiders to serve.",
                &[],
            ),
            Self::ForwardingHeadersDropped => warning(
                "sordino drops some callers' forwarding headers",
                "If that caller is your ingress, name its network in forwarded.trusted. Until then \
                 the service does not learn the client's address, or that it used HTTPS.",
                &[],
            ),
            Self::EditsSuspended => warning(
                "Edits are suspended for",
                SUSPENSION_ADVICE,
                const { &[alert("SordinoEditsSuspended", 0, 2)] },
            ),
            Self::EditsRefused => warning(
                "The service refuses some edits of",
                "Take a sample with `sordino record`, and `sordino replay --against` shows the \
                 service's answer.",
                &[],
            ),
            Self::EditedRequestsFailing => warning(
                "The service fails requests that sordino has edited",
                "Too few fail for the safeguard to suspend the edits, or unedited requests fail \
                 too. If those do not, set mode to observe, which brings the guard's cost back, \
                 and test the prior and the actions with `sordino replay --against`.",
                const { &[alert("SordinoEditedRequestsFailing", 1, 2)] },
            ),
            Self::UnlistedDecision => warning(
                "The service decides an action that the config lacks",
                "A release has probably added it. sordino does not fill it in, so the guard may \
                 warn again although its warnings count as avoided. Add it to decision.actions.",
                &[],
            ),
            Self::DecisionNotFound => warning(
                "No answer has the field that fields.decision names",
                "The safeguard counts each such answer as a failure, so it cannot see what an edit \
                 does, and no edit is verified. Compare fields.decision with one real answer.",
                &[],
            ),
            Self::ReloadFailed => warning(
                "The new config was refused",
                "Fix the file or roll it back. A pod that starts with it will not come up.",
                const { &[alert("SordinoReloadFailed", 0, 5)] },
            ),
            Self::UpstreamErrors => warning(
                "Some requests get no answer from the service",
                "Read the upstream_error log lines. For connect and timeout, the app is overloaded \
                 or has just stopped. For closed, it crashed, or upstream.idle_timeout is set \
                 above its keep-alive time-out.",
                const { &[alert("SordinoUpstreamErrors", 1, 2)] },
            ),
            Self::ServerErrors => warning(
                "The service fails some requests",
                "The service answers with 5xx. Read its own log.",
                &[],
            ),
            Self::Uninspected => warning(
                "Decision requests are forwarded uninspected",
                "The service's own guard sees these. For too_large raise limits.max_body_bytes, \
                 and for buffer_full limits.max_buffered_bytes with the memory limit. Any other \
                 reason is in what a caller sends.",
                const { &[alert("SordinoUninspectedShare", 5, 15)] },
            ),
            Self::GuardFiring => warning(
                "The service's guard still fires",
                "If a variant has warnings that remain, its rule lets them through. If none has, \
                 callers go around sordino, or the config's fields or actions are not the \
                 service's. Test them with `sordino replay --against` and `--guard-metric`.",
                const { &[alert("SordinoGuardStillFiring", 0, 10)] },
            ),
            Self::GuardUnread => warning(
                "The guard's counter cannot be read",
                "So this page cannot tell whether the guard is quiet. In the chart, \
                 prometheusRule.guardUrl names the service's metrics.",
                &[],
            ),
            Self::RestartRequired => warning(
                "A change of the config waits for a restart",
                "Restart the pods, as with `kubectl rollout restart`, or take the change back.",
                &[],
            ),
            Self::Draining => warning(
                "sordino is draining",
                "It serves on, and tells callers to reconnect elsewhere. That is usual while a pod \
                 ends. If this one is not ending, `sordino drain` was run, and only a restart of \
                 the container undoes that.",
                &[],
            ),
            Self::NotScraped => warning(
                "Nobody scrapes sordino's metrics",
                "So no other alert can fire for this pod. Check that a PodMonitor selects it, and \
                 that no NetworkPolicy keeps Prometheus from the admin port.",
                const { &[alert("SordinoNotScraped", 0, 10)] },
            ),
            Self::SpansLost => warning(
                "Spans are being lost",
                "Requests are not affected, but a logged trace id leads nowhere. Check the \
                 collector, tracing.endpoint and tracing.protocol.",
                &[],
            ),
            Self::ConfigWarning => warning(
                "The config is probably wrong",
                "Mend the file. `sordino check` shows the same warnings.",
                &[],
            ),
            Self::NoRequests => {
                warning("No request has reached sordino yet", BYPASS_ADVICE, BYPASSED)
            }
            Self::Bypassed => {
                warning("Some pods get no requests, while others do", BYPASS_ADVICE, BYPASSED)
            }
            Self::Unanswered => critical(
                "No status could be read",
                "Nothing is known of these. Look at a pod with `kubectl describe pod`.",
                &[],
            ),
            Self::ConfigsDiffer => warning(
                "The pods' configs differ",
                "That is usual during a rollout. If none is under way, one is stuck, or a pod has \
                 not reloaded.",
                &[],
            ),
        }
    }

    /// A name from another release's document sorts last.
    pub fn rank(name: &str) -> usize {
        let position = Self::VARIANTS.iter().position(|&it| <&str>::from(it) == name);
        position.unwrap_or(Self::VARIANTS.len())
    }
}

impl From<Anomaly> for Condition {
    fn from(kind: Anomaly) -> Self {
        match kind {
            Anomaly::MissingPosteriors => Self::MissingPosteriors,
            Anomaly::ResetPosteriors => Self::ResetPosteriors,
            Anomaly::MissingField => Self::MissingField,
            Anomaly::InvalidPosteriors => Self::InvalidPosteriors,
            Anomaly::StalePosteriors => Self::StalePosteriors,
            Anomaly::MalformedPosteriors => Self::MalformedPosteriors,
            Anomaly::PartialPosteriors => Self::PartialPosteriors,
            Anomaly::UnknownAction => Self::UnknownAction,
            Anomaly::UnexpectedPosteriors => Self::UnexpectedPosteriors,
            Anomaly::UnknownVariant => Self::UnknownVariant,
        }
    }
}

/// The advice for an anomaly, with what becomes of its requests.
pub(super) fn likely_cause(kind: Anomaly, is_refused: bool) -> String {
    let fate = match kind {
        _ if is_refused => {
            " Callers are being refused, because the rule's treatment is reject; with `mode: \
             observe` on the rule, the service would answer them."
        }
        Anomaly::MissingPosteriors => " Meanwhile the service is deciding without it.",
        _ => "",
    };
    [Condition::from(kind).definition().advice, fate].concat()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    #[test]
    fn lost_state_is_called_an_outage_and_never_silenced() {
        let cause = likely_cause(Anomaly::MissingPosteriors, false);
        assert!(cause.contains("outage"));
        assert!(["ignore", "fixed", "silence", "fill"].iter().all(|word| !cause.contains(word)));
    }

    #[test]
    fn each_of_the_charts_alerts_is_a_condition_with_the_same_share_and_wait() {
        let files = concat!(
            include_str!("../../charts/sordino/files/alerts.yaml"),
            include_str!("../../charts/sordino/files/guard-alert.yaml")
        );
        let rules: Value = serde_saphyr::from_str(files).unwrap();
        let rules = rules["groups"][0]["rules"].as_array().unwrap();
        let mut defined = BTreeSet::new();
        for alert in Condition::VARIANTS.iter().flat_map(|it| it.definition().alerts) {
            let rule = rules.iter().find(|rule| rule["alert"] == alert.name).unwrap();
            assert_eq!(rule["for"], format!("{}m", alert.minutes), "{}", alert.name);
            let share = format!(" {}\n", alert.percent as f64 / 100.0);
            assert!(
                alert.percent == 0 || rule["expr"].as_str().unwrap().contains(&share),
                "{rule}"
            );
            defined.insert(alert.name);
        }
        assert_eq!(defined.len(), rules.len());
    }
}
