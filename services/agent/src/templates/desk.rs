//! The files of one task's templates. Everything here blocks.

use std::{
    io::{self, Read},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use drayman_events::{
    AllocId,
    job::{Program, TemplateSource},
};
use drayman_state::Node;
use drayman_template::{Compiled, MAX_BYTES, MAX_CODE_BYTES, STACK_BYTES, World};
use ring::rand::{SecureRandom, SystemRandom};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{Semaphore, oneshot};

use super::ledger::{Hitch, Ledger, Memo, Round, Stage};
use crate::{
    core::Now,
    driver::Launch,
    environment::Variables,
    prepare::site::{Owner, Site},
};

/// The API never serves this folder, and it goes with the allocation.
const MEMO: &str = "private/templates.json";
const MAX_MEMO_BYTES: usize = 16 * MAX_BYTES;
/// Of all of a task's templates, and again of all that they read with `file`.
const MAX_TEXT_BYTES: usize = 2 * MAX_BYTES;
/// Of processor time, for all of a task's templates in one round. Other tasks' wait meanwhile.
const MAX_ROUND_SECONDS: i64 = 10;
const NODE_PROPERTIES: [&str; 6] =
    ["node.unique.id", "node.unique.name", "node.datacenter", "node.class", "node.pool", "node.region"];

pub struct Desk {
    pub launch: Launch,
    alloc: AllocId,
    inherited: Variables,
    destinations: Vec<Site>,
    ledger: Mutex<Ledger>,
    stored: Mutex<Memo>,
}

/// Rendering recurses deeply and may take much memory, so few do it at once, on threads of their own.
pub async fn on_large_stack<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, String> {
    static TURNS: Semaphore = Semaphore::const_new(4);
    let (turn, (done, outcome)) = (TURNS.acquire().await, oneshot::channel());
    let thread = std::thread::Builder::new().name("template".to_owned()).stack_size(STACK_BYTES);
    let started = thread.spawn(move || {
        _ = done.send(work());
        drop(turn);
    });
    started.map_err(|error| format!("cannot start a thread for the templates: {error}"))?;
    outcome.await.map_err(|_| "the rendering of the templates broke off".to_owned())
}

impl Desk {
    pub fn open(alloc: AllocId, inherited: &Variables, launch: Launch, stage: Stage) -> Result<Self, String> {
        let environment = launch.environment(alloc, inherited)?;
        let site = |path: &str| Site::of(&launch, &environment.fill_option(path)?);
        let stored = read(&Site::of(&launch, MEMO)?, MAX_MEMO_BYTES).ok();
        let stored: Memo = stored.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let (mut memo, mut templates, mut destinations) = (stored.clone(), Vec::new(), Vec::new());
        let (mut text_bytes, mut code_bytes) = (0, 0);
        for (place, spec) in launch.task.templates.iter().enumerate() {
            let about = |why| format!("template {:.200?}: {why}", spec.destination);
            let destination = site(&spec.destination).map_err(about)?;
            let text = match &spec.source {
                TemplateSource::Text(text) => text,
                TemplateSource::File(_) if memo.sources.contains_key(&place) => &memo.sources[&place],
                TemplateSource::File(path) => {
                    let text = read(&site(path).map_err(about)?, MAX_BYTES);
                    let text = text.map_err(|error| about(format!("cannot read its source {path:.200?}: {error}")))?;
                    &*memo.sources.entry(place).or_insert(text)
                }
            };
            let compiled = Compiled::new(text, (&spec.delimiters.0, &spec.delimiters.1));
            let compiled =
                compiled.map_err(|problems| about(problems.iter().take(1).map(ToString::to_string).collect()))?;
            (text_bytes, code_bytes) = (text_bytes + text.len(), code_bytes + compiled.code_bytes);
            if text_bytes > MAX_TEXT_BYTES || code_bytes > MAX_CODE_BYTES {
                let (text, code) = (MAX_TEXT_BYTES >> 20, MAX_CODE_BYTES >> 10);
                return Err(format!(
                    "the task's templates have over {text} MiB of text or {code} KiB of actions in all"
                ));
            }
            // After a power cut, a file may be gone or empty although the memo is whole.
            let length = destination.read().and_then(|file| file.metadata()).map(|metadata| metadata.len());
            let is_lost = match length {
                Ok(length) => length == 0 && memo.rendered.get(&place).is_some_and(|it| !it.is_empty),
                Err(error) => error.kind() == io::ErrorKind::NotFound,
            };
            if stage == Stage::Starting && (is_lost || launch.task.restart.render_templates) {
                memo.rendered.remove(&place);
            }
            templates.push((spec.clone(), compiled));
            destinations.push(destination);
        }
        let env = inherited.clone().into_iter().chain(environment.variables).chain(properties(&launch.node)).collect();
        let mut world = World { env: Arc::new(env), is_overdue: Some(is_overdue), ..World::default() };
        if templates.iter().any(|(_, compiled)| compiled.reads_interfaces()) {
            let interfaces =
                super::interfaces::list().map_err(|error| format!("cannot list the node's interfaces: {error}"));
            world.interfaces = interfaces?.into();
        }
        if memo.seed.is_empty() {
            let mut seed = [0; 32];
            SystemRandom::new().fill(&mut seed).map_err(|_| "the system gives no random numbers")?;
            memo.seed = hex::encode(seed);
        }
        let ledger = Mutex::new(Ledger::new(templates, stage, memo, world, fastrand::u64(..)));
        Ok(Self { launch, alloc, inherited: inherited.clone(), destinations, ledger, stored: Mutex::new(stored) })
    }

    /// Only a round holds it for long, and nothing else is done during one.
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn round(&self, now: Now) -> Round {
        let (mut ledger, mut room) = (self.ledger(), MAX_TEXT_BYTES);
        let mut content = |path: &str| match Site::of(&self.launch, path).map(|site| read(&site, MAX_BYTES.min(room))) {
            Ok(Ok(text)) => {
                room -= text.len();
                Some(Ok(text.into()))
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => None,
            Ok(Err(error)) => Some(Err(format!("cannot read {path:.200?}: {error}"))),
            Err(why) => Some(Err(why)),
        };
        ledger.world.files = ledger.wanted.files.iter().map(|path| (path.clone(), content(path))).collect();
        let mut round = ledger.round(now, |place, text| {
            let spec = &self.launch.task.templates[place];
            let written =
                self.destinations[place].write(text.as_bytes(), spec.mode, Owner { uid: spec.uid, gid: spec.gid });
            written.map_err(|error| error.to_string())
        });
        if let Err(why) = self.store(&ledger.memo) {
            round.hitch = Some(Hitch::Unwritten(format!("cannot write {MEMO}: {why}")));
        }
        round
    }

    /// The task has been told. If that cannot be stored, the next round says so.
    pub fn discharge(&self) {
        let mut ledger = self.ledger();
        ledger.memo.owed.clear();
        _ = self.store(&ledger.memo);
    }

    fn store(&self, memo: &Memo) -> Result<(), String> {
        let mut stored = self.stored.lock().unwrap_or_else(PoisonError::into_inner);
        if *stored != *memo {
            let json = serde_json::to_vec(memo).map_err(|error| error.to_string())?;
            Site::of(&self.launch, MEMO)?.write(&json[..], 0o600, Owner::default()).map_err(|it| it.to_string())?;
            stored.clone_from(memo);
        }
        Ok(())
    }

    /// As the task's own command is filled in, but for what its templates set.
    pub fn fill(&self, Program { command, args }: &Program) -> Result<Program, String> {
        let environment = self.launch.environment(self.alloc, &self.inherited)?;
        let args = args.iter().map(|arg| environment.fill_option(arg)).collect::<Result<_, _>>()?;
        Ok(Program { command: environment.fill_option(command)?, args })
    }
}

/// Each round has a new thread, so that thread's time is the round's.
fn is_overdue() -> bool {
    clock_gettime(ClockId::ThreadCPUTime).tv_sec >= MAX_ROUND_SECONDS
}

fn read(site: &Site, most: usize) -> io::Result<String> {
    let text = io::read_to_string(site.read()?.take(most as u64 + 1))?;
    if text.len() > most { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(text) }
}

fn properties(node: &Node) -> Variables {
    let attributes = node.profile.attributes.keys().map(|name| format!("attr.{name}"));
    let meta = node.meta().into_keys().map(|name| format!("meta.{name}"));
    let names = NODE_PROPERTIES.map(str::to_owned).into_iter().chain(attributes).chain(meta);
    names.filter_map(|name| node.property(&name).map(|value| (name.clone(), value.into_owned()))).collect()
}
