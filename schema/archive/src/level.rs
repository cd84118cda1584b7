use drayman_events::event::FORMAT_LEVEL;
use drayman_state::State;
use serde::Deserialize;

/// The format level of a state whose JSON begins with `entities`, if this build does not know it.
///
/// Such a state may have fields that this build would drop, or cannot read at all, so nothing else of it is looked at.
pub(crate) fn unknown_level(entities: &[u8]) -> Option<u32> {
    #[derive(Deserialize)]
    struct First {
        cluster: Cluster,
    }
    #[derive(Deserialize)]
    struct Cluster {
        format_level: u32,
    }
    let first = First::deserialize(&mut serde_json::Deserializer::from_slice(entities)).ok()?;
    Some(first.cluster.format_level).filter(|level| *level > FORMAT_LEVEL)
}

/// The same for a state that has been read, in case its cluster did not come first.
pub(crate) fn unknown_level_of(state: &State) -> Option<u32> {
    Some(state.cluster().format_level).filter(|level| *level > FORMAT_LEVEL)
}
