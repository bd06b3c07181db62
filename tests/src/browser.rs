//! Headless Chromium, driven through ChromeDriver.
//!
//! The browser looks up no name, so it can reach only loopback addresses.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};

use crate::http::request;
use crate::process::Running;
use crate::text::text_between;
use crate::waiting::{wait_for, wait_until};

const CHROMIUM_FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--window-size=1280,900",
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// A browser with one window. Dropping it closes it.
pub struct Browser {
    address: SocketAddr,
    session: String,
    _driver: Running,
}

/// Asks the ChromeDriver at `address` to start Chromium, and returns the id of the session.
fn start_session(address: SocketAddr) -> String {
    let mut flags = CHROMIUM_FLAGS.to_vec();
    if rustix::process::geteuid().is_root() {
        // Chromium refuses to start as root with its sandbox.
        flags.push("--no-sandbox");
    }
    let options = json!({
        "goog:chromeOptions": {"args": flags},
        "goog:loggingPrefs": {"browser": "SEVERE"},
    });
    let body = json!({"capabilities": {"alwaysMatch": options}});
    let response = request(address, "POST /session", &[], &body.to_string());
    match response.json()["value"]["sessionId"].as_str() {
        Some(session) => session.to_owned(),
        None => panic!("{response:?}"),
    }
}

/// The JavaScript expression for the first element that matches a CSS selector.
fn element(selector: &str) -> String {
    format!("document.querySelector({})", json!(selector))
}

impl Browser {
    /// Opens `url`. Every name under `.test` leads to loopback.
    pub fn open(url: &str) -> Self {
        let driver = Running::start(Command::new("chromedriver").arg("--port=0"));
        let port: u16 = wait_for("ChromeDriver", || {
            let log = driver.stdout();
            text_between(&log, "successfully on port ", ".")?
                .parse()
                .ok()
        });
        let address = SocketAddr::from(([127, 0, 0, 1], port));
        let browser = Self {
            address,
            session: start_session(address),
            _driver: driver,
        };
        browser.post("url", json!({"url": url}));
        browser
    }

    /// Sends a WebDriver command, and returns its value.
    #[track_caller]
    pub fn post(&self, command: &str, body: Value) -> Value {
        let line = format!("POST /session/{}/{command}", self.session);
        let response = request(self.address, &line, &[], &body.to_string());
        assert_eq!(response.status, 200, "{}", response.body);
        response.json()["value"].take()
    }

    /// The value of a JavaScript expression, which may be a promise.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        let script = format!("return {expression}");
        self.post("execute/sync", json!({"script": script, "args": []}))
    }

    /// The text that the user sees in the first element that matches.
    pub fn text(&self, selector: &str) -> String {
        let element = element(selector);
        let expression = format!("{element}?.checkVisibility() ? {element}.innerText : ''");
        self.eval(&expression).as_str().unwrap().to_owned()
    }

    /// Waits until the visible text of the first element that matches holds `part`.
    #[track_caller]
    pub fn await_text(&self, selector: &str, part: &str) {
        let what = format!("'{part}' in {selector}");
        wait_until(&what, || self.text(selector).contains(part));
    }

    /// Gives an element the focus, and presses these keys.
    pub fn press(&self, selector: &str, keys: &str) {
        self.eval(&format!("{}.focus()", element(selector)));
        let mut actions = Vec::new();
        for key in keys.chars() {
            actions.push(json!({"type": "keyDown", "value": key}));
            actions.push(json!({"type": "keyUp", "value": key}));
        }
        let keyboard = json!({"type": "key", "id": "keys", "actions": actions});
        self.post("actions", json!({"actions": [keyboard]}));
    }

    /// Sends a command of the DevTools protocol.
    pub fn devtools(&self, command: &str, parameters: Value) {
        let body = json!({"cmd": command, "params": parameters});
        self.post("goog/cdp/execute", body);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let line = format!("DELETE /session/{}", self.session);
        request(self.address, &line, &[], "");
    }
}
