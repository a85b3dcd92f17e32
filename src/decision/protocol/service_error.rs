//! An error that the service has answered with, in any protocol: its status and its text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, StatusCode};
use percent_encoding::percent_decode;
use serde_json::Value;

use super::encoding::Encoding;
use super::grpc::{Code, ResponseStatus, says_too_large};

/// No more of an error's text is read, as it is sent or once it is inflated.
pub const MAX_ERROR_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub struct ServiceError {
    /// The code of an RPC protocol counts as its equivalent in plain HTTP.
    pub status: StatusCode,
    pub grpc: Option<Code>,
    /// In lower case, with its escapes undone.
    text: String,
}

impl ServiceError {
    /// Whether Twirp or Connect may send a refusal of the request with this status, which plain
    /// HTTP does not use for one. Only the body tells.
    pub fn may_hide_a_refusal(status: StatusCode) -> bool {
        matches!(status, StatusCode::PRECONDITION_FAILED | StatusCode::TOO_MANY_REQUESTS)
    }

    pub fn of_http(status: StatusCode, headers: &HeaderMap, body: &Bytes) -> Self {
        let inflated = Encoding::of(headers, &CONTENT_ENCODING)
            .and_then(|encoding| encoding.decode(body, MAX_ERROR_BYTES));
        let body = inflated.unwrap_or_default();
        let Ok(json) = serde_json::from_slice::<Value>(&body) else {
            return Self {
                status,
                grpc: None,
                text: String::from_utf8_lossy(&body).to_lowercase(),
            };
        };
        let mut text = String::new();
        add_strings(&json, &mut text);
        let status = match json["code"].as_str() {
            _ if !Self::may_hide_a_refusal(status) => status,
            Some("failed_precondition") => StatusCode::BAD_REQUEST,
            Some("resource_exhausted") if says_too_large(&text) => StatusCode::PAYLOAD_TOO_LARGE,
            _ => status,
        };
        Self { status, grpc: None, text: text.to_lowercase() }
    }

    /// `fields` are the headers or the trailers, whichever have the call's status.
    pub fn of_grpc(status: &ResponseStatus, fields: &HeaderMap) -> Self {
        let field = |name| fields.get(name).map_or(&[][..], |value| value.as_bytes());
        let mut bytes: Vec<u8> = percent_decode(field("grpc-message")).collect();
        // The details are protobuf, in which the name of a violated field stands as plain text.
        let details = String::from_utf8_lossy(field("grpc-status-details-bin"));
        bytes.push(b'\n');
        bytes.extend(
            BASE64_STANDARD_NO_PAD.decode(details.trim_end_matches('=')).unwrap_or_default(),
        );
        let text = String::from_utf8_lossy(&bytes).to_lowercase();
        Self { status: status.so_far(), grpc: status.code(), text }
    }

    /// Whether the text has `name` as a whole word, in any case.
    pub fn mentions(&self, name: &str) -> bool {
        let is_in_a_word = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
        self.text.match_indices(&name.to_lowercase()).any(|(start, found)| {
            !self.text[..start].ends_with(is_in_a_word)
                && !self.text[start + found.len()..].starts_with(is_in_a_word)
        })
    }
}

/// Keys count too, since some frameworks list their errors under the name of each field.
fn add_strings(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => text.extend([string, "\n"]),
        Value::Array(items) => items.iter().for_each(|item| add_strings(item, text)),
        Value::Object(members) => {
            for (key, member) in members {
                text.extend([key, "\n"]);
                add_strings(member, text);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(status: u16, body: &'static str) -> ServiceError {
        ServiceError::of_http(status.try_into().unwrap(), &HeaderMap::new(), &body.into())
    }

    #[test]
    fn a_name_counts_only_as_a_whole_word() {
        for body in [
            "pod_3",
            "unknown action POD_3.",
            "body/posteriors/pod_3 is invalid",
            r#"{"error": "unknown \u0027pod_3\u0027"}"#,
            r#"{"errors": {"pod_3": ["is retired"]}}"#,
            "pod_30 and pod_3",
        ] {
            assert!(error(400, body).mentions("pod_3"), "{body}");
        }
        for body in ["", "pod_30", "my_pod_3", "pod_3-b", "épod_3", "pod 3"] {
            assert!(!error(400, body).mentions("pod_3"), "{body}");
        }
    }

    #[test]
    fn the_codes_of_twirp_and_connect_count_as_those_of_grpc_do() {
        let too_large = r#"{"code": "resource_exhausted", "message": "size 9 is larger than 5"}"#;
        assert_eq!(error(429, too_large).status, 413);
        assert_eq!(error(429, r#"{"code": "resource_exhausted", "message": "slow"}"#).status, 429);
        assert_eq!(error(412, r#"{"code": "failed_precondition"}"#).status, 400);
        assert_eq!(error(412, "the tag does not match").status, 412);
    }

    #[test]
    fn a_grpc_error_has_the_text_of_its_message_and_its_details() {
        let mut fields = HeaderMap::new();
        fields.insert("grpc-message", "unknown%20POD_3".parse().unwrap());
        let details = base64::prelude::BASE64_STANDARD.encode(b"\n\nposteriors\x12\x01");
        fields.insert("grpc-status-details-bin", details.parse().unwrap());
        let status = ResponseStatus::of_head(&http::Response::new(()), true);
        let error = ServiceError::of_grpc(&status, &fields);
        assert!(
            error.mentions("pod_3") && error.mentions("posteriors") && !error.mentions("alpha")
        );
    }
}
