//! The whole state at one position, as a line of JSON for each entity.
//!
//! Once the records before it have expired, nothing else holds that state. So a new field in an entity needs a default,
//! a renamed one an alias, and any other change a new version that converts the old JSON.

use drayman_events::record::Position;
use drayman_state::{Entity, Scope, State};

use crate::{
    Coverage, Format, FormatError,
    container::{self, Writer},
    entities::state_of,
    level::{unknown_level, unknown_level_of},
};

#[derive(Debug, Clone)]
pub struct Snapshot {
    pub position: Position,
    pub state: State,
}

impl Snapshot {
    /// `state` is the log up to `position`, at [`Scope::Everything`].
    pub fn encode(state: &State, position: Position) -> Vec<u8> {
        assert_eq!(state.scope(), Scope::Everything, "a snapshot must serve every scope");
        let mut writer = Writer::default();
        for entity in state.entities() {
            writer.push(|out| {
                serde_json::to_writer(&mut *out, &entity).expect("every entity has a JSON form");
                out.push(b'\n');
            });
        }
        let (after, time) = (Position::start(position.cluster), state.cluster().time);
        writer.seal(Format::Snapshot, &Coverage { after, end: position, first_time: time, last_time: time })
    }

    /// The state is what a replay at `scope` would have made.
    pub fn decode(bytes: &[u8], scope: Scope) -> Result<Self, FormatError> {
        let (Coverage { end: position, .. }, chunks) = container::open(Format::Snapshot, bytes)?;
        let entities = chunks.flat_map(|chunk| match chunk.and_then(|chunk| entities_in(&chunk)) {
            Ok(entities) => entities.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        let state = state_of(scope, entities)?;
        unknown_level_of(&state).map_or(Ok(()), |level| Err(FormatError::UnknownLevel(level)))?;
        if state.index() != position.index {
            return Err(FormatError::malformed("its entities are not at its position"));
        }
        Ok(Self { position, state })
    }
}

fn entities_in(chunk: &[u8]) -> Result<Vec<Entity>, FormatError> {
    unknown_level(chunk).map_or(Ok(()), |level| Err(FormatError::UnknownLevel(level)))?;
    serde_json::Deserializer::from_slice(chunk)
        .into_iter()
        .map(|entity| entity.map_err(FormatError::malformed))
        .collect()
}
