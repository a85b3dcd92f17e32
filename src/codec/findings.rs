//! What a scan has found, in terms that both formats share.

use std::ops::Range;

use compact_str::CompactString;
use smallvec::SmallVec;

use super::Envelope;
use super::fields::{Fields, Leaf, NodeId, Place, Places, ROOT, Tree};
use super::protobuf::{FrameId, Frames};
use crate::policy::Given;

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
    /// An object or a message. `tail` is where a new last member goes.
    Object {
        tail: Site,
        empty: bool,
    },
    /// The site is what `fill` replaces: an empty value, or nothing behind the last entry.
    Posteriors(Given, Site),
    /// A batch's array.
    Items {
        count: usize,
    },
    Other,
}

/// The result of a scan.
pub(super) struct Scanned<'c> {
    pub(super) root: Findings<'c>,
    /// A batch's items, up to the most that it may have.
    pub(super) items: Vec<Findings<'c>>,
    pub(super) frames: Frames,
}

impl<'c> Scanned<'c> {
    pub(super) fn new(tree: &'c Tree) -> Self {
        Self { root: Findings::new(tree), items: Vec::new(), frames: Frames::default() }
    }
}

/// What one body or one item has.
pub(super) struct Findings<'c> {
    pub(super) tree: &'c Tree,
    /// By [`NodeId`].
    pub(super) found: SmallVec<[Found; 6]>,
    /// What `strip` removes: every copy of the posteriors, overridden ones too.
    pub(super) copies: SmallVec<[Site; 1]>,
}

/// Where `fill` puts its entries.
pub(super) enum Target<'c> {
    /// In posteriors that are there.
    Existing(NodeId, Site),
    /// In new members along the nodes of `path`, inside `parent`.
    New { parent: NodeId, path: &'c [NodeId] },
}

impl<'c> Findings<'c> {
    pub(super) fn new(tree: &'c Tree) -> Self {
        Self { tree, found: tree.iter().map(|_| Found::Nothing).collect(), copies: SmallVec::new() }
    }

    pub(super) fn is_object(&self) -> bool {
        matches!(self.found[ROOT], Found::Object { .. })
    }

    /// Drops what has been found at a node and below it.
    pub(super) fn forget(&mut self, node: NodeId) {
        if let Found::Object { .. } = std::mem::replace(&mut self.found[node], Found::Nothing) {
            for &(_, child) in &self.tree[node].children {
                self.forget(child);
            }
        }
    }

    /// The name in the first place that is present. `batch` has a batch's root.
    pub(super) fn name(
        &self,
        places: &Places,
        batch: Option<&Findings<'_>>,
        envelope: Envelope<'_>,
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
                Found::Name(name) => return Some(leaf.names.name(name).into()),
                Found::Null(_) => break,
                _ => return None,
            }
        }
        places.default.clone()
    }

    fn at(&self, leaf: &Leaf) -> &Found {
        match leaf.wrapper.map(|wrapper| &self.found[wrapper]) {
            Some(bare @ Found::Name(_)) => bare,
            _ => &self.found[leaf.node],
        }
    }

    /// Takes the copy of the posteriors that the service will read.
    pub(super) fn take_posteriors(&mut self, fields: &'c Fields) -> (Given, Target<'c>) {
        for path in &fields.posteriors {
            let node = path[path.len() - 1];
            if let Found::Posteriors(given, site) = &mut self.found[node] {
                return (std::mem::take(given), Target::Existing(node, site.clone()));
            }
        }
        let mut path = &fields.posteriors[0];
        let is_blocked = self.is_blocked(path);
        // Rather than add a second spelling of a parent, use the one that the body has.
        for other in fields.posteriors[1..].iter().filter(|other| !self.is_blocked(other)) {
            if self.depth(path) + 1 < path.len() && self.depth(other) > self.depth(path) {
                path = other;
            }
        }
        let (existing, new) = path.split_at(self.depth(path));
        let target = Target::New { parent: existing[existing.len() - 1], path: new };
        (if is_blocked { Given::Malformed } else { Given::Absent }, target)
    }

    /// How many of a path's nodes the body has.
    fn depth(&self, path: &[NodeId]) -> usize {
        path.iter().take_while(|&&node| !matches!(self.found[node], Found::Nothing)).count()
    }

    /// Whether filling along `path` would overwrite a value, or displace a member of a `oneof`.
    fn is_blocked(&self, path: &[NodeId]) -> bool {
        let is_set = |node: &NodeId| !matches!(self.found[*node], Found::Nothing | Found::Null(_));
        path.iter().any(|&node| match self.found[node] {
            Found::Name(_) | Found::Other => true,
            _ => self.tree[node].rivals.iter().any(is_set),
        })
    }
}
