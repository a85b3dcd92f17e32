//! The detector: it decides when something has been bad for long enough to tell, and when that ended.
//!
//! It is given one second's counts at a time, and does not know what they count. An incident begins
//! when some stretch of the last five minutes reaches one of the rule's levels. Looking at every
//! stretch, and not at one fixed window, lets a busy pod tell an outage within a second while a
//! quiet pod still collects its evidence over minutes. It also means that the page has a problem
//! whenever an alert with the same share and floor holds over its five minutes.
//!
//! An incident ends only on evidence: enough good requests that several more bad ones would have
//! come, had it gone on. If the requests stop, it ends without a claim that it has recovered.

use std::collections::VecDeque;
use std::ops::{Add, AddAssign, Sub};
use std::time::{Duration, SystemTime};

use serde::Serialize;

/// How far back the figures of the page look, in seconds.
pub const SHORT_WINDOW: u64 = 10;
/// How far back the detector and the chart's alerts look, in seconds.
pub const LONG_WINDOW: u64 = 300;

/// An incident is over once this many more bad requests were to be expected, and did not come.
const SEVERAL: u64 = 5;
/// With fewer than several bad requests their rate is unknown, so the end is not called any sooner.
const WAIT_AFTER_A_FEW: u64 = 60;
/// The recent figures of slow traffic reach back until they cover this many requests.
const ENOUGH_FOR_A_SHARE: u64 = 20;

/// One second of a pod's life. Lengths of time come from its number, so a step of the wall clock
/// changes only the times that are shown.
#[derive(Debug, Clone, Copy)]
pub struct Tick {
    pub number: u64,
    pub start: SystemTime,
    pub end: SystemTime,
}

impl Tick {
    pub fn first(now: SystemTime) -> Self {
        Self { number: 0, start: now, end: now }
    }

    pub fn next(self, now: SystemTime) -> Self {
        Self { number: self.number + 1, start: self.end, end: now }
    }
}

/// A number of requests, and how many of them were bad.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Share {
    pub bad: u64,
    pub requests: u64,
}

impl Share {
    /// The two are read from counters one after the other, so `bad` may be ahead of `requests`.
    pub fn new(bad: u64, requests: u64) -> Self {
        Self { bad, requests: requests.max(bad) }
    }

    pub fn fraction(self) -> f64 {
        self.bad as f64 / self.requests.max(1) as f64
    }
}

impl Add for Share {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bad: self.bad + other.bad, requests: self.requests + other.requests }
    }
}

impl AddAssign for Share {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Share {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self { bad: self.bad - earlier.bad, requests: self.requests - earlier.requests }
    }
}

/// How much is enough for an incident to begin.
#[derive(Debug, Clone, Copy)]
pub struct Level {
    /// The least fraction of the stretch's requests that are bad.
    pub share: f64,
    /// The least number of them.
    pub floor: u64,
    /// The least length of the stretch, from its first bad second to its last.
    pub seconds: u64,
}

impl Level {
    pub const fn new(share: f64, floor: u64) -> Self {
        Self { share, floor, seconds: 1 }
    }

    pub const fn lasting(self, seconds: u64) -> Self {
        Self { seconds, ..self }
    }

    fn is_reached(self, stretch: Share, seconds: u64) -> bool {
        stretch.bad >= self.floor && stretch.fraction() >= self.share && seconds >= self.seconds
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Rule<'l> {
    /// Any one of them begins an incident.
    pub levels: &'l [Level],
    /// A second keeps an incident going if at least this fraction of its requests is bad.
    pub continues_at: f64,
    /// An incident that gets no requests at all is kept for at least this many seconds.
    pub patience: u64,
}

impl<'l> Rule<'l> {
    pub const fn new(levels: &'l [Level], continues_at: f64) -> Self {
        Self { levels, continues_at, patience: LONG_WINDOW }
    }

    pub fn is_bad(self, second: Share) -> bool {
        second.bad > 0 && second.fraction() >= self.continues_at
    }

    fn lowest_share(self) -> f64 {
        self.levels.iter().map(|level| level.share).fold(1.0, f64::min)
    }
}

/// For what should never happen, so that one request is enough.
pub const ANY: Rule<'static> = Rule::new(&[Level::new(0.0, 1)], 0.0);

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Recovered,
    /// No more requests came, so nothing is known of a recovery.
    NoTraffic,
    /// It gave way to a graver problem, which explains it.
    Worsened,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Incident {
    pub began: SystemTime,
    /// The end of the latest bad second.
    pub last_bad: SystemTime,
    /// The requests from its first bad second to its latest.
    pub total: Share,
    /// The requests after the latest bad second, and the seconds since then.
    pub after: Share,
    pub seconds_after: u64,
    /// The requests of the last `recent_seconds`.
    pub recent: Share,
    pub recent_seconds: u64,
    /// The number of seconds that `total` covers.
    seconds: u64,
    seconds_without_requests: u64,
}

impl Incident {
    /// Whether it was there before something that began at `time`, and so is not just its onset.
    pub fn began_well_before(&self, time: SystemTime) -> bool {
        self.began + Duration::from_secs(SHORT_WINDOW) < time
    }

