//! One pass over a JSON body that builds no tree and notes where things are.
//!
//! It reads JSON as Python does: a BOM, `NaN` and `Infinity` are accepted, keys are compared
//! unescaped, and the last of two equal keys wins.

use std::borrow::Cow;
use std::ops::Range;

use compact_str::CompactString;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::{skip, values};
use crate::decision::codec::findings::{
    Candidate, Column, Container, FieldStates, Findings, Found, Inline, InlineItem, Limits,
    NullKey, Scanned,
};
use crate::decision::codec::naming::Naming;
use crate::decision::codec::shape::{Shape, StateKey};
use crate::decision::codec::spec::Spec;
use crate::decision::codec::tree::{NodeId, ROOT, Role, Scope};
use crate::decision::codec::values::{ENTRY, Readings};
use crate::decision::policy::{Entries, Given, Reading, Rules, Uninspected, are_spelled_alike};

/// UTF-8's byte order mark, which may come before any JSON that sordino reads.
pub const BOM: &[u8] = b"\xEF\xBB\xBF";

/// A batch starts with room for this many.
const USUAL_ITEMS: usize = 32;

/// Positions in the result are offsets into the whole body, BOM included.
pub fn scan<'c>(
    spec: &'c Spec,
    body: &[u8],
    rules: &Rules,
    scanned: &mut Scanned<'c>,
) -> Result<(), Uninspected> {
    if body.is_empty() {
        return Err(Uninspected::EmptyBody);
    }
    // jiter does not check the strings that it skips.
    simdutf8::basic::from_utf8(body).map_err(|_| Uninspected::NotUtf8)?;

    let Scanned { root, items, limits, .. } = scanned;
    let text = body.strip_prefix(BOM).unwrap_or(body);
    let json = Jiter::new(text).with_allow_inf_nan();
    let mut scanner =
        Scanner { spec, body, offset: body.len() - text.len(), json, rules, items, limits };
    match scanner.value(root, ROOT).and_then(|()| scanner.json.finish()) {
        Ok(()) if root.is_object() || root.tree()[ROOT].role == Role::Items => Ok(()),
        Ok(()) => Err(Uninspected::NotAnObject),
        Err(JiterError {
            error_type: JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded),
            ..
        }) => Err(Uninspected::TooDeep),
        Err(_) => Err(Uninspected::InvalidJson),
    }
}

struct Scanner<'c, 'b> {
    spec: &'c Spec,
    body: &'b [u8],
    /// Where `json` begins: behind the BOM, or behind the last value that was skipped.
    offset: usize,
    json: Jiter<'b>,
    rules: &'b Rules,
    items: &'b mut Vec<Findings<'c>>,
    limits: &'b mut Limits,
}

/// Follows the members of an object or the items of an array.
struct Members {
    /// The end of the latest, or else the position behind the opening bracket.
    tail: usize,
    is_empty: bool,
}

impl Members {
    fn opened_at(bracket: usize) -> Self {
        Self { tail: bracket + 1, is_empty: true }
    }

    /// Gives everything from the end of the previous member to the end of this one.
    fn advance_to(&mut self, end: usize) -> Range<usize> {
        self.is_empty = false;
        std::mem::replace(&mut self.tail, end)..end
    }

    fn into_container(self) -> Container {
        Container { tail: (self.tail..self.tail).into(), is_empty: self.is_empty }
    }
}

/// How an entry or a candidate names its action.
enum ActionName {
    Given { name: CompactString, written: Range<usize> },
    Absent,
    Invalid,
}

impl ActionName {
    fn meant<'n>(&'n self, naming: &'n Naming) -> Option<Cow<'n, str>> {
        match self {
            Self::Given { name, .. } => naming.meant(Some(name)),
            Self::Absent => naming.meant(None),
            Self::Invalid => None,
        }
    }
}

