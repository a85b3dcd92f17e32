//! Finds secrets and personal data in text by their form, whatever their key is called.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use regex::bytes::{Regex, RegexBuilder};

use super::secrets;

/// Which forms to look for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Search {
    /// Only what lets its holder in. An action may well be named by an address.
    Credentials,
    All,
}

struct Form {
    /// Each of its groups is a part that has to go.
    pattern: Regex,
    /// What the pattern cannot tell of such a part.
    confirms: fn(&str) -> bool,
}

impl Form {
    fn new(pattern: &str, confirms: fn(&str) -> bool) -> Self {
        let pattern = RegexBuilder::new(pattern).unicode(false).build();
        Self { pattern: pattern.expect("the patterns are valid"), confirms }
    }

    fn find(&self, text: &[u8], found: &mut Vec<Range<usize>>) {
        for groups in self.pattern.captures_iter(text) {
            for part in groups.iter().skip(1).flatten() {
                if (self.confirms)(&String::from_utf8_lossy(part.as_bytes())) {
                    found.push(part.range());
                }
            }
        }
    }
}

static CREDENTIALS: LazyLock<[Form; 5]> = LazyLock::new(|| {
    let jwt = r"(eyJ[\w-]{5,}(?:\.[\w-]*){2,4})";
    let password_in_url = r"://[^/\s:@]*:([^/\s]+)@";
    [
        Form::new(jwt, |_| true),
        Form::new(r"(?i)\bbearer(?: +|%20|\+)([\w.~+/=-]+)", |_| true),
        Form::new(r"(?i)\bbasic +([a-z\d+/]+)", is_user_and_password),
        Form::new(password_in_url, |_| true),
        Form::new(&secret_parameter(), |_| true),
    ]
});

static PERSONAL: LazyLock<[Form; 7]> = LazyLock::new(|| {
    let card = r"\b([2-6](?:\d{12,18}|\d{3}(?:[ -]\d{4}){3}|\d{3}[ -]\d{6}[ -]\d{4,5}))\b";
    let email = r"([\w.+\x80-\xff-]+)(?:@|%40)((?:[\w\x80-\xff-]+\.)+[A-Za-z]{2,})";
    // The first alternative takes a browser's version, which has the form of an address.
    let ipv4 = r"\b[A-Z][A-Za-z]{2,20}/[\d.]+|\b(\d{1,3}(?:\.\d{1,3}){3})\b";
    let ipv6 = r"(?i)\b([\da-f]{4}(?::[\da-f]{0,4}){1,6}:[\da-f]{1,4})\b";
    let international_phone = r"\B\+(\d(?:[ .()-]{0,2}\d){7,14})\b";
    let american_phone = r"\b(\d{3}\)?[ .-]\d{3}[.-]\d{4})\b";
    let coordinates = r"^(?:geo:)?(-?\d{1,2}\.\d{3,}), ?(-?\d{1,3}\.\d{3,})$";
    [
        Form::new(card, is_card_number),
        Form::new(email, |_| true),
        Form::new(ipv4, |text| text.parse::<IpAddr>().is_ok()),
        Form::new(ipv6, |text| text.parse::<IpAddr>().is_ok()),
        Form::new(international_phone, |_| true),
        Form::new(american_phone, |_| true),
        Form::new(coordinates, |_| true),
    ]
});

/// The pattern of a secret's value in a query, a form, a header's line or a piece of JSON.
fn secret_parameter() -> String {
    let with_separators = |word: &str| Vec::from_iter(word.chars().map(String::from)).join("[_-]?");
    let mut names = Vec::from(secrets::AT_THE_END.map(with_separators));
    names.push(format!(r"(?:{})[\w-]{{0,32}}", secrets::ANYWHERE.join("|")));
    names.push(format!(r"(?:\b|_)(?:{})", secrets::LAST_WORDS.join("|")));
    // These are secrets only in a URL.
    names.push(r"[?&](?:key|code|sig|[\w-]{0,32}signature)".into());
    let scheme = "(?:bearer |basic )?";
    format!(r#"(?i)(?:{})(?:=|%3D|: |": ?)"?{scheme}([^&#;\s"]+)"#, names.join("|"))
}

/// The parts of `text` that have to go, in order and with no overlap.
pub fn find(text: &[u8], search: Search) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for form in CREDENTIALS.iter() {
        form.find(text, &mut found);
    }
    if search == Search::All {
        for form in PERSONAL.iter() {
            form.find(text, &mut found);
        }
    }
    found.sort_by_key(|part| part.start);
    let mut merged: Vec<Range<usize>> = Vec::new();
    for part in found {
        match merged.last_mut() {
            Some(last) if part.start < last.end => last.end = last.end.max(part.end),
            _ => merged.push(part),
        }
    }
    merged
}

