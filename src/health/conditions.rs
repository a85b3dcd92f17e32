//! Everything that can be wrong, each defined once: its name, how grave it is, what to do about
//! it, and the chart's alerts that stand for it.
//!
//! The status page and `sordino status` show these words, and have none of their own.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};

use crate::decision::policy::Anomaly;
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
    /// The pod is starting or stopping, as in any rollout.
    Info,
}

/// In the order in which those of one severity are shown.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr, VariantArray,
)]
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
    UnlistedDecision,
    DecisionNotFound,
    ReloadFailed,
    UnknownVariant,
    UpstreamErrors,
    ServerErrors,
    OtherPathsFailing,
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

/// A condition that is going on, and so may explain others.
#[derive(Debug, Clone, Copy)]
pub struct Ongoing {
    pub condition: Condition,
    pub began: SystemTime,
}

pub struct Definition {
    pub severity: Severity,
    /// If the condition is about a variant, its name follows these two.
    pub headline: &'static str,
    pub past: &'static str,
    pub advice: &'static str,
    /// Their names in `charts/sordino/files/alerts.yaml`.
    pub alerts: &'static [&'static str],
}

const ANOMALY_ALERTS: &[&str] = &["SordinoAlwaysFiring", "SordinoAnomalyRate"];
const BYPASS_ADVICE: &str = "If the app has traffic, its callers go around sordino. Check that the \
    Service's `targetPort` leads to `ports.proxy`, and that no caller dials the app's own port.";

impl Condition {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Gives nothing for a name from another release.
    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    pub fn is_of_the_service(self) -> bool {
        matches!(
            self,
            Self::ServiceDown
                | Self::ServiceHangs
                | Self::ServiceFailing
                | Self::ServiceRefusing
                | Self::UpstreamErrors
                | Self::ServerErrors
                | Self::OtherPathsFailing
        )
    }

    /// Whether `other` is to be expected while this holds, and so is no problem of its own.
    pub fn explains(self, other: Self) -> bool {
        match self {
            Self::ServiceDown => other == Self::ServiceHangs || Self::ServiceHangs.explains(other),
            Self::ServiceHangs => {
                matches!(other, Self::ServiceFailing | Self::Overloaded | Self::NoRequests)
                    || Self::ServiceFailing.explains(other)
            }
            Self::ServiceFailing => {
                matches!(other, Self::UpstreamErrors | Self::ServerErrors | Self::OtherPathsFailing)
                    || Self::ServiceRefusing.explains(other)
            }
            Self::ServiceRefusing => matches!(other, Self::EditsRefused | Self::GuardUnread),
            Self::JudgingNothing => matches!(other, Self::Uninspected | Self::GuardFiring),
            _ => false,
        }
    }

