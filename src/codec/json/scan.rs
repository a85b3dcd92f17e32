//! One pass over a body that builds no tree and notes where things are.
//!
//! It reads JSON as Python does: a BOM, `NaN` and `Infinity` are accepted, keys are compared
//! unescaped, and the last of two equal keys wins.

use std::ops::Range;

use compact_str::CompactString;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use smallvec::SmallVec;

use super::Shape;
use super::fields::{Fields, NodeId, Place, ROOT};
use crate::codec::Envelope;
use crate::policy::{Actions, Entries, Given, Uninspected};

const BOM: &[u8] = b"\xEF\xBB\xBF";

/// What the body has at one node of the field tree.
#[derive(Debug)]
pub(super) enum Found {
    Nothing,
    Null(Range<usize>),
    /// A string or an integer, as text.
    Name(CompactString),
    /// `tail` is where a new last member goes.
    Object {
        tail: usize,
        empty: bool,
    },
    /// The range is what `fill` replaces: an empty value, or nothing behind the last entry.
    Posteriors(Given, Range<usize>),
    Other,
}

/// The result of the pass. Positions are offsets into the whole body, BOM included.
pub(super) struct Scan<'j> {
    pub(super) fields: &'j Fields,
    /// Indexed by [`NodeId`].
    pub(super) found: SmallVec<[Found; 6]>,
    /// Every posteriors member, shadowed ones too, each with the one comma that goes with it.
    pub(super) copies: SmallVec<[Range<usize>; 2]>,
}

impl<'j> Scan<'j> {
    pub(super) fn of(
        body: &[u8],
        fields: &'j Fields,
        shape: &Shape,
        actions: &Actions,
    ) -> Result<Self, Uninspected> {
        if body.is_empty() {
            return Err(Uninspected::EmptyBody);
        }
        // jiter does not check the strings that it skips.
        simdutf8::basic::from_utf8(body).map_err(|_| Uninspected::NotUtf8)?;

        let json = body.strip_prefix(BOM).unwrap_or(body);
        let found = fields.nodes.iter().map(|_| Found::Nothing).collect();
        let mut scanner = Scanner {
            body,
            offset: body.len() - json.len(),
            json: Jiter::new(json).with_allow_inf_nan(),
            shape,
            actions,
            scan: Self { fields, found, copies: SmallVec::new() },
        };
        match scanner.value(ROOT).and_then(|()| scanner.json.finish()) {
            Ok(()) if matches!(scanner.scan.found[ROOT], Found::Object { .. }) => Ok(scanner.scan),
            Ok(()) => Err(Uninspected::NotAnObject),
            Err(error) => Err(match error.error_type {
                JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
                    Uninspected::TooDeep
                }
                _ => Uninspected::InvalidJson,
            }),
        }
    }

    /// The first spelling that is present, as text. `default` names an absent or `null` one.
    pub(super) fn name(
        &self,
        spellings: &[Place],
        envelope: Envelope<'_>,
        default: Option<&str>,
    ) -> Option<CompactString> {
        for place in spellings {
            match place {
                Place::Envelope(index) => {
                    if let Some(value) = envelope(*index) {
                        return Some(value);
                    }
                }
                Place::Node(node) => match &self.found[*node] {
                    Found::Nothing => {}
                    Found::Null(_) => break,
                    Found::Name(name) => return Some(name.clone()),
                    _ => return None,
                },
            }
        }
        default.map(CompactString::from)
    }

    /// Takes the copy of the posteriors that the service will read. If there is one, the range
    /// is where `fill` edits it.
    pub(super) fn take_posteriors(&mut self) -> (Given, Range<usize>) {
        for &node in &self.fields.posteriors {
            if let Found::Posteriors(given, range) = &mut self.found[node] {
                return (std::mem::take(given), range.clone());
            }
        }
        let mut parents = self.fields.fill_path.iter().map(|&node| &self.found[node]);
        let blocked = parents.any(|found| matches!(found, Found::Name(_) | Found::Other));
        (if blocked { Given::Malformed } else { Given::Absent }, 0..0)
    }
}

struct Scanner<'b, 'j> {
    body: &'b [u8],
    /// The length of the BOM, which `json` does not see.
    offset: usize,
    json: Jiter<'b>,
    shape: &'b Shape,
    actions: &'b Actions,
    scan: Scan<'j>,
}

impl Scanner<'_, '_> {
    fn position(&self) -> usize {
        self.json.current_index() + self.offset
    }

    /// Reads the next value as that of `node`. Recursion is as deep as the config's longest path.
    fn value(&mut self, node: NodeId) -> Result<(), JiterError> {
        let peek = self.json.peek()?;
        let start = self.position();
        self.forget_below(node);
        self.scan.found[node] = match peek {
            _ if self.scan.fields.nodes[node].is_posteriors => self.posteriors(peek)?,
            Peek::Object => self.object(node)?,
            Peek::Null => {
                self.json.known_null()?;
                Found::Null(start..self.position())
            }
            _ => name(&mut self.json, peek)?.map_or(Found::Other, |name| Found::Name(name.into())),
        };
        Ok(())
    }

    /// A repeated key replaces the earlier value whole, with all that was found inside it.
    fn forget_below(&mut self, node: NodeId) {
        if !matches!(self.scan.found[node], Found::Object { .. }) {
            return;
        }
        for &(_, child) in &self.scan.fields.nodes[node].children {
            self.forget_below(child);
            self.scan.found[child] = Found::Nothing;
        }
    }

