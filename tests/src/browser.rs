//! Headless Chromium, through ChromeDriver. It resolves no name, so it can reach only loopback addresses.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Running, request, wait_for, wait_until};

/// One window.
pub struct Browser {
    address: SocketAddr,
    session: String,
    _driver: Running,
}

impl Browser {
    /// Opens `url`. Every name under `.test` leads to loopback.
    pub fn open(url: &str) -> Self {
        let driver = Running::start(Command::new("chromedriver").arg("--port=0"));
        let port: u16 = wait_for("ChromeDriver", || {
            driver
                .stdout()
                .split_once("successfully on port ")?
                .1
                .split_once('.')?
                .0
                .parse()
                .ok()
        });
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
        ];
        args.extend([
            "--no-proxy-server",
            "--window-size=1280,900",
            "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]);
        args.extend(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}}}});
        let address = ([127, 0, 0, 1], port).into();
        let answer = request(address, "POST /session", &[], &wanted.to_string());
        let session = answer.json()["value"]["sessionId"]
            .as_str()
            .unwrap_or_else(|| panic!("{answer:?}"))
            .into();
        let browser = Self {
            address,
            session,
            _driver: driver,
        };
        browser.post("url", json!({"url": url}));
        browser
    }

    /// A WebDriver command.
    #[track_caller]
    pub fn post(&self, command: &str, body: Value) -> Value {
        let answer = request(
            self.address,
            &format!("POST /session/{}/{command}", self.session),
            &[],
            &body.to_string(),
        );
        assert_eq!(answer.status, 200, "{}", answer.body);
        answer.json()["value"].take()
    }

    /// The value of a JavaScript expression, which may be a promise.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.post(
            "execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// What the user sees in the first element that matches.
    pub fn text(&self, selector: &str) -> String {
        let element = format!("document.querySelector({})", json!(selector));
        self.eval(&format!(
            "{element}?.checkVisibility() ? {element}.innerText : ''"
        ))
        .as_str()
        .unwrap()
        .into()
    }

    /// Waits until that holds `part`.
    #[track_caller]
    pub fn await_text(&self, selector: &str, part: &str) {
        wait_until(&format!("'{part}' in {selector}"), || {
            self.text(selector).contains(part)
        });
    }

    /// Gives an element the focus, and presses these keys.
    pub fn press(&self, selector: &str, keys: &str) {
        self.eval(&format!(
            "document.querySelector({}).focus()",
            json!(selector)
        ));
        let actions = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.post(
            "actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": actions.collect::<Vec<_>>()}]}),
        );
    }

    /// A command of the DevTools protocol.
    pub fn devtools(&self, command: &str, parameters: Value) {
        self.post(
            "goog/cdp/execute",
            json!({"cmd": command, "params": parameters}),
        );
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        request(
            self.address,
            &format!("DELETE /session/{}", self.session),
            &[],
            "",
        );
    }
}
