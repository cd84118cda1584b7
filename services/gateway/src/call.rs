//! One request as its handler sees it, with the steps that handlers share.

use std::{str::FromStr, sync::Arc, time::Duration};

use axum::{
    http::{HeaderValue, StatusCode},
    response::IntoResponse,
};
use drayman_acl::Capability;
use drayman_events::{
    Command, Index, InvalidId, JobKey, Span, codec,
    preview::{Preview, Previewed},
    subjects,
    wire::{self, Answer},
};
use drayman_state::State;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    Gateway,
    access::Caller,
    http::{Failure, Outcome, Query, reply, websocket::Handshake},
    page::Seen,
    sieve::Sieve,
    topics::Topic,
};

const DEFAULT_WAIT: Duration = Duration::from_secs(300);
const MAX_WAIT: Duration = Duration::from_secs(600);
const WRITE_PATIENCE: Duration = Duration::from_secs(20);
const PREVIEW_PATIENCE: Duration = Duration::from_secs(20);
/// NATS would refuse a much larger command, and with it the others that share its message.
const MAX_CHANGE_BYTES: usize = 768 * 1024;

#[derive(Debug, Clone)]
pub struct Call {
    pub gateway: Arc<Gateway>,
    pub caller: Caller,
    /// What stands for `:id` in the route's pattern, decoded.
    pub id: String,
    pub query: Query,
    /// If the request asks for a WebSocket.
    pub handshake: Option<Handshake>,
}

impl Call {
    pub fn uuid<T: FromStr<Err = InvalidId>>(&self) -> Result<T, Failure> {
        self.id.parse().map_err(|error| Failure::invalid(format!("{error}; a whole ID is needed here")))
    }

    pub fn job_key(&self) -> Result<JobKey, Failure> {
        let namespace = self.query.namespace().ok_or_else(|| Failure::invalid("the namespace \"*\" is only for lists"));
        Ok(JobKey { namespace: namespace?, id: self.id.as_str().into() })
    }

    pub fn may_read(&self, job: &JobKey) -> bool {
        self.caller.grants.namespace(&job.namespace, Capability::ReadJob)
    }

    pub async fn read<T>(&self, look: impl FnOnce(&State) -> T) -> Result<T, Failure> {
        self.gateway.projection.read(look).await
    }

    /// A blocking query. `topic` must cover every event that can change what `look` sees.
    pub async fn watch<T>(&self, topic: Topic, look: impl Fn(&State) -> Seen<T>) -> Result<Seen<T>, Failure> {
        let wait = self.query.parsed::<Span>("wait")?.filter(|wait| *wait > Span::ZERO);
        let wait = wait.map_or(DEFAULT_WAIT, Duration::from).min(MAX_WAIT);
        // A row that was forgotten can no longer speak for its own last change.
        let look = |state: &State| {
            let seen = look(state);
            Seen { index: seen.index.max(state.cluster().collected), ..seen }
        };
        match self.known_index()? {
            None => self.read(look).await,
            Some(known) => self.gateway.projection.watch(topic, wait, look, |seen| seen.index > known).await,
        }
    }

    /// `None` unless this is a blocking query.
    pub fn known_index(&self) -> Result<Option<Index>, Failure> {
        Ok(self.query.parsed("index")?.map(Index).filter(|index| *index > Index::ZERO))
    }

    /// Returns once reads show the outcome.
    pub async fn write(&self, command: Command) -> Result<Answer, Failure> {
        self.caller.confirm(&self.gateway).await?;
        let answer = timeout(WRITE_PATIENCE, self.gateway.commands.submit(self.caller.actor(), command)).await;
        let answer = answer.map_err(|_| {
            Failure::unavailable(format!(
                "the recorder did not answer within {WRITE_PATIENCE:?}, so the outcome is unknown: \
                 the change may still take effect"
            ))
        })?;
        match self.await_shown(answer.index).await {
            Err(failure) if answer.refused.is_none() => Err(failure),
            Ok(()) | Err(_) => Ok(answer),
        }
    }

    /// A write whose refusal is a failure. Gives an index at which it has taken effect.
    pub async fn change(&self, command: Command) -> Result<Index, Failure> {
        let bytes = codec::encoded_len(&command);
        if bytes > MAX_CHANGE_BYTES {
            return Err(Failure::invalid(format!("the update takes {bytes} bytes; the limit is {MAX_CHANGE_BYTES}")));
        }
        let Answer { index, refused } = self.write(command).await?;
        refused.map_or(Ok(index), |refused| Err(refused.into()))
    }

