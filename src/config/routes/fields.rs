//! Validates `each` and `fields` into a [`Layout`], and proves each path against the schema.

use compact_str::CompactString;
use http::HeaderName;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::section::{Section, advice};
use crate::codec::protobuf::Scalar;
use crate::codec::{Field, Layout, Location, Step};
use crate::config::file::Spellings;
use crate::route::Outside;

const MAX_PATH_DEPTH: usize = 16;

/// `body` is the request's type, if there is a schema. The layout has no posteriors if they are wrong.
pub(super) fn layout(
    section: &mut Section<'_>,
    body: Option<MessageDescriptor>,
    paths: &[String],
) -> (Layout, Vec<Outside>) {
    let keys = section.keys;
    let each = match keys.each.as_deref().map(|each| items(each, body.as_ref())).transpose() {
        Ok(each) => each,
        Err(message) => {
            section.error(&["each"], message);
            return Default::default();
        }
    };
    let item =
        each.as_ref().and_then(|path| path.last()?.field.as_ref()?.kind().as_message().cloned());
    let mut reader = Reader {
        request: item.or(body.clone()),
        body,
        paths,
        layout: Layout { each, ..Layout::default() },
        envelope: Vec::new(),
    };
    // Posteriors come first, so that every other path is checked against them.
    reader.field(section, "posteriors", &keys.fields.posteriors);
    reader.layout.variant = reader.field(section, "variant", &keys.fields.variant);
    reader.layout.segment = reader.field(section, "segment", &keys.fields.segment);
    reader.layout.request_id = reader.field(section, "request_id", &keys.fields.request_id);
    reader.layout.caller = reader.field(section, "caller", &keys.fields.caller);

    let Reader { mut layout, envelope, .. } = reader;
    let default_of = |field: &Field| leaves(field).next().and_then(default_name);
    layout.segment.default = default_of(&layout.segment);
    layout.variant.preferred = keys.variants.keys().cloned().collect();
    let configured = keys.default_variant.as_ref().map(|name| name.to_string().into());
    layout.variant.default =
        section.schema_default("default_variant", default_of(&layout.variant), configured);
    (layout, envelope)
}

impl Section<'_> {
    /// The schema's default wins, because that is the value that the service reads.
    pub(super) fn schema_default(
        &mut self,
        key: &str,
        of_schema: Option<CompactString>,
        configured: Option<CompactString>,
    ) -> Option<CompactString> {
        if let Some(name) =
            of_schema.as_ref().filter(|_| self.has_own(&[key]) && of_schema != configured)
        {
            self.warn(&[key], format!("is ignored: by the schema, the default is `{name}`"));
        }
        of_schema.or(configured)
    }
}

/// The schema's fields that a name is read from.
pub(super) fn leaves(field: &Field) -> impl Iterator<Item = &FieldDescriptor> {
    field.locations.iter().filter_map(|location| match location {
        Location::Request(path) | Location::Root(path) => path.last()?.field.as_ref(),
        Location::Envelope(_) => None,
    })
}

/// What a parser gives for a field that is left out. An empty string is no name.
pub(super) fn default_name(field: &FieldDescriptor) -> Option<CompactString> {
    use prost_reflect::Value::{EnumNumber, I32, I64, String, U32, U64};
    let name = match field.default_value() {
        EnumNumber(number) => field.kind().as_enum()?.get_value(number)?.name().to_owned(),
        String(text) => text,
        I32(number) => number.to_string(),
        I64(number) => number.to_string(),
        U32(number) => number.to_string(),
        U64(number) => number.to_string(),
        _ => return None,
    };
    (!name.is_empty()).then(|| name.into())
}

