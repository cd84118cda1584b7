use drayman_state::{Entity, Scope, State};

/// Takes each entity as it is read. A list of them all would grow with every repeat, and repeats compress to nothing.
pub(crate) fn state_of<E>(scope: Scope, entities: impl Iterator<Item = Result<Entity, E>>) -> Result<State, E> {
    let mut outcome = Ok(());
    let entities = entities.map_while(|entity| entity.map_err(|error| outcome = Err(error)).ok());
    let state = State::from_entities(scope, entities.filter_map(|entity| entity.narrowed(scope)));
    outcome.map(|()| state)
}
