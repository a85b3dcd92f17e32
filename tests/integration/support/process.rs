//! The binary as a process: one-shot commands, and a running proxy.

use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use super::{Message, Wire, eventually, post};

/// `SORDINO_UNDER_TEST` names another build to test.
fn command(environment: &[(&str, &str)]) -> Command {
    let binary = std::env::var("SORDINO_UNDER_TEST");
    let mut command = Command::new(binary.as_deref().unwrap_or(env!("CARGO_BIN_EXE_sordino")));
    command.env_clear().envs(environment.iter().copied());
    command
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}\n{}", self.stdout, self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Asserts that stdout or stderr has `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let said = format!("{}{}", self.stdout, self.stderr);
        assert!(said.contains(text), "no {text:?} in:\n{said}");
        self
    }
}

pub fn cli(arguments: &[&str], stdin: impl AsRef<[u8]>) -> Ran {
    cli_with(arguments, stdin, &[])
}

pub fn cli_with(arguments: &[&str], stdin: impl AsRef<[u8]>, environment: &[(&str, &str)]) -> Ran {
    let mut command = command(environment);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let (mut pipe, stdin) = (child.stdin.take().unwrap(), stdin.as_ref().to_vec());
    std::thread::spawn(move || pipe.write_all(&stdin));
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// A temporary file, which reads as its path.
pub struct File(NamedTempFile);

impl std::ops::Deref for File {
    type Target = str;

    fn deref(&self) -> &str {
        self.0.path().to_str().unwrap()
    }
}

pub fn file(contents: impl AsRef<[u8]>) -> File {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(contents.as_ref()).unwrap();
    File(file)
}

pub fn merged(base: Value, changes: Value) -> Value {
    let (Value::Object(mut base), Value::Object(changes)) = (base, changes.clone()) else {
        return changes;
    };
    for (key, change) in changes {
        let old = base.entry(key).or_insert(Value::Null);
        *old = merged(old.take(), change);
    }
    base.into()
}

/// The config of the worked cases, on free ports, with `changes` laid over it.
pub fn config(changes: Value) -> Value {
    let cases = serde_saphyr::from_str(include_str!("../../cases/config.yaml")).unwrap();
    let ports = json!({"listen": "127.0.0.1:0", "admin": {"listen": "127.0.0.1:0"}});
    merged(merged(cases, ports), changes)
}

/// Lines plus summaries, for one kind.
pub fn accounted(log: &[Value], kind: &str) -> u64 {
    let lines = log.iter().filter(|line| line["kind"] == kind);
    lines
        .map(|line| line["suppressed"].as_u64().unwrap_or(u64::from(line["event"] == "anomaly")))
        .sum()
}

pub fn events(lines: &[Value], event: &str) -> Vec<Value> {
    lines.iter().filter(|line| line["event"] == event).cloned().collect()
}

pub struct Sordino {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub config: Value,
    pub config_path: PathBuf,
    child: Child,
    lines: Arc<Mutex<Vec<Value>>>,
    /// Stdout's two ends, while nobody reads it.
    pub stdout: Option<(BufReader<PipeReader>, PipeWriter)>,
    reader: Option<JoinHandle<()>>,
    _directory: TempDir,
}

impl Sordino {
    pub fn before(upstream: SocketAddr) -> Self {
        Self::with(upstream, json!({}))
    }

    pub fn with(upstream: SocketAddr, changes: Value) -> Self {
        Self::with_environment(upstream, changes, &[])
    }

    pub fn with_environment(
        upstream: SocketAddr,
        changes: Value,
        environment: &[(&str, &str)],
    ) -> Self {
        let mut sordino = Self::unread(upstream, changes, environment);
        sordino.read_stdout();
        sordino
    }

    /// Reads the `started` line and no more.
    pub fn unread(upstream: SocketAddr, changes: Value, environment: &[(&str, &str)]) -> Self {
        let config =
            merged(config(json!({"upstream": {"url": format!("http://{upstream}")}})), changes);
        let directory = TempDir::new().unwrap();
        let config_path = directory.path().join("config.yaml");
        std::fs::write(&config_path, config.to_string()).unwrap();

        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = command(environment);
        command.arg("run").arg("--config").arg(&config_path).stdout(writer.try_clone().unwrap());
        let mut child = command
            .arg("--control-socket")
            .arg(config_path.with_extension("sock"))
            .arg("--drain-file")
            .arg(config_path.with_extension("drain"))
            .spawn()
            .unwrap();
        let first_line = std::thread::spawn(|| {
            let (mut reader, mut line) = (BufReader::new(reader), String::new());
            reader.read_line(&mut line).unwrap();
            (reader, serde_json::from_str::<Value>(&line).unwrap())
        });
        super::until("sordino starts", || {
            assert_eq!(child.try_wait().unwrap(), None, "sordino exited");
            first_line.is_finished()
        });
        let (reader, started) = first_line.join().unwrap();
        let address = |key: &str| started[key].as_str().unwrap().parse().unwrap();
        Self {
            address: address("listen"),
            admin: address("admin_listen"),
            config,
            config_path,
            child,
            lines: Arc::default(),
            stdout: Some((reader, writer)),
            reader: None,
            _directory: directory,
        }
    }

    /// Fills the pipe of an unread stdout to the brim, with blank lines.
    #[cfg(target_os = "linux")]
    pub fn fill_stdout(&mut self) {
        let (_, writer) = self.stdout.as_mut().unwrap();
        let size = nix::fcntl::fcntl(&*writer, nix::fcntl::FcntlArg::F_GETPIPE_SZ).unwrap();
        writer.write_all(&vec![b'\n'; size as usize]).unwrap();
    }

    pub fn read_stdout(&mut self) {
        let (reader, _) = self.stdout.take().unwrap();
        let lines = self.lines.clone();
        self.reader = Some(std::thread::spawn(move || {
            for line in reader.lines().map(Result::unwrap).filter(|line| !line.is_empty()) {
                lines.lock().push(serde_json::from_str(&line).unwrap());
            }
        }));
    }

    pub fn connect(&self) -> Wire {
        Wire::to(self.address)
    }

    #[track_caller]
    pub fn call(&self, request: impl AsRef<[u8]>) -> Message {
        self.connect().call(request)
    }

    #[track_caller]
    pub fn decide(&self, body: impl AsRef<[u8]>) -> Message {
        self.call(post("", body))
    }

    /// Sends each body over one connection, and asserts that each gets a 200.
    #[track_caller]
    pub fn decide_all(&self, bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let mut wire = self.connect();
        for body in bodies {
            assert_eq!(wire.call(post("", body)).status(), 200);
        }
    }

    pub fn get(&self, path: &str) -> Message {
        Wire::to(self.admin).call(format!("GET {path} HTTP/1.1\r\nhost: admin\r\n\r\n"))
    }

    /// The series of `sordino_{name}` that have each of `labels`, written as `key=value`.
    /// It fails if there is no metric of that name.
    #[track_caller]
    pub fn series(&self, name: &str, labels: &[&str]) -> Vec<String> {
        let labels: Vec<_> =
            labels.iter().map(|label| label.replacen('=', "=\"", 1) + "\"").collect();
        let name = format!("sordino_{name}");
        let wanted = |line: &&str| {
            line.split(['{', ' ']).next() == Some(&name)
                && labels.iter().all(|label| line.contains(label))
        };
        let page = self.get("/metrics");
        let family = name.trim_end_matches("_bucket").trim_end_matches("_count");
        assert!(page.text().contains(&format!("# TYPE {family} ")), "there is no metric {name}");
        page.text().lines().filter(wanted).map(str::to_owned).collect()
    }

    /// The sum of those series.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> u64 {
        let value = |line: &String| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
        self.series(name, labels).iter().map(value).sum()
    }

    #[track_caller]
    pub fn logged(&self, event: &str) -> Value {
        self.logged_where(|line| line["event"] == event)
    }

    #[track_caller]
    pub fn logged_where(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually("a log line", || self.lines.lock().iter().find(|line| wanted(line)).cloned())
    }

    pub fn control_socket(&self) -> String {
        self.config_path.with_extension("sock").display().to_string()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn rewrite_config(&self, changes: Value) {
        let next = self.config_path.with_extension("next");
        std::fs::write(&next, merged(self.config.clone(), changes).to_string()).unwrap();
        std::fs::rename(next, &self.config_path).unwrap();
    }

    /// Rewrites the config, sends SIGHUP, and waits for the outcome.
    pub fn reload(&self, changes: Value) {
        let before = self.metric("config_reloads_total", &[]);
        self.rewrite_config(changes);
        self.signal(Signal::SIGHUP);
        super::until("the reload", || self.metric("config_reloads_total", &[]) > before);
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("sordino exits", || self.child.try_wait().unwrap()).code()
    }

    /// Sends SIGTERM, asserts a clean exit, and gives every line after `started`.
    #[track_caller]
    pub fn stop(self) -> Vec<Value> {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    #[track_caller]
    pub fn wait(mut self) -> Vec<Value> {
        assert_eq!(self.exit_code(), Some(0));
        if let Some(reader) = self.reader.take() {
            reader.join().unwrap();
        }
        let mut lines = std::mem::take(&mut *self.lines.lock());
        // Whether this is logged depends on the machine's limits.
        lines.retain(|line| line["event"] != "connections_capped");
        lines
    }
}

impl Drop for Sordino {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
