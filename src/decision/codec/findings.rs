//! What a scan has found, in terms that both formats share.

use std::ops::Range;

use compact_str::CompactString;
use smallvec::SmallVec;

use super::shape::Form;
use super::spec::Spec;
use super::splices::{Frames, Site};
use super::tree::{Keys, NameNode, NodeId, NodePath, Place, Places, ROOT, Scope, Tree};
use super::values::Readings;
use crate::decision::policy::{Entries, FieldFacts, FieldSet, Given, Reading, Rules, Unlisted};

/// Gives the value of a field that the request carries outside its body, by its index.
pub type Envelope<'e> = &'e dyn Fn(usize) -> Option<CompactString>;

/// What the body has at one node of a tree.
#[derive(Debug)]
pub enum Found {
    Nothing,
    Null(Range<usize>),
    /// A string, an integer or an enum, as text.
    Name(CompactString),
    /// An object, a message or the array of tensors.
    Object(Container),
    /// The elements of a tensor that has several, one for each row. An element that is no name is absent.
    Names(Vec<Option<CompactString>>),
    /// Posteriors in a map or a list. The site is what `fill` replaces: an empty value, or nothing behind the
    /// last entry.
    Posteriors(Given, Site),
    Inline(Box<Inline>),
    Column(Box<Column>),
    Candidates(Vec<Candidate>),
    /// An array that a `*` leads into, with what all its items lack.
    Each(Box<FieldStates>),
    /// A batch's array.
    Items {
        count: usize,
    },
    Other,
}

#[derive(Debug, Clone)]
pub struct Container {
    /// Where a new last member goes.
    pub tail: Site,
    pub is_empty: bool,
}

#[derive(Debug, Clone)]
pub struct Candidate {
    pub action: usize,
    /// Its name as the caller wrote it: a JSON value, or a field behind its key. It is empty if the
    /// name was left to the default.
    pub name: Range<usize>,
}

/// The items of the shape `inline`.
#[derive(Debug, Default)]
pub struct Inline {
    /// Each item's action. All that the route does not list have the first index past its own.
    pub actions: Vec<usize>,
    /// The entries of the items that have state.
    pub entries: Entries,
    pub stateless: Vec<Stateless>,
    pub is_malformed: bool,
    /// An item with no state has a key of the prior in another spelling.
    pub is_misspelled: bool,
}

/// One item of `inline`, as a scanner has read it.
pub struct InlineItem<'i> {
    pub name: Option<&'i str>,
    /// One bit for each of the prior's keys that has a value.
    pub present: u64,
    pub readings: &'i Readings,
    pub container: Container,
    pub nulls: Vec<NullKey>,
}

#[derive(Debug)]
pub struct Stateless {
    pub action: usize,
    pub item: Container,
    pub nulls: Vec<NullKey>,
}

/// A key of the prior whose value is `null`.
#[derive(Debug)]
pub struct NullKey {
    pub index: usize,
    pub null: Range<usize>,
}

impl Inline {
    pub fn add(&mut self, item: InlineItem<'_>, spec: &Spec, rules: &Rules) {
        let listed = item.name.and_then(|name| rules.actions.index_of(name));
        let action = listed.unwrap_or(rules.actions.names().len());
        self.actions.push(action);
        let mut keys = spec.form.shape.keys().iter().enumerate();
        if item.present == 0 {
            self.stateless.push(Stateless { action, item: item.container, nulls: item.nulls });
        } else if keys.all(|(index, key)| key.is_implicit || item.present & (1 << index) != 0) {
            spec.assess(Some(action), item.readings, rules, &mut self.entries);
        } else {
            self.is_malformed = true;
        }
    }
}

#[derive(Debug, Default)]
pub struct Column {
    pub length: usize,
    /// The position of each `null`, in ascending order.
    pub nulls: Vec<usize>,
    /// Empty while no value is checked, and cut off where no request can have so many actions.
    pub readings: Vec<Reading>,
    /// In JSON, the array or the `null`.
    pub value: Range<usize>,
    /// The `shape` of a tensor.
    pub dimensions: Option<Range<usize>>,
}

impl Column {
    /// `reading` is `Absent` for a `null`. `room` is how many are kept.
    pub fn push(&mut self, reading: Reading, room: usize) {
        if reading == Reading::Absent {
            self.nulls.push(self.length);
        }
        if self.length < room {
            self.readings.push(reading);
        }
        self.length += 1;
    }
}

