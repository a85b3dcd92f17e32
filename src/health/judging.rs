//! Notices when sordino has routes and traffic, and yet judges nothing.

use serde::Serialize;

use super::conditions::Condition;
use super::detector::{Detector, Ending, Incident, Level, Rule, SHORT_WINDOW, Share, Tick};
use super::ended::{Ended, Journal};
use super::problem::Problem;
use super::words::{code, commonest_reason};
use crate::decision::policy::Uninspected;
use crate::numbers::counted;
use crate::telemetry::{Commonest, Totals, UninspectedCounts, timestamp};

/// The chart's alert has the same two floors: one for a pod that has never judged a request, and
/// one for five minutes without a judged request.
const LEAST_POSTS: u64 = 20;
const MANY_POSTS: u64 = 100;
/// A path may hold a token. One is named only if this many POSTs have it, and a fifth of them all.
const LEAST_POSTS_TO_NAME: u64 = 10;

/// The fields of a `judging_nothing` line, and that key of `/status.json`.
#[derive(Debug, Clone, Serialize)]
pub struct JudgingNothing {
    /// The POSTs that have come since the incident began.
    posts: u64,
    /// The commonest path that matched no route, if it is common; or else the commonest reason not
    /// to inspect.
    path: Option<String>,
    reason: Option<Uninspected>,
    cause: String,
    began: String,
}

/// Only POSTs that might have been decision requests count: those on a route that could not be
/// inspected, and those on other paths that the service accepted. A scanner's POSTs get a 404.
#[derive(Debug, Default)]
pub struct Judging {
    detector: Detector,
    /// These three are since a request was last judged.
    unmatched: u64,
    uninspected: UninspectedCounts,
    paths: Commonest,
    /// All requests of the seconds in which one was judged, with the other POSTs as the bad ones.
    usual: Share,
    is_logged: bool,
}

impl Judging {
    /// `paths` are those of this second's accepted POSTs that matched no route.
    pub fn sample(
        &mut self,
        tick: Tick,
        second: &Totals,
        paths: &Commonest,
        has_routes: bool,
        journal: &mut Journal,
    ) {
        let posts = second.accepted_unmatched_posts + second.all_uninspected();
        if second.judged > 0 || !has_routes {
            if let Some(incident) = self.detector.incident() {
                journal.add(self.ended(incident, Ending::Recovered));
            } else if has_routes {
                let other_posts = self.posts() + posts;
                self.usual += Share::new(other_posts, other_posts + second.judged);
            }
            *self = Self { usual: self.usual, ..Self::default() };
            return;
        }
        self.unmatched += second.accepted_unmatched_posts;
        for (sum, count) in self.uninspected.iter_mut().zip(second.uninspected) {
            *sum += count;
        }
        self.paths.merge(paths);
        let levels = self.levels();
        let over = self.detector.observe(Rule::new(&levels, 0.0), tick, Share::new(posts, posts));
        if let Some((incident, ending)) = over {
            journal.add(self.ended(&incident, ending));
            *self = Self { usual: self.usual, ..Self::default() };
        }
    }

    fn posts(&self) -> u64 {
        self.unmatched + self.uninspected.iter().sum::<u64>()
    }

    /// A service may get many other POSTs for each decision request, such as feedback. So a pod
    /// that has judged before waits until 20 decision requests should have been among them.
    fn levels(&self) -> [Level; 2] {
        let slow = Level::new(0.0, MANY_POSTS).lasting(240);
        let judged = self.usual.requests - self.usual.bad;
        if judged == 0 {
            return [Level::new(0.0, LEAST_POSTS), slow];
        }
        [Level::new(0.0, LEAST_POSTS * self.usual.requests / judged).lasting(SHORT_WINDOW), slow]
    }

    pub fn incident(&self) -> Option<&Incident> {
        self.detector.incident()
    }

    /// Gives nothing if most of the POSTs matched no route.
    fn commonest_reason(&self) -> Option<Uninspected> {
        if self.unmatched * 2 > self.posts() {
            return None;
        }
        commonest_reason(&self.uninspected)
    }

    fn common_path(&self) -> Option<String> {
        let commonest = self.paths.top().into_iter().next()?;
        let is_common = commonest.count >= LEAST_POSTS_TO_NAME.max(self.posts() / 5);
        if is_common && self.commonest_reason().is_none() {
            return Some(commonest.name.into());
        }
        None
    }

    pub fn finding(&self) -> Option<JudgingNothing> {
        let incident = self.incident()?;
        let (path, reason) = (self.common_path(), self.commonest_reason());
        let cause = match (reason, &path) {
            (Some(reason), _) => {
                format!("They are forwarded uninspected, because {}.", reason.describe())
            }
            (None, Some(_)) => {
                "They match no route. Compare the path with `paths` in the config.".into()
            }
            (None, None) => "They match no route, and no path is common. If the paths hold an id, \
                give `paths` a template such as /v1/{id}/decide."
                .into(),
        };
        Some(JudgingNothing {
            posts: incident.total.bad,
            path,
            reason,
            cause: format!("{} {cause}", Condition::JudgingNothing.definition().advice),
            began: timestamp(incident.began),
        })
    }

    fn figures(&self, incident: &Incident) -> Problem {
        let mut detail =
            format!("{} went through without being judged.", counted(incident.total.bad, "POST"));
        if let Some(path) = self.common_path() {
            detail += &format!(" The most common path is {}.", code(&path));
        } else if let Some(reason) = self.commonest_reason() {
            detail += &format!(" The most common reason is `{reason}`.");
        }
        Problem::new(Condition::JudgingNothing, detail).since(incident.began)
    }

    fn ended(&self, incident: &Incident, ending: Ending) -> Ended {
        Ended::of_incident(self.figures(incident), incident, ending)
    }

    pub fn problem(&self) -> Option<Problem> {
        Some(Problem { advice: self.finding()?.cause, ..self.figures(self.incident()?) })
    }

    /// `offer` says whether the log took the line.
    pub fn log(&mut self, offer: impl FnOnce(JudgingNothing) -> bool) {
        if !self.is_logged
            && let Some(finding) = self.finding()
        {
            self.is_logged = offer(finding);
        }
    }
}
