//! What each kind of anomaly means when nearly every request has it.

use crate::policy::Anomaly;

/// The worst kind has 0.
pub(super) fn mildness(kind: Anomaly) -> u8 {
    match kind {
        Anomaly::MissingPosteriors => 0,
        Anomaly::ResetPosteriors => 1,
        Anomaly::InvalidPosteriors => 2,
        Anomaly::StalePosteriors => 3,
        Anomaly::MalformedPosteriors => 4,
        Anomaly::PartialPosteriors => 5,
        Anomaly::UnknownAction => 6,
        Anomaly::UnexpectedPosteriors => 7,
        Anomaly::UnknownVariant => 8,
    }
}

pub(super) fn likely_cause(kind: Anomaly, is_refused: bool) -> String {
    let cause = match kind {
        Anomaly::MissingPosteriors if is_refused => {
            "Likely an outage: this learned variant's callers have lost their state. Check the \
             store that they read posteriors from."
        }
        Anomaly::MissingPosteriors => {
            "Likely an outage: this learned variant's callers have lost their state, and the \
             service is deciding without it. Check the store that they read posteriors from."
        }
        Anomaly::ResetPosteriors => {
            "Likely an outage: the callers send the prior for every action, as they do when their \
             store is lost. Check that store, unless the experiment has only just begun."
        }
        Anomaly::InvalidPosteriors => {
            "The callers send values that decision.entry does not allow. Look for a release of \
             the callers, or of the job that computes the posteriors."
        }
        Anomaly::StalePosteriors => {
            "The posteriors are older than max_age. Check the job that updates them, and any \
             cache between it and the callers."
        }
        Anomaly::PartialPosteriors => {
            "The callers and decision.actions disagree on the actions, as happens while one is \
             added or retired. Compare them; list it under optional_actions during a rollout."
        }
        Anomaly::UnexpectedPosteriors => {
            "The variant is configured as fixed, yet its callers send posteriors. It may have \
             become learned; if it has not, they send state that nothing reads."
        }
        Anomaly::MalformedPosteriors => {
            "The callers send posteriors in another form than decision.shape and \
             decision.fields.posteriors describe. Run one body through `sordino explain`."
        }
        Anomaly::UnknownVariant => {
            "A variant was launched without a rule in decision.variants, or \
             decision.fields.variant does not name the field that callers use."
        }
        Anomaly::UnknownAction => {
            "The callers name an action that the config lacks: a new one, which belongs in \
             optional_actions first, or a mistyped one."
        }
    };
    match is_refused {
        true => format!(
            "{cause} Callers are being refused, because the rule's treatment is reject; with \
             `mode: observe` on the rule, the service would answer them."
        ),
        false => cause.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_state_is_called_an_outage_and_never_silenced() {
        let cause = likely_cause(Anomaly::MissingPosteriors, false);
        assert!(cause.contains("outage"));
        assert!(["ignore", "fixed", "silence", "fill"].iter().all(|word| !cause.contains(word)));
    }
}