    fn add(&mut self, rule: Rule<'_>, tick: Tick, second: Share) {
        self.after += second;
        self.seconds_after += 1;
        if second.requests > 0 {
            self.seconds_without_requests = 0;
        } else {
            self.seconds_without_requests += 1;
        }
        if rule.is_bad(second) {
            self.total += std::mem::take(&mut self.after);
            self.seconds += std::mem::take(&mut self.seconds_after);
            self.last_bad = tick.end;
        }
    }

    fn ending(&self, rule: Rule<'_>) -> Option<Ending> {
        let share = self.total.fraction().max(rule.lowest_share());
        let has_evidence = self.after.requests as f64 * share >= SEVERAL as f64;
        let wait = if self.total.bad < SEVERAL { WAIT_AFTER_A_FEW } else { SHORT_WINDOW };
        if has_evidence && self.seconds_after >= wait {
            return Some(Ending::Recovered);
        }
        // Slow traffic has long pauses, so the wait is also as long as 20 requests used to take.
        let usual_pause = ENOUGH_FOR_A_SHARE * self.seconds / self.total.requests;
        if self.seconds_without_requests >= usual_pause.clamp(rule.patience, LONG_WINDOW) {
            return Some(Ending::NoTraffic);
        }
        // By now no alert counts its requests either.
        if self.seconds_after >= LONG_WINDOW {
            return Some(Ending::Recovered);
        }
        None
    }
}

/// The start of a stretch of time.
#[derive(Debug)]
struct Mark {
    tick: Tick,
    /// The totals before that second.
    before: Share,
}

/// It holds at most one mark for each second of the long window, and none while all is well.
#[derive(Debug, Default)]
pub struct Detector {
    totals: Share,
    /// Outside an incident, these are the seconds that had a bad request. During one, they are the
    /// seconds of its recent figures. The oldest is first.
    marks: VecDeque<Mark>,
    incident: Option<Incident>,
}

impl Detector {
    /// Takes in one second. Gives the incident that this has ended, if any.
    pub fn observe(
        &mut self,
        rule: Rule<'_>,
        tick: Tick,
        second: Share,
    ) -> Option<(Incident, Ending)> {
        if second.bad > 0 || (self.incident.is_some() && second.requests > 0) {
            self.marks.push_back(Mark { tick, before: self.totals });
        }
        self.totals += second;
        self.marks.pop_front_if(|oldest| tick.number - oldest.tick.number >= LONG_WINDOW);

        if let Some(incident) = &mut self.incident {
            incident.add(rule, tick, second);
            if let Some(ending) = incident.ending(rule) {
                return Some((self.reset()?, ending));
            }
            self.update_recent(tick);
        } else if second.bad > 0 {
            self.begin_if_bad_enough(rule, tick);
        }
        None
    }

    /// The incident that is going on.
    pub fn incident(&self) -> Option<&Incident> {
        self.incident.as_ref()
    }

    /// Forgets all evidence. Gives the incident that was going on.
    pub fn reset(&mut self) -> Option<Incident> {
        std::mem::take(self).incident
    }

    fn begin_if_bad_enough(&mut self, rule: Rule<'_>, now: Tick) {
        let stretch = |mark: &Mark| (self.totals - mark.before, now.number - mark.tick.number + 1);
        let is_bad_enough = |mark: &Mark| {
            let (share, seconds) = stretch(mark);
            rule.levels.iter().any(|level| level.is_reached(share, seconds))
        };
        let Some(first) = self.marks.iter().position(is_bad_enough) else { return };
        let (total, seconds) = stretch(&self.marks[first]);
        self.incident = Some(Incident {
            began: self.marks[first].tick.start,
            last_bad: now.end,
            total,
            after: Share::default(),
            seconds_after: 0,
            recent: total,
            recent_seconds: seconds,
            seconds,
            seconds_without_requests: 0,
        });
        self.marks.drain(..first);
    }

