//! What the verdicts of one request come to, taken together.

use crate::decision::policy::{Policy, State, Treatment, Verdict};

#[derive(Debug, Clone, Copy)]
pub struct Judgement {
    pub policy: Common<Policy>,
    pub state: Common<State>,
    pub treatment: Common<Treatment>,
    /// Whether any item's treatment is carried out.
    pub is_enforced: bool,
    /// The furthest that any such treatment goes, or would go if there is none. An edit of a named
    /// field counts as a fill.
    pub furthest: Treatment,
}

/// A value that the items of a batch may differ in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Common<T> {
    All(T),
    Mixed,
}

impl<T: PartialEq + Into<&'static str>> Common<T> {
    fn and(self, other: Self) -> Self {
        if self == other { self } else { Self::Mixed }
    }

    /// As headers and spans spell it.
    pub fn word(self) -> &'static str {
        match self {
            Self::All(value) => value.into(),
            Self::Mixed => "mixed",
        }
    }
}

impl Judgement {
    pub fn of<'v>(verdicts: impl Iterator<Item = &'v Verdict<'v>> + Clone) -> Option<Self> {
        let is_enforced = verdicts.clone().any(Verdict::is_enforced);
        let alone = |verdict: &Verdict<'_>| {
            // Beside enforced items, any other gets the headers and no more.
            let is_held_back = is_enforced && !verdict.is_enforced();
            let treatment = if is_held_back { Treatment::Annotate } else { verdict.treatment };
            Self {
                policy: Common::All(verdict.rule.policy),
                state: Common::All(verdict.state),
                treatment: Common::All(treatment),
                is_enforced,
                furthest: match treatment {
                    Treatment::Annotate if !is_held_back && verdict.edits() => Treatment::Fill,
                    _ => treatment,
                },
            }
        };
        verdicts.map(alone).reduce(|all, next| Self {
            policy: all.policy.and(next.policy),
            state: all.state.and(next.state),
            treatment: all.treatment.and(next.treatment),
            is_enforced,
            furthest: all.furthest.max(next.furthest),
        })
    }
}
