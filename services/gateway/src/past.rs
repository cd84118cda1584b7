//! The history that requests read.

use drayman_bus::{LogReader, Read};
use drayman_story::{Annals, MemoryAnnals};

use crate::{Gateway, http::Failure};

impl Gateway {
    /// Runs `look` on a thread that may block, once the history has caught up with the projection.
    pub async fn consult<T: Send + 'static>(
        &self,
        look: impl FnOnce(&dyn Annals) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (mut events, mut reader) = (Vec::new(), LogReader::start(&self.bus, None));
        while let Read::Record(record, _) = reader.next().await? {
            events.extend(record.events().cloned());
        }
        look(&events.into_iter().collect::<MemoryAnnals>())
    }
}

impl From<drayman_story::Unavailable> for Failure {
    fn from(error: drayman_story::Unavailable) -> Self {
        match error {
            drayman_story::Unavailable::Unreadable(_) => Self::unavailable(error.to_string()),
            _ => Self::invalid(error.to_string()),
        }
    }
}
