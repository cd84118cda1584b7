//! The programs that operators run inside tasks.
//!
//! A gateway hands over input and fetches output piece by piece, so neither side can flood the other. Pieces are
//! numbered, which lets it ask again for an answer that was lost.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use drayman_events::{
    SessionId,
    intervention::{ExecInput, ExecOutput, SESSION_SILENCE},
    wire::{LogStream, NodeError},
};
use futures_util::{
    FutureExt, StreamExt,
    stream::{BoxStream, Fuse},
};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::{self, OwnedSemaphorePermit, Semaphore, mpsc, watch},
    time::timeout,
};

use crate::driver::guest::{Control, Guest};

const MAX_SESSIONS: usize = 128;
const TARGET_OUTPUT_BYTES: usize = 128 * 1024;
const INPUT_PATIENCE: Duration = Duration::from_secs(1);
/// What ends a terminal's input.
const CONTROL_D: u8 = 4;

#[derive(Clone)]
pub struct Sessions {
    by_id: Arc<Mutex<BTreeMap<SessionId, Arc<Session>>>>,
    seats: Arc<Semaphore>,
}

/// Its program is killed when it is dropped.
pub struct Session {
    /// With the number of the next piece.
    input: sync::Mutex<(u64, mpsc::Sender<ExecInput>)>,
    output: sync::Mutex<Outflow>,
    control: Box<dyn Control>,
    /// Touched by every word from the gateway.
    is_closed: watch::Sender<bool>,
    _seat: OwnedSemaphorePermit,
}

struct Outflow {
    stream: Fuse<BoxStream<'static, (LogStream, Bytes)>>,
    next: u64,
    last: ExecOutput,
}

impl Default for Sessions {
    fn default() -> Self {
        Self { by_id: Arc::default(), seats: Arc::new(Semaphore::new(MAX_SESSIONS)) }
    }
}

fn ended() -> NodeError {
    NodeError::NotFound("the session has ended on its node, whose agent restarted or was out of reach".to_owned())
}

fn out_of_order(number: u64, next: u64) -> NodeError {
    NodeError::Invalid(format!("piece {number} of the session came when piece {next} was due"))
}

impl Sessions {
    pub fn seat(&self) -> Result<OwnedSemaphorePermit, NodeError> {
        let full = |_| NodeError::Failed(format!("the node has {MAX_SESSIONS} sessions already"));
        self.seats.clone().try_acquire_owned().map_err(full)
    }

    pub fn open(&self, id: SessionId, guest: Guest, tty: bool, _seat: OwnedSemaphorePermit) {
        let Guest { stdin, output, control } = guest;
        let ((queue, queued), (is_closed, mut heard)) = (mpsc::channel(1), watch::channel(false));
        let output = Outflow { stream: output.fuse(), next: 0, last: ExecOutput::default() }.into();
        self.all().insert(id, Arc::new(Session { input: (0, queue).into(), output, control, is_closed, _seat }));
        let (sessions, feeder) = (self.clone(), tokio::spawn(feed(stdin, queued, tty)));
        tokio::spawn(async move {
            while let Ok(Ok(())) = timeout(SESSION_SILENCE.into(), heard.changed()).await {}
            sessions.close(id);
            feeder.abort();
        });
    }

    pub fn get(&self, id: SessionId) -> Result<Arc<Session>, NodeError> {
        let session = self.all().get(&id).cloned().ok_or_else(ended)?;
        session.is_closed.send_modify(|_| {});
        Ok(session)
    }

