//! Headless Chromium, driven through ChromeDriver.
//!
//! The browser looks up no name, so it can reach only loopback and test hosts.

use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::{Value, json};

use crate::hosts::TestHost;
use crate::http::{Response, request};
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
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE 192.0.2.*",
];

/// How the user works the page.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Input {
    Mouse,
    Keyboard,
    /// A finger, on a screen that is 390 pixels wide.
    Phone,
}

/// A running ChromeDriver.
struct Driver {
    address: SocketAddr,
    /// The network of the test host on which it runs, if it does.
    network: Option<File>,
    _process: Running,
}

impl Driver {
    fn start(mut command: Command, network: Option<File>) -> Self {
        let process = Running::start(command.arg("--port=0"));
        let port: u16 = wait_for("ChromeDriver", || {
            let log = process.stdout();
            text_between(&log, "successfully on port ", ".")?
                .parse()
                .ok()
        });
        Self {
            address: SocketAddr::from(([127, 0, 0, 1], port)),
            network,
            _process: process,
        }
    }

    /// Asks from a thread of its own, which can enter the test host's network.
    fn ask(&self, line: &str, body: &str) -> Response {
        let ask = || {
            if let Some(network) = &self.network {
                let kind = Some(LinkNameSpaceType::Network);
                move_into_link_name_space(network.as_fd(), kind).unwrap();
            }
            request(self.address, line, &[], body)
        };
        std::thread::scope(|scope| scope.spawn(ask).join().unwrap())
    }

    /// Starts Chromium, and returns the id of the session.
    fn start_session(&self) -> String {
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
        let response = self.ask("POST /session", &body.to_string());
        match response.json()["value"]["sessionId"].as_str() {
            Some(session) => session.to_owned(),
            None => panic!("{response:?}"),
        }
    }
}

/// A browser with one window. Dropping it closes it.
pub struct Browser {
    driver: Driver,
    session: String,
    /// What [`Browser::activate`] uses.
    pub input: Input,
}

/// The JavaScript expression for the first element that matches a CSS selector.
fn element(selector: &str) -> String {
    format!("document.querySelector({})", json!(selector))
}

impl Browser {
    // WebDriver names the special keys by these characters.
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";
    pub const RIGHT: &str = "\u{e014}";
    const CONTROL: &str = "\u{e009}";
    const BACKSPACE: &str = "\u{e003}";

    /// Opens `url`. Every name under `.test` leads to loopback.
    pub fn open(url: &str, input: Input) -> Self {
        Self::start(
            Driver::start(Command::new("chromedriver"), None),
            url,
            input,
        )
    }

    /// Opens `url` from a test host, with a mouse.
    pub fn open_on(host: &TestHost, url: &str) -> Self {
        // Chromium drops its requests when an address appears, as IPv6's do in a link's first seconds.
        wait_until("the host's addresses", || {
            let links = host.shell("ip -o link show up").success();
            let settled = host.shell("ip -o -6 address show -tentative").success();
            settled.lines().count() >= links.lines().count()
        });
        let driver = Driver::start(host.command("chromedriver"), Some(host.network_namespace()));
        Self::start(driver, url, Input::Mouse)
    }

    fn start(driver: Driver, url: &str, input: Input) -> Self {
        let browser = Self {
            session: driver.start_session(),
            driver,
            input,
        };
        if input == Input::Phone {
            let screen =
                json!({"width": 390, "height": 844, "deviceScaleFactor": 2, "mobile": true});
            browser.devtools("Emulation.setDeviceMetricsOverride", screen);
            browser.devtools(
                "Emulation.setTouchEmulationEnabled",
                json!({"enabled": true}),
            );
        }
        browser.go_to(url);
        browser
    }

    /// Sends a WebDriver command, and returns its value.
    #[track_caller]
    pub fn post(&self, command: &str, body: Value) -> Value {
        let line = format!("POST /session/{}/{command}", self.session);
        let response = self.driver.ask(&line, &body.to_string());
        assert_eq!(response.status, 200, "{}", response.body);
        response.json()["value"].take()
    }

