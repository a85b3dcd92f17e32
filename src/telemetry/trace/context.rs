//! W3C Trace Context, and the decision to record a request.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::Tracing;

static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
static TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

const SAMPLED: u8 = 0x01;
const RANDOM_ID: u8 = 0x02;
/// The size that the standard asks every vendor to carry.
const MAX_TRACESTATE: usize = 512;

/// The caller's span.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Parent {
    trace: u128,
    span: u64,
    flags: u8,
}

impl Parent {
    fn of(headers: &HeaderMap) -> Option<Self> {
        let mut lines = headers.get_all(&TRACEPARENT).into_iter();
        let line = lines.next()?;
        lines.next().is_none().then(|| Self::parse(line.as_bytes()))?
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut parts = line.split(|&byte| byte == b'-');
        let mut hex = |digits: usize| {
            let part = parts.next().filter(|part| part.len() == digits)?;
            part.iter().try_fold(0, |number: u128, byte| match byte {
                b'0'..=b'9' => Some(number << 4 | u128::from(byte - b'0')),
                b'a'..=b'f' => Some(number << 4 | u128::from(byte - b'a' + 10)),
                _ => None,
            })
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)? as u64, hex(2)? as u8);
        // A later version may have more parts.
        let known_form = version != 0xff && (version > 0 || parts.next().is_none());
        (known_form && trace != 0 && span != 0).then_some(Self { trace, span, flags })
    }
}

/// The ids of a recorded request.
#[derive(Debug)]
pub struct Identity {
    pub(super) trace: u128,
    pub(super) parent: Option<u64>,
    pub(super) server: u64,
    pub(super) client: u64,
    pub(super) flags: u8,
    pub(super) state: String,
    /// A log line points to this trace.
    pub(super) kept: bool,
}

#[derive(Debug)]
pub struct Context {
    parent: Option<Parent>,
    /// The caller's `tracestate`, in one line.
    state: String,
    tracing: bool,
    sampled: bool,
    recorded: Option<Box<Identity>>,
}

impl Context {
    /// `sampling` is absent while tracing is off.
    pub fn of(headers: &HeaderMap, sampling: Option<&Tracing>) -> Self {
        let parent = Parent::of(headers);
        let sampled = sampling.is_some_and(|sampling| match parent {
            Some(parent) if sampling.parent_based => parent.flags & SAMPLED != 0,
            _ => fastrand::f64() < sampling.sample_ratio,
        });
        let state = if parent.and(sampling).is_some() { state(headers) } else { String::new() };
        let mut context =
            Self { parent, state, tracing: sampling.is_some(), sampled, recorded: None };
        if sampled {
            context.identity();
        }
        context
    }

    fn identity(&mut self) -> &mut Identity {
        self.recorded.get_or_insert_with(|| {
            Box::new(Identity {
                trace: self.parent.map_or_else(|| fastrand::u128(1..), |parent| parent.trace),
                parent: self.parent.map(|parent| parent.span),
                server: fastrand::u64(1..),
                client: fastrand::u64(1..),
                flags: SAMPLED | self.parent.map_or(0, |parent| parent.flags & RANDOM_ID),
                state: std::mem::take(&mut self.state),
                kept: false,
            })
        })
    }

    /// Has the request recorded whatever the sampler said, and gives the id for its log line.
    /// With tracing off, that is the caller's, if it sent one.
    pub fn keep(&mut self) -> Option<String> {
        let trace = if self.tracing {
            let identity = self.identity();
            identity.kept = true;
            identity.trace
        } else {
            self.parent?.trace
        };
        Some(format!("{trace:032x}"))
    }

    /// Passes the client span on if the sampler chose the request. Being logged is no reason to:
    /// the service would then trace just when things go wrong.
    pub fn propagate(&self, headers: &mut HeaderMap) {
        let Some(identity) = self.recorded.as_ref().filter(|_| self.sampled) else { return };
        let Identity { trace, client, flags, .. } = **identity;
        let line = HeaderValue::try_from(format!("00-{trace:032x}-{client:016x}-{flags:02x}"));
        headers.insert(&TRACEPARENT, line.expect("hex digits are a valid header value"));
        if self.parent.is_none() {
            headers.remove(&TRACESTATE);
        }
    }

    pub fn take_recorded(&mut self) -> Option<Identity> {
        self.recorded.take().map(|identity| *identity)
    }
}

fn state(headers: &HeaderMap) -> String {
    let lines = headers.get_all(&TRACESTATE).into_iter().filter_map(|line| line.to_str().ok());
    let state = lines.collect::<Vec<_>>().join(",");
    if state.len() <= MAX_TRACESTATE { state } else { String::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traceparent_is_read_as_the_standard_says() {
        let (trace, span) = ("0123456789abcdef0123456789abcdef", "00000000000000a1");
        let flags = |line: String| Parent::parse(line.as_bytes()).map(|parent| parent.flags);
        assert_eq!(flags(format!("00-{trace}-{span}-01")), Some(1));
        assert_eq!(flags(format!("00-{trace}-{span}-02")), Some(2));
        assert_eq!(flags(format!("01-{trace}-{span}-03-more")), Some(3));
        for invalid in [
            format!("00-{trace}-{span}-01-more"),
            format!("ff-{trace}-{span}-01"),
            format!("00-{}-{span}-01", trace.to_uppercase()),
            format!("00-{}-{span}-01", "0".repeat(32)),
            format!("00-{trace}-{}-01", "0".repeat(16)),
            format!("00-{trace}-{span}"),
        ] {
            assert_eq!(flags(invalid.clone()), None, "{invalid}");
        }
    }
}
