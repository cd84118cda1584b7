//! The cluster as it was.

use std::sync::Arc;

use drayman_bus::{LogReader, Read};
use drayman_events::{Index, Logged, Timestamp};
use drayman_state::{Node, Scope, State};
use serde::Serialize;
use serde_json::Value;

use super::{allocs::usual_stub, history::next_read};
use crate::{
    Gateway,
    call::Call,
    http::{
        Failure, Outcome, Query,
        reply::{self, Rows},
    },
    routes::{Route, routes},
    shapes::{eval, job, node},
    views::{AllocView, AllocViewer, EvalView, JobView},
};

pub const ROUTES: &[Route] = routes! {
    Get "/v1/drayman/replay" ["to"] replay;
};

#[derive(Debug, Clone, Copy)]
enum Until {
    End,
    Index(Index),
    Time(Timestamp),
}

impl Until {
    fn of(query: &Query) -> Result<Self, Failure> {
        let Some(text) = query.text("to") else { return Ok(Self::End) };
        match (text.parse(), text.parse()) {
            (Ok(index), _) => Ok(Self::Index(Index(index))),
            (_, Ok(time)) if time <= drayman_bus::now() => Ok(Self::Time(time)),
            (_, Ok(time)) => Err(Failure::invalid(format!("{time} is in the future, beyond the end of the log"))),
            (_, Err(error)) => Err(Failure::invalid(format!("\"to\" must be an index or a time, and {error}"))),
        }
    }

    fn includes(self, logged: &Logged) -> bool {
        match self {
            Self::End => true,
            Self::Index(last) => logged.index <= last,
            Self::Time(last) => logged.time <= last,
        }
    }
}

async fn rebuild(gateway: &Gateway, until: Until) -> Result<State, Failure> {
    let (mut state, mut reader) = (State::new(Scope::Everything), LogReader::start(&gateway.bus, None));
    while let Read::Record(record, _) = next_read(gateway, &mut reader).await? {
        for logged in record.events() {
            if !until.includes(logged) {
                return Ok(state);
            }
            state.evolve(logged);
        }
    }
    match until {
        Until::Index(index) if index > state.index() => {
            Err(Failure::invalid(format!("index {index} is beyond the end of the log, which is {}", state.index())))
        }
        Until::End | Until::Index(_) | Until::Time(_) => Ok(state),
    }
}

pub async fn replay(call: Call) -> Outcome {
    type List<T> = Rows<T, fn(&T) -> Value>;

    #[derive(Serialize)]
    struct Replay {
        index: Index,
        time: Option<Timestamp>,
        nodes: List<Arc<Node>>,
        jobs: List<JobView>,
        allocations: List<AllocView>,
        evaluations: List<EvalView>,
    }

    let (until, _slot) = (Until::of(&call.query)?, call.gateway.replays.claim()?);
    let state = &rebuild(&call.gateway, until).await?;
    let replay = {
        let viewer = AllocViewer::new(state);
        Replay {
            index: state.index(),
            time: (state.index() > Index::ZERO).then_some(state.cluster().time),
            nodes: Rows(state.nodes().values().cloned().collect(), |node| node::stub(node)),
            jobs: Rows(state.jobs(..).filter_map(|job| JobView::listed(state, job).1).collect(), job::stub),
            allocations: Rows(state.allocs().values().filter_map(|it| viewer.view(it)).collect(), usual_stub),
            evaluations: Rows(state.evals().values().filter_map(|it| EvalView::new(state, it)).collect(), eval::whole),
        }
    };
    reply::large(&call.query, replay).await
}
