//! Judges the items that a codec finds in one body, and collects their verdicts.

use std::time::SystemTime;

use super::Occasion;
use super::inspection::Items;
use crate::codec::{CallerLookup, ItemJudge};
use crate::policy::{Application, Defaults, Facts, Plan, Rules, Treatment};

/// A batch may have one long header and a thousand items.
const MAX_CALLER_BYTES: usize = 128;

pub(super) struct Verdicts<'r, 'o> {
    rules: &'r Rules,
    occasion: Occasion<'o>,
    is_signed: bool,
    /// Absent if no entry can be stale.
    now: Option<SystemTime>,
    items: Items<'r>,
}

impl<'r, 'o> Verdicts<'r, 'o> {
    pub(super) fn new(
        rules: &'r Rules,
        occasion: Occasion<'o>,
        is_signed: bool,
        now: Option<SystemTime>,
    ) -> Self {
        Self { rules, occasion, is_signed, now, items: Items::new() }
    }

    pub(super) fn into_items(self) -> Items<'r> {
        self.items
    }
}

impl<'r> ItemJudge<'r> for Verdicts<'r, '_> {
    fn judge_item(&mut self, facts: Facts, caller: CallerLookup<'_>) -> (Plan<'r>, Defaults) {
        let (mut verdict, mut plan) = self.rules.judge(facts, self.is_signed, self.now);
        let mut defaults = verdict.defaults;
        let mut needs_caller = true;
        if let Occasion::Serving { enforces, is_traced, withheld } = self.occasion {
            needs_caller = is_traced || !verdict.anomalies.is_empty();
            if !enforces || verdict.rule.only_observes {
                verdict.application = Application::Observed;
            } else if withheld.get(self.items.len()) == Some(&true) {
                verdict.application = Application::Withheld;
            }
            if verdict.rule.only_observes || verdict.application == Application::Withheld {
                plan = Plan::Keep;
                defaults = Defaults::default();
            }
        }
        if needs_caller && let Some(mut caller) = caller() {
            caller.truncate(caller.floor_char_boundary(MAX_CALLER_BYTES));
            caller.shrink_to_fit();
            verdict.caller = Some(caller);
        }
        self.items.push(Some(verdict));
        (plan, defaults)
    }

    fn skip_item(&mut self) {
        self.items.push(None);
    }

    fn rows_joined(&mut self, rows: usize, plan: &Plan<'r>, defaults: Defaults) {
        let first = self.items.len() - rows;
        // A rule that only observes goes on saying what it would do.
        for verdict in self.items[first..].iter_mut().flatten().filter(|it| !it.rule.only_observes)
        {
            if matches!(plan, Plan::Keep) && verdict.treatment.edits() {
                verdict.treatment = Treatment::Annotate;
            }
            verdict.defaults = defaults;
        }
    }
}
