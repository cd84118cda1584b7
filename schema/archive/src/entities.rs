use drayman_state::{Entity, Scope, State};

/// Takes each entity as it is read. A list of them all would grow with every repeat, and repeats compress to nothing.
pub(crate) fn state_of<E>(scope: Scope, entities: impl Iterator<Item = Result<Entity, E>>) -> Result<State, E> {
    let narrowed = entities.filter_map(|entity| entity.map(|entity| entity.narrowed(scope)).transpose());
    State::try_from_entities(scope, narrowed)
}
