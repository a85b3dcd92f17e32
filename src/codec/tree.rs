//! A layout's paths, merged into trees of keys so that a scan meets each member once.

use compact_str::CompactString;
use prost_reflect::{Cardinality, FieldDescriptor, Kind};

use super::protobuf::WireField;
use super::{EnumNames, Field, INPUTS, Layout, Location, Step};

/// An index into a [`Tree`].
pub(super) type NodeId = usize;
pub(super) type Tree = Vec<Node>;

/// The node of the body, or of the item, itself.
pub(super) const ROOT: NodeId = 0;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Role {
    /// It is on the way to a field, or is a field whose value is a name.
    #[default]
    Plain,
    Posteriors,
    /// With the index of its key of the prior.
    Column(usize),
    Candidates,
    /// The array of tensors. Its children are the tensors, by their names.
    Inputs,
    Items,
    /// Only its presence matters: it has a default, or shares a `oneof` with a node of another role.
    Rival,
}

#[derive(Debug, Default)]
pub(super) struct Node {
    pub(super) role: Role,
    /// The key as JSON, with its colon.
    pub(super) label: String,
    /// A child with two spellings is here twice.
    pub(super) children: Vec<(String, NodeId)>,
    /// Its children that an edit may add or write into, each under one spelling.
    pub(super) edited_children: Vec<(String, NodeId)>,
    /// The other members of its `oneof`.
    pub(super) rivals: Vec<NodeId>,
    /// Present when the route has a schema.
    pub(super) wire: Option<WireField>,
    /// To its type, JSON's `null` is a value like any other.
    pub(super) takes_null: bool,
    /// It is a message with a `required` field, which a parser refuses if sordino has made it.
    pub(super) has_required: bool,
}

/// Where a name may be.
#[derive(Debug)]
pub(super) enum Place {
    Request(Leaf),
    Root(Leaf),
    Envelope(usize),
}

#[derive(Debug)]
pub(super) struct Leaf {
    pub(super) node: NodeId,
    /// ProtoJSON writes a wrapper such as `StringValue` as its bare value, so at this node.
    pub(super) wrapper: Option<NodeId>,
    pub(super) names: EnumNames,
}

#[derive(Debug)]
pub(super) struct Places {
    pub(super) in_order: Vec<Place>,
    pub(super) default: Option<CompactString>,
    /// By a schema, an empty string cannot be told from an absent one.
    pub(super) empty_is_absent: bool,
}

#[derive(Debug)]
pub(super) struct Batch {
    /// What the body has outside its items.
    pub(super) tree: Tree,
    pub(super) items: NodeId,
}

#[derive(Debug)]
pub(super) struct Fields {
    /// What one decision request has.
    pub(super) request: Tree,
    pub(super) batch: Option<Batch>,
    pub(super) variant: Places,
    pub(super) segment: Places,
    pub(super) request_id: Places,
    pub(super) caller: Places,
    /// For each spelling, the nodes from the root to the posteriors.
    pub(super) posteriors: Vec<Vec<NodeId>>,
    /// The same for each column, each spelling of the candidates, and each field with a default.
    pub(super) columns: Vec<Vec<NodeId>>,
    pub(super) candidates: Vec<Vec<NodeId>>,
    pub(super) defaults: Vec<Vec<NodeId>>,
    pub(super) has_schema: bool,
}

