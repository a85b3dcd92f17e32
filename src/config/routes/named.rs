//! Validates `defaults`, `drop` and `required`: which fields they name, and what each rule does
//! about those.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use prost_reflect::{Cardinality, Kind, MessageDescriptor};
use serde_json::{Value, json};

use super::fields::{Places, header_name};
use super::paths::{check_is_free, overlap, share_a_oneof, steps_with_each};
use super::section::{FieldKey, FieldList, Section};
use crate::decision::codec::{Encoded, Field, Location, NamedField, Step, dotted, protobuf};
use crate::decision::policy::{FieldEdits, FieldRules, FieldSet, MAX_FIELDS};
use crate::decision::route::{HeadField, HeadFields, Outside};

/// They frame or address the message, or end at sordino, or sordino writes them itself.
const RESERVED_HEADERS: [&str; 19] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "forwarded",
    "grpc-encoding",
    "host",
    "keep-alive",
    "proxy-connection",
    "te",
    "traceparent",
    "tracestate",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-real-ip",
];

#[derive(Debug, PartialEq)]
enum Place {
    Body(Vec<Step>),
    Head(Outside),
}

impl Place {
    fn path(&self) -> Option<&[Step]> {
        match self {
            Self::Body(path) => Some(path),
            Self::Head(_) => None,
        }
    }

    fn last_step(&self) -> Option<&Step> {
        self.path()?.last()
    }

    /// Whether it is `other`, or holds it.
    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Body(outer), Self::Body(inner)) => inner.starts_with(outer),
            _ => self == other,
        }
    }

    /// Whether an edit of one can change the other.
    fn touches(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Body(a), Self::Body(b)) => overlap(a, b) || share_a_oneof(a, b),
            _ => self == other,
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Body(path) => dotted(path),
            Self::Head(Outside::Header(name)) => format!("header:{name}"),
            Self::Head(Outside::Query(name)) => format!("query:{name}"),
            Self::Head(Outside::Path(name)) => format!("path:{name}"),
        }
    }

    /// What a service that refuses its edit may call it.
    fn keys(&self) -> Vec<String> {
        match self {
            Self::Body(path) => path[path.len() - 1].spellings().map(str::to_owned).collect(),
            Self::Head(Outside::Header(name)) => vec![name.to_string()],
            Self::Head(Outside::Query(name) | Outside::Path(name)) => vec![name.clone()],
        }
    }
}

/// One `defaults`, `drop` or `required`, of the route or of a rule.
struct List<'s> {
    key: FieldKey,
    /// Where it is written.
    path: Vec<&'s str>,
    fields: FieldSet,
    /// For `defaults`, the index of its values.
    table: usize,
}

pub struct NamedFields<'s> {
    places: Vec<Place>,
    names: Arc<[Arc<str>]>,
    lists: Vec<List<'s>>,
    /// One table for each `defaults` in the route. It has each value with the index of its field.
    tables: Vec<Vec<(usize, Encoded)>>,
}

/// What the names are checked against.
pub struct Surroundings<'r> {
    pub places: &'r Places,
    pub signature_headers: &'r [HeaderName],
}

impl<'s> NamedFields<'s> {
    pub fn read(section: &mut Section<'s>, route: &Surroundings<'_>) -> Self {
        let mut named = Self {
            places: Vec::new(),
            names: Arc::default(),
            lists: Vec::new(),
            tables: Vec::new(),
        };
        for list in section.field_lists() {
            named.read_list(section, route, list);
        }
        named.names = named.places.iter().map(|place| place.name().into()).collect();
        named.check_rule(section, &["unknown_variant"]);
        for pattern in section.keys.variants.keys() {
            named.check_rule(section, &["variants", pattern]);
        }
        named
    }

