//! Which keys name a secret.

/// These count anywhere in a key, as in `password_hash`.
const ANYWHERE: [&str; 3] = ["password", "passwd", "passphrase"];
/// These count only at its end: `access_token` is a secret, and `token_count` is none.
const AT_THE_END: [&str; 17] = [
    "accesskey",
    "apikey",
    "apikeys",
    "authorization",
    "bearer",
    "cookie",
    "cookies",
    "credential",
    "credentials",
    "jwt",
    "privatekey",
    "pwd",
    "secret",
    "secretkey",
    "secrets",
    "signingkey",
    "token",
];

/// The key has lost its case and its separators.
pub(super) fn is_named_by(folded_key: &str) -> bool {
    ANYWHERE.iter().any(|word| folded_key.contains(word))
        || AT_THE_END.iter().any(|word| folded_key.ends_with(word))
}

/// Whether text that cannot be parsed has one of these words. Zero bytes are those of UTF-16.
pub(super) fn is_mentioned_in(text: &[u8]) -> bool {
    let letters = text.iter().filter(|byte| !matches!(byte, b'_' | b'-' | 0));
    let folded: Vec<_> = letters.map(u8::to_ascii_lowercase).collect();
    let mut words = ANYWHERE.iter().chain(&AT_THE_END);
    words.any(|word| memchr::memmem::find(&folded, word.as_bytes()).is_some())
}