    pub async fn await_shown(&self, index: Index) -> Result<(), Failure> {
        let late = |_| Failure::unavailable(format!("recorded at index {index}, but this gateway cannot show it yet"));
        timeout(WRITE_PATIENCE, self.gateway.projection.reach(index)).await.map_err(late)
    }

    /// Puts a question to another service of the control plane, which may act on it.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        service: &str,
        subject: &str,
        question: &impl Serialize,
        patience: Duration,
    ) -> Result<T, Failure> {
        self.caller.confirm(&self.gateway).await?;
        let answer = self.gateway.bus.request(subject.to_owned(), wire::encode(question).into(), patience).await;
        let answer = answer.map_err(|error| {
            Failure::unavailable(format!("{service} did not answer: {error}; check that it is running"))
        })?;
        wire::decode(&answer).map_err(|error| {
            Failure::new(StatusCode::BAD_GATEWAY, format!("{service} gave an answer that cannot be read: {error}"))
        })
    }

    /// Asks the scheduler what it would do. Gives the answer, and an index that the scheduler had reached.
    pub async fn preview<T: DeserializeOwned>(&self, of: Previewed) -> Result<(T, Index), Failure> {
        let question = Preview { of, after: self.read(State::index).await? };
        Ok((self.ask("the scheduler", subjects::PREVIEW, &question, PREVIEW_PATIENCE).await?, question.after))
    }

    pub fn json(&self, value: &Value) -> Outcome {
        reply::json(&self.query, value)
    }

    /// Answers with one object, or with a 404 that calls it a `kind`.
    pub fn one<T>(&self, seen: Seen<Option<T>>, kind: &str, shape: impl FnOnce(&T) -> Value) -> Outcome {
        let outcome = seen.value.ok_or_else(|| Failure::missing(kind)).and_then(|found| self.json(&shape(&found)));
        self.indexed(seen.index, outcome)
    }

    pub async fn list<T: Send + 'static>(
        &self,
        seen: Seen<Vec<T>>,
        shape: impl Fn(&T) -> Value + Send + 'static,
    ) -> Outcome {
        let Some(sieve) = Sieve::of(&self.query)? else { return self.page(seen, shape).await };
        let (page, shape) = reply::aside(move || (sieve.apply(seen, &shape), shape)).await?;
        self.page(page?, shape).await
    }

    /// For a list whose filter sees more of a row than the answer shows.
    pub async fn list_filtered_by<T: Send + 'static>(
        &self,
        mut seen: Seen<Vec<T>>,
        shape: impl Fn(&T) -> Value + Send + 'static,
        subject: impl Fn(&T) -> Value + Send + 'static,
    ) -> Outcome {
        if let Some(sieve) = Sieve::of(&self.query)? {
            seen = reply::aside(move || sieve.apply(seen, subject)).await??;
        }
        self.page(seen, shape).await
    }

    async fn page<T: Send + 'static>(
        &self,
        seen: Seen<Vec<T>>,
        shape: impl Fn(&T) -> Value + Send + 'static,
    ) -> Outcome {
        let mut response = reply::list(&self.query, seen.value, shape).await?;
        if let Some(token) = seen.next_token.and_then(|token| HeaderValue::try_from(token).ok()) {
            response.headers_mut().insert("x-nomad-nexttoken", token);
        }
        self.indexed(seen.index, Ok(response))
    }

    /// The answer to a write, with the members that Nomad adds to each.
    pub fn receipt(&self, index: Index, reply: Value) -> Outcome {
        self.indexed(index, self.json(&crate::shapes::blank::reply(reply)))
    }

    /// Adds the headers that say how fresh an answer is.
    pub fn indexed(&self, index: Index, outcome: Outcome) -> Outcome {
        let cut_off = self.gateway.projection.cut_off_for();
        let headers = [
            ("x-nomad-index", index.to_string()),
            ("x-nomad-knownleader", cut_off.is_none().to_string()),
            ("x-nomad-lastcontact", cut_off.unwrap_or_default().as_millis().to_string()),
        ];
        Ok((headers, outcome).into_response())
    }
}
