//! Exercises an instrumented binary, for profile-guided optimisation.
//!
//! The traffic is made up here, from a seed. It shares no request with the benchmarks, so that
//! their figures are not of the very path that the compiler was shown.

use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::Parser;
use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use serde_json::{Value, json};

use crate::load::Load;
use crate::upstream;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/training");
const ARMS: [&str; 5] = ["skip", "short", "medium", "long", "sponsor"];
const TRACEPARENT: &str = "traceparent:00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00";
const SAMPLED: &str = "traceparent:00-7d1c09e2a4b85f6301ce4d77b2a9f083-5be0417c9a3d26f8-01";

#[derive(clap::Args)]
pub struct Train {
    /// The instrumented binary
    sordino: PathBuf,
}

/// Some requests that have the same path and headers.
struct Course {
    flags: &'static str,
    requests: usize,
    bodies: Vec<Vec<u8>>,
}

impl Train {
    pub async fn run(self) -> io::Result<()> {
        let upstream = format!("http://{}", upstream::spawn(0, None)?);
        let config = format!("--config={DIRECTORY}/sordino.yaml");
        let mut sordino = Command::new(&self.sordino)
            .args(["run", &config, "--upstream", &upstream])
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &upstream)
            .stdout(Stdio::piped())
            .spawn()?;
        let mut log = BufReader::new(sordino.stdout.take().expect("it is piped")).lines();
        let started: Value = serde_json::from_str(&log.next().transpose()?.unwrap_or_default())?;
        std::thread::spawn(move || log.count());
        let listen = started["listen"].as_str().and_then(|address| address.rsplit_once(':'));
        let port = listen.ok_or_else(|| io::Error::other("sordino named no port"))?.1;

        let mut random = Rng::with_seed(1);
        let trained = send(courses(&mut random)?, port).await;
        kill(Pid::from_raw(sordino.id() as i32), Signal::SIGTERM)?;
        // The upstream on this thread has to take the last spans.
        tokio::task::spawn_blocking(move || sordino.wait()).await??;
        trained?;

        // What is never run would be optimised for size.
        let traffic = tempfile::NamedTempFile::new()?;
        let lines: String = (0..2000).map(|_| format!("{}\n", request(&mut random, 3))).collect();
        std::fs::write(&traffic, lines)?;
        offline(&self.sordino, &["suggest"], traffic.path())?;
        offline(&self.sordino, &["replay", &config], traffic.path())
    }
}

async fn send(courses: Vec<Course>, port: &str) -> io::Result<()> {
    for Course { flags, requests, bodies } in courses {
        for (connections, more) in
            [(1, ""), (8, TRACEPARENT), (16, SAMPLED), (40, "accept-encoding:gzip")]
        {
            let mut line = format!("load --bodies=- --seconds=120 --port={port} {flags}");
            line += &format!(" --requests={} --connections={connections}", requests / 4);
            if !more.is_empty() {
                line += &format!(" --header={more}");
            }
            let report = Load::parse_from(line.split(' ')).measure(bodies.clone()).await?;
            if report["failed"] != 0 {
                return Err(io::Error::other(format!("`{line}` gave {report}")));
            }
        }
    }
    Ok(())
}

fn offline(sordino: &Path, arguments: &[&str], traffic: &Path) -> io::Result<()> {
    let status =
        Command::new(sordino).args(arguments).arg(traffic).stdout(Stdio::null()).status()?;
    status.success().then_some(()).ok_or_else(|| io::Error::other(format!("{arguments:?} failed")))
}

fn courses(random: &mut Rng) -> io::Result<Vec<Course>> {
    let mut compiler = protox::Compiler::new([DIRECTORY]).map_err(io::Error::other)?;
    let pool = compiler.open_file("breaks.proto").map_err(io::Error::other)?.descriptor_pool();
    let kind = pool.get_message_by_name("radio.Choice").expect("the schema has it");
    let mut requests = |count: usize, tracks: usize| -> Vec<Value> {
        (0..count).map(|_| request(random, tracks)).collect()
    };
    let json = |bodies: &[Value]| bodies.iter().map(|it| it.to_string().into_bytes()).collect();
    let (small, medium, large) = (requests(500, 4), requests(50, 100), requests(20, 3000));
    let batches: Vec<_> = small.chunks(12).map(|items| json!({"choices": items})).collect();
    let with_offers = |(count, request): (usize, &Value)| {
        let mut request = request.clone();
        request["offers"] = (0..count % 60).map(|n| format!("spot {}", n * 7 + count)).collect();
        request
    };
    let fixed = small.iter().filter(|request| request["beliefs"].is_null());
    let offers: Vec<_> = fixed.enumerate().map(with_offers).collect();
    let wire: Vec<_> = small.iter().map(|request| protobuf(&kind, request)).collect();
    let course = |flags, requests, bodies| Course { flags, requests, bodies };
    Ok(vec![
        course("--path=/breaks/choose", 45_000, json(&small)),
        course("--path=/breaks/choose", 90, json(&large)),
        course("--path=/breaks/choose --gzip", 1_500, json(&small)),
        course("--path=/breaks/choose --gzip", 1_500, json(&medium)),
        course("--path=/breaks/choose --reconnect", 1_500, json(&small)),
        course("--path=/breaks/choose --protocol=http2", 3_000, json(&small)),
        course("--path=/stations/jazz/choose-many", 3_000, json(&batches)),
        course("--path=/breaks/rank", 3_000, json(&offers)),
        course("--path=/feedback", 3_000, json(&small)),
        course("--path=/twirp/radio.Breaks/Choose --protocol=twirp", 15_000, wire.clone()),
        course("--path=/radio.Breaks/Choose --protocol=connect", 3_000, wire.clone()),
        course("--path=/radio.Breaks/Choose --protocol=grpc", 15_000, wire),
    ])
}

fn protobuf(kind: &MessageDescriptor, request: &Value) -> Vec<u8> {
    let mut request = request.clone();
    let entries = request["beliefs"].as_object().into_iter().flatten().map(|(arm, entry)| {
        json!({"arm": arm.to_uppercase(), "wins": entry["wins"], "losses": entry["losses"]})
    });
    request["beliefs"] = entries.collect();
    DynamicMessage::deserialize(kind.clone(), request).expect("it fits the schema").encode_to_vec()
}

/// Mostly fixed, much of it learned, and a few anomalies.
fn request(random: &mut Rng, most_tracks: usize) -> Value {
    let (variant, arms) = match random.u8(..100) {
        0..45 => (format!("rule_{}", random.u8(..3)), 0),
        45..55 => ("control".into(), 0),
        55..96 => (format!("bandit_{}", random.u8(..2)), ARMS.len()),
        96..99 => ("bandit_0".into(), random.usize(..ARMS.len())),
        _ => ("launched_today".into(), 0),
    };
    let mut word = |length| -> String { (0..length).map(|_| random.alphanumeric()).collect() };
    let mut request = json!({"id": word(32), "country": word(1), "experiment": variant});
    let track = |_| {
        let title = ["Blue", "Caf\u{e9} \"Noir\"", "A Much Longer Title, Live"][random.usize(..3)];
        json!({"title": title, "position": random.u32(..), "heard": random.f32(), "skipped": random.bool()})
    };
    request["recent"] = (0..most_tracks).map(track).collect();
    request["recent"].as_array_mut().expect("it is a list").truncate(random.usize(..=most_tracks));
    for arm in &ARMS[..arms] {
        request["beliefs"][arm] =
            json!({"wins": random.u16(1..), "losses": random.f64() * 90.0 + 1.0});
    }
    request
}
