//! One pass over a body that builds no tree and notes where things are.
//!
//! It reads JSON as Python does: a BOM, `NaN` and `Infinity` are accepted, keys are compared
//! unescaped, and the last of two equal keys wins.

use std::ops::Range;

use compact_str::CompactString;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::{BOM, skip, values};
use crate::codec::Codec;
use crate::codec::fields::{NodeId, ROOT, Role};
use crate::codec::findings::{Findings, Found, Scanned};
use crate::codec::values::{ENTRY, Readings};
use crate::policy::{Entries, Given, Rules, Uninspected};

/// Positions in the result are offsets into the whole body, BOM included.
pub(in crate::codec) fn scan<'c>(
    codec: &'c Codec,
    body: &[u8],
    rules: &Rules,
    Scanned { root, items, .. }: &mut Scanned<'c>,
) -> Result<(), Uninspected> {
    if body.is_empty() {
        return Err(Uninspected::EmptyBody);
    }
    // jiter does not check the strings that it skips.
    simdutf8::basic::from_utf8(body).map_err(|_| Uninspected::NotUtf8)?;

    let text = body.strip_prefix(BOM).unwrap_or(body);
    let (offset, json) = (body.len() - text.len(), Jiter::new(text).with_allow_inf_nan());
    let mut scanner = Scanner { codec, body, offset, json, rules, items };
    match scanner.value(root, ROOT).and_then(|()| scanner.json.finish()) {
        Ok(()) if root.is_object() || root.tree[ROOT].role == Role::Items => Ok(()),
        Ok(()) => Err(Uninspected::NotAnObject),
        Err(error) => Err(match error.error_type {
            JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
                Uninspected::TooDeep
            }
            _ => Uninspected::InvalidJson,
        }),
    }
}

struct Scanner<'c, 'b> {
    codec: &'c Codec,
    body: &'b [u8],
    /// Where `json` begins: behind the BOM, or behind the last value that was skipped.
    offset: usize,
    json: Jiter<'b>,
    rules: &'b Rules,
    items: &'b mut Vec<Findings<'c>>,
}

