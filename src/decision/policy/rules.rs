//! Which rule a variant falls under, and what that rule makes of a request.

use std::borrow::Cow;
use std::time::SystemTime;

use strum::VariantArray;

use super::{
    ActionSet, Actions, Anomalies, Anomaly, Application, Candidates, Checks, Entries, Facts,
    FieldEdits, Flaw, Given, Plan, Policy, Rule, State, Treatment, Verdict, required,
};

#[derive(Debug)]
pub struct Rules {
    pub actions: Actions,
    pub checks: Checks,
    /// In config order.
    rules: Vec<Rule>,
    exact: hashbrown::HashMap<String, usize>,
    /// Longest first.
    prefixes: Vec<(String, usize)>,
    unknown: Rule,
}

impl Rules {
    pub fn new(actions: Actions, rules: Vec<Rule>, unknown: Rule) -> Self {
        let mut exact = hashbrown::HashMap::new();
        let mut prefixes = Vec::new();
        for (index, rule) in rules.iter().enumerate() {
            match rule.prefix() {
                Some(prefix) => prefixes.push((prefix.to_owned(), index)),
                None => drop(exact.insert(rule.pattern.clone(), index)),
            }
        }
        prefixes.sort_by_key(|(prefix, _)| std::cmp::Reverse(prefix.len()));
        Self { actions, checks: Checks::default(), rules, exact, prefixes, unknown }
    }

    /// An exact name first, then the longest prefix, then the rule for unknown variants.
    pub fn find(&self, variant: Option<&str>) -> &Rule {
        let Some(variant) = variant else { return &self.unknown };
        if let Some(&index) = self.exact.get(variant) {
            return &self.rules[index];
        }
        match self.prefixes.iter().find(|(prefix, _)| variant.starts_with(prefix)) {
            Some(&(_, index)) => &self.rules[index],
            None => &self.unknown,
        }
    }