    fn read_list(
        &mut self,
        section: &mut Section<'s>,
        route: &Surroundings<'_>,
        written: FieldList<'s>,
    ) {
        let FieldList { key, path, entries } = written;
        let table = self.tables.len();
        if key == FieldKey::Defaults {
            self.tables.push(Vec::new());
        }
        let list = self.lists.len();
        self.lists.push(List { key, path: path.clone(), fields: FieldSet::default(), table });
        for (name, value) in entries {
            // A problem with a default is shown at its own key. A list's items have none.
            let at = if key == FieldKey::Defaults {
                [&path[..], &[name]].concat()
            } else {
                path.clone()
            };
            let field = match self.add(section, route, key, name) {
                Ok(field) => field,
                Err(message) => {
                    section.misfit(&at, message);
                    continue;
                }
            };
            let place = &self.places[field];
            let encoded = match value.map(|value| encode(place, value)).transpose() {
                Ok(encoded) => encoded,
                Err(message) => {
                    section.error(&at, message);
                    continue;
                }
            };
            if key != FieldKey::Drop && zero_is_a_value(place) && !section.keys.overwrite_zeros {
                let what = if key == FieldKey::Defaults {
                    "is not applied".into()
                } else {
                    format!("`{name}` is not checked")
                };
                let why = "because in proto3 this field cannot be told from a caller's own 0 or false; \
                           set `overwrite_zeros: true` if callers never mean that value";
                section.warn(&at, format!("{what}, {why}"));
                continue;
            }
            self.lists[list].fields.insert(field);
            if let Some(encoded) = encoded {
                self.tables[table].push((field, encoded));
            }
        }
    }

    /// Gives the field's index.
    fn add(
        &mut self,
        section: &Section<'_>,
        route: &Surroundings<'_>,
        key: FieldKey,
        name: &str,
    ) -> Result<usize, String> {
        let place = parse(name, route.places.request.as_ref())?;
        match &place {
            Place::Body(path) => check_is_free(&route.places.layout, name, path)?,
            Place::Head(Outside::Header(header))
                if key != FieldKey::Required && route.signature_headers.contains(header) =>
            {
                return Err(format!("`{name}` signs the request, so it cannot be edited"));
            }
            Place::Head(_) => {}
        }
        match key {
            FieldKey::Defaults => self.check_default(&place, route.places)?,
            FieldKey::Drop => check_drop(section, &place, route.places)?,
            FieldKey::Required => {}
        }
        if let Some(known) = self.places.iter().position(|known| *known == place) {
            return Ok(known);
        }
        if self.places.len() == MAX_FIELDS {
            return Err(format!(
                "`{name}` is past the {MAX_FIELDS} fields that a route's `defaults`, `drop` and `required` may name"
            ));
        }
        self.places.push(place);
        Ok(self.places.len() - 1)
    }

    fn check_default(&self, place: &Place, places: &Places) -> Result<(), String> {
        if is_read_as(place, &places.layout.variant, places) {
            return Err(
                "would change the variant, and so the rule; `default_variant` names an absent one"
                    .into(),
            );
        }
        let mut others = self.named_by(FieldKey::Defaults).iter().map(|field| &self.places[field]);
        if others.any(|other| other != place && other.touches(place))
            || shares_a_oneof_with_posteriors(place, places)
        {
            return Err(
                "overlaps another field that may be written, or shares a oneof with it".into()
            );
        }
        Ok(())
    }

    /// The fields that the route or any of its rules names under this key.
    fn named_by(&self, key: FieldKey) -> FieldSet {
        let mut fields = FieldSet::default();
        for list in self.lists.iter().filter(|list| list.key == key) {
            fields |= list.fields;
        }
        fields
    }

