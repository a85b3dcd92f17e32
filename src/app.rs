//! Wires config, telemetry, proxy and admin together; reloads; shuts down in order.

#[cfg(test)]
mod tests;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwap;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::admin::guard;
use crate::admin::guard_counter::Counter;
use crate::admin::{self, Admin, ControlSocket};
use crate::config::{Config, Invalid, Listen, Watch};
use crate::health::Reload;
use crate::lifecycle::{Lifecycle, Phase};
use crate::net::{Buffers, Heap, Memory, Permits, Port, probe_when_idle};
use crate::proxy::Shared;
use crate::record::Recorder;
use crate::safeguard::Safeguard;
use crate::server::{self, Workers};
use crate::telemetry::{Event, Fault, Output, Telemetry, diagnostics, timestamp};

/// How often the config file and the drain file are looked at.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// The most problems of a bad file that one log line lists.
const PROBLEMS_LOGGED: usize = 10;

/// A running proxy. Its admin port and timers run on the runtime that started it.
pub struct App {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    admin: Arc<Admin>,
    workers: Workers,
    tasks: JoinSet<()>,
}

impl App {
    pub async fn start(config: Config, output: Output, heap: Heap) -> io::Result<Self> {
        let port = bind("listen", config.server.listen)?;
        Buffers::TOWARDS_CALLERS.apply((&port.socket).into());
        probe_when_idle((&port.socket).into())?;
        let admin_port = bind("admin.listen", config.admin.listen)?;
        let (listen, admin_listen) = (port.address, admin_port.address);
        let open_files = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(u64::MAX);
        let settings = config.server;
        let descriptors = server::descriptors_for_connections(
            open_files,
            settings.workers,
            admin::MAX_CONNECTIONS,
        );

        let safeguard = Arc::<Safeguard>::default();
        let telemetry = Telemetry::start(&config, safeguard.clone(), output)?;
        let shared = Arc::new(Shared {
            config: ArcSwap::from_pointee(config),
            telemetry: telemetry.clone(),
            safeguard,
            lifecycle: Lifecycle::new(settings.workers),
            memory: Arc::new(Memory::new(heap, settings.max_memory_bytes)),
            liveness: Arc::default(),
            connections: Permits::default(),
            requests: Permits::default(),
            buffered: Permits::default(),
            large_bodies: Semaphore::new(settings.workers).into(),
            recorder: Recorder::default(),
            is_in_a_pod: std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
        });
        // Whoever waits for the admin port or the first line then finds the callers' port open.
        let workers = Workers::start(shared.clone(), port, descriptors).await?;
        let admin_listener = admin_port.open()?;

        let config = shared.config.load_full();
        let (upstream, mode) = (config.upstream.url.clone(), config.proxy.mode);
        telemetry.emit(Event::Started { listen, admin_listen, upstream, mode });
        // Each caller needs one descriptor of its own, and one towards the service.
        if descriptors / 2 < settings.max_connections {
            telemetry
                .emit(Event::ConnectionsCapped { max_connections: descriptors / 2, open_files });
        }
        announce(&config, &telemetry);
        telemetry.begin_logging_outages();

        let admin = Admin::new(shared.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(admin.clone().serve(admin_listener));
        let sampler = admin.clone();
        tasks.spawn(async move {
            loop {
                sleep(Duration::from_secs(1)).await;
                // It may have to wait for a status page, and the probes on this thread must not.
                let sampler = sampler.clone();
                let _ = spawn_blocking(move || sampler.tick()).await;
            }
        });
        Ok(Self { listen, admin_listen, admin, workers, tasks })
    }

    /// Lets `sordino record` take samples through this socket.
    pub fn take_orders(&self, socket: &ControlSocket) -> io::Result<()> {
        socket.serve(self.admin.shared.clone())
    }

    /// Has the status page watch what two of the chart's alerts watch from outside.
    pub fn watch(&mut self, guard: Option<Result<Counter, String>>, scrapes: Option<Duration>) {
        scrapes.into_iter().for_each(|within| self.admin.expect_scrapes(within));
        if let Some(counter) = guard {
            self.tasks.spawn_local(guard::watch(self.admin.clone(), counter));
        }
    }

    /// Serves, and follows the config file, until a signal asks for the end.
    ///
    /// Once `drain_file` exists, it drains and goes on serving. Returns whether the shutdown ran
    /// its course, which a second signal cuts short.
    pub async fn run(
        self,
        mut watch: Watch,
        drain_file: Option<&Path>,
        mut signals: Signals,
    ) -> bool {
        self.report_panics();
        let mut looks = interval(WATCH_INTERVAL);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = looks.tick() => {
                    if let Some(loaded) = watch.poll() {
                        self.reload(loaded);
                    }
                    if drain_file.is_some_and(Path::exists) {
                        self.drain();
                    }
                }
                _ = signals.hangup.recv() => self.reload(watch.load()),
                () = signals.stop.recv() => break,
            }
        }
        tokio::select! {
            () = self.shut_down() => true,
            () = signals.stop.recv() => false,
        }
    }

    /// The default hook would write to stderr, once for every request that meets the bug.
    fn report_panics(&self) {
        let telemetry = self.admin.shared.telemetry.clone();
        std::panic::set_hook(Box::new(move |panic| {
            telemetry.fault(Fault::Panic, &io::Error::other(panic.to_string()));
        }));
    }

    fn reload(&self, loaded: Result<Config, Invalid>) {
        let Admin { shared, last_reload, config_since, .. } = &*self.admin;
        let Shared { config, telemetry, safeguard, memory, .. } = &**shared;
        let waiting = last_reload.lock().take().map(|last| last.restart_required);
        let mut reload = Reload {
            timestamp: timestamp(SystemTime::now()),
            problems: Vec::new(),
            restart_required: waiting.unwrap_or_default(),
        };
        match loaded.and_then(|new| new.applied_to(&config.load(), self.listen)) {
            Ok((new, waiting)) => {
                reload.restart_required = waiting;
                memory.set_limit(new.server.max_memory_bytes);
                announce(&new, telemetry);
                let new = Arc::new(new);
                *config_since.lock() = SystemTime::now();
                let old = config.swap(new.clone());
                safeguard.routes_replaced(|route| !new.edits_as(&old, route), Instant::now());
                telemetry.reloaded(&old, &new);
                if !reload.restart_required.is_empty() {
                    telemetry
                        .emit(Event::RestartRequired { keys: reload.restart_required.clone() });
                }
            }
            Err(invalid) => {
                reload.problems = invalid.lines();
                reload.problems.truncate(PROBLEMS_LOGGED);
                telemetry.reload_failed(reload.problems.clone());
            }
        }
        *last_reload.lock() = Some(reload);
    }

    fn drain(&self) {
        if self.admin.shared.lifecycle.is_serving() {
            self.admin.shared.lifecycle.enter(Phase::Draining);
            self.admin.shared.telemetry.emit(Event::Draining);
        }
    }

    /// Drains, stops the workers, and only then flushes: no count can change after the last
    /// summary. The admin port answers throughout.
    pub async fn shut_down(self) {
        let Shared { config, telemetry, lifecycle, .. } = &*self.admin.shared;
        let shutdown = config.load().shutdown;
        self.drain();
        sleep(shutdown.delay).await;
        lifecycle.enter(Phase::Closing);
        let connections_cut = self.workers.stop(shutdown.timeout).await;
        telemetry.emit(Event::Stopped { connections_cut });
        let admin = self.admin.clone();
        let finish = move || {
            admin.tick();
            admin.shared.telemetry.finish();
        };
        let _ = spawn_blocking(finish).await;
    }
}

