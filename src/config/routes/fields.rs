//! Validates `each`, `fields` and `columns` into a [`Layout`], and proves each path against the schema.

use compact_str::CompactString;
use http::HeaderName;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::paths::{
    check_is_a_name, check_is_free, field_of, is_list_of_messages, is_pattern, is_wrapper, overlap,
    steps,
};
use super::section::Section;
use crate::config::file::{Shape, Spellings};
use crate::decision::codec::{Field, INPUTS, Layout, Leaf, Location, Scalar, Step};
use crate::decision::route::Outside;

/// Where a route's requests keep their fields.
pub struct Places {
    pub layout: Layout,
    pub envelope: Vec<Outside>,
    /// The type of one decision request, if there is a schema.
    pub request: Option<MessageDescriptor>,
}

/// `body` is the request's type, if there is a schema. Gives nothing if the posteriors cannot be found.
pub fn places(
    section: &mut Section<'_>,
    body: Option<MessageDescriptor>,
    paths: &[String],
) -> Option<Places> {
    let keys = section.keys;
    let each = match &keys.each {
        Some(each) => Some(section.take(&["each"], items(each, body.as_ref()))?),
        None => None,
    };
    // A route with neither actions nor named fields is already reported. It is taken to have
    // posteriors, so that the rest of it is still checked.
    let has_only_named_fields = !section.judges_posteriors() && section.names_fields();
    let shape = if has_only_named_fields { None } else { Some(keys.shape) };
    let (has_tensors, has_schema) = (shape == Some(Shape::Tensors), body.is_some());
    let item =
        each.as_ref().and_then(|path| path.last()?.field.as_ref()?.kind().as_message().cloned());
    let mut builder = LayoutBuilder {
        request: item.or(body.clone()),
        body,
        paths,
        layout: Layout { each, has_tensors, has_schema, ..Layout::default() },
        envelope: Vec::new(),
    };
    // Posteriors come first, so that every other path is checked against them.
    let has_posteriors = match shape {
        None => true,
        Some(Shape::Columns | Shape::Tensors) => builder.columns(section),
        Some(_) => {
            builder.field(section, "posteriors", &keys.fields.posteriors);
            !builder.layout.posteriors.is_empty()
        }
    };
    if let Some(candidates) = &keys.fields.candidates
        && keys.shape != Shape::Inline
    {
        builder.field(section, "candidates", candidates);
    }
    builder.layout.variant = builder.field(section, "variant", &keys.fields.variant);
    builder.layout.segment = builder.field(section, "segment", &keys.fields.segment);
    builder.layout.request_id = builder.field(section, "request_id", &keys.fields.request_id);
    builder.layout.caller = builder.field(section, "caller", &keys.fields.caller);

    let LayoutBuilder { mut layout, envelope, request, .. } = builder;
    let default_of = |field: &Field| leaves(field).next().and_then(default_name);
    layout.segment.default = default_of(&layout.segment);
    layout.variant.preferred = keys.variants.keys().cloned().collect();
    let configured = keys.default_variant.as_ref().map(|name| name.to_string().into());
    layout.variant.default =
        choose_default(section, "default_variant", default_of(&layout.variant), configured);
    // Without a schema, the rest can be checked in any case.
    let can_go_on = has_posteriors || (!has_schema && keys.columns.is_empty());
    if can_go_on { Some(Places { layout, envelope, request }) } else { None }
}

/// Chooses between the schema's default for a name and the one configured under `key`. The schema's
/// wins, because that is the value that the service reads.
pub fn choose_default(
    section: &mut Section<'_>,
    key: &str,
    of_schema: Option<CompactString>,
    configured: Option<CompactString>,
) -> Option<CompactString> {
    if let Some(name) = &of_schema
        && of_schema != configured
        && section.has_own(&[key])
    {
        section.warn(&[key], format!("is ignored: by the schema, the default is `{name}`"));
    }
    of_schema.or(configured)
}

