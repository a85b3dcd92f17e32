//! Finds pods and runs sordino in them, through the user's own `kubectl`.

use std::io;
use std::process::{Output, Stdio};
use std::time::Duration;

use serde_json::Value;
use tokio::process::Command;

use super::fetch::no_answer;
use super::inject::Installed;

/// How many `kubectl` processes run at once. Each takes some 50 MB.
pub const AT_ONCE: usize = 32;
const LIST_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Kubectl {
    /// Such as `--namespace`, for every call.
    pub flags: Vec<String>,
}

pub struct Pod {
    pub name: String,
    /// Present if the chart's flag names it.
    pub admin_port: Option<u16>,
    lacks_the_sidecar: bool,
}

impl Kubectl {
    /// The pods that match and have not finished. It is an error if there are none.
    pub async fn pods(&self, selector: &str) -> Result<Vec<Pod>, String> {
        let mut command = self.command();
        command.args(["get", "pods", &format!("--selector={selector}"), "--output=json"]);
        let output = output(&mut command, LIST_TIMEOUT).await?;
        // kubectl prints an empty list even when it fails.
        let list = match serde_json::from_slice::<Value>(&output.stdout) {
            Ok(list) if output.status.success() => list,
            _ => {
                return Err(format!("kubectl cannot list the pods: {}", complaint(&output.stderr)));
            }
        };
        let mut pods = Vec::new();
        for pod in list["items"].as_array().into_iter().flatten() {
            if !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed")) {
                pods.push(Pod::of(pod));
            }
        }
        if pods.is_empty() {
            Err(format!("no pod matches `{selector}`; is --namespace right?"))
        } else {
            Ok(pods)
        }
    }

    /// A command that runs `sordino` in the pod's sidecar. The caller adds the arguments.
    pub fn sordino_in(&self, pod: &Pod, has_stdin: bool) -> Result<Command, String> {
        if pod.lacks_the_sidecar {
            return Err(format!("it has no container named {}", Installed::CONTAINER));
        }
        let mut command = self.command();
        command.args(["exec", &pod.name, "-c", Installed::CONTAINER]);
        if has_stdin {
            command.arg("-i").stdin(Stdio::piped());
        }
        command.args(["--", "/sordino"]);
        Ok(command)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("kubectl");
        command.args(&self.flags).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

impl Pod {
    fn of(pod: &Value) -> Self {
        let sidecar = Installed::in_pod(&pod["spec"]);
        Self {
            name: pod["metadata"]["name"].as_str().unwrap_or_default().into(),
            lacks_the_sidecar: sidecar.is_none() && pod["spec"].is_object(),
            admin_port: sidecar.and_then(|sidecar| sidecar.admin_port),
        }
    }
}

/// Runs it to its end, whatever its exit status.
pub async fn output(command: &mut Command, timeout: Duration) -> Result<Output, String> {
    let ran = tokio::time::timeout(timeout, command.output()).await;
    ran.map_err(|_| no_answer(timeout))?.map_err(cannot_start)
}

pub fn cannot_start(error: io::Error) -> String {
    format!("kubectl cannot be run: {error}; is it on the PATH?")
}

/// The line of its stderr that says what went wrong.
pub fn complaint(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr);
    let is_noise = |line: &str| line.is_empty() || line.starts_with("command terminated");
    // An old sordino's usage follows its error, and kubectl's warnings come before its own.
    let error = text.lines().find(|line| line.starts_with("error: "));
    error.or_else(|| text.lines().rfind(|line| !is_noise(line))).unwrap_or("it said nothing").into()
}
