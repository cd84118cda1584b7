//! While a reader catches up, another thread verifies and decodes each record as the one before it is applied.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use drayman_events::record::Record;

/// A smaller record is decoded in less time than it takes to wake a thread.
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

    /// Runs `read`, which decodes a message of this many bytes.
    pub async fn decode<T: Send + 'static>(
        &self,
        bytes: usize,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        if bytes < LEAST_BYTES {
            self.rest();
            return Ok(read());
        }
        let spent = self.spent().replace(Vec::new());
        let decoding = tokio::task::spawn_blocking(move || {
            drop(spent);
            read()
        });
        Ok(decoding.await?)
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
            let decoder = aside.decode(bytes, || thread::current().id()).await.unwrap();
            assert_eq!(decoder != thread::current().id(), is_aside);
            assert_eq!(held_after_one_more(), usize::from(is_aside));
        }
        assert_eq!((0..2 * MOST_SPENT).map(|_| held_after_one_more()).max(), Some(MOST_SPENT));
        aside.rest();
        assert_eq!(held_after_one_more(), 0);
    }
}