fn items(each: &str, body: Option<&MessageDescriptor>) -> Result<Vec<Step>, String> {
    if each == "." && body.is_none() {
        return Ok(Vec::new());
    }
    let path = steps(each.strip_prefix("$.").unwrap_or(each), body)?;
    match &path[path.len() - 1].field {
        Some(field) if !is_list_of_messages(field) => {
            Err(format!("`{each}` is not a repeated message"))
        }
        _ if is_pattern(each) => {
            Err(format!("`{each}` must be the array's own path, such as instances"))
        }
        _ => Ok(path),
    }
}

fn is_list_of_messages(field: &FieldDescriptor) -> bool {
    field.is_list() && field.kind().as_message().is_some() && !field.is_group()
}

/// Whether a path tries to reach into an array, as it would in JSONPath or jq.
fn is_pattern(path: &str) -> bool {
    path.split('.').any(|key| key == "*" || key.ends_with(']') && key.contains('['))
}

/// The field of `message` with this name, in either of its spellings.
pub(super) fn field_of(message: &MessageDescriptor, name: &str) -> Result<FieldDescriptor, String> {
    message.get_field_by_name(name).or_else(|| message.get_field_by_json_name(name)).ok_or_else(
        || {
            let names: Vec<_> = message.fields().map(|field| field.name().to_owned()).collect();
            format!("`{name}` is not a field of {}{}", message.full_name(), advice(name, &names))
        },
    )
}

/// A dotted path, followed through `within` if there is a schema.
pub(super) fn steps(path: &str, within: Option<&MessageDescriptor>) -> Result<Vec<Step>, String> {
    let keys: Vec<&str> = path.split('.').collect();
    if keys.contains(&"") || keys.len() > MAX_PATH_DEPTH {
        return Err(format!("`{path}` is not a dotted path such as context.policy.name"));
    }
    let Some(mut message) = within.cloned() else {
        return Ok(keys.into_iter().map(|key| Step { key: key.into(), field: None }).collect());
    };
    let mut steps = Vec::new();
    for (index, key) in keys.iter().enumerate() {
        let field = field_of(&message, key)?;
        if index + 1 < keys.len() {
            message = match field.kind() {
                _ if field.is_list() || field.is_map() => {
                    return Err(format!("`{key}` is repeated; for a batch, name it in `each`"));
                }
                // ProtoJSON has forms of its own for these, and only a wrapper's is a plain value.
                Kind::Message(inner) if field.is_group() || is_special(&inner) => {
                    return Err(format!(
                        "a path cannot lead into `{key}`, which is {}",
                        inner.full_name()
                    ));
                }
                Kind::Message(inner) => inner,
                _ => return Err(format!("`{key}` is not a message, so it has no fields")),
            };
        }
        steps.push(Step::of(field));
    }
    Ok(steps)
}

fn is_special(message: &MessageDescriptor) -> bool {
    message.package_name() == "google.protobuf" && !is_wrapper(message)
}

fn is_wrapper(message: &MessageDescriptor) -> bool {
    message.parent_file().name() == "google/protobuf/wrappers.proto"
}

pub(super) fn check_is_a_name(field: &FieldDescriptor) -> Result<(), String> {
    match Scalar::of(&field.kind()) {
        Some(_) if !field.is_list() => Ok(()),
        _ => Err(format!("`{}` must be a single string, integer or enum", field.full_name())),
    }
}

pub(super) fn header_name(text: &str) -> Result<HeaderName, String> {
    let name: HeaderName =
        text.trim().parse().map_err(|_| format!("`{text}` is no header name"))?;
    if name.as_str().replace('_', "-").starts_with("sordino-") {
        return Err(format!("`{text}` cannot be read: callers' sordino-* headers are dropped"));
    }
    Ok(name)
}

struct Reader<'r> {
    /// The types of the body and of one decision request, if there is a schema.
    body: Option<MessageDescriptor>,
    request: Option<MessageDescriptor>,
    paths: &'r [String],
    layout: Layout,
    envelope: Vec<Outside>,
}