/// The schema's fields that a name is read from.
pub fn leaves(field: &Field) -> impl Iterator<Item = &FieldDescriptor> {
    field.locations.iter().filter_map(|location| match location {
        Location::Request(path) | Location::Root(path) => path.last()?.field.as_ref(),
        Location::Envelope(_) => None,
    })
}

/// What a parser gives for a field that is left out. An empty string is no name.
pub fn default_name(field: &FieldDescriptor) -> Option<CompactString> {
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
    if name.is_empty() { None } else { Some(name.into()) }
}

/// The path of a batch's items.
fn items(each: &str, body: Option<&MessageDescriptor>) -> Result<Vec<Step>, String> {
    if each == "." && body.is_none() {
        return Ok(Vec::new());
    }
    let path = steps(each.strip_prefix("$.").unwrap_or(each), body)?;
    if let Some(field) = &path[path.len() - 1].field
        && !is_list_of_messages(field)
    {
        return Err(format!("`{each}` is not a repeated message"));
    }
    if is_pattern(each) {
        return Err(format!("`{each}` must be the array's own path, such as instances"));
    }
    Ok(path)
}

pub fn header_name(text: &str) -> Result<HeaderName, String> {
    let name: HeaderName =
        text.trim().parse().map_err(|_| format!("`{text}` is not a valid header name"))?;
    if name.as_str().replace('_', "-").starts_with("sordino-") {
        return Err(format!("`{text}` cannot be read: callers' sordino-* headers are dropped"));
    }
    Ok(name)
}

struct LayoutBuilder<'r> {
    /// The types of the body and of one decision request, if there is a schema.
    body: Option<MessageDescriptor>,
    request: Option<MessageDescriptor>,
    paths: &'r [String],
    layout: Layout,
    envelope: Vec<Outside>,
}

