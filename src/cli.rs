//! The command line: one module for each command, with arguments in and text out.

mod arguments;
mod check;
mod demo;
mod drain;
mod explain;
mod inject;
mod record;
mod replay;
mod run;
mod status;
mod suggest;
mod text;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config;
use crate::telemetry::diagnostics;

/// A sidecar proxy that stops a decision service's needless warnings, and reports real anomalies.
#[derive(Parser)]
#[command(name = "sordino", version, after_help = AFTER_HELP, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "Example:
  sordino demo

Exit status: 0 done, 1 a finding or a failure at run time, 2 wrong usage or config.";

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Demo(demo::Demo),
    Check(check::Check),
    Explain(explain::Explain),
    Status(status::Status),
    Record(record::Record),
    Suggest(suggest::Suggest),
    Replay(Box<replay::Replay>),
    Inject(inject::Inject),
    Drain(drain::Drain),
    /// Print the JSON Schema of the config file
    #[command(after_help = "Example:\n  sordino schema > sordino.schema.json")]
    Schema,
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(sordino completions bash)")]
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

/// Why a command does not exit with 0.
#[derive(Debug, thiserror::Error)]
enum Error {
    /// Wrong usage or config.
    #[error("{0}")]
    Usage(String),
    /// A finding, or a failure at run time.
    #[error("{0}")]
    Failed(String),
}

impl From<config::Invalid> for Error {
    fn from(invalid: config::Invalid) -> Self {
        Self::Usage(invalid.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Runs the command in the process's arguments, and gives its exit status.
///
/// `heap` returns how many bytes the program's allocator has in use.
pub fn run(heap: fn() -> usize) -> ExitCode {
    diagnostics::install();
    let done = match Cli::parse().command {
        Command::Run(command) => command.run(heap),
        Command::Demo(command) => command.run(heap),
        Command::Check(command) => command.run(),
        Command::Explain(command) => command.run(),
        Command::Status(command) => command.run(),
        Command::Record(command) => command.run(),
        Command::Suggest(command) => command.run(),
        Command::Replay(command) => command.run(),
        Command::Inject(command) => command.run(),
        Command::Drain(command) => command.run(),
        Command::Schema => print(format!("{:#}\n", config::schema())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sordino", &mut script);
            print(script)
        }
    };
    let Err(error) = done else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "sordino: {error}");
    ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
}

/// Runs a command's main future on this thread.
fn block_on<T>(main: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build_local(Default::default())?;
    let done = runtime.block_on(main);
    runtime.shutdown_background();
    done
}

/// Writes to stdout. A reader that has had enough, as `head` does, is no failure.
fn print(text: impl AsRef<[u8]>) -> Result<(), Error> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
