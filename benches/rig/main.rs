//! A load generator and an upstream that cost less than the proxies between them.
//!
//! Both speak HTTP/2 and just enough HTTP/1.1: every message has a `Content-Length`. Loopback only.

mod load;
mod message;
mod request;
mod train;
mod upstream;

use clap::Parser;

#[derive(Parser)]
enum Rig {
    Load(load::Load),
    Upstream(upstream::Upstream),
    Train(train::Train),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let tasks = tokio::task::LocalSet::new();
    match Rig::parse() {
        Rig::Load(load) => tasks.run_until(load.run()).await,
        Rig::Upstream(upstream) => tasks.run_until(upstream.run()).await,
        Rig::Train(train) => tasks.run_until(train.run()).await,
    }
}