/// One of a request's decisions. Only tensors can have several.
#[derive(Debug, Clone, Copy)]
pub struct Row {
    pub index: usize,
    pub count: usize,
}

impl Row {
    pub const ONLY: Self = Self { index: 0, count: 1 };

    /// This row's part of a tensor's elements. Gives nothing if the rows cannot have equally many.
    pub fn part_of(self, elements: usize) -> Option<Range<usize>> {
        if !elements.is_multiple_of(self.count) {
            return None;
        }
        let length = elements / self.count;
        Some(self.index * length..(self.index + 1) * length)
    }
}

/// Where a field that the body lacks would be written.
#[derive(Debug, Clone)]
pub struct Anchor {
    /// The position in the field's path of the deepest node that the body has.
    pub depth: usize,
    /// The end of that node's members, or the `null` that is its value.
    pub site: Site,
    pub is_empty: bool,
}

impl Anchor {
    pub fn is_null(&self) -> bool {
        !self.site.range.is_empty()
    }
}

/// One place where a named field could get its default.
#[derive(Debug)]
pub struct Gap {
    pub field: usize,
    pub anchor: Anchor,
}

/// What a request, or all the items of an array, have of the named fields.
#[derive(Debug, Default)]
pub struct FieldStates {
    pub facts: FieldFacts,
    pub gaps: Vec<Gap>,
}

/// A member that `strip` or `drop` may remove.
#[derive(Debug)]
pub struct Removable {
    /// The named field that it is a copy of. With none, it holds posteriors.
    pub field: Option<usize>,
    /// In JSON it begins at the end of the previous member, or behind the opening bracket.
    pub site: Site,
}

/// Keeps what one scan holds in proportion to the route's bounds.
#[derive(Debug, Default)]
pub struct Limits {
    edit_sites: usize,
    are_passed: bool,
}

impl Limits {
    pub fn are_passed(&self) -> bool {
        self.are_passed
    }

    /// Says whether a request that has `count` candidates may have one more.
    pub fn admit_candidate(&mut self, count: usize, spec: &Spec) -> bool {
        self.are_passed |= count == spec.bounds.items;
        !self.are_passed
    }

    /// Says whether the body may have this many more places for a named field's edit.
    pub fn admit_edit_sites(&mut self, count: usize, spec: &Spec) -> bool {
        self.edit_sites += count;
        self.are_passed |= self.edit_sites > spec.bounds.edit_sites();
        !self.are_passed
    }
}

/// The result of a scan.
pub struct Scanned<'c> {
    pub root: Findings<'c>,
    /// A batch's items, up to the most that it may have.
    pub items: Vec<Findings<'c>>,
    pub frames: Frames,
    pub limits: Limits,
}

impl<'c> Scanned<'c> {
    pub fn new(tree: &'c Tree) -> Self {
        Self {
            root: Findings::new(tree),
            items: Vec::new(),
            frames: Frames::default(),
            limits: Limits::default(),
        }
    }
}

/// Where a name is looked up, beside the request's own findings.
#[derive(Clone, Copy)]
pub struct NameSources<'s> {
    /// What a batch has outside its items.
    pub batch: Option<&'s Findings<'s>>,
    pub envelope: Envelope<'s>,
    /// Which element of a tensor is meant.
    pub row: Row,
}

/// What one body or one item of a batch has.
pub struct Findings<'c> {
    tree: &'c Tree,
    /// What the scan has found at each node, indexed by [`NodeId`].
    found: SmallVec<[Found; 6]>,
    /// In the order of their ends. Copies that a later one overrides are here too.
    removables: SmallVec<[Removable; 1]>,
    has_posteriors_field: bool,
    /// Most routes have no use for these.
    rare: Option<Box<Rare>>,
}

#[derive(Default)]
struct Rare {
    /// The actions that the request names and the route does not list.
    unlisted: Unlisted,
    /// The nodes whose keys the body has in a spelling that the config does not list.
    misspelled: Vec<NodeId>,
    /// The named fields that have a copy among the removables.
    present: FieldSet,
    /// The fields whose removal would bring back an earlier member of their `oneof`.
    undroppable: FieldSet,
}

impl<'c> Findings<'c> {
    pub fn new(tree: &'c Tree) -> Self {
        Self {
            tree,
            found: tree.iter().map(|_| Found::Nothing).collect(),
            removables: SmallVec::new(),
            has_posteriors_field: false,
            rare: None,
        }
    }

