//! Tells which HTTP/2 frames pass over a socket, for what h2 keeps to itself.
//!
//! It only watches. h2 reads the same bytes, and is the judge of whether they are valid.

use h2::Reason;

/// How a client begins an HTTP/2 connection.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const EMPTY_SETTINGS: &[u8] = &[0, 0, 0, SETTINGS, 0, 0, 0, 0, 0];

const HEADER_BYTES: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const ACK: u8 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Frame {
    /// With its length. It is told as soon as it begins.
    Data(usize),
    Headers,
    Reset(Reason),
    /// One that asks for an answer.
    Ping,
    GoAway,
}

pub fn begins_with_settings(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, SETTINGS, 0, 0, 0, 0, 0, ..])
}

/// Follows one direction of a connection.
#[derive(Debug, Default)]
pub struct Frames {
    /// The bytes before the next frame.
    skip: usize,
    /// The header of that frame, and for a reset its reason.
    start: [u8; HEADER_BYTES + 4],
    filled: usize,
}

impl Frames {
    /// For bytes that begin with a preface of this length.
    pub fn after(preface: usize) -> Self {
        Self { skip: preface, ..Self::default() }
    }

    pub fn scan(&mut self, mut bytes: &[u8], mut tell: impl FnMut(Frame)) {
        loop {
            let skipped = self.skip.min(bytes.len());
            self.skip -= skipped;
            bytes = &bytes[skipped..];
            if !self.fill(&mut bytes, HEADER_BYTES) {
                return;
            }
            let [a, b, c, kind, flags, ..] = self.start;
            let mut length = u32::from_be_bytes([0, a, b, c]) as usize;
            match kind {
                DATA => tell(Frame::Data(length)),
                HEADERS => tell(Frame::Headers),
                RST_STREAM if length == 4 => {
                    if !self.fill(&mut bytes, HEADER_BYTES + length) {
                        return;
                    }
                    let [.., a, b, c, d] = self.start;
                    tell(Frame::Reset(u32::from_be_bytes([a, b, c, d]).into()));
                    length = 0;
                }
                PING if flags & ACK == 0 => tell(Frame::Ping),
                GOAWAY => tell(Frame::GoAway),
                _ => {}
            }
            (self.skip, self.filled) = (length, 0);
        }
    }

    /// Says whether `start` now has `wanted` bytes.
    fn fill(&mut self, bytes: &mut &[u8], wanted: usize) -> bool {
        let (taken, rest) = bytes.split_at(wanted.saturating_sub(self.filled).min(bytes.len()));
        self.start[self.filled..][..taken.len()].copy_from_slice(taken);
        self.filled += taken.len();
        *bytes = rest;
        self.filled >= wanted
    }
}

/// Panics unless the bytes give the same frames however they are split. The fuzz target calls it.
#[cfg(any(test, feature = "fuzzing"))]
pub fn check(bytes: &[u8]) -> Vec<Frame> {
    let in_parts_of = |size| {
        let (mut frames, mut told) = (Frames::default(), Vec::new());
        bytes.chunks(size).for_each(|part| frames.scan(part, |frame| told.push(frame)));
        told
    };
    let whole = in_parts_of(usize::MAX);
    (1..=14).for_each(|size| assert_eq!(in_parts_of(size), whole));
    whole
}

#[test]
fn frames_are_told_by_their_headers_and_never_by_what_a_payload_holds() {
    let frame = |kind, flags, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, 1], payload].concat()
    };
    let wire = [
        frame(HEADERS, 4, b"\x88"),
        frame(DATA, 0, &frame(GOAWAY, 0, &[0; 8])),
        frame(DATA, 1, b""),
        frame(8, 0, &[0, 0, 1, 0]),
        frame(RST_STREAM, 0, &[0, 0, 0, 7]),
        frame(PING, ACK, &[0; 8]),
        frame(PING, 0, &[0; 8]),
        frame(GOAWAY, 0, &[0; 8]),
    ];
    use Frame::*;
    let told = [Headers, Data(17), Data(0), Reset(Reason::REFUSED_STREAM), Ping, GoAway];
    assert_eq!(check(&wire.concat()), told);
}