    /// Sends a command of the DevTools protocol, and returns its result.
    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post(
            "goog/cdp/execute",
            json!({"cmd": command, "params": parameters}),
        )
    }

    pub fn go_to(&self, url: &str) {
        self.post("url", json!({"url": url}));
    }

    /// The value of a JavaScript expression, which may be a promise.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        let script = format!("return {expression}");
        self.post("execute/sync", json!({"script": script, "args": []}))
    }

    /// A property of the first element that matches, such as `value`.
    #[track_caller]
    pub fn property(&self, selector: &str, name: &str) -> Value {
        self.eval(&format!("{}?.{name}", element(selector)))
    }

    /// The text that the user sees in the first element that matches, with plain spaces for all
    /// white space.
    pub fn text(&self, selector: &str) -> String {
        let element = element(selector);
        let text = self.eval(&format!(
            "{element}?.checkVisibility() ? {element}.innerText : ''"
        ));
        let words: Vec<_> = text.as_str().unwrap().split_whitespace().collect();
        words.join(" ")
    }

    /// Waits until the visible text of the first element that matches holds `part`, and returns it.
    #[track_caller]
    pub fn await_text(&self, selector: &str, part: &str) -> String {
        let mut last_seen = String::new();
        wait_for(&format!("'{part}' in {selector}"), || {
            let text = self.text(selector);
            if text.contains(part) {
                return Some(text);
            }
            // The test's output shows this if the test fails.
            if text != last_seen {
                println!("{selector}: {text}");
                last_seen = text;
            }
            None
        })
    }

    /// Waits until an element that matches is shown.
    #[track_caller]
    pub fn await_element(&self, selector: &str) {
        let is_shown = || self.property(selector, "checkVisibility()") == true;
        wait_for(selector, || is_shown().then_some(()));
    }

    /// Gives an element the focus, and presses these keys.
    #[track_caller]
    pub fn press(&self, selector: &str, keys: &str) {
        self.focus(selector);
        let mut actions = Vec::new();
        for key in keys.chars() {
            actions.push(json!({"type": "keyDown", "value": key}));
            actions.push(json!({"type": "keyUp", "value": key}));
        }
        self.act(json!({"type": "key", "id": "keys", "actions": actions}));
    }

    /// Gives an element the focus, and presses a key with Ctrl.
    pub fn press_with_control(&self, selector: &str, key: char) {
        self.focus(selector);
        let actions = json!([
            {"type": "keyDown", "value": Self::CONTROL},
            {"type": "keyDown", "value": key},
            {"type": "keyUp", "value": key},
            {"type": "keyUp", "value": Self::CONTROL},
        ]);
        self.act(json!({"type": "key", "id": "keys", "actions": actions}));
    }

    /// Types `text` into a field, in place of what it has.
    pub fn fill(&self, selector: &str, text: &str) {
        self.press_with_control(selector, 'a');
        self.press(selector, &format!("{}{text}", Self::BACKSPACE));
    }

    /// Works a link, a button or a checkbox with the browser's [`Input`].
    #[track_caller]
    pub fn activate(&self, selector: &str) {
        self.await_element(selector);
        if self.input != Input::Keyboard {
            self.click_at(self.middle_of(selector));
        } else if self.property(selector, "type") == "checkbox" {
            self.press(selector, " ");
        } else {
            self.press(selector, Self::ENTER);
        }
    }

    /// Scrolls an element into the window, and returns where its middle is then.
    pub fn middle_of(&self, selector: &str) -> (f64, f64) {
        self.property(selector, "scrollIntoView({block: 'center'})");
        let frame = self.property(selector, "getBoundingClientRect()");
        let side = |name: &str| frame[name].as_f64().unwrap();
        (
            (side("left") + side("right")) / 2.0,
            (side("top") + side("bottom")) / 2.0,
        )
    }

    /// Clicks or taps at a point of the window.
    pub fn click_at(&self, point: (f64, f64)) {
        self.point(&[move_to(point), button("pointerDown"), button("pointerUp")]);
    }

    pub fn double_click_at(&self, point: (f64, f64)) {
        let click = [button("pointerDown"), button("pointerUp")];
        self.point(&[&[move_to(point)], &click[..], &click].concat());
    }

    /// Presses the mouse's button at a point, and holds it until [`Browser::release`].
    pub fn hold_at(&self, point: (f64, f64)) {
        self.point(&[move_to(point), button("pointerDown")]);
    }

    pub fn release(&self) {
        self.point(&[button("pointerUp")]);
    }

    /// Fails for an element that the Tab key would not reach.
    #[track_caller]
    fn focus(&self, selector: &str) {
        self.property(selector, "focus()");
        let element = element(selector);
        let has_focus = format!("document.activeElement === {element} && {element}.tabIndex >= 0");
        assert_eq!(self.eval(&has_focus), true, "{selector} takes no focus");
    }

    fn point(&self, actions: &[Value]) {
        let kind = match self.input {
            Input::Phone => "touch",
            Input::Mouse | Input::Keyboard => "mouse",
        };
        let parameters = json!({"pointerType": kind});
        self.act(
            json!({"type": "pointer", "id": kind, "parameters": parameters, "actions": actions}),
        );
    }

    fn act(&self, source: Value) {
        self.post("actions", json!({"actions": [source]}));
    }
}

fn move_to((x, y): (f64, f64)) -> Value {
    json!({"type": "pointerMove", "x": x as i64, "y": y as i64, "duration": 0})
}

fn button(change: &str) -> Value {
    json!({"type": change, "button": 0})
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.driver
            .ask(&format!("DELETE /session/{}", self.session), "");
    }
}