/// Has the log follow a config, and tell what is doubtful about it.
fn announce(config: &Config, telemetry: &Telemetry) {
    diagnostics::set_level(config.log.level);
    let mut warnings = config.warnings();
    warnings.truncate(PROBLEMS_LOGGED);
    if !warnings.is_empty() {
        telemetry.emit(Event::ConfigWarning { warnings });
    }
}

fn bind(key: &str, address: Listen) -> io::Result<Port> {
    let bound = match address {
        Listen::At(address) => Port::bind(address),
        Listen::Everywhere { port } => Port::bind((Ipv6Addr::UNSPECIFIED, port).into())
            .or_else(|_| Port::bind((Ipv4Addr::UNSPECIFIED, port).into())),
    };
    bound.map_err(|error| {
        let message = match error.kind() {
            io::ErrorKind::AddrInUse => "the port is already in use".into(),
            _ => error.to_string(),
        };
        io::Error::new(error.kind(), format!("cannot listen on {address} (`{key}`): {message}"))
    })
}

/// Take these before the first request is served: until then, each would end the process.
pub struct Signals {
    hangup: Signal,
    pub stop: Stop,
}

/// SIGTERM or SIGINT.
pub struct Stop([Signal; 2]);

impl Signals {
    pub fn take() -> io::Result<Self> {
        let stop = Stop([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]);
        Ok(Self { hangup: signal(SignalKind::hangup())?, stop })
    }
}

impl Stop {
    pub async fn recv(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
