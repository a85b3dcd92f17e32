//! Tells the paths at which a service learns from those at which it decides.
//!
//! Both kinds of request name their variant, but a reward that is replayed counts again.

/// These outweigh a word of a decision beside them, as in `decision_outcome`.
const SURELY_FEEDBACK: [&str; 3] = ["reward", "feedback", "outcome"];
/// These give way to a word of a decision beside them, as in `predict_click`.
const FEEDBACK: [&str; 11] = [
    "conversion",
    "click",
    "impression",
    "event",
    "observe",
    "observation",
    "update",
    "learn",
    "train",
    "activate",
    "report",
];
const DECISION: [&str; 10] = [
    "decide",
    "decision",
    "rank",
    "predict",
    "infer",
    "choose",
    "select",
    "pick",
    "score",
    "recommend",
];

/// The last segment that has a word of either kind settles it. Names in braces are no words.
pub fn looks_like_feedback(path: &str) -> bool {
    for segment in path.rsplit('/').filter(|segment| !segment.starts_with('{')) {
        let words = words(segment);
        let has = |list: &[&str]| {
            words.split(' ').any(|word| list.contains(&word.strip_suffix('s').unwrap_or(word)))
        };
        if has(&SURELY_FEEDBACK) {
            return true;
        }
        if has(&DECISION) {
            return false;
        }
        if has(&FEEDBACK) {
            return true;
        }
    }
    false
}

/// A segment's words in lower case, with spaces between them. `sendReward` and `send_reward`
/// both have `send` and `reward`.
fn words(segment: &str) -> String {
    let (mut words, mut follows_lower_case) = (String::new(), false);
    for c in segment.chars() {
        if c.is_ascii_uppercase() && follows_lower_case {
            words.push(' ');
        }
        follows_lower_case = c.is_ascii_lowercase();
        words.push(if c.is_ascii_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
    }
    words
}

#[test]
fn feedback_is_told_by_the_last_telling_word_of_a_path() {
    for feedback in [
        "/v1/reward",
        "/events/7/reward",
        "/rewards/7",
        "/a.Ranker/SendFeedback",
        "/decision-outcome",
    ] {
        assert!(looks_like_feedback(feedback), "{feedback}");
    }
    for decision in
        ["/v1/decide", "/events/choose", "/predict_click", "/v1/{event}", "/rewarded-ads", "/"]
    {
        assert!(!looks_like_feedback(decision), "{decision}");
    }
}