    pub fn definition(self) -> Definition {
        use Severity::{Critical, Warning};
        match self {
            Self::Stalled => Definition {
                severity: Critical,
                headline: "A worker of sordino is stalled",
                past: "a worker of sordino was stalled",
                advice: "The liveness probe will restart sordino. Check whether its container is \
                    short of CPU.",
                alerts: &[],
            },
            Self::ServiceDown => Definition {
                severity: Critical,
                headline: "The service is down",
                past: "the service was down",
                advice: "The service refuses connections, so sordino refuses them too. Check that \
                    its container is running, and that it listens where `upstream.url` says.",
                alerts: &["SordinoUpstreamDown"],
            },
            Self::ServiceHangs => Definition {
                severity: Critical,
                headline: "The service is not answering",
                past: "the service was not answering",
                advice: "The service takes requests and answers none. Check whether it is out of \
                    CPU or workers, or waits for something that it depends on.",
                alerts: &[],
            },
            Self::ServiceFailing => Definition {
                severity: Critical,
                headline: "The service is failing",
                past: "the service was failing",
                advice: "Read its own log, and the `upstream_error` lines in sordino's.",
                alerts: &["SordinoServiceFailing"],
            },
            Self::Overloaded => Definition {
                severity: Critical,
                headline: "sordino is overloaded, and answers 503",
                past: "sordino was overloaded",
                advice: "If the service is slow, requests pile up here, so look at its latency \
                    first. Otherwise add pods, or raise the limit that is named, together with \
                    the container's memory.",
                alerts: &["SordinoOverloaded"],
            },
            Self::ServiceRefusing => Definition {
                severity: Critical,
                headline: "The service refuses most requests",
                past: "the service refused most requests",
                advice: "Read its own log. For 404 or 405, a release has moved its paths, or \
                    `upstream.url` leads to another program. For 401 or 403, the callers' \
                    credentials have changed, or it admits only localhost; see `upstream.source`.",
                alerts: &["SordinoServiceFailing"],
            },
            Self::JudgingNothing => Definition {
                severity: Critical,
                headline: "sordino is judging nothing",
                past: "sordino was judging nothing",
                advice: "No POST is judged, so the service's guard sees them all.",
                alerts: &["SordinoJudgingNothing"],
            },
            Self::MissingPosteriors => Definition {
                severity: Critical,
                headline: "Posteriors are missing in",
                past: "posteriors were missing in",
                advice: "Likely an outage: this learned variant's callers have lost their state. \
                    Check the store that they read posteriors from.",
                alerts: ANOMALY_ALERTS,
            },
            Self::ResetPosteriors => Definition {
                severity: Critical,
                headline: "Posteriors are back at the prior in",
                past: "posteriors were back at the prior in",
                advice: "Likely an outage: the callers send the prior for every action, as they do \
                    when their store is lost. Check that store, unless the experiment has only \
                    just begun.",
                alerts: ANOMALY_ALERTS,
            },
            Self::MissingField => Definition {
                severity: Critical,
                headline: "A required field is missing in",
                past: "a required field was missing in",
                advice: "Look for a release of these callers. If the field has a default, the \
                    service now decides by that, and does not complain.",
                alerts: &["SordinoRequiredFieldMissing", "SordinoAlwaysFiring"],
            },
            Self::InvalidPosteriors => Definition {
                severity: Warning,
                headline: "Posteriors have invalid values in",
                past: "posteriors had invalid values in",
                advice: "The callers send values that the route's `entry` does not allow. Look for \
                    a release of the callers, or of the job that computes the posteriors.",
                alerts: ANOMALY_ALERTS,
            },
            Self::StalePosteriors => Definition {
                severity: Warning,
                headline: "Posteriors are stale in",
                past: "posteriors were stale in",
                advice: "The posteriors are older than `max_age`. Check the job that updates them, \
                    and any cache between it and the callers.",
                alerts: ANOMALY_ALERTS,
            },
            Self::MalformedPosteriors => Definition {
                severity: Warning,
                headline: "Posteriors are malformed in",
                past: "posteriors were malformed in",
                advice: "The callers send posteriors in a form that the route's `shape` and \
                    `fields` do not describe. Run one body through `sordino explain`.",
                alerts: ANOMALY_ALERTS,
            },
            Self::PartialPosteriors => Definition {
                severity: Warning,
                headline: "Posteriors lack an action in",
                past: "posteriors lacked an action in",
                advice: "The callers and the route's `actions` disagree, as happens while an \
                    action is added or retired. During such a rollout, list it under \
                    `optional_actions`.",
                alerts: ANOMALY_ALERTS,
            },
            Self::UnknownAction => Definition {
                severity: Warning,
                headline: "Posteriors name an unknown action in",
                past: "posteriors named an unknown action in",
                advice: "The callers name an action that the config lacks. If it is new, add it to \
                    `optional_actions`. Otherwise a caller has mistyped it.",
                alerts: ANOMALY_ALERTS,
            },
            Self::UnexpectedPosteriors => Definition {
                severity: Warning,
                headline: "Posteriors are sent to the fixed variant",
                past: "posteriors were sent to the fixed variant",
                advice: "If the variant has become learned, change its rule. If it has not, its \
                    callers send state that nothing reads.",
                alerts: ANOMALY_ALERTS,
            },
            Self::UnknownVariant => Definition {
                severity: Warning,
                headline: "No rule matches",
                past: "no rule matched",
                advice: "If the variant is new, give it a rule under `variants`. If it has no name, \
                    check that `fields.variant` is the field that the callers send.",
                alerts: ANOMALY_ALERTS,
            },
            Self::OutsidersRefused => Definition {
                severity: Warning,
                headline: "sordino refuses callers from outside the cluster with 403",
                past: "sordino refused callers from outside the cluster",
                advice: "The service would take them for the pod itself, and might let them in. If \
                    they come from your load balancer, add its network to `forwarded.trusted`. If \
                    the service does not check addresses, set `outsiders: serve`.",
                alerts: &[],
            },
            Self::ForwardingHeadersDropped => Definition {
                severity: Warning,
                headline: "sordino drops some callers' forwarding headers",
                past: "sordino dropped some callers' forwarding headers",
                advice: "If that caller is your ingress, add its network to `forwarded.trusted`. \
                    Until then the service does not learn the client's address, or that it used \
                    HTTPS.",
                alerts: &[],
            },
            Self::EditsSuspended => Definition {
                severity: Warning,
                headline: "Edits are suspended for",
                past: "edits were suspended for",
                advice: SUSPENSION_ADVICE,
                alerts: &["SordinoEditsSuspended"],
            },
            Self::EditsRefused => Definition {
                severity: Warning,
                headline: "The service refuses some edits of",
                past: "the service refused some edits of",
                advice: "Callers are served, because sordino sends their own request again. To see \
                    why the edit is refused, take a sample with `sordino record`, and run `sordino \
                    replay --against` on it.",
                alerts: &[],
            },
            Self::UnlistedDecision => Definition {
                severity: Warning,
                headline: "The service decides an action that the config lacks",
                past: "the service decided an action that the config lacked",
                advice: "A release has probably added it. Add it to the route's `actions`. Until \
                    then sordino does not fill it in, so the guard may warn again although its \
                    warnings are counted as avoided.",
                alerts: &[],
            },
            Self::DecisionNotFound => Definition {
                severity: Warning,
                headline: "No answer has the field that fields.decision names",
                past: "no answer had the field that fields.decision names",
                advice: "Compare `fields.decision` with one real answer. Until it is right, every \
                    answer counts as a failure, so sordino cannot tell what an edit does, and \
                    verifies none.",
                alerts: &[],
            },
            Self::ReloadFailed => Definition {
                severity: Warning,
                headline: "The new config was refused",
                past: "the config file was not valid",
                advice: "Fix the file or roll it back. A pod that starts with it will not come up.",
                alerts: &["SordinoReloadFailed"],
            },
            Self::UpstreamErrors => Definition {
                severity: Warning,
                headline: "Some requests get no answer from the service",
                past: "some requests got no answer from the service",
                advice: "Read the `upstream_error` lines in sordino's log. For `connect` and \
                    `timeout`, the app is overloaded or has just stopped. For `closed`, it crashed, \
                    or `upstream.idle_timeout` is longer than its keep-alive time-out.",
                alerts: &["SordinoUpstreamErrors"],
            },
            Self::ServerErrors => Definition {
                severity: Warning,
                headline: "The service fails some requests",
                past: "the service failed some requests",
                advice: "Read its own log.",
                alerts: &["SordinoServerErrors"],
            },
            Self::OtherPathsFailing => Definition {
                severity: Warning,
                headline: "The service fails requests that sordino only forwards",
                past: "the service failed requests that sordino only forwards",
                advice: "Read its own log. sordino has not inspected or edited these requests.",
                alerts: &[],
            },
            Self::Uninspected => Definition {
                severity: Warning,
                headline: "Decision requests are forwarded uninspected",
                past: "decision requests were forwarded uninspected",
                advice: "The service's own guard sees these. For `too_large`, raise \
                    `limits.max_body_bytes`. For `buffer_full`, raise `limits.max_buffered_bytes` \
                    and the memory limit. For any other reason, look at what the caller sends.",
                alerts: &["SordinoUninspectedShare"],
            },
            Self::GuardFiring => Definition {
                severity: Warning,
                headline: "The service's guard still fires",
                past: "the service's guard was still firing",
                advice: "If the page shows a variant whose warnings remain, its rule lets them \
                    through. Otherwise callers go around sordino, or the config's fields or actions \
                    are not the service's. Test them with `sordino replay --against` and \
                    `--guard-metric`.",
                alerts: &["SordinoGuardStillFiring"],
            },
            Self::GuardUnread => Definition {
                severity: Warning,
                headline: "The guard's counter cannot be read",
                past: "the guard's counter could not be read",
                advice: "Check that `prometheusRule.guardUrl` leads to the service's metrics. Until \
                    then sordino cannot tell whether the guard is quiet.",
                alerts: &[],
            },
            Self::RestartRequired => Definition {
                severity: Warning,
                headline: "A change of the config waits for a restart",
                past: "a change of the config waited for a restart",
                advice: "Restart the pods, as with `kubectl rollout restart`, or take the change \
                    back.",
                alerts: &[],
            },
            Self::Draining => Definition {
                severity: Warning,
                headline: "sordino is draining",
                past: "sordino was draining",
                advice: "Nothing, if the pod is stopping: sordino still serves, and tells callers \
                    to reconnect elsewhere. If the pod is not stopping, someone ran `sordino \
                    drain`, and only a restart of the container undoes that.",
                alerts: &[],
            },
            Self::NotScraped => Definition {
                severity: Warning,
                headline: "Nobody scrapes sordino's metrics",
                past: "nobody scraped sordino's metrics",
                advice: "Check that a PodMonitor selects this pod, and that no NetworkPolicy keeps \
                    Prometheus from the admin port. Until then no other alert can fire for it.",
                alerts: &["SordinoNotScraped"],
            },
            Self::SpansLost => Definition {
                severity: Warning,
                headline: "Spans are being lost",
                past: "spans were being lost",
                advice: "Check the collector, `tracing.endpoint` and `tracing.protocol`. Requests \
                    are not affected, but a logged trace id leads nowhere.",
                alerts: &[],
            },
            Self::ConfigWarning => Definition {
                severity: Warning,
                headline: "The config is probably wrong",
                past: "the config had warnings",
                advice: "Fix the file. `sordino check` shows the same warnings.",
                alerts: &[],
            },
            Self::NoRequests => Definition {
                severity: Warning,
                headline: "No request has reached sordino yet",
                past: "no request had reached sordino",
                advice: BYPASS_ADVICE,
                alerts: &["SordinoBypassed"],
            },
            Self::Bypassed => Definition {
                severity: Warning,
                headline: "Some pods get no requests, while others do",
                past: "some pods got no requests",
                advice: BYPASS_ADVICE,
                alerts: &["SordinoBypassed"],
            },
            Self::Unanswered => Definition {
                severity: Critical,
                headline: "No status could be read",
                past: "no status could be read",
                advice: "Their state is unknown. Look at one with `kubectl describe pod`.",
                alerts: &[],
            },
            Self::ConfigsDiffer => Definition {
                severity: Warning,
                headline: "The pods' configs differ",
                past: "the pods' configs differed",
                advice: "Nothing, if a rollout is under way. Otherwise a rollout is stuck, or a pod \
                    has not reloaded its config.",
                alerts: &[],
            },
        }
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    #[test]
    fn lost_state_is_called_an_outage_and_never_silenced() {
        let cause = Condition::MissingPosteriors.definition().advice;
        assert!(cause.contains("outage"));
        assert!(["ignore", "fixed", "silence", "fill"].iter().all(|word| !cause.contains(word)));
    }

    #[test]
    fn the_conditions_name_exactly_the_charts_alerts() {
        let files = concat!(
            include_str!("../../charts/sordino/files/alerts.yaml"),
            include_str!("../../charts/sordino/files/guard-alert.yaml")
        );
        let rules: Value = serde_saphyr::from_str(files).unwrap();
        let rules = rules["groups"][0]["rules"].as_array().unwrap();
        let in_chart: BTreeSet<_> = rules.iter().map(|it| it["alert"].as_str().unwrap()).collect();
        let named = Condition::VARIANTS.iter().flat_map(|it| it.definition().alerts).copied();
        assert_eq!(named.collect::<BTreeSet<_>>(), in_chart);
    }
}