    /// The rule's own list, or else the route's. `rule` is the path of the rule's section.
    fn list_of(&self, rule: &[&str], key: FieldKey) -> &List<'s> {
        let mut lists = self.lists.iter().filter(|list| list.key == key);
        let of_route = lists.next().expect("the route's own is always there");
        lists.find(|list| list.path.starts_with(rule)).unwrap_or(of_route)
    }

    /// A rule may drop nothing that it also sets, requires or drops under another name.
    fn check_rule(&self, section: &mut Section<'_>, rule: &[&str]) {
        let drop = self.list_of(rule, FieldKey::Drop);
        for dropped in drop.fields.iter() {
            let place = &self.places[dropped];
            let find = |key, clashes: &dyn Fn(&Place) -> bool| {
                let mut fields = self.list_of(rule, key).fields.iter();
                fields.find(|&field| clashes(&self.places[field])).map(|field| &self.names[field])
            };
            let name = &self.names[dropped];
            let message = if let Some(other) =
                find(FieldKey::Defaults, &|other| other.touches(place))
            {
                format!(
                    "dropping `{name}` and giving `{other}` a default would replace the caller's value; keep one of the two"
                )
            } else if let Some(other) = find(FieldKey::Required, &|other| place.covers(other)) {
                format!(
                    "`{other}` is required, and would be dropped with `{name}`; keep one of the two"
                )
            } else if let Some(other) =
                find(FieldKey::Drop, &|other| other != place && other.covers(place))
            {
                format!("`{name}` is inside `{other}`, which is dropped whole; remove it")
            } else {
                continue;
            };
            section.first_error(&drop.path, message);
        }
    }

    /// `rule` is the path of the rule's own section.
    pub fn of_rule(&self, rule: &[&str]) -> FieldRules {
        let defaults = self.list_of(rule, FieldKey::Defaults);
        FieldRules {
            names: self.names.clone(),
            edits: FieldEdits::new(
                defaults.fields,
                defaults.table,
                self.list_of(rule, FieldKey::Drop).fields,
            ),
            required: self.list_of(rule, FieldKey::Required).fields,
        }
    }

    pub fn for_the_layout(&self) -> Vec<NamedField> {
        let [with_default, dropped, required] =
            [FieldKey::Defaults, FieldKey::Drop, FieldKey::Required].map(|key| self.named_by(key));
        let mut fields = Vec::new();
        for (index, place) in self.places.iter().enumerate() {
            fields.push(NamedField {
                path: place.path().map(<[Step]>::to_vec),
                has_default: with_default.contains(index),
                is_dropped: dropped.contains(index),
                is_required: required.contains(index),
            });
        }
        fields
    }

    /// The encoded defaults, indexed by their table and then by their field.
    pub fn values(&self) -> Vec<Vec<Encoded>> {
        let mut values = vec![vec![Encoded::default(); self.places.len()]; self.tables.len()];
        for (table, defaults) in self.tables.iter().enumerate() {
            for (field, value) in defaults {
                values[table][*field] = value.clone();
            }
        }
        values
    }

    pub fn in_the_head(&self) -> HeadFields {
        let values = self.values();
        let mut fields = Vec::new();
        for (index, place) in self.places.iter().enumerate() {
            let Place::Head(place) = place else { continue };
            let value_in = |table: &Vec<Encoded>| as_text(&table[index].json.parse().ok()?);
            fields.push(HeadField {
                index,
                place: place.clone(),
                defaults: values.iter().map(value_in).collect(),
            });
        }
        HeadFields::new(fields)
    }

    /// For each field, the words that a refusal of its edit may have.
    pub fn keys(&self) -> Vec<Vec<String>> {
        self.places.iter().map(Place::keys).collect()
    }
}

fn parse(name: &str, request: Option<&MessageDescriptor>) -> Result<Place, String> {
    match name.split_once(':') {
        Some(("header", header)) => {
            let header = header_name(header)?;
            if RESERVED_HEADERS.contains(&header.as_str()) {
                return Err(format!(
                    "`{name}` is needed to deliver or trace the request, so a rule cannot name it"
                ));
            }
            Ok(Place::Head(Outside::Header(header)))
        }
        Some(("query", parameter)) if parameter.trim().is_empty() => {
            Err(format!("`{name}` needs a name, as in query:debug"))
        }
        Some(("query", parameter)) => Ok(Place::Head(Outside::Query(parameter.trim().into()))),
        Some(("path" | "tensor", _)) => {
            Err(format!("`{name}` must be a dotted path in the body, header:NAME or query:NAME"))
        }
        _ => Ok(Place::Body(steps_with_each(name, request)?)),
    }
}

