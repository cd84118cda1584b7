//! The service catalogue.

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
    sync::Arc,
};

use axum::response::IntoResponse;
use drayman_events::{AllocId, Command, catalogue::Instance};
use drayman_filter::Filter;
use drayman_state::{Enlisted, State};
use serde_json::json;

use crate::{
    call::Call,
    http::{Failure, Outcome, reply},
    page::{PageSize, Seen},
    routes::{BLOCKING, Route, routes},
    shapes::service::{self, Listed},
    topics::Topic,
};

pub const ROUTES: &[Route] = routes! {
    Get    "/v1/services"                     [BLOCKING, "prefix filter health"] names => Namespace(ReadJob);
    Get    "/v1/service/:id"                  [BLOCKING, "per_page next_token filter reverse choose health"]
                                              instances => Namespace(ReadJob);
    Delete "/v1/service/:id"                  [] delete
                                              => Either(&Namespace(DeleteServiceRegistration), &Namespace(SubmitJob));
    Get    "/v1/job/:id/services"             [BLOCKING] of_job => Namespace(ReadJob);
    Get    "/v1/allocation/:id/services"      [BLOCKING] of_alloc => Alloc(ReadJob);
    Get    "/v1/client/allocation/:id/checks" [] checks => Alloc(ReadJob);
    Get    "/v1/drayman/service-targets"      ["service job tag..."] targets => Namespace(ReadJob);
};

/// Which instances are asked for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Health {
    #[default]
    Serving,
    Any,
}

impl FromStr for Health {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "serving" => Ok(Self::Serving),
            "any" => Ok(Self::Any),
            _ => Err("it must be \"serving\" or \"any\""),
        }
    }
}

impl Health {
    fn of(call: &Call) -> Result<Self, Failure> {
        Ok(call.query.parsed("health")?.unwrap_or_default())
    }

    fn admits(self, enlisted: &Enlisted<'_>) -> bool {
        self == Self::Any || enlisted.instance.is_serving()
    }
}

#[derive(Debug)]
struct Choice {
    count: usize,
    chooser: String,
}

impl FromStr for Choice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (count, chooser) = text.split_once('|').filter(|(_, key)| !key.is_empty()).ok_or("write COUNT|KEY")?;
        Ok(Self { count: count.parse().map_err(|_| "its count must be a whole number")?, chooser: chooser.to_owned() })
    }
}

fn seen<'a>(state: &State, instances: impl Iterator<Item = Enlisted<'a>>) -> Seen<Vec<Listed>> {
    Seen::new(instances.map(Listed::from).collect(), [state.catalogue_index()])
}

fn filtered(rows: Vec<Listed>, filter: Option<&Filter>) -> Result<Vec<Listed>, Failure> {
    let Some(filter) = filter else { return Ok(rows) };
    let judged = rows
        .into_iter()
        .map(|row| Ok(filter.admits(&service::registration(&row)).map_err(Failure::invalid)?.then_some(row)));
    judged.filter_map(Result::transpose).collect()
}

async fn names(call: Call) -> Outcome {
    let (namespace, health, filter) = (call.query.namespace(), Health::of(&call)?, call.query.parsed("filter")?);
    let prefix = call.query.text("prefix").unwrap_or_default();
    let look = |state: &State| {
        let asked = state.catalogue(namespace.as_ref()).filter(|it| it.instance.name.starts_with(prefix));
        seen(state, asked.filter(|it| health.admits(it) && call.may_read(&it.alloc.job)))
    };
    let Seen { value, index, .. } = call.watch(Topic::Services, look).await?;
    let rows = reply::aside(move || filtered(value, filter.as_ref())).await??;
    let mut namespaces = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
    for row in &rows {
        let Instance { name, tags, .. } = row.instance();
        namespaces.entry(&row.alloc.job.namespace).or_default().entry(name).or_default().extend(tags);
    }
    let shown = namespaces.into_iter().map(|(namespace, services)| {
        let services = services.into_iter().map(|(name, tags)| json!({"ServiceName": name, "Tags": tags}));
        json!({"Namespace": namespace, "Services": services.collect::<Vec<_>>()})
    });
    call.indexed(index, call.json(&shown.collect()))
}

