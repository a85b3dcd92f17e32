//! Stand-ins that keep a value's format, so that the service takes them in a replay.
//!
//! Each character is replaced by one of its own kind, and punctuation stays. Under one key, equal
//! values get equal stand-ins and others get different ones.
//!
//! A UUID, an IPv4 address, a card number, a coordinate, a date or a time becomes another one. A
//! number keeps its digits' count, and fits the same types of integer. A boolean becomes `false`,
//! and an enum its value 0.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ring::hmac;
use time::Date;
use time::format_description::well_known::Iso8601;

use super::forms::is_card_number;
use super::shuffle::{Digit, advance};

const DIGITS: &str = "0123456789";
/// No common format gives these a place of their own.
const SYMBOLS: &str = "!#$&*?^~";

pub struct StandIns(hmac::Key);

impl StandIns {
    pub fn new(key: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key))
    }

    pub fn bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let mut digits: Vec<_> =
            bytes.iter().map(|&it| Digit { value: it.into(), radix: 256 }).collect();
        advance(&self.0, &mut digits, |_| true);
        digits.iter().map(|digit| digit.value as u8).collect()
    }

    pub fn text(&self, text: &str) -> String {
        let format = Format::of(text);
        let alphabets = || {
            let mut is_in_suffix = false;
            text.char_indices().map(move |(at, letter)| {
                is_in_suffix |= format.suffix_begins(at, letter);
                let alphabet =
                    format.alphabet(text.as_bytes(), at, letter).filter(|_| !is_in_suffix);
                (letter, alphabet.and_then(|it| Some((it.digit(letter)?, it))))
            })
        };
        let spell = |digits: &[Digit]| -> String {
            let mut digits = digits.iter();
            let mut next = |alphabet: Alphabet| alphabet.letter(digits.next()?.value);
            alphabets().map(|(same, it)| it.and_then(|(_, it)| next(it)).unwrap_or(same)).collect()
        };
        let mut digits: Vec<_> = alphabets().filter_map(|(_, it)| Some(it?.0)).collect();
        advance(&self.0, &mut digits, |digits| Format::of(&spell(digits)) == format);
        spell(&digits)
    }
}

/// What a service may check of a value, beyond the kinds of its characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
    /// As JSON writes it, with whether it fits an `i32`, a `u32`, an `i64` and a `u64`.
    Integer([bool; 4]),
    /// With whether it could be a latitude, and whether a longitude.
    Fraction([bool; 2]),
    /// Its checksum holds.
    Card,
    /// A date, and perhaps a time of day behind it.
    Time,
    Ipv4,
    Uuid {
        is_upper: bool,
    },
    Hex {
        is_upper: bool,
    },
    Text,
}

impl Format {
    fn of(text: &str) -> Self {
        let is_made_of =
            |letters: &str| text.chars().all(|it| it.is_ascii_digit() || letters.contains(it));
        let is_upper = text.contains(|letter: char| letter.is_ascii_uppercase());
        let is_hex = is_made_of(if is_upper { "ABCDEF-:" } else { "abcdef-:" });
        let groups = || text.split('-').map(str::len);
        if is_card_number(text) {
            Self::Card
        } else if is_made_of("-+.eE") && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
        {
            Self::of_number(text)
        } else if text.len() <= 40 && is_made_of("-:.+TZ ") && is_time(text) {
            Self::Time
        } else if text.parse::<Ipv4Addr>().is_ok() {
            Self::Ipv4
        } else if is_hex
            && !text.contains(':')
            && (groups().eq([8, 4, 4, 4, 12]) || groups().eq([32]))
        {
            Self::Uuid { is_upper }
        } else if is_hex && text.len() >= 8 && text.contains(char::is_alphabetic) {
            Self::Hex { is_upper }
        } else {
            Self::Text
        }
    }

    fn of_number(text: &str) -> Self {
        if text.contains(['e', 'E']) {
            return Self::Fraction([false; 2]);
        }
        if text.contains('.') {
            let is_within = |most: f64| text.parse().is_ok_and(|it: f64| it.abs() <= most);
            return Self::Fraction([is_within(90.0), is_within(180.0)]);
        }
        let fits =
            |least: i128, most: i128| text.parse().is_ok_and(|it| (least..=most).contains(&it));
        Self::Integer([
            fits(i32::MIN.into(), i32::MAX.into()),
            fits(0, u32::MAX.into()),
            fits(i64::MIN.into(), i64::MAX.into()),
            fits(0, u64::MAX.into()),
        ])
    }

    /// A number's exponent and a time's zone stay.
    fn suffix_begins(self, at: usize, letter: char) -> bool {
        match self {
            Self::Fraction(_) => letter.is_alphabetic(),
            Self::Time => at >= 16 && matches!(letter, '+' | '-'),
            _ => false,
        }
    }

