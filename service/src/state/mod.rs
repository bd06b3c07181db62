//! What all of the service's connections and tasks share.

mod events;
mod limits;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use hyper::StatusCode;
use rollcall_client::engine::Engine;
use rollcall_support::server::ComplaintLog;
use tokio::sync::Notify;

use self::events::Events;
pub(crate) use self::limits::Limits;
use crate::access::Tokens;
use crate::settings::Settings;

pub(crate) struct State {
    pub(crate) settings: Settings,
    pub(crate) engine: Engine,
    pub(crate) tokens: Mutex<Tokens>,
    pub(crate) events: Events,
    pub(crate) limits: Limits,
    pub(crate) complaints: ComplaintLog,
    /// How many replies were sent, by the route's path and the status.
    pub(crate) reply_counts: Mutex<BTreeMap<(&'static str, StatusCode), u64>>,
    /// False while the host list cannot be read.
    pub(crate) is_host_list_ok: AtomicBool,
    pub(crate) slurms_nodes_changed: Notify,
    /// Whether the last write to NATS worked. It is `None` if none was tried.
    pub(crate) is_publishing: Mutex<Option<bool>>,
}

impl State {
    pub(crate) fn new(mut engine: Engine, settings: Settings, tokens: Tokens) -> Self {
        engine.reuse_threads();
        Self {
            settings,
            engine,
            tokens: Mutex::new(tokens),
            events: Events::default(),
            limits: Limits::new(),
            complaints: ComplaintLog::default(),
            reply_counts: Mutex::default(),
            is_host_list_ok: AtomicBool::new(true),
            slurms_nodes_changed: Notify::new(),
            is_publishing: Mutex::default(),
        }
    }
}