async fn instances(call: Call) -> Outcome {
    let (namespace, health) = (call.job_key()?.namespace, Health::of(&call)?);
    let look = |state: &State| seen(state, state.instances(&namespace, &call.id).filter(|it| health.admits(it)));
    let (choice, size) = (call.query.parsed::<Choice>("choose")?, PageSize::of(&call.query)?);
    let Seen { value: mut rows, index, .. } = call.watch(Topic::Services, look).await?;
    if let Some(Choice { count, chooser }) = choice {
        // Otherwise the filter could leave fewer than were asked for.
        let filter = call.query.parsed("filter")?;
        rows = reply::aside(move || filtered(rows, filter.as_ref())).await??;
        rows.sort_by_cached_key(|row| row.instance().rank(row.alloc.id, &chooser));
        rows.truncate(count);
    }
    rows.sort_by_cached_key(Listed::id);
    let first = call.query.text("next_token").unwrap_or_default();
    let rest = rows.into_iter().skip_while(|row| *row.id() < *first);
    let page = size.take(rest, |row| (index, Some(row.clone())), Listed::id).changed_at([index]);
    call.list(page, service::registration).await
}

async fn delete(call: Call) -> Outcome {
    let namespace = call.job_key()?.namespace;
    let (name, id) = call.id.rsplit_once('/').ok_or_else(|| Failure::invalid("the path must end in NAME/ID"))?;
    let missing = || Failure::missing("service registration");
    let (alloc, key) = Instance::parse_id(id).ok_or_else(missing)?;
    let is_there = |state: &State| {
        let alloc = state.allocs().get(alloc).filter(|alloc| alloc.job.namespace == namespace);
        alloc.and_then(|alloc| alloc.registration(key)).is_some_and(|it| it.instance.name == name)
    };
    if !call.read(is_there).await? {
        return Err(missing());
    }
    call.indexed(call.change(Command::DeleteService { alloc, key: key.to_owned() }).await?, Ok(().into_response()))
}

async fn of_job(call: Call) -> Outcome {
    let key = call.job_key()?;
    let look = |state: &State| {
        let Seen { value, index, .. } = seen(state, state.allocs_of(&key).flat_map(|alloc| state.instances_of(alloc)));
        Seen::new(state.job(&key).map(|_| value), [index])
    };
    let seen = call.watch(Topic::Services, look).await?;
    call.one(seen, "job", |rows| rows.iter().map(service::registration).collect())
}

async fn of_alloc(call: Call) -> Outcome {
    let id: AllocId = call.uuid()?;
    let look = |state: &State| {
        let alloc = state.allocs().get(id).filter(|alloc| call.may_read(&alloc.job));
        Seen::new(alloc.map(|alloc| seen(state, state.instances_of(alloc)).value), [state.catalogue_index()])
    };
    let seen = call.watch(Topic::Services, look).await?;
    call.one(seen, "alloc", |rows| rows.iter().map(service::registration).collect())
}

async fn checks(call: Call) -> Outcome {
    let id: AllocId = call.uuid()?;
    let look = |state: &State| {
        let alloc = state.allocs().get(id)?;
        Some((Arc::clone(alloc), Arc::clone(&state.versions().get(alloc.job_index)?.spec)))
    };
    let (alloc, job) = call.read(look).await?.ok_or_else(|| Failure::missing("alloc"))?;
    call.json(&job.group(&alloc.group).map(|group| service::checks(&alloc, group)).unwrap_or_default())
}

/// Whatever their health: an instance that fails is the one whose metrics are wanted most.
async fn targets(call: Call) -> Outcome {
    let is_asked = |name, value: &str| call.query.text(name).is_none_or(|asked| asked == value);
    let is_wanted = |Enlisted { instance, alloc, .. }: &Enlisted<'_>| {
        (is_asked("service", &instance.name) && is_asked("job", &alloc.job.id))
            && call.query.each("tag").all(|asked| instance.tags.iter().any(|tag| tag == asked))
            && (instance.port != 0 && call.may_read(&alloc.job))
    };
    let look = |state: &State| seen(state, state.catalogue(call.query.namespace().as_ref()).filter(is_wanted));
    call.list(call.read(look).await?, service::target).await
}
