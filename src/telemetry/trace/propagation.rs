//! The headers that carry a trace: W3C Trace Context, and both forms of B3.
//!
//! OpenTelemetry's own propagators allocate a `Context` for every request, and this runs on each.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::file::Propagator;

static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
static TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
static B3: HeaderName = HeaderName::from_static("b3");
static B3_TRACE: HeaderName = HeaderName::from_static("x-b3-traceid");
static B3_SPAN: HeaderName = HeaderName::from_static("x-b3-spanid");
static B3_PARENT: HeaderName = HeaderName::from_static("x-b3-parentspanid");
static B3_SAMPLED: HeaderName = HeaderName::from_static("x-b3-sampled");
static B3_FLAGS: HeaderName = HeaderName::from_static("x-b3-flags");

pub const SAMPLED: u8 = 0x01;
const RANDOM_ID: u8 = 0x02;
/// The size that the standard asks every vendor to carry.
const MAX_TRACESTATE: usize = 512;

/// What a caller says of its trace. In B3, the ids and the decision may each come alone.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Parent {
    /// The trace's id, and that of the caller's span.
    pub ids: Option<(u128, u64)>,
    pub sampled: Option<bool>,
    /// The W3C flags that are passed on beside the decision.
    pub flags: u8,
    is_debug: bool,
}

impl Parent {
    /// As in the specification's composite propagator, the last that finds a trace wins.
    pub fn of(headers: &HeaderMap, propagators: &[Propagator]) -> Self {
        let found = propagators.iter().filter_map(|propagator| match propagator {
            Propagator::Tracecontext => Self::of_traceparent(headers),
            // Either reads both forms, and they differ in which they write.
            Propagator::B3 | Propagator::B3multi => {
                Self::of_single_b3(headers).or_else(|| Self::of_multiple_b3(headers))
            }
        });
        found.max_by_key(|parent| parent.ids.is_some()).unwrap_or_default()
    }

    fn of_traceparent(headers: &HeaderMap) -> Option<Self> {
        let mut lines = headers.get_all(&TRACEPARENT).into_iter();
        let (Some(line), None) = (lines.next(), lines.next()) else { return None };
        let mut parts = line.as_bytes().split(|&byte| byte == b'-');
        let mut part = |digits| hex(parts.next()?, &[digits]);
        let (version, trace, span, flags) = (part(2)?, part(32)?, part(16)? as u64, part(2)? as u8);
        // A later version may have more parts.
        let is_known = version != 0xff && (version > 0 || parts.next().is_none());
        if !is_known || trace == 0 || span == 0 {
            return None;
        }
        Some(Self {
            ids: Some((trace, span)),
            sampled: Some(flags & SAMPLED != 0),
            flags: flags & RANDOM_ID,
            is_debug: false,
        })
    }

    /// `TRACE-SPAN`, then perhaps a decision and a parent's id; or a decision alone.
    fn of_single_b3(headers: &HeaderMap) -> Option<Self> {
        let mut parts = headers.get(&B3)?.as_bytes().split(|&byte| byte == b'-');
        let (ids, decision) = match (parts.next()?, parts.next()) {
            (trace, Some(span)) => (Some(b3_ids(trace, span)?), parts.next()),
            (decision, None) => (None, Some(decision)),
        };
        let sampled = match decision {
            None => None,
            Some(b"0") => Some(false),
            Some(b"1" | b"d") => Some(true),
            Some(_) => return None,
        };
        Some(Self { ids, sampled, flags: 0, is_debug: decision == Some(b"d") })
    }

