//! Delayed and periodic work on one pool.

use std::error::Error;
use std::time::{Duration, Instant};

use coremax::Pool;
use tokio::time::MissedTickBehavior;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (pool, start) = (Pool::fixed(3), Instant::now());
    let say = move |what: &str| println!("{:>4} ms  {what}", start.elapsed().as_millis());

    let once = pool.schedule(ms(250), move || say("once, after 250 ms"));
    let tomorrow = pool.schedule(Duration::from_secs(86_400), move || say("tomorrow"));

    // A fixed rate keeps to its grid, however long a run takes.
    let mut beats = 0;
    let heartbeat = pool.schedule_at_fixed_rate(ms(100), ms(100), move |tick| {
        beats += 1;
        say(&format!("heartbeat {beats}"));
        if beats == 5 {
            tick.stop();
        }
    });
    let heartbeat = heartbeat
        .name("heartbeat")
        .missed_ticks(MissedTickBehavior::Skip)
        .start();

    // A fixed delay rests after each run. This job hangs, so every run ends at its timeout.
    let poll = pool.schedule_with_fixed_delay(ms(0), ms(150), move |tick| {
        if tick.token().sleep(Duration::MAX).is_err() {
            say("poll cut short");
        }
    });
    let poll = poll.name("poll").timeout(ms(30)).start();

    once.await?;
    heartbeat.await?;
    poll.cancel();
    pool.shutdown().await;
    say(&format!("poll: {}", poll.await.unwrap_err()));
    say(&format!("tomorrow: {}", tomorrow.await.unwrap_err()));
    Ok(())
}
