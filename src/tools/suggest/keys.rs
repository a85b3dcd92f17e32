//! The keys of an entry: how many are looked at, and what their names suggest.

use jiter::JsonValue;

pub(super) const MAX_ENTRY_KEYS: usize = 12;
pub(super) const MAX_TEXT_BYTES: usize = 256;
const PARAMETERS: [&str; 10] =
    ["alpha", "beta", "mu", "sigma", "mean", "var", "precision", "success", "pulls", "reward"];
pub(super) const ACTION_KEY_HINTS: [&str; 6] = ["action", "arm", "name", "key", "id", "type"];

pub(super) fn is_parameter(key: &str) -> bool {
    PARAMETERS.iter().any(|word| key.starts_with(word))
}

pub(super) fn members<'v, 'j>(
    value: &'v JsonValue<'j>,
) -> &'v [(std::borrow::Cow<'j, str>, JsonValue<'j>)] {
    if let JsonValue::Object(members) = value { members } else { &[] }
}