impl Reader<'_> {
    fn field(&mut self, section: &mut Section<'_>, name: &str, spellings: &Spellings) -> Field {
        let (mut field, key) = (Field::default(), ["fields", name]);
        for spelling in spellings.as_slice() {
            if is_pattern(spelling) && self.body.is_none() && !spelling.contains(':') {
                let advice = "to judge each item of an array, name it in `each` and give paths within an item";
                section.warn(&key, format!("`{spelling}` is taken as plain keys; {advice}"));
            }
            match self.location(section, name, spelling) {
                Ok(Location::Request(path)) if name == "posteriors" => {
                    if !self.layout.posteriors.contains(&path) {
                        self.layout.posteriors.push(path);
                    }
                }
                Ok(location) => field.locations.push(location),
                Err(message) if section.is_set(&key) || name == "posteriors" => {
                    section.error(&key, message);
                }
                // A default that the schema lacks is just absent.
                Err(message) if name == "variant" => {
                    section.warn(&key, format!("no request has a variant: {message}"));
                }
                Err(_) => {}
            }
        }
        field
    }

    fn location(
        &mut self,
        section: &mut Section<'_>,
        name: &str,
        spelling: &str,
    ) -> Result<Location, String> {
        let outside = match spelling.split_once(':') {
            Some((place @ ("header" | "path" | "query"), _)) if name == "posteriors" => {
                return Err(format!("must be in the body, not in a {place}"));
            }
            Some(("header", header)) => Outside::Header(header_name(header)?),
            Some(("query", key)) => Outside::Query(key.trim().into()),
            Some(("path", key)) => {
                let key = key.trim();
                if !self.paths.iter().any(|path| path.contains(&format!("{{{key}}}"))) {
                    section.complain(&["fields", name], format!("no path has {{{key}}} in it"));
                }
                Outside::Path(key.into())
            }
            _ => return self.in_body(section, name, spelling),
        };
        self.envelope.push(outside);
        Ok(Location::Envelope(self.envelope.len() - 1))
    }

    fn in_body(
        &self,
        section: &Section<'_>,
        name: &str,
        spelling: &str,
    ) -> Result<Location, String> {
        // In a plain `decision`, `$` is a key like any other.
        let knows_root =
            section.name.is_some() || self.layout.each.is_some() || self.body.is_some();
        let from_root = spelling.strip_prefix("$.").filter(|_| knows_root);
        let each = self.layout.each.as_ref().filter(|_| from_root.is_some());
        let within = if each.is_some() { &self.body } else { &self.request };
        let mut path = steps(from_root.unwrap_or(spelling), within.as_ref())?;

        match path[path.len() - 1].field.clone() {
            Some(field)
                if name == "posteriors" && !field.is_map() && !is_list_of_messages(&field) =>
            {
                return Err(format!("`{}` must be a map or a repeated message", field.full_name()));
            }
            Some(field) if name != "posteriors" => match field.kind() {
                Kind::Message(inner) if is_wrapper(&inner) && !field.is_list() => {
                    let value = field_of(&inner, "value")?;
                    check_is_a_name(&value)?;
                    path.push(Step::of(value));
                }
                _ => check_is_a_name(&field)?,
            },
            _ => {}
        }
        let overlaps = |other: &Vec<Step>| other.starts_with(&path) || path.starts_with(other);
        // With a schema, two spellings may be the same field.
        let is_repeat =
            name == "posteriors" && within.is_some() && self.layout.posteriors.contains(&path);
        match each {
            Some(_) if name == "posteriors" => {
                Err("must be in each item, not in the body's root".into())
            }
            Some(each) if overlaps(each) => {
                Err(format!("`{spelling}` overlaps the items of `each`"))
            }
            Some(_) => Ok(Location::Root(path)),
            None if !is_repeat && self.layout.posteriors.iter().any(overlaps) => {
                Err(format!("`{spelling}` overlaps the posteriors, which may be edited"))
            }
            None => Ok(Location::Request(path)),
        }
    }
}
