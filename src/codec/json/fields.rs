//! Where a request keeps its variant, posteriors, segment and id.
//!
//! All paths are merged into one tree of keys, so that the scan meets each member once.

use crate::codec::{Location, Locations};

/// An index into [`Fields::nodes`].
pub(super) type NodeId = usize;

/// The node of the body itself.
pub(super) const ROOT: NodeId = 0;

#[derive(Debug, Default)]
pub(super) struct Node {
    /// The key as JSON, with its colon.
    pub(super) label: String,
    pub(super) children: Vec<(String, NodeId)>,
    pub(super) is_posteriors: bool,
}

#[derive(Debug)]
pub(super) enum Place {
    Node(NodeId),
    Envelope(usize),
}

#[derive(Debug)]
pub(super) struct Fields {
    pub(super) nodes: Vec<Node>,
    pub(super) variant: Vec<Place>,
    pub(super) segment: Vec<Place>,
    pub(super) request_id: Vec<Place>,
    pub(super) posteriors: Vec<NodeId>,
    /// From the root to the spelling of posteriors that `fill` creates.
    pub(super) fill_path: Vec<NodeId>,
}

impl Fields {
    pub(super) fn new(locations: &Locations) -> Self {
        let mut nodes = vec![Node::default()];
        let mut places = |spellings: &[Location]| -> Vec<Place> {
            let place = |location: &Location| match location {
                Location::Envelope(index) => Place::Envelope(*index),
                Location::Body(keys) => Place::Node(insert(&mut nodes, keys)[keys.len()]),
            };
            spellings.iter().map(place).collect()
        };
        let variant = places(&locations.variant);
        let segment = places(&locations.segment);
        let request_id = places(&locations.request_id);

        let fill_path = insert(&mut nodes, &locations.posteriors[0]);
        let mut posteriors = Vec::new();
        for keys in &locations.posteriors {
            let leaf = insert(&mut nodes, keys)[keys.len()];
            nodes[leaf].is_posteriors = true;
            posteriors.push(leaf);
        }
        Self { nodes, variant, segment, request_id, posteriors, fill_path }
    }
}

/// Adds a path to the tree and returns its nodes, starting with the root.
fn insert(nodes: &mut Vec<Node>, keys: &[String]) -> Vec<NodeId> {
    let mut path = vec![ROOT];
    for (depth, key) in keys.iter().enumerate() {
        let parent = path[depth];
        let known = nodes[parent].children.iter().find(|(name, _)| name == key).map(|(_, id)| *id);
        path.push(known.unwrap_or_else(|| {
            let id = nodes.len();
            let label = format!("{}:", serde_json::Value::from(key.as_str()));
            nodes.push(Node { label, ..Node::default() });
            nodes[parent].children.push((key.clone(), id));
            id
        }));
    }
    path
}
