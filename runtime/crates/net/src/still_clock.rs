//! Tests of the time-outs, at their real values: the clock moves only when a test moves it.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use subjail_base::{Denial, Tokens};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_blocking;

use super::Account;
use super::tasks::{Scope, Tasks};

/// In real time.
const PATIENCE: Duration = Duration::from_secs(60);

/// An account that keeps the size of each charge.
impl Account for Mutex<Vec<u64>> {
    fn deny(&self, _: Denial) {}

    fn admit_model_request(&self) -> bool {
        true
    }

    fn charge(&self, tokens: Tokens) {
        self.lock().unwrap().push(tokens.total());
    }
}

pub fn with_still_clock(test: impl AsyncFnOnce(Scope)) {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().start_paused(true).build().unwrap();
    let (_tasks, scope) = Tasks::on(runtime.handle().clone(), Arc::new(Mutex::new(Vec::new())));
    // `_tasks` waits for what is on the runtime, so that is dropped first.
    let runtime = runtime;
    runtime.block_on(async {
        // A paused clock jumps ahead whenever every task waits, unless a blocking task runs.
        let (_running, ended) = mpsc::channel::<()>();
        tokio::select! {
            biased;
            _ = spawn_blocking(move || ended.recv_timeout(PATIENCE)) => panic!("the test hangs"),
            () = test(scope) => {}
        }
    });
}

/// Lets every task, and the loopback, do all that it can.
pub async fn settle() {
    for _ in 0..50 {
        spawn_blocking(|| std::thread::sleep(Duration::from_millis(1))).await.unwrap();
    }
}

pub async fn pass(seconds: u64) {
    settle().await;
    tokio::time::advance(Duration::from_secs(seconds)).await;
    settle().await;
}

/// What `work` gives a second after `seconds`. It must not have ended a second before.
pub async fn ends_after<T>(seconds: u64, work: impl Future<Output = T>) -> T {
    tokio::pin!(work);
    tokio::select! {
        _ = &mut work => panic!("it ended before {seconds} s"),
        () = pass(seconds - 1) => {}
    }
    tokio::time::advance(Duration::from_secs(2)).await;
    work.await
}

pub async fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// All that comes until the connection closes or is reset.
pub async fn rest_of(stream: &mut TcpStream) -> String {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).await.ok();
    String::from_utf8(bytes).unwrap()
}
