//! Sends decision requests, as fast as they are answered or at a fixed rate, and prints JSON.

use std::cell::RefCell;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;

use crate::request::{Connection, Form, Request};

/// After the run's time, what is still unanswered for this long has failed.
const GRACE: Duration = Duration::from_secs(20);

#[derive(clap::Parser)]
pub struct Load {
    #[arg(long)]
    port: u16,
    /// One body to a line, sent in turn; for protobuf, the whole file is one
    #[arg(long)]
    bodies: PathBuf,
    #[command(flatten)]
    form: Form,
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
    /// Each caller waits this many seconds between two requests, and they take turns
    #[arg(long, default_value_t = 0.0)]
    pause: f64,
    /// First have one request answered on each connection, which is not timed and not in `ok`
    #[arg(long)]
    warm_up: bool,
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
    bodies: Vec<Vec<u8>>,
    requests: Vec<Request>,
    end: Instant,
    arrivals: Option<Mutex<mpsc::UnboundedReceiver<Instant>>>,
    sent: RefCell<usize>,
    /// In microseconds, of each request that got a 200.
    latencies: RefCell<Vec<f32>>,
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

async fn pause(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}

impl Load {
    pub async fn run(self) -> io::Result<()> {
        let file = std::fs::read(&self.bodies)?;
        let bodies = match self.form.is_binary() {
            true => vec![file],
            false => String::from_utf8_lossy(&file).lines().map(Into::into).collect(),
        };
        println!("{}", self.measure(bodies).await?);
        Ok(())
    }

    pub async fn measure(self, bodies: Vec<Vec<u8>>) -> io::Result<serde_json::Value> {
        let requests = bodies.iter().map(|body| self.form.request(body, None));
        let requests: Vec<_> = requests.collect::<io::Result<_>>()?;
        let mut connections = Vec::new();
        let stagger = Duration::from_secs_f64(self.pause / self.connections as f64);
        for _ in 0..self.connections {
            let mut connection = self.form.connect(self.port).await?;
            if self.warm_up && !connection.call(&requests[0], false).await?.is_ok {
                return Err(io::Error::other("a request of the warm-up failed"));
            }
            connections.push(connection);
            pause(stagger).await;
        }
        let untimed = if self.warm_up { self.connections } else { 0 };
        let started = Instant::now();
        let end = started + Duration::from_secs_f64(self.seconds);
        let run = Rc::new(Run {
            requests,
            bodies,
            end,
            arrivals: self.rate.map(|rate| arrivals(rate, end).into()),
            sent: RefCell::default(),
            latencies: RefCell::default(),
            load: self,
        });
        let mut callers = JoinSet::new();
        for (turn, connection) in (0..).zip(connections) {
            callers.spawn_local(run.clone().call(connection, stagger * turn));
        }
        let finished =
            tokio::time::timeout_at((end + GRACE).into(), callers.join_all()).await.is_ok();

        let mut latencies = run.latencies.take();
        latencies.sort_by(f32::total_cmp);
        let at = |share: f64| latencies.get((latencies.len() as f64 * share) as usize);
        Ok(serde_json::json!({
            "ok": latencies.len(),
            "served": latencies.len() + untimed,
            "failed": (run.sent.take() - latencies.len()).max(usize::from(!finished)),
            "seconds": started.elapsed().as_secs_f64(),
            "p50_us": at(0.5),
            "p99_us": at(0.99),
        }))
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

    async fn call(self: Rc<Self>, connection: Connection, first_pause: Duration) {
        pause(first_pause).await;
        let (mut open, load) = (Some(connection), &self.load);
        while let Some((id, arrived)) = self.next().await {
            let turn = id % self.bodies.len();
            let exchange = async {
                let numbered = load.ids.then(|| {
                    let body = String::from_utf8_lossy(&self.bodies[turn]);
                    load.form.request(body.replace("@ID@", &id.to_string()).as_bytes(), Some(id))
                });
                let numbered = numbered.transpose()?;
                let mut connection = match open.take() {
                    Some(connection) => connection,
                    None => load.form.connect(load.port).await?,
                };
                let request = numbered.as_ref().unwrap_or(&self.requests[turn]);
                let answer = connection.call(request, load.leave).await?;
                open = (!answer.closes && !load.reconnect).then_some(connection);
                io::Result::Ok(answer.is_ok)
            };
            if exchange.await.unwrap_or(false) {
                self.latencies.borrow_mut().push(arrived.elapsed().as_secs_f32() * 1e6);
            }
            pause(Duration::from_secs_f64(load.pause)).await;
        }
    }
}
