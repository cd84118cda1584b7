//! Reads without a consumer, while NATS is slow to make one.
//!
//! After the loss of a server, a new consumer needs the cluster's own leader as well as the stream's, and may be placed on
//! the very server that is gone. Fetching a message needs only the stream's leader.

use std::time::Duration;

use tokio::time::sleep;

use super::{
    Cursor, Step,
    task::{Break, Task},
};
use crate::Extent;

/// A healthy server has made the consumer by then.
const FIRST_POLL: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// How long to poll on after a refusal, before starting over.
const AFTER_REFUSAL: Duration = Duration::from_millis(250);

impl Task {
    /// Has the messages after `seen` pushed to `inbox`, and reads on until they are. So the consumer may repeat some.
    pub(super) async fn poll_until_pushed(
        &mut self,
        inbox: String,
        extent: Extent,
        cursor: &mut Cursor,
        seen: &mut u64,
    ) -> Result<(), Break> {
        let (stream, first) = (self.stream.clone(), *seen + 1);
        let mut pushed = std::pin::pin!(async {
            let pushed = stream.push_to(inbox, first).await;
            if pushed.is_err() {
                sleep(AFTER_REFUSAL).await;
            }
            pushed
        });
        let (mut pause, mut behind) = (FIRST_POLL, true);
        loop {
            tokio::select! {
                biased;
                pushed = &mut pushed => return Ok(pushed?),
                () = sleep(pause) => {}
            }
            if behind && *seen >= extent.last_sequence {
                behind = false;
                self.give(Step::CaughtUp(*cursor)).await;
            }
            pause = POLL_INTERVAL;
            let Some(message) = stream.message(*seen + 1).await? else { continue };
            (pause, *seen) = (Duration::ZERO, *seen + 1);
            self.read_on(cursor, vec![(*seen, message.into())], false).await?;
        }
    }
}
