//! The history as a caller may see it.

use std::sync::Arc;

use axum::http::StatusCode;
use drayman_events::Index;
use drayman_hcl::quote;
use drayman_story::{Annals, Clearance, Realm, Screened};

use crate::{Gateway, call::Call, http::Failure};

impl Call {
    pub fn clearance(&self) -> Clearance {
        Clearance::of(Arc::clone(&self.caller.grants))
    }

    /// [`Gateway::consult`], less what is hidden from the caller.
    pub async fn consult<T: Send + 'static>(
        &self,
        look: impl FnOnce(&dyn Annals) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let clearance = self.clearance();
        self.gateway.consult(move |whole| look(&Screened { whole, clearance })).await
    }
}

/// It names the right that is lacking, and says nothing of what exists.
pub fn forbidden(realm: Realm) -> Failure {
    let right = match realm {
        Realm::Jobs(namespace) => format!("read-job in the namespace {}", quote(namespace)),
        Realm::Variable(_, path) => format!("list for the variable {}", quote(path)),
        Realm::Nodes => "node read".to_owned(),
        Realm::Services => "operator read".to_owned(),
        Realm::Access => "a management token".to_owned(),
        Realm::Common => "read-job, node read or operator read".to_owned(),
    };
    Failure::new(StatusCode::FORBIDDEN, format!("Permission denied: this needs {right}"))
}

impl Gateway {
    /// The index of the history may be ahead of the projection, which alone knows of revocations. So a stream waits
    /// here before it sends an event, and is cut off first if its caller lost the right before that event.
    pub async fn await_rights(&self, index: Index) -> Result<(), Failure> {
        if !self.access.settings.enabled {
            return Ok(());
        }
        let late = |_| Failure::unavailable(format!("this gateway cannot check tokens as of index {index} yet"));
        tokio::time::timeout(super::PATIENCE, self.projection.reach(index)).await.map_err(late)
    }
}
