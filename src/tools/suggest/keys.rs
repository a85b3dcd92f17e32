//! The keys of requests and entries: how many are looked at, and what their names suggest.

use jiter::JsonValue;

use crate::decision::policy::fold;

pub const MAX_ENTRY_KEYS: usize = 12;
pub const MAX_TEXT_BYTES: usize = 256;
const PARAMETERS: [&str; 10] =
    ["alpha", "beta", "mu", "sigma", "mean", "var", "precision", "success", "pulls", "reward"];
pub const ACTION_KEY_HINTS: [&str; 6] = ["action", "arm", "name", "key", "id", "type"];

pub fn is_parameter(key: &str) -> bool {
    PARAMETERS.iter().any(|word| key.starts_with(word))
}

pub fn members<'v, 'j>(
    value: &'v JsonValue<'j>,
) -> &'v [(std::borrow::Cow<'j, str>, JsonValue<'j>)] {
    if let JsonValue::Object(members) = value { members } else { &[] }
}

/// Whether a key reads like a count of events, whose neutral value is 0.
fn is_count(key: &str) -> bool {
    const STEMS: [&str; 17] = [
        "count",
        "pull",
        "trial",
        "success",
        "failure",
        "win",
        "loss",
        "total",
        "click",
        "impression",
        "visit",
        "play",
        "view",
        "conversion",
        "sum",
        "reward",
        "sample",
    ];
    key == "n"
        || key.starts_with("num")
        || STEMS.iter().any(|stem| {
            [key, singular(key)].iter().any(|key| key.ends_with(stem)) || key.starts_with("total")
        })
}

/// Whether a folded key reads like a part of what a policy has learned.
pub fn is_state(key: &str) -> bool {
    is_parameter(key) || is_count(key)
}

/// 0 for what reads like a mean or a count, and 1 for any other number, as in Beta(1, 1).
pub fn neutral_number(key: &str) -> u8 {
    let key = fold(key);
    u8::from(!(is_count(&key) || ["mu", "mean"].contains(&singular(&key))))
}

/// `alphas` and `successes` are columns of `alpha` and `success`.
pub fn singular(key: &str) -> &str {
    let plain = || key.strip_suffix('s').filter(|stem| stem.len() > 1 && !stem.ends_with('s'));
    key.strip_suffix("es").filter(|stem| stem.ends_with("ss")).or_else(plain).unwrap_or(key)
}

/// Whether the folded path of an array reads like the actions that a request offers.
pub fn sounds_like_candidates(path: &str) -> bool {
    let has = |words: &[&str]| words.iter().any(|word| last_key(path).contains(word));
    has(&["candidate", "action", "arms", "item", "eligible", "option", "choice"])
        && !has(&[
            "exclu",
            "block",
            "ban",
            "recent",
            "previous",
            "past",
            "seen",
            "transaction",
            "interaction",
        ])
}

pub fn last_key(path: &str) -> &str {
    path.rsplit(['.', ':']).next().unwrap_or(path)
}

/// The value of a key that is there. Of two equal keys, the last counts.
pub fn member<'v, 'j>(object: &'v JsonValue<'j>, key: &str) -> Option<&'v JsonValue<'j>> {
    members(object).iter().rfind(|(name, _)| name == key).map(|(_, value)| value)
}

/// Whether a value tells anything. Once a schema has decoded a request, absent numbers are zeros.
pub fn is_given(value: &JsonValue<'_>, zero_is_absent: bool) -> bool {
    match value {
        JsonValue::Null => false,
        JsonValue::Object(members) => !members.is_empty(),
        JsonValue::Array(items) => !items.is_empty(),
        JsonValue::Int(0) | JsonValue::Float(0.0) => !zero_is_absent,
        _ => true,
    }
}

/// How much a key reads like the one that names an action. 0 is the likeliest.
pub fn rank_as_action_key(key: &str) -> Option<usize> {
    let key = fold(key);
    ACTION_KEY_HINTS.iter().position(|word| key.contains(word))
}
