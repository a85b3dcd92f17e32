//! One POST of a description: where it is served, what it takes and what it answers.

use serde_json::Value;

use super::Schema;
use super::dialect::UNFOLLOWED;
use crate::decision::policy::{Name, fold};

/// A POST that takes JSON.
#[derive(Clone)]
pub struct Operation<'d> {
    /// Its path, with the prefix of its first server.
    pub path: String,
    /// The path behind the prefix of each server, and as the description has it.
    pub spellings: Vec<String>,
    pub body: Schema<'d>,
    answer: Option<Schema<'d>>,
}

impl<'d> Operation<'d> {
    /// `item` is what the description has for `path`.
    pub fn of(document: &'d Value, path: &str, item: &'d Value) -> Option<Self> {
        let item_parts = Schema::new(document, item);
        let post = item_parts.get("post");
        let body = match post {
            Some(post) => json_of(document, &post["requestBody"])?,
            None if item_parts.get(UNFOLLOWED).is_some() => item_parts.clone(),
            None => return None,
        };
        let post = post.unwrap_or(&Value::Null);
        let answers = post["responses"].as_object().into_iter().flatten();
        let mut successes: Vec<_> =
            answers.filter(|(status, _)| status.starts_with('2') || *status == "default").collect();
        // A status comes before `2XX`, and that before `default`.
        successes.sort_by_key(|(status, _)| *status);
        let answer = successes.into_iter().find_map(|(_, answer)| json_of(document, answer));

        // KServe writes a path's variable as a shell would.
        let path = path.replace("${", "{");
        let servers = post.get("servers").or(item_parts.get("servers")).or(document.get("servers"));
        let mut spellings = Vec::new();
        for server in servers.and_then(Value::as_array).into_iter().flatten() {
            let url = server["url"].as_str().unwrap_or_default();
            spellings.push(format!("{}{path}", prefix_of(&with_defaults(url, server))));
            spellings.push(format!("{}{path}", prefix_of(url)));
        }
        spellings.push(path);
        Some(Self { path: spellings[0].clone(), spellings, body, answer })
    }

    /// The actions that it may answer with, for a request that takes any name for one.
    pub fn answered_actions(&self) -> Vec<Name> {
        let mut choices = self.action_fields().into_iter().map(|(_, field)| field.choices());
        choices.find(|names| !names.is_empty()).unwrap_or_default()
    }

    /// The dotted path of its answer's decision. One that lists its values is preferred.
    pub fn decision_field(&self) -> Option<String> {
        let fields = self.action_fields().into_iter();
        fields.min_by_key(|(_, field)| field.choices().is_empty()).map(|(path, _)| path)
    }

    /// The fields of its answer that are named like an action, with their dotted paths.
    fn action_fields(&self) -> Vec<(String, Schema<'_>)> {
        let Some(answer) = &self.answer else { return Vec::new() };
        let mut fields = answer.items().unwrap_or_else(|| answer.clone()).fields();
        fields
            .retain(|(path, field)| sounds_like_a_decision(path) && field.properties().is_empty());
        fields
    }
}

/// Whether a field of an answer is named like the action that was chosen.
pub fn sounds_like_a_decision(path: &str) -> bool {
    let folded = fold(path);
    let is_another_word = ["transaction", "interaction", "fraction", "reaction", "alarm", "warm"]
        .iter()
        .any(|word| folded.ends_with(word));
    !is_another_word && ["action", "arm", "decision"].iter().any(|word| folded.ends_with(word))
}

/// The schema of a request's body or of an answer, which may themselves be references.
fn json_of<'d>(document: &'d Value, message: &'d Value) -> Option<Schema<'d>> {
    let message = Schema::new(document, message);
    if message.get(UNFOLLOWED).is_some() {
        return Some(message);
    }
    let content = message.get("content")?.as_object()?;
    let json = content.iter().find(|(media_type, _)| media_type.contains("json"));
    let json = json.map(|(_, json)| json).or(content.get("application/*")).or(content.get("*/*"))?;
    Some(Schema::new(document, &json["schema"]))
}

fn with_defaults(url: &str, server: &Value) -> String {
    let mut url = url.to_owned();
    for (name, variable) in server["variables"].as_object().into_iter().flatten() {
        url = url.replacen(&format!("{{{name}}}"), variable["default"].as_str().unwrap_or(""), 1);
    }
    url
}

/// The path of a server's URL, which may be relative and have variables anywhere.
fn prefix_of(url: &str) -> &str {
    let from_host = match url.split_once("//") {
        Some((_scheme, rest)) => rest,
        None => url,
    };
    match from_host.find('/') {
        Some(start) => from_host[start..].trim_end_matches('/'),
        None => "",
    }
}