impl<'c> Scanner<'c, '_> {
    fn position(&self) -> usize {
        self.json.current_index() + self.offset
    }

    /// Passes over the next value.
    fn skip(&mut self) -> Result<(), JiterError> {
        let peek = self.json.peek()?;
        let end = matches!(peek, Peek::Object | Peek::Array)
            .then(|| skip::end_of_container(self.body, self.position()));
        let Some(end) = end.flatten() else { return self.json.known_skip(peek) };
        // jiter keeps no state between tokens, so a new one can go on from here.
        (self.offset, self.json) = (end, Jiter::new(&self.body[end..]).with_allow_inf_nan());
        Ok(())
    }

    /// Reads the next value as that of `node`. Recursion is as deep as the config's longest path.
    fn value(&mut self, findings: &mut Findings<'c>, node: NodeId) -> Result<(), JiterError> {
        let peek = self.json.peek()?;
        let start = self.position();
        // A repeated key replaces the earlier value whole, with all that was found inside it.
        findings.forget(node);
        findings.found[node] = match (findings.tree[node].role, peek) {
            (Role::Posteriors, _) => self.posteriors(peek)?,
            (Role::Items, Peek::Array) => self.items()?,
            (_, Peek::Object) => self.object(findings, node)?,
            (_, Peek::Null) => {
                self.json.known_null()?;
                Found::Null(start..self.position())
            }
            _ => name(&mut self.json, peek)?.map_or(Found::Other, |name| Found::Name(name.into())),
        };
        Ok(())
    }

    fn items(&mut self) -> Result<Found, JiterError> {
        self.items.clear();
        let (mut count, mut next) = (0, self.json.known_array()?);
        while let Some(peek) = next {
            if count < self.codec.bounds.items {
                let mut item = Findings::new(&self.codec.fields.request);
                self.value(&mut item, ROOT)?;
                self.items.push(item);
            } else {
                self.json.known_skip(peek)?;
            }
            count += 1;
            next = self.json.array_step()?;
        }
        Ok(Found::Items { count })
    }

    fn object(&mut self, findings: &mut Findings<'c>, node: NodeId) -> Result<Found, JiterError> {
        let nodes = findings.tree;
        let child = |key: &str| {
            nodes[node].children.iter().find(|(name, _)| name == key).map(|(_, child)| *child)
        };
        let mut tail = self.position() + 1;
        let mut member = self.json.known_object()?.map(child);
        let empty = member.is_none();
        let mut any_kept = false;
        while let Some(known) = member {
            match known {
                Some(child) => self.value(findings, child)?,
                None => self.skip()?,
            }
            if known.is_some_and(|child| nodes[child].role == Role::Posteriors) {
                findings.copies.push(self.member_range(tail, any_kept).into());
            } else {
                any_kept = true;
            }
            tail = self.position();
            member = self.json.next_key()?.map(child);
        }
        Ok(Found::Object { tail: (tail..tail).into(), empty })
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
        Ok(match (peek, self.codec.shape.is_list) {
            (Peek::Object, false) => self.map(start)?,
            (Peek::Array, true) => self.list(start)?,
            _ => {
                self.json.known_skip(peek)?;
                let value = start..self.position();
                let given = match &self.body[value.clone()] {
                    b"null" => Given::Empty,
                    [b'{' | b'[', inside @ .., _] if inside.trim_ascii().is_empty() => Given::Empty,
                    _ => Given::Malformed,
                };
                Found::Posteriors(given, value.into())
            }
        })
    }

    fn map(&mut self, start: usize) -> Result<Found, JiterError> {
        let (mut entries, mut tail) = (Entries::default(), start);
        let mut key = self.json.known_object()?;
        if key.is_none() {
            return Ok(Found::Posteriors(Given::Empty, (start..self.position()).into()));
        }
        while let Some(action) = key {
            let action = entries.add(action, &self.rules.actions);
            if let Some(action) = action {
                entries.note_null(action, self.json.peek()? == Peek::Null);
            }
            if let Some(values) = &self.codec.values {
                let mut readings = values.unread();
                values::read(&mut self.json, values, values.start, &mut readings)?;
                self.codec.assess(action, &readings, self.rules, &mut entries);
            } else {
                self.skip()?;
            }
            tail = self.position();
            key = self.json.next_key()?;
        }
        Ok(Found::Posteriors(Given::Entries(entries), (tail..tail).into()))
    }

    fn list(&mut self, start: usize) -> Result<Found, JiterError> {
        let (mut entries, mut tail) = (Entries::default(), start);
        let mut malformed = false;
        let mut buffer = CompactString::default();
        let mut next = self.json.known_array()?;
        if next.is_none() {
            return Ok(Found::Posteriors(Given::Empty, (start..self.position()).into()));
        }
        while let Some(peek) = next {
            let (shape, mut readings) = (&self.codec.shape, self.codec.unread());
            let action = match self.list_entry(peek, &mut buffer, &mut readings)? {
                Entry::Named { is_integer } => {
                    // With a schema, a number and a name are known to be the same action or not.
                    if shape.action.field.is_none() {
                        entries.note_type(&buffer, is_integer, &self.rules.actions);
                    }
                    shape.meant(Some(&buffer))
                }
                Entry::Unnamed => shape.meant(None),
                Entry::Invalid => None,
            };
            malformed |= action.is_none();
            let action = action.and_then(|action| entries.add(action, &self.rules.actions));
            self.codec.assess(action, &readings, self.rules, &mut entries);
            tail = self.position();
            next = self.json.array_step()?;
        }
        let given = if malformed { Given::Malformed } else { Given::Entries(entries) };
        Ok(Found::Posteriors(given, (tail..tail).into()))
    }

    /// Reads one entry of a list, and leaves its action in `action` if it names one.
    fn list_entry(
        &mut self,
        peek: Peek,
        action: &mut CompactString,
        readings: &mut Readings,
    ) -> Result<Entry, JiterError> {
        if peek != Peek::Object {
            self.json.known_skip(peek)?;
            return Ok(Entry::Invalid);
        }
        let (mut entry, step) = (Entry::Unnamed, &self.codec.shape.action);
        let mut key = self.json.known_object()?;
        let values = self.codec.values.as_ref();
        while let Some(text) = key {
            if text == step.key || Some(text) == step.other_spelling() {
                let peek = self.json.peek()?;
                entry = match name(&mut self.json, peek)? {
                    Some(name) => {
                        *action = name.into();
                        Entry::Named { is_integer: peek != Peek::String }
                    }
                    None if peek == Peek::Null => Entry::Unnamed,
                    None => Entry::Invalid,
                };
            } else if let Some(values) = values {
                let node = values.child(ENTRY, text);
                values::read_or_skip(&mut self.json, values, node, readings)?;
            } else {
                self.skip()?;
            }
            key = self.json.next_key()?;
        }
        Ok(entry)
    }
}

enum Entry {
    Named { is_integer: bool },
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