    fn update_recent(&mut self, now: Tick) {
        while let Some(next) = self.marks.get(1)
            && now.number - self.marks[0].tick.number >= SHORT_WINDOW
            && (self.totals - next.before).requests >= ENOUGH_FOR_A_SHARE
        {
            self.marks.pop_front();
        }
        if let (Some(incident), Some(oldest)) = (&mut self.incident, self.marks.front()) {
            incident.recent = self.totals - oldest.before;
            incident.recent_seconds = now.number - oldest.tick.number + 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    const HALF: Rule<'static> = Rule::new(&[Level::new(0.5, 5)], 0.25);

    #[derive(Debug, PartialEq)]
    struct Ended {
        from: u64,
        to: u64,
        total: Share,
        ending: Ending,
    }

    /// Plays steps of (seconds, bad requests a second, requests a second). Gives the incident that
    /// is going on after the last, and those that have ended.
    fn play(rule: Rule<'_>, steps: &[(u64, u64, u64)]) -> (Option<Incident>, Vec<Ended>) {
        let seconds = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap().as_secs();
        let (mut detector, mut tick) = (Detector::default(), Tick::first(UNIX_EPOCH));
        let mut ended = Vec::new();
        for &(length, bad, requests) in steps {
            for _ in 0..length {
                tick = tick.next(tick.end + Duration::from_secs(1));
                if let Some((it, ending)) = detector.observe(rule, tick, Share { bad, requests }) {
                    let (from, to) = (seconds(it.began), seconds(it.last_bad));
                    ended.push(Ended { from, to, total: it.total, ending });
                }
                assert!(detector.marks.len() as u64 <= LONG_WINDOW);
            }
        }
        (detector.incident, ended)
    }

    fn begins(rule: Rule<'_>, steps: &[(u64, u64, u64)]) -> bool {
        play(rule, steps).0.is_some()
    }

    #[test]
    fn an_incident_needs_both_its_share_and_its_floor() {
        assert!(begins(HALF, &[(1, 5, 10)]));
        assert!(!begins(HALF, &[(1, 4, 4), (600, 0, 0)]));
        assert!(!begins(HALF, &[(600, 49, 100)]));
    }

    #[test]
    fn earlier_good_traffic_does_not_delay_it() {
        assert!(begins(HALF, &[(300, 0, 1000), (1, 5, 5)]));
    }

    #[test]
    fn slow_traffic_has_five_minutes_to_reach_the_floor() {
        assert!(begins(HALF, &[(1, 1, 1), (73, 0, 0)].repeat(5)));
        assert!(!begins(HALF, &[(1, 1, 1), (74, 0, 0)].repeat(50)));
    }

    #[test]
    fn a_level_can_ask_for_a_length_of_time() {
        let rule = Rule::new(const { &[Level::new(0.5, 5).lasting(3)] }, 0.25);
        assert!(!begins(rule, &[(2, 100, 100), (60, 0, 0)]));
        assert!(begins(rule, &[(3, 2, 2)]));
    }

    #[test]
    fn it_ends_ten_seconds_after_its_last_bad_second_and_knows_its_times() {
        let outage = [(30, 0, 100), (20, 100, 100), (20, 30, 100)];
        assert!(begins(HALF, &[&outage[..], &[(9, 2, 100)]].concat()));
        let total = Share { bad: 2600, requests: 4000 };
        assert_eq!(
            play(HALF, &[&outage[..], &[(10, 2, 100)]].concat()),
            (None, vec![Ended { from: 30, to: 70, total, ending: Ending::Recovered }])
        );
    }

    #[test]
    fn rare_events_make_one_steady_incident() {
        let (incident, ended) = play(ANY, &[(1, 1, 5), (19, 0, 5)].repeat(100));
        assert_eq!((incident.unwrap().total.bad, ended), (100, vec![]));
    }

    #[test]
    fn without_requests_it_is_not_called_recovered() {
        assert!(begins(HALF, &[(2, 100, 100), (299, 0, 0)]));
        assert_eq!(play(HALF, &[(2, 100, 100), (300, 0, 0)]).1[0].ending, Ending::NoTraffic);

        let impatient = Rule { patience: SHORT_WINDOW, ..HALF };
        assert_eq!(play(impatient, &[(2, 100, 100), (10, 0, 0)]).1[0].ending, Ending::NoTraffic);
        let slow = [[(1, 1, 1), (2, 0, 0)].repeat(20), vec![(30, 0, 0)]].concat();
        assert!(begins(impatient, &slow), "slow traffic has long pauses");
    }

    #[test]
    fn the_recent_figures_cover_ten_seconds_or_twenty_requests() {
        let recent = |steps| play(HALF, steps).0.map(|it| (it.recent, it.recent_seconds));
        let busy = Share { bad: 600, requests: 1000 };
        assert_eq!(recent(&[(20, 100, 100), (10, 60, 100)]), Some((busy, 10)));
        assert_eq!(recent(&[(60, 1, 1)]), Some((Share { bad: 20, requests: 20 }, 20)));
    }
}
