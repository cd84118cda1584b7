//! Headless Chromium, driven by the DevTools protocol over a pair of sockets.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    process::Child,
    time::Instant,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{PATIENCE, Sandbox, needs, wait_until};

/// Chromium reads the protocol from descriptor 3, and writes it to 4.
const LAUNCH: &str = r#"exec "$0" "$@" 3<&0 4>&0 </dev/null"#;
const OPTIONS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    // Its sandbox does not start for root, and it sees only the test's own pages.
    "--no-sandbox",
    "--no-zygote",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-crash-reporter",
    "--disable-dev-shm-usage",
    "--disable-extensions",
    "--disable-gpu",
    "--user-data-dir=browser",
];

/// One tab, for the pages of one sandbox's gateway.
#[derive(Debug)]
pub struct Browser {
    process: Child,
    pipe: BufReader<UnixStream>,
    origin: String,
    session: Option<Value>,
    calls: u64,
    requests: Vec<String>,
    errors: Vec<String>,
}

fn chromium() -> Option<PathBuf> {
    let on_path =
        || env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join("chromium")).find(|it| it.exists());
    env::var_os("DRAYMAN_TEST_CHROMIUM").map(PathBuf::from).or_else(on_path)
}

impl Browser {
    /// `None` if the test must be skipped.
    pub fn start(sandbox: &Sandbox) -> Option<Self> {
        let program = needs("chromium", chromium().is_some()).then(chromium)??;
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        let log = fs::File::create(sandbox.path("logs/browser.log")).unwrap();
        let mut command = sandbox.command("sh", &["-c", LAUNCH]);
        command.arg(program).args(OPTIONS).env("HOME", sandbox.path("browser"));
        command.stdin(OwnedFd::from(theirs)).stdout(log.try_clone().unwrap()).stderr(log);
        let mut browser = Self {
            process: command.spawn().unwrap(),
            pipe: BufReader::new(ours),
            origin: format!("http://{}", sandbox.http_address()),
            session: None,
            calls: 0,
            requests: Vec::new(),
            errors: Vec::new(),
        };
        drop(command);
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(attached["sessionId"].take());
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser.resize(1280, 800);
        Some(browser)
    }

    fn try_call(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.pipe.get_mut().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.pipe.read_until(0, &mut bytes).unwrap_or_else(|error| panic!("no answer to {method}: {error}"));
            assert_eq!(bytes.pop(), Some(0), "the browser ended during {method}");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.calls {
                return message.get("error").cloned().map_or_else(|| Ok(message["result"].take()), Err);
            }
            let params = &message["params"];
            match message["method"].as_str().unwrap_or_default() {
                "Network.requestWillBeSent" => self.requests.push(params["request"]["url"].as_str().unwrap().into()),
                "Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded" => {
                    self.errors.push(params.to_string());
                }
                _ => {}
            }
        }
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.try_call(method, params).unwrap_or_else(|error| panic!("{method} failed: {error}"))
    }

    fn try_eval(&mut self, script: &str) -> Result<Value, Value> {
        let mut answer = self.try_call("Runtime.evaluate", json!({"expression": script, "returnByValue": true}))?;
        answer.get("exceptionDetails").cloned().map_or_else(|| Ok(answer["result"]["value"].take()), Err)
    }

    #[track_caller]
    pub fn eval(&mut self, script: &str) -> Value {
        self.try_eval(script).unwrap_or_else(|error| panic!("{script} failed: {error}"))
    }

    /// Waits until the script gives `true`, across any change of page.
    #[track_caller]
    pub fn await_true(&mut self, script: &str) {
        let started = Instant::now();
        wait_until(script, || {
            if started.elapsed() > PATIENCE / 4 * 3 {
                let page = self.eval("location.href + '\\n' + document.body.innerText");
                panic!("gave up waiting for {script} at {}\n{:?}", page.as_str().unwrap(), self.errors);
            }
            self.try_eval(script) == Ok(json!(true))
        });
    }

    /// Waits until something that fits the selector holds the text.
    #[track_caller]
    pub fn await_text(&mut self, selector: &str, text: &str) {
        let (selector, text) = (json!(selector), json!(text));
        self.await_true(&format!(
            "document.readyState === 'complete' && \
             [...document.querySelectorAll({selector})].some(it => it.textContent.includes({text}))"
        ));
    }

    #[track_caller]
    pub fn count(&mut self, selector: &str) -> u64 {
        self.eval(&format!("document.querySelectorAll({}).length", json!(selector))).as_u64().unwrap()
    }

    #[track_caller]
    pub fn open(&mut self, path: &str) {
        self.eval("window.isLeft = true");
        self.call("Page.navigate", json!({"url": format!("{}{path}", self.origin)}));
        self.await_true("!window.isLeft && document.readyState === 'complete'");
    }

    /// The path and the query.
    pub fn address(&mut self) -> String {
        self.eval("location.pathname + location.search").as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn focus(&mut self, selector: &str) {
        self.eval(&format!("document.querySelector({}).focus()", json!(selector)));
    }

    /// A key by its name, such as `ArrowLeft`, or a character.
    pub fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "End" => (35, ""),
            "Home" => (36, ""),
            "ArrowLeft" => (37, ""),
            "ArrowRight" => (39, ""),
            character => (0, character),
        };
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code}),
            );
        }
    }

    pub fn write(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    /// With the mouse, in the middle of it.
    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        let place = self.eval(&format!(
            "{{ const it = document.querySelector({}); it.scrollIntoView({{block: 'center'}});
               const box = it.getBoundingClientRect(); [box.x + box.width / 2, box.y + box.height / 2] }}",
            json!(selector)
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// `light` or `dark`.
    pub fn prefer(&mut self, scheme: &str) {
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// A PNG of the whole page.
    pub fn screenshot(&mut self) -> Vec<u8> {
        let size = self.eval("[innerWidth, Math.max(document.body.scrollHeight, 200)]");
        let clip = json!({"x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1});
        let shot = self.call("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip}));
        BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()
    }

    /// The addresses asked for so far.
    pub fn requests(&mut self) -> &[String] {
        self.eval("0");
        &self.requests
    }

    /// Nothing was asked of another host, and the console holds nothing but what has one of `expected` in it.
    #[track_caller]
    pub fn assert_clean(&mut self, expected: &[&str]) {
        let own = format!("{}/", self.origin);
        let foreign: Vec<_> = self.requests().iter().filter(|url| !url.starts_with(&own)).collect();
        assert!(foreign.is_empty(), "{foreign:?}");
        self.errors.retain(|error| !expected.iter().any(|text| error.contains(text)));
        assert!(self.errors.is_empty(), "{:#?}", self.errors);
    }
}

/// Its sandbox ends the processes that it started.
impl Drop for Browser {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
