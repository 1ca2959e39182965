//! Headless Chromium with one tab, driven by the DevTools protocol over a socket pair.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};
use testbed::{Daemon, PATIENCE, Scratch, is_root, process, until, until_some};

const FLAGS: [&str; 9] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    _chromium: Daemon,
    _profile: Scratch,
    socket: BufReader<UnixStream>,
    session: Option<Value>,
    calls: u64,
}

impl Browser {
    /// With an empty tab.
    pub fn start() -> Self {
        let (profile, (ours, theirs)) = (Scratch::default(), UnixStream::pair().unwrap());
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut command = process::command("sh");
        // Chromium reads commands from descriptor 3, and answers on 4.
        command.args(["-c", r#"exec chromium "$@" 3<&0 4<&0 </dev/null"#, "sh"]).stdin(OwnedFd::from(theirs));
        command.args(FLAGS).args(is_root().then_some("--no-sandbox")).arg(profile.expand("--user-data-dir={dir}/data"));
        let chromium = Daemon::spawn(command.env("TMPDIR", profile.dir()), profile.path("chromium.log"));
        let mut browser =
            Self { _chromium: chromium, _profile: profile, socket: BufReader::new(ours), session: None, calls: 0 };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({ "targetId": tab, "flatten": true }));
        browser.session = Some(attached["sessionId"].take());
        browser.resize(1360, 770);
        browser
    }

    fn try_call(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        self.calls += 1;
        let mut call = json!({ "id": self.calls, "method": method, "params": params });
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        self.socket.get_mut().write_all(format!("{call}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.socket.read_until(0, &mut bytes).unwrap();
            let mut message: Value = serde_json::from_slice(bytes.strip_suffix(&[0]).expect("Chromium ended")).unwrap();
            if message["id"] == self.calls {
                return message.get_mut("result").map(Value::take).ok_or(message);
            }
        }
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.try_call(method, params).unwrap()
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let size = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    pub fn prefer_scheme(&mut self, scheme: &str) {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        self.call("Emulation.setEmulatedMedia", json!({ "features": features }));
    }

    pub fn visit(&mut self, url: &str) {
        self.call("Page.navigate", json!({ "url": url }));
    }

    /// Returns once the old document has gone.
    pub fn refresh(&mut self) {
        self.eval("window.isOld = true");
        self.call("Page.reload", json!({}));
        self.wait_until("!window.isOld");
    }

    /// Into the element that has the focus.
    pub fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({ "text": text }));
    }

    /// `$` stands for `document.querySelector`. It fails while one document replaces another.
    fn try_eval(&mut self, script: &str) -> Result<Value, Value> {
        let expression = format!("{{ const $ = (selector) => document.querySelector(selector); {script} }}");
        let params = json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        let mut outcome = self.try_call("Runtime.evaluate", params)?;
        if outcome.get("exceptionDetails").is_some() { Err(outcome) } else { Ok(outcome["result"]["value"].take()) }
    }

    #[track_caller]
    pub fn eval(&mut self, script: &str) -> Value {
        self.try_eval(script).unwrap()
    }

    #[track_caller]
    pub fn wait_until(&mut self, condition: &str) {
        until(condition, || self.try_eval(condition).is_ok_and(|value| value == true));
    }

    /// What an element shows, once it is there.
    #[track_caller]
    pub fn text(&mut self, selector: &str) -> String {
        self.wait_for_text(selector, "")
    }

    /// All that an element shows, once `part` is among it.
    #[track_caller]
    pub fn wait_for_text(&mut self, selector: &str, part: &str) -> String {
        until_some(&format!("{selector} shows {part:?}"), || {
            let text = self.try_eval(&format!("$({selector:?}).innerText")).ok()?;
            text.as_str().filter(|text| text.contains(part)).map(Into::into)
        })
    }
}
