//! The instructions that one empty task takes, counted by callgrind. See `docs/performance.md`.
//!
//! Unlike a time, the count does not depend on what else the machine is doing. It needs valgrind.

use std::hint::black_box;
use std::process::Command;
use std::{env, fs};

use coremax::Pool;
use futures::future::join_all;

/// Each load runs with this many tasks, and with twice as many. The difference leaves out the set-up.
const TASKS: usize = 12_800;
const CALLERS: usize = 64;
const LOADS: [&str; 3] = ["burst", "submit", "run"];

async fn run_load(load: &str, tasks: usize) {
    // A spin would count for as long as valgrind lets it go on.
    let pool = Pool::builder().core_threads(2).spin(false).build().unwrap();
    let empty = || black_box(());
    if load == "burst" {
        for handle in Vec::from_iter((0..tasks).map(|_| pool.submit(empty))) {
            handle.await.unwrap();
        }
        return;
    }
    let is_run = load == "run";
    let caller = |pool: Pool| async move {
        for _ in 0..tasks / CALLERS {
            if is_run {
                pool.run(empty).await.unwrap();
            } else {
                pool.submit(empty).await.unwrap();
            }
        }
    };
    join_all((0..CALLERS).map(|_| tokio::spawn(caller(pool.clone())))).await;
}

fn count(load: &str, tasks: usize) -> u64 {
    let profile = format!("{}/{load}.callgrind", env!("CARGO_TARGET_TMPDIR"));
    let status = Command::new("valgrind")
        .args(["--quiet", "--tool=callgrind"])
        .arg(format!("--callgrind-out-file={profile}"))
        .arg(env::current_exe().unwrap())
        .args([load, &tasks.to_string()])
        .status()
        .expect("valgrind must be installed");
    assert!(status.success());
    let profile = fs::read_to_string(profile).unwrap();
    let total = profile
        .lines()
        .find_map(|line| line.strip_prefix("totals: "));
    total.expect("callgrind's total").parse().unwrap()
}

fn main() {
    match &Vec::from_iter(env::args().skip(1))[..] {
        [load, tasks] => {
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            let runtime = runtime.worker_threads(2).build().unwrap();
            runtime.block_on(run_load(load, tasks.parse().unwrap()));
        }
        [flag] if flag == "--bench" => {
            for load in LOADS {
                let set_up_and_tasks = count(load, TASKS);
                let each = (count(load, 2 * TASKS) - set_up_and_tasks) / TASKS as u64;
                println!("{load}: {each} instructions a task");
            }
        }
        // `cargo test --all-targets` runs benchmarks too, unoptimised and without that flag.
        _ => {}
    }
}