    fn of_multiple_b3(headers: &HeaderMap) -> Option<Self> {
        let value = |name| headers.get(name).map(HeaderValue::as_bytes);
        let ids = match (value(&B3_TRACE), value(&B3_SPAN)) {
            (Some(trace), Some(span)) => b3_ids(trace, span),
            _ => None,
        };
        // Finagle has more flags, and the lowest is the one for debugging.
        let flags = value(&B3_FLAGS).and_then(|it| str::from_utf8(it).ok()?.parse::<u64>().ok());
        let is_debug = flags.is_some_and(|flags| flags & 1 != 0);
        let sampled = match value(&B3_SAMPLED) {
            _ if is_debug => Some(true),
            Some(b"1" | b"true") => Some(true),
            Some(b"0" | b"false") => Some(false),
            _ => None,
        };
        if ids.is_none() && sampled.is_none() {
            return None;
        }
        Some(Self { ids, sampled, flags: 0, is_debug })
    }

    /// The `tracestate`, in one line, if it is about this trace.
    pub fn state(&self, headers: &HeaderMap) -> String {
        if self.ids.is_none()
            || !headers.contains_key(&TRACESTATE)
            || !self.is_in_traceparent(headers)
        {
            return String::new();
        }
        let lines = headers.get_all(&TRACESTATE).into_iter().filter_map(|line| line.to_str().ok());
        let state = lines.collect::<Vec<_>>().join(",");
        if state.len() <= MAX_TRACESTATE { state } else { String::new() }
    }

    fn is_in_traceparent(&self, headers: &HeaderMap) -> bool {
        let trace = |parent: Self| parent.ids.map(|(trace, _)| trace);
        Self::of_traceparent(headers).is_some_and(|parent| trace(parent) == trace(*self))
    }

    /// Names a sampled child of this parent in `headers`.
    pub fn pass_on(
        &self,
        (trace, span): (u128, u64),
        headers: &mut HeaderMap,
        propagators: &[Propagator],
    ) {
        let value = |text: String| HeaderValue::try_from(text).expect("hex digits are valid");
        let has = |propagator| propagators.contains(&propagator);
        if has(Propagator::Tracecontext) {
            if headers.contains_key(&TRACESTATE) && !self.is_in_traceparent(headers) {
                headers.remove(&TRACESTATE);
            }
            headers.insert(&TRACEPARENT, traceparent(trace, span, SAMPLED | self.flags));
        }
        if !has(Propagator::B3) && !has(Propagator::B3multi) {
            return;
        }
        // A 64-bit id stays one. A form that the caller sent is rewritten too, or the service might
        // read that one.
        let width = if trace >> 64 == 0 { 16 } else { 32 };
        if has(Propagator::B3) || headers.contains_key(&B3) {
            let decision = if self.is_debug { 'd' } else { '1' };
            headers.insert(&B3, value(format!("{trace:0width$x}-{span:016x}-{decision}")));
        }
        if has(Propagator::B3multi) || headers.contains_key(&B3_TRACE) {
            headers.insert(&B3_TRACE, value(format!("{trace:0width$x}")));
            headers.insert(&B3_SPAN, value(format!("{span:016x}")));
            for name in [&B3_PARENT, &B3_SAMPLED, &B3_FLAGS] {
                headers.remove(name);
            }
            let decision = if self.is_debug { &B3_FLAGS } else { &B3_SAMPLED };
            headers.insert(decision, HeaderValue::from_static("1"));
        }
    }
}

/// A mesh may sample every request, and `format!` is slow at padded hexadecimal numbers.
fn traceparent(trace: u128, span: u64, flags: u8) -> HeaderValue {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let mut line = *b"00-00000000000000000000000000000000-0000000000000000-00";
    let mut write = |start: usize, bytes: &[u8]| {
        for (index, byte) in bytes.iter().enumerate() {
            line[start + 2 * index] = DIGITS[usize::from(byte >> 4)];
            line[start + 2 * index + 1] = DIGITS[usize::from(byte & 0xf)];
        }
    };
    write(3, &trace.to_be_bytes());
    write(36, &span.to_be_bytes());
    write(53, &[flags]);
    HeaderValue::from_bytes(&line).expect("hex digits are valid")
}

