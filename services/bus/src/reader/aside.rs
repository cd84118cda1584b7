//! While a reader catches up, another thread verifies and decodes records as those before them are applied.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use drayman_events::record::Record;

/// So many go to the other thread together, to share the cost of waking it.
pub(super) const RECORDS_AT_ONCE: usize = 8;
/// Less is decoded in less time than it takes to wake a thread.
const LEAST_BYTES: usize = 16 * 1024;
/// More than can be given back between two decodings. A reader that goes on by polling decodes nothing here.
const MOST_SPENT: usize = 2 * super::RECORDS_READ_AHEAD;

#[derive(Debug, Clone, Default)]
pub(super) struct Aside {
    /// Applied records, which the decoding thread frees: two threads in one heap spend their time on its lock.
    /// `None` while that thread rests.
    spent: Arc<Mutex<Option<Vec<Record>>>>,
}

impl Aside {
    fn spent(&self) -> MutexGuard<'_, Option<Vec<Record>>> {
        self.spent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `read` on each message in turn.
    pub async fn decode<T: Send + 'static>(
        &self,
        messages: Vec<Bytes>,
        mut read: impl FnMut(&[u8]) -> T + Send + 'static,
    ) -> anyhow::Result<Vec<T>> {
        if messages.iter().map(Bytes::len).sum::<usize>() < LEAST_BYTES {
            self.rest();
            return Ok(messages.iter().map(|message| read(message)).collect());
        }
        let mut spent = self.spent().replace(Vec::new()).unwrap_or_default();
        // One out for each one in: were all freed first, the heap would shrink, and have to be faulted in again.
        let replace = move |message: Bytes| {
            drop(spent.pop());
            read(&message)
        };
        Ok(tokio::task::spawn_blocking(|| messages.into_iter().map(replace).collect()).await?)
    }

    pub fn give_back(&self, record: Record) {
        if let Some(spent) = self.spent().as_mut().filter(|spent| spent.len() < MOST_SPENT) {
            spent.push(record);
        }
    }

    pub fn rest(&self) {
        *self.spent() = None;
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use drayman_events::{Epoch, record::Position};

    use super::*;

    #[tokio::test]
    async fn only_large_records_leave_the_thread_and_spent_ones_do_not_pile_up() {
        let aside = Aside::default();
        let held_after_one_more = || {
            aside.give_back(Record { writer: Epoch(1), entries: Vec::new(), position: Position::start(1.into()) });
            aside.spent().as_ref().map_or(0, Vec::len)
        };
        assert_eq!(held_after_one_more(), 0);
        for (bytes, is_aside) in [(LEAST_BYTES, true), (LEAST_BYTES, true), (100, false), (LEAST_BYTES, true)] {
            let messages = [1, 2].map(|byte| vec![byte; bytes / 2].into()).into();
            let here = thread::current().id();
            let read = aside.decode(messages, move |message| (message[0], thread::current().id() != here)).await;
            assert_eq!(read.unwrap(), [(1, is_aside), (2, is_aside)]);
            assert_eq!(held_after_one_more(), usize::from(is_aside));
        }
        assert_eq!((0..2 * MOST_SPENT).map(|_| held_after_one_more()).max(), Some(MOST_SPENT));
        aside.rest();
        assert_eq!(held_after_one_more(), 0);
    }
}
