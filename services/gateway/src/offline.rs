//! The history routes, answered from an export with no cluster. It listens on no socket, and writes no named file.

mod pass;

use std::{
    cell::{Cell, OnceCell, RefCell},
    fs::File,
    io::Seek,
    path::{Path, PathBuf},
};

use drayman_annals::IndexedAnnals;
use drayman_events::{Index, Timestamp};
use drayman_state::{Stamp, State};
use drayman_story::Clearance;
use serde::Serialize;

use self::pass::{Pass, Problem};
use crate::{
    handlers::{
        audit, history,
        replay::{
            self,
            changes::{self, Page},
            find,
            picture::Picture,
            point::{self, Point},
        },
        why,
    },
    http::{Failure, Query},
    past::lines::Lines,
    routes::Route,
};

#[derive(Debug, Clone, Copy)]
pub enum Progress {
    /// `of` is zero for a pipe.
    Read {
        bytes: u64,
        of: u64,
    },
    Ended,
}

pub type Watcher = Box<dyn FnMut(Progress)>;

/// Given each line of an answer, for as long as it says true.
type Take<'a> = &'a mut dyn FnMut(&str) -> bool;

const TABLES: &[&[Route]] = &[history::ROUTES, replay::ROUTES, why::ROUTES, audit::ROUTES];

pub struct Export {
    path: PathBuf,
    file: File,
    watcher: RefCell<Watcher>,
    /// Known once the file has been read.
    head: Cell<Option<Stamp>>,
    annals: OnceCell<IndexedAnnals>,
}

impl std::fmt::Debug for Export {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Export").field(&self.path).finish()
    }
}

impl Export {
    pub fn open(path: &Path, watcher: Watcher) -> Result<Self, String> {
        let file = File::open(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Ok(Self {
            path: path.to_owned(),
            file,
            watcher: watcher.into(),
            head: Cell::new(None),
            annals: OnceCell::new(),
        })
    }

    /// Its last event, once something has been answered.
    pub fn end(&self) -> Option<(Index, Timestamp)> {
        self.head.get().filter(|head| head.index > Index::ZERO).map(|head| (head.index, head.time))
    }

    /// What a gateway would say to a GET of `/v1/drayman/{name}`.
    pub fn answer(&self, name: &str, parameters: Vec<(String, String)>, take: Take) -> Result<(), String> {
        self.route(name, parameters, take).map_err(|failure| failure.message)
    }

    fn route(&self, name: &str, parameters: Vec<(String, String)>, take: Take) -> Result<(), Failure> {
        let unknown = || Failure::invalid(format!("{name} needs a cluster, and cannot be answered from an export"));
        let route = TABLES.iter().copied().flatten().find(|it| it.pattern.strip_prefix("/v1/drayman/") == Some(name));
        let query = &Query::of(parameters, route.ok_or_else(unknown)?.parameters)?;
        match name {
            "log" => Lines::of(query)?.each(self.annals()?, take),
            "replay" if self.annals.get().is_none() => {
                let (subject, to) = (point::subject(query, &Clearance::FULL)?, Point::of(query, "to")?);
                let state = self.read(|pass, base| pass.replay(base, to))?;
                whole(&Picture::of(&state, subject.as_ref(), &Clearance::FULL), take)
            }
            "replay" => whole(&replay::picture(self.annals()?, query)?, take),
            "diff" => whole(&changes::difference(self.annals()?, query)?, take),
            "steps" => changes::steps(
                self.annals()?,
                &Clearance::FULL,
                query,
                Page { steps: usize::MAX, events: usize::MAX, bytes: usize::MAX },
                take,
            ),
            "find" => whole(&find::matches(self.annals()?, query)?, take),
            "why" => whole(&why::explanation(self.annals()?, query)?, take),
            "audit" => audit::lines(self.annals()?, query, take),
            _ => Err(unknown()),
        }
    }

    fn annals(&self) -> Result<&IndexedAnnals, Failure> {
        if let Some(annals) = self.annals.get() {
            return Ok(annals);
        }
        let annals = self.read(|pass, base| pass.index(base))?;
        Ok(self.annals.get_or_init(|| annals))
    }

    fn read<T>(&self, make: impl FnOnce(&mut Pass, State) -> Result<T, Problem>) -> Result<T, Failure> {
        let mut watcher = self.watcher.borrow_mut();
        let read = || {
            // No command reads twice, so a pipe will do for a file.
            if self.head.get().is_some() {
                (&self.file).rewind().map_err(|error| Problem::Export(error.into()))?;
            }
            let (mut pass, base) = Pass::start(&self.file, &mut **watcher)?;
            let made = make(&mut pass, base);
            self.head.set(Some(pass.bounds.head));
            made
        };
        let path = self.path.display();
        read().map_err(|problem| match problem {
            Problem::Export(error) => Failure::invalid(format!("cannot read {path}: {error}")),
            Problem::Index(error) => Failure::unavailable(format!(
                "cannot index {path} in {}: {error}; TMPDIR names another folder",
                std::env::temp_dir().display()
            )),
            Problem::Question(failure) => failure,
        })
    }
}

fn whole(answer: &impl Serialize, take: Take) -> Result<(), Failure> {
    take(&serde_json::to_string(answer)?);
    Ok(())
}
