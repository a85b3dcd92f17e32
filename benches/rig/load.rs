//! Sends decision requests, as fast as they are answered or at a fixed rate, and prints JSON.

use std::cell::RefCell;
use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;

use crate::message;

/// After the run's time, what is still unanswered for this long has failed.
const GRACE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Load {
    #[arg(long)]
    port: u16,
    /// One body to a line, sent in turn
    #[arg(long)]
    bodies: PathBuf,
    #[arg(long, default_value_t = 32)]
    connections: usize,
    /// Stop after this long
    #[arg(long)]
    seconds: f64,
    /// Or after this many requests
    #[arg(long, default_value_t = 100_000_000)]
    requests: usize,
    /// Open loop: Poisson arrivals at this rate. Waiting for a free connection counts as latency
    #[arg(long)]
    rate: Option<f64>,
    /// Number the requests, in an x-id header and in place of each @ID@ in a body
    #[arg(long)]
    ids: bool,
    /// Open a new connection for each request
    #[arg(long)]
    reconnect: bool,
    /// Close the connection right behind each request, and count the request as ok
    #[arg(long)]
    leave: bool,
}

struct Run {
    load: Load,
    bodies: Vec<String>,
    requests: Vec<String>,
    end: Instant,
    arrivals: Option<Mutex<mpsc::UnboundedReceiver<Instant>>>,
    sent: RefCell<usize>,
    /// In microseconds, of each request that got a 200.
    latencies: RefCell<Vec<f32>>,
}

fn request(body: &str, more_headers: &str) -> String {
    format!(
        "POST /v1/decide HTTP/1.1\r\nhost: decision\r\nuser-agent: rig\r\naccept: application/json\r\n\
         content-type: application/json\r\n{more_headers}content-length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// A thread keeps the pace, because tokio's timers have a grain of a millisecond.
fn arrivals(rate: f64, end: Instant) -> mpsc::UnboundedReceiver<Instant> {
    let (arrive, arrivals) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let (mut random, mut due) = (fastrand::Rng::with_seed(48), Instant::now());
        while due < end {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = arrive.send(Instant::now());
            due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate);
        }
    });
    arrivals
}

impl Load {
    pub async fn run(self) -> io::Result<()> {
        let bodies: Vec<_> =
            std::fs::read_to_string(&self.bodies)?.lines().map(str::to_owned).collect();
        let mut streams = Vec::new();
        for _ in 0..self.connections {
            streams.push(self.connect().await?);
        }
        let started = Instant::now();
        let end = started + Duration::from_secs_f64(self.seconds);
        let run = Rc::new(Run {
            requests: bodies.iter().map(|body| request(body, "")).collect(),
            bodies,
            end,
            arrivals: self.rate.map(|rate| arrivals(rate, end).into()),
            sent: RefCell::default(),
            latencies: RefCell::default(),
            load: self,
        });
        let mut callers = JoinSet::new();
        for stream in streams {
            callers.spawn_local(run.clone().call(stream));
        }
        let finished =
            tokio::time::timeout_at((end + GRACE).into(), callers.join_all()).await.is_ok();

        let mut latencies = run.latencies.take();
        latencies.sort_by(f32::total_cmp);
        let at = |share: f64| latencies.get((latencies.len() as f64 * share) as usize);
        let report = serde_json::json!({
            "ok": latencies.len(),
            "failed": (run.sent.take() - latencies.len()).max(usize::from(!finished)),
            "seconds": started.elapsed().as_secs_f64(),
            "p50_us": at(0.5),
            "p99_us": at(0.99),
        });
        println!("{report}");
        Ok(())
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

impl Run {
    /// The number of the next request, and when it arrived.
    async fn next(&self) -> Option<(usize, Instant)> {
        let arrived = match &self.arrivals {
            Some(arrivals) => arrivals.lock().await.recv().await?,
            None => Some(Instant::now()).filter(|&now| now < self.end)?,
        };
        let id = Some(*self.sent.borrow()).filter(|&id| id < self.load.requests)?;
        self.sent.replace(id + 1);
        Some((id, arrived))
    }

    async fn call(self: Rc<Self>, stream: TcpStream) {
        let (mut open, mut buffer) = (Some(stream), Vec::new());
        while let Some((id, arrived)) = self.next().await {
            let turn = id % self.bodies.len();
            let numbered = self.load.ids.then(|| {
                request(
                    &self.bodies[turn].replace("@ID@", &id.to_string()),
                    &format!("x-id: {id}\r\n"),
                )
            });
            let exchange = async {
                let mut stream = match open.take() {
                    Some(stream) => stream,
                    None => self.load.connect().await?,
                };
                stream
                    .write_all(numbered.as_ref().unwrap_or(&self.requests[turn]).as_bytes())
                    .await?;
                if self.load.leave {
                    return Ok(true);
                }
                let response = message::read(&mut stream, &mut buffer).await?;
                open = (!response.closes && !self.load.reconnect).then_some(stream);
                io::Result::Ok(response.first_line.starts_with(b"HTTP/1.1 200"))
            };
            if exchange.await.unwrap_or(false) {
                self.latencies.borrow_mut().push(arrived.elapsed().as_secs_f32() * 1e6);
            }
        }
    }
}
