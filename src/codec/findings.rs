//! What a scan has found, in terms that both formats share.

use std::ops::Range;

use compact_str::CompactString;
use smallvec::SmallVec;

use super::Envelope;
use super::fields::{Leaf, NodeId, Place, Places, ROOT, Tree};
use super::frames::{FrameId, Frames};
use crate::policy::{Entries, Given, Reading, Unlisted};

/// Some bytes of the body, or a position between two.
#[derive(Debug, Clone)]
pub(super) struct Site {
    pub(super) range: Range<usize>,
    /// The protobuf message that holds them, if its length is written in the body.
    pub(super) frame: Option<FrameId>,
}

impl From<Range<usize>> for Site {
    fn from(range: Range<usize>) -> Self {
        Self { range, frame: None }
    }
}

/// What the body has at one node of a tree.
#[derive(Debug)]
pub(super) enum Found {
    Nothing,
    Null(Range<usize>),
    /// A string, an integer or an enum, as text.
    Name(CompactString),
    /// An object, a message or the array of tensors.
    Object(Container),
    /// The elements of a tensor that has several, one for each row. An element that is no name is absent.
    Names(Vec<Option<CompactString>>),
    /// Of a map or a list. The site is what `fill` replaces: an empty value, or nothing behind the
    /// last entry.
    Posteriors(Given, Site),
    Inline(Box<Inline>),
    Column(Box<Column>),
    Candidates(Vec<Candidate>),
    /// A batch's array.
    Items {
        count: usize,
    },
    Other,
}

#[derive(Debug)]
pub(super) struct Container {
    /// Where a new last member goes.
    pub(super) tail: Site,
    pub(super) is_empty: bool,
    /// It has a member that `strip` leaves.
    pub(super) has_kept: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Candidate {
    pub(super) action: usize,
    /// Its name as the caller wrote it: a JSON value, or a field behind its key. It is empty if the
    /// name was left to the default.
    pub(super) name: Range<usize>,
}

/// The items of the shape `inline`.
#[derive(Debug, Default)]
pub(super) struct Inline {
    /// Each item's action. All that the route does not list have the first index past its own.
    pub(super) actions: Vec<usize>,
    /// Of the items that have state.
    pub(super) entries: Entries,
    pub(super) stateless: Vec<Stateless>,
    pub(super) is_malformed: bool,
    /// An item with no state has a key of the prior in another spelling.
    pub(super) is_misspelled: bool,
}

#[derive(Debug)]
pub(super) struct Stateless {
    pub(super) action: usize,
    pub(super) item: Container,
    /// Each `null` in place of state, after the index of its key.
    pub(super) nulls: Vec<(usize, Range<usize>)>,
}

#[derive(Debug, Default)]
pub(super) struct Column {
    pub(super) length: usize,
    /// The position of each `null`, in ascending order.
    pub(super) nulls: Vec<usize>,
    /// Empty while no value is checked, and cut off where no request can have so many actions.
    pub(super) readings: Vec<Reading>,
    /// In JSON, the array or the `null`.
    pub(super) value: Range<usize>,
    /// The `shape` of a tensor.
    pub(super) dimensions: Option<Range<usize>>,
}

impl Column {
    /// `reading` is `Absent` for a `null`. `room` is how many are kept.
    pub(super) fn push(&mut self, reading: Reading, room: usize) {
        if reading == Reading::Absent {
            self.nulls.push(self.length);
        }
        self.readings.extend((self.length < room).then_some(reading));
        self.length += 1;
    }
}

/// One of a request's decisions. Only tensors can have several.
#[derive(Debug, Clone, Copy)]
pub(super) struct Row {
    pub(super) index: usize,
    pub(super) count: usize,
}

impl Row {
    /// This row's part of a tensor's elements. Gives nothing if the rows cannot have equally many.
    pub(super) fn part_of(self, elements: usize) -> Option<Range<usize>> {
        let length = elements / self.count;
        elements.is_multiple_of(self.count).then(|| self.index * length..(self.index + 1) * length)
    }
}

/// The result of a scan.
pub(super) struct Scanned<'c> {
    pub(super) root: Findings<'c>,
    /// A batch's items, up to the most that it may have.
    pub(super) items: Vec<Findings<'c>>,
    pub(super) frames: Frames,
    /// A request has more candidates than it may.
    pub(super) is_too_long: bool,
}

impl<'c> Scanned<'c> {
    pub(super) fn new(tree: &'c Tree) -> Self {
        Self {
            root: Findings::new(tree),
            items: Vec::new(),
            frames: Frames::default(),
            is_too_long: false,
        }
    }
}

/// What one body or one item has.
pub(super) struct Findings<'c> {
    pub(super) tree: &'c Tree,
    /// By [`NodeId`].
    pub(super) found: SmallVec<[Found; 6]>,
    /// What `strip` removes: every copy of the posteriors, overridden ones too.
    pub(super) copies: SmallVec<[Site; 1]>,
    /// Present once an action has been named, on a route with candidates.
    pub(super) unlisted: Option<Box<Unlisted>>,
    /// The nodes whose keys the body has in a spelling that the config does not list.
    pub(super) misspelled: Vec<NodeId>,
}