/// Whether the route reads one of its `fields` from `place`, or from inside or around it.
fn is_read_as(place: &Place, field: &Field, places: &Places) -> bool {
    field.locations.iter().any(|location| match (location, place) {
        (Location::Request(read), Place::Body(path)) => overlap(read, path),
        (Location::Envelope(index), Place::Head(outside)) => places.envelope[*index] == *outside,
        _ => false,
    })
}

fn shares_a_oneof_with_posteriors(place: &Place, places: &Places) -> bool {
    let Some(path) = place.path() else { return false };
    places.layout.posteriors.iter().any(|other| share_a_oneof(other, path))
}

fn check_drop(section: &Section<'_>, place: &Place, places: &Places) -> Result<(), String> {
    let (layout, name) = (&places.layout, place.name());
    let fields = [
        ("variant", &layout.variant),
        ("segment", &layout.segment),
        ("request_id", &layout.request_id),
        ("caller", &layout.caller),
    ];
    for (key, field) in fields {
        // A field that is only at its default may well not be one that these requests have.
        let is_meant = section.is_set(&["fields", key])
            || (key == "variant" && !section.keys.variants.is_empty());
        if is_meant && is_read_as(place, field, places) {
            return Err(format!(
                "`{name}` cannot be dropped, because the route reads it as `fields.{key}`"
            ));
        }
    }
    if shares_a_oneof_with_posteriors(place, places) {
        return Err(format!("`{name}` shares a oneof with the posteriors"));
    }
    if let Some(field) = place.last_step().and_then(|step| step.field.as_ref())
        && field.cardinality() == Cardinality::Required
    {
        return Err(format!(
            "`{name}` is `required` in the schema, so the service could not parse a request without it"
        ));
    }
    Ok(())
}

/// Whether the field is a proto3 number or boolean that is not `optional`. An empty string and an
/// enum's zero usually do mean that the field is absent.
fn zero_is_a_value(place: &Place) -> bool {
    let Some(field) = place.last_step().and_then(|step| step.field.as_ref()) else { return false };
    let is_number_or_boolean =
        !matches!(field.kind(), Kind::String | Kind::Bytes | Kind::Enum(_) | Kind::Message(_));
    is_number_or_boolean && !field.is_list() && !field.supports_presence()
}

/// The value of a header or a query parameter.
fn as_text(value: &Value) -> Option<HeaderValue> {
    match value {
        Value::String(text) => HeaderValue::from_bytes(text.as_bytes()).ok(),
        Value::Number(_) | Value::Bool(_) => value.to_string().parse().ok(),
        _ => None,
    }
}

fn encode(place: &Place, value: &Value) -> Result<Encoded, String> {
    if value.is_null() {
        return Err("must not be null, because a default replaces null".into());
    }
    if matches!(place, Place::Head(_)) && as_text(value).is_none() {
        return Err("must be a number, a boolean, or text with no control character".into());
    }
    let Some(field) = place.last_step().and_then(|step| step.field.as_ref()) else {
        return Ok(Encoded { json: value.to_string(), protobuf: Vec::new() });
    };
    match protobuf::message(field.parent_message(), json!({field.name(): value}), false) {
        Ok(wire) if wire.is_empty() => {
            Err(format!("is what the service reads anyway where `{}` is absent", field.full_name()))
        }
        Ok(protobuf) => Ok(Encoded { json: value.to_string(), protobuf }),
        Err(why) => Err(format!("does not fit `{}`: {why}", field.full_name())),
    }
}