impl LayoutBuilder<'_> {
    fn field(&mut self, section: &mut Section<'_>, name: &str, spellings: &Spellings) -> Field {
        let (mut field, key) = (Field::default(), ["fields", name]);
        for spelling in spellings.as_slice() {
            if is_pattern(spelling) && self.body.is_none() && !spelling.contains(':') {
                let advice = "to judge each item of an array, name it in `each` and give paths within an item";
                section.warn(&key, format!("`{spelling}` is taken as plain keys; {advice}"));
            }
            match self.location(section, name, spelling) {
                Ok(Location::Request(path)) if is_array(name) => {
                    let Layout { posteriors, candidates, .. } = &mut self.layout;
                    let spellings = if name == "posteriors" { posteriors } else { candidates };
                    if !spellings.contains(&path) {
                        spellings.push(path);
                    }
                }
                Ok(location) => field.locations.push(location),
                Err(message) if section.is_set(&key) || name == "posteriors" => {
                    section.error(&key, message);
                }
                // A default that the schema lacks is just absent.
                Err(message) if name == "variant" && !section.keys.variants.is_empty() => {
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
            Some((place @ ("header" | "path" | "query"), _)) if is_array(name) => {
                return Err(format!("must be in the body, not in a {place}"));
            }
            Some(("header", header)) => Outside::Header(header_name(header)?),
            Some(("query", key)) => Outside::Query(key.trim().into()),
            Some(("path", key)) => {
                let key = key.trim();
                if !self.paths.iter().any(|path| path.contains(&format!("{{{key}}}"))) {
                    section
                        .template_error(&["fields", name], format!("no path has {{{key}}} in it"));
                }
                Outside::Path(key.into())
            }
            Some(("tensor", tensor)) if self.layout.has_tensors => {
                return self.tensor(tensor).map(Location::Request);
            }
            Some(("tensor", _)) => {
                let advice = "a tensor's value needs `shape: tensors`";
                section.warn(
                    &["fields", name],
                    format!("`{spelling}` is taken as a plain key; {advice}"),
                );
                return self.in_body(section, name, spelling);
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

        if let Some(field) = path[path.len() - 1].field.clone() {
            match name {
                "posteriors" => check_holds_posteriors(&field)?,
                "candidates" => check_holds_candidates(&field)?,
                _ => {
                    let wrapped = wrapped_value(&field)?;
                    check_is_a_name(wrapped.as_ref().unwrap_or(&field))?;
                    path.extend(wrapped.map(Step::of));
                }
            }
        }
        // With a schema, two spellings may be the same field.
        let own =
            if name == "posteriors" { &self.layout.posteriors } else { &self.layout.candidates };
        let is_repeat = is_array(name) && within.is_some() && own.contains(&path);
        match each {
            Some(_) if is_array(name) => Err("must be in each item, not in the body's root".into()),
            Some(each) if overlap(each, &path) => {
                Err(format!("`{spelling}` overlaps the items of `each`"))
            }
            Some(_) => Ok(Location::Root(path)),
            None if is_repeat => Ok(Location::Request(path)),
            None => check_is_free(&self.layout, spelling, &path).map(|()| Location::Request(path)),
        }
    }

    fn tensor(&self, name: &str) -> Result<Vec<Step>, String> {
        let path = vec![Step::plain(INPUTS), Step::plain(name.trim())];
        if self.layout.columns.contains(&path) || self.layout.candidates.contains(&path) {
            return Err(format!(
                "the tensor `{name}` is already used as a column or as the candidates"
            ));
        }
        Ok(path)
    }

    /// Returns whether all the columns are valid.
    fn columns(&mut self, section: &mut Section<'_>) -> bool {
        for (key, written) in &section.keys.columns {
            let path =
                if self.layout.has_tensors { self.tensor(written) } else { self.column(written) };
            if let Some(path) = section.take(&["columns", key], path) {
                self.layout.columns.push(path);
            }
        }
        self.layout.columns.len() == section.keys.columns.len()
    }

    fn column(&self, written: &str) -> Result<Vec<Step>, String> {
        let path = self.in_request(written)?;
        if let Some(field) = &path[path.len() - 1].field {
            let holds_numbers = field.is_list()
                && field.kind().as_message().is_none()
                && Leaf::of_element(field).is_some_and(|leaf| leaf.is_number());
            if !holds_numbers {
                return Err(format!("`{}` must be repeated numbers", field.full_name()));
            }
        }
        Ok(path)
    }

    /// The path of a field that may be edited.
    fn in_request(&self, written: &str) -> Result<Vec<Step>, String> {
        let place = written.split_once(':').map(|(place, _)| place);
        if is_pattern(written)
            || written.starts_with("$.")
            || matches!(place, Some("header" | "path" | "query" | "tensor"))
        {
            return Err(format!(
                "`{written}` must be a dotted path in the body, or in each item of `each`"
            ));
        }
        let path = steps(written, self.request.as_ref())?;
        check_is_free(&self.layout, written, &path).map(|()| path)
    }
}

/// The field inside a wrapper such as `StringValue`, if `field` is one.
fn wrapped_value(field: &FieldDescriptor) -> Result<Option<FieldDescriptor>, String> {
    match field.kind() {
        Kind::Message(inner) if is_wrapper(&inner) && !field.is_list() => {
            field_of(&inner, "value").map(Some)
        }
        _ => Ok(None),
    }
}

fn check_holds_posteriors(field: &FieldDescriptor) -> Result<(), String> {
    if !field.is_map() && !is_list_of_messages(field) {
        return Err(format!("`{}` must be a map or a repeated message", field.full_name()));
    }
    Ok(())
}

fn check_holds_candidates(field: &FieldDescriptor) -> Result<(), String> {
    let is_list_of_names = field.is_list() && Scalar::of(&field.kind()).is_some();
    if !is_list_of_names && !is_list_of_messages(field) {
        return Err(format!("`{}` must be repeated names or messages", field.full_name()));
    }
    Ok(())
}

/// Whether the field of this name is an array or a map, and not a name.
fn is_array(name: &str) -> bool {
    matches!(name, "posteriors" | "candidates")
}
