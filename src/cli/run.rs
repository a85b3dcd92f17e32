//! `sordino run`

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::arguments::ConfigFile;
use super::block_on;
use super::{Error, drain};
use crate::admin::ControlSocket;
use crate::admin::guard_counter::Counter;
use crate::app::{App, Signals};
use crate::config::Watch;
use crate::net::Heap;
use crate::telemetry::Output;

/// Run the proxy
///
/// It reloads the config on SIGHUP and when the file changes. SIGTERM drains it, and a second
/// signal ends it at once. The standard OTEL_* variables set up tracing.
#[derive(Args)]
#[command(after_help = "Example:\n  sordino run --config sordino.yaml --listen :8080")]
pub struct Run {
    #[command(flatten)]
    config: ConfigFile,
    /// Where callers connect: IP:PORT, or :PORT for every address
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// The service: http://HOST:PORT or unix:/PATH
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// Where health checks, metrics and the status page are served
    #[arg(long, value_name = "ADDRESS")]
    admin_listen: Option<String>,
    /// How long new connections are still accepted after SIGTERM
    #[arg(long, value_name = "DURATION")]
    shutdown_delay: Option<String>,
    /// Start draining, and go on serving, once this file exists; see `sordino drain`
    #[arg(long, value_name = "FILE")]
    drain_file: Option<PathBuf>,
    /// Open this Unix socket, with mode 0600, for `sordino record`
    #[arg(long, value_name = "PATH")]
    control_socket: Option<PathBuf>,
    /// The service's own counter of its warnings; the status page reports if it still rises
    #[arg(long, value_name = "NAME", env = "SORDINO_GUARD_METRIC")]
    guard_metric: Option<String>,
    /// The Prometheus page that has that counter [default: the service's /metrics]
    #[arg(long, value_name = "URL", env = "SORDINO_METRICS_URL")]
    metrics_url: Option<String>,
    /// Report a problem if nobody reads sordino's /metrics for this long
    #[arg(long, value_name = "DURATION", env = "SORDINO_EXPECT_SCRAPES")]
    #[arg(value_parser = humantime::parse_duration)]
    expect_scrapes: Option<Duration>,
}

impl Run {
    pub fn run(self, heap: Heap) -> Result<(), Error> {
        let mut source = self.config.with_environment();
        for (key, flag, value) in [
            ("listen", "--listen", self.listen),
            ("upstream.url", "--upstream", self.upstream),
            ("admin.listen", "--admin-listen", self.admin_listen),
            ("shutdown.delay", "--shutdown-delay", self.shutdown_delay),
        ] {
            if let Some(value) = value {
                source.overrides.set(key, flag, value);
            }
        }
        let (watch, config) = Watch::open(source)?;
        if let Some(path) = &self.drain_file {
            drain::clear(path)?;
        }
        let control = match &self.control_socket {
            Some(path) => Some(ControlSocket::bind(path).map_err(|error| {
                Error::Usage(format!("--control-socket {}: {error}", path.display()))
            })?),
            None => None,
        };
        // A mistake in these two flags is no reason to keep the pod from starting. The status page
        // shows it.
        let guard = self.guard_metric.map(|metric| {
            let selector = metric.parse().map_err(|why| format!("--guard-metric: {why}"))?;
            Counter::new(selector, &config.upstream, self.metrics_url.as_deref())
                .map_err(|why| format!("--metrics-url: {why}"))
        });
        block_on(async {
            let signals = Signals::take()?;
            let mut app = App::start(config, stdout()?, heap).await?;
            app.watch(guard, self.expect_scrapes);
            if let Some(socket) = &control {
                app.take_orders(socket)?;
            }
            if !app.run(watch, self.drain_file.as_deref(), signals).await {
                // This writes no message, because stderr may be the very pipe that is stalled.
                std::process::exit(1);
            }
            Ok(())
        })
    }
}

/// Stdout without the standard library's buffer and lock, which a stall would hold at exit.
pub fn stdout() -> io::Result<Output> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    Ok(Output { is_terminal: stdout.is_terminal(), writer: Box::new(stdout) })
}