    pub fn close(&self, id: SessionId) {
        let session = self.all().remove(&id);
        session.into_iter().for_each(|session| _ = session.is_closed.send_replace(true));
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<SessionId, Arc<Session>>> {
        self.by_id.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn feed(mut stdin: Pin<Box<dyn AsyncWrite + Send>>, mut queued: mpsc::Receiver<ExecInput>, tty: bool) {
    while let Some(input) = queued.recv().await {
        let data = match input {
            ExecInput::Data(data) => data,
            ExecInput::End if tty => vec![CONTROL_D],
            ExecInput::End => break,
        };
        if stdin.write_all(&data).await.is_err() || stdin.flush().await.is_err() {
            break;
        }
    }
    _ = stdin.shutdown().await;
}

impl Session {
    /// False if the program has yet to read what came before. Input that it will never read is dropped.
    pub async fn take(&self, number: u64, input: ExecInput) -> Result<bool, NodeError> {
        let (next, queue) = &mut *self.input.lock().await;
        if number > *next {
            return Err(out_of_order(number, *next));
        }
        if number == *next && timeout(INPUT_PATIENCE, queue.send(input)).await.is_ok() {
            *next += 1;
        }
        Ok(number < *next)
    }

    pub async fn give(&self, number: u64, wait: Duration) -> Result<ExecOutput, NodeError> {
        let (mut outflow, mut is_closed) = (self.output.lock().await, self.is_closed.subscribe());
        if number == outflow.next {
            let output = tokio::select! {
                output = timeout(wait, self.gather(&mut outflow.stream)) => output.unwrap_or_default(),
                () = is_closed.wait_for(|is_closed| *is_closed).map(drop) => return Err(ended()),
            };
            (outflow.last, outflow.next) = (output, number + 1);
        }
        if outflow.next.checked_sub(1) == Some(number) {
            Ok(outflow.last.clone())
        } else {
            Err(out_of_order(number, outflow.next))
        }
    }

    /// Loses nothing if it is given up, since it never waits once it holds a piece.
    async fn gather(&self, stream: &mut Fuse<BoxStream<'static, (LogStream, Bytes)>>) -> ExecOutput {
        let Some((from, data)) = stream.next().await else {
            return ExecOutput { pieces: Vec::new(), exit: Some(self.control.wait().await) };
        };
        let (mut bytes, mut pieces) = (data.len(), vec![(from, data.to_vec())]);
        while bytes < TARGET_OUTPUT_BYTES
            && let Some(Some((from, data))) = stream.next().now_or_never()
        {
            bytes += data.len();
            match pieces.last_mut() {
                Some((last, earlier)) if *last == from => earlier.extend_from_slice(&data),
                _ => pieces.push((from, data.to_vec())),
            }
        }
        ExecOutput { pieces, exit: None }
    }

    pub async fn resize(&self, rows: u16, columns: u16) {
        self.control.resize(rows, columns).await;
    }
}

#[cfg(test)]
mod tests {
    use drayman_events::Exit;
    use futures_util::{future::BoxFuture, stream};
    use tokio::io::AsyncReadExt;

    use super::*;

    struct Done {
        _alive: Arc<()>,
    }

    impl Control for Done {
        fn resize(&self, _: u16, _: u16) -> BoxFuture<'_, ()> {
            async {}.boxed()
        }

        fn wait(&self) -> BoxFuture<'_, Exit> {
            async { Exit::Code(3) }.boxed()
        }
    }

    #[tokio::test]
    async fn a_step_that_is_sent_again_takes_effect_once() {
        let (sessions, id, alive) = (Sessions::default(), SessionId::from(1), Arc::new(()));
        let (stdin, mut program) = tokio::io::duplex(64);
        let output = stream::iter(["a", "b"].map(|text| (LogStream::Stdout, Bytes::from(text)))).boxed();
        let guest = Guest { stdin: Box::pin(stdin), output, control: Box::new(Done { _alive: alive.clone() }) };
        sessions.open(id, guest, false, sessions.seat().unwrap());
        let (session, wait) = (sessions.get(id).unwrap(), Duration::from_secs(60));

        for (number, input) in
            [(0, ExecInput::Data(b"x".into())), (0, ExecInput::Data(b"x".into())), (1, ExecInput::End)]
        {
            assert_eq!(session.take(number, input).await, Ok(true));
        }
        let mut read = String::new();
        program.read_to_string(&mut read).await.unwrap();
        assert_eq!(read, "x");
        assert!(session.take(5, ExecInput::End).await.is_err());

        for _ in 0..2 {
            assert_eq!(session.give(0, wait).await.unwrap().pieces, [(LogStream::Stdout, b"ab".to_vec())]);
        }
        assert_eq!(session.give(1, wait).await.unwrap().exit, Some(Exit::Code(3)));
        assert!(session.give(0, wait).await.is_err());

        drop(session);
        sessions.close(id);
        assert_eq!((Arc::strong_count(&alive), sessions.get(id).err()), (1, Some(ended())));
    }
}
