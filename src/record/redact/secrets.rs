//! Which keys name a secret, or a person's number or position.

use crate::decision::policy::fold;

/// These count anywhere in a key, as in `password_hash`.
pub const ANYWHERE: [&str; 3] = ["password", "passwd", "passphrase"];
/// These count only at its end: `access_token` is a secret, and `token_count` is none.
pub const AT_THE_END: [&str; 28] = [
    "accesskey",
    "accesstokens",
    "apikey",
    "apikeys",
    "apitokens",
    "authorization",
    "authtokens",
    "bearer",
    "cardnumber",
    "cookie",
    "cookies",
    "coordinates",
    "credential",
    "credentials",
    "jwt",
    "latitude",
    "longitude",
    "msisdn",
    "phonenumber",
    "privatekey",
    "pwd",
    "refreshtokens",
    "secret",
    "secretkey",
    "secrets",
    "sessionid",
    "signingkey",
    "token",
];
/// Other words end in these, so they count only as a key's last word: `user_phone`, but not
/// `is_iphone`.
pub const LAST_WORDS: [&str; 11] =
    ["auth", "cvc", "cvv", "lat", "lng", "lon", "oauth", "otp", "phone", "ssn", "totp"];
/// These count only alone, since `max_tokens` is a count.
const WHOLE_KEYS: [&str; 2] = ["pin", "tokens"];

pub fn is_named_by(key: &str) -> bool {
    let folded = fold(key);
    ANYWHERE.iter().any(|word| folded.contains(word))
        || AT_THE_END.iter().any(|word| folded.ends_with(word))
        || LAST_WORDS.iter().any(|word| is_last_word(word, key))
        || WHOLE_KEYS.contains(&folded.as_str())
}

/// A word begins after a separator, or with a capital that follows a small letter.
fn is_last_word(word: &str, key: &str) -> bool {
    let Some(start) = key.len().checked_sub(word.len()) else { return false };
    let (before, last) = key.as_bytes().split_at(start);
    if !last.eq_ignore_ascii_case(word.as_bytes()) {
        return false;
    }
    match before.last() {
        Some(letter) if letter.is_ascii_lowercase() => last[0].is_ascii_uppercase(),
        Some(letter) => !letter.is_ascii_uppercase(),
        None => true,
    }
}

/// Whether this is the key of the name in a pair such as `{"name": "Cookie", "value": "…"}`.
pub fn is_name_of_pair(key: &str) -> bool {
    key.eq_ignore_ascii_case("name") || key.eq_ignore_ascii_case("key")
}

/// Whether this is the key of the value in such a pair, or of a tensor's data.
pub fn is_value_of_pair(key: &str) -> bool {
    let folded = fold(key);
    ["value", "values", "data", "contents"].iter().any(|word| folded.ends_with(word))
}

/// Whether text that cannot be parsed has one of the longer words. Zero bytes are those of UTF-16.
pub fn is_mentioned_in(text: &[u8]) -> bool {
    let letters = text.iter().filter(|byte| !matches!(byte, b'_' | b'-' | 0));
    let folded: Vec<_> = letters.map(u8::to_ascii_lowercase).collect();
    let mut words = ANYWHERE.iter().chain(&AT_THE_END);
    words.any(|word| memchr::memmem::find(&folded, word.as_bytes()).is_some())
}

#[test]
fn a_short_word_counts_only_where_it_is_a_word() {
    for key in ["auth", "X-Auth", "userPhone", "GEO_LAT", "tokens", "otp", "session_id", "PIN"] {
        assert!(is_named_by(key), "{key}");
    }
    for key in ["is_iphone", "flat", "epsilon", "EPSILON", "max_tokens", "author", "spin", "é"] {
        assert!(!is_named_by(key), "{key}");
    }
}
