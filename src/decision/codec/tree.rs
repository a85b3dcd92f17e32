//! A layout's paths, merged into trees of keys so that a scan meets each member once.

use compact_str::CompactString;
use prost_reflect::{Cardinality, FieldDescriptor, Kind};

use super::layout::{Field, INPUTS, Layout, Location, NamedField, Step};
use super::naming::EnumNames;
use super::wire::WireField;

/// An index into a [`Tree`].
pub type NodeId = usize;
pub type Tree = Vec<Node>;
/// The nodes that lead to a field, beginning with the one that it is counted from.
pub type NodePath = Vec<NodeId>;

/// The node of the body, or of a batch's item, itself.
pub const ROOT: NodeId = 0;

/// What a scanner does with a node's value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// It is on the way to a field, or is a field whose value is a name.
    #[default]
    Plain,
    /// Its value is skipped, and only its presence is noted. It is a named field, or it shares a
    /// `oneof` with a node of another role.
    Presence,
    Posteriors,
    /// With the index of its key of the prior.
    Column(usize),
    Candidates,
    /// The array of tensors. Its children are the tensors, by their names.
    Inputs,
    /// The array of a batch.
    Items,
}

#[derive(Debug, Default)]
pub struct Node {
    pub role: Role,
    /// The key as JSON, with its colon.
    pub label: String,
    /// A child with two spellings is here twice.
    pub children: Vec<(String, NodeId)>,
    /// Its children that an edit may add or write into, each under one spelling.
    pub edited_children: Vec<(String, NodeId)>,
    /// Present for an array that a `*` leads into. It describes each item.
    pub each: Option<Box<Scope>>,
    /// The index of the named field that it is, if a rule drops that.
    pub dropped_as: Option<usize>,
    /// The other members of its `oneof`.
    pub oneof_siblings: Vec<NodeId>,
    /// Present when the route has a schema.
    pub wire: Option<WireField>,
    /// To its type, JSON's `null` is a value like any other.
    pub takes_null: bool,
    /// It is a message with a `required` field, which a parser refuses if sordino has made it.
    pub has_required: bool,
}

impl Node {
    pub fn child(&self, key: &str) -> Option<NodeId> {
        self.children.iter().find(|(name, _)| name == key).map(|&(_, child)| child)
    }
}

/// An object in which named fields are looked for: a request, or an item under a `*`.
#[derive(Debug, Default)]
pub struct Scope {
    pub root: NodeId,
    /// The named fields with a default or a requirement whose paths have no further `*`.
    pub fields: Vec<usize>,
    /// The arrays at which the next `*` of a path stands.
    pub arrays: Vec<NodeId>,
}

#[derive(Debug, Default)]
pub struct NamedPath {
    /// The field's path from its innermost [`Scope`]. It is empty for a field outside the body.
    pub path: NodePath,
    pub has_default: bool,
}

/// Where a name may be.
#[derive(Debug)]
pub enum Place {
    Request(NameNode),
    Root(NameNode),
    Envelope(usize),
}

#[derive(Debug)]
pub struct NameNode {
    pub node: NodeId,
    /// ProtoJSON writes a wrapper such as `StringValue` as its bare value, so at this node.
    pub wrapper: Option<NodeId>,
    pub names: EnumNames,
}

#[derive(Debug)]
pub struct Places {
    pub in_order: Vec<Place>,
    pub default: Option<CompactString>,
    /// With a schema, an empty string cannot be told from an absent one.
    pub empty_is_absent: bool,
}

#[derive(Debug)]
pub struct Batch {
    /// What the body has outside its items.
    pub tree: Tree,
    pub items: NodeId,
}

/// Everything that a route looks for in a body.
#[derive(Debug)]
pub struct Keys {
    /// What one decision request has.
    pub request: Tree,
    pub batch: Option<Batch>,
    pub variant: Places,
    pub segment: Places,
    pub request_id: Places,
    pub caller: Places,
    /// One path for each spelling.
    pub posteriors: Vec<NodePath>,
    /// One path for each key of the prior.
    pub columns: Vec<NodePath>,
    /// One path for each spelling.
    pub candidates: Vec<NodePath>,
    /// The path of each named field, at that field's index.
    pub named: Vec<NamedPath>,
    /// The scope of the request itself.
    pub scope: Scope,
    pub has_schema: bool,
}

impl Keys {
    pub fn new(layout: &Layout) -> Self {
        let mut request = Builder::new();
        let mut outer = Builder::new();
        let mut places = |field: &Field| {
            let mut in_order = Vec::new();
            for location in &field.locations {
                in_order.push(match location {
                    Location::Request(path) => Place::Request(request.add_name(path, field)),
                    Location::Root(path) => Place::Root(outer.add_name(path, field)),
                    Location::Envelope(index) => Place::Envelope(*index),
                });
            }
            Places { in_order, default: field.default.clone(), empty_is_absent: layout.has_schema }
        };
        let variant = places(&layout.variant);
        let segment = places(&layout.segment);
        let request_id = places(&layout.request_id);
        let caller = places(&layout.caller);

        let mut posteriors = Vec::new();
        for path in &layout.posteriors {
            posteriors.push(request.add_edited(ROOT, path, Role::Posteriors));
        }
        let mut columns = Vec::new();
        for (index, path) in layout.columns.iter().enumerate() {
            columns.push(request.add_edited(ROOT, path, Role::Column(index)));
        }
        let mut candidates = Vec::new();
        for path in &layout.candidates {
            candidates.push(request.add(ROOT, path, Role::Candidates));
        }
        let mut named = Vec::new();
        for (index, field) in layout.named.iter().enumerate() {
            named.push(request.add_named(index, field));
        }
        if layout.has_tensors {
            request.add(ROOT, &[Step::plain(INPUTS)], Role::Inputs);
        }
        let mut batch = None;
        if let Some(path) = &layout.each {
            let items = outer.add(ROOT, path, Role::Items)[path.len()];
            batch = Some(Batch { tree: outer.tree, items });
        }
        Self {
            request: request.tree,
            batch,
            variant,
            segment,
            request_id,
            caller,
            posteriors,
            columns,
            candidates,
            named,
            scope: request.scope,
            has_schema: layout.has_schema,
        }
    }