    /// What may stand in for a letter. It stays if that has nothing, or does not have the letter.
    fn alphabet(self, text: &[u8], at: usize, letter: char) -> Option<Alphabet> {
        let is_digit =
            |at: Option<usize>| at.and_then(|at| text.get(at)).is_some_and(u8::is_ascii_digit);
        Some(Alphabet::Listed(match self {
            // No number begins with a zero, unless it is less than one.
            Self::Integer(_) | Self::Fraction(_)
                if text.len() > 1 && at == usize::from(text[0] == b'-') =>
            {
                &DIGITS[1..]
            }
            Self::Time => match at {
                0 | 1 => return None,
                5 => &DIGITS[..2],
                8 => &DIGITS[..4],
                11 => &DIGITS[..3],
                14 | 17 => &DIGITS[..6],
                _ => DIGITS,
            },
            Self::Ipv4 if is_digit(Some(at + 1)) && is_digit(Some(at + 2)) => &DIGITS[1..3],
            // The first digit names the card's network.
            Self::Card if at == 0 => return None,
            Self::Integer(_) | Self::Fraction(_) | Self::Card | Self::Ipv4 => DIGITS,
            // Its version and its variant.
            Self::Uuid { .. } if matches!((text.len(), at), (36, 14 | 19) | (32, 12 | 16)) => {
                return None;
            }
            Self::Uuid { is_upper: true } | Self::Hex { is_upper: true } => "0123456789ABCDEF",
            Self::Uuid { .. } | Self::Hex { .. } => "0123456789abcdef",
            Self::Text => {
                let code = u32::from(letter);
                return Some(match letter {
                    '0'..='9' => Alphabet::Listed(DIGITS),
                    'a'..='z' => Alphabet::Range('a'.into()..='z'.into()),
                    'A'..='Z' => Alphabet::Range('A'.into()..='Z'.into()),
                    // Letters of one script are neighbours in Unicode.
                    '\u{c0}'.. => Alphabet::Range(code & !63..=code | 63),
                    _ => Alphabet::Listed(SYMBOLS),
                });
            }
        }))
    }
}

fn is_time(text: &str) -> bool {
    let is_below = |at: usize, limit: &str| text.get(at..at + 2).is_none_or(|it| it < limit);
    text.as_bytes().get(7) == Some(&b'-')
        && text.get(..10).is_some_and(|date| Date::parse(date, &Iso8601::DATE).is_ok())
        && matches!(text.as_bytes().get(10), None | Some(b'T' | b' '))
        && is_below(11, "24")
}

#[derive(Clone)]
enum Alphabet {
    Listed(&'static str),
    Range(RangeInclusive<u32>),
}

impl Alphabet {
    fn digit(&self, letter: char) -> Option<Digit> {
        let (value, radix) = match self {
            Self::Listed(letters) => (letters.find(letter)? as u32, letters.len() as u32),
            Self::Range(codes) => {
                (u32::from(letter) - codes.start(), codes.end() - codes.start() + 1)
            }
        };
        Some(Digit { value: value as u16, radix: radix as u16 })
    }

    fn letter(&self, value: u16) -> Option<char> {
        match self {
            Self::Listed(letters) => letters.chars().nth(value.into()),
            Self::Range(codes) => char::from_u32(codes.start() + u32::from(value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use time::OffsetDateTime;
    use time::format_description::well_known::Rfc3339;

    use super::*;

    fn stand_ins(seed: u8) -> StandIns {
        StandIns::new(&[seed])
    }

    #[test]
    fn short_values_all_get_another_of_their_kind_and_no_two_the_same() {
        let letters = ('a'..='z').map(String::from);
        let values: BTreeSet<_> =
            (-99..1000).map(|it: i32| it.to_string()).chain(letters).collect();
        let replaced: Vec<_> = values.iter().map(|value| stand_ins(0).text(value)).collect();
        assert!(values.iter().zip(&replaced).all(|(a, b)| a != b && a.len() == b.len()));
        assert_eq!(BTreeSet::from_iter(replaced), values);
    }

    #[test]
    fn each_format_is_kept_and_the_stand_in_depends_on_the_key() {
        let is_uuid = |it: &str| {
            it.split('-')
                .map(|group| u64::from_str_radix(group, 16).map(|_| group.len()))
                .eq([8, 4, 4, 4, 12].map(Ok))
                && (&it[14..15], &it[19..20]) == ("4", "a")
        };
        type Check = fn(&str) -> bool;
        let cases: [(&str, Check); 14] = [
            ("4111 1111 1111 1111", is_card_number),
            ("47.6062", |it| it.parse().is_ok_and(|it: f64| it <= 90.0)),
            ("-122.3321", |it| it.parse().is_ok_and(|it: f64| it >= -180.0)),
            ("3f2b8c1e-9d4a-4e7b-a1c5-0b6d2f8e7a93", is_uuid),
            ("00000000-0000-4000-a000-000000000001", is_uuid),
            ("5F3A9C2E7B1D", |it| u64::from_str_radix(it, 16).is_ok() && it == it.to_uppercase()),
            ("2147483647", |it| it.parse::<i32>().is_ok()),
            ("18446744073709551615", |it| it.parse::<u64>().is_ok()),
            ("-0.2512e-3", |it| it.starts_with("-0.") && it.ends_with("e-3")),
            ("2026-02-28T23:59:01.250+02:00", |it| OffsetDateTime::parse(it, &Rfc3339).is_ok()),
            ("203.0.113.200", |it| it.parse::<Ipv4Addr>().is_ok()),
            ("ann.lee@example.com", |it| it.split(['.', '@']).map(str::len).eq([3, 3, 7, 3])),
            ("007123", |it| it.bytes().all(|byte| byte.is_ascii_digit())),
            ("пароль", |it| {
                it.chars().all(|letter| ('\u{400}'..'\u{480}').contains(&letter))
            }),
        ];
        for (value, holds) in cases {
            let replaced: BTreeSet<_> = (0..20).map(|seed| stand_ins(seed).text(value)).collect();
            assert!(replaced.iter().all(|it| holds(it) && it.len() == value.len()), "{replaced:?}");
            assert!(replaced.len() > 18 && !replaced.contains(value), "{replaced:?}");
        }
    }
}
