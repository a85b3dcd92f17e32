//! Judges the items that a codec finds in one body, and collects their verdicts.

use std::time::SystemTime;

use smallvec::SmallVec;

use crate::decision::codec::{CallerLookup, ItemJudge};
use crate::decision::policy::{
    Application, Facts, FieldEdits, FieldFacts, FieldSet, Plan, Rules, Treatment, Verdict,
};

/// A batch may have one long header and a thousand items.
const MAX_CALLER_BYTES: usize = 128;

/// A single request is a batch of one. An item that is no object has no verdict.
pub type Items<'r> = SmallVec<[Option<Verdict<'r>>; 1]>;

/// Why a request is judged.
#[derive(Debug, Clone, Copy)]
pub enum Purpose<'w> {
    /// To show what enforcing every rule would do.
    Preview,
    /// The same for a recorded request, whose entries have aged since.
    Replay,
    Serving {
        enforces: bool,
        /// Its span will name the caller.
        is_traced: bool,
        /// For each item, whether the safeguard holds its edit back. It is empty if none is held back.
        withheld: &'w [bool],
    },
}

/// What all the items of one request have in common.
pub struct Context<'p> {
    pub purpose: Purpose<'p>,
    pub is_signed: bool,
    /// Absent if no entry can be stale.
    pub now: Option<SystemTime>,
    /// The named fields that are headers or query parameters, and what the request has of them.
    pub head_fields: FieldSet,
    pub head_facts: FieldFacts,
}

pub struct Verdicts<'r, 'p> {
    rules: &'r Rules,
    context: Context<'p>,
    items: Items<'r>,
}

impl<'r, 'p> Verdicts<'r, 'p> {
    pub fn new(rules: &'r Rules, context: Context<'p>) -> Self {
        Self { rules, context, items: Items::new() }
    }

    pub fn into_items(self) -> Items<'r> {
        self.items
    }

    /// A batch has one head, so that is edited only if all its items ask for the same. Otherwise
    /// their verdicts lose those edits.
    pub fn agree_on_the_head(&mut self) -> FieldEdits {
        let Context { purpose, head_fields, .. } = self.context;
        if head_fields.is_empty() {
            return FieldEdits::default();
        }
        let of_item = |verdict: &Verdict<'_>| {
            if is_held_back(verdict, purpose) {
                FieldEdits::default()
            } else {
                verdict.fields.within(head_fields)
            }
        };
        let mut wishes = self.items.iter().flatten().map(of_item);
        let first = wishes.next().unwrap_or_default();
        if wishes.all(|wish| wish == first) {
            return first;
        }
        for verdict in self.items.iter_mut().flatten() {
            verdict.fields = verdict.fields.without(head_fields);
        }
        FieldEdits::default()
    }
}

fn is_held_back(verdict: &Verdict<'_>, purpose: Purpose<'_>) -> bool {
    matches!(purpose, Purpose::Serving { .. })
        && (verdict.rule.only_observes || verdict.application == Application::Withheld)
}

impl<'r> ItemJudge<'r> for Verdicts<'r, '_> {
    fn judge_item(&mut self, mut facts: Facts, caller: CallerLookup<'_>) -> (Plan<'r>, FieldEdits) {
        let Context { purpose, is_signed, now, head_fields, head_facts } = self.context;
        facts.fields |= head_facts;
        let (mut verdict, mut plan) = self.rules.judge(facts, is_signed, now);
        let mut needs_caller = true;
        if let Purpose::Serving { enforces, is_traced, withheld } = purpose {
            needs_caller = is_traced || !verdict.anomalies.is_empty();
            if !enforces || verdict.rule.only_observes {
                verdict.application = Application::Observed;
            } else if withheld.get(self.items.len()) == Some(&true) {
                verdict.application = Application::Withheld;
            }
        }
        let mut in_body = verdict.fields.without(head_fields);
        if is_held_back(&verdict, purpose) {
            plan = Plan::Keep;
            in_body = FieldEdits::default();
        }
        if needs_caller && let Some(mut caller) = caller() {
            caller.truncate(caller.floor_char_boundary(MAX_CALLER_BYTES));
            caller.shrink_to_fit();
            verdict.caller = Some(caller);
        }
        self.items.push(Some(verdict));
        (plan, in_body)
    }

    fn skip_item(&mut self) {
        self.items.push(None);
    }

    fn rows_joined(&mut self, rows: usize, plan: &Plan<'r>, fields: FieldEdits) {
        let first = self.items.len() - rows;
        // A rule that only observes goes on saying what it would do.
        for verdict in self.items[first..].iter_mut().flatten().filter(|it| !it.rule.only_observes)
        {
            if matches!(plan, Plan::Keep) && verdict.treatment.edits() {
                verdict.treatment = Treatment::Annotate;
            }
            if fields.is_empty() {
                verdict.fields = verdict.fields.within(self.context.head_fields);
            }
        }
    }
}
