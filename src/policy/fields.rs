//! Where a request keeps its variant, posteriors, segment and id.
//!
//! All paths are merged into one tree of keys, so that the scan meets each member once.

use http::HeaderName;

/// One spelling of a field.
#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    Path(Vec<String>),
    Header(HeaderName),
}

/// The spellings of each field, in the order in which they win.
#[derive(Debug)]
pub struct Sources {
    pub variant: Vec<Source>,
    /// At least one. No other path leads through, to or into one of these.
    pub posteriors: Vec<Vec<String>>,
    pub segment: Vec<Source>,
    pub request_id: Vec<Source>,
}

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
    Header(HeaderName),
}

#[derive(Debug)]
pub struct Fields {
    pub(super) nodes: Vec<Node>,
    pub(super) variant: Vec<Place>,
    pub(super) segment: Vec<Place>,
    pub(super) request_id: Vec<Place>,
    pub(super) posteriors: Vec<NodeId>,
    /// From the root to the spelling of posteriors that `fill` creates.
    pub(super) fill_path: Vec<NodeId>,
}

impl Fields {
    pub fn new(sources: Sources) -> Self {
        let mut nodes = vec![Node::default()];
        let mut places = |spellings: Vec<Source>| -> Vec<Place> {
            let place = |source| match source {
                Source::Header(name) => Place::Header(name),
                Source::Path(keys) => Place::Node(insert(&mut nodes, &keys)[keys.len()]),
            };
            spellings.into_iter().map(place).collect()
        };
        let variant = places(sources.variant);
        let segment = places(sources.segment);
        let request_id = places(sources.request_id);

        let fill_path = insert(&mut nodes, &sources.posteriors[0]);
        let mut posteriors = Vec::new();
        for keys in &sources.posteriors {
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