fn b3_ids(trace: &[u8], span: &[u8]) -> Option<(u128, u64)> {
    match (hex(trace, &[16, 32])?, hex(span, &[16])? as u64) {
        (0, _) | (_, 0) => None,
        ids => Some(ids),
    }
}

/// Reads lower-case digits, if there are as many as one of `lengths` says.
fn hex(digits: &[u8], lengths: &[usize]) -> Option<u128> {
    if !lengths.contains(&digits.len()) {
        return None;
    }
    let mut number = 0;
    for byte in digits {
        let digit = match byte {
            b'0'..=b'9' => byte - b'0',
            b'a'..=b'f' => byte - b'a' + 10,
            _ => return None,
        };
        number = number << 4 | u128::from(digit);
    }
    Some(number)
}

/// For the fuzzer: whatever lines of headers come, what is passed on reads back as it was meant.
#[cfg(any(test, feature = "fuzzing"))]
pub fn check(input: &[u8]) {
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(&value[1..]).ok())
    };
    let sent: HeaderMap = input.split(|&byte| byte == b'\n').filter_map(header).collect();
    for propagator in [Propagator::Tracecontext, Propagator::B3, Propagator::B3multi] {
        let (parent, mut headers) = (Parent::of(&sent, &[propagator]), sent.clone());
        let ids = (parent.ids.map_or(1, |(trace, _)| trace), 7);
        parent.pass_on(ids, &mut headers, &[propagator]);
        let expected = Parent { ids: Some(ids), sampled: Some(true), ..parent };
        assert_eq!(Parent::of(&headers, &[propagator]), expected);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "0123456789abcdef0123456789abcdef";
    const SPAN: &str = "00000000000000a1";

    /// Whether the line has ids, and its decision.
    fn read(name: &HeaderName, line: &str) -> (bool, Option<bool>) {
        check(format!("{name}:{line}").as_bytes());
        let headers = HeaderMap::from_iter([(name.clone(), line.parse().unwrap())]);
        let parent = Parent::of(&headers, &[Propagator::Tracecontext, Propagator::B3]);
        (parent.ids.is_some(), parent.sampled)
    }

    #[test]
    fn traceparent_is_read_as_the_standard_says() {
        let read = |line: String| read(&TRACEPARENT, &line);
        assert_eq!(read(format!("00-{TRACE}-{SPAN}-01")), (true, Some(true)));
        assert_eq!(read(format!("00-{TRACE}-{SPAN}-02")), (true, Some(false)));
        assert_eq!(read(format!("01-{TRACE}-{SPAN}-03-more")), (true, Some(true)));
        for invalid in [
            format!("00-{TRACE}-{SPAN}-01-more"),
            format!("ff-{TRACE}-{SPAN}-01"),
            format!("00-{}-{SPAN}-01", TRACE.to_uppercase()),
            format!("00-{}-{SPAN}-01", "0".repeat(32)),
            format!("00-{TRACE}-{}-01", "0".repeat(16)),
            format!("00-{TRACE}-{SPAN}"),
        ] {
            assert_eq!(read(invalid.clone()), (false, None), "{invalid}");
        }
    }

    #[test]
    fn in_b3_the_ids_and_the_decision_may_each_come_alone() {
        for (line, expected) in [
            (format!("{TRACE}-{SPAN}"), (true, None)),
            (format!("{SPAN}-{SPAN}-0"), (true, Some(false))),
            (format!("{TRACE}-{SPAN}-d-{SPAN}"), (true, Some(true))),
            ("0".into(), (false, Some(false))),
            (format!("{TRACE}-a1-1"), (false, None)),
            (format!("{TRACE}-{SPAN}-2"), (false, None)),
        ] {
            assert_eq!(read(&B3, &line), expected, "{line}");
        }
        assert_eq!(read(&B3_SAMPLED, "false"), (false, Some(false)));
        assert_eq!(read(&B3_FLAGS, "1"), (false, Some(true)));
    }
}