impl<'c> Scanner<'c, '_> {
    fn position(&self) -> usize {
        self.json.current_index() + self.offset
    }

    /// Passes over the next value.
    fn skip(&mut self) -> Result<(), JiterError> {
        let peek = self.json.peek()?;
        if matches!(peek, Peek::Object | Peek::Array)
            && let Some(end) = skip::end_of_container(self.body, self.position())
        {
            self.go_to(end);
            return Ok(());
        }
        self.json.known_skip(peek)
    }

    /// Passes over a value that is of no use where it stands.
    fn skip_other(&mut self) -> Result<Found, JiterError> {
        self.skip()?;
        Ok(Found::Other)
    }

    /// jiter keeps no state between tokens, so a new one can go on from any.
    fn go_to(&mut self, position: usize) {
        self.offset = position;
        self.json = Jiter::new(&self.body[position..]).with_allow_inf_nan();
    }

    // The way to the fields.

    /// Reads the next value as that of `node`. Recursion is as deep as the config's longest path.
    fn value(&mut self, findings: &mut Findings<'c>, node: NodeId) -> Result<(), JiterError> {
        let peek = self.json.peek()?;
        let start = self.position();
        // A repeated key replaces the earlier value whole, with all that was found inside it.
        findings.forget(node);
        let described = &findings.tree()[node];
        let found = match (described.role, peek) {
            (Role::Posteriors, _) => self.posteriors(findings, peek)?,
            (Role::Column(index), _) => self.column(index, peek)?,
            (Role::Candidates, _) => self.candidates(findings, peek)?,
            (Role::Inputs, _) => self.inputs(findings, node, peek)?,
            (Role::Items, Peek::Array) => self.batch()?,
            (_, Peek::Null) => {
                self.json.known_null()?;
                Found::Null(start..self.position())
            }
            (Role::Presence, _) => self.skip_other()?,
            (_, Peek::Object) => self.object(findings, node)?,
            (_, Peek::Array) => match &described.each {
                Some(scope) => self.each(findings, scope)?,
                None => self.skip_other()?,
            },
            _ => match name(&mut self.json, peek)? {
                Some(name) => Found::Name(name.into()),
                None => Found::Other,
            },
        };
        findings.set(node, found);
        Ok(())
    }

    fn object(&mut self, findings: &mut Findings<'c>, node: NodeId) -> Result<Found, JiterError> {
        let tree = findings.tree();
        let mut members = Members::opened_at(self.position());
        let mut next = self.json.known_object()?;
        while let Some(key) = next {
            if let Some(child) = tree[node].child(key) {
                self.value(findings, child)?;
                let member = members.advance_to(self.position());
                if self.holds_posteriors(tree[child].role) {
                    findings.note_posteriors(member.into());
                } else if let Some(field) = tree[child].dropped_as
                    && self.limits.admit_edit_sites(1, self.spec)
                {
                    findings.note_droppable(field, member.into());
                }
            } else {
                for (name, child) in &tree[node].edited_children {
                    if are_spelled_alike(name, key) {
                        findings.note_misspelled(*child);
                    }
                }
                self.skip()?;
                members.advance_to(self.position());
            }
            next = self.json.next_key()?;
        }
        Ok(Found::Object(members.into_container()))
    }

    /// Whether `strip` removes a member of this role. The array of `inline` is the caller's own.
    fn holds_posteriors(&self, role: Role) -> bool {
        match role {
            Role::Posteriors => !matches!(self.spec.form.shape, Shape::Inline(_)),
            Role::Column(_) => true,
            _ => false,
        }
    }

    /// Reads an array that a `*` leads into. Its items use the same nodes, one after another.
    fn each(&mut self, findings: &mut Findings<'c>, scope: &Scope) -> Result<Found, JiterError> {
        let mut states = Box::<FieldStates>::default();
        let mut next = self.json.known_array()?;
        while next.is_some() {
            self.value(findings, scope.root)?;
            findings.finish_item(scope, &mut states, self.spec, self.limits);
            next = self.json.array_step()?;
        }
        Ok(Found::Each(states))
    }

    fn batch(&mut self) -> Result<Found, JiterError> {
        let mut items = Vec::with_capacity(USUAL_ITEMS);
        let mut count = 0;
        let mut next = self.json.known_array()?;
        while next.is_some() {
            if count < self.spec.bounds.items {
                self.value(items.push_mut(Findings::new(&self.spec.keys.request)), ROOT)?;
            } else {
                self.skip()?;
            }
            count += 1;
            next = self.json.array_step()?;
        }
        *self.items = items;
        Ok(Found::Items { count })
    }

    // The shapes `map`, `list` and `inline`.

    fn posteriors(&mut self, findings: &mut Findings<'c>, peek: Peek) -> Result<Found, JiterError> {
        match (peek, &self.spec.form.shape) {
            (_, Shape::Inline(keys)) => return self.inline(findings, keys, peek),
            (Peek::Object, Shape::Map) => return self.map(findings),
            (Peek::Array, Shape::List) => return self.list(findings),
            _ => {}
        }
        let start = self.position();
        self.skip()?;
        let value = start..self.position();
        let given = match &self.body[value.clone()] {
            b"null" => Given::Empty,
            [b'{' | b'[', inside @ .., _] if inside.trim_ascii().is_empty() => Given::Empty,
            _ => Given::Malformed,
        };
        Ok(Found::Posteriors(given, value.into()))
    }

    fn map(&mut self, findings: &mut Findings<'_>) -> Result<Found, JiterError> {
        let spec = self.spec;
        let actions = &self.rules.actions;
        let start = self.position();
        let mut next = self.json.known_object()?;
        if next.is_none() {
            return Ok(Found::Posteriors(Given::Empty, (start..self.position()).into()));
        }
        let mut entries = Entries::default();
        let mut tail = start;
        let mut is_malformed = false;
        while let Some(key) = next {
            let mut action = None;
            if let Some(name) = spec.form.naming.names.name(key) {
                action = entries.add(&name, actions, findings.unlisted_for(&spec.form));
                // A schema's map keeps its keys apart. In plain JSON they may be a struct's fields.
                if action.is_none() && !spec.keys.has_schema {
                    for &meant in actions.spelled_like(&name) {
                        entries.note_misspelled(meant);
                    }
                }
            } else {
                is_malformed = true;
            }
            if let Some(action) = action {
                entries.note_null(action, self.json.peek()? == Peek::Null);
            }
            if let Some(values) = &spec.values {
                let mut readings = values.unread();
                values::read(&mut self.json, values, values.start, &mut readings)?;
                spec.assess(action, &readings, self.rules, &mut entries);
            } else {
                self.skip()?;
            }
            tail = self.position();
            next = self.json.next_key()?;
        }
        let given = if is_malformed { Given::Malformed } else { Given::Entries(entries.into()) };
        Ok(Found::Posteriors(given, (tail..tail).into()))
    }

    fn list(&mut self, findings: &mut Findings<'_>) -> Result<Found, JiterError> {
        let spec = self.spec;
        let actions = &self.rules.actions;
        let start = self.position();
        let mut next = self.json.known_array()?;
        if next.is_none() {
            return Ok(Found::Posteriors(Given::Empty, (start..self.position()).into()));
        }
        let mut entries = Entries::default();
        let mut tail = start;
        let mut is_malformed = false;
        while let Some(peek) = next {
            let mut readings = spec.no_readings();
            let action_name = self.list_entry(peek, &mut readings)?;
            // With a schema, a number and a name are known to be the same action or not.
            if let ActionName::Given { name, written } = &action_name
                && !spec.keys.has_schema
            {
                entries.note_type(name, self.body[written.start] != b'"', actions);
            }
            match action_name.meant(&spec.form.naming) {
                Some(name) => {
                    let action = entries.add(&name, actions, findings.unlisted_for(&spec.form));
                    spec.assess(action, &readings, self.rules, &mut entries);
                }
                None => is_malformed = true,
            }
            tail = self.position();
            next = self.json.array_step()?;
        }
        let given = if is_malformed { Given::Malformed } else { Given::Entries(entries.into()) };
        Ok(Found::Posteriors(given, (tail..tail).into()))
    }

    fn list_entry(
        &mut self,
        peek: Peek,
        readings: &mut Readings,
    ) -> Result<ActionName, JiterError> {
        if peek != Peek::Object {
            self.skip()?;
            return Ok(ActionName::Invalid);
        }
        let spec = self.spec;
        let mut action_name = ActionName::Absent;
        let mut next = self.json.known_object()?;
        while let Some(key) = next {
            if spec.form.naming.is_key(key) {
                action_name = self.action_name(&spec.form.naming)?;
            } else if let Some(values) = &spec.values {
                let node = values.child(ENTRY, key);
                values::read_or_skip(&mut self.json, values, node, readings)?;
            } else {
                self.skip()?;
            }
            next = self.json.next_key()?;
        }
        Ok(action_name)
    }

    fn inline(
        &mut self,
        findings: &mut Findings<'_>,
        keys: &[StateKey],
        peek: Peek,
    ) -> Result<Found, JiterError> {
        let mut items = Box::<Inline>::default();
        if peek != Peek::Array {
            items.is_malformed = peek != Peek::Null;
            self.skip()?;
            return Ok(Found::Inline(items));
        }
        let mut next = self.json.known_array()?;
        while let Some(peek) = next {
            if self.limits.admit_candidate(items.actions.len(), self.spec) && peek == Peek::Object {
                self.inline_item(findings, keys, &mut items)?;
            } else {
                items.is_malformed = true;
                self.skip()?;
            }
            next = self.json.array_step()?;
        }
        Ok(Found::Inline(items))
    }

    fn inline_item(
        &mut self,
        findings: &mut Findings<'_>,
        keys: &[StateKey],
        items: &mut Inline,
    ) -> Result<(), JiterError> {
        let spec = self.spec;
        let mut action_name = ActionName::Absent;
        let mut readings = spec.no_readings();
        let mut present = 0_u64;
        let mut nulls: Vec<NullKey> = Vec::new();
        let mut is_misspelled = false;
        let mut members = Members::opened_at(self.position());
        let mut next = self.json.known_object()?;
        while let Some(key) = next {
            let is_name = spec.form.naming.is_key(key);
            let state_index = keys.iter().position(|state| state.is(key));
            if !is_name && state_index.is_none() {
                is_misspelled |= keys.iter().any(|state| are_spelled_alike(&state.step.key, key));
            }
            let checked_node = spec.values.as_ref().and_then(|values| values.child(ENTRY, key));
            let is_null = self.json.peek()? == Peek::Null;
            let start = self.position();
            if is_name {
                action_name = self.action_name(&spec.form.naming)?;
            } else if let (Some(values), Some(node)) = (&spec.values, checked_node) {
                values::read(&mut self.json, values, node, &mut readings)?;
            } else {
                self.skip()?;
            }
            let member = members.advance_to(self.position());
            if let Some(index) = state_index {
                // A repeated key replaces the earlier value.
                nulls.retain(|earlier| earlier.index != index);
                if is_null {
                    nulls.push(NullKey { index, null: start..member.end });
                    present &= !(1 << index);
                } else {
                    present |= 1 << index;
                }
                findings.note_posteriors(member.into());
            }
            next = self.json.next_key()?;
        }
        items.is_misspelled |= is_misspelled && present == 0;
        let name = action_name.meant(&spec.form.naming);
        let item = InlineItem {
            name: name.as_deref(),
            present,
            readings: &readings,
            container: members.into_container(),
            nulls,
        };
        items.add(item, spec, self.rules);
        Ok(())
    }

    // The shapes `columns` and `tensors`.

    fn column(&mut self, index: usize, peek: Peek) -> Result<Found, JiterError> {
        let start = self.position();
        let mut column = Box::<Column>::default();
        match peek {
            Peek::Null => self.json.known_null()?,
            Peek::Array => {
                let mut next = self.json.known_array()?;
                while let Some(peek) = next {
                    self.column_element(index, peek, &mut column)?;
                    next = self.json.array_step()?;
                }
            }
            _ => return self.skip_other(),
        }
        column.value = start..self.position();
        Ok(Found::Column(column))
    }

    /// Adds the next value to the column of this index.
    fn column_element(
        &mut self,
        index: usize,
        peek: Peek,
        column: &mut Column,
    ) -> Result<(), JiterError> {
        let room = self.spec.column_room();
        let mut reading = if peek == Peek::Null {
            self.json.known_null()?;
            Reading::Absent
        } else if column.length < room {
            values::scalar(&mut self.json, peek)?
        } else {
            self.skip()?;
            Reading::Other
        };
        if let Some(leaf) = &self.spec.form.shape.keys()[index].leaf {
            reading = leaf.reading(reading);
        }
        column.push(reading, room);
        Ok(())
    }

    fn inputs(
        &mut self,
        findings: &mut Findings<'_>,
        node: NodeId,
        peek: Peek,
    ) -> Result<Found, JiterError> {
        if peek != Peek::Array {
            return self.skip_other();
        }
        let mut members = Members::opened_at(self.position());
        let mut next = self.json.known_array()?;
        while let Some(peek) = next {
            let mut role = None;
            if peek == Peek::Object {
                role = self.tensor(findings, node)?;
            } else {
                self.skip()?;
            }
            let member = members.advance_to(self.position());
            if let Some(Role::Column(_)) = role {
                findings.note_posteriors(member.into());
            }
            next = self.json.array_step()?;
        }
        Ok(Found::Object(members.into_container()))
    }

    /// Gives its role, if the route knows its name. That name may come last, so its data is first
    /// only passed over.
    fn tensor(
        &mut self,
        findings: &mut Findings<'_>,
        inputs: NodeId,
    ) -> Result<Option<Role>, JiterError> {
        let tree = findings.tree();
        let (mut node, mut data, mut dimensions) = (None, None, None);
        let mut next = self.json.known_object()?;
        while let Some(key) = next {
            let (is_name, is_data, is_shape) = (key == "name", key == "data", key == "shape");
            let peek = self.json.peek()?;
            let start = self.position();
            if is_name && peek == Peek::String {
                node = tree[inputs].child(self.json.known_str()?);
            } else {
                self.skip()?;
                if is_name {
                    node = None;
                } else if is_data {
                    data = Some(start..self.position());
                } else if is_shape {
                    dimensions = Some(start..self.position());
                }
            }
            next = self.json.next_key()?;
        }
        let Some(node) = node else { return Ok(None) };
        let end = self.position();
        let found = match data {
            Some(data) => self.tensor_data(findings, tree[node].role, data, dimensions)?,
            None => Found::Other,
        };
        findings.set(node, found);
        self.go_to(end);
        Ok(Some(tree[node].role))
    }

    fn tensor_data(
        &mut self,
        findings: &mut Findings<'_>,
        role: Role,
        value: Range<usize>,
        dimensions: Option<Range<usize>>,
    ) -> Result<Found, JiterError> {
        self.go_to(value.start);
        match role {
            Role::Column(_) if dimensions.is_none() => Ok(Found::Other),
            Role::Column(index) => {
                let mut column = Box::new(Column { value, dimensions, ..Column::default() });
                self.tensor_elements(|scanner, peek| {
                    scanner.column_element(index, peek, &mut column)
                })?;
                Ok(Found::Column(column))
            }
            Role::Candidates => {
                let mut found = Found::Candidates(Vec::new());
                self.tensor_elements(|scanner, peek| {
                    scanner.candidate(findings, peek, &mut found)
                })?;
                Ok(found)
            }
            _ => {
                let mut names = Vec::new();
                self.tensor_elements(|scanner, peek| {
                    let name = name(&mut scanner.json, peek)?;
                    // One more than a batch may have is enough to tell that there are too many.
                    if names.len() <= scanner.spec.bounds.items {
                        names.push(name.map(CompactString::from));
                    }
                    Ok(())
                })?;
                Ok(match &mut names[..] {
                    [] => Found::Nothing,
                    [None] => Found::Other,
                    [Some(name)] => Found::Name(std::mem::take(name)),
                    _ => Found::Names(names),
                })
            }
        }
    }

    /// Has `read` read each element of a tensor's data, which may be nested as its shape is.
    fn tensor_elements(
        &mut self,
        mut read: impl FnMut(&mut Self, Peek) -> Result<(), JiterError>,
    ) -> Result<(), JiterError> {
        let mut next = Some(self.json.peek()?);
        if next == Some(Peek::Null) {
            return Ok(());
        }
        let mut depth = 0_usize;
        loop {
            match next {
                Some(Peek::Array) => {
                    depth += 1;
                    next = self.json.known_array()?;
                    continue;
                }
                Some(peek) => read(self, peek)?,
                None => depth -= 1,
            }
            if depth == 0 {
                return Ok(());
            }
            next = self.json.array_step()?;
        }
    }

    // The actions that a request brings itself: an array of names, or of objects that have one.

    fn candidates(&mut self, findings: &mut Findings<'_>, peek: Peek) -> Result<Found, JiterError> {
        let mut found = Found::Candidates(Vec::new());
        match peek {
            Peek::Null => self.json.known_null()?,
            Peek::Array => {
                let mut next = self.json.known_array()?;
                while let Some(peek) = next {
                    self.candidate(findings, peek, &mut found)?;
                    next = self.json.array_step()?;
                }
            }
            _ => return self.skip_other(),
        }
        Ok(found)
    }

    /// Adds the next value to `found`, or makes that `Other` if it names no action.
    fn candidate(
        &mut self,
        findings: &mut Findings<'_>,
        peek: Peek,
        found: &mut Found,
    ) -> Result<(), JiterError> {
        let naming = self.spec.form.candidates.as_ref().expect("the route has candidates");
        let action_name = match peek {
            Peek::Object => self.action_name_inside(naming)?,
            Peek::Null => {
                self.json.known_null()?;
                ActionName::Invalid
            }
            _ => self.action_name(naming)?,
        };
        let Found::Candidates(all) = found else { return Ok(()) };
        if !self.limits.admit_candidate(all.len(), self.spec) {
            return Ok(());
        }
        let Some(name) = action_name.meant(naming) else {
            *found = Found::Other;
            return Ok(());
        };
        let action = findings.unlisted_mut().index_of(&name, &self.rules.actions);
        let name = if let ActionName::Given { written, .. } = &action_name {
            written.clone()
        } else {
            0..0
        };
        all.push(Candidate { action, name });
        Ok(())
    }

    fn action_name_inside(&mut self, naming: &Naming) -> Result<ActionName, JiterError> {
        let mut action_name = ActionName::Absent;
        let mut next = self.json.known_object()?;
        while let Some(key) = next {
            if naming.is_key(key) {
                action_name = self.action_name(naming)?;
            } else {
                self.skip()?;
            }
            next = self.json.next_key()?;
        }
        Ok(action_name)
    }

    /// Reads the next value as an action's name.
    fn action_name(&mut self, naming: &Naming) -> Result<ActionName, JiterError> {
        let peek = self.json.peek()?;
        let start = self.position();
        let name = name(&mut self.json, peek)?.map(CompactString::from);
        let written = start..self.position();
        Ok(match name {
            Some(name) => ActionName::Given { name, written },
            None if peek == Peek::Null => ActionName::Absent,
            // To ProtoJSON, 10.0 is an integer too.
            None if peek.is_num() && naming.names.is_numeric() => ActionName::Given {
                name: CompactString::from_utf8_lossy(&self.body[written.clone()]),
                written,
            },
            None => ActionName::Invalid,
        })
    }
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