/// Tells the credentials of HTTP's `Basic` from words such as "basic plan".
fn is_user_and_password(text: &str) -> bool {
    let Ok(decoded) = BASE64_STANDARD_NO_PAD.decode(text) else { return false };
    decoded.contains(&b':') && str::from_utf8(&decoded).is_ok()
}

/// Whether it has the length, the first digit and the Luhn checksum of a payment card.
pub fn is_card_number(text: &str) -> bool {
    if !text.starts_with(['2', '3', '4', '5', '6']) {
        return false;
    }
    let (mut count, mut sum) = (0, 0);
    for letter in text.chars().rev().filter(|letter| !matches!(letter, ' ' | '-')) {
        let Some(digit) = letter.to_digit(10) else { return false };
        let weighted = if count % 2 == 1 { 2 * digit } else { digit };
        sum = (sum + weighted / 10 + weighted % 10) % 10;
        count += 1;
    }
    (13..=19).contains(&count) && sum == 0
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Each text, with the parts of it that have to go.
    pub const EXAMPLES: [(&str, &[&str]); 20] = [
        ("id eyJhbGciOiJub25lIn0.eyJhIjoxfQ.c2ln.", &["eyJhbGciOiJub25lIn0.eyJhIjoxfQ.c2ln."]),
        ("Bearer abc.def-123", &["abc.def-123"]),
        ("Authorization: bearer abcdef", &["abcdef"]),
        ("Basic YW5uOmh1bnRlcg==", &["YW5uOmh1bnRlcg"]),
        ("postgres://ann:hunter2@db/ads", &["hunter2"]),
        ("/cb?page=2&access_token=abc123&x=1", &["abc123"]),
        ("/in?next=%2Fcb%3Fapi-key%3Dabc123", &["abc123"]),
        ("/a.png?X-Amz-Signature=5f3a9c2e&key=abcd", &["5f3a9c2e", "abcd"]),
        ("user=ann&otp=123456", &["123456"]),
        ("paid by 4111 1111 1111 1111 12/30", &["4111 1111 1111 1111"]),
        ("378282246310005", &["378282246310005"]),
        ("Ann <ann.lee+ads@example.com>", &["ann.lee+ads", "example.com"]),
        ("/users/zoë%40example.org", &["zoë", "example.org"]),
        ("203.0.113.7, 198.51.100.24:443", &["203.0.113.7", "198.51.100.24"]),
        ("[2001:db8::8a2e:370:7334]:443", &["2001:db8::8a2e:370:7334"]),
        ("call +44 20 7946 0958", &["44 20 7946 0958"]),
        ("+14155550123", &["14155550123"]),
        ("(415) 555-0123", &["415) 555-0123"]),
        ("47.6062,-122.3321", &["47.6062", "-122.3321"]),
        ("geo:-33.8688, 151.2093", &["-33.8688", "151.2093"]),
    ];

    #[test]
    fn each_form_is_found_among_other_text() {
        for (text, parts) in EXAMPLES {
            let found = find(text.as_bytes(), Search::All).into_iter().map(|part| &text[part]);
            assert_eq!(Vec::from_iter(found), parts, "{text}");
        }
    }

    #[test]
    fn what_a_service_decides_by_is_not_taken_for_a_secret() {
        for text in [
            "basic plan",
            "Mozilla/5.0 (X11) Chrome/120.0.0.0 Safari/537.36",
            "2026-02-28T23:59:01.250+02:00",
            "3f2b8c1e-9d4a-4e7b-a1c5-0b6d2f8e7a93",
            "4111111111111112",
            "1767225600000000000",
            "https://example.com:8443/shop?page=2&max_tokens=5&flat=1",
            "0.125,0.250,0.625",
            "ads::pod_30 at 12:30:45",
        ] {
            assert!(find(text.as_bytes(), Search::All).is_empty(), "{text}");
        }
    }
}