impl<'c> Findings<'c> {
    pub(super) fn new(tree: &'c Tree) -> Self {
        Self {
            tree,
            found: tree.iter().map(|_| Found::Nothing).collect(),
            copies: SmallVec::new(),
            unlisted: None,
            misspelled: Vec::new(),
        }
    }

    pub(super) fn is_object(&self) -> bool {
        matches!(self.found[ROOT], Found::Object(_))
    }

    /// Notes a field for `strip`. One that follows another in the same message extends it.
    pub(super) fn note_copy(&mut self, copy: Site) {
        match self.copies.last_mut() {
            Some(last) if last.frame == copy.frame && last.range.end == copy.range.start => {
                last.range.end = copy.range.end;
            }
            _ => self.copies.push(copy),
        }
    }

    /// Drops what has been found at a node and below it.
    #[inline]
    pub(super) fn forget(&mut self, node: NodeId) {
        if matches!(self.found[node], Found::Nothing) {
            return;
        }
        if let Found::Object(_) = std::mem::replace(&mut self.found[node], Found::Nothing) {
            for &(_, child) in &self.tree[node].children {
                self.misspelled.retain(|&other| other != child);
                self.forget(child);
            }
        }
    }

    /// The name in the first place that is present. `batch` has a batch's root, and `row` says which
    /// element of a tensor is meant.
    pub(super) fn name(
        &self,
        places: &Places,
        batch: Option<&Findings<'_>>,
        envelope: Envelope<'_>,
        row: Row,
    ) -> Option<CompactString> {
        for place in &places.in_order {
            let (findings, leaf) = match place {
                Place::Request(leaf) => (self, leaf),
                Place::Root(leaf) => (batch.unwrap_or(self), leaf),
                Place::Envelope(index) => match envelope(*index) {
                    Some(value) => return Some(value),
                    None => continue,
                },
            };
            match findings.at(leaf) {
                Found::Nothing => {}
                Found::Name(name) if name.is_empty() && places.empty_is_absent => {}
                Found::Name(name) if !leaf.names.is_numeric() => return Some(name.clone()),
                Found::Name(name) => {
                    return Some(leaf.names.name(name).unwrap_or(name.as_str().into()).into());
                }
                Found::Names(names) if names.len() == row.count => return names[row.index].clone(),
                Found::Names(names) => return names[0].clone(),
                Found::Null(_) => break,
                _ => return None,
            }
        }
        places.default.clone()
    }

    /// How many decisions the request has: one for each element of its variant's tensor.
    pub(super) fn rows(&self, variant: &Places) -> usize {
        for place in &variant.in_order {
            if let Place::Request(leaf) = place {
                match self.at(leaf) {
                    Found::Nothing => {}
                    Found::Names(names) => return names.len(),
                    _ => break,
                }
            }
        }
        1
    }

    fn at(&self, leaf: &Leaf) -> &Found {
        match leaf.wrapper.map(|wrapper| &self.found[wrapper]) {
            Some(bare @ Found::Name(_)) => bare,
            _ => &self.found[leaf.node],
        }
    }

    /// The spelling under which to create a field that the body lacks. Rather than add a second
    /// spelling of a parent, it is one that the body has.
    pub(super) fn best_spelling<'p>(&self, paths: &'p [Vec<NodeId>]) -> &'p [NodeId] {
        let mut path = &paths[0];
        for other in paths[1..].iter().filter(|other| !self.is_blocked(other)) {
            if self.depth(path) + 1 < path.len() && self.depth(other) > self.depth(path) {
                path = other;
            }
        }
        path
    }

    /// Whether the body lacks the field at the end of `path`, and has a place for it.
    pub(super) fn has_room_at(&self, path: &[NodeId]) -> bool {
        !self.is_set(path[path.len() - 1])
            && !self.is_blocked(path)
            && self.can_create(path)
            && !self.is_misspelled(path)
    }

    /// Whether a key of `path` is there in another spelling, which the service may read as the same.
    pub(super) fn is_misspelled(&self, path: &[NodeId]) -> bool {
        self.misspelled.iter().any(|node| path.contains(node))
    }

    /// Whether the parents that `path` lacks can be made with nothing else in them.
    pub(super) fn can_create(&self, path: &[NodeId]) -> bool {
        path[..path.len() - 1]
            .iter()
            .all(|&node| !self.tree[node].has_required || self.is_set(node))
    }

    fn is_set(&self, node: NodeId) -> bool {
        match self.found[node] {
            Found::Nothing => false,
            Found::Null(_) => self.tree[node].takes_null,
            _ => true,
        }
    }

    pub(super) fn at_end(&self, path: &[NodeId]) -> &Found {
        &self.found[path[path.len() - 1]]
    }

    /// How many of a path's nodes the body has.
    fn depth(&self, path: &[NodeId]) -> usize {
        path.iter().take_while(|&&node| !matches!(self.found[node], Found::Nothing)).count()
    }

    /// Whether filling along `path` would overwrite a value, or displace a member of a `oneof`.
    pub(super) fn is_blocked(&self, path: &[NodeId]) -> bool {
        path.iter().any(|&node| match self.found[node] {
            Found::Name(_) | Found::Other => true,
            _ => self.tree[node].rivals.iter().any(|&rival| self.is_set(rival)),
        })
    }
}
