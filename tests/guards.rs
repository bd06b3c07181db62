//! Counts the allocations of the steady state, which no clock moves. It has an allocator of its own, and so is a program
//! of its own. The limits are about half again what a small machine counts.

use std::net::TcpStream;
use std::time::Duration;

use allocation_counter::measure;
use rollcall_client::{LiveView, Options};
use rollcall_daemon::{Server, Settings};
use rollcall_testbed::{Fleet, Peer, SimulatedNode};
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// The fewest for one of some samples, since now and then one also reads what is read seldom.
fn for_a_sample(sections: &'static str) -> u64 {
    let (runtime, mut settings) = (runtime(), Settings::default());
    (settings.listen, settings.benchmarks, settings.gpus) =
        (vec![([127, 0, 0, 1], 0).into()], Some(false), false);
    let server = Server::new(settings);
    let listeners = runtime.block_on(async { server.listen().unwrap() });
    let mut peer = Peer::new(TcpStream::connect(listeners.addresses().next().unwrap()).unwrap());
    runtime.spawn(server.serve(listeners));
    let (answered, mut answers) = tokio::sync::mpsc::channel(1);
    std::thread::spawn(move || {
        while answered
            .blocking_send(peer.send(format!("send {sections}\n")).reply())
            .is_ok()
        {
            std::thread::sleep(Duration::from_millis(250));
        }
    });
    let counts = (0..12)
        .map(|_| measure(|| assert!(runtime.block_on(answers.recv()).is_some())).count_total);
    // A count of nothing is that of a reply that came during the count before.
    counts.filter(|count| *count > 0).min().unwrap()
}

#[test]
fn a_sample_of_the_raw_sections_allocates_little() {
    let count = for_a_sample("stat meminfo loadavg net diskstats pressure mounts");
    assert!(count <= 18, "{count}");
}

#[test]
fn a_sample_of_the_steady_diet_allocates_little() {
    let count = for_a_sample("status availability");
    assert!(count <= 36, "{count}");
}

#[test]
fn a_collectors_update_allocates_little() {
    let (fleet, runtime) = (Fleet::start([SimulatedNode::typical(0, 1)]), runtime());
    let view = runtime
        .block_on(async { LiveView::new(Options::default().interval(Duration::from_millis(100))) });
    view.add(fleet.host(0).parse().unwrap());
    let take = |updates| {
        let until = fleet.replies_sent(0) + updates;
        runtime.block_on(async {
            while fleet.replies_sent(0) < until {
                sleep(Duration::from_millis(20)).await;
            }
        });
    };
    take(5);
    let before = fleet.replies_sent(0);
    let count = measure(|| take(20)).count_total as usize / (fleet.replies_sent(0) - before);
    assert!((1..=13).contains(&count), "{count}");
}