    /// The tree of the whole body.
    pub fn body(&self) -> &Tree {
        match &self.batch {
            Some(batch) => &batch.tree,
            None => &self.request,
        }
    }
}

struct Builder {
    tree: Tree,
    scope: Scope,
}

impl Builder {
    fn new() -> Self {
        Self { tree: vec![Node::default()], scope: Scope::default() }
    }

    fn add_name(&mut self, path: &[Step], field: &Field) -> NameNode {
        let nodes = self.add(ROOT, path, Role::Plain);
        let last = &path[path.len() - 1];
        let is_wrapped = last
            .field
            .as_ref()
            .is_some_and(|field| field.parent_message().package_name() == "google.protobuf");
        NameNode {
            node: nodes[path.len()],
            wrapper: if is_wrapped { Some(nodes[path.len() - 1]) } else { None },
            names: EnumNames::of(last, &field.preferred),
        }
    }

    fn add_named(&mut self, index: usize, field: &NamedField) -> NamedPath {
        let Some(steps) = &field.path else { return NamedPath::default() };
        let mut parts: Vec<&[Step]> = steps.split(Step::is_each).collect();
        let last_part = parts.pop().expect("splitting gives at least one part");
        // Each part before a `*` leads to an array, whose items are the scope of the next part.
        let mut array = None;
        for part in parts {
            let from = self.scope_in(array).root;
            let next = self.add(from, part, Role::Plain)[part.len()];
            if self.tree[next].each.is_none() {
                self.tree.push(Node::default());
                self.tree[next].each =
                    Some(Box::new(Scope { root: self.tree.len() - 1, ..Scope::default() }));
                self.scope_in(array).arrays.push(next);
            }
            array = Some(next);
        }
        let from = self.scope_in(array).root;
        let path = if field.has_default {
            self.add_edited(from, last_part, Role::Presence)
        } else {
            self.add(from, last_part, Role::Presence)
        };
        if field.has_default || field.is_required {
            self.scope_in(array).fields.push(index);
        }
        if field.is_dropped {
            self.tree[path[last_part.len()]].dropped_as = Some(index);
        }
        NamedPath { path, has_default: field.has_default }
    }

    /// The scope of an array's items, or with no array that of the request.
    fn scope_in(&mut self, array: Option<NodeId>) -> &mut Scope {
        match array {
            Some(array) => {
                self.tree[array].each.as_mut().expect("it was given one when it was added")
            }
            None => &mut self.scope,
        }
    }

    /// Adds a path along which an edit may create keys.
    fn add_edited(&mut self, from: NodeId, path: &[Step], role: Role) -> NodePath {
        let nodes = self.add(from, path, role);
        for (step, pair) in path.iter().zip(nodes.windows(2)) {
            let child = (step.key.clone(), pair[1]);
            let edited = &mut self.tree[pair[0]].edited_children;
            if !edited.contains(&child) {
                edited.push(child);
            }
        }
        nodes
    }

    /// A node begins with the role `Presence`. It gets another when a path ends there for its
    /// value, or leads through it.
    fn add(&mut self, from: NodeId, path: &[Step], role: Role) -> NodePath {
        let mut nodes = vec![from];
        let mut parent = from;
        for step in path {
            if self.tree[parent].role == Role::Presence {
                self.tree[parent].role = Role::Plain;
            }
            let node = self.child(parent, step);
            let mut oneof = vec![node];
            for sibling in step.oneof_siblings() {
                oneof.push(self.child(parent, &Step::of(sibling)));
            }
            for &member in &oneof {
                self.tree[member].oneof_siblings =
                    oneof.iter().copied().filter(|&other| other != member).collect();
            }
            nodes.push(node);
            parent = node;
        }
        if role != Role::Presence {
            self.tree[parent].role = role;
        }
        nodes
    }

    fn child(&mut self, parent: NodeId, step: &Step) -> NodeId {
        if let Some(known) = self.tree[parent].child(&step.key) {
            return known;
        }
        let mut node = Node {
            role: Role::Presence,
            label: format!("{}:", serde_json::Value::from(step.key.as_str())),
            wire: step.field.as_ref().map(WireField::of),
            ..Node::default()
        };
        match step.field.as_ref().map(FieldDescriptor::kind) {
            Some(Kind::Enum(kind)) => {
                node.takes_null = kind.full_name() == "google.protobuf.NullValue"
            }
            Some(Kind::Message(kind)) => {
                node.takes_null = kind.full_name() == "google.protobuf.Value";
                node.has_required =
                    kind.fields().any(|field| field.cardinality() == Cardinality::Required);
            }
            _ => {}
        }
        let id = self.tree.len();
        self.tree.push(node);
        self.tree[parent].children.extend(step.spellings().map(|key| (key.to_owned(), id)));
        id
    }
}