    /// Every rule in config order, and last the one for unknown variants.
    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().chain([&self.unknown])
    }

    /// Judges one request. A `signed` body is never edited. Without `now`, no entry is stale.
    pub fn judge(
        &self,
        facts: Facts,
        signed: bool,
        now: Option<SystemTime>,
    ) -> (Verdict<'_>, Plan<'_>) {
        let Facts { variant, segment, request_id, mut given, candidates, .. } = facts;
        let rule = self.find(variant.as_deref());
        let required = &*rule.required;
        let wanted = match &candidates {
            Some(own) => &own.all,
            None => required.indices(),
        };
        if rule.treatment == Treatment::Fill
            && would_add_a_second_spelling(
                &given,
                candidates.as_deref(),
                wanted,
                facts.has_other_spelling,
            )
        {
            given = Given::Malformed;
        }
        // Where no action is wanted, none is missing, and the guard has nothing to warn of.
        let is_moot = wanted.is_empty() && !matches!(given, Given::Malformed);
        let (flaws, is_prior) = match &mut given {
            Given::Entries(entries) => self.assess(entries, wanted, candidates.is_some(), now),
            _ => (Vec::new(), false),
        };
        let missing: Cow<'_, [usize]> = match (&given, candidates.as_ref()) {
            (Given::Malformed, _) => Vec::new().into(),
            (_, Some(own)) => own.lacking.clone().into(),
            (Given::Entries(entries), None) => required.lacking_in(entries).into(),
            (_, None) => required.indices().into(),
        };
        // A prior in place of real values would replace a learned policy's state.
        let mut may_overwrite = rule.policy != Policy::Fixed && facts.may_hold_zeros;
        let mut unknown_action = None;
        let state = match given {
            _ if is_moot => State::Complete,
            Given::Absent => State::Absent,
            Given::Empty => State::Empty,
            Given::Malformed => State::Malformed,
            Given::Entries(entries) => {
                if candidates.is_none() {
                    // An action that seems to be missing may be there under its number or its name.
                    may_overwrite = rule.policy != Policy::Fixed
                        && missing
                            .iter()
                            .any(|&index| entries.may_stand_for(self.actions.name(index)));
                    unknown_action = required.unknown_in(*entries, &self.actions);
                }
                if missing.is_empty() { State::Complete } else { State::Partial }
            }
        };
        let is_reset = rule.detects_reset && is_prior && state == State::Complete && !is_moot;
        let (missing_names, missing_unlisted) = match candidates {
            None => (required.joined(&missing, &self.actions), 0),
            Some(_) => {
                let (names, unlisted) = required::joined_candidates(&missing, &self.actions);
                (names.into(), unlisted)
            }
        };

        let (treatment, plan) = match rule.treatment {
            Treatment::Reject if state != State::Complete => (Treatment::Reject, Plan::Keep),
            _ if signed || state == State::Malformed => (Treatment::Annotate, Plan::Keep),
            Treatment::Fill if state != State::Complete && !may_overwrite && facts.can_fill => {
                (Treatment::Fill, Plan::Fill(missing))
            }
            Treatment::Strip
                if facts.has_posteriors_field
                    && !is_moot
                    && (rule.policy == Policy::Fixed || state == State::Empty) =>
            {
                (Treatment::Strip, Plan::Strip)
            }
            _ => (Treatment::Annotate, Plan::Keep),
        };
        let wanted_edits = if treatment == Treatment::Reject {
            FieldEdits::default()
        } else {
            rule.fields.edits_for(facts.fields)
        };
        let missing_fields = rule.fields.required & facts.fields.absent;
        let judged = if is_moot { None } else { Some(state) };
        let mut anomalies = Anomalies::of(rule.policy, judged, unknown_action.is_some());
        for flaw in &flaws {
            anomalies.insert(flaw.kind);
        }
        if is_reset {
            anomalies.insert(Anomaly::ResetPosteriors);
        }
        if !missing_fields.is_empty() {
            anomalies.insert(Anomaly::MissingField);
        }
        let verdict = Verdict {
            variant,
            segment,
            request_id,
            caller: None,
            rule,
            state,
            missing: missing_names,
            missing_unlisted,
            candidates: candidates.as_ref().map(|own| own.all.len()),
            unknown_action,
            flaws,
            anomalies: anomalies.without(rule.ignore),
            signed,
            treatment,
            fields: if signed { FieldEdits::default() } else { wanted_edits },
            needs_field_edits: !wanted_edits.is_empty(),
            missing_fields,
            application: Application::Enforced,
        };
        (verdict, plan)
    }

    /// Returns the flaws of the entries, and whether they all have the prior's numbers.
    ///
    /// If the request brings its own candidates, only their entries count. Otherwise those of all
    /// the actions in the config do.
    fn assess(
        &self,
        entries: &mut Entries,
        wanted: &[usize],
        are_own: bool,
        now: Option<SystemTime>,
    ) -> (Vec<Flaw<'_>>, bool) {
        let assessed = if are_own {
            let own: ActionSet = wanted.iter().copied().collect();
            entries.assessed.take(|action| own.contains(action))
        } else {
            entries.assessed.take(|action| action < self.actions.names().len())
        };
        let mut flaws = self.checks.flaws(&assessed, now, &self.actions);
        if let Some(action) = entries.first_null(wanted)
            && !flaws.iter().any(|flaw| flaw.kind == Anomaly::InvalidPosteriors)
        {
            let action = self.actions.name(action);
            flaws.push(Flaw { kind: Anomaly::InvalidPosteriors, action, key: "." });
        }
        (flaws, assessed.iter().all(|entry| entry.is_prior()))
    }

    /// The kinds of anomaly that a request under this rule can have.
    pub fn possible_anomalies(&self, rule: &Rule) -> Anomalies {
        let mut possible = Anomalies::default();
        for &state in State::VARIANTS {
            possible = possible.with(Anomalies::of(rule.policy, Some(state), true));
        }
        possible.insert(Anomaly::InvalidPosteriors);
        if self.checks.has_ages() {
            possible.insert(Anomaly::StalePosteriors);
        }
        if rule.detects_reset {
            possible.insert(Anomaly::ResetPosteriors);
        }
        if !rule.fields.required.is_empty() {
            possible.insert(Anomaly::MissingField);
        }
        possible.without(rule.ignore)
    }
}

/// Whether a fill would put a key beside one that the service may take for the same, and so replace
/// the caller's value. `has_other_spelling` is about the keys that lead to the posteriors.
fn would_add_a_second_spelling(
    given: &Given,
    candidates: Option<&Candidates>,
    wanted: &[usize],
    has_other_spelling: bool,
) -> bool {
    let Given::Entries(entries) = given else { return has_other_spelling && !wanted.is_empty() };
    if !has_other_spelling && entries.misspelled.is_unused() {
        return false;
    }
    let is_affected = |&action: &usize| has_other_spelling || entries.misspelled.contains(action);
    match candidates {
        Some(own) => own.lacking.iter().any(is_affected),
        None => wanted.iter().filter(|&&action| !entries.has(action)).any(is_affected),
    }
}
