//! Notices when sordino has routes and traffic, and yet judges nothing.

use std::time::SystemTime;

use serde::Serialize;
use strum::VariantArray;

use super::conditions::Condition;
use super::problem::{Problem, code};
use super::samples::{LONG_WINDOW, Samples, Tick, WINDOW};
use crate::policy::Uninspected;
use crate::telemetry::{Commonest, Snapshot, UninspectedCounts, timestamp};

const MIN_POSTS: u64 = 20;
/// A path may hold a token. One is named only if this many POSTs have it, and a fifth of them all.
const MIN_POSTS_TO_NAME: u64 = 10;

#[derive(Debug, Clone, Serialize)]
pub struct JudgingNothing {
    /// In the window in which there last were enough.
    posts: u64,
    /// The commonest path that matched no route, if it is common; or else the commonest reason not
    /// to inspect.
    path: Option<String>,
    reason: Option<Uninspected>,
    cause: String,
    began: String,
}

/// One sample.
#[derive(Debug, Default)]
pub(super) struct Posts {
    /// Totals from the start.
    unmatched: u64,
    uninspected: UninspectedCounts,
    /// Of this second alone.
    judged: u64,
    paths: Commonest,
}

impl Posts {
    pub(super) fn of(counts: &Snapshot, judged: u64, paths: Commonest) -> Self {
        Self {
            unmatched: counts.unmatched_posts,
            uninspected: counts.all_uninspected(),
            judged,
            paths,
        }
    }

    fn total(&self) -> u64 {
        self.unmatched + self.uninspected.iter().sum::<u64>()
    }
}

#[derive(Debug, Default)]
pub(super) struct Tracker {
    samples: Samples<Posts>,
    /// When the first POST came since one was last judged.
    began: Option<SystemTime>,
    finding: Option<JudgingNothing>,
    is_logged: bool,
}

impl Tracker {
    /// Gives the start and the end of a finding that has ended. Only a judged request ends one.
    pub(super) fn sample(
        &mut self,
        tick: Tick,
        posts: Posts,
        has_routes: bool,
    ) -> Option<(SystemTime, SystemTime)> {
        let is_sound = posts.judged > 0 || !has_routes;
        self.samples.push(posts);
        if is_sound {
            self.is_logged = false;
            return self.began.take().zip(self.finding.take().map(|_| tick.start));
        }
        if self.newly_uninspected() > 0 {
            self.began.get_or_insert(tick.start);
        }
        // Slow traffic needs the long window, which is the alert's.
        let span = [WINDOW, LONG_WINDOW].into_iter().find(|&span| {
            let (then, now) = self.samples.ends(span);
            now.total() - then.total() >= MIN_POSTS
                && self.samples.within(span).all(|second| second.judged == 0)
        })?;
        let (then, now) = self.samples.ends(span);
        let posts = now.total() - then.total();
        let count = |&&reason: &&Uninspected| {
            now.uninspected[reason as usize] - then.uninspected[reason as usize]
        };
        let is_unmatched = (now.unmatched - then.unmatched) * 2 > posts;
        let reason =
            Uninspected::VARIANTS.iter().max_by_key(count).copied().filter(|_| !is_unmatched);
        let mut paths = Commonest::default();
        self.samples.within(span).for_each(|second| paths.merge(&second.paths));
        let is_common = |count| is_unmatched && count >= MIN_POSTS_TO_NAME.max(posts / 5);
        let path =
            paths.top().first().filter(|it| is_common(it.count)).map(|it| it.name.to_string());
        let cause = match reason {
            Some(reason) => {
                format!("They are forwarded uninspected, because {}.", reason.describe())
            }
            None if path.is_none() => {
                "They match no route, and no path is common. If the paths hold an id, \
                give `paths` a template such as /v1/{id}/decide."
                    .into()
            }
            None => "They match no route. Compare the path with `paths` in the config.".into(),
        };
        let cause = format!("{} {cause}", Condition::JudgingNothing.definition().advice);
        let began = timestamp(self.began.unwrap_or(tick.start));
        self.finding = Some(JudgingNothing { posts, path, reason, cause, began });
        None
    }

    pub(super) fn newly_uninspected(&self) -> u64 {
        self.samples.ago(0).total() - self.samples.ago(1).total()
    }

    pub(super) fn finding(&self) -> Option<JudgingNothing> {
        self.finding.clone()
    }

    pub(super) fn problem(&self) -> Option<Problem> {
        let JudgingNothing { path, reason, cause, began, .. } = self.finding()?;
        let path = path.map(|path| format!("The commonest path is {}.", code(&path)));
        let reason = reason.map(|reason| format!("The commonest reason is `{reason}`."));
        let problem = Problem::new(Condition::JudgingNothing, path.or(reason).unwrap_or_default());
        Some(Problem { began: Some(began), advice: cause, ..problem })
    }

    /// `offer` says whether the log took the line.
    pub(super) fn log(&mut self, offer: impl FnOnce(JudgingNothing) -> bool) {
        self.is_logged = self.is_logged || self.finding().is_some_and(offer);
    }
}