    fn object(&mut self, node: NodeId) -> Result<Found, JiterError> {
        let nodes = &self.scan.fields.nodes;
        let child = |key: &str| {
            nodes[node].children.iter().find(|(name, _)| name == key).map(|(_, child)| *child)
        };
        let mut tail = self.position() + 1;
        let mut member = self.json.known_object()?.map(child);
        let empty = member.is_none();
        let mut any_kept = false;
        while let Some(known) = member {
            match known {
                Some(child) => self.value(child)?,
                None => self.json.next_skip()?,
            }
            if known.is_some_and(|child| nodes[child].is_posteriors) {
                let copy = self.member_range(tail, any_kept);
                self.scan.copies.push(copy);
            } else {
                any_kept = true;
            }
            tail = self.position();
            member = self.json.next_key()?.map(child);
        }
        Ok(Found::Object { tail, empty })
    }

    /// The member just read, which follows `previous_end`. It takes the comma before it, or the
    /// one after it if no member before it is kept.
    fn member_range(&self, previous_end: usize, any_kept: bool) -> Range<usize> {
        let next_token = |from: usize| self.body.len() - self.body[from..].trim_ascii_start().len();
        let is_comma = |at: usize| self.body.get(at) == Some(&b',');
        let (start, end) = (next_token(previous_end), self.position());
        if any_kept {
            return start..end;
        }
        let key = if is_comma(start) { next_token(start + 1) } else { start };
        let after = next_token(end);
        key..if is_comma(after) { after + 1 } else { end }
    }

    fn posteriors(&mut self, peek: Peek) -> Result<Found, JiterError> {
        let start = self.position();
        Ok(match (peek, self.shape) {
            (Peek::Object, Shape::Map) => self.map(start)?,
            (Peek::Array, Shape::List { action_key, default_action }) => {
                self.list(start, action_key, default_action.as_deref())?
            }
            _ => {
                self.json.known_skip(peek)?;
                let value = start..self.position();
                let given = match &self.body[value.clone()] {
                    b"null" => Given::Empty,
                    [b'{' | b'[', inside @ .., _] if inside.trim_ascii().is_empty() => Given::Empty,
                    _ => Given::Malformed,
                };
                Found::Posteriors(given, value)
            }
        })
    }

    fn map(&mut self, start: usize) -> Result<Found, JiterError> {
        let (mut entries, mut tail) = (Entries::default(), start);
        let mut key = self.json.known_object()?;
        if key.is_none() {
            return Ok(Found::Posteriors(Given::Empty, start..self.position()));
        }
        while let Some(action) = key {
            entries.add(action, self.actions);
            self.json.next_skip()?;
            tail = self.position();
            key = self.json.next_key()?;
        }
        Ok(Found::Posteriors(Given::Entries(entries), tail..tail))
    }

    fn list(
        &mut self,
        start: usize,
        action_key: &str,
        default_action: Option<&str>,
    ) -> Result<Found, JiterError> {
        let (mut entries, mut tail) = (Entries::default(), start);
        let mut malformed = false;
        let mut buffer = CompactString::default();
        let mut next = self.json.known_array()?;
        if next.is_none() {
            return Ok(Found::Posteriors(Given::Empty, start..self.position()));
        }
        while let Some(peek) = next {
            match (self.list_entry(peek, action_key, &mut buffer)?, default_action) {
                (Entry::Named, _) => entries.add(&buffer, self.actions),
                (Entry::Unnamed, Some(action)) => entries.add(action, self.actions),
                (Entry::Unnamed, None) | (Entry::Invalid, _) => malformed = true,
            }
            tail = self.position();
            next = self.json.array_step()?;
        }
        let given = if malformed { Given::Malformed } else { Given::Entries(entries) };
        Ok(Found::Posteriors(given, tail..tail))
    }

    /// Reads one entry of a list, and leaves its action in `action` if it names one.
    fn list_entry(
        &mut self,
        peek: Peek,
        action_key: &str,
        action: &mut CompactString,
    ) -> Result<Entry, JiterError> {
        if peek != Peek::Object {
            self.json.known_skip(peek)?;
            return Ok(Entry::Invalid);
        }
        let mut entry = Entry::Unnamed;
        let mut key = self.json.known_object()?;
        while let Some(is_action) = key.map(|key| key == action_key) {
            let peek = self.json.peek()?;
            if is_action {
                entry = match name(&mut self.json, peek)? {
                    Some(name) => {
                        *action = name.into();
                        Entry::Named
                    }
                    None if peek == Peek::Null => Entry::Unnamed,
                    None => Entry::Invalid,
                };
            } else {
                self.json.known_skip(peek)?;
            }
            key = self.json.next_key()?;
        }
        Ok(entry)
    }
}

enum Entry {
    Named,
    Unnamed,
    Invalid,
}

/// Reads a value, and gives its text if it is a string or an integer.
fn name<'a>(json: &'a mut Jiter<'_>, peek: Peek) -> Result<Option<&'a str>, JiterError> {
    if peek == Peek::String {
        return json.known_str().map(Some);
    }
    let start = json.current_index();
    json.known_skip(peek)?;
    Ok(match json.slice_to_current(start) {
        b"-0" => Some("0"),
        text if text.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')) => {
            str::from_utf8(text).ok()
        }
        _ => None,
    })
}
