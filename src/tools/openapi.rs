//! The service's own description of its requests, in OpenAPI 3.

mod check;
#[cfg(any(test, feature = "fuzzing"))]
pub mod oracle;
mod schema;

use std::time::Duration;

use serde_json::Value;

pub use check::disagreements;
pub(super) use schema::Schema;

use super::fetch::{Fetch, is_url};
use crate::config::parse_document;
use crate::policy::Name;
use crate::route::Paths;

const FETCH: Fetch =
    Fetch { usual_name: "openapi.json", max_mib: 32, timeout: Duration::from_secs(30) };

pub struct Description {
    document: Value,
    /// The scheme, host and port of the server that gave it, if one did.
    pub(super) origin: Option<String>,
}

/// A POST that takes JSON.
#[derive(Clone)]
pub(super) struct Operation<'d> {
    pub(super) path: &'d str,
    pub(super) body: Schema<'d>,
    answer: Option<Schema<'d>>,
}

impl Description {
    /// `source` is a file or a URL.
    pub async fn load(source: &str) -> Result<Self, String> {
        let url = source.parse::<http::Uri>().ok().filter(|_| is_url(source));
        let origin = url.and_then(|url| Some(format!("{}://{}", url.scheme()?, url.authority()?)));
        Ok(Self { origin, ..Self::parse(&FETCH.read(source).await?)? })
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let document = parse_document(bytes)?;
        match document["openapi"].is_null() || !document["paths"].is_object() {
            true if document["swagger"].is_null() => {
                Err("it has no `openapi` and `paths`, as OpenAPI has".into())
            }
            true => Err("it is Swagger 2; convert it to OpenAPI 3".into()),
            false => Ok(Self { document, origin: None }),
        }
    }

    pub(super) fn operations(&self) -> impl Iterator<Item = Operation<'_>> {
        // A request's body and an answer may be references too.
        let json_of = |message| {
            let content = Schema::new(&self.document, message).get("content")?.as_object()?;
            let (_, json) = content.iter().find(|(media_type, _)| media_type.contains("json"))?;
            Some(Schema::new(&self.document, json.get("schema")?))
        };
        self.document["paths"].as_object().into_iter().flatten().filter_map(move |(path, item)| {
            let (body, answer) = (&item["post"]["requestBody"], &item["post"]["responses"]["200"]);
            Some(Operation { path, body: json_of(body)?, answer: json_of(answer) })
        })
    }

    /// The one that a config's path leads to, with or without the prefix of its first server.
    pub(super) fn operation(&self, path: &str) -> Option<Operation<'_>> {
        let (mut operations, mut paths) = (self.operations().collect::<Vec<_>>(), Paths::default());
        for (index, operation) in operations.iter().enumerate() {
            let _ = paths.insert(operation.path, index);
        }
        let server =
            self.document["servers"][0]["url"].as_str().and_then(|it| it.parse::<http::Uri>().ok());
        let prefix = server.as_ref().map_or("", |server| server.path().trim_end_matches('/'));
        let (found, _) = paths.find(path).or_else(|| paths.find(path.strip_prefix(prefix)?))?;
        Some(operations.swap_remove(found.route))
    }
}

impl Operation<'_> {
    /// The actions that it may answer with, for a request that takes any name for one.
    pub(super) fn answered_actions(&self) -> Vec<Name> {
        let mut choices = self.action_fields().into_iter().map(|(_, field)| field.choices());
        choices.find(|names| !names.is_empty()).unwrap_or_default()
    }

    /// The dotted path of its answer's decision. One that lists its values is preferred.
    pub(super) fn decision_field(&self) -> Option<String> {
        let fields = self.action_fields().into_iter();
        fields.min_by_key(|(_, field)| field.choices().is_empty()).map(|(path, _)| path)
    }

    /// The fields of its answer that are named like an action, with their dotted paths.
    fn action_fields(&self) -> Vec<(String, Schema<'_>)> {
        let Some(answer) = &self.answer else { return Vec::new() };
        let mut fields = answer.items().unwrap_or_else(|| answer.clone()).fields();
        fields.retain(|(path, field)| {
            let is_named = ["action", "arm", "decision"]
                .iter()
                .any(|word| path.to_lowercase().ends_with(word));
            is_named && field.properties().is_empty()
        });
        fields
    }
}
