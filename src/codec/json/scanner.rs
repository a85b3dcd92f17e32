//! One pass over a body that builds no tree and notes where things are.
//!
//! It reads JSON as Python does: a BOM, `NaN` and `Infinity` are accepted, keys are compared
//! unescaped, and the last of two equal keys wins.

use std::ops::Range;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::{BOM, skip};
use crate::codec::fields::{NodeId, ROOT, Role};
use crate::codec::findings::{Container, Findings, Found, Scanned};
use crate::codec::{Codec, Shape};
use crate::policy::{Given, Rules, Uninspected, are_spelled_alike};

/// A batch starts with room for this many.
const USUAL_ITEMS: usize = 32;

/// Positions in the result are offsets into the whole body, BOM included.
pub(in crate::codec) fn scan<'c>(
    codec: &'c Codec,
    body: &[u8],
    rules: &Rules,
    Scanned { root, items, is_too_long, .. }: &mut Scanned<'c>,
) -> Result<(), Uninspected> {
    if body.is_empty() {
        return Err(Uninspected::EmptyBody);
    }
    // jiter does not check the strings that it skips.
    simdutf8::basic::from_utf8(body).map_err(|_| Uninspected::NotUtf8)?;

    let text = body.strip_prefix(BOM).unwrap_or(body);
    let (offset, json) = (body.len() - text.len(), Jiter::new(text).with_allow_inf_nan());
    let mut scanner = Scanner { codec, body, offset, json, rules, items, is_too_long };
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

/// The file of each shape adds its reader.
pub(super) struct Scanner<'c, 'b> {
    pub(super) codec: &'c Codec,
    pub(super) body: &'b [u8],
    /// Where `json` begins: behind the BOM, or behind the last value that was skipped.
    offset: usize,
    pub(super) json: Jiter<'b>,
    pub(super) rules: &'b Rules,
    pub(super) is_too_long: &'b mut bool,
    items: &'b mut Vec<Findings<'c>>,
}

impl<'c> Scanner<'c, '_> {
    pub(super) fn position(&self) -> usize {
        self.json.current_index() + self.offset
    }

    /// Passes over the next value.
    pub(super) fn skip(&mut self) -> Result<(), JiterError> {
        let peek = self.json.peek()?;
        let end = matches!(peek, Peek::Object | Peek::Array)
            .then(|| skip::end_of_container(self.body, self.position()));
        let Some(end) = end.flatten() else { return self.json.known_skip(peek) };
        self.go_to(end);
        Ok(())
    }

    /// jiter keeps no state between tokens, so a new one can go on from any.
    pub(super) fn go_to(&mut self, position: usize) {
        (self.offset, self.json) =
            (position, Jiter::new(&self.body[position..]).with_allow_inf_nan());
    }

    /// Reads the next value as that of `node`. Recursion is as deep as the config's longest path.
    fn value(&mut self, findings: &mut Findings<'c>, node: NodeId) -> Result<(), JiterError> {
        let peek = self.json.peek()?;
        let start = self.position();
        // A repeated key replaces the earlier value whole, with all that was found inside it.
        findings.forget(node);
        findings.found[node] = match (findings.tree[node].role, peek) {
            (Role::Posteriors, _) => self.posteriors(findings, peek)?,
            (Role::Column(index), _) => self.column(index, peek)?,
            (Role::Candidates, _) => self.candidates(findings, peek)?,
            (Role::Inputs, _) => self.inputs(findings, node, peek)?,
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
        let mut items = Vec::with_capacity(USUAL_ITEMS);
        let (mut count, mut next) = (0, self.json.known_array()?);
        while next.is_some() {
            if count < self.codec.bounds.items {
                self.value(items.push_mut(Findings::new(&self.codec.fields.request)), ROOT)?;
            } else {
                self.skip()?;
            }
            count += 1;
            next = self.json.array_step()?;
        }
        *self.items = items;
        Ok(Found::Items { count })
    }

    fn object(&mut self, findings: &mut Findings<'c>, node: NodeId) -> Result<Found, JiterError> {
        let nodes = findings.tree;
        let mut members = self.enter();
        let mut key = self.json.known_object()?;
        while let Some(text) = key {
            let known = nodes[node].children.iter().find(|(name, _)| name == text).map(|it| it.1);
            if known.is_none() {
                for (name, child) in &nodes[node].edited_children {
                    if are_spelled_alike(name, text) && !findings.misspelled.contains(child) {
                        findings.misspelled.push(*child);
                    }
                }
            }
            match known {
                Some(child) => self.value(findings, child)?,
                None => self.skip()?,
            }
            let is_state = known.is_some_and(|child| match nodes[child].role {
                Role::Posteriors => !matches!(self.codec.form.shape, Shape::Inline(_)),
                role => matches!(role, Role::Column(_)),
            });
            self.passed(&mut members, is_state, findings);
            key = self.json.next_key()?;
        }
        Ok(Found::Object(members.into_container()))
    }

    /// Call it at an opening bracket.
    pub(super) fn enter(&self) -> Members {
        Members { tail: self.position() + 1, is_empty: true, has_kept: false }
    }

    /// Call it behind each member. `strip` removes those that are state.
    pub(super) fn passed(
        &self,
        members: &mut Members,
        is_state: bool,
        findings: &mut Findings<'_>,
    ) {
        if is_state {
            findings.note_copy(self.member_range(members.tail, members.has_kept).into());
        }
        *members = Members {
            tail: self.position(),
            is_empty: false,
            has_kept: members.has_kept || !is_state,
        };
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

    fn posteriors(&mut self, findings: &mut Findings<'c>, peek: Peek) -> Result<Found, JiterError> {
        let start = self.position();
        Ok(match (peek, &self.codec.form.shape) {
            (_, Shape::Inline(keys)) => self.inline(findings, keys, peek)?,
            (Peek::Object, Shape::Map) => self.map(findings)?,
            (Peek::Array, Shape::List) => self.list(findings)?,
            _ => {
                self.skip()?;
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
}

/// Follows the members of an object or the items of an array, so that some can be stripped.
pub(super) struct Members {
    /// The end of the latest.
    tail: usize,
    is_empty: bool,
    has_kept: bool,
}

impl Members {
    pub(super) fn into_container(self) -> Container {
        let Self { tail, is_empty, has_kept } = self;
        Container { tail: (tail..tail).into(), is_empty, has_kept }
    }
}

/// Reads a value, and gives its text if it is a string or an integer.
pub(super) fn name<'a>(json: &'a mut Jiter<'_>, peek: Peek) -> Result<Option<&'a str>, JiterError> {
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
