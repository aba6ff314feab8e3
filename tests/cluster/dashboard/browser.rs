//! Headless Chromium, driven over the DevTools protocol's pipe.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{Value, json};
use tempfile::TempDir;

/// Chromium's own sandbox cannot start as root or in most containers, and it opens only the page under test.
const FLAGS: [&str; 9] = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--remote-debugging-pipe",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    /// Every event so far.
    events: Vec<Value>,
    /// The address of the server under test, which ends in a slash.
    site: String,
    _profile: TempDir,
}

impl Browser {
    /// `None`, with a notice, if there is no Chromium on PATH.
    pub fn open(port: u16) -> Option<Self> {
        let Some(program) = ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(lab::programs::find)
        else {
            lab::notice("SKIPPED: no Chromium on PATH, so the dashboard's pages were not run");
            return None;
        };
        let (mut command, profile) = (Command::new("sh"), TempDir::new().unwrap());
        // The protocol is spoken on descriptors 3 and 4. Chromium exits when they close.
        command.args(["-c", "exec \"$@\" 3<&0 4>&1 </dev/null >/dev/null 2>&1", "sh"]).arg(program).args(FLAGS);
        command
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let site = format!("http://127.0.0.1:{port}/");
        let mut browser =
            Self { process, replies, session: None, calls: 0, events: Vec::new(), site, _profile: profile };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session = Some(
            browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"].take(),
        );
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(1280, 900);
        Some(browser)
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut message = json!({"id": self.calls, "method": method, "params": params});
        self.session.iter().for_each(|session| message["sessionId"] = session.clone());
        self.process.stdin.as_ref().unwrap().write_all(format!("{message}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has exited");
            let mut reply: Value = serde_json::from_slice(&bytes).unwrap();
            if reply["id"] == self.calls {
                assert!(reply["error"].is_null(), "{method}: {reply}");
                return reply["result"].take();
            }
            self.events.push(reply);
        }
    }

    #[track_caller]
    pub fn evaluate(&mut self, script: &str) -> Value {
        let question = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", question);
        assert!(answer["exceptionDetails"].is_null(), "{script}: {answer}");
        answer["result"]["value"].take()
    }

    pub fn text(&mut self) -> String {
        lab::text(&self.evaluate("document.body?.innerText")).to_owned()
    }

    /// Loads `#/fragment` afresh, as a link from someone else would.
    pub fn visit(&mut self, fragment: &str) {
        self.call("Page.navigate", json!({"url": "about:blank"}));
        self.call("Page.navigate", json!({"url": format!("{}#/{fragment}", self.site)}));
    }

    #[track_caller]
    fn wait(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while !holds(self) {
            assert!(began.elapsed() < PATIENCE, "the page never had {what}. It shows:\n{}", self.text());
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    #[track_caller]
    pub fn wait_until(&mut self, script: &str) {
        self.wait(script, |page| page.evaluate(&format!("Boolean({script})")) == true);
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, parts: &[&str]) {
        self.wait(&format!("{parts:?}"), |page| {
            let text = page.text();
            parts.iter().all(|part| text.contains(part))
        });
    }

    /// Presses the key of each character. A line break is Enter.
    pub fn type_keys(&mut self, keys: &str) {
        for key in keys.chars() {
            let mut event = match key {
                '\n' => json!({"key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13}),
                _ => json!({"key": key, "text": key}),
            };
            for stage in ["keyDown", "keyUp"] {
                event["type"] = stage.into();
                self.call("Input.dispatchKeyEvent", event.clone());
            }
        }
    }

    /// Clicks the first link or button with just that text.
    #[track_caller]
    pub fn click(&mut self, text: &str) {
        let found = format!("[...document.querySelectorAll('a, button')].find((it) => it.innerText === {text:?})");
        self.wait_until(&found);
        self.evaluate(&format!("{found}.click()"));
    }

    /// Sets the system's theme: `light` or `dark`.
    pub fn prefer(&mut self, scheme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.call("Emulation.setEmulatedMedia", json!({"features": features}));
    }

    /// Returns once the page has been drawn in that size.
    pub fn resize(&mut self, width: u64, height: u64) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
        self.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))");
    }

    /// The window as a PNG.
    pub fn screenshot(&mut self) -> Vec<u8> {
        BASE64_STANDARD.decode(self.call("Page.captureScreenshot", json!({}))["data"].as_str().unwrap()).unwrap()
    }

    /// No script has failed, nothing was logged, and nothing was asked of another site.
    #[track_caller]
    pub fn assert_quiet(&self) {
        let mut requests = 0;
        for event in &self.events {
            assert!(!["Runtime.exceptionThrown", "Log.entryAdded"].contains(&lab::text(&event["method"])), "{event}");
            if let Some(asked) = event["params"]["request"]["url"].as_str() {
                assert!(asked.starts_with(&self.site) || asked.starts_with("data:"), "{event}");
                requests += 1;
            }
        }
        assert!(requests > 0, "the browser reported no request");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
