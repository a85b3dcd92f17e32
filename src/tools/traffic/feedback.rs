//! Tells the paths at which a service learns from those at which it decides.
//!
//! Both kinds of request name their variant, but a reward that is replayed counts again.

/// The first three outweigh a word of a decision beside them, as in `decision_outcome`.
const FEEDBACK: [&str; 14] = [
    "reward",
    "feedback",
    "outcome",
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
    let kind = |segment: &str| {
        let words = words(segment);
        let has = |list: &[&str]| {
            words.split(' ').any(|word| list.contains(&word.strip_suffix('s').unwrap_or(word)))
        };
        if has(&DECISION) && !has(&FEEDBACK[..3]) {
            Some(false)
        } else {
            has(&FEEDBACK).then_some(true)
        }
    };
    path.rsplit('/').filter(|segment| !segment.starts_with('{')).find_map(kind).unwrap_or(false)
}

/// In lower case, between spaces: `sendReward` and `send_reward` both have `send` and `reward`.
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
