//! Faults that no caller can cause, planted in a real proxy through its gauge of the heap, which
//! the workers read and the probes do not.

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::App;
use crate::config::{Config, Overrides};
use crate::net::Heap;
use crate::telemetry::Output;

/// Runs `test` with the proxy's two addresses.
fn with_proxy(heap: Heap, test: fn(SocketAddr, SocketAddr)) {
    let mut overrides = Overrides::default();
    for (key, value) in
        [("listen", "127.0.0.1:0"), ("admin.listen", "127.0.0.1:0"), ("admin.stall_timeout", "1s")]
    {
        overrides.set(key, "test", value);
    }
    let service = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    overrides.set("upstream.url", "test", format!("http://{}", service.local_addr().unwrap()));
    overrides.set("workers", "test", 2);
    let config = Config::parse(include_bytes!("../../config/minimal.yaml"), &overrides).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build_local(Default::default())
        .unwrap();
    runtime.block_on(async {
        let output = Output { writer: Box::new(std::io::sink()), is_terminal: false };
        let app = App::start(config, output, heap).await.unwrap();
        let (listen, admin) = (app.listen, app.admin_listen);
        tokio::task::spawn_blocking(move || test(listen, admin)).await.unwrap();
    });
}

fn call(address: SocketAddr, line: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let request = format!("{line} HTTP/1.1\r\nhost: t\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn a_stalled_worker_fails_both_health_checks() {
    static STALLED: AtomicBool = AtomicBool::new(true);
    let heap = || {
        while STALLED.load(SeqCst) && std::thread::current().name() == Some("worker-1") {
            std::thread::sleep(Duration::from_millis(5));
        }
        0
    };
    with_proxy(heap, |_, admin| {
        for status in ["HTTP/1.1 503", "HTTP/1.1 200"] {
            let give_up = Instant::now() + Duration::from_secs(30);
            let gives = |line: &&str| call(admin, line).starts_with(status);
            while !["GET /healthz", "GET /readyz"].iter().all(gives) {
                assert!(Instant::now() < give_up, "the checks never gave {status}");
                std::thread::sleep(Duration::from_millis(5));
            }
            STALLED.store(false, SeqCst);
        }
    });
}

#[test]
fn a_panic_in_the_stack_is_a_500_and_the_worker_goes_on() {
    thread_local! {
        static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
    }
    let heap = || {
        let trace = std::backtrace::Backtrace::force_capture().to_string();
        assert!(!trace.contains("proxy::admit") || HAS_PANICKED.replace(true), "a planted bug");
        0
    };
    with_proxy(heap, |listen, admin| {
        while !call(admin, "GET /readyz").starts_with("HTTP/1.1 200") {
            std::thread::sleep(Duration::from_millis(5));
        }
        // CONNECT is refused one layer further in, so no request leaves the proxy.
        let responses = [(); 3].map(|()| call(listen, "CONNECT t:1"));
        assert_eq!(responses.each_ref().map(|response| &response[9..12]), ["500", "500", "501"]);
        assert!(responses[0].contains(r#""detail":"sordino has a bug.","origin":"sordino""#));
        let counted =
            r#"sordino_responses_total{status="500",treatment="_none",origin="sordino"} 2"#;
        assert!(call(admin, "GET /metrics").contains(counted));
    });
}