impl Fields {
    pub(super) fn new(layout: &Layout) -> Self {
        let (mut request, mut outer) = (vec![Node::default()], vec![Node::default()]);
        let has_schema = layout.has_schema;
        let mut places = |field: &Field| {
            let place = |location: &Location| match location {
                Location::Request(path) => Place::Request(leaf(&mut request, path, field)),
                Location::Root(path) => Place::Root(leaf(&mut outer, path, field)),
                Location::Envelope(index) => Place::Envelope(*index),
            };
            let in_order = field.locations.iter().map(place).collect();
            Places { in_order, default: field.default.clone(), empty_is_absent: has_schema }
        };
        let [variant, segment, request_id, caller] =
            [&layout.variant, &layout.segment, &layout.request_id, &layout.caller].map(&mut places);
        let mut all = |paths: &[Vec<Step>], role: fn(usize) -> Role| -> Vec<Vec<NodeId>> {
            paths
                .iter()
                .enumerate()
                .map(|(at, path)| insert(&mut request, path, role(at)))
                .collect()
        };
        let posteriors = all(&layout.posteriors, |_| Role::Posteriors);
        let columns = all(&layout.columns, Role::Column);
        let candidates = all(&layout.candidates, |_| Role::Candidates);
        let defaults = all(&layout.defaults, |_| Role::Rival);
        let edited_steps = layout.posteriors.iter().chain(&layout.columns).chain(&layout.defaults);
        for (steps, nodes) in edited_steps.zip(posteriors.iter().chain(&columns).chain(&defaults)) {
            for (step, pair) in steps.iter().zip(nodes.windows(2)) {
                let child = (step.key.clone(), pair[1]);
                if !request[pair[0]].edited_children.contains(&child) {
                    request[pair[0]].edited_children.push(child);
                }
            }
        }
        if layout.has_tensors {
            insert(&mut request, &[Step::plain(INPUTS)], Role::Inputs);
        }
        let batch = layout.each.as_ref().map(|path| {
            let items = insert(&mut outer, path, Role::Items)[path.len()];
            Batch { tree: outer, items }
        });
        Self {
            request,
            batch,
            variant,
            segment,
            request_id,
            caller,
            posteriors,
            columns,
            candidates,
            defaults,
            has_schema,
        }
    }

    /// The tree of the whole body.
    pub(super) fn body(&self) -> &Tree {
        self.batch.as_ref().map_or(&self.request, |batch| &batch.tree)
    }
}

fn leaf(tree: &mut Tree, path: &[Step], field: &Field) -> Leaf {
    let (nodes, last) = (insert(tree, path, Role::Plain), &path[path.len() - 1]);
    let is_wrapped =
        |field: &FieldDescriptor| field.parent_message().package_name() == "google.protobuf";
    Leaf {
        node: nodes[path.len()],
        wrapper: last.field.as_ref().is_some_and(is_wrapped).then(|| nodes[path.len() - 1]),
        names: EnumNames::of(last, &field.preferred),
    }
}

/// Adds a path to the tree, and returns its nodes, starting with the root.
fn insert(tree: &mut Tree, path: &[Step], role: Role) -> Vec<NodeId> {
    let mut nodes = vec![ROOT];
    for step in path {
        let parent = nodes[nodes.len() - 1];
        if tree[parent].role == Role::Rival {
            tree[parent].role = Role::Plain;
        }
        let node = child(tree, parent, step);
        let rivals = step.rivals().into_iter().map(|rival| child(tree, parent, &Step::of(rival)));
        let members: Vec<_> = rivals.chain([node]).collect();
        for &member in &members {
            tree[member].rivals = members.iter().copied().filter(|&it| it != member).collect();
        }
        nodes.push(node);
    }
    if role != Role::Rival {
        tree[nodes[path.len()]].role = role;
    }
    nodes
}

/// A new node is a rival until a path leads to it.
fn child(tree: &mut Tree, parent: NodeId, step: &Step) -> NodeId {
    if let Some((_, known)) = tree[parent].children.iter().find(|(key, _)| *key == step.key) {
        return *known;
    }
    let (node, kind) = (tree.len(), step.field.as_ref().map(FieldDescriptor::kind));
    tree.push(Node {
        role: Role::Rival,
        label: format!("{}:", serde_json::Value::from(step.key.as_str())),
        wire: step.field.as_ref().map(WireField::of),
        takes_null: match &kind {
            Some(Kind::Enum(it)) => it.full_name() == "google.protobuf.NullValue",
            Some(Kind::Message(it)) => it.full_name() == "google.protobuf.Value",
            _ => false,
        },
        has_required: kind.as_ref().and_then(Kind::as_message).is_some_and(|message| {
            message.fields().any(|field| field.cardinality() == Cardinality::Required)
        }),
        ..Node::default()
    });
    tree[parent].children.extend(step.spellings().map(|key| (key.to_owned(), node)));
    node
}
