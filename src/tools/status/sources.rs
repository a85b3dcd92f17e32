//! Gets `status.json` documents from URLs, files, stdin and pods.

use std::iter::Sum;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::config::text;
use crate::health::Problem;
use crate::tools::fetch::Fetch;
use crate::tools::kubectl::{self, Kubectl, Pod};

/// The size of one source, which may hold the documents of a whole fleet.
const MAX_MIB: u64 = 256;

/// What `sordino status` reads of a pod's `status.json`.
#[derive(Debug, Deserialize)]
pub struct Document {
    pub pod: String,
    pub version: String,
    pub now: String,
    pub mode: String,
    /// A pod that runs a version before 0.2.0 does not list them.
    pub problems: Option<Vec<Problem>>,
    #[serde(default)]
    pub more_problems: u64,
    #[serde(default)]
    pub responses_in_5_minutes: u64,
    #[serde(default)]
    pub config_hash: String,
    pub enforced: Effects,
    pub observed: Effects,
    #[serde(default)]
    pub ended: Vec<Ended>,
    /// The whole document, as it came.
    #[serde(skip)]
    pub text: String,
}

#[derive(Debug, Default, Deserialize)]
pub struct Effects {
    pub requests: u64,
    pub warnings_avoided: u64,
    pub warnings_remaining: u64,
}

impl<'e> Sum<&'e Self> for Effects {
    fn sum<I: Iterator<Item = &'e Self>>(pods: I) -> Self {
        pods.fold(Self::default(), |sum, pod| Self {
            requests: sum.requests.saturating_add(pod.requests),
            warnings_avoided: sum.warnings_avoided.saturating_add(pod.warnings_avoided),
            warnings_remaining: sum.warnings_remaining.saturating_add(pod.warnings_remaining),
        })
    }
}

#[derive(Debug, Deserialize)]
pub struct Ended {
    #[serde(default)]
    pub headline: String,
    #[serde(default)]
    pub detail: String,
    pub began: String,
    pub ended: String,
}

/// A source's documents, or why it gave none.
pub struct PodStatus {
    pub name: String,
    pub documents: Result<Vec<Document>, String>,
}

/// `source` is a URL, a path or `-`.
pub async fn of_source(source: &str, timeout: Duration) -> PodStatus {
    let bytes = Fetch { usual_name: "status.json", max_mib: MAX_MIB, timeout }.read(source).await;
    PodStatus { name: source.into(), documents: bytes.and_then(|bytes| parse(&bytes)) }
}

pub async fn of_pod(kubectl: &Kubectl, pod: Pod, timeout: Duration) -> PodStatus {
    let documents = ask(kubectl, &pod, timeout).await;
    PodStatus { name: pod.name, documents }
}

async fn ask(kubectl: &Kubectl, pod: &Pod, timeout: Duration) -> Result<Vec<Document>, String> {
    let mut command = kubectl.sordino_in(pod, false)?;
    command.args(["status", "--json"]);
    if let Some(port) = pod.admin_port {
        command.arg(format!("http://127.0.0.1:{port}"));
    }
    // The exit status says nothing here, because it is also 1 for a pod that has a problem.
    let output = kubectl::output(&mut command, timeout).await?;
    let mut documents = parse(&output.stdout).map_err(|_| kubectl::complaint(&output.stderr))?;
    for document in &mut documents {
        document.pod.clone_from(&pod.name);
    }
    Ok(documents)
}

/// Documents may follow one another, or be the items of an array.
fn parse(bytes: &[u8]) -> Result<Vec<Document>, String> {
    let text = text::decode(bytes).map_err(|line| format!("line {line} {}", text::NOT_UTF8))?;
    let not_json = |error| format!("it is not JSON: {error}");
    let mut documents = Vec::new();
    for value in serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>() {
        let value = value.map_err(not_json)?;
        let items = serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]);
        for item in items {
            let document = serde_json::from_str(item.get()).map_err(|error| {
                format!("document {} is not a status.json: {error}", documents.len() + 1)
            })?;
            documents.push(Document { text: item.get().into(), ..document });
        }
    }
    if documents.is_empty() { Err("it has no document".into()) } else { Ok(documents) }
}
