//! A socket that leads to the real engine, until the test cuts it or holds a request back.

use std::{
    io::{self, Read, Write},
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    path::PathBuf,
    sync::{Arc, Condvar, Mutex},
    thread,
};

use drayman_harness::{Sandbox, wait_until};

pub struct Relay {
    socket: PathBuf,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    is_over: bool,
    /// Requests wait while their first line has these words.
    hold: Option<String>,
    /// The first line of each.
    requests: Vec<String>,
    clients: Vec<UnixStream>,
}

impl Relay {
    /// The line of the plugin's configuration that uses it.
    pub fn endpoint(sandbox: &Sandbox) -> String {
        format!("endpoint = \"unix://{}\"\n", sandbox.path("engine.sock").display())
    }

    pub fn start(sandbox: &Sandbox) -> Self {
        let relay = Self { socket: sandbox.path("engine.sock"), shared: Arc::default() };
        let (listener, shared) = (UnixListener::bind(&relay.socket).unwrap(), relay.shared.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.0.lock().unwrap().is_over) {
                let shared = shared.clone();
                thread::spawn(move || serve(client, &shared));
            }
        });
        relay
    }

    /// Ends every connection, held ones too, and each new one.
    pub fn cut(&self) {
        self.change(|state| {
            state.is_cut = true;
            state.clients.drain(..).for_each(|client| _ = client.shutdown(Shutdown::Both));
        });
    }

    pub fn mend(&self) {
        self.change(|state| (state.is_cut, state.hold) = (false, None));
    }

    pub fn hold(&self, words: &str) {
        self.change(|state| state.hold = Some(words.to_owned()));
    }

    pub fn requests(&self, words: &str) -> Vec<String> {
        self.shared.0.lock().unwrap().requests.iter().filter(|line| line.contains(words)).cloned().collect()
    }

    #[track_caller]
    pub fn await_request(&self, words: &str) {
        wait_until(&format!("a request with {words:?}"), || !self.requests(words).is_empty());
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.0.lock().unwrap());
        self.shared.1.notify_all();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
        self.change(|state| state.is_over = true);
        _ = UnixStream::connect(&self.socket);
    }
}

fn serve(mut client: UnixStream, (state, changed): &(Mutex<State>, Condvar)) -> io::Result<()> {
    let mut head = [0; 4096];
    let length = client.read(&mut head)?;
    let line = String::from_utf8_lossy(&head[..length]).lines().next().unwrap_or_default().to_owned();
    let mut state = state.lock().unwrap();
    state.requests.push(line.clone());
    let is_held = |state: &mut State| !state.is_cut && state.hold.as_ref().is_some_and(|words| line.contains(words));
    let mut state = changed.wait_while(state, is_held).unwrap();
    if state.is_cut {
        return Ok(());
    }
    state.clients.push(client.try_clone()?);
    drop(state);

    let host = std::env::var("DOCKER_HOST").unwrap_or_default();
    let mut engine = UnixStream::connect(host.strip_prefix("unix://").unwrap_or("/var/run/docker.sock"))?;
    engine.write_all(&head[..length])?;
    let pass = |mut from: &UnixStream, mut to: &UnixStream| {
        _ = io::copy(&mut from, &mut to);
        _ = to.shutdown(Shutdown::Both);
    };
    thread::scope(|scope| {
        scope.spawn(|| pass(&client, &engine));
        pass(&engine, &client);
    });
    Ok(())
}