    pub fn tree(&self) -> &'c Tree {
        self.tree
    }

    pub fn found(&self, node: NodeId) -> &Found {
        &self.found[node]
    }

    pub fn found_mut(&mut self, node: NodeId) -> &mut Found {
        &mut self.found[node]
    }

    pub fn at_end(&self, path: &[NodeId]) -> &Found {
        &self.found[path[path.len() - 1]]
    }

    pub fn set(&mut self, node: NodeId, found: Found) {
        self.found[node] = found;
    }

    /// Leaves what has been found below the node.
    pub fn take(&mut self, node: NodeId) -> Found {
        std::mem::replace(&mut self.found[node], Found::Nothing)
    }

    /// Drops what has been found at a node and below it.
    #[inline]
    pub fn forget(&mut self, node: NodeId) {
        if matches!(self.found[node], Found::Nothing) {
            return;
        }
        if let Found::Object(_) = self.take(node) {
            for &(_, child) in &self.tree[node].children {
                if let Some(rare) = &mut self.rare {
                    rare.misspelled.retain(|&other| other != child);
                }
                self.forget(child);
            }
        }
    }

    pub fn is_object(&self) -> bool {
        matches!(self.found[ROOT], Found::Object(_))
    }

    fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    /// Gives the actions that the route does not list indices of their own.
    pub fn unlisted_mut(&mut self) -> &mut Unlisted {
        &mut self.rare().unlisted
    }

    /// The same for the entries of the posteriors, which need that only beside candidates.
    pub fn unlisted_for(&mut self, form: &Form) -> Option<&mut Unlisted> {
        if form.candidates.is_some() { Some(self.unlisted_mut()) } else { None }
    }

    pub fn unlisted(&self) -> Option<&Unlisted> {
        Some(&self.rare.as_ref()?.unlisted)
    }

    pub fn note_misspelled(&mut self, node: NodeId) {
        let misspelled = &mut self.rare().misspelled;
        if !misspelled.contains(&node) {
            misspelled.push(node);
        }
    }

    /// Notes a member that holds posteriors.
    pub fn note_posteriors(&mut self, site: Site) {
        self.has_posteriors_field = true;
        self.removables.push(Removable { field: None, site });
    }

    /// The same for protobuf, where a record that follows another needs no entry of its own.
    pub fn note_posteriors_record(&mut self, site: Site) {
        if let Some(Removable { field: None, site: last }) = self.removables.last_mut()
            && last.frame == site.frame
            && last.range.end == site.range.start
        {
            last.range.end = site.range.end;
        } else {
            self.note_posteriors(site);
        }
    }

    /// Notes a copy of a named field that a rule drops.
    pub fn note_droppable(&mut self, field: usize, site: Site) {
        self.rare().present.insert(field);
        self.removables.push(Removable { field: Some(field), site });
    }

    pub fn note_undroppable(&mut self, field: usize) {
        self.rare().undroppable.insert(field);
    }

    pub fn removables(&self) -> &[Removable] {
        &self.removables
    }

    pub fn has_posteriors_field(&self) -> bool {
        self.has_posteriors_field
    }

    /// Adds what the request has of the named fields to `states`.
    pub fn take_field_states(&mut self, keys: &Keys, states: &mut FieldStates) {
        if keys.named.is_empty() {
            return;
        }
        self.collect(keys, &keys.scope, states);
        if let Some(rare) = &self.rare {
            states.facts.droppable = rare.present - rare.undroppable;
        }
    }

    /// Adds what the item that has just been scanned has to `states`, and makes room for the next.
    pub fn finish_item(
        &mut self,
        scope: &Scope,
        states: &mut FieldStates,
        spec: &Spec,
        limits: &mut Limits,
    ) {
        let new_gaps = self.collect(&spec.keys, scope, states);
        if !limits.admit_edit_sites(new_gaps, spec) {
            states.gaps.clear();
        }
        self.forget(scope.root);
    }

    /// Gives the number of gaps in the scope itself, apart from those in its arrays.
    fn collect(&mut self, keys: &Keys, scope: &Scope, states: &mut FieldStates) -> usize {
        let is_object = matches!(self.found[scope.root], Found::Object(_));
        let mut new_gaps = 0;
        for &field in &scope.fields {
            let named = &keys.named[field];
            if self.is_set(named.path[named.path.len() - 1]) {
                continue;
            }
            states.facts.absent.insert(field);
            if named.has_default && is_object && self.has_room_at(&named.path) {
                states.facts.settable.insert(field);
                states.gaps.push(Gap { field, anchor: self.anchor(&named.path) });
                new_gaps += 1;
            }
        }
        for &array in &scope.arrays {
            if let Found::Each(inner) = &mut self.found[array] {
                states.facts |= inner.facts;
                states.gaps.append(&mut inner.gaps);
            }
        }
        new_gaps
    }

    /// The name in the first place that is present.
    pub fn name(&self, places: &Places, sources: NameSources<'_>) -> Option<CompactString> {
        for place in &places.in_order {
            let (found, names) = match place {
                Place::Request(name) => (self.at(name), &name.names),
                Place::Root(name) => (sources.batch.unwrap_or(self).at(name), &name.names),
                Place::Envelope(index) => match (sources.envelope)(*index) {
                    Some(value) => return Some(value),
                    None => continue,
                },
            };
            match found {
                Found::Nothing => {}
                Found::Name(name) if name.is_empty() && places.empty_is_absent => {}
                Found::Name(name) if !names.is_numeric() => return Some(name.clone()),
                Found::Name(name) => {
                    return Some(names.name(name).unwrap_or(name.as_str().into()).into());
                }
                Found::Names(rows) if rows.len() == sources.row.count => {
                    return rows[sources.row.index].clone();
                }
                Found::Names(rows) => return rows[0].clone(),
                Found::Null(_) => break,
                _ => return None,
            }
        }
        places.default.clone()
    }

    /// How many decisions the request has: one for each element of its variant's tensor.
    pub fn rows(&self, variant: &Places) -> usize {
        for place in &variant.in_order {
            if let Place::Request(name) = place {
                match self.at(name) {
                    Found::Nothing => {}
                    Found::Names(names) => return names.len(),
                    _ => break,
                }
            }
        }
        1
    }

    fn at(&self, name: &NameNode) -> &Found {
        if let Some(wrapper) = name.wrapper
            && let bare @ Found::Name(_) = &self.found[wrapper]
        {
            return bare;
        }
        &self.found[name.node]
    }

    /// The spelling under which to create a field that the body lacks. Rather than add a second
    /// spelling of a parent, it is one that the body has.
    pub fn best_spelling<'p>(&self, paths: &'p [NodePath]) -> &'p [NodeId] {
        let mut path = &paths[0];
        for other in paths[1..].iter().filter(|other| !self.is_blocked(other)) {
            if self.depth(path) + 1 < path.len() && self.depth(other) > self.depth(path) {
                path = other;
            }
        }
        path
    }

    /// Where to create the field at the end of a path that is not blocked.
    pub fn anchor(&self, path: &[NodeId]) -> Anchor {
        let depth = self.depth(path) - 1;
        match &self.found[path[depth]] {
            Found::Object(parent) => {
                Anchor { depth, site: parent.tail.clone(), is_empty: parent.is_empty }
            }
            Found::Null(null) => Anchor { depth, site: null.clone().into(), is_empty: true },
            _ => unreachable!("a field under any other parent is malformed, not absent"),
        }
    }

    fn has_room_at(&self, path: &[NodeId]) -> bool {
        !self.is_blocked(path) && self.can_create(path) && !self.is_misspelled(path)
    }

    /// Whether a key of `path` is there in another spelling, which the service may read as the same.
    pub fn is_misspelled(&self, path: &[NodeId]) -> bool {
        self.rare
            .as_ref()
            .is_some_and(|rare| rare.misspelled.iter().any(|node| path.contains(node)))
    }

    /// Whether the parents that `path` lacks can be made with nothing else in them.
    pub fn can_create(&self, path: &[NodeId]) -> bool {
        let parents = &path[..path.len() - 1];
        parents.iter().all(|&node| !self.tree[node].has_required || self.is_set(node))
    }

    pub fn is_set(&self, node: NodeId) -> bool {
        match self.found[node] {
            Found::Nothing => false,
            Found::Null(_) => self.tree[node].takes_null,
            _ => true,
        }
    }

    /// How many of a path's nodes the body has.
    fn depth(&self, path: &[NodeId]) -> usize {
        path.iter().take_while(|&&node| !matches!(self.found[node], Found::Nothing)).count()
    }

    /// Whether filling along `path` would overwrite a value, or displace a member of a `oneof`.
    pub fn is_blocked(&self, path: &[NodeId]) -> bool {
        path.iter().any(|&node| match self.found[node] {
            Found::Name(_) | Found::Each(_) | Found::Other => true,
            _ => self.tree[node].oneof_siblings.iter().any(|&sibling| self.is_set(sibling)),
        })
    }
}
